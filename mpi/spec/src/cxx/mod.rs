//! Writes `mpicxx.h`, the C++ bindings of MPI 2.2, by filling the marked places in
//! `table/cxx/mpicxx.h.in`.
//!
//! `table/cxx/members.txt` lists each class's C functions under `[Class]` or `[Class Base]`, and the
//! free ones under `[MPI]`. A member's name is its function's without the class's prefix, so
//! `Type_get_name` is `Get_name`. Its signature follows from the function's row:
//!
//! - The first handle of the class's kind is the object, and the member is `const` unless it changes
//!   that handle.
//! - The result is the flag that the function writes, or else the only value that it writes. Other
//!   values that it writes are references.
//! - A status, weights and a spawn's error codes can be left out.
//!
//! | Notation | The member |
//! |---|---|
//! | `static` | and the others on its line have no object |
//! | `Row=Name` | has this name |
//! | `Row:Class`, `Row:void` | returns this |
//! | `!Row` | is not `const`, which matters to a class that overrides it |
//!
//! The standard makes every member virtual. Here only the communicators' are, because a file
//! compiles all the virtual members of each predefined object that it has.

mod member;

use std::collections::BTreeSet;

use crate::{Constant, constants, functions, lines};
use member::Member;

/// How many different functions a program can pass as one kind of callback.
const SLOTS: usize = 128;

/// A class, or the namespace itself.
struct Class {
    name: &'static str,
    base: Option<&'static str>,
    /// Its topmost base, or itself. C's type has this name too.
    root: &'static str,
    /// Its lines of `members.txt`.
    lines: Vec<&'static str>,
}

impl Class {
    fn is_namespace(&self) -> bool {
        self.name == "MPI"
    }

    /// The data member that holds the C value.
    fn field(&self) -> String {
        format!("mpi_{}", self.root.to_lowercase())
    }

    /// What goes between the class's braces.
    fn body(&self, members: &[Member]) -> String {
        let (name, root, field) = (self.name, self.root, self.field());
        let members: String = members.iter().map(Member::declaration).collect();
        let Some(base) = self.base else {
            let null = match root {
                "Status" => String::new(),
                _ => format!("MPI_{}_NULL", root.to_uppercase()),
            };
            return format!(
                "    {name}() : {field}({null}) {{}}\n    \
                 {name}(const MPI_{root} &value) : {field}(value) {{}}\n    \
                 operator MPI_{root}() const {{ return {field}; }}\n\
                 {members}\nprotected:\n    MPI_{root} {field};\n"
            );
        };
        format!(
            "    {name}() {{}}\n    {name}(const MPI_{root} &value) : {base}(value) {{}}\n    \
             {name}(const {root} &other) : {base}(other) {{}}\n{members}"
        )
    }
}

fn classes() -> Vec<Class> {
    let mut classes: Vec<Class> = Vec::new();
    for line in lines(include_str!("../../table/cxx/members.txt")) {
        if line.starts_with('[') {
            let mut names = line.trim_matches(['[', ']']).split(' ');
            let (name, base) = (names.next().expect("a heading has a name"), names.next());
            let root = classes.iter().find(|it| Some(it.name) == base).map_or(name, |it| it.root);
            classes.push(Class { name, base, root, lines: Vec::new() });
        } else {
            classes.last_mut().expect("a heading comes first").lines.push(line);
        }
    }
    classes
}

/// The text of `mpicxx.h`.
pub fn header() -> String {
    let (classes, functions) = (classes(), functions());
    let mut text = include_str!("../../table/cxx/mpicxx.h.in").to_owned();
    let mut definitions = String::new();
    for class in &classes {
        let members = Member::all_of(class, &functions);
        text = text.replace(&format!("@{}@\n", class.name), &class.body(&members));
        definitions.extend(members.iter().map(Member::definition));
    }
    let names = classes.iter().filter(|it| !it.is_namespace());
    let names: String = names.map(|it| format!("class {};\n", it.name)).collect();
    let slots: String = (0..SLOTS)
        .map(|slot| format!("        &Adapter<Function>::template call<{slot}>,\n"))
        .collect();
    let constants: String = constants().iter().filter_map(|it| constant(it, &classes)).collect();
    let text = text
        .replace("@CLASS_NAMES@\n", &names)
        .replace("@CALLBACKS@\n", include_str!("../../table/cxx/callbacks.h.in"))
        .replace("@SLOTS@\n", &slots)
        .replace("@SLOT_COUNT@", &SLOTS.to_string())
        .replace("@CONSTANTS@\n", &constants)
        .replace("@DEFINITIONS@\n", &definitions);
    hide_macros(&text)
}

/// The definition of a constant, if the namespace has it.
fn constant(Constant { name: c_name, c_type, .. }: &Constant, classes: &[Class]) -> Option<String> {
    let name = &c_name["MPI_".len()..];
    let rules =
        lines(include_str!("../../table/cxx/constants.txt")).flat_map(str::split_whitespace);
    let is_left_out = |rule: &str| match rule.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => rule == name,
    };
    let rules: Vec<_> = rules.collect();
    if rules.iter().copied().any(is_left_out) {
        return None;
    }
    let renamed = rules.iter().find_map(|rule| rule.strip_prefix(name)?.strip_prefix('='));
    let name = renamed.unwrap_or(name);
    match *c_type {
        "int" | "MPI_Offset" => Some(format!("static const {c_type} {name} = {c_name};\n")),
        "void *" if name != "BUFFER_AUTOMATIC" => {
            Some(format!("static void *const {name} = {c_name};\n"))
        }
        _ => {
            let class = classes.iter().find(|it| c_type.strip_prefix("MPI_") == Some(it.name))?;
            Some(format!("static {} {name} K2MPI_OBJECT = {c_name};\n", class.name))
        }
    }
}

/// Sets aside any macro that is named like one of the header's capitalised words.
fn hide_macros(text: &str) -> String {
    let (_, declarations) = text.split_once("@PUSH_MACROS@").expect("the template has the mark");
    let code = declarations.lines().filter(|line| !line.trim_start().starts_with(['/', '#', '@']));
    let is_ours = |word: &&str| ["MPI_", "PMPI_", "K2MPI_"].iter().any(|it| word.starts_with(it));
    let words: BTreeSet<_> = code
        .flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '_'))
        .filter(|word| word.starts_with(char::is_uppercase) && !is_ours(word))
        .collect();
    let push = words.iter().map(|it| format!("#pragma push_macro(\"{it}\")\n#undef {it}\n"));
    let pop = words.iter().map(|it| format!("#pragma pop_macro(\"{it}\")\n"));
    text.replace("@PUSH_MACROS@\n", &push.collect::<String>())
        .replace("@POP_MACROS@\n", &pop.collect::<String>())
}
