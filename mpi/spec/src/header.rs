//! Writes `mpi.h`, by filling the marked places in `table/mpi.h.in`.

use crate::{Constant, Function, Variable, callbacks, constants, functions};

/// The text of `mpi.h`.
pub fn header() -> String {
    let callbacks: String =
        callbacks().iter().map(|f| format!("typedef {};\n", prototype(f, ""))).collect();
    let constants: Vec<_> =
        constants().chunk_by(|a, b| a.c_type == b.c_type).map(definitions).collect();
    include_str!("../table/mpi.h.in")
        .replace("@CONSTANTS@\n", &constants.join("\n"))
        .replace("@CALLBACKS@\n", &callbacks)
        .replace("@FUNCTIONS@\n", &chapters())
        .replace("@CONVERSIONS@\n", &conversions())
}

/// Defines constants of one type.
fn definitions(constants: &[Constant]) -> String {
    if let Some(name) = constants[0].c_type.strip_prefix("enum ") {
        let items: Vec<_> =
            constants.iter().map(|c| format!("    {} = {}", c.name, c.value)).collect();
        return format!("typedef enum {name} {{\n{}\n}} {name};\n", items.join(",\n"));
    }
    let define = |Constant { name, c_type, value }: &Constant| match (*c_type, value) {
        ("int", 0..) => format!("#define {name} {value}\n"),
        ("int", _) => format!("#define {name} ({value})\n"),
        (_, -1 | 0) => format!("#define {name} K2MPI_STATIC_CAST({c_type}, {value})\n"),
        _ => format!("#define {name} K2MPI_POINTER({c_type}, {value:#x})\n"),
    };
    constants.iter().map(define).collect()
}

fn chapters() -> String {
    let chapter = |functions: &[Function]| {
        let both = |f| format!("{};\n{};\n", prototype(f, ""), prototype(f, "P"));
        format!(
            "/* {} */\n{}",
            functions[0].chapter,
            functions.iter().map(both).collect::<String>()
        )
    };
    functions().chunk_by(|a, b| a.chapter == b.chapter).map(chapter).collect::<Vec<_>>().join("\n")
}

/// `MPI_Comm_c2f` and its kin, as other names for `MPI_Comm_toint` and its kin.
fn conversions() -> String {
    let define = |function: Function| {
        let (name, old) =
            (&function.name, function.name.replace("_toint", "_c2f").replace("_fromint", "_f2c"));
        (old != *name).then(|| format!("#define {old} {name}\n#define P{old} P{name}\n"))
    };
    functions().into_iter().filter_map(define).collect()
}

fn prototype(function: &Function, prefix: &str) -> String {
    let variables: Vec<_> = function.variables().map(declaration).collect();
    let variables = if variables.is_empty() { "void".into() } else { variables.join(", ") };
    format!(
        "{} {prefix}{}({variables})",
        function.result.as_deref().unwrap_or("int"),
        function.name
    )
}

fn declaration(Variable { name, c_type, written, array, .. }: &Variable) -> String {
    let space = if c_type.ends_with('*') { "" } else { " " };
    match (c_type.as_str(), written, array) {
        ("...", ..) => "...".into(),
        ("int[3]", ..) => format!("int {name}[][3]"),
        // The standard spells a pointer to a pointer `void *`, to spare the caller a cast.
        ("void *", ..) | (_, false, false) => format!("{c_type}{space}{name}"),
        (_, true, false) => format!("{c_type}{space}*{name}"),
        (_, false, true) => format!("const {c_type}{space}{name}[]"),
        (_, true, true) => format!("{c_type}{space}{name}[]"),
    }
}
