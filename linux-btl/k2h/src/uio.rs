//! The devices of `k2mpi.dtsi`, through the `uio` crate.
//!
//! The crate knows only `/dev/uioN` and `/sys/class/uio`. It must open and lock a device even to
//! list its maps, and opening one may switch it on. So this module leaves other programs' devices
//! alone until they are needed, and drops the lock at once, since
//! all of a node's ranks map the same devices.

use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::munmap;
use uio::{UioDevice, UioError};

/// What the names of our devices start with.
pub const PREFIX: &str = "k2mpi-";

/// How long to wait for another process's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// One whole map of a device, mapped.
#[derive(Debug)]
pub struct Map {
    pub start: NonNull<u8>,
    pub len: usize,
    /// Closing it may switch the device off.
    _device: UioDevice,
}

// SAFETY: the value owns the mapping, which any thread may use.
unsafe impl Send for Map {}
// SAFETY: as for `Send`.
unsafe impl Sync for Map {}

/// Opens `/dev/uioN`, and leaves it unlocked.
pub fn open(number: usize) -> io::Result<UioDevice> {
    let start = Instant::now();
    let device = loop {
        match UioDevice::try_new(number) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            opened => break opened?,
        }
        if start.elapsed() > LOCK_TIMEOUT {
            return Err(io::Error::other("another program has locked it"));
        }
        std::thread::sleep(Duration::from_millis(1));
    };
    // SAFETY: the descriptor is open.
    Errno::result(unsafe { libc::flock(device.as_raw_fd(), libc::LOCK_UN) })?;
    Ok(device)
}

/// The index, address and size of each of a device's maps. It fails for a user who may not open the
/// device, and for a 36-bit address, which the crate reads into a `usize`.
pub fn maps(number: usize) -> io::Result<Vec<(u64, [u64; 2])>> {
    let maps = open(number)?.get_mapping_info().map_err(plain)?;
    Ok(maps.iter().map(|it| (it.index as u64, [it.addr as u64, it.len as u64])).collect())
}

impl Map {
    pub fn new(number: usize, index: usize) -> io::Result<Self> {
        let device = open(number)?;
        let len = device.map_size(index).map_err(plain)?;
        let start = NonNull::new(device.map_mapping(index).map_err(plain)?.cast());
        Ok(Self { start: start.expect("no mapping starts at address 0"), len, _device: device })
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        // SAFETY: the crate leaves this to its caller, and nothing uses the pages any longer.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

fn plain(error: UioError) -> io::Error {
    match error {
        UioError::Io(cause) => cause,
        other => io::Error::other(other),
    }
}
