//! Opening a kept cluster of format 2, whose nodes had no caches.
//!
//! Everything here that describes that format is frozen. Its nodes were all of today's `sdk`
//! generation, and their memory was coherent: it becomes both the cache and the memory behind it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek64};
use tempfile::NamedTempFile;
use zerocopy::FromBytes;

use crate::link::Link;
use crate::machine::Node;
use crate::memory::{DmaAddress, MSMC_BYTES};
use crate::state_file::{ALIGNMENT, Dimensions, StateFile};
use crate::{Behaviours, Config};

const MAGIC: [u8; 8] = *b"k2model2";

// The size of one of each thing.
const EVENT_BYTES: u64 = 16;
const EVENTS_PER_NODE: u64 = 55;
const LINK_BYTES: u64 = 80;
const SWITCH_BYTES: u64 = 67_856;
const NODE_BYTES: u64 = 791_504;

// The parts of a link: its counters, the bytes that it carries before it is cut, and the rest.
const LINK_TRAFFIC: Range<usize> = 0..48;
const LINK_CUT_AFTER: Range<usize> = 48..56;
const LINK_STATE: Range<usize> = 56..75;

// What is copied as it stands must keep its shape. Later fields lie in what was padding, and so
// read as zero: such a node has no kernel.
const _: () = assert!(
    std::mem::offset_of!(Link, is_up) + 1 == LINK_TRAFFIC.end + LINK_STATE.end - LINK_STATE.start
);
const _: () = assert!(size_of::<crate::srio::Switch>() as u64 == SWITCH_BYTES);
const _: () = assert!(size_of::<Node>() as u64 == NODE_BYTES);

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    dims: [u32; 3],
    node_bytes: u32,
    seed: u64,
    arena_base: u32,
    arena_bytes: u32,
    behaviours: u32,
}

impl Header {
    fn of(file: &File) -> Option<Self> {
        let mut bytes = [0; size_of::<Self>()];
        file.read_exact_at(&mut bytes, 0).ok()?;
        Self::read_from_bytes(&bytes).ok().filter(|header| header.magic == MAGIC)
    }
}

/// Replaces the file at `path` by one of today's format, if it is of format 2. It is left as it was
/// unless that succeeds.
pub fn upgrade(path: &Path) -> io::Result<()> {
    let lock = File::open(path)?;
    if Header::of(&lock).is_none() {
        return Ok(());
    }
    // If several processes open the file together, the first replaces it.
    lock.lock()?;
    let old = File::open(path)?;
    let Some(header) = Header::of(&old) else { return Ok(()) };
    let temporary = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    if convert(&old, &header, temporary.reopen()?)? {
        temporary.as_file().set_permissions(old.metadata()?.permissions())?;
        temporary.persist(path)?;
    }
    Ok(())
}

/// Returns false if `old` is damaged.
fn convert(old: &File, header: &Header, new: File) -> io::Result<bool> {
    let [nodes, switches, links] = header.dims;
    let memory_bytes = u64::from(header.arena_bytes) + u64::from(MSMC_BYTES);
    let mut end = ALIGNMENT;
    let mut part = |count: u64, size: u64| {
        let start = end;
        let stop = start.saturating_add(count.saturating_mul(size));
        end = stop.min(1 << 62).next_multiple_of(ALIGNMENT);
        start..stop
    };
    let random_state = part(1, 8);
    part(u64::from(nodes) * EVENTS_PER_NODE + u64::from(links), EVENT_BYTES);
    let old_links = part(links.into(), LINK_BYTES);
    let old_switches = part(switches.into(), SWITCH_BYTES);
    let old_nodes = part(nodes.into(), NODE_BYTES);
    let memory = part(nodes.into(), memory_bytes);
    if u64::from(header.node_bytes) != NODE_BYTES || end != old.metadata()?.len() {
        return Ok(false);
    }

    let config = Config {
        arena_base: header.arena_base,
        arena_bytes: header.arena_bytes,
        behaviours: Behaviours(header.behaviours),
        ..Config::shared(header.seed)
    };
    let Ok(switches) = switches.try_into() else { return Ok(false) };
    let state =
        StateFile::create(new, Dimensions { nodes, switches, endpoints: 0, links }, config)?;
    let layout = state.layout;
    for (from, to) in
        [(random_state, layout.events), (old_switches, layout.switches), (old_nodes, layout.nodes)]
    {
        for_each_page(old, from, |offset, bytes| state.file.write_all_at(bytes, to + offset))?;
    }
    for_each_page(old, memory, |offset, bytes| {
        state.file.write_all_at(bytes, layout.cached + offset)?;
        let (node, within) = (offset / memory_bytes, offset % memory_bytes);
        let start = DmaAddress { node: node as usize, offset: within as u32 };
        state.arenas().clean(start, bytes.len());
        Ok(())
    })?;
    let mut planned_cuts = Vec::new();
    for link in 0..u64::from(links) {
        let mut bytes = [0; LINK_BYTES as usize];
        old.read_exact_at(&mut bytes, old_links.start + link * LINK_BYTES)?;
        let kept = [&bytes[LINK_TRAFFIC], &bytes[LINK_STATE]].concat();
        state.file.write_all_at(&kept, layout.links + link * size_of::<Link>() as u64)?;
        let cut_after =
            u64::read_from_bytes(&bytes[LINK_CUT_AFTER]).expect("the field has that size");
        planned_cuts.extend((cut_after != 0).then_some((link as usize, cut_after)));
    }
    state.with(state.lock(), |machine| {
        machine.rebuild_events();
        planned_cuts.into_iter().for_each(|(link, bytes)| _ = machine.plan_cut(link, bytes, None));
    });
    Ok(true)
}

/// Gives `visit` the pages of `part` that are not holes, each with its offset in the part.
fn for_each_page(
    file: &File,
    part: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut at, mut page) = (part.start, [0; 4096]);
    loop {
        at = match lseek64(file, at as i64, Whence::SeekData) {
            Ok(data) if (data as u64) < part.end => data as u64,
            Ok(_) | Err(Errno::ENXIO) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        let bytes = &mut page[..(part.end - at).min(4096) as usize];
        file.read_exact_at(bytes, at)?;
        visit(at - part.start, bytes)?;
        at += bytes.len() as u64;
    }
}
