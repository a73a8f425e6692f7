//! Writes the Fortran entry points. Each turns its arguments into C's with `fortran::convert`, and
//! calls the C function.

use k2mpi_spec::fortran::{
    Binding, Kind, Routine, SENTINELS, comparisons, handle_types, is_buffer, routines,
};
use k2mpi_spec::{Array, Parameter, Variable};

use super::{sections, timing};
use crate::{rust_type, signature, work};

pub fn entries() -> String {
    let constants = k2mpi_spec::constants();
    let value = |name| constants.iter().find(|it| it.name == name).expect("C has it too").value;
    let words: Vec<_> = SENTINELS.iter().flat_map(|it| vec![value(it.name); it.len]).collect();
    let sentinels = format!("pub const SENTINELS: [usize; {}] = {words:?};\n", words.len());
    sentinels + &operators() + &routines().iter().map(entry).collect::<String>()
}

/// `==` and `/=` on the handles of `mpi_f08`.
fn operators() -> String {
    let define = |(name, operator): (String, &str)| {
        format!(
            "#[unsafe(no_mangle)]\nextern \"C\" fn {name}_(a: &c_int, b: &c_int) -> c_int {{\n    \
             (a {} b).into()\n}}\n",
            operator.replace('/', "!")
        )
    };
    handle_types().into_iter().flat_map(comparisons).map(define).collect()
}

/// The entry points of a routine in each binding, with their `pmpi_` twins.
fn entry(routine: &Routine) -> String {
    let Routine { function, is_special } = routine;
    let name = &function.name;
    let (mut code, mut targets) = (String::new(), [name.clone(), format!("P{name}")]);
    if *is_special {
        code = format!(
            "\nunsafe extern \"C\" fn special_{name}{} {{\n{}}}\n",
            signature(function, false),
            work(function)
        );
        code += &timing::timer(function, "special_");
        targets = ["timed_special_", "special_"].map(|prefix| format!("{prefix}{name}"));
    }
    if routine.is_in(Binding::Subarrays) {
        code += &sections::adapter(function);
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

    // Bindings that convert their arguments alike share the function that does so.
    let (mut via, mut previous) = (String::new(), String::new());
    for binding in routine.bindings() {
        let (symbol, call) = (routine.symbol(binding), call(routine, binding));
        if call != previous {
            via = format!("via_{symbol}");
            code += &format!(
                "\n#[inline(never)]\nunsafe fn {via}({declared}target: unsafe extern \"C\" fn{}) -> {result} {{\n    \
                 unsafe {{ {call} }}\n}}\n",
                signature(function, false)
            );
            previous = call;
        }
        for (prefix, target) in ["", "p"].into_iter().zip(&targets) {
            code += &format!(
                "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {prefix}{symbol}({declared}) -> {result} {{\n    \
                 unsafe {{ {via}({passed}{target}) }}\n}}\n"
            );
        }
    }
    code
}

/// The expression that converts the arguments, calls `target`, and stores its error code.
fn call(routine: &Routine, binding: Binding) -> String {
    let function = &routine.function;
    let of = |p: &Parameter| {
        p.variables.iter().map(|it| argument(routine, binding, p, it) + ", ").collect::<String>()
    };
    let arguments: String = function.parameters.iter().map(of).collect();
    let call = match binding {
        Binding::Subarrays => format!("sections_{}(target, {arguments})", function.name),
        _ => format!("target({arguments})"),
    };
    if routine.has_error_code() { format!("convert::set_error(ierror, {call})") } else { call }
}

/// The expression for a C argument. Temporaries in it write their results back as they are dropped.
fn argument(
    routine: &Routine,
    binding: Binding,
    parameter: &Parameter,
    variable: &Variable,
) -> String {
    let (function, Variable { name, written, array, .. }) = (&routine.function, variable);
    let descriptor = if routine.is_bind_c(binding) { "from_cfi" } else { "from_gfortran" };
    if binding == Binding::Subarrays && is_buffer(variable) {
        return format!("Section::{descriptor}({name})");
    }
    // Spawn's arrays are significant only at the root, so other ranks must not read them.
    let at_root = |len: &str| format!("convert::at_root(root, comm, {len})");
    let len = match (&parameter.array, name.as_str()) {
        (_, "sendtypes" | "recvtypes") => {
            let base = match binding {
                Binding::Subarrays => format!("Section::{descriptor}({}buf).base()", &name[..4]),
                _ => format!("convert::pointer({}buf)", &name[..4]),
            };
            timing::partners(function, &base, "convert::handle(comm)")
        }
        (_, "infos" | "commands" | "argvs") => at_root("convert::len::<c_int>(count)"),
        (_, "argv") => at_root("1"),
        (Array::Counted(count), _) => {
            let count =
                function.variables().find(|it| it.name == *count).expect("it is a variable");
            format!("convert::len::<{}>({})", rust_type(&count.c_type), count.name)
        }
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
        // Only `mpi_f08` uses this. Elsewhere it may be too short for an address.
        (Kind::Choice, "buffer_addr") if binding == Binding::Integers => {
            return "&mut core::ptr::null_mut()".into();
        }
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
