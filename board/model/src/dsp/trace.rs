//! What the DSP library says that it is doing: see `firmware/dsp/trace.h`.
//!
//! It writes each record a word at a time to [`REGISTER`]: first the kind, and then the operands.

/// The address register of L1D's write-back. With no count written, it starts nothing on silicon.
pub const REGISTER: u32 = 0x0184_4040;

/// Addresses are bus addresses.
pub enum Record {
    /// The next buffer of the kernel that is about to begin.
    Buffer { address: u32, bytes: u32, is_written: bool },
    /// A kernel begins. This core is number `place` among its `cores`.
    Begin { serial: u32, place: u32, cores: u32, name: String },
    /// The core has passed a barrier.
    Barrier,
    /// It may have learnt what another core has done.
    Signal,
    /// EDMA is about to write rows for it.
    Copy { address: u32, row_bytes: u32, rows: u32, stride: u32 },
    /// The kernel has returned, and its buffers have been written back.
    End,
    /// The library itself writes these bytes, until the kernel ends.
    Own { address: u32, bytes: u32 },
    /// The kernel's scratch memory now ends at this local address.
    Scratch { end: u32 },
    /// The core is about to invalidate these bytes in particular.
    Invalidation { address: u32, bytes: u32 },
    /// It has reached a barrier or the kernel's end, and is about to write its buffers back.
    Arrival,
}

/// The words of a record that is not yet complete.
#[derive(Default)]
pub struct Reader(Vec<u32>);

impl Reader {
    pub fn push(&mut self, word: u32) -> Option<Record> {
        self.0.push(word);
        let record = match *self.0 {
            [1, address, bytes, is_written] => {
                Some(Record::Buffer { address, bytes, is_written: is_written != 0 })
            }
            [2, serial, place, cores, ref name @ .., 0] => {
                let name = Vec::from_iter(name.iter().map(|&letter| letter as u8));
                let name = String::from_utf8_lossy(&name).into();
                Some(Record::Begin { serial, place, cores, name })
            }
            [3] => Some(Record::Barrier),
            [4] => Some(Record::Signal),
            [5, address, row_bytes, rows, stride] => {
                Some(Record::Copy { address, row_bytes, rows, stride })
            }
            [6] => Some(Record::End),
            [7, address, bytes] => Some(Record::Own { address, bytes }),
            [8, end] => Some(Record::Scratch { end }),
            [9, address, bytes] => Some(Record::Invalidation { address, bytes }),
            [10] => Some(Record::Arrival),
            [1..=9, ..] => return None,
            // A kernel may be using the register for its real purpose.
            _ => None,
        };
        self.0.clear();
        record
    }
}
