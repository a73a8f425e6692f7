//! `/dev/rio_mportN` over TI's `keystone_rio`, on a virtual SoC. It states the interface afresh,
//! refuses what the kernel refuses, and panics at what the driver would get wrong.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::{io, ptr, slice};

use k2mpi_bus::{Bus, Delay, block_on, wait_for};
use k2mpi_k2h::map;
use k2mpi_linux::SharedMemory;
use k2mpi_linux::mport::Device;
use k2mpi_model::Soc;
use k2mpi_srio::{Command, Destination, IdSize, Operation};
use memmap2::MmapRaw;
use nix::errno::Errno;

/// Beyond a 32-bit file offset, as the handles of a K2H are.
const HANDLE: u64 = 0xF000_0000;

/// The end of the arena, which the tests lease to nobody, serves as the kernel's memory.
const KERNEL_MEMORY: u32 = 63 << 20;

/// What the next waits end with, before their transfer has run.
pub type Mishaps = Arc<Mutex<VecDeque<Errno>>>;

pub struct StandIn {
    soc: Soc,
    port: u8,
    buffer: Option<SharedMemory>,
    /// The last token, and its transfer's ID, remote address, offset and length if it has yet to run.
    token: u32,
    queued: Option<(u16, u32, usize, usize)>,
    mishaps: Mishaps,
}

fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..][..len].iter().rev().fold(0, |high, &byte| (high << 8) | u64::from(byte))
}

impl StandIn {
    pub fn new(soc: Soc, port: u8, mishaps: Mishaps) -> Self {
        Self { soc, port, buffer: None, token: 0, queued: None, mishaps }
    }

    fn transfer(&mut self, transaction: &[u8]) -> nix::Result<u32> {
        let require = |holds: bool, errno| holds.then_some(()).ok_or(errno);
        require(field(transaction, 8, 4) == 1, Errno::EINVAL)?;
        require(field(transaction, 12, 4) == 2, Errno::ENODEV)?;
        assert_eq!(
            (field(transaction, 16, 2), field(transaction, 18, 2)),
            (1, 1),
            "an asynchronous write"
        );
        let block = ptr::with_exposed_provenance(field(transaction, 0, 8) as usize);
        // SAFETY: the caller of the request promised a transfer there.
        let io = unsafe { slice::from_raw_parts(block, 48) };
        let (offset, len) = (field(io, 24, 8) as usize, field(io, 32, 8) as usize);
        require(len > 0 && ![2, 4].contains(&field(io, 42, 2)), Errno::EINVAL)?;
        require(field(io, 8, 8) == 0, Errno::EFAULT)?;
        let buffer =
            self.buffer.as_ref().filter(|_| field(io, 16, 8) == HANDLE).ok_or(Errno::ENOMEM)?;
        require(offset + len <= buffer.size(), Errno::EINVAL)?;
        assert!(len <= 1 << 20, "the driver does not split a transfer");
        assert!(
            self.queued.is_none(),
            "a queued transfer may be reported complete without running"
        );
        let remote = field(io, 0, 8).try_into().expect("a 32-bit address");
        self.queued = Some((field(io, 40, 2) as u16, remote, offset, len));
        self.token += 1;
        Ok(self.token)
    }

    /// The buffer is read only now, as late as real DMA might.
    fn wait(&mut self, token: u32) -> nix::Result<u32> {
        let (id, remote, offset, len) =
            self.queued.filter(|_| token == self.token).ok_or(Errno::EAGAIN)?;
        if let Some(errno) = self.mishaps.lock().unwrap().pop_front() {
            return Err(errno);
        }
        self.queued = None;
        let local = self.soc.arena().slice(KERNEL_MEMORY, len as u32).unwrap();
        // SAFETY: both ranges were checked.
        unsafe { self.buffer.as_ref().unwrap().start().add(offset).copy_to(local.cpu(), len) };
        let to = Destination { id, size: IdSize::Narrow, port: self.port };
        let command = Command {
            operation: Operation::Write,
            to,
            remote,
            local: local.bus(),
            bytes: local.size(),
        };
        let lsu = map::srio(&self.soc).lsu(0);
        let ticket = lsu.submit(&command).expect("the kernel's LSU is idle");
        let ended = wait_for(&self.soc, "the LSU", std::time::Duration::from_secs(3), || {
            lsu.result(ticket)
        });
        block_on(Delay(&self.soc), ended).unwrap().map(|()| 0).or(Err(Errno::ETIMEDOUT))
    }
}

impl Device for StandIn {
    unsafe fn ioctl(&mut self, request: u32, argument: *mut c_void) -> nix::Result<u32> {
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
            0xC018_6D15 => return self.transfer(bytes),
            0x4008_6D16 => return self.wait(field(bytes, 0, 4) as u32),
            _ => return Err(Errno::EINVAL),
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
