//! Generates the wrappers that time calls, and the tables that `MPI_Name` jumps through.

use k2mpi_spec::{Function, Parameter, Variable};

use crate::{call_object, names, signature};

/// The jump table `TARGETS`, and `TIMED`, which replaces it when profiling. Both are in the order
/// of `functions`.
pub fn tables(functions: &[Function]) -> String {
    let table = |prefix: &str| {
        let entries = functions.iter().map(|it| format!("    {prefix}{} as *const (),\n", it.name));
        format!("[*const (); {}] = [\n{}];\n", functions.len(), entries.collect::<String>())
    };
    format!("pub static mut TARGETS: {}pub const TIMED: {}", table("P"), table("timed_P"))
}

/// A wrapper that calls and times `{prefix}{function.name}`.
pub fn timer(function: &Function, prefix: &str) -> String {
    let (name, arguments) = (&function.name, names(function.variables()));
    let sizes: Vec<_> = function.parameters.iter().filter_map(|it| size(function, it)).collect();
    let bytes = match sizes.into_iter().reduce(|first, next| format!("{first}.or_else(|| {next})"))
    {
        Some(size) => format!("if result == SUCCESS {{ unsafe {{ {size} }} }} else {{ None }}"),
        None => "None".into(),
    };
    // The status tells which message a wildcard has matched, so the wrapper always asks for one.
    let status = match has_matching_status(function) {
        true => {
            "let mut own_status = MPI_Status::EMPTY;\n    \
             let status = if status.is_null() { &raw mut own_status } else { status };\n    "
        }
        false => "",
    };
    format!(
        "\nunsafe extern \"C\" fn timed_{prefix}{name}{} {{\n    {status}let called = timing::now();\n    \
         let result = unsafe {{ {prefix}{name}({arguments}) }};\n    \
         timing::record(\"{name}\", [called, timing::now()], {bytes}, {}, {});\n    result\n}}\n",
        signature(function, false),
        envelope(function),
        call_object(function),
    )
}

/// Whether the function receives or probes, and on success has always filled in a status.
fn has_matching_status(function: &Function) -> bool {
    let has = |meaning| function.variables().any(|it| it.meaning == meaning);
    has("any_tag") && has("status") && function.variables().all(|it| it.name != "flag")
}

/// The expression for the call's `Envelope`.
fn envelope(function: &Function) -> String {
    let value = |Variable { name, meaning, .. }: &Variable| match meaning.as_str() {
        "source" | "any_tag" if has_matching_status(function) => {
            let field = meaning.trim_start_matches("any_");
            format!(
                "Some(if result == SUCCESS {{ unsafe {{ (*status).{field} }} }} else {{ {name} }})"
            )
        }
        _ => format!("Some({name})"),
    };
    let first_two = |meanings: &[&str]| {
        let inputs = function.variables().filter(|it| !it.written && !it.array);
        let mut values = inputs.filter(|it| meanings.contains(&it.meaning.as_str())).map(value);
        [(); 2].map(|()| values.next().unwrap_or("None".into()))
    };
    let [peers, tags] = [["dest", "source"], ["tag", "any_tag"]].map(|it| first_two(&it));
    let [root, _] = first_two(&["root"]);
    if [&peers[0], &tags[0], &root] == ["None"; 3] {
        return "Envelope::NONE".into();
    }
    let [peers, tags] = [peers, tags].map(|pair| pair.join(", "));
    format!("Envelope {{ peers: [{peers}], tags: [{tags}], root: {root} }}")
}

/// The expression for the number of per-peer blocks in the buffer `base`.
pub fn partners(function: &Function, base: &str, comm: &str) -> String {
    let whom = match (function.name.to_lowercase().contains("neighbor"), base.contains("send")) {
        (false, _) => "All",
        (true, true) => "Destinations",
        (true, false) => "Sources",
    };
    format!("timing::Partners::{whom}.count({base}, {comm})")
}

/// The expression for a buffer's size in bytes. A call's size is that of its first significant
/// buffer.
fn size(function: &Function, parameter: &Parameter) -> Option<String> {
    let is = |word| function.name.to_lowercase().contains(word);
    let has_root = function.parameters.iter().any(|it| it.meaning == "root");
    let variables: Vec<_> = parameter.variables.iter().map(|it| it.name.as_str()).collect();
    let total = |base, counts, type_of: String| {
        format!(
            "timing::total_size({}, {counts}, |at| {type_of})",
            partners(function, base, "comm")
        )
    };
    Some(match (parameter.meaning.as_str(), &variables[..]) {
        ("send", _) if is("scatter") => return None,
        (
            "outgoing" | "incoming" | "to_file" | "from_file" | "send" | "recv",
            [base, count, of],
        )
        | ("operands", [_, base, count, of]) => format!("timing::size({base}, {count}, {of})"),
        ("partitioned_out" | "partitioned_in", [base, parts, count, of]) => {
            format!("timing::size({base}, {count} * i64::from({parts}), {of})")
        }
        // Only the root has these arrays.
        _ if has_root => return None,
        ("split_operands", [.., counts, of]) => format!("timing::own_size({counts}, {of}, comm)"),
        ("recvv", [_, counts, _, of]) if is("allgather") && !is("neighbor") => {
            format!("timing::own_size({counts}, {of}, comm)")
        }
        ("sendv" | "recvv", [base, counts, _, of]) => total(base, counts, of.to_string()),
        ("sendw" | "recvw" | "neighbor_sendw", [base, counts, _, of]) => {
            total(base, counts, format!("*{of}.add(at)"))
        }
        _ => return None,
    })
}
