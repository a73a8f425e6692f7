//! Writes the source of the module `mpi_f08`.

use super::definitions::{definitions, subarray_support};
use super::sources::{ORIGIN, interface_body, size_of, unchecked};
use super::{Binding, Kind, Routine, indented, is_buffer, routines};
use crate::{Function, Variable, callbacks, constants, functions};

const ADDRESS: &str = "INTEGER(KIND=MPI_ADDRESS_KIND)";

/// The text of `mpi_f08.F90`, for a machine whose addresses have `address_kind` bytes.
pub fn module(address_kind: u32) -> String {
    let routines: Vec<_> = routines().into_iter().filter(|it| it.is_in(Binding::F08)).collect();
    let c_functions = functions();
    let generics = |binding, with_buffers| {
        let writer = Writer { binding, address_kind, c_functions: &c_functions };
        let chosen = routines.iter().filter(|it| it.is_in(Binding::Subarrays) == with_buffers);
        chosen.map(|it| writer.generic(it, &routines)).collect::<String>()
    };
    let common = format!(
        "USE mpi_f08_types\nUSE, INTRINSIC :: ISO_C_BINDING, ONLY: C_PTR\nIMPLICIT NONE\n\
         PRIVATE :: C_PTR\n{}{}INTERFACE\n{}END INTERFACE\n{}",
        definitions(address_kind, true),
        callbacks().iter().filter_map(callback).collect::<String>(),
        indented(2, &size_of("INTEGER(KIND=C_INT), OPTIONAL")),
        generics(Binding::F08, false),
    );
    let [with, without] = [Binding::Subarrays, Binding::F08]
        .map(|binding| indented(2, &(subarray_support(binding) + &generics(binding, true))));
    format!(
        "! The module mpi_f08, {ORIGIN} Compile mpi.f90 first.\nMODULE mpi_f08\n{}\
         ! The library knows the array descriptors of these compilers.\n\
         #if defined __GFORTRAN__ && __GNUC__ >= 12\n{with}#else\n{without}#endif\n\
         END MODULE mpi_f08\n",
        indented(2, &common)
    )
}

/// The abstract interface of a callback and its predefined instances, if `mpi_f08` has it. The
/// standard gives its arguments no intents.
fn callback(function: &Function) -> Option<String> {
    let declare = |variable: &Variable, name: &str| {
        let of = match Kind::of(variable) {
            Kind::Choice if name.ends_with("vec") || name.ends_with("buf") => {
                "TYPE(C_PTR), VALUE".into()
            }
            _ => type_and_shape(variable).0,
        };
        format!("{of} :: {name}\n")
    };
    let is_absent = ["MPI_T_", "MPI_Copy_", "MPI_Delete_"].map(|it| function.name.starts_with(it));
    let (name, pointer) = (&function.name, format!("{} *", function.name));
    let predefined = constants().into_iter().filter(|it| it.c_type == pointer);
    (!is_absent.contains(&true)).then(|| {
        format!(
            "ABSTRACT INTERFACE\n{}END INTERFACE\n{}",
            indented(2, &interface_body(function, [name, "", "INTEGER"], declare)),
            predefined.map(|it| format!("PROCEDURE({name}) :: {}\n", it.name)).collect::<String>()
        )
    })
}

/// Those of a variable that is neither a buffer nor a callback.
fn type_and_shape(variable: &Variable) -> (String, &'static str) {
    let many = if variable.array { "(*)" } else { "" };
    let (of, shape) = match (Kind::of(variable), variable.name.as_str()) {
        (Kind::Handle, _) => return (format!("TYPE({})", variable.c_type), many),
        (Kind::Plain(of), _) => (of, many),
        (_, "statuses") => ("TYPE(MPI_Status)", "(*)"),
        (Kind::Integers(_), "status" | "f08_status") => ("TYPE(MPI_Status)", ""),
        (Kind::Integers(shape), _) => ("INTEGER", shape),
        (Kind::Text(shape), _) => ("CHARACTER(LEN=*)", shape),
        (_, "baseptr" | "buffer_addr") => ("TYPE(C_PTR)", ""),
        (_, "logical_true" | "logical_false") => ("LOGICAL", ""),
        _ => (ADDRESS, ""),
    };
    (of.into(), shape)
}

/// Writes the interfaces of one binding.
struct Writer<'a> {
    binding: Binding,
    address_kind: u32,
    c_functions: &'a [Function],
}

impl Writer<'_> {
    /// Adds the specific procedure of `routine`, and its twin, to their generic interfaces.
    fn generic(&self, routine: &Routine, all: &[Routine]) -> String {
        let (function, specific) = (&routine.function, routine.specific_name(self.binding));
        let name = function.name.as_str();
        let has_callback = function.variables().any(|it| Kind::of(it) == Kind::Procedure);
        // A large-count form shares the generic name, unless it differs only in a callback.
        let generic = name.strip_suffix("_c").filter(|_| !has_callback).unwrap_or(name);
        let is_ambiguous = |it: &Routine| {
            it.function.name == generic && self.kinds(&it.function) == self.kinds(function)
        };
        if generic != name && all.iter().any(is_ambiguous) {
            return String::new();
        }
        let [bind, twin_bind] =
            if routine.is_bind_c(self.binding) { [" BIND(C)", ", BIND(C)"] } else { ["", ""] };
        let body = interface_body(
            function,
            [&specific, bind, "INTEGER, OPTIONAL, INTENT(OUT)"],
            |variable, name| self.declaration(routine, variable, name),
        );
        format!(
            "INTERFACE {generic}\n{}END INTERFACE\nPROCEDURE({specific}){twin_bind} :: P{specific}\n\
             INTERFACE P{generic}\n  PROCEDURE P{specific}\nEND INTERFACE\n",
            indented(2, &body)
        )
    }

    /// The types of the arguments, with `MPI_Aint` as the type of its size.
    fn kinds<'f>(&self, function: &'f Function) -> Vec<&'f str> {
        let address = if self.address_kind == 8 { "MPI_Count" } else { "int" };
        let kind = |it: &'f Variable| if it.c_type == "MPI_Aint" { address } else { &it.c_type };
        function.variables().map(kind).collect()
    }

    fn declaration(&self, routine: &Routine, variable: &Variable, name: &str) -> String {
        let is_input = variable.c_type.starts_with("const ")
            || matches!(Kind::of(variable), Kind::Text("(*)" | "(count,*)"))
            || !(variable.written || variable.c_type.ends_with('*'));
        // Results have no intent: with INTENT(OUT) the compiler may drop a value that a call keeps.
        let intent = if is_input { ", INTENT(IN)" } else { "" };
        if Kind::of(variable) == Kind::Procedure {
            format!("PROCEDURE({}) :: {name}\n", self.callback_type(&routine.function, variable))
        } else if !is_buffer(variable) {
            let (of, shape) = type_and_shape(variable);
            format!("{of}{intent} :: {name}{shape}\n")
        } else if self.binding != Binding::Subarrays {
            unchecked(name)
        } else if routine.is_asynchronous() {
            // TARGET tells gfortran that the address escapes, so that a later call may change the data.
            format!("TYPE(*), DIMENSION(..), ASYNCHRONOUS, TARGET{intent} :: {name}\n")
        } else {
            format!("TYPE(*), DIMENSION(..){intent} :: {name}\n")
        }
    }

    /// A row of `fortran.txt` does not name its callbacks' types, but the C function's row does.
    fn callback_type(&self, function: &Function, variable: &Variable) -> &str {
        let in_c = self.c_functions.iter().find(|it| it.name == function.name);
        let mut pairs = function.variables().zip(in_c.expect("C has it too").variables());
        let (_, in_c) = pairs.find(|(it, _)| *it == variable).expect("C has the callback too");
        in_c.c_type.trim_end_matches(" *")
    }
}
