//! Derives a C++ member function from the row of its C function.

use super::Class;
use crate::{Array, Function, Variable};

/// One overload of a member, or of a free function.
pub struct Member<'a> {
    class: &'a Class,
    name: String,
    is_static: bool,
    is_const: bool,
    result: String,
    parameters: Vec<String>,
    statements: Vec<String>,
}

/// A word of `members.txt`.
struct Entry<'a> {
    function: &'a Function,
    name: String,
    result: Option<&'a str>,
    is_static: bool,
    never_const: bool,
}

impl<'a> Entry<'a> {
    fn parse(word: &'a str, is_static: bool, class: &Class, functions: &'a [Function]) -> Self {
        let split = |word: &'a str, mark| {
            word.split_once(mark).map_or((word, None), |(first, second)| (first, Some(second)))
        };
        let (names, result) = split(word.trim_start_matches('!'), ':');
        let (row, name) = split(names, '=');
        let function = functions.iter().find(|it| it.name.strip_prefix("MPI_") == Some(row));
        Self {
            function: function.unwrap_or_else(|| panic!("functions.txt lacks `{row}`")),
            name: name.map_or_else(|| without_prefix(row, class), Into::into),
            result,
            is_static,
            never_const: word.starts_with('!'),
        }
    }

    /// The variable that is the object: a handle that goes in, or else the one that comes out.
    fn object(&self, class: &Class) -> Option<&'a Variable> {
        let is_candidate = |it: &&Variable| !it.array && class_of(it) == Some(class.root);
        self.function.variables().find(is_candidate).filter(|_| !self.is_static)
    }

    /// The variable whose value the member returns.
    fn returned(&self, object: Option<&Variable>) -> Option<&'a Variable> {
        let is_output = |it: &&Variable| it.written && !it.array && Some(*it) != object;
        let outputs: Vec<_> = self.function.variables().filter(is_output).collect();
        let flag = outputs.iter().find(|it| it.meaning == "flag");
        let only = outputs.first().filter(|_| outputs.len() == 1);
        flag.or(only).copied().filter(|_| self.result != Some("void"))
    }

    /// What C gets for `variable` from the overload that lacks it, if there is one.
    fn stand_in(&self, variable: &Variable) -> Option<&'static str> {
        let is_spawn = self.function.name.contains("spawn");
        match variable.meaning.as_str() {
            "status" => Some("MPI_STATUS_IGNORE"),
            "statuses" => Some("MPI_STATUSES_IGNORE"),
            "weights" => Some("MPI_UNWEIGHTED"),
            "int" if is_spawn && variable.written => Some("MPI_ERRCODES_IGNORE"),
            _ => None,
        }
    }

    /// The C++ parameter for `variable`, and the argument that C gets for it.
    fn pass(&self, variable: &Variable, class: &Class) -> (String, String) {
        let Variable { name, meaning, c_type, written, array } = variable;
        let (constant, brackets) =
            (if *written { "" } else { "const " }, if *array { "[]" } else { "" });
        let cast = |to: &str| format!("const_cast<{to}>({name})");
        match (meaning.as_str(), class_of(variable)) {
            (callback, _) if callback.ends_with("_function") => (
                format!("k2mpi::Callback<{}> {name}", without_prefix(callback, class)),
                format!("{name}.c_function"),
            ),
            ("flag", _) if *array => (
                format!("const bool {name}[]"),
                format!("k2mpi::Flags({}, {name}).values", self.length_of(variable)),
            ),
            ("flag", _) if *written => (format!("bool &{name}"), format!("&c_{name}")),
            ("flag", _) => (format!("bool {name}"), name.clone()),
            ("range", _) => (format!("const int {name}[][3]"), cast("int (*)[3]")),
            ("texts", _) if *array => (format!("const char **{name}[]"), cast("char ***")),
            ("texts", _) => (format!("const char *{name}[]"), cast("char **")),
            ("address", _) if self.name == "Set_attr" => {
                (format!("const void *{name}"), cast("void *"))
            }
            ("address", _) => (format!("void *{name}"), name.clone()),
            ("status", _) => {
                (format!("Status &{name}"), format!("reinterpret_cast<{c_type}>(&{name})"))
            }
            ("statuses", _) => {
                (format!("Status {name}[]"), format!("reinterpret_cast<{c_type}>({name})"))
            }
            ("errhandler", _) => (
                format!("const Errhandler &{name}"),
                format!("k2mpi::Throwing<{}>::to_c({name})", class.root),
            ),
            // Unlike the abstract Comm, an Intracomm can be made from a C handle.
            ("comm", _) if class.root == "File" => {
                (format!("const Intracomm &{name}"), name.clone())
            }
            (_, Some(root)) if *array => (
                format!(
                    "{constant}{} {name}[]",
                    if root == class.root { class.name } else { root }
                ),
                format!("reinterpret_cast<{constant}{c_type} *>({name})"),
            ),
            (_, Some(root)) if *written => {
                (format!("{root} &{name}"), format!("reinterpret_cast<{c_type} *>(&{name})"))
            }
            (_, Some(root)) => (format!("const {root} &{name}"), name.clone()),
            _ if *array => (format!("{constant}{c_type} {name}{brackets}"), name.clone()),
            _ if *written => (format!("{c_type} &{name}"), format!("&{name}")),
            _ => (format!("{c_type} {name}"), name.clone()),
        }
    }

    fn length_of(&self, array: &Variable) -> &str {
        match self.function.parameters.iter().find(|it| it.variables.contains(array)) {
            Some(crate::Parameter { array: Array::Counted(length), .. }) => length,
            _ => panic!("{} does not give the length of {}", self.function.name, array.name),
        }
    }

    /// The C++ type that the member returns for `variable`, and the value if the call fails.
    fn result(&self, variable: &Variable, class: &Class) -> (String, String) {
        match class_of(variable) {
            Some(root) => (
                self.result.unwrap_or(if root == class.root { class.name } else { root }).into(),
                format!("MPI_{}_NULL", root.to_uppercase()),
            ),
            None if variable.meaning == "flag" => ("bool".into(), "0".into()),
            None => (variable.c_type.clone(), "0".into()),
        }
    }
}

impl<'a> Member<'a> {
    /// Every overload of the members that the table gives `class`.
    pub fn all_of(class: &'a Class, functions: &[Function]) -> Vec<Self> {
        let mut members = Vec::new();
        for line in &class.lines {
            let statics = line.strip_prefix("static ");
            for word in statics.unwrap_or(line).split_whitespace() {
                let entry = Entry::parse(word, statics.is_some(), class, functions);
                members.push(Self::new(class, &entry, false));
                if entry.function.variables().any(|it| entry.stand_in(it).is_some()) {
                    members.push(Self::new(class, &entry, true));
                }
            }
        }
        members
    }

    /// The overload with every parameter, or if `is_short` the one without those that are optional.
    fn new(class: &'a Class, entry: &Entry, is_short: bool) -> Self {
        let object = entry.object(class);
        let returned = entry.returned(object);
        let changes_object = object.is_some_and(|it| it.written || it.meaning == "new_status");
        let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let mut result = "void".to_owned();

        for variable in entry.function.variables() {
            let Variable { name, c_type, .. } = variable;
            if Some(variable) == object {
                let by_address = variable.written || c_type.ends_with('*');
                arguments.push(format!("{}{}", if by_address { "&" } else { "" }, class.field()));
            } else if Some(variable) == returned {
                let initial;
                (result, initial) = entry.result(variable, class);
                before.push(format!("{c_type} {name} = {initial};"));
                arguments.push(format!("&{name}"));
                after.push(match entry.name.as_str() {
                    "Get_errhandler" => {
                        format!("return k2mpi::Throwing<{}>::from_c({name});", class.root)
                    }
                    _ => format!("return {name};"),
                });
            } else if let Some(stand_in) = entry.stand_in(variable).filter(|_| is_short) {
                arguments.push(stand_in.into());
            } else {
                if variable.meaning == "flag" && variable.written {
                    before.push(format!("int c_{name} = 0;"));
                    after.push(format!("{name} = c_{name};"));
                }
                let (parameter, argument) = entry.pass(variable, class);
                parameters.push(parameter);
                arguments.push(argument);
            }
        }

        let call = format!("{}({})", entry.function.name, arguments.join(", "));
        let statements = match &entry.function.result {
            Some(c_type) => {
                result.clone_from(c_type);
                vec![format!("return {call};")]
            }
            None => [before, vec![format!("K2MPI_CALL({call});")], after].concat(),
        };
        Self {
            class,
            name: entry.name.clone(),
            is_static: entry.is_static,
            is_const: object.is_some() && !changes_object && !entry.never_const,
            result,
            parameters,
            statements,
        }
    }

    /// Its line in the class.
    pub fn declaration(&self) -> String {
        // Dup cannot be virtual, since each class returns its own.
        let kind = match self.is_static {
            true => "static ",
            false if self.class.root == "Comm" && self.name != "Dup" => "virtual ",
            false => "",
        };
        format!("    inline {kind}{} {};\n", self.result, self.signature())
    }

    /// Its definition, which follows all the classes.
    pub fn definition(&self) -> String {
        let scope = if self.class.is_namespace() {
            String::new()
        } else {
            format!("{}::", self.class.name)
        };
        let statements = self.statements.join("\n    ");
        format!("inline {} {scope}{}\n{{\n    {statements}\n}}\n\n", self.result, self.signature())
    }

    fn signature(&self) -> String {
        let constant = if self.is_const { " const" } else { "" };
        format!("{}({}){constant}", self.name, self.parameters.join(", "))
    }
}

/// The topmost class for a handle or a status.
fn class_of(variable: &Variable) -> Option<&str> {
    let name = variable.c_type.trim_start_matches("const ").trim_end_matches(" *");
    let name = name.strip_prefix("MPI_")?;
    (!matches!(name, "Aint" | "Offset") && !name.ends_with("_function")).then_some(name)
}

/// The name in `class` of a C function or callback: `Type_get_name` is `Get_name`.
fn without_prefix(name: &str, class: &Class) -> String {
    let prefix = if class.root == "Datatype" { "Type" } else { class.root };
    let rest = [class.name, prefix].iter().find_map(|it| name.strip_prefix(it)?.strip_prefix('_'));
    rest.map_or(name.into(), |rest| rest[..1].to_uppercase() + &rest[1..])
}
