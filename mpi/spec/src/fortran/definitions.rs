//! Writes the constants, which `mpif.h` and both modules share.

use super::{Binding, SENTINELS, handle_types, number};
use crate::{Constant, constants};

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

fn parameter(of: &str, name: &str, value: &dyn std::fmt::Display) -> String {
    format!("{of} {name}\nPARAMETER ({name}={value})\n")
}

/// The constants that say whether buffers may be array sections.
pub fn subarray_support(binding: Binding) -> String {
    let value = if binding == Binding::Subarrays { ".TRUE." } else { ".FALSE." };
    let names = ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"];
    names.map(|name| parameter("LOGICAL", name, &value)).concat()
}

/// The other constants, for a machine whose addresses have `address_kind` bytes. With `typed`,
/// handles and statuses have the types of `mpi_f08`, which declares the callbacks itself.
pub fn definitions(address_kind: u32, typed: bool) -> String {
    let only_here = [
        ("MPI_ADDRESS_KIND", address_kind.cast_signed()),
        ("MPI_COUNT_KIND", 8),
        ("MPI_OFFSET_KIND", 8),
        ("MPI_INTEGER_KIND", 4),
        ("MPI_STATUS_SIZE", 8),
        ("MPI_SOURCE", 1),
        ("MPI_TAG", 2),
        ("MPI_ERROR", 3),
    ];
    // What MPI 3.0 removed, with the values that mpi.h gives.
    let removed = [
        ("MPI_LB", "MPI_Datatype", 0x2fe),
        ("MPI_UB", "MPI_Datatype", 0x2ff),
        ("MPI_COMBINER_HINDEXED_INTEGER", "int", -1),
        ("MPI_COMBINER_HVECTOR_INTEGER", "int", -2),
        ("MPI_COMBINER_STRUCT_INTEGER", "int", -3),
    ]
    .map(|(name, c_type, value)| Constant { name: name.into(), c_type, value });
    let mut text = SIZE_CHECK.to_owned();
    text += &only_here.map(|(name, it)| parameter("INTEGER", name, &it)).concat();
    for Widenable { sign, suffix, digits, .. } in WIDENABLE {
        // Only a widened type can add 1 to this exactly. `KIND` would be simpler, but the program
        // may have a variable of that name.
        let large = format!("2{suffix}**{digits}");
        text += &parameter("INTEGER", sign, &format_args!("1-2*(({large}+1)-{large})"));
    }
    let handles = handle_types();
    for Constant { name, c_type, value } in constants().into_iter().chain(removed) {
        let is_for_c = ["MPI_T_", "MPI_F_"].iter().any(|prefix| name.starts_with(prefix));
        let widenable = WIDENABLE.iter().find(|it| it.datatypes.contains(&name.as_str()));
        let sign = widenable.map_or(String::new(), |it| format!("*{}", it.sign));
        text += &match c_type {
            _ if is_for_c || name.ends_with("_FN_NULL_C") => continue,
            _ if typed && c_type.contains("_function") => continue,
            _ if typed && handles.contains(&c_type) => {
                parameter(&format!("TYPE({c_type})"), &name, &format!("{c_type}({value}{sign})"))
            }
            _ if c_type.contains("_function") => format!("EXTERNAL {name}\n"),
            _ if c_type.ends_with('*') => continue,
            // Fortran's strings have no terminator.
            _ if name.starts_with("MPI_MAX_") => parameter("INTEGER", &name, &(value - 1)),
            _ => parameter(number(c_type).unwrap_or("INTEGER"), &name, &format!("{value}{sign}")),
        };
    }
    for it in SENTINELS {
        let (of, shape) = match it.name {
            "MPI_STATUS_IGNORE" if typed => ("TYPE(MPI_Status)", ""),
            "MPI_STATUSES_IGNORE" if typed => ("TYPE(MPI_Status)", "(1)"),
            _ => ("INTEGER", it.shape),
        };
        text += &format!("{of} {0}{shape}\nCOMMON /K2MPI_SENTINELS/ {0}\n", it.name);
    }
    text + "CHARACTER(LEN=1) MPI_ARGV_NULL(1), MPI_ARGVS_NULL(1,1)\n\
            COMMON /K2MPI_NO_ARGUMENTS/ MPI_ARGV_NULL, MPI_ARGVS_NULL\n"
}
