//! Reads `functions.txt`, and derives the functions that its rows imply.

use crate::parameter::{Parameter, Variable, c_type};

const TABLE: &str = include_str!("../table/functions.txt");
const CALLBACKS: &str = "Callbacks";

/// A C function, or the type of a callback.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name, with `MPI_`.
    pub name: String,
    /// The heading that it stands under.
    pub chapter: &'static str,
    /// Its parameters.
    pub parameters: Vec<Parameter>,
    /// The C type that it returns, if that is not an error code.
    pub result: Option<String>,
    /// What does the work, unless it has not been built yet.
    pub body: Option<Body>,
}

/// A Rust function in `k2mpi-abi`.
#[derive(Clone, Debug)]
pub struct Body {
    /// Its path from the root of the crate, or `.method`.
    pub path: String,
    /// The name of a value in the same module, which it takes first.
    pub variant: Option<String>,
    /// The name of a function in the module `fast_path`, which is tried first.
    pub fast_path: Option<String>,
}

impl Function {
    /// The variables of its C prototype.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.parameters.iter().flat_map(|parameter| &parameter.variables)
    }
}

/// Every function that the library exports, but for the `PMPI_` twins.
pub fn functions() -> Vec<Function> {
    read(TABLE)
}

/// The functions of MPI-1 that the ABI lacks, and that the library for Linux exports as well.
pub fn removed_functions() -> Vec<Function> {
    read(include_str!("../table/removed.txt"))
}

/// The functions that the rows of `table` stand for.
pub(crate) fn read(table: &'static str) -> Vec<Function> {
    rows(table)
        .iter()
        .filter(|row| row.chapter != CALLBACKS)
        .flat_map(Row::forms)
        .flat_map(Row::widths)
        .collect()
}

/// The types of the functions that users hand to the library.
pub fn callbacks() -> Vec<Function> {
    rows(TABLE).into_iter().filter(|row| row.chapter == CALLBACKS).flat_map(Row::widths).collect()
}

#[derive(Clone)]
struct Row {
    chapter: &'static str,
    name: String,
    parameters: Vec<&'static str>,
    result: Option<&'static str>,
    body: Option<Body>,
}

fn rows(table: &'static str) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut chapter = "";
    for line in crate::lines(table) {
        let mut words = line.split_whitespace();
        if line.starts_with('[') {
            chapter = line.trim_matches(['[', ']']);
            continue;
        } else if !line.starts_with(' ') {
            let name = words.next().expect("the line is not blank").into();
            rows.push(Row { chapter, name, parameters: Vec::new(), result: None, body: None });
        }
        let row = rows.last_mut().expect("the first row is not indented");
        while let Some(word) = words.next() {
            match word {
                "->" => row.result = words.next(),
                "=" => row.body = words.next().map(body),
                "?" => {
                    row.body.as_mut().expect("a fast path follows a body").fast_path =
                        words.next().map(Into::into)
                }
                _ => row.parameters.push(word),
            }
        }
    }
    rows
}

fn body(word: &str) -> Body {
    let parts = word.strip_suffix(')').and_then(|word| word.split_once('('));
    let (path, variant) = parts.map_or((word, None), |(path, it)| (path, Some(it.into())));
    Body { path: path.into(), variant, fast_path: None }
}

impl Row {
    /// The row itself, or the three forms of a collective.
    fn forms(&self) -> Vec<Self> {
        let Some(name) = self.name.strip_prefix('*') else { return vec![self.clone()] };
        let form = |name: String, variant: &str, more: &[&'static str]| Self {
            name,
            parameters: [&self.parameters, more].concat(),
            body: self.body.clone().map(|body| Body { variant: Some(variant.into()), ..body }),
            ..*self
        };
        vec![
            form(name.into(), "Blocking", &[]),
            form(format!("I{}", name.to_lowercase()), "Nonblocking", &[">request"]),
            form(format!("{name}_init"), "Persistent", &["_info", ">request"]),
        ]
    }

    /// The function, and its `_c` form if any type differs there.
    fn widths(self) -> Vec<Function> {
        let [narrow, wide] = [("", false), ("_c", true)].map(|(suffix, large)| Function {
            name: format!("MPI_{}{suffix}", self.name),
            chapter: self.chapter,
            parameters: self.parameters.iter().map(|word| Parameter::parse(word, large)).collect(),
            result: self.result.map(|meaning| c_type(meaning, large)),
            body: self.body.clone(),
        });
        if narrow.variables().eq(wide.variables()) { vec![narrow] } else { vec![narrow, wide] }
    }
}
