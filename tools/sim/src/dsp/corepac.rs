//! What surrounds an interpreted CPU: its L2 memory, and the way out to shared memory and registers.
//!
//! The model's [`Dsp`] has the caches. This adds the rules that only real loads and stores can break.

use std::ops::Range;
use std::ptr;

use k2mpi_c6000::{Cause, Memory};
use k2mpi_k2h::dsp::{LOCAL_MEMORY, MSMC, global_memory};
use k2mpi_model::{Cluster, Dsp, DspRun};

const DDR: u32 = 0x8000_0000;
/// No register lies below this.
const FIRST_REGISTER: u32 = 0x0180_0000;
/// The core's own registers for interrupts and caches.
const OWN_REGISTERS: Range<u32> = FIRST_REGISTER..0x0185_0000;

/// Keeps the events from 96 to 127 from causing exceptions. Event 124 is L2's refusal of the CPU.
const EXPMASK3: u32 = 0x0180_00CC;
const REFUSAL: u32 = 1 << (124 - 96);

const L2CFG: u32 = 0x0184_0000;
/// A write to one of these starts an operation on a block, or on a whole cache.
const COUNTS: [u32; 6] =
    [0x0184_4004, 0x0184_4014, 0x0184_401C, 0x0184_4034, 0x0184_4044, 0x0184_404C];
const WHOLE_CACHE: Range<u32> = 0x0184_5000..0x0184_504C;
/// One for each 16 MiB.
const MAR: Range<u32> = 0x0184_8000..0x0184_8400;
const CACHEABLE: u32 = 1;
const MPAX: Range<u32> = 0x0800_0000..0x0800_0080;
/// After a reset, the first two segments map the low 2 GiB to itself and the rest to DDR.
const MPAX_AT_RESET: [u32; 4] = [0x0000_00BF, 0x0000_001E, 0x8000_00BF, 0x8000_001E];
const XPFCMD: u32 = 0x0800_0300;

/// An erratum lets a single MFENCE end too soon.
const FENCES_NEEDED: u8 = 2;

/// Where a loader has put an image in L2.
#[derive(Default)]
pub struct Segments {
    pub code: Range<u32>,
    /// The end of all that it loads.
    pub end: u32,
    /// The end of the variables that follow that.
    pub zeroed_end: u32,
}

/// What a core has done outside its L2 memory.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Activity {
    #[default]
    Nothing,
    /// It has read registers or fenced, but changed nothing that another could see.
    Polling,
    Working,
}

pub struct CorePac {
    pub dsp: Dsp,
    pub activity: Activity,
    cluster: Cluster,
    run: DspRun,
    segments: Segments,
    l2: *mut u8,
    /// How much of L2 is not cache.
    sram_bytes: u32,
    /// L2CFG has been written, but not yet read back.
    is_resizing: bool,
    mars: [u32; 256],
    masks_refusals: bool,
    /// The register whose last write takes effect only after more fences, and how many.
    unfenced: Option<(u32, u8)>,
}

/// `text` has no subject, as for [`Dsp::raise`].
fn mistake<T>(text: String) -> Result<T, Cause> {
    Err(Cause::Memory(text))
}

fn starts_operation(register: u32) -> bool {
    COUNTS.contains(&register) || WHOLE_CACHE.contains(&register)
}

impl CorePac {
    pub fn new(cluster: Cluster, run: DspRun, dsp: Dsp, segments: Segments) -> Self {
        Self {
            l2: dsp.local_memory(),
            dsp,
            activity: Activity::Nothing,
            cluster,
            run,
            segments,
            sram_bytes: LOCAL_MEMORY.len() as u32,
            is_resizing: false,
            mars: [0; 256],
            masks_refusals: true,
            unfenced: None,
        }
    }

    /// Whether an access to no memory reaches the CPU as an exception.
    pub fn reports_refusals(&self) -> bool {
        !self.masks_refusals
    }

    /// The offset in L2 of bytes at their local or their global address.
    #[inline]
    fn local(&self, address: u32, bytes: usize) -> Option<u32> {
        let global = global_memory(self.run.core as u8).0;
        let offset =
            address.wrapping_sub(if address < global { LOCAL_MEMORY.start } else { global });
        (offset < self.sram_bytes && bytes as u32 <= self.sram_bytes - offset).then_some(offset)
    }

    /// Where the bytes are in the model's cache, or `None` if they are not in DDR or MSMC.
    fn shared(
        &mut self,
        address: u32,
        bytes: usize,
        is_store: bool,
    ) -> Result<Option<*mut u8>, Cause> {
        if address < DDR && !MSMC.contains(&address) {
            return Ok(None);
        }
        if let Some((register, _)) = self.unfenced {
            return mistake(format!(
                "used {address:#X} before two MFENCEs had followed its write to {register:#X}"
            ));
        }
        if self.is_resizing {
            return mistake(format!("used {address:#X} before it had read L2CFG back"));
        }
        if address >= DDR && self.mars[(address >> 24) as usize] & CACHEABLE == 0 {
            return mistake(format!(
                "used {address:#X} uncached, by its MAR, and the model has only cached DDR"
            ));
        }
        match self.dsp.touch(address, bytes as u32, is_store) {
            Ok(pointer) => Ok(Some(pointer)),
            Err(_) if self.dsp.pointer(address).is_null() => Err(Cause::NoMemory(address)),
            Err(text) => mistake(text),
        }
    }

    fn check_register(&self, register: u32, bytes: usize) -> Result<(), Cause> {
        match self.unfenced {
            _ if LOCAL_MEMORY.contains(&register) => {
                mistake(format!("used {register:#X}, in the part of L2 that is cache"))
            }
            _ if register < FIRST_REGISTER => Err(Cause::NoMemory(register)),
            _ if bytes != 4 => mistake(format!("used {bytes} bytes of the register {register:#X}")),
            // An erratum corrupts the cache unless the core keeps still.
            Some((last, _)) if starts_operation(last) => mistake(format!(
                "used {register:#X} before two MFENCEs had followed its write to {last:#X}"
            )),
            _ => Ok(()),
        }
    }

    fn read_register(&mut self, register: u32) -> u32 {
        self.note(Activity::Polling);
        self.is_resizing &= register != L2CFG;
        match register {
            _ if MAR.contains(&register) => self.mars[index(register, MAR)],
            _ if MPAX.contains(&register) => segment_word(register),
            _ => self.dsp.read(register),
        }
    }

    fn write_register(&mut self, register: u32, value: u32) -> Result<(), Cause> {
        match register {
            L2CFG => {
                let cache_bytes = if value & 7 == 0 { 0 } else { 16 << 10 << (value & 7) };
                self.sram_bytes = (LOCAL_MEMORY.len() as u32).saturating_sub(cache_bytes);
                self.is_resizing = true;
            }
            EXPMASK3 => self.masks_refusals = value & REFUSAL != 0,
            _ if MAR.contains(&register) => self.mars[index(register, MAR)] = value,
            _ if MPAX.contains(&register) && value == segment_word(register) => return Ok(()),
            _ if MPAX.contains(&register) => {
                return mistake(
                    "changed an MPAX segment, and the model has only those of a reset".to_owned(),
                );
            }
            _ if register == XPFCMD || OWN_REGISTERS.contains(&register) => {}
            _ => self.note(Activity::Working),
        }
        if starts_operation(register) || register == XPFCMD || MAR.contains(&register) {
            self.unfenced = Some((register, FENCES_NEEDED));
        }
        self.dsp.write(register, value);
        Ok(())
    }

    fn note(&mut self, activity: Activity) {
        if activity > self.activity {
            self.activity = activity;
        }
    }
}

fn index(register: u32, array: Range<u32>) -> usize {
    (register - array.start) as usize / 4
}

fn segment_word(register: u32) -> u32 {
    MPAX_AT_RESET.get(index(register, MPAX)).copied().unwrap_or(0)
}

impl Memory for CorePac {
    fn fetch(&mut self, address: u32) -> Result<u32, Cause> {
        match self.segments.code.contains(&(address & !31)) {
            true => Ok(self.load(address, 4)? as u32),
            false => mistake("branched out of its code".to_owned()),
        }
    }

    fn load(&mut self, address: u32, bytes: usize) -> Result<u64, Cause> {
        let from = match self.local(address, bytes) {
            Some(offset) => Some(self.l2.wrapping_add(offset as usize)),
            None => self.shared(address, bytes, false)?,
        };
        let Some(from) = from else {
            self.check_register(address, bytes)?;
            return Ok(self.read_register(address).into());
        };
        let mut value = [0; 8];
        // SAFETY: that many bytes are mapped there.
        unsafe { ptr::copy_nonoverlapping(from, value.as_mut_ptr(), bytes.min(8)) };
        Ok(u64::from_le_bytes(value))
    }

    fn store(&mut self, address: u32, bytes: usize, value: u64) -> Result<(), Cause> {
        // SAFETY: it is called only with a place that has that many bytes.
        let put = |to| unsafe {
            ptr::copy_nonoverlapping(value.to_le_bytes().as_ptr(), to, bytes.min(8))
        };
        if let Some(offset) = self.local(address, bytes) {
            let (local, to) = (LOCAL_MEMORY.start + offset, self.l2.wrapping_add(offset as usize));
            match local {
                _ if local >= self.segments.end => put(to),
                _ if self.segments.code.contains(&local) => {
                    return mistake(format!("wrote over its code, at {local:#X}"));
                }
                // This process may outlive a reset, and must not then spoil the image that is loaded next.
                _ => self.cluster.while_dsp_runs(self.run, || put(to)),
            }
        } else if let Some(to) = self.shared(address, bytes, true)? {
            self.note(Activity::Working);
            put(to);
        } else {
            self.check_register(address, bytes)?;
            self.write_register(address, value as u32)?;
        }
        Ok(())
    }

    fn stack_limit(&self) -> u32 {
        self.segments.zeroed_end.max(self.dsp.scratch_end())
    }

    fn fence(&mut self) {
        self.note(Activity::Polling);
        self.unfenced =
            self.unfenced.filter(|it| it.1 > 1).map(|(register, left)| (register, left - 1));
        if self.unfenced.is_none() {
            self.dsp.fence();
        }
    }
}
