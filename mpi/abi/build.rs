//! Generates the C entry points and the constants from `k2mpi-spec`'s table.

#![forbid(unsafe_code)]

mod generate {
    pub mod fortran;
    pub mod sections;
    pub mod timing;
}

use std::path::Path;
use std::{env, fs};

use k2mpi_spec::fortran::Kind;
use k2mpi_spec::{Array, Body, Constant, Function, Parameter, Passing, Variable};

/// The body of a function whose row names none.
const UNSUPPORTED: &str =
    "        Err(k2mpi_core::error!(UnsupportedOperation, \"k2mpi lacks this function\").into())\n";

fn main() -> std::io::Result<()> {
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let callbacks = k2mpi_spec::callbacks().into_iter().map(|f| callback(&f));
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "none");
    let mut functions = k2mpi_spec::functions();
    if is_linux {
        functions.extend(k2mpi_spec::removed_functions());
    }
    let entries = functions.iter().enumerate().map(|(index, function)| entry(function, index));
    let mut code: String = callbacks.chain(entries).collect();
    code.extend(functions.iter().map(|function| generate::timing::timer(function, "P")));
    if is_linux {
        code += &generate::timing::tables(&functions);
        code += &generate::fortran::entries();
    }
    fs::write(Path::new(&out).join("entry.rs"), code)?;
    fs::write(Path::new(&out).join("constants.rs"), constants())?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

/// Integers keep their type; handles and pointers become the number that C casts. `ERROR_CLASSES`
/// has each class's value, name and text.
fn constants() -> String {
    let constant = |Constant { name, c_type, value }: &Constant| {
        let rust = match *c_type {
            "MPI_Offset" => "i64",
            _ if *c_type == "int" || c_type.starts_with("enum ") => "i32",
            _ => "usize",
        };
        let short =
            name["MPI_".len()..].replace("2", if name.starts_with("MPI_2") { "TWO_" } else { "2" });
        format!("/// `{name}`\npub const {short}: {rust} = {value};\n")
    };
    let constants: String = k2mpi_spec::constants().iter().map(constant).collect();
    let classes: Vec<_> =
        k2mpi_spec::error_classes().map(|it| (it.value, it.name, it.text)).collect();
    format!("{constants}pub(crate) const ERROR_CLASSES: &[(i32, &str, &str)] = &{classes:?};\n")
}

fn callback(function: &Function) -> String {
    let (name, signature) = (&function.name, signature(function, true));
    format!("type {name} = Option<unsafe extern \"C\" fn{signature}>;\n")
}

/// `PMPI_Name`, and the `MPI_Name` that a tool may replace.
fn entry(function: &Function, index: usize) -> String {
    let (name, signature) = (&function.name, signature(function, false));
    format!(
        "\n#[unsafe(no_mangle)]\n#[inline(never)]\nunsafe extern \"C\" fn P{name}{signature} {{\n{}}}\n\
         replaceable!({name}{signature} = P{name}, timed_P{name}, {index});\n",
        work(function)
    )
}

/// The statements of a function.
fn work(function: &Function) -> String {
    let (name, signature) = (&function.name, signature(function, false));
    let work = match (&function.body, &function.result) {
        (Some(body), Some(_)) => format!("    {}({})\n", path(body), names(function.variables())),
        (None, Some(_)) => "    Default::default()\n".into(),
        (body, None) => {
            let steps = body.as_ref().map_or(UNSUPPORTED.into(), |b| steps(function, b));
            let call_object = call_object(function);
            format!(
                "    enter(&\"{name}\");\n    let call_object = {call_object};\n    \
                 run(\"{name}\", call_object, move || unsafe {{\n{steps}    }})\n"
            )
        }
    };
    match function.body.as_ref().and_then(|body| body.fast_path.as_ref()) {
        // The slow path stays out of line, so that the fast path saves no registers for it.
        Some(fast_path) => {
            let arguments = names(function.variables());
            format!(
                "    #[inline(never)]\n    unsafe extern \"C\" fn slow_path{signature} {{\n{work}    }}\n    \
                 unsafe {{ crate::fast_path::{fast_path}({arguments}).map_or_else(|| slow_path({arguments}), |()| SUCCESS) }}\n"
            )
        }
        None => work,
    }
}

/// The expression for the object whose error handler gets the function's errors.
fn call_object(function: &Function) -> String {
    let input = |meaning: &str| {
        function.parameters.iter().find(|p| p.meaning == meaning && p.passing != Passing::Returned)
    };
    match function.chapter {
        "Tools" => return "CallObject::Tool".into(),
        "Files" if input("file").is_none() => return "CallObject::File(Handle::NULL)".into(),
        _ => {}
    }
    for (meaning, variant) in [
        ("file", "File"),
        ("comm", "Comm"),
        ("win", "Win"),
        ("session", "Session"),
        ("errhandler", "Errhandler"),
        ("group", "Group"),
    ] {
        match input(meaning).map(|p| (p.passing, &p.variables[0].name)) {
            Some((Passing::InPlace, _)) if meaning == "errhandler" => {}
            Some((Passing::InPlace, name)) => {
                return format!(
                    "unsafe {{ {name}.as_ref() }}.map_or(CallObject::None, |h| CallObject::{variant}(*h))"
                );
            }
            Some((_, name)) => return format!("CallObject::{variant}({name})"),
            None => {}
        }
    }
    "CallObject::None".into()
}

/// Converts the arguments, calls the body, and stores what it returns.
fn steps(function: &Function, body: &Body) -> String {
    if let Some(failing) = path(body).strip_suffix('!') {
        return format!("        {failing}()\n");
    }
    let parameters: Vec<_> = function.parameters.iter().filter(|p| p.meaning != "...").collect();

    // A bad communicator is reported first, and a length is checked before its array.
    let mut ordered = parameters.clone();
    ordered.sort_by_key(|p| (p.meaning != "comm", p.array != Array::No));
    let mut lines: Vec<_> = ordered.into_iter().filter_map(conversion).collect();

    let mut arguments = parameters.clone();
    arguments.retain(|p| !matches!(p.passing, Passing::Checked | Passing::Returned));
    let returned = parameters.iter().filter(|p| p.passing == Passing::Returned);
    let results: Vec<_> = returned.clone().map(|p| &p.variables[0].name).collect();
    let pattern: Vec<_> = results.iter().map(|name| format!("new_{name}")).collect();
    // Programs expect the null handle when a constructor fails.
    let undo: String = returned
        .filter(|p| matches!(p.meaning.as_str(), "comm" | "datatype" | "file"))
        .map(|p| format!(".inspect_err(|_| {}.write(Handle::NULL))", p.variables[0].name))
        .collect();
    lines.push(format!("let ({}) = {};", pattern.join(", "), call(body, arguments, &undo)));
    lines.extend(
        results
            .iter()
            .map(|name| format!("{name}.write(Output::into_c(new_{name}, call_object)?);")),
    );
    lines.push("Ok(())".into());
    lines.iter().map(|line| format!("        {line}\n")).collect()
}

/// The expression that calls `body`. `undo` is appended to its `Result`.
fn call(body: &Body, mut arguments: Vec<&Parameter>, undo: &str) -> String {
    let list = |arguments: &[&Parameter]| names(arguments.iter().map(|p| &p.variables[0]));
    if let Some(method) = body.path.strip_prefix('.') {
        let is_object = |p: &&Parameter| Kind::of(&p.variables[0]) == Kind::Handle;
        let object = arguments.remove(arguments.iter().position(is_object).expect("a receiver"));
        let call = format!("{}.{}({})", list(&[object]), method.replace('?', ""), list(&arguments));
        return if method.ends_with('?') { format!("{call}{undo}?") } else { call };
    }
    let module = body.path.rsplit_once("::").expect("a body is in a module").0;
    let variant =
        body.variant.as_ref().map_or(String::new(), |v| format!("crate::{module}::{v}, "));
    format!("{}({variant}{}){undo}?", path(body), list(&arguments))
}

/// The statement that rebinds a parameter's first name to what the body takes.
fn conversion(parameter: &Parameter) -> Option<String> {
    let (meaning, name) = (&parameter.meaning, &parameter.variables[0].name);
    let value = match (parameter.passing, &parameter.array) {
        (Passing::Raw, _) => return None,
        _ if parameter.is_callback() => return None,
        (Passing::InPlace, Array::Open) => format!("ArrayMut::new({name}, &\"{name}\")"),
        (Passing::InPlace, Array::Counted(n)) => {
            format!("ArrayMut::new({name}, &\"{name}\").take({n})?")
        }
        (_, Array::Open) => format!("Array::new({name}, &\"{name}\")"),
        (_, Array::Counted(n)) => format!("Array::new({name}, &\"{name}\").take({n})?"),
        (Passing::Returned, _) => format!("arg::non_null({name}, &\"{name}\")?"),
        (Passing::Optional, _) => format!("{name}.as_mut()"),
        (Passing::InPlace, _) => format!("arg::non_null({name}, &\"{name}\")?.as_mut()"),
        (Passing::Converted | Passing::Checked, _) => {
            let labels: Vec<_> =
                parameter.variables.iter().map(|v| format!("\"{}\"", v.name)).collect();
            let labels = if labels.len() == 1 {
                labels.concat()
            } else {
                format!("[{}]", labels.join(", "))
            };
            format!("arg::{meaning}({}, &{labels})?", names(parameter.variables.iter()))
        }
    };
    Some(format!("let {name} = {value};"))
}

fn path(body: &Body) -> String {
    format!("crate::{}", body.path)
}

fn names<'a>(variables: impl Iterator<Item = &'a Variable>) -> String {
    let fixed = variables.filter(|variable| variable.c_type != "...");
    fixed.map(|variable| variable.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// Rust cannot define a variadic function, but its fixed arguments arrive in the same places.
fn signature(function: &Function, variadic: bool) -> String {
    let declaration = |variable: &Variable| {
        let Variable { name, c_type, written, array, .. } = variable;
        let pointer = if *written {
            "*mut "
        } else if *array {
            "*const "
        } else {
            ""
        };
        if c_type == "..." {
            variadic.then(|| "...".into())
        } else {
            Some(format!("{name}: {pointer}{}", rust_type(c_type)))
        }
    };
    let variables: Vec<String> = function.variables().filter_map(declaration).collect();
    let result = match function.result.as_deref() {
        Some("void") => "()".into(),
        result => rust_type(result.unwrap_or("int")),
    };
    format!("({}) -> {result}", variables.join(", "))
}

fn rust_type(c_type: &str) -> String {
    match (c_type, c_type.strip_suffix('*').map(str::trim_end)) {
        (_, Some(callback)) if callback.contains("_function") => callback.into(),
        (_, Some(target)) => match target.strip_prefix("const ") {
            Some(target) => format!("*const {}", rust_type(target)),
            None => format!("*mut {}", rust_type(target)),
        },
        ("int[3]", _) => "[c_int; 3]".into(),
        ("char" | "double" | "int" | "void", _) => format!("c_{c_type}"),
        _ => c_type.into(),
    }
}
