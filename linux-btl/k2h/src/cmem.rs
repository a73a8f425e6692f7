//! TI's contiguous memory allocator, version 4, from its `cmem.h` and `cmemk.c`.
//!
//! Each block has pools of equal buffers, and what they leave is its heap. A buffer is mapped at
//! the file offset that is its physical address. It is freed when the last file that allocated or
//! registered it is closed.

use std::io;
use std::ops::Range;

use k2mpi_bus::{DmaMemory, PhysicalAddress};

use crate::cache::Operation;
use crate::kernel::{DeviceFile, Mapping};
use crate::{Error, System};

/// The block number that stands for the kernel's CMA area.
pub const CMA: i8 = -1;

const MAGIC: u32 = 0xFE00;
const ALLOCATE_FROM_POOL: u32 = 1;
const ALLOCATE_FROM_HEAP: u32 = 2;
const FIND_POOL: u32 = 6;
const MAINTAIN: u32 = 7;
const GET_BLOCK: u32 = 9;
const REGISTER_USER: u32 = 10;
const COUNT_BLOCKS: u32 = 11;
const WRITE_BACK: u32 = 0x1_0000;
const INVALIDATE: u32 = 0x2_0000;
const CACHED: u32 = 0x8_0000;

/// `union CMEM_AllocUnion`, as far as it is used, and `struct CMEM_block_struct`.
#[derive(Clone, Copy)]
#[repr(C)]
union Argument {
    heap: HeapRequest,
    search: PoolSearch,
    pool_and_block: [i32; 2],
    number: i32,
    start_and_size: [u64; 2],
    virtual_range: [usize; 2],
    all: [u64; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct HeapRequest {
    size: usize,
    alignment: usize,
    block: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct PoolSearch {
    size: u64,
    block: i32,
}

/// An open `/dev/cmem`. Its allocations are cached, and last until the file and its mappings close.
#[derive(Clone, Debug)]
pub struct Cmem(DeviceFile);

impl Cmem {
    pub fn exists(system: &System) -> bool {
        system.device("cmem").exists()
    }

    pub fn open(system: &System) -> Result<Self, Error> {
        system.kernel().open(&system.device("cmem"), true).map(Self)
    }

    pub fn file(&self) -> &DeviceFile {
        &self.0
    }

    /// The memory of each block.
    pub fn blocks(&self) -> Result<Vec<Range<PhysicalAddress>>, Error> {
        let block = |number| self.call(GET_BLOCK, |it| it.number = number).map(Reply::range);
        let count = self.call(COUNT_BLOCKS, |_| ()).map(Reply::number);
        (count.and_then(|count| (0..count).map(block).collect()))
            .map_err(Error::file("list the blocks of", &self.0.path))
    }

    /// Allocates from a block's heap. Fails with `InvalidInput` if it has none. CMA ignores
    /// `alignment`.
    pub fn take_from_heap(
        &self,
        block: i8,
        size: u32,
        alignment: u32,
    ) -> io::Result<PhysicalAddress> {
        let (size, alignment, block) = (size as usize, alignment as usize, block.into());
        let request = |it: &mut Argument| it.heap = HeapRequest { size, alignment, block };
        Ok(self.call(ALLOCATE_FROM_HEAP | CACHED, request)?.range().start)
    }

    /// Takes the smallest free buffer of a block's pools that holds `size` bytes.
    pub fn take_from_pool(&self, block: i8, size: u32) -> io::Result<Range<PhysicalAddress>> {
        let (size, block) = (size.into(), block.into());
        let pool = self.call(FIND_POOL, |it| it.search = PoolSearch { size, block })?.number();
        Ok(self.call(ALLOCATE_FROM_POOL | CACHED, |it| it.pool_and_block = [pool, block])?.range())
    }

    /// Shares the buffer that another file has allocated at `start`.
    pub fn register(&self, start: PhysicalAddress) -> Result<(), Error> {
        let registered = self.call(REGISTER_USER, |it| it.start_and_size = [start.0, 0]);
        registered.map(drop).map_err(Error::file("share the memory of", &self.0.path))
    }

    /// Maps a part of a buffer.
    pub fn map(&self, start: PhysicalAddress, size: u32) -> Result<Mapping, Error> {
        self.0.map(start.0, size.into())
    }

    /// Cleans or invalidates `memory`. The driver does so for any mapped memory, not only its own.
    pub fn maintain(&self, operation: Operation, memory: DmaMemory) -> io::Result<()> {
        let request = match operation {
            Operation::Clean => MAINTAIN | WRITE_BACK,
            Operation::Invalidate => MAINTAIN | INVALIDATE,
        };
        let range = [memory.cpu().expose_provenance().get(), memory.size() as usize];
        self.call(request, |it| it.virtual_range = range).map(drop)
    }

    fn call(&self, request: u32, fill: impl FnOnce(&mut Argument)) -> io::Result<Reply> {
        let mut argument = Argument { all: [0; 3] };
        fill(&mut argument);
        // SAFETY: no request touches more than the union, and memory to maintain is mapped.
        unsafe { self.0.ioctl(MAGIC | request, (&raw mut argument).cast()) }?;
        Ok(Reply(argument))
    }
}

/// What the driver has written over a request.
struct Reply(Argument);

impl Reply {
    fn number(self) -> i32 {
        // SAFETY: every request starts with integers, and any bytes make one.
        unsafe { self.0.number }
    }

    fn range(self) -> Range<PhysicalAddress> {
        // SAFETY: the requests that return a range leave no padding in these bytes.
        let [start, size] = unsafe { self.0.start_and_size };
        PhysicalAddress(start)..PhysicalAddress(start) + size
    }
}
