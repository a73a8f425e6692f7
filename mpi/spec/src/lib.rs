//! The MPI 5.0 standard ABI as data. `mpi.h`, the C entry points, the C++ and Fortran bindings and
//! `ompi_info --missing` all come from the files in `table/`.
//!
//! A row of `functions.txt` is a name, its parameters, and its *body*: the Rust function in
//! `k2mpi-abi` that does the work. An indented line continues the row. A row without a body returns
//! `MPI_ERR_UNSUPPORTED_OPERATION`.
//!
//! ```text
//! Comm_split  comm color:int key:int >newcomm:comm  = comm::split
//! ```
//!
//! A parameter is `name:meaning`, or just a meaning that is also its name. `meanings.txt` gives each
//! meaning its C type. A meaning that starts with a capital is a pointer to one of the callbacks.
//!
//! | Notation | In C | The body |
//! |---|---|---|
//! | `x` | a value | takes it checked and converted, by the function `arg::x` |
//! | `~x` | a value | takes it as it came |
//! | `_x` | a value | does not see it; it is only checked |
//! | `>x` | a pointer | returns it (several: as a tuple) |
//! | `&x` | a pointer | takes a `&mut` to the C value |
//! | `?x` | a pointer, perhaps null | takes an `Option` of that |
//! | `x[n]`, `&x[n]` | an array of `n` | takes a slice of the C values |
//! | `x[]`, `&x[]` | an array | takes an `Array` or `ArrayMut`, and knows its length |
//! | `-> x` | the result, in place of an error code | returns it, and cannot fail |
//! | `= path(Arg)` | | takes `Arg`, from its own module, before the rest |
//! | `= .method` | | is that method of the first handle's object; `.method?` if it can fail |
//! | `= path!` | | takes nothing and fails, since no arguments can be valid |
//! | `? name` | | runs only if `fast_path::name`, given the arguments as they came, declines |
//!
//! Rows also stand for the functions that follow from them. A row with a meaning that has a second C
//! type has a `_c` form, and the same body. `*Name` is a collective, with an `Iname` and a
//! `Name_init`; its body first takes `Blocking`, `Nonblocking` or `Persistent`, from its own module.

#![forbid(unsafe_code)]

mod constant;
pub mod cxx;
mod error_class;
pub mod fortran;
mod function;
mod header;
mod parameter;

pub use constant::{Constant, constants};
pub use error_class::{ErrorClass, error_classes};
pub use function::{Body, Function, callbacks, functions, removed_functions};
pub use header::header;
pub use parameter::{Array, Parameter, Passing, Variable};

/// The names of the functions that only return `MPI_ERR_UNSUPPORTED_OPERATION`, sorted.
pub fn missing() -> Vec<String> {
    let mut names: Vec<_> =
        functions().into_iter().filter(|f| f.body.is_none()).map(|f| f.name).collect();
    names.sort();
    names
}

/// The lines of a table that are neither blank nor comments.
fn lines(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}
