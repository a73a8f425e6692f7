//! Writing many short runs of a local file in a few system calls.
//!
//! Linux has no call that writes several runs of a file, and to read the gaps and write them back
//! could undo another writer's work. So the runs are copied into a shared mapping of the file, which
//! changes no other byte. The kernel makes that copy, in `process_vm_readv`: a full disk or a
//! truncated file then gives an error, where a store by this process would raise `SIGBUS`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use k2mpi_io::MOST_RUNS;
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::libc::{self, iovec};

/// Fewer runs do not pay for making a mapping.
const LEAST_RUNS: usize = 16;

/// A page's first use costs about as much as four writes, so runs must be this close on average.
const MOST_SPACING: u64 = 1024;

/// The most bytes that the runs of one write span. A mapping starts at a multiple of this and is
/// twice as long, so that the writes that follow can often use it too.
const MOST_SPAN: u64 = MOST_RUNS as u64 * MOST_SPACING;

/// Whether `runs` ascend, and are many and close enough for [`Mapping::write`].
pub fn pays(runs: &[Range<u64>]) -> bool {
    (LEAST_RUNS..=MOST_RUNS).contains(&runs.len())
        && runs.is_sorted_by(|a, b| a.end <= b.start)
        && runs[runs.len() - 1].end - runs[0].start <= runs.len() as u64 * MOST_SPACING
}

/// The part of a file that was last mapped, and its offset.
#[derive(Default)]
pub struct Mapping(Option<(MmapRaw, u64)>);

impl Mapping {
    /// Fills `runs` of `file` from `bytes`. They must be such that this [`pays`].
    pub fn write(&mut self, file: &File, runs: &[Range<u64>], bytes: &[u8]) -> io::Result<()> {
        let span = runs[0].start..runs[runs.len() - 1].end;
        // A mapping cannot extend its file. Writing the last byte does, and never shortens it.
        file.write_all_at(&bytes[bytes.len() - 1..], span.end - 1)?;

        let covers =
            |(_, start): &(_, u64)| *start <= span.start && span.end - start <= 2 * MOST_SPAN;
        let (memory, start) = match &mut self.0 {
            Some(latest) if covers(latest) => latest,
            other => {
                let start = span.start - span.start % MOST_SPAN;
                let memory =
                    MmapOptions::new().offset(start).len(2 * MOST_SPAN as usize).map_raw(file)?;
                other.insert((memory, start))
            }
        };
        let room = |run: &Range<u64>| iovec {
            iov_base: memory.as_mut_ptr().wrapping_add((run.start - *start) as usize).cast(),
            iov_len: (run.end - run.start) as usize,
        };
        let to: Vec<_> = runs.iter().map(room).collect();
        let from = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the call reads only `bytes`, and writes only to the mapping, which covers the runs
        // and which no reference points into.
        let copied = unsafe {
            libc::process_vm_readv(libc::getpid(), to.as_ptr(), to.len() as _, &from, 1, 0)
        };
        let is_whole = Errno::result(copied)? as usize == bytes.len();
        if is_whole { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}
