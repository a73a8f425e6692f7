//! What a machine has besides its SoC.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::{Peripheral, UartOutput};

/// What is attached to a [`Machine`](crate::Machine) before it is switched on.
pub struct Attachments {
    pub(crate) uarts: [UartOutput; 2],
    /// The user's models. They come before whatever else is at their addresses.
    pub peripherals: Vec<Peripheral>,
    options: Vec<OsString>,
    inherited: Vec<OwnedFd>,
}

impl Attachments {
    /// Only an output for each of the two UARTs.
    pub fn new(uarts: [UartOutput; 2]) -> Self {
        Self { uarts, peripherals: Vec::new(), options: Vec::new(), inherited: Vec::new() }
    }

    /// Gives QEMU more options, such as a virtio device.
    pub fn add_options(&mut self, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.options.extend(words.into_iter().map(Into::into));
    }

    /// Passes a descriptor to QEMU, and returns the number by which an option can name it.
    pub fn inherit(&mut self, descriptor: impl Into<OwnedFd>) -> RawFd {
        self.inherited.push_mut(descriptor.into()).as_raw_fd()
    }

    /// Gives QEMU a character device with the ID `name`, and returns its other end.
    pub fn add_character_device(&mut self, name: &str) -> io::Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        let far = self.inherit(far);
        self.add_options(["-chardev", &format!("socket,id={name},fd={far}")]);
        Ok(near)
    }

    /// Moves the options and the descriptors to `qemu`.
    pub(crate) fn add_to(&mut self, qemu: &mut Command) {
        let inherited = std::mem::take(&mut self.inherited);
        let keep = move || {
            let keep = |it| fcntl(it, FcntlArg::F_SETFD(FdFlag::empty())).map(drop);
            Ok(inherited.iter().try_for_each(keep)?)
        };
        // SAFETY: `fcntl` is a bare system call, and so is safe between fork and exec.
        unsafe { qemu.args(self.options.drain(..)).pre_exec(keep) };
    }
}
