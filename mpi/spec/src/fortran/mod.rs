//! The Fortran bindings as data: which routines there are, and what each argument is there.

mod definitions;
mod f08;
mod sources;

pub use f08::module as f08_module;
pub use sources::{header, module};

use crate::{Function, Variable, function, functions};

/// A set of linker names, with its way of passing arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// `mpif.h` and the module `mpi`.
    Integers,
    /// `mpi_f08`, where a buffer is an address.
    F08,
    /// `mpi_f08`, where a buffer is a descriptor, and so may be an array section.
    Subarrays,
}

/// A Fortran subroutine or function.
pub struct Routine {
    /// Its row.
    pub function: Function,
    /// Whether that is in `fortran.txt`, and so there is no C function to call.
    pub is_special: bool,
}

/// Every routine of any binding, but for the `PMPI_` twins.
pub fn routines() -> Vec<Routine> {
    let special = function::read(include_str!("../../table/fortran.txt"));
    let mut shared = functions();
    shared.retain(|Function { name, chapter, .. }| {
        !matches!(*chapter, "Tools" | "Handles as integers")
            && special.iter().all(|it| it.name != *name)
    });
    let shared = shared.into_iter().map(|function| Routine { function, is_special: false });
    shared
        .chain(special.into_iter().map(|function| Routine { function, is_special: true }))
        .collect()
}

impl Routine {
    /// Whether `binding` has a specific procedure for it.
    pub fn is_in(&self, binding: Binding) -> bool {
        let Function { name, chapter, .. } = &self.function;
        let is_deprecated = *chapter == "MPI-1"
            || ["MPI_Attr_", "MPI_Keyval_"].iter().any(|it| name.starts_with(it));
        match binding {
            Binding::Integers => !name.ends_with("_c"),
            Binding::F08 => !is_deprecated,
            Binding::Subarrays => !is_deprecated && self.function.variables().any(is_buffer),
        }
    }

    /// The bindings that have it.
    pub fn bindings(&self) -> impl Iterator<Item = Binding> {
        [Binding::Integers, Binding::F08, Binding::Subarrays]
            .into_iter()
            .filter(|&it| self.is_in(it))
    }

    /// The standard's name of its specific procedure in `binding`.
    pub fn specific_name(&self, binding: Binding) -> String {
        let suffix = match binding {
            Binding::Integers => "",
            Binding::F08 => "_f08",
            Binding::Subarrays => "_f08ts",
        };
        self.function.name.clone() + suffix
    }

    /// What the linker calls it.
    pub fn symbol(&self, binding: Binding) -> String {
        self.specific_name(binding).to_lowercase() + if self.is_bind_c(binding) { "" } else { "_" }
    }

    /// Whether it is `BIND(C)`. Otherwise gfortran passes a temporary copy of a section such as
    /// `a(:)%x`, which is right only if the buffer is not used after the call.
    pub fn is_bind_c(&self, binding: Binding) -> bool {
        binding == Binding::Subarrays && self.is_asynchronous()
    }

    /// Whether its buffers, or their addresses, are used after it returns.
    pub fn is_asynchronous(&self) -> bool {
        let Function { name, chapter, .. } = &self.function;
        let ends = ["_begin", "_end", "_attach", "_attach_buffer", "_address", "_mem", "_sync_reg"];
        *chapter == "One-sided communication"
            || self.function.variables().any(|it| it.meaning == "request")
            || ends.iter().any(|end| name.trim_end_matches("_c").ends_with(end))
    }

    /// Whether its last argument is `IERROR`.
    pub fn has_error_code(&self) -> bool {
        self.function.result.is_none()
    }
}

/// What an argument is in Fortran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A number or `LOGICAL` of the given type, laid out as C's.
    Plain(&'static str),
    /// An `INTEGER` that stands for a handle.
    Handle,
    /// An array of `INTEGER` with the given shape, which is one value to C.
    Integers(&'static str),
    /// Anything at all.
    Choice,
    /// A subroutine.
    Procedure,
    /// A string, or an array of them with the given shape.
    Text(&'static str),
}

impl Kind {
    /// That of a C variable.
    pub fn of(variable: &Variable) -> Self {
        match (variable.meaning.as_str(), variable.c_type.as_str()) {
            ("flag", _) => Self::Plain("LOGICAL"),
            ("statuses", _) => Self::Integers("(MPI_STATUS_SIZE,*)"),
            ("range", _) => Self::Integers("(3,*)"),
            (meaning, c_type) if meaning == "procedure" || c_type.contains("_function") => {
                Self::Procedure
            }
            (_, "void *" | "const void *") => Self::Choice,
            (_, "int *" | "const int *") => Self::Integers("(*)"),
            (_, "MPI_Status *" | "const MPI_Status *") => Self::Integers("(MPI_STATUS_SIZE)"),
            (_, "char *" | "const char *") => Self::Text(""),
            (_, "char **") => Self::Text(if variable.array { "(count,*)" } else { "(*)" }),
            (_, c_type) => number(c_type).map_or(Self::Handle, Self::Plain),
        }
    }
}

/// Whether `mpi_f08` lets a variable have any type and rank. It has types for C's other `void *`.
pub fn is_buffer(variable: &Variable) -> bool {
    Kind::of(variable) == Kind::Choice
        && !variable.written
        && !matches!(variable.name.as_str(), "extra_state" | "logical_true" | "logical_false")
}

/// The types of handles, which have the same names in C and in Fortran.
pub fn handle_types() -> Vec<&'static str> {
    let mut types: Vec<_> = crate::constants().iter().map(|it| it.c_type).collect();
    types.retain(|it| it.starts_with("MPI_") && !it.starts_with("MPI_T_"));
    types.retain(|it| !it.ends_with('*') && number(it).is_none());
    types.dedup();
    types
}

/// The functions behind `==` and `/=` on handles of `of`, with their operators.
pub fn comparisons(of: &str) -> [(String, &'static str); 2] {
    [("eq", "=="), ("ne", "/=")].map(|(name, it)| (format!("k2{of}_{name}").to_lowercase(), it))
}

/// The standard's name for a variable of `function`.
fn keyword<'a>(function: &Function, variable: &'a Variable) -> &'a str {
    let routine = &function.name["MPI_".len()..];
    let on_line = |line: &'static str| {
        let mut words = line.split_whitespace();
        let pattern = words.next()?;
        let fits =
            pattern.strip_suffix('*').map_or(routine == pattern, |it| routine.starts_with(it));
        words.filter(|_| fits).find_map(|pair| pair.strip_prefix(&variable.name)?.strip_prefix('='))
    };
    let mut lines = crate::lines(include_str!("../../table/keywords.txt"));
    lines.find_map(on_line).unwrap_or(&variable.name)
}

fn indented(depth: usize, text: &str) -> String {
    text.lines().map(|line| format!("{:depth$}{line}\n", "")).collect()
}

fn number(c_type: &str) -> Option<&'static str> {
    Some(match c_type {
        "int" => "INTEGER",
        "double" => "REAL(KIND=8)",
        "MPI_Aint" => "INTEGER(KIND=MPI_ADDRESS_KIND)",
        "MPI_Count" => "INTEGER(KIND=MPI_COUNT_KIND)",
        "MPI_Offset" => "INTEGER(KIND=MPI_OFFSET_KIND)",
        _ => return None,
    })
}

/// A variable that stands, by its address, for the C constant of the same name.
pub struct Sentinel {
    /// That name.
    pub name: &'static str,
    /// Its dimensions.
    pub shape: &'static str,
    /// How many `INTEGER`s it takes.
    pub len: usize,
}

/// The common block `K2MPI_SENTINELS`, in order.
pub const SENTINELS: [Sentinel; 8] = [
    Sentinel { name: "MPI_STATUS_IGNORE", shape: "(MPI_STATUS_SIZE)", len: 8 },
    Sentinel { name: "MPI_STATUSES_IGNORE", shape: "(MPI_STATUS_SIZE,1)", len: 8 },
    Sentinel { name: "MPI_BOTTOM", shape: "", len: 1 },
    Sentinel { name: "MPI_IN_PLACE", shape: "", len: 1 },
    Sentinel { name: "MPI_BUFFER_AUTOMATIC", shape: "", len: 1 },
    Sentinel { name: "MPI_ERRCODES_IGNORE", shape: "(1)", len: 1 },
    Sentinel { name: "MPI_UNWEIGHTED", shape: "(1)", len: 1 },
    Sentinel { name: "MPI_WEIGHTS_EMPTY", shape: "(1)", len: 1 },
];
