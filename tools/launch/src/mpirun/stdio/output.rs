//! Gathers the ranks' output into whole lines, so that the lines of different ranks do not mix.
//!
//! An unfinished line that holds a carriage return is a progress bar. It is passed on as it is, if
//! its end does not follow soon.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::console::Console;
use super::tags::Tags;
use super::xml::Xml;
use crate::mpirun::JobOptions;
use crate::tree::Stream;

/// A line longer than this is passed on in pieces.
const LONGEST_LINE: usize = 16 << 20;

/// How long a progress bar is held, in case it is only the first piece of a whole line.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(100);

/// The ranks' unfinished lines, and the options that say where finished lines go.
pub struct Output {
    /// For each rank, its two streams.
    lines: Vec<[Line; 2]>,
    /// For each rank, if `--output-filename` is given.
    files: Vec<(PathBuf, File)>,
    tags: Option<Tags>,
    xml: Option<Xml>,
    is_merged: bool,
    /// The rank whose standard output is not line-buffered: a job's only rank, or the rank that may
    /// be prompting at a terminal.
    unbuffered: Option<u32>,
    /// When each progress bar is due, earliest first. Its line may have been finished since.
    progress_bars: VecDeque<(Instant, u32, Stream)>,
}

#[derive(Clone, Default)]
struct Line {
    /// The bytes since the last newline.
    held: Vec<u8>,
    /// When to pass those bytes on, if they are a progress bar.
    due: Option<Instant>,
    /// The last byte that was passed on, which shows whether a tag is due.
    last_byte: Option<u8>,
}

impl Output {
    /// Prepares for a job of `size` ranks, and creates the files of `--output-filename`.
    pub fn new(job: &JobOptions, size: u32) -> Result<Self> {
        let options = &job.io;
        let files = options.output_filename.as_deref().map(|stem| create_files(stem, size));
        let interactive = options
            .stdin
            .rank()
            .filter(|_| io::stdin().is_terminal() && io::stdout().is_terminal());
        let unbuffered = if size == 1 { Some(0) } else { interactive };
        Ok(Self {
            lines: vec![Default::default(); size as usize],
            files: files.transpose()?.unwrap_or_default(),
            tags: Tags::new(options),
            xml: Xml::open(options)?,
            is_merged: options.merge_stderr_to_stdout,
            // A piece of a line could end inside a character, which XML cannot hold.
            unbuffered: unbuffered.filter(|_| !options.xml && options.xml_file.is_none()),
            progress_bars: VecDeque::new(),
        })
    }

    /// Takes what a rank wrote, and passes on the lines that it completes.
    pub fn add(
        &mut self,
        rank: u32,
        stream: Stream,
        bytes: &[u8],
        console: &mut Console,
    ) -> Result<()> {
        let line = &mut self.lines[rank as usize][stream as usize];
        let is_urgent = stream == Stream::Stdout && self.unbuffered == Some(rank);
        let (ready, rest) = bytes.split_at(match bytes.iter().rposition(|&byte| byte == b'\n') {
            _ if is_urgent || line.held.len() > LONGEST_LINE => bytes.len(),
            last => last.map_or(0, |last| last + 1),
        });
        let mut text = if ready.is_empty() { Vec::new() } else { line.take() };
        text.extend(ready);
        line.held.extend(rest);
        if line.due.is_none() && rest.contains(&b'\r') {
            let due = *line.due.insert(Instant::now() + PROGRESS_BAR_DELAY);
            self.progress_bars.push_back((due, rank, stream));
        }
        self.pass_on(rank, stream, text, console)
    }

    /// When [`Self::show_progress_bars`] next has work.
    pub fn next_progress_bar(&self) -> Option<Instant> {
        self.progress_bars.front().map(|&(due, ..)| due)
    }

    /// Passes on the progress bars that are due.
    pub fn show_progress_bars(&mut self, console: &mut Console) -> Result<()> {
        while self.next_progress_bar().is_some_and(|due| due <= Instant::now()) {
            let Some((due, rank, stream)) = self.progress_bars.pop_front() else { break };
            let line = &mut self.lines[rank as usize][stream as usize];
            if line.due == Some(due) {
                let text = line.take();
                self.pass_on(rank, stream, text, console)?;
            }
        }
        Ok(())
    }

    /// Passes on the unfinished lines of a rank that has exited.
    pub fn finish(&mut self, rank: u32, console: &mut Console) -> Result<()> {
        [Stream::Stdout, Stream::Stderr].into_iter().try_for_each(|stream| {
            let held = self.lines[rank as usize][stream as usize].take();
            self.pass_on(rank, stream, held, console)
        })
    }

    /// Ends the XML document, if there is one.
    pub fn close(&mut self, console: &mut Console) -> Result<()> {
        self.xml.take().map_or(Ok(()), |xml| xml.close(console))
    }

    fn pass_on(
        &mut self,
        rank: u32,
        stream: Stream,
        mut text: Vec<u8>,
        console: &mut Console,
    ) -> Result<()> {
        if let Some(tags) = self.tags {
            text = self.lines[rank as usize][stream as usize].tag(&text, &tags.text(rank, stream));
        }
        if let Some((path, file)) = self.files.get_mut(rank as usize) {
            let context = || format!("cannot write {}", path.display());
            return file.write_all(&text).with_context(context);
        }
        let destination = if self.is_merged { Stream::Stdout } else { stream };
        if let Some(xml) = &mut self.xml {
            return xml.add(rank, destination, &text, console);
        }
        console.print(destination, Some((rank, stream)), text);
        Ok(())
    }
}

impl Line {
    fn take(&mut self) -> Vec<u8> {
        self.due = None;
        std::mem::take(&mut self.held)
    }

    /// Tags each line as Open MPI does, and again where a carriage return would overwrite the tag.
    fn tag(&mut self, text: &[u8], tag: &str) -> Vec<u8> {
        let mut tagged = Vec::new();
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        for line in text.split_inclusive(is_break) {
            let last = self.last_byte.replace(line[line.len() - 1]);
            if last.is_none_or(|it| it == b'\n' || it == b'\r' && !is_break(&line[0])) {
                tagged.extend(tag.as_bytes());
            }
            tagged.extend(line);
        }
        tagged
    }
}

/// Creates `STEM.RANK` for each rank. The numbers are padded with zeros, so that the files list in
/// order.
fn create_files(stem: &Path, size: u32) -> Result<Vec<(PathBuf, File)>> {
    let width = (size - 1).to_string().len();
    let create = |rank| {
        let mut name = stem.as_os_str().to_owned();
        name.push(format!(".{rank:0width$}"));
        let path = PathBuf::from(name);
        let file =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        Ok((path, file))
    };
    (0..size).map(create).collect()
}
