//! Where the K2H's blocks are, from TI's `cslr_device.h`, U-Boot and Linux's device trees.

use k2mpi_bus::{Block, Bus, BusAddress, Delay, Timeout};
use k2mpi_edma::{Edma, Queue};
use k2mpi_hyperlink::Hyperlink;
use k2mpi_psc::{Module, Psc};
use k2mpi_serdes::Serdes;
use k2mpi_srio::Srio;

/// A peripheral that has a SerDes and a power domain of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peripheral {
    /// Its registers.
    pub registers: BusAddress,
    /// The registers of its SerDes.
    pub serdes: BusAddress,
    /// Its place in the PSC.
    pub power: Module,
}

/// The power and sleep controller.
pub const PSC: BusAddress = BusAddress(0x0235_0000);

/// The two Hyperlink ports.
pub const HYPERLINK: [Peripheral; 2] = [
    Peripheral {
        registers: BusAddress(0x2140_0000),
        serdes: BusAddress(0x0231_A000),
        power: Module { domain: 5, lpsc: 12 },
    },
    Peripheral {
        registers: BusAddress(0x2140_0100),
        serdes: BusAddress(0x0231_C000),
        power: Module { domain: 28, lpsc: 49 },
    },
];

/// The SRIO peripheral.
pub const SRIO: Peripheral = Peripheral {
    registers: BusAddress(0x0290_0000),
    serdes: BusAddress(0x0232_C000),
    power: Module { domain: 4, lpsc: 11 },
};

/// Each EDMA channel controller, and its transfer controllers. They follow no stride.
const EDMA: [(u32, &[u32]); 5] = [
    (0x0270_0000, &[0x0276_0000, 0x0276_8000]),
    (0x0272_0000, &[0x0277_0000, 0x0277_8000, 0x0278_0000, 0x0278_8000]),
    (0x0274_0000, &[0x0279_0000, 0x0279_8000, 0x027A_0000, 0x027A_8000]),
    (0x0272_8000, &[0x027B_0000, 0x027B_8000]),
    (0x0270_8000, &[0x027B_8400, 0x027B_8800]),
];

/// Queue `number` of an EDMA channel controller, if there is one.
pub fn edma_queue(controller: u8, number: u8) -> Option<Queue> {
    let &(base, engines) = EDMA.get(usize::from(controller))?;
    let &engine = engines.get(usize::from(number))?;
    Some(Queue { controller: BusAddress(base), number, engine: BusAddress(engine) })
}

/// The driver of the PSC.
pub(crate) fn psc<B: Bus>(bus: &B) -> Psc<'_, B> {
    // SAFETY: that is the PSC, which moves no data.
    Psc::new(unsafe { Block::new(bus, PSC) })
}

/// The driver of Hyperlink port 0 or 1.
pub fn hyperlink<B: Bus>(bus: &B, port: u8) -> Hyperlink<'_, B> {
    // SAFETY: that is a Hyperlink port.
    Hyperlink::new(unsafe { Block::new(bus, HYPERLINK[usize::from(port)].registers) })
}

/// The driver of SRIO.
pub fn srio<B: Bus>(bus: &B) -> Srio<'_, B> {
    // SAFETY: that is the SRIO peripheral.
    Srio::new(unsafe { Block::new(bus, SRIO.registers) })
}

/// The driver of an EDMA queue.
///
/// # Safety
/// `queue` must come from [`edma_queue`], and the caller may name only channels that are its own.
pub unsafe fn edma<B: Bus>(bus: &B, queue: Queue) -> Edma<'_, B> {
    // SAFETY: by the caller's promise, these are EDMA's controllers.
    unsafe {
        Edma::new(Block::new(bus, queue.controller), queue.number, Block::new(bus, queue.engine))
    }
}

impl Peripheral {
    /// The driver of its SerDes.
    pub(crate) fn serdes<B: Bus>(self, bus: &B) -> Serdes<'_, B> {
        // SAFETY: this crate uses only the peripherals above, and a SerDes moves no data.
        Serdes::new(unsafe { Block::new(bus, self.serdes) })
    }

    /// Powers the peripheral off.
    pub fn power_off(self, bus: &impl Bus) -> Result<(), Timeout> {
        psc(bus).disable(self.power, &mut Delay(bus))
    }

    /// Whether its registers may be touched.
    pub fn is_powered(self, bus: &impl Bus) -> bool {
        psc(bus).is_enabled(self.power)
    }
}
