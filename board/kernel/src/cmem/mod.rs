//! TI's contiguous memory allocator, `cmemk` version 4.
//!
//! It has up to four blocks. Each gives its pools their buffers from its start, and what is left is
//! its heap. Block -1 is the kernel's CMA area.

mod adopted;
mod buffers;
mod ioctl;

use std::io;
use std::ops::Range;

pub use adopted::Adopted;
pub use buffers::CmemFile;
use k2mpi_model::Generation;
use serde::{Deserialize, Serialize};

use crate::boards::{MIB, RESERVATION};
use crate::file::Driver;
use crate::modules::Parameters;
use crate::root::number;
use crate::tree::{Node, wide};
use crate::{Kernel, PAGE};

/// The size of the CMA area unless the kernel's command line gives another, and the most that fits.
const USUAL_CMA: u64 = 16 * MIB;
const LARGEST_CMA: u64 = 256 * MIB;

#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    blocks: Vec<CmemBlock>,
    /// What other drivers have left of the CMA area.
    cma: Range<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct CmemBlock {
    memory: Range<u64>,
    /// How many buffers each has, and of what size.
    pools: Vec<(u64, u64)>,
}

impl CmemBlock {
    /// The buffers of a pool.
    fn buffers(&self, pool: usize) -> impl Iterator<Item = Range<u64>> {
        let (start, (count, size)) = (self.after_pools(pool), self.pools[pool]);
        (0..count).map(move |index| start + index * size..start + (index + 1) * size)
    }

    fn heap(&self) -> Range<u64> {
        self.after_pools(self.pools.len())..self.memory.end
    }

    fn after_pools(&self, count: usize) -> u64 {
        let add =
            |end: u64, &(count, size): &(u64, u64)| end.saturating_add(size.saturating_mul(count));
        self.pools[..count].iter().fold(self.memory.start, add)
    }

    fn in_tree(tree: &Node, id: u32) -> Option<Self> {
        let cmem = tree.compatible_with("ti,cmem").pop()?;
        let node = cmem.children.iter().find(|it| it.cells("reg") == [id])?;
        let pool = |&[count, high, low]: &[u32; 3]| (count.into(), wide(high, low));
        let pools = node.cells("cmem-buf-pools").as_chunks().0.iter().map(pool).collect();
        Some(Self { memory: tree.follow(node, "memory-region")?.reg().pop()?, pools })
    }

    fn in_parameters(parameters: &Parameters, id: u32) -> Option<io::Result<Self>> {
        let suffix = if id == 0 { String::new() } else { format!("_{id}") };
        let get = |name| parameters.get(&format!("{name}{suffix}"));
        let start = get("phys_start")?;
        let parse = || {
            let pool = |text: &str| {
                let (count, size) = text.split_once('x')?;
                Some((number(count)?, number(size)?.checked_next_multiple_of(PAGE)?))
            };
            let pools = get("pools").into_iter().flat_map(|list| list.split(',')).map(pool);
            let memory = number(start)?..number(get("phys_end")?)?;
            Some(Self { memory, pools: pools.collect::<Option<_>>()? })
        };
        let block = parse().filter(|block| block.heap().start <= block.heap().end);
        let bad = || format!("cmemk refuses the parameters of block {id}");
        Some(block.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, bad())))
    }
}

/// A block in the device tree overrides the parameters of the same block.
pub fn probe(kernel: &Kernel, tree: &Node, parameters: &Parameters) -> io::Result<()> {
    let reads_tree = kernel.generation() != Generation::M800;
    let block = |id| {
        let in_tree = CmemBlock::in_tree(tree, id).filter(|_| reads_tree);
        in_tree.map(Ok).or_else(|| CmemBlock::in_parameters(parameters, id))
    };
    let blocks = (0..4).map_while(block).collect::<io::Result<_>>()?;
    let size = cma_size(&kernel.read("proc/cmdline")).unwrap_or(USUAL_CMA).min(LARGEST_CMA);
    let cma = RESERVATION - size.next_multiple_of(4 * MIB) + MIB..RESERVATION;
    kernel.add_device("cmem", "cmem", &Driver::Cmem(Layout { blocks, cma })).map(drop)
}

fn cma_size(command_line: &str) -> Option<u64> {
    let text = command_line.split_whitespace().rev().find_map(|word| word.strip_prefix("cma="))?;
    let text = text.split('@').next()?.to_ascii_uppercase();
    let scaled = [('K', 10), ('M', 20), ('G', 30)]
        .into_iter()
        .find_map(|(unit, shift)| number(text.strip_suffix(unit)?)?.checked_mul(1 << shift));
    scaled.or_else(|| number(&text.to_ascii_lowercase()))
}
