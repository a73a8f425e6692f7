//! JSON laid out for people and for `diff`: one node to a line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

/// Serialises `value`, starting a new line for each key of the outermost object and for each
/// element of an array that is the value of one of `lists`.
pub(crate) fn lines(value: &impl Serialize, lists: &[&str]) -> String {
    let mut text = Vec::new();
    let layout = Layout { lists, after_list_key: false, open: Vec::new() };
    (value.serialize(&mut serde_json::Serializer::with_formatter(&mut text, layout)))
        .expect("our types have strings for keys, and memory takes every write");
    String::from_utf8_lossy(&text).into_owned() + "\n"
}

struct Layout<'a> {
    lists: &'a [&'a str],
    /// Whether the last string was one of `lists`. An array always follows its own key.
    after_list_key: bool,
    /// For each open array or object, whether its members have a line each.
    open: Vec<bool>,
}

impl Layout<'_> {
    fn new_line<W: Write + ?Sized>(&self, out: &mut W) -> io::Result<()> {
        let depth = self.open.iter().filter(|&&broken| broken).count();
        write!(out, "\n{}", "  ".repeat(depth))
    }

    fn begin_member<W: Write + ?Sized>(&self, out: &mut W, first: bool) -> io::Result<()> {
        if self.open.last() == Some(&true) {
            out.write_all(if first { b"" } else { b"," })?;
            return self.new_line(out);
        }
        out.write_all(if first { b"" } else { b", " })
    }

    fn close<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        if self.open.pop() == Some(true) {
            self.new_line(out)?;
        }
        out.write_all(bracket)
    }
}

impl Formatter for Layout<'_> {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open.push(std::mem::take(&mut self.after_list_key));
        out.write_all(b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_member(out, first)
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open.push(self.open.is_empty());
        out.write_all(b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_member(out, first)
    }

    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        self.after_list_key = self.lists.contains(&text);
        out.write_all(text.as_bytes())
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
