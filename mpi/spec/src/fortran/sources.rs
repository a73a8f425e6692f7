//! Writes `mpif.h`, and the source of the module `mpi`.

use super::definitions::{definitions, subarray_support};
use super::{Binding, Kind, Routine, comparisons, handle_types, indented, keyword, number};
use crate::{Function, Variable};

pub(super) const ORIGIN: &str = "written from the table in k2mpi's mpi/spec.";

fn routines() -> impl Iterator<Item = Routine> {
    super::routines().into_iter().filter(|it| it.is_in(Binding::Integers))
}

fn constants(address_kind: u32) -> String {
    definitions(address_kind, false) + &subarray_support(Binding::Integers)
}

/// The text of `mpif.h`, for a machine whose addresses have `address_kind` bytes. It reads the same
/// in fixed and in free form.
pub fn header(address_kind: u32) -> String {
    let functions = routines().filter_map(|Routine { function, .. }| {
        Some((number(&function.result?)?, function.name.to_uppercase()))
    });
    let external = |(of, name)| ["", "P"].map(|p| format!("{of} {p}{name}\nEXTERNAL {p}{name}\n"));
    let functions: String = functions.flat_map(external).collect();
    format!("! mpif.h, {ORIGIN}\n{}", indented(6, &(constants(address_kind) + &functions)))
}

/// The text of `mpi.f90`, likewise. It has the module `mpi`, and the types that `mpi` shares with
/// `mpi_f08`.
pub fn module(address_kind: u32) -> String {
    let interfaces: String = routines().map(|it| interface(&it.function)).collect();
    let twin = |it: Routine| format!("PROCEDURE({0}) :: P{0}\n", it.function.name);
    let body = format!(
        "USE mpi_f08_types\nIMPLICIT NONE\n{}INTERFACE\n{}END INTERFACE\n{}",
        constants(address_kind),
        indented(2, &(interfaces + &size_of("INTEGER(KIND=C_INT)"))),
        routines().map(twin).collect::<String>()
    );
    format!(
        "! The module mpi, {ORIGIN}\nMODULE mpi_f08_types\n{}END MODULE mpi_f08_types\n\n\
         MODULE mpi\n{}END MODULE mpi\n",
        indented(2, &types()),
        indented(2, &body)
    )
}

/// The handles and the status as derived types. Each is laid out as its `INTEGER` form is.
fn types() -> String {
    let mut text = "IMPLICIT NONE\nTYPE, BIND(C) :: MPI_Status\n  \
                    INTEGER :: MPI_SOURCE, MPI_TAG, MPI_ERROR\n  \
                    INTEGER, PRIVATE :: internal(5)\nEND TYPE\n"
        .to_owned();
    for of in handle_types() {
        text += &format!("TYPE, BIND(C) :: {of}\n  INTEGER :: MPI_VAL\nEND TYPE\n");
        for (name, operator) in comparisons(of) {
            text += &format!(
                "PRIVATE :: {name}\nINTERFACE OPERATOR({operator})\n  \
                 ELEMENTAL LOGICAL FUNCTION {name}(a, b)\n    IMPORT\n    \
                 TYPE({of}), INTENT(IN) :: a, b\n  END FUNCTION\nEND INTERFACE\n"
            );
        }
    }
    text
}

/// `MPI_Sizeof`, given the type of its `ierror`. The library reads the size from the descriptor
/// that Fortran 2018 defines.
pub(super) fn size_of(error_type: &str) -> String {
    format!(
        "SUBROUTINE MPI_Sizeof(x, size, ierror) BIND(C, NAME='k2mpi_sizeof_')\n  \
         USE, INTRINSIC :: ISO_C_BINDING, ONLY: C_INT\n  TYPE(*), DIMENSION(..) :: x\n  \
         INTEGER(KIND=C_INT) :: size\n  {error_type} :: ierror\nEND SUBROUTINE\n"
    )
}

/// The interface body of a subroutine or function called `name`, with the arguments of `function`.
/// `declare` gives the declaration of a variable that has the given keyword.
pub(super) fn interface_body(
    function: &Function,
    [name, binding, error_type]: [&str; 3],
    declare: impl Fn(&Variable, &str) -> String,
) -> String {
    let variables = || function.variables().filter(|it| it.c_type != "...");
    let mut names: Vec<_> = variables().map(|it| keyword(function, it)).collect();
    let mut body: String = variables().zip(&names).map(|(it, name)| declare(it, name)).collect();
    if function.result.is_none() {
        names.push("ierror");
        body += &format!("{error_type} :: ierror\n");
    }
    let result = function.result.as_deref().and_then(number);
    body.extend(result.map(|of| format!("{of} :: {name}\n")));
    let unit = if result.is_some() { "FUNCTION" } else { "SUBROUTINE" };
    let names: Vec<_> = names.chunks(3).map(|line| line.join(", ")).collect();
    format!(
        "{unit} {name}({}){binding}\n  IMPORT\n{}END {unit}\n",
        names.join(", &\n    "),
        indented(2, &body)
    )
}

fn interface(function: &Function) -> String {
    interface_body(function, [&function.name, "", "INTEGER"], declaration)
}

fn declaration(variable: &Variable, name: &str) -> String {
    let many = if variable.array { "(*)" } else { "" };
    match Kind::of(variable) {
        _ if name == "f08_status" => format!("TYPE(MPI_Status) :: {name}\n"),
        Kind::Plain(of) => format!("{of} :: {name}{many}\n"),
        Kind::Handle => format!("INTEGER :: {name}{many}\n"),
        Kind::Integers(shape) => format!("INTEGER :: {name}{shape}\n"),
        Kind::Text(shape) => format!("CHARACTER(LEN=*) :: {name}{shape}\n"),
        Kind::Procedure => format!("EXTERNAL :: {name}\n"),
        Kind::Choice => unchecked(name),
    }
}

/// Declares a buffer of any type and rank, which is passed as its address.
pub(super) fn unchecked(name: &str) -> String {
    format!(
        "TYPE(*), DIMENSION(*) :: {name}\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
         !DIR$ IGNORE_TKR {name}\n"
    )
}
