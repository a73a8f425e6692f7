//! A rank's own writes, reads and doorbells.

use k2mpi_core::pml::RequestId;
use k2mpi_core::{Completion, Result, Status, ensure};
use k2mpi_dsp::Services;
use k2mpi_k2h::coherence::LINE_BYTES;
use k2mpi_k2h::endpoint::{Error, Failure, Operation};

use crate::DmaMemory;
use crate::link::Link;
use crate::retries::Retries;

/// The most that is moved in one poll, and the size of the bounce buffer.
pub const CHUNK_BYTES: usize = 32 << 10;

/// What a rank can do to an endpoint. Each `address` is the endpoint's.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are alike")]
pub enum Action {
    /// NWRITE_R, which completes when the endpoint has answered.
    Write { address: u32, data: *const u8, bytes: usize },
    /// SWRITE, which completes when it has been sent.
    StreamingWrite { address: u32, data: *const u8, bytes: usize },
    /// NREAD.
    Read { address: u32, room: *mut u8, bytes: usize },
    /// A doorbell, which completes when the endpoint has taken it.
    Doorbell { info: u16 },
}

// SAFETY: whoever starts an action lends it the bytes, on any thread.
unsafe impl Send for Action {}

pub struct Transfer {
    pub request: RequestId,
    operation: Operation,
    address: u32,
    start: *mut u8,
    bytes: usize,
    done: usize,
    retries: Retries,
}

// SAFETY: as for `Action`.
unsafe impl Send for Transfer {}

impl Transfer {
    pub fn new(action: Action, services: &mut Services) -> Result<Self> {
        let (operation, address, start, bytes) = match action {
            Action::Write { address, data, bytes } => {
                (Operation::AnsweredWrite, address, data.cast_mut(), bytes)
            }
            Action::StreamingWrite { address, data, bytes } => {
                ensure!(
                    address.is_multiple_of(8) && bytes.is_multiple_of(8),
                    Arg,
                    "an SWRITE's address and size are multiples of 8, and {address:#x} and {bytes} \
                     are not"
                );
                (Operation::StreamingWrite, address, data.cast_mut(), bytes)
            }
            Action::Read { address, room, bytes } => (Operation::Read, address, room, bytes),
            Action::Doorbell { info } => {
                (Operation::Doorbell { info }, 0, core::ptr::null_mut(), 0)
            }
        };
        ensure!(
            u64::from(address) + bytes as u64 <= 1 << 32,
            Arg,
            "{bytes} bytes at {address:#x} go past the end of an endpoint's 32-bit addresses"
        );
        let (request, retries) = (services.engine.begin_device_work(), Retries::default());
        Ok(Self { request, operation, address, start, bytes, done: 0, retries })
    }

    pub fn is_retrying(&self) -> bool {
        self.retries.is_failing()
    }

    /// Moves the next chunk, and returns the completion once there is one.
    pub fn poll(
        &mut self,
        link: &Link,
        bounce: DmaMemory,
        services: &mut Services,
    ) -> Option<Completion> {
        let now = services.chip.bus().now();
        if !self.retries.is_due(now) {
            return None;
        }
        let outcome = match self.operation {
            Operation::Doorbell { info } => link.connect(services.chip, |it| it.ring(info)),
            _ if self.bytes == 0 => Ok(()),
            _ => self.move_chunk(link, bounce, services),
        };
        // A request that may have arrived is not repeated, since it may have had an effect.
        let outcome = match outcome {
            Ok(()) | Err(Error::NoRoute | Error::Failed(Failure::Retry)) => {
                self.retries.note(outcome, now, link.patience(services.chip))?
            }
            Err(_) => outcome,
        };
        match outcome {
            Ok(()) if self.done < self.bytes => None,
            Ok(()) => Some(Status { size: self.bytes as u64, ..Status::EMPTY }.into()),
            Err(cause) => Some(self.error(link, cause).into()),
        }
    }

    fn move_chunk(
        &mut self,
        link: &Link,
        bounce: DmaMemory,
        services: &mut Services,
    ) -> core::result::Result<(), Error> {
        let (start, len) =
            (self.start.wrapping_add(self.done), (self.bytes - self.done).min(CHUNK_BYTES));
        let alignment = match self.operation {
            Operation::Read => LINE_BYTES,
            Operation::StreamingWrite => 8,
            _ => 1,
        };
        let is_aligned = |it: &DmaMemory| (it.bus().0 | it.size()).is_multiple_of(alignment);
        let in_place = services.dma_memory(start, len).filter(is_aligned);
        let local = in_place.or(bounce.slice(0, len as u32)).expect("a chunk fits");
        let (is_read, address) =
            (self.operation == Operation::Read, self.address + self.done as u32);
        // SAFETY: the program has lent these bytes, which are whole lines if they are read into in
        // place. The bounce buffer is used by one chunk at a time.
        unsafe {
            if in_place.is_none() && !is_read {
                local.cpu().as_ptr().copy_from_nonoverlapping(start, len);
            }
            link.connect(services.chip, |it| it.transfer(self.operation, address, local))?;
            if in_place.is_none() && is_read {
                start.copy_from_nonoverlapping(local.cpu().as_ptr(), len);
            }
        }
        self.done += len;
        Ok(())
    }

    fn error(&self, link: &Link, cause: Error) -> k2mpi_core::Error {
        let verb = match self.operation {
            Operation::Doorbell { .. } => return link.error("ring", cause),
            Operation::Read => "read",
            _ => "write",
        };
        link.error(format_args!("{verb} {} bytes at {:#x} in", self.bytes, self.address), cause)
    }
}
