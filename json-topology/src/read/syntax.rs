//! From text to a tree that remembers positions.

use jsonc_parser::ast::Value;
use jsonc_parser::{CollectOptions, ParseOptions};

use super::source::SourceFile;
use crate::limits;

const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

#[derive(Clone, Copy)]
enum LexerState {
    Structure,
    /// With the quote that opened it.
    String(char),
    LineComment,
    BlockComment,
}

/// Reports what a JSON parser describes badly: curly quotes, a truncated file, and nesting beyond
/// the limit. Returns the text with its quotes straightened and every byte at its old offset, so
/// that later stages can report more problems. Returns `None` if parsing is pointless.
pub(super) fn prepare(source: &SourceFile) -> Option<String> {
    let text = &source.text;
    let mut prepared = String::with_capacity(text.len());
    let mut open_brackets = Vec::new();
    let mut first_curly = None;
    let mut curly_count = 0;
    let mut state = LexerState::Structure;
    let mut chars = text.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        let curly = CURLY_QUOTES.contains(&c);
        let next = chars.peek().map(|&(_, next)| next);
        let mut takes_next = false;
        let mut replacement = None;
        match (state, c) {
            (LexerState::Structure, '"' | '\'') => state = LexerState::String(c),
            (LexerState::Structure, _) if curly => {
                (state, replacement) = (LexerState::String(c), Some("  \""));
            }
            (LexerState::Structure, '/') if next == Some('/') => state = LexerState::LineComment,
            (LexerState::Structure, '/') if next == Some('*') => {
                (state, takes_next) = (LexerState::BlockComment, true);
            }
            (LexerState::Structure, '#') => {
                // Not a comment that the parser knows, so it gets blanks.
                while chars.next_if(|&(_, c)| c != '\n').is_some() {}
                let end = chars.peek().map_or(text.len(), |&(end, _)| end);
                prepared.push_str(&" ".repeat(end - at));
                continue;
            }
            (LexerState::Structure, '{' | '[') if open_brackets.len() == limits::NESTING => {
                source
                    .problem(at, || format!("nested deeper than the limit of {}", limits::NESTING));
                return None;
            }
            (LexerState::Structure, '{' | '[') => open_brackets.push((at, c)),
            (LexerState::Structure, '}' | ']') => drop(open_brackets.pop()),
            (LexerState::String(_), '\\') => takes_next = true,
            (LexerState::String(opener), _)
                if curly && opener != '\'' && ends_string(&text[at..]) =>
            {
                (state, replacement) = (LexerState::Structure, Some("\"  "));
            }
            (LexerState::String(opener), _) if c == if opener == '\'' { '\'' } else { '"' } => {
                state = LexerState::Structure;
            }
            (LexerState::String(_), '\n') if !text[at..].trim_start().is_empty() => {
                source.problem(at, || "the line ends inside a string: a quote is missing".into());
                return None;
            }
            (LexerState::LineComment, '\n') => state = LexerState::Structure,
            (LexerState::BlockComment, '*') if next == Some('/') => {
                (state, takes_next) = (LexerState::Structure, true);
            }
            _ => {}
        }
        if let Some(straight) = replacement {
            first_curly.get_or_insert(at);
            curly_count += 1;
            prepared.push_str(straight);
        } else {
            prepared.push(c);
        }
        prepared.extend(chars.next_if(|_| takes_next).map(|(_, c)| c));
    }
    if let Some(at) = first_curly {
        source.problem(at, || {
            format!("a curly quote where JSON needs a straight \" ({curly_count} in the file)")
        });
    }
    if let Some(&(opened, bracket)) = open_brackets.last() {
        report_unclosed(source, &prepared, opened, bracket);
        return None;
    }
    Some(prepared)
}

/// Whether the quote that starts `rest` stands where a string could end.
fn ends_string(rest: &str) -> bool {
    let next = rest.chars().skip(1).find(|c| !c.is_whitespace());
    next.is_none_or(|c| matches!(c, ':' | ',' | '}' | ']'))
}

/// A bracket is still open at the end. The file is cut off, unless the parser trips on something
/// before the last line, which is then the better place to look.
fn report_unclosed(source: &SourceFile, prepared: &str, opened: usize, bracket: char) {
    use jsonc_parser::errors::ParseErrorKind::{UnterminatedArray, UnterminatedObject};
    let end = source.text.trim_end().len();
    if let Err(error) = parse_text(prepared)
        && !matches!(error.kind(), UnterminatedArray | UnterminatedObject)
        && source.line(error.range().end) < source.line(end)
    {
        source.problem(error.range().start, || describe(&error));
    }
    source.problem(end, || {
        let line = source.line(opened);
        format!(
            "the file is cut off or lacks a bracket: the {bracket} on line {line} is not closed"
        )
    });
}

pub(super) fn parse<'a>(source: &SourceFile, prepared: &'a str) -> Option<Value<'a>> {
    match parse_text(prepared) {
        Ok(Some(tree)) => return Some(tree),
        Ok(None) => source.problem(0, || "the file is empty".into()),
        Err(error) => source.problem(error.range().start, || describe(&error)),
    }
    None
}

fn parse_text(text: &str) -> Result<Option<Value<'_>>, jsonc_parser::errors::ParseError> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    Ok(jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)?.value)
}

fn describe(error: &jsonc_parser::errors::ParseError) -> String {
    format!("not JSON: {}", error.kind().to_string().to_lowercase().replace("json", "JSON"))
}
