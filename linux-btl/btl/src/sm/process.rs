//! The system calls of cross-memory attach (CMA), by which the kernel copies between processes.

use std::io::{IoSlice, IoSliceMut};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

/// A process whose memory is accessed through the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Process(pub Pid);

impl Process {
    /// Whether the kernel will copy to and from `address`. It refuses device memory.
    pub fn can_access(self, address: *const u8) -> bool {
        self.read(address.addr(), &mut [0]).is_ok()
    }

    pub fn read(self, base: usize, bytes: &mut [u8]) -> nix::Result<()> {
        let len = bytes.len();
        let remote = RemoteIoVec { base, len };
        whole(len, process_vm_readv(self.0, &mut [IoSliceMut::new(bytes)], &[remote])?)
    }

    /// # Safety
    /// The process must have exposed those bytes.
    pub unsafe fn write(self, base: usize, bytes: &[u8]) -> nix::Result<()> {
        let remote = RemoteIoVec { base, len: bytes.len() };
        whole(bytes.len(), process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote])?)
    }
}

/// A copy only stops short at a page that is missing.
fn whole(wanted: usize, copied: usize) -> nix::Result<()> {
    if copied == wanted { Ok(()) } else { Err(Errno::EFAULT) }
}
