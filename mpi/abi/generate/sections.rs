//! Writes the functions that turn `mpi_f08`'s array sections into what a C function takes. See
//! `fortran::section`.

use k2mpi_spec::fortran::is_buffer;
use k2mpi_spec::{Function, Parameter, Variable};

use crate::{call_object, names, signature};

/// `sections_MPI_Name`. It takes the C function and its arguments, but each buffer as a `Section`.
pub fn adapter(function: &Function) -> String {
    let (name, c_signature) = (&function.name, signature(function, false));
    let buffers: Vec<_> = function.variables().filter(|it| is_buffer(it)).collect();
    let mut own_signature = c_signature.replacen('(', "(, ", 1);
    for Variable { name, .. } in &buffers {
        for pointer in ["*const c_void", "*mut c_void"] {
            own_signature =
                own_signature.replace(&format!(" {name}: {pointer}"), &format!(" {name}: Section"));
        }
    }
    let own_signature =
        own_signature.replacen('(', &format!("(target: unsafe extern \"C\" fn{c_signature}"), 1);
    let argument =
        |it: &Variable| format!("{}{}, ", it.name, if is_buffer(it) { ".base()" } else { "" });
    let call = format!("target({})", function.variables().map(argument).collect::<String>());

    let steps: String = function.parameters.iter().map(|it| steps(function, it)).collect();
    let mut body = format!("unsafe {{ {call} }}");
    if !steps.is_empty() {
        let contiguous: Vec<_> =
            buffers.iter().map(|it| format!("{}.is_contiguous()", it.name)).collect();
        let is_staged =
            is_collective(function) && function.variables().any(|it| it.name == "request");
        let finish = if is_staged { "copies.pass_to(request, code)" } else { "copies.copy_out()" };
        body = format!(
            "if {} {{\n        return {body};\n    }}\n    \
             let (call_object, mut code) = ({}, SUCCESS);\n    \
             let refusal = run(\"{name}\", call_object, || unsafe {{\n        \
             let copies = section::Copies::default();\n{steps}        \
             code = {call};\n        {finish};\n        Ok(())\n    }});\n    \
             if refusal == SUCCESS {{ code }} else {{ refusal }}",
            contiguous.join(" && "),
            call_object(function),
        );
    }
    format!("\n#[inline(always)]\nunsafe fn sections_{name}{own_signature} {{\n    {body}\n}}\n")
}

fn is_collective(function: &Function) -> bool {
    matches!(function.chapter, "Collectives" | "Process topologies")
}

/// The statements that rebind a parameter's variables, so that its buffers are contiguous sections.
fn steps(function: &Function, parameter: &Parameter) -> String {
    let variables = &parameter.variables;
    let is_packing = function.name.to_lowercase().contains("pack");
    let has_size = function.variables().any(|it| it.name == "size");
    let step = |buffer: &Variable| {
        let name = &buffer.name;
        match &variables[..] {
            _ if is_collective(function) || (is_packing && variables.len() == 1) => {
                let is_written = !buffer.c_type.starts_with("const ");
                format!("        let {name} = copies.add({name}, {is_written})?;\n")
            }
            [_, middle @ .., count, datatype] => {
                let method = if middle.is_empty() { "items" } else { "partitions" };
                // These convert numbers, so they need the types of the bytes.
                let is_converted = function.chapter == "Files" || is_packing;
                format!(
                    "        let ({name}, {}, {}, _freed_on_return) = section::{method}({}, {is_converted}, &\"{name}\")?;\n",
                    count.name,
                    datatype.name,
                    names(variables.iter())
                )
            }
            _ if has_size => format!("        {name}.check_contiguous(&\"{name}\")?;\n"),
            // Only the first element, or its address, is used.
            _ => String::new(),
        }
    };
    variables.iter().filter(|it| is_buffer(it)).map(step).collect()
}
