//! Objects, lists, names and numbers, taken from the tree with all the leniency that is safe.

use std::fmt::Display;

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;

use super::source::SourceFile;
use crate::error::suggestion;
use crate::limits;

/// A value, and the byte at which the file gives it.
#[derive(Clone, Copy)]
pub(super) struct Located<T> {
    pub value: T,
    pub at: usize,
}

/// An object whose keys are all known. A null counts as a key that is left out.
pub(super) struct Fields<'t> {
    source: &'t SourceFile,
    what: &'static str,
    at: usize,
    found: Vec<(&'t str, &'t Value<'t>)>,
    /// Unknown keys, each of which has been reported.
    unknown: Vec<String>,
}

impl<'t> Fields<'t> {
    pub fn get(&self, key: &str) -> Option<&'t Value<'t>> {
        let (_, value) = self.found.iter().find(|(name, _)| *name == key)?;
        Some(*value).filter(|value| !matches!(value, Value::NullKeyword(_)))
    }

    pub fn require(&self, key: &str) -> Option<&'t Value<'t>> {
        let value = self.get(key);
        let misspelt = || self.unknown.iter().any(|word| !suggestion(word, [key]).is_empty());
        if value.is_none() && !misspelt() {
            self.source.problem(self.at, || format!("{} needs \"{key}\"", self.what));
        }
        value
    }

    /// Whether something that the object says was not understood.
    pub fn has_unknown_keys(&self) -> bool {
        !self.unknown.is_empty()
    }
}

/// Normalises a key: lower case, without `_`, `-` or spaces.
pub(super) fn plain_key(key: &str) -> String {
    let letters = key.chars().filter(|&c| !matches!(c, '_' | '-') && !c.is_whitespace());
    letters.flat_map(char::to_lowercase).collect()
}

/// The text of a string or a number.
pub(super) fn scalar<'t>(value: &'t Value) -> Option<&'t str> {
    match value {
        Value::StringLit(string) => Some(string.value.trim()),
        Value::NumberLit(number) => Some(number.value),
        _ => None,
    }
}

impl SourceFile {
    /// Reports that `what` is not the `wanted` kind of thing.
    pub fn mismatch(&self, value: &Value, what: &str, wanted: &str) {
        self.problem(value.start(), || {
            let found = match value {
                Value::Object(_) => "an object".to_owned(),
                Value::Array(_) => "a list".to_owned(),
                _ => self.text[value.start()..value.end()].chars().take(40).collect(),
            };
            format!("{what} must be {wanted}, not {found}")
        });
    }

    pub fn object<'t>(&self, value: &'t Value, what: &str) -> Option<&'t Object<'t>> {
        let object = value.as_object();
        if object.is_none() {
            self.mismatch(value, what, "an object in { }");
        }
        object
    }

    pub fn fields<'t>(
        &'t self,
        value: &'t Value,
        what: &'static str,
        keys: &'t [String],
    ) -> Option<Fields<'t>> {
        let (found, unknown) = (Vec::new(), Vec::new());
        let mut fields = Fields { source: self, what, at: value.start(), found, unknown };
        for property in &self.object(value, what)?.properties {
            let (word, at) = (property.name.as_str(), property.name.start());
            let plain = plain_key(word);
            match keys.iter().find(|key| plain_key(key) == plain) {
                Some(key) if fields.found.iter().any(|(name, _)| name == key) => {
                    self.problem(at, || format!("the key \"{key}\" is repeated"));
                }
                Some(key) => fields.found.push((key, &property.value)),
                None => {
                    self.problem(at, || {
                        let mut hint = suggestion(word, keys.iter().map(String::as_str));
                        if hint.is_empty() {
                            hint = format!("; its keys are {}", keys.join(", "));
                        }
                        format!("unknown key {:?} in {what}{hint}", clipped(word))
                    });
                    fields.unknown.push(word.to_owned());
                }
            }
        }
        Some(fields)
    }

    /// The elements of a list. An object stands for a list of one.
    pub fn list<'t>(&self, value: &'t Value, what: &str) -> Option<&'t [Value<'t>]> {
        match value {
            Value::Array(array) => Some(&array.elements),
            Value::Object(_) => Some(std::slice::from_ref(value)),
            _ => {
                self.mismatch(value, what, "a list in [ ]");
                None
            }
        }
    }

    pub fn name(&self, value: &Value, what: &str) -> Option<Located<String>> {
        let Some(text) = scalar(value) else {
            self.mismatch(value, what, "a string");
            return None;
        };
        self.valid_name(text, value.start(), what)
    }

    /// Commas, colons and spaces separate names on command lines, so no name may contain one.
    pub fn valid_name(&self, text: &str, at: usize, what: &str) -> Option<Located<String>> {
        let allowed =
            |c: char| c.is_alphanumeric() || (c.is_ascii_graphic() && !",:\"".contains(c));
        let flaw = match text.chars().find(|&c| !allowed(c)) {
            Some(char::REPLACEMENT_CHARACTER) => "is not in UTF-8".to_owned(),
            Some(c) => format!("may not contain {c:?}"),
            None if text.is_empty() => "is empty".to_owned(),
            None if text.eq_ignore_ascii_case("none") => "is the word for no link".to_owned(),
            None if text.len() > limits::NAME_BYTES => {
                format!("is over the limit of {} bytes", limits::NAME_BYTES)
            }
            None => return Some(Located { value: text.to_owned(), at }),
        };
        self.problem(at, || format!("{what} {:?} {flaw}", clipped(text)));
        None
    }

    /// A whole number up to `most`.
    pub fn integer(&self, value: &Value, what: &str, most: u16) -> Option<u16> {
        let whole = number(value).filter(|n| n.fract() == 0.0 && (0.0..=most.into()).contains(n));
        if whole.is_none() {
            self.mismatch(value, what, &format!("a whole number from 0 to {most}"));
        }
        whole.map(|n| n as u16)
    }

    pub fn one_of<T>(&self, value: &Value, what: &str, choices: &[T]) -> Option<T>
    where
        T: Copy + Display + Into<f64>,
    {
        let choice = choices.iter().find(|&&choice| number(value) == Some(choice.into()));
        if choice.is_none() {
            let choices: Vec<_> = choices.iter().map(T::to_string).collect();
            self.mismatch(value, what, &format!("one of {}", choices.join(", ")));
        }
        choice.copied()
    }
}

fn number(value: &Value) -> Option<f64> {
    let text = scalar(value)?;
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u32::from_str_radix(digits, 16).ok().map(f64::from),
        None => text.parse().ok(),
    }
}

/// Enough of a word to recognise it in a message.
pub(super) fn clipped(word: &str) -> &str {
    &word[..word.floor_char_boundary(64)]
}
