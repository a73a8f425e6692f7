//! `--xml` and `--xml-file`: the ranks' output as Open MPI's XML document, with an element for each
//! line.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::console::Console;
use super::tags::name_of;
use crate::mpirun::options::IoOptions;
use crate::tree::Stream;

pub struct Xml {
    /// `None` for standard output.
    file: Option<(PathBuf, File)>,
    /// Whether this job writes the root element. A spawned job adds to its parent's document.
    has_root: bool,
}

impl Xml {
    /// Starts the document, if the options ask for one.
    pub fn open(options: &IoOptions) -> Result<Option<Self>> {
        const START: &str = "<mpirun>\n";
        let has_root = options.job_number == IoOptions::FIRST_JOB;
        let Some(path) = &options.xml_file else {
            if options.xml && has_root {
                io::stdout().write_all(START.as_bytes())?;
            }
            return Ok(options.xml.then_some(Self { file: None, has_root }));
        };
        let started = if has_root { std::fs::write(path, START) } else { Ok(()) };
        let file = started.and_then(|()| File::options().append(true).open(path));
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Some(Self { file: Some((path.clone(), file)), has_root }))
    }

    pub fn add(
        &mut self,
        rank: u32,
        stream: Stream,
        text: &[u8],
        console: &mut Console,
    ) -> Result<()> {
        let (name, text) = (name_of(stream), String::from_utf8_lossy(text));
        let element = |line| format!("<{name} rank=\"{rank}\">{}</{name}>\n", escape(line));
        self.write(text.split_inclusive('\n').map(element).collect(), console)
    }

    pub fn close(mut self, console: &mut Console) -> Result<()> {
        if self.has_root { self.write("</mpirun>\n".into(), console) } else { Ok(()) }
    }

    fn write(&mut self, text: String, console: &mut Console) -> Result<()> {
        let Some((path, file)) = &mut self.file else {
            console.print(Stream::Stdout, None, text.into_bytes());
            return Ok(());
        };
        file.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '\t' | '\n' | '\r' => escaped += &format!("&#{:03};", c as u8),
            // XML cannot hold these even as references.
            ..' ' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(c),
        }
    }
    escaped
}
