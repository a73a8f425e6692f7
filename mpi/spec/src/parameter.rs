//! Reads one parameter of a row, with the help of `meanings.txt`.

/// How a parameter travels between the caller and the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// No mark: checked and converted.
    Converted,
    /// `~`: as it came.
    Raw,
    /// `_`: checked and dropped.
    Checked,
    /// `>`: returned by the body.
    Returned,
    /// `&`: changed in place.
    InPlace,
    /// `?`: changed in place, unless the pointer is null.
    Optional,
}

/// Whether a parameter is an array, and of what length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Array {
    /// It is one value.
    No,
    /// The parameter of this name gives the length.
    Counted(String),
    /// The length follows from other things, such as a communicator's size.
    Open,
}

/// What a row says of a parameter: one C variable, or several that belong together.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its entry in `meanings.txt`, or the name of a callback.
    pub meaning: String,
    /// How the body gets it.
    pub passing: Passing,
    /// Whether it is an array.
    pub array: Array,
    /// The C variables, in order.
    pub variables: Vec<Variable>,
}

/// One variable of a C prototype.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its entry in `meanings.txt`.
    pub meaning: String,
    /// The C type of the value, or of an array's element.
    pub c_type: String,
    /// Whether the function gets a pointer that it may write through.
    pub written: bool,
    /// Whether the function gets a pointer to many.
    pub array: bool,
}

impl Parameter {
    /// Reads `word`, with the types of the `_c` form if `large`.
    pub(crate) fn parse(word: &str, large: bool) -> Self {
        let (passing, word) = match word.split_at(1) {
            ("~", rest) => (Passing::Raw, rest),
            ("_", rest) => (Passing::Checked, rest),
            (">", rest) => (Passing::Returned, rest),
            ("&", rest) => (Passing::InPlace, rest),
            ("?", rest) => (Passing::Optional, rest),
            _ => (Passing::Converted, word),
        };
        let (word, array) = match word.strip_suffix(']').and_then(|word| word.split_once('[')) {
            None => (word, Array::No),
            Some((word, "")) => (word, Array::Open),
            Some((word, length)) => (word, Array::Counted(length.into())),
        };
        let (names, meaning) =
            word.split_once(':').map_or((None, word), |(names, meaning)| (Some(names), meaning));
        let mut variables = match members(meaning) {
            Some(members) => {
                members.split(' ').flat_map(|member| Self::parse(member, large).variables).collect()
            }
            None => vec![Variable {
                name: meaning.into(),
                meaning: meaning.into(),
                c_type: c_type(meaning, large),
                written: matches!(
                    passing,
                    Passing::Returned | Passing::InPlace | Passing::Optional
                ),
                array: array != Array::No,
            }],
        };
        for (variable, name) in
            variables.iter_mut().zip(names.iter().flat_map(|names| names.split(',')))
        {
            variable.name = name.into();
        }
        Self { meaning: meaning.into(), passing, array, variables }
    }

    /// Whether this is a pointer to one of the user's functions.
    pub fn is_callback(&self) -> bool {
        is_callback(&self.meaning)
    }
}

fn is_callback(meaning: &str) -> bool {
    meaning.starts_with(char::is_uppercase)
}

fn definition(meaning: &str) -> Option<&'static str> {
    crate::lines(include_str!("../table/meanings.txt"))
        .find_map(|line| line.strip_prefix(meaning)?.strip_prefix(' '))
        .map(str::trim)
}

fn members(meaning: &str) -> Option<&'static str> {
    definition(meaning)?.strip_prefix("= ")
}

pub(crate) fn c_type(meaning: &str, large: bool) -> String {
    if is_callback(meaning) {
        let wide = format!("MPI_{meaning}_c");
        let name = if large && crate::callbacks().iter().any(|f| f.name == wide) {
            wide
        } else {
            format!("MPI_{meaning}")
        };
        return format!("{name} *");
    }
    let types = definition(meaning).unwrap_or_else(|| panic!("meanings.txt lacks `{meaning}`"));
    types.split_once(" | ").map_or(types, |(narrow, wide)| if large { wide } else { narrow }).into()
}
