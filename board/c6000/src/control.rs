//! The control registers that start-up code needs, and how interrupts and exceptions begin.
//!
//! Those for circular addressing and for rounding are absent, so a program that sets them faults.

use strum::{Display, FromRepr};

/// By the number that MVC gives it.
#[derive(Clone, Copy, PartialEq, Display, FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(u32)]
pub enum ControlRegister {
    /// Control and status. Only the two bits that enable interrupts are kept.
    Csr = 0x01,
    /// Clears pending interrupts.
    Icr = 0x03,
    /// Enables each interrupt.
    Ier = 0x04,
    /// The address of the vectors.
    Istp = 0x05,
    /// Where an interrupt returns to.
    Irp = 0x06,
    /// Where an exception happened.
    Nrp = 0x07,
    /// The cycle counter. Any write starts it, and reading the low word latches the high one.
    Tscl = 0x0A,
    Tsch = 0x0B,
    /// The iterations of the next SPLOOP.
    Ilc = 0x0D,
    /// The core's number.
    Dnum = 0x11,
    /// The task's state.
    Tsr = 0x1A,
    /// The causes of internal exceptions. The interpreter faults instead of raising those.
    Ierr = 0x1F,
}

use ControlRegister::*;

impl ControlRegister {
    pub fn readable(number: u32) -> Option<Self> {
        Self::from_repr(number).filter(|&it| it != Icr)
    }

    pub fn writable(number: u32) -> Option<Self> {
        Self::from_repr(number).filter(|&it| it != Tsch && it != Dnum)
    }
}

/// In both CSR and TSR: interrupts are enabled.
const GIE: u32 = 1;
/// GIE's former value: in CSR that before an interrupt, and in TSR that before a DINT.
const SAVED_GIE: u32 = 2;
/// In TSR: exceptions are enabled. Only a reset clears it.
const GEE: u32 = 4;
/// In TSR: so are those that come from outside the CPU.
const XEN: u32 = 8;
/// In IER: no interrupt or external exception is taken without it. Software cannot clear it.
const NMIE: u32 = 2;
const VECTOR_BYTES: u32 = 32;

pub struct Control {
    values: [u32; 32],
    timer_start: Option<u64>,
}

impl Control {
    pub fn new(core: u32, vectors: u32) -> Self {
        let mut control = Self { values: [0; 32], timer_start: None };
        control.set(Dnum, core);
        control.set(Istp, vectors);
        control
    }

    pub fn get(&self, register: ControlRegister) -> u32 {
        self.values[register as usize]
    }

    fn set(&mut self, register: ControlRegister, value: u32) {
        self.values[register as usize] = value;
    }

    pub fn read(&mut self, register: ControlRegister, cycle: u64) -> u32 {
        if register == Tscl {
            let count = self.timer_start.map_or(0, |start| cycle - start);
            self.set(Tscl, count as u32);
            self.set(Tsch, (count >> 32) as u32);
        }
        self.get(register)
    }

    pub fn write(&mut self, register: ControlRegister, value: u32, cycle: u64) {
        let old = self.get(register);
        match register {
            Csr => self.set(Csr, value & SAVED_GIE),
            Tsr => self.set(Tsr, value | old & GEE),
            Ier => self.set(Ier, value | old & NMIE),
            Istp => self.set(Istp, value & !0x3FF),
            Tscl => _ = self.timer_start.get_or_insert(cycle),
            _ => self.set(register, value),
        }
        if let Csr | Tsr = register {
            self.set_gie(value & GIE);
        }
    }

    fn set_gie(&mut self, gie: u32) {
        for register in [Csr, Tsr] {
            self.set(register, self.get(register) & !GIE | gie);
        }
    }

    /// Disables interrupts, and notes in `register` whether they were enabled.
    pub fn save_gie(&mut self, register: ControlRegister) {
        let old = self.get(register);
        self.set(register, old & !SAVED_GIE | (old & GIE) << 1);
        self.set_gie(0);
    }

    pub fn restore_gie(&mut self, register: ControlRegister) {
        self.set_gie((self.get(register) & SAVED_GIE) >> 1);
    }

    /// Begins an interrupt, if it is enabled, and returns its vector.
    pub fn interrupt(&mut self, number: u32, return_address: u32) -> Option<u32> {
        let needed = NMIE | 1 << number;
        (self.get(Csr) & GIE != 0 && self.get(Ier) & needed == needed).then(|| {
            self.save_gie(Csr);
            self.set(Irp, return_address);
            self.get(Istp) + VECTOR_BYTES * number
        })
    }

    /// The same for an external exception.
    pub fn exception(&mut self, address: u32) -> Option<u32> {
        (self.get(Tsr) & (GEE | XEN) == GEE | XEN && self.get(Ier) & NMIE != 0).then(|| {
            self.set_gie(0);
            self.set(Tsr, self.get(Tsr) & !XEN);
            self.set(Ier, self.get(Ier) & !NMIE);
            self.set(Nrp, address);
            self.get(Istp) + VECTOR_BYTES
        })
    }
}
