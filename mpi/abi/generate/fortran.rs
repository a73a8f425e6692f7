//! Writes the Fortran entry points. Each turns its arguments into C's with `fortran::convert`, and
//! calls the C function.

use k2mpi_spec::fortran::{Kind, Routine, SENTINELS, routines};
use k2mpi_spec::{Array, Function, Parameter, Variable};

use super::timing;
use crate::{rust_type, signature, work};

pub fn entries() -> String {
    let constants = k2mpi_spec::constants();
    let value = |name| constants.iter().find(|it| it.name == name).expect("C has it too").value;
    let words: Vec<_> = SENTINELS.iter().flat_map(|it| vec![value(it.name); it.len]).collect();
    let sentinels = format!("pub const SENTINELS: [usize; {}] = {words:?};\n", words.len());
    sentinels + &routines().iter().map(entry).collect::<String>()
}

/// `mpi_name_` and `pmpi_name_`, which share their conversions.
fn entry(routine: &Routine) -> String {
    let Routine { function, is_special } = routine;
    let (name, symbol, c_signature) =
        (&function.name, routine.symbol(), signature(function, false));
    let (mut code, mut targets) = (String::new(), [name.clone(), format!("P{name}")]);
    if *is_special {
        code = format!(
            "\nunsafe extern \"C\" fn special_{name}{c_signature} {{\n{}}}\n",
            work(function)
        );
        code += &timing::timer(function, "special_");
        targets = ["timed_special_", "special_"].map(|prefix| format!("{prefix}{name}"));
    }

    // The length of each string follows the arguments that the program wrote.
    let texts = function.variables().filter(|it| matches!(Kind::of(it), Kind::Text(_)));
    let received: Vec<_> = (function.variables().map(|it| (it.name.clone(), "*mut c_void")))
        .chain(routine.has_error_code().then(|| ("ierror".into(), "*mut c_int")))
        .chain(texts.map(|it| (format!("{}_length", it.name), "usize")))
        .collect();
    let declared: String = received.iter().map(|(name, of)| format!("{name}: {of}, ")).collect();
    let passed: String = received.iter().map(|(name, _)| format!("{name}, ")).collect();
    let result =
        function.result.as_deref().filter(|&it| it != "void").map_or("()".into(), rust_type);

    let of = |p: &Parameter| {
        p.variables.iter().map(|it| argument(function, p, it) + ", ").collect::<String>()
    };
    let call = format!("target({})", function.parameters.iter().map(of).collect::<String>());
    let call = if routine.has_error_code() { format!("*ierror = {call};") } else { call };
    code += &format!(
        "\n#[inline(never)]\nunsafe fn via_{symbol}({declared}target: unsafe extern \"C\" fn{c_signature}) -> {result} {{\n    \
         unsafe {{ {call} }}\n}}\n"
    );
    for (prefix, target) in ["", "p"].into_iter().zip(targets) {
        code += &format!(
            "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {prefix}{symbol}({declared}) -> {result} {{\n    \
             unsafe {{ via_{symbol}({passed}{target}) }}\n}}\n"
        );
    }
    code
}

/// The expression for a C argument. Temporaries in it write their results back as they are dropped.
fn argument(function: &Function, parameter: &Parameter, variable: &Variable) -> String {
    let Variable { name, written, array, .. } = variable;
    // Spawn's arrays are significant only at the root, so other ranks must not read them.
    let at_root = |len: &str| format!("convert::at_root(root, comm, {len})");
    let len = match (&parameter.array, name.as_str()) {
        (_, "sendtypes" | "recvtypes") => {
            let base = format!("convert::pointer({}buf)", &name[..4]);
            timing::partners(function, &base, "convert::handle(comm)")
        }
        (_, "infos" | "commands" | "argvs") => at_root("convert::len(count)"),
        (_, "argv") => at_root("1"),
        (Array::Counted(count), _) => format!("convert::len({count})"),
        _ => {
            assert!(!array || Kind::of(variable) != Kind::Handle, "how long is {name}?");
            "1".into()
        }
    };
    let keeps_leading_blanks = function.name.ends_with("_set_name") || name == "string";
    let conversion = match (Kind::of(variable), name.as_str()) {
        (Kind::Plain(_), "index" | "indices") if function.chapter == "Requests" => {
            format!("indices({name}, {len}).as_mut_ptr()")
        }
        (Kind::Plain(_), "buflen" | "pset_len") => format!("room({name}).as_mut_ptr()"),
        // The standard leaves this unused in Fortran, and it may be too short for an address.
        (Kind::Choice, "buffer_addr") => return "&mut core::ptr::null_mut()".into(),
        (Kind::Plain(_), _) if !written && !array => format!("value({name})"),
        (Kind::Plain(_) | Kind::Integers(_) | Kind::Choice, _) => format!("pointer({name})"),
        (Kind::Handle, _) if !written && !array => format!("handle({name})"),
        (Kind::Handle, _) => format!("handles({name}, {len}).as_mut_ptr()"),
        (Kind::Procedure, _) => format!("procedure({name})"),
        (Kind::Text(""), _) if variable.c_type == "char *" => {
            format!("NewText::new({name}, {name}_length).as_mut_ptr()")
        }
        (Kind::Text(""), _) => {
            format!("text({name}, {name}_length, {keeps_leading_blanks}).as_ptr()")
        }
        (Kind::Text(_), "commands") => format!("Words::row({name}, {name}_length, {len}).list()"),
        (Kind::Text(_), _) => {
            let form = if *array { "lists" } else { "list" };
            format!("Words::columns({name}, {name}_length, {len}).{form}()")
        }
    };
    format!("convert::{conversion}")
}
