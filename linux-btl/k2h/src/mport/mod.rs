//! SRIO writes through Linux's `/dev/rio_mportN`, for ranks that may not map the registers.
//!
//! Only sending goes this way. The K2H has no inbound windows, so peers write straight into the
//! arena, and the forwarding table is beyond the device's reach, so the owner still sets it.
//!
//! TI's `keystone_rio` appears to report transfers complete without running them when several are
//! queued, and does not split one above 1 MiB. So each port has one short transfer in flight. It
//! is staged in the kernel's own buffer, since the arena's pages cannot be pinned.

pub mod abi;

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use k2mpi_fabric::{PING_HOPS, SrioWriter};
use k2mpi_k2h::plan::SrioPlan;
use k2mpi_srio::{Destination, Failure};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::libc;

use crate::System;
use abi::*;

const STAGING_BYTES: usize = 64 << 10;

/// Far longer than a transfer takes on a link that works.
const TIMEOUT_MILLISECONDS: u32 = 200;

const HAS_DMA: u32 = 1;

/// An open `/dev/rio_mportN`.
pub trait Device: Send {
    /// Makes an `ioctl` request, and returns its result.
    ///
    /// # Safety
    /// `argument` must be null, or point to what `request` takes.
    unsafe fn ioctl(&mut self, request: u32, argument: *mut c_void) -> nix::Result<u32>;

    /// Maps the buffer that has this handle.
    fn map(&mut self, handle: u64, len: usize) -> io::Result<MmapRaw>;
}

impl Device for File {
    unsafe fn ioctl(&mut self, request: u32, argument: *mut c_void) -> nix::Result<u32> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::ioctl(self.as_raw_fd(), request as _, argument) })
            .map(|it| it as u32)
    }

    fn map(&mut self, handle: u64, len: usize) -> io::Result<MmapRaw> {
        MmapOptions::new().offset(handle).len(len).map_raw(&*self)
    }
}

/// The node's ports, as the kernel offers them.
pub struct Mports<D = File>(Vec<Mport<D>>);

struct Mport<D> {
    device: D,
    port: u8,
    /// Whether the kernel has the [`early`] header.
    is_early: bool,
    handle: u64,
    staging: MmapRaw,
    /// A transfer that has not been seen to end, and so may still read the staging buffer.
    token: Option<u32>,
}

impl Mports {
    /// Opens the machine's devices for a node with this plan.
    pub fn open(system: &System, plan: &SrioPlan) -> io::Result<Self> {
        let mut devices = Vec::new();
        for number in 0..k2mpi_srio::PORTS {
            let path = system.device(&format!("rio_mport{number}"));
            let failure = |it| io::Error::other(format!("cannot open {}: {it}", path.display()));
            if path.exists() {
                devices.push(File::options().read(true).write(true).open(&path).map_err(failure)?);
            }
        }
        Self::new(devices, plan)
    }
}

impl<D: Device> Mports<D> {
    /// Takes `devices` in any order: they are numbered as their links came up, not by port.
    pub fn new(devices: Vec<D>, plan: &SrioPlan) -> io::Result<Self> {
        let open = |device| Mport::new(device, plan);
        let ports = devices.into_iter().map(open).collect::<io::Result<Vec<_>>>()?;
        match plan.routes.iter().find(|route| ports.iter().all(|it| it.port != route.port)) {
            None => Ok(Self(ports)),
            Some(route) => Err(io::Error::other(format!(
                "no /dev/rio_mport is SRIO port {}; if its link came up late, have keystone_rio \
                 retry through its sysfs file `ports`",
                route.port
            ))),
        }
    }

    fn towards(&mut self, to: Destination) -> Result<&mut Mport<D>, Failure> {
        self.0.iter_mut().find(|it| it.port == to.port).ok_or(Failure::Malformed)
    }
}

impl<D: Device> SrioWriter for Mports<D> {
    fn write(&mut self, to: Destination, remote: u32, bytes: &[u8]) -> Result<(), Failure> {
        let mport = self.towards(to)?;
        let mut parts =
            (u64::from(remote)..).step_by(STAGING_BYTES).zip(bytes.chunks(STAGING_BYTES));
        parts.try_for_each(|(remote, part)| mport.write(to.id, remote, part)).map_err(failure)
    }

    fn ping(&mut self, to: Destination) -> Result<(), Failure> {
        // The driver's errors do not distinguish a missing response from other failures.
        self.towards(to)?.ping(to.id).or(Err(Failure::TimedOut))
    }
}

fn failure(errno: Errno) -> Failure {
    match errno {
        Errno::ETIMEDOUT => Failure::TimedOut,
        Errno::EINVAL => Failure::Malformed,
        _ => Failure::LocalFault,
    }
}

impl<D: Device> Mport<D> {
    fn new(mut device: D, plan: &SrioPlan) -> io::Result<Self> {
        let refusal = |what: &str| io::Error::other(format!("/dev/rio_mport {what}"));
        // A request that the kernel knows gets as far as reading its argument.
        // SAFETY: the argument is null.
        let mut knows =
            |request| unsafe { device.ioctl(request, ptr::null_mut()) } == Err(Errno::EFAULT);
        let is_early = !knows(RIO_TRANSFER);
        if is_early && !knows(early::RIO_TRANSFER) {
            return Err(refusal(
                "lacks the interface of Linux 4.6, as in TI's 3.x kernels; turn btl_srio_mport off",
            ));
        }
        let mut properties = Properties::default();
        // SAFETY: that is the request's argument.
        unsafe { device.ioctl(RIO_MPORT_GET_PROPERTIES, (&raw mut properties).cast()) }
            .map_err(|errno| refusal(&format!("does not give its properties: {errno}")))?;
        if properties.flags & HAS_DMA == 0
            || properties.transfer_mode & RIO_TRANSFER_MODE_TRANSFER == 0
        {
            return Err(refusal("cannot do DMA in this kernel"));
        }
        if (properties.sys_size == 1) != plan.wide_ids {
            return Err(refusal(
                "uses IDs of another size than the plan; see dev-id-size in the device tree",
            ));
        }
        let mut memory =
            DmaMem { length: STAGING_BYTES as u64, dma_handle: 0, address: RIO_MAP_ANY_ADDR };
        // SAFETY: that is the request's argument.
        unsafe { device.ioctl(RIO_ALLOC_DMA, (&raw mut memory).cast()) }
            .map_err(|errno| refusal(&format!("gives no DMA buffer: {errno}")))?;
        let (handle, port) = (memory.dma_handle, properties.index);
        let staging = device.map(handle, STAGING_BYTES)?;
        assert!(staging.len() >= STAGING_BYTES);
        Ok(Self { staging, device, port, is_early, handle, token: None })
    }

    /// Sends `bytes` asynchronously, and waits. A blocking transfer would not do: a signal ends the
    /// call but not the DMA, and leaves no token to wait on.
    fn write(&mut self, id: u16, remote: u64, bytes: &[u8]) -> nix::Result<()> {
        self.finish()?;
        // SAFETY: the bytes fit, and no transfer is reading the buffer.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.staging.as_mut_ptr(), bytes.len()) };
        let start = if self.is_early { Self::start_early } else { Self::start };
        self.token = Some(start(self, id, remote, bytes.len() as u64)?);
        self.finish()
    }

    /// Starts sending the staging buffer, and gives the transfer's token.
    fn start(&mut self, id: u16, remote: u64, length: u64) -> nix::Result<u32> {
        let mut transfer = TransferIo {
            rio_addr: remote,
            handle: self.handle,
            length,
            rioid: id,
            method: RIO_EXCHANGE_NWRITE,
            ..TransferIo::default()
        };
        let mut transaction = Transaction {
            block: (&raw mut transfer).expose_provenance() as u64,
            count: 1,
            transfer_mode: RIO_TRANSFER_MODE_TRANSFER,
            sync: RIO_TRANSFER_ASYNC,
            dir: RIO_TRANSFER_DIR_WRITE,
            pad0: 0,
        };
        // SAFETY: that is the request's argument, and what it points to outlives the call.
        unsafe { self.device.ioctl(RIO_TRANSFER, (&raw mut transaction).cast()) }
    }

    fn start_early(&mut self, id: u16, remote: u64, length: u64) -> nix::Result<u32> {
        let mut transfer = early::TransferIo {
            rioid: id.into(),
            rio_addr: remote,
            method: RIO_EXCHANGE_NWRITE.into(),
            handle: self.handle,
            length,
            ..early::TransferIo::default()
        };
        let mut transaction = early::Transaction {
            transfer_mode: RIO_TRANSFER_MODE_TRANSFER,
            sync: RIO_TRANSFER_ASYNC.into(),
            dir: RIO_TRANSFER_DIR_WRITE.into(),
            count: 1,
            block: &raw mut transfer,
        };
        // SAFETY: that is the request's argument, and what it points to outlives the call.
        unsafe { self.device.ioctl(early::RIO_TRANSFER, (&raw mut transaction).cast()) }
    }

    fn ping(&mut self, id: u16) -> nix::Result<()> {
        let mut identity = 0_u32;
        let buffer = &raw mut identity;
        if self.is_early {
            let (rioid, hopcount) = (id.into(), PING_HOPS.into());
            let mut read = early::MaintIo { rioid, hopcount, offset: 0, length: 4, buffer };
            // SAFETY: that is the request's argument, and what it points to outlives the call.
            unsafe {
                self.device.ioctl(early::RIO_MPORT_MAINT_READ_REMOTE, (&raw mut read).cast())
            }?;
        } else {
            let buffer = buffer.expose_provenance() as u64;
            let mut read =
                MaintIo { rioid: id, hopcount: PING_HOPS, length: 4, buffer, ..MaintIo::default() };
            // SAFETY: that is the request's argument, and what it points to outlives the call.
            unsafe { self.device.ioctl(RIO_MPORT_MAINT_READ_REMOTE, (&raw mut read).cast()) }?;
        }
        Ok(())
    }

    /// Waits for the transfer in flight, if any. After a time-out, the next call waits for it
    /// again.
    fn finish(&mut self) -> nix::Result<()> {
        while let Some(token) = self.token {
            let mut wait = AsyncTxWait { token, timeout: TIMEOUT_MILLISECONDS };
            // SAFETY: that is the request's argument.
            match unsafe { self.device.ioctl(RIO_WAIT_FOR_ASYNC, (&raw mut wait).cast()) } {
                Err(Errno::EINTR) => {}
                Err(Errno::ETIMEDOUT) => return Err(Errno::ETIMEDOUT),
                outcome => {
                    self.token = None;
                    outcome?;
                }
            }
        }
        Ok(())
    }
}
