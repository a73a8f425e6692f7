//! Writes `mpif.h`, and the source of the module `mpi`.

use super::{Kind, Routine, SENTINELS, number, routines};
use crate::{Constant, Variable, constants};

const ORIGIN: &str = "written from the table in k2mpi's mpi/spec.";

/// The text of `mpif.h`, for a machine whose addresses have `address_kind` bytes. It reads the same
/// in fixed and in free form.
pub fn header(address_kind: u32) -> String {
    let functions = routines().into_iter().filter_map(|Routine { function, .. }| {
        Some((number(&function.result?)?, function.name.to_uppercase()))
    });
    let external = |(of, name)| ["", "P"].map(|p| format!("{of} {p}{name}\nEXTERNAL {p}{name}\n"));
    let functions: String = functions.flat_map(external).collect();
    format!("! mpif.h, {ORIGIN}\n{}", indented(6, &(definitions(address_kind) + &functions)))
}

/// The text of `mpi.f90`, likewise.
pub fn module(address_kind: u32) -> String {
    let routines = routines();
    let interfaces: String = routines.iter().map(interface).collect();
    let twin = |it: &Routine| format!("PROCEDURE({0}) :: P{0}\n", it.function.name);
    let body = format!(
        "IMPLICIT NONE\n{}INTERFACE\n{}END INTERFACE\n{}",
        definitions(address_kind),
        indented(2, &(interfaces + SIZEOF)),
        routines.iter().map(twin).collect::<String>()
    );
    format!("! The module mpi, {ORIGIN}\nMODULE mpi\n{}END MODULE mpi\n", indented(2, &body))
}

/// The library reads the size from the descriptor that Fortran 2018 defines.
const SIZEOF: &str = "\
SUBROUTINE MPI_Sizeof(x, size, ierror) BIND(C, NAME='k2mpi_sizeof_')
  USE, INTRINSIC :: ISO_C_BINDING, ONLY: C_INT
  TYPE(*), DIMENSION(..) :: x
  INTEGER(KIND=C_INT) :: size, ierror
END SUBROUTINE
";

/// Fails to compile unless INTEGER and REAL(8) have the sizes that the library expects. With a
/// wrong size, a generic interface becomes ambiguous, and the compiler's message quotes its name.
/// The outer interface body hides these names from the program, and keeps the program's names from
/// shadowing the intrinsics.
const SIZE_CHECK: &str = "\
INTERFACE
SUBROUTINE K2MPI_SIZE_CHECK
INTERFACE MPI_NEEDS_INTEGER_OF_4_BYTES
SUBROUTINE K2MPI_WRONG_INTEGER(X)
INTEGER(1) X
END SUBROUTINE
SUBROUTINE K2MPI_THIS_INTEGER(X)
INTEGER(2-MIN(1,ABS(BIT_SIZE(0)-32))) X
END SUBROUTINE
END INTERFACE
INTERFACE MPI_NEEDS_REAL8_OF_8_BYTES
SUBROUTINE K2MPI_WRONG_REAL8(X)
INTEGER(1) X
END SUBROUTINE
SUBROUTINE K2MPI_THIS_REAL8(X)
INTEGER(2-MIN(1,ABS(DIGITS(0.0_8)-53))) X
END SUBROUTINE
END INTERFACE
END SUBROUTINE
END INTERFACE
";

/// A real type that a compiler's option can widen.
struct Widenable {
    /// A constant that is 1, or -1 if it has been widened.
    sign: &'static str,
    /// What follows a literal of the type, and the bits of its usual mantissa.
    suffix: &'static str,
    digits: u32,
    /// The datatypes that then no longer fit it.
    datatypes: &'static [&'static str],
}

/// Programs built with such options disagree on the size of these datatypes, so no size is safe.
/// `mpif.h` then negates their handles, and the library rejects those.
const WIDENABLE: [Widenable; 3] = [
    Widenable {
        sign: "K2MPI_REAL",
        suffix: "E0",
        digits: 24,
        datatypes: &["MPI_REAL", "MPI_COMPLEX", "MPI_2REAL"],
    },
    Widenable {
        sign: "K2MPI_REAL4",
        suffix: "E0_4",
        digits: 24,
        datatypes: &["MPI_REAL4", "MPI_COMPLEX8"],
    },
    Widenable {
        sign: "K2MPI_DOUBLE",
        suffix: "D0",
        digits: 53,
        datatypes: &["MPI_DOUBLE_PRECISION", "MPI_DOUBLE_COMPLEX", "MPI_2DOUBLE_PRECISION"],
    },
];

fn indented(depth: usize, text: &str) -> String {
    text.lines().map(|line| format!("{:depth$}{line}\n", "")).collect()
}

/// What the header and the module share.
fn definitions(address_kind: u32) -> String {
    let parameter = |of: &str, name: &str, value: &dyn std::fmt::Display| {
        format!("{of} {name}\nPARAMETER ({name}={value})\n")
    };
    let only_here = [
        ("MPI_ADDRESS_KIND", address_kind.cast_signed()),
        ("MPI_COUNT_KIND", 8),
        ("MPI_OFFSET_KIND", 8),
        ("MPI_INTEGER_KIND", 4),
        ("MPI_STATUS_SIZE", 8),
        ("MPI_SOURCE", 1),
        ("MPI_TAG", 2),
        ("MPI_ERROR", 3),
        // What MPI 3.0 removed, with the values that mpi.h gives.
        ("MPI_LB", 0x2fe),
        ("MPI_UB", 0x2ff),
        ("MPI_COMBINER_HINDEXED_INTEGER", -1),
        ("MPI_COMBINER_HVECTOR_INTEGER", -2),
        ("MPI_COMBINER_STRUCT_INTEGER", -3),
    ];
    let mut text = SIZE_CHECK.to_owned();
    text += &only_here.map(|(name, it)| parameter("INTEGER", name, &it)).concat();
    for Widenable { sign, suffix, digits, .. } in WIDENABLE {
        // Only a widened type can add 1 to this exactly. `KIND` would be simpler, but the program
        // may have a variable of that name.
        let large = format!("2{suffix}**{digits}");
        text += &parameter("INTEGER", sign, &format_args!("1-2*(({large}+1)-{large})"));
    }
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        text += &parameter("LOGICAL", name, &".FALSE.");
    }
    for Constant { name, c_type, value } in constants() {
        let is_for_c = ["MPI_T_", "MPI_F_"].iter().any(|prefix| name.starts_with(prefix));
        let widenable = WIDENABLE.iter().find(|it| it.datatypes.contains(&name.as_str()));
        let sign = widenable.map_or(String::new(), |it| format!("*{}", it.sign));
        text += &match c_type {
            _ if is_for_c || name.ends_with("_FN_NULL_C") => continue,
            _ if c_type.contains("_function") => format!("EXTERNAL {name}\n"),
            _ if c_type.ends_with('*') => continue,
            // Fortran's strings have no terminator.
            _ if name.starts_with("MPI_MAX_") => parameter("INTEGER", &name, &(value - 1)),
            _ => parameter(number(c_type).unwrap_or("INTEGER"), &name, &format!("{value}{sign}")),
        };
    }
    for it in SENTINELS {
        text += &format!("INTEGER {0}{1}\nCOMMON /K2MPI_SENTINELS/ {0}\n", it.name, it.shape);
    }
    text + "CHARACTER(LEN=1) MPI_ARGV_NULL(1), MPI_ARGVS_NULL(1,1)\n\
            COMMON /K2MPI_NO_ARGUMENTS/ MPI_ARGV_NULL, MPI_ARGVS_NULL\n"
}

fn interface(routine: &Routine) -> String {
    let function = &routine.function;
    let mut names: Vec<_> = function.variables().map(|it| it.name.as_str()).collect();
    let mut body: String = function.variables().map(declaration).collect();
    if routine.has_error_code() {
        names.push("ierror");
        body += "INTEGER :: ierror\n";
    }
    let result = function.result.as_deref().and_then(number);
    body.extend(result.map(|of| format!("{of} :: {}\n", function.name)));
    let unit = if result.is_some() { "FUNCTION" } else { "SUBROUTINE" };
    let names: Vec<_> = names.chunks(5).map(|line| line.join(", ")).collect();
    format!(
        "{unit} {}({})\n  IMPORT\n{}END {unit}\n",
        function.name,
        names.join(", &\n    "),
        indented(2, &body)
    )
}

fn declaration(variable: &Variable) -> String {
    let (name, many) = (&variable.name, if variable.array { "(*)" } else { "" });
    match Kind::of(variable) {
        Kind::Plain(of) => format!("{of} :: {name}{many}\n"),
        Kind::Handle => format!("INTEGER :: {name}{many}\n"),
        Kind::Integers(shape) => format!("INTEGER :: {name}{shape}\n"),
        Kind::Text(shape) => format!("CHARACTER(LEN=*) :: {name}{shape}\n"),
        Kind::Procedure => format!("EXTERNAL :: {name}\n"),
        Kind::Choice => format!(
            "TYPE(*), DIMENSION(*) :: {name}\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
             !DIR$ IGNORE_TKR {name}\n"
        ),
    }
}
