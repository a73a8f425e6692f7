//! The ranks' traces. They lie in a temporary file, so that a long job needs no more memory than a
//! short one.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use k2mpi_core::pml::trace::{Amendment, End, Event, Name, Thread};
use k2mpi_runtime::control::{self, TraceBatch};

/// The most events that are held in memory because another thread's next lies beyond them.
const MOST_READ_AHEAD: usize = 4 << 20;

/// The most bytes in the file: some 20 million messages, which take minutes to replay.
const LONGEST_FILE: u64 = 1 << 30;

/// The most amendments. They stay in memory, since each is needed before its place in the file.
const MOST_AMENDMENTS: usize = 4 << 20;

/// The traces so far.
pub struct Spool {
    /// After a failure to write it, the error.
    file: io::Result<File>,
    len: u64,
    amendments: usize,
    /// By rank, its trace of each MPI program that it has run.
    ranks: BTreeMap<u32, Vec<Stored>>,
}

/// One rank's trace of one program.
#[derive(Default)]
struct Stored {
    /// The offset and length of each batch.
    batches: Vec<(u64, usize)>,
    amendments: BTreeMap<Name, Amendment>,
    end: Option<End>,
}

impl Spool {
    pub fn new() -> Self {
        Self { file: tempfile::tempfile(), len: 0, amendments: 0, ranks: BTreeMap::new() }
    }

    pub fn add(&mut self, rank: u32, TraceBatch { events, amendments, end }: TraceBatch) {
        let Ok(file) = &self.file else { return };
        self.amendments += amendments.len();
        let too_long = |cause: &str| Err(io::Error::other(cause));
        let written = if self.len > LONGEST_FILE {
            too_long("it is over 1 GiB")
        } else if self.amendments > MOST_AMENDMENTS {
            too_long("it has over 4 million long-lived requests")
        } else {
            file.write_all_at(&events, self.len)
        };
        if let Err(error) = written {
            self.ranks.clear();
            return self.file = Err(error);
        }
        let programs = self.ranks.entry(rank).or_default();
        let mut stored = programs.pop_if(|it| it.end.is_none()).unwrap_or_default();
        stored.batches.push((self.len, events.len()));
        // A request has two only if the second says that it failed, which is then all that counts.
        stored.amendments.extend(amendments);
        programs.push(Stored { end, ..stored });
        self.len += events.len() as u64;
    }

    /// The traces of each program. `None` if there are none, or if any is incomplete.
    pub(super) fn into_programs(self) -> io::Result<Option<Vec<Traces>>> {
        let file = Rc::new(self.file?);
        let count = self.ranks.values().map(Vec::len).max();
        let mut ranks: Vec<_> = self.ranks.into_values().map(Vec::into_iter).collect();
        let next_program = |_| {
            let mut traces =
                Traces { file: file.clone(), ends: Vec::new(), ranks: Vec::new(), unread: 0 };
            for programs in &mut ranks {
                let mut stored = programs.next()?;
                traces.ends.push(stored.end.take()?);
                traces.ranks.push((stored, [false, true].map(Reader::new)));
            }
            traces.ends.iter().all(|it| it.ranks as usize == ranks.len()).then_some(traces)
        };
        Ok(count.and_then(|count| (0..count).map(next_program).collect()))
    }
}

/// Every rank's trace of one program, as it is being replayed.
pub struct Traces {
    file: Rc<File>,
    /// By rank.
    pub ends: Vec<End>,
    /// By rank. Its handlers have a reader of their own: a target may wait through an epoch of any
    /// length, and the program's next event then lies beyond all of theirs.
    ranks: Vec<(Stored, [Reader; 2])>,
    /// How many events have been read from the file and not yet taken.
    unread: usize,
}

struct Reader {
    /// Whether it keeps the handlers' events, or all the others.
    reads_handlers: bool,
    next_batch: usize,
    /// The name and the thread of the next event in the file.
    next: Name,
    thread: Thread,
    /// The events that have been read and not yet taken.
    threads: BTreeMap<Thread, VecDeque<(Name, Event)>>,
}

impl Traces {
    /// As [`Traces::peek`], for a caller that can do without: `None` once memory is short.
    pub fn look_ahead(&mut self, rank: u32, thread: Thread, ahead: usize) -> Result<Option<Event>> {
        if self.unread > MOST_READ_AHEAD / 2 { Ok(None) } else { self.peek(rank, thread, ahead) }
    }

    /// The event of a thread that comes `ahead` places after its next.
    fn peek(&mut self, rank: u32, thread: Thread, ahead: usize) -> Result<Option<Event>> {
        let (stored, readers) = &mut self.ranks[rank as usize];
        let reader = &mut readers[usize::from(is_handler(thread))];
        loop {
            if let Some(&(_, event)) = reader.threads.get(&thread).and_then(|it| it.get(ahead)) {
                return Ok(Some(event));
            }
            let Some(&(offset, len)) = stored.batches.get(reader.next_batch) else {
                return Ok(None);
            };
            let mut bytes = vec![0; len];
            self.file.read_exact_at(&mut bytes, offset).context("cannot read the job's trace")?;
            let (events, _) = control::decode(&bytes)?.context("the job's trace is cut short")?;
            self.unread += reader.sort(events, &mut stored.amendments);
            ensure!(
                self.unread <= MOST_READ_AHEAD,
                "non-blocking calls stay incomplete while over {MOST_READ_AHEAD} other events pass"
            );
        }
    }

    /// Takes a thread's next event.
    pub fn take(&mut self, rank: u32, thread: Thread) -> Result<Option<(Name, Event)>> {
        self.peek(rank, thread, 0)?;
        let threads = &mut self.ranks[rank as usize].1[usize::from(is_handler(thread))].threads;
        let Some(events) = threads.get_mut(&thread) else { return Ok(None) };
        let next = events.pop_front();
        if events.is_empty() {
            threads.remove(&thread);
        }
        self.unread -= 1;
        Ok(next)
    }
}

fn is_handler(thread: Thread) -> bool {
    matches!(thread, Thread::Handler { .. })
}

impl Reader {
    fn new(reads_handlers: bool) -> Self {
        let (thread, threads) = (Thread::Program, BTreeMap::new());
        Self { reads_handlers, next_batch: 0, next: 0, thread, threads }
    }

    /// Gives its threads their events of the next batch, and returns how many those are.
    fn sort(&mut self, events: Vec<Event>, amendments: &mut BTreeMap<Name, Amendment>) -> usize {
        let mut count = 0;
        for mut event in events {
            if let Event::Switch(thread) = event {
                self.thread = thread;
            } else if is_handler(self.thread) == self.reads_handlers {
                amendments.remove(&self.next).into_iter().for_each(|it| event.amend(it));
                self.threads.entry(self.thread).or_default().push_back((self.next, event));
                count += 1;
            }
            self.next += 1;
        }
        self.next_batch += 1;
        count
    }
}
