//! TI's contiguous memory allocator, version 4, from its `cmem.h` and `cmemk.c`.
//!
//! A buffer is mapped at the file offset that is its physical address, cached if it was allocated
//! so. It is freed when the last file that allocated or registered it is closed.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use k2mpi_bus::PhysicalAddress;
use nix::errno::Errno;
use nix::libc;

const MAGIC: u32 = 0xFE00;
const ALLOCATE_FROM_HEAP: u32 = 2;
const FREE: u32 = 3;
const REGISTER_USER: u32 = 10;
const HEAP: u32 = 0x04_0000;
const CACHED: u32 = 0x08_0000;
const BY_PHYSICAL_ADDRESS: u32 = 0x10_0000;

/// `union CMEM_AllocUnion`, as far as it is used.
#[repr(C)]
union Argument {
    heap: HeapRequest,
    physical: u64,
    _pool: [u64; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct HeapRequest {
    size: usize,
    alignment: usize,
    block: i32,
}

pub fn allocate(
    file: &File,
    block: u8,
    size: u32,
    alignment: u32,
    cached: bool,
) -> io::Result<PhysicalAddress> {
    let heap =
        HeapRequest { size: size as usize, alignment: alignment as usize, block: block.into() };
    let mut argument = Argument { heap };
    call(file, ALLOCATE_FROM_HEAP | if cached { CACHED } else { 0 }, &mut argument)?;
    // SAFETY: the driver has written the address over the request.
    Ok(PhysicalAddress(unsafe { argument.physical }))
}

pub fn free(file: &File, buffer: PhysicalAddress) -> io::Result<()> {
    call(file, FREE | HEAP | BY_PHYSICAL_ADDRESS, &mut Argument { physical: buffer.0 })
}

/// Keeps another process's buffer allocated for as long as `file` is open.
pub fn register(file: &File, buffer: PhysicalAddress) -> io::Result<()> {
    call(file, REGISTER_USER, &mut Argument { physical: buffer.0 })
}

fn call(file: &File, request: u32, argument: &mut Argument) -> io::Result<()> {
    // SAFETY: no request touches more than the union.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), (MAGIC | request) as _, argument) })?;
    Ok(())
}
