//! A model of `/dev/rio_mportN` over TI's `keystone_rio`, on a virtual SoC. It has its own copy of
//! the interface's layouts, refuses what the kernel refuses, and panics where the driver would
//! misbehave.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::{io, ptr, slice};

use k2mpi_bus::{Delay, Trusted, block_on, wait_for};
use k2mpi_k2h::map;
use k2mpi_linux::SharedMemory;
use k2mpi_linux_k2h::mport::Device;
use k2mpi_model::Soc;
use k2mpi_srio::{Command, Destination, IdSize, Operation};
use memmap2::MmapRaw;
use nix::errno::Errno;

/// Beyond a 32-bit file offset, as the handles of a K2H are.
const HANDLE: u64 = 0xF000_0000;

/// The end of the arena, which the tests lease to nobody, serves as the kernel's memory.
const KERNEL_MEMORY: u32 = 63 << 20;

/// The errors that the next waits return, before their transfer has run.
pub type InjectedErrors = Arc<Mutex<VecDeque<Errno>>>;

pub struct FakeMport {
    /// Whether it has the header from before Linux 4.6.
    pub is_early: bool,
    soc: Soc,
    port: u8,
    buffer: Option<SharedMemory>,
    /// The last token, and its transfer's ID, remote address, offset and length if it has yet to
    /// run.
    token: u32,
    queued: Option<(u16, u32, usize, usize)>,
    errors: InjectedErrors,
}

const POINTER: usize = size_of::<usize>();

/// RIO_TRANSFER, whose argument had three words, a count and a pointer in the early header.
const TRANSFER: u32 = 0xC018_6D15;
const EARLY_TRANSFER: u32 = if POINTER == 4 { 0xC014_6D15 } else { 0xC020_6D15 };

/// RIO_MPORT_MAINT_READ_REMOTE, whose argument had three words, a length and a pointer.
const READ_REMOTE: u32 = 0x8018_6D07;
const EARLY_READ_REMOTE: u32 = if POINTER == 4 { 0x8014_6D07 } else { 0x8020_6D07 };

/// The fields of a transaction and of its transfer, each as an offset and a size.
struct Layout {
    block: (usize, usize),
    count: (usize, usize),
    mode: (usize, usize),
    sync: (usize, usize),
    direction: (usize, usize),
    id: (usize, usize),
    remote: (usize, usize),
    method: (usize, usize),
    local: (usize, usize),
    /// The handle, which the offset and the length follow.
    buffer: usize,
}

const RELEASED: Layout = Layout {
    block: (0, 8),
    count: (8, 4),
    mode: (12, 4),
    sync: (16, 2),
    direction: (18, 2),
    id: (40, 2),
    remote: (0, 8),
    method: (42, 2),
    local: (8, 8),
    buffer: 16,
};

const EARLY: Layout = Layout {
    block: (8 + 2 * POINTER, POINTER),
    count: (8 + POINTER, POINTER),
    mode: (0, 4),
    sync: (4, 4),
    direction: (8, 4),
    id: (0, 4),
    remote: (8, 8),
    method: (16, 4),
    local: (16 + POINTER, POINTER),
    buffer: 16 + 2 * POINTER,
};

fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..][..len].iter().rev().fold(0, |high, &byte| (high << 8) | u64::from(byte))
}

impl FakeMport {
    pub fn new(soc: Soc, port: u8, errors: InjectedErrors) -> Self {
        Self { is_early: false, soc, port, buffer: None, token: 0, queued: None, errors }
    }

    fn transfer(&mut self, transaction: &[u8]) -> nix::Result<u32> {
        let require = |holds: bool, errno| holds.then_some(()).ok_or(errno);
        let layout = if self.is_early { EARLY } else { RELEASED };
        let get = |bytes, (at, len)| field(bytes, at, len);
        require(get(transaction, layout.count) == 1, Errno::EINVAL)?;
        require(get(transaction, layout.mode) == 2, Errno::ENODEV)?;
        let kind = [layout.sync, layout.direction].map(|it| get(transaction, it));
        assert_eq!(kind, [1, 1], "an asynchronous write");
        let block = ptr::with_exposed_provenance(get(transaction, layout.block) as usize);
        // SAFETY: the caller of the request promised a transfer there.
        let io = unsafe { slice::from_raw_parts(block, (layout.buffer + 24).max(44)) };
        let [handle, offset, len] = [0, 8, 16].map(|at| field(io, layout.buffer + at, 8));
        let (offset, len) = (offset as usize, len as usize);
        require(len > 0 && ![2, 4].contains(&get(io, layout.method)), Errno::EINVAL)?;
        require(get(io, layout.local) == 0, Errno::EFAULT)?;
        let buffer = self.buffer.as_ref().filter(|_| handle == HANDLE).ok_or(Errno::ENOMEM)?;
        require(offset + len <= buffer.size(), Errno::EINVAL)?;
        assert!(len <= 1 << 20, "the driver does not split a transfer");
        assert!(
            self.queued.is_none(),
            "the driver may report a queued transfer without running it"
        );
        let remote = get(io, layout.remote).try_into().expect("a 32-bit address");
        self.queued = Some((get(io, layout.id) as u16, remote, offset, len));
        self.token += 1;
        Ok(self.token)
    }

    /// The buffer is read only now, as late as real DMA might.
    fn wait(&mut self, token: u32) -> nix::Result<u32> {
        let (id, remote, offset, len) =
            self.queued.filter(|_| token == self.token).ok_or(Errno::EAGAIN)?;
        if let Some(errno) = self.errors.lock().unwrap().pop_front() {
            return Err(errno);
        }
        self.queued = None;
        let local = self.soc.arena().slice(KERNEL_MEMORY, len as u32).unwrap();
        // SAFETY: both ranges were checked.
        unsafe { self.buffer.as_ref().unwrap().start().add(offset).copy_to(local.cpu(), len) };
        self.run(Operation::Write, id, remote, local.size())
    }

    /// The value is not given back, since nothing looks at it.
    fn read_remote(&mut self, io: &[u8]) -> nix::Result<u32> {
        let fields = match self.is_early {
            true => [(0, 4), (4, 4), (8, 4), (8 + POINTER, POINTER), (8 + 2 * POINTER, POINTER)],
            false => [(0, 2), (2, 1), (8, 4), (12, 4), (16, 8)],
        };
        let [id, hops, offset, len, buffer] = fields.map(|(at, len)| field(io, at, len));
        assert!(offset % 4 == 0 && len == 4 && buffer != 0);
        let operation = Operation::MaintenanceRead { hops: hops as u8 };
        self.run(operation, id as u16, offset as u32, 4).or(Err(Errno::EIO))
    }

    fn run(&self, operation: Operation, id: u16, remote: u32, bytes: u32) -> nix::Result<u32> {
        let to = Destination { id, size: IdSize::Narrow, port: self.port };
        let local = self.soc.arena().bus() + KERNEL_MEMORY;
        let command = Command { operation, to, remote, local, bytes };
        let lsu = map::srio(&self.soc).lsu(0);
        // SAFETY: it writes where the fabric has asked for it.
        let ticket =
            lsu.submit(unsafe { Trusted::new(&command) }).expect("the kernel's LSU is idle");
        let ended = wait_for(&self.soc, "the LSU", std::time::Duration::from_secs(3), || {
            lsu.result(ticket)
        });
        let result = block_on(Delay(&self.soc), ended).unwrap();
        result.map(|()| 0).inspect_err(|_| lsu.restart()).or(Err(Errno::ETIMEDOUT))
    }
}

impl Device for FakeMport {
    unsafe fn ioctl(&mut self, request: u32, argument: *mut c_void) -> nix::Result<u32> {
        let transfer = if self.is_early { EARLY_TRANSFER } else { TRANSFER };
        let read_remote = if self.is_early { EARLY_READ_REMOTE } else { READ_REMOTE };
        if ![0x8030_6D04, 0xC018_6D13, read_remote, transfer, 0x4008_6D16].contains(&request) {
            return Err(Errno::EINVAL);
        } else if argument.is_null() {
            return Err(Errno::EFAULT);
        }
        // SAFETY: a request's number holds the size of its argument.
        let bytes = unsafe {
            slice::from_raw_parts_mut(argument.cast::<u8>(), (request as usize >> 16) & 0x3FFF)
        };
        match request {
            0x8030_6D04 => (bytes[3], bytes[4], bytes[28]) = (self.port, 1, 2),
            0xC018_6D13 => {
                self.buffer =
                    Some(SharedMemory::create(field(bytes, 0, 8) as usize, None).unwrap());
                bytes[8..16].copy_from_slice(&HANDLE.to_le_bytes());
            }
            0x4008_6D16 => return self.wait(field(bytes, 0, 4) as u32),
            _ if request == read_remote => return self.read_remote(bytes),
            _ => return self.transfer(bytes),
        }
        Ok(0)
    }

    fn map(&mut self, handle: u64, len: usize) -> io::Result<MmapRaw> {
        use std::os::fd::{AsFd, AsRawFd};
        let buffer = self.buffer.as_ref().filter(|_| handle == HANDLE).ok_or(Errno::ENOMEM)?;
        if len > buffer.size() {
            return Err(Errno::EINVAL.into());
        }
        MmapRaw::map_raw(buffer.as_fd().as_raw_fd())
    }
}
