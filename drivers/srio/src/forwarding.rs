//! Who the device is, and what it does with packets for others.

use arbitrary_int::u2;
use k2mpi_bus::Bus;

use crate::registers::*;
use crate::{IdSize, Srio};

/// Entries in the table, which all ports share.
pub const FORWARDING_ENTRIES: usize = 8;

/// There is no enable bit: an unused entry holds its reset values.
const UNUSED: Route = Route { lo: 0xFFFF, hi: 0xFFFF, port: 3 };

/// In bits 31:8. About 2 ms for an acknowledgement and 40 ms for a response. The reset values give
/// seconds, and TI's 3.x kernels allow a response 150 microseconds.
const LINK_TIMEOUT: u32 = 0x00_0FFF << 8;
const RESPONSE_TIMEOUT: u32 = 0x0F_FFFF << 8;

/// Packets for the IDs `lo..=hi` leave by `port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The lowest ID.
    pub lo: u16,
    /// The highest ID.
    pub hi: u16,
    /// The way out.
    pub port: u8,
}

/// A device's place in the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forwarding {
    /// The size of all IDs.
    pub size: IdSize,
    /// The device's own. Packets for it are consumed, whatever the table says.
    pub id: u16,
    /// A word that other devices can read, to learn which this one is.
    pub tag: u32,
    /// The ranges must be disjoint, and the ports below [`PORTS`](crate::PORTS).
    pub table: [Option<Route>; FORWARDING_ENTRIES],
}

impl Forwarding {
    /// A device that has no ID and forwards nothing.
    pub const NONE: Self =
        Self { size: IdSize::Wide, id: IdSize::Wide.anyone(), tag: 0, table: [None; _] };
}

impl<B: Bus> Srio<'_, B> {
    /// Takes an ID and a forwarding table, with the settings that forwarding needs. Registers that
    /// are already right are left alone; a slot may be filled or cleared under traffic, but one whose
    /// entry is replaced is briefly half written.
    pub fn join(&self, forwarding: &Forwarding) {
        let narrow = |id: u16| if forwarding.size == IdSize::Narrow { id as u8 } else { 0xFF };
        self.0.ensure(
            BASE_ID,
            BaseId::ZERO.with_wide(forwarding.id).with_narrow(narrow(forwarding.id)),
        );
        self.0.ensure(COMPONENT_TAG, forwarding.tag);
        self.0.modify(SP_GEN_CTL, |control| control.with_master_enable(true).with_discovered(true));
        self.0.modify(PER_SET_CNTL, |settings| {
            settings.with_consume_all(false).with_no_promotion(true).with_bit_8(true)
        });
        // TI's driver turns error detection and port-writes off only if it was told to forward.
        for (register, value) in [
            (SP_LT_CTL, LINK_TIMEOUT),
            (SP_RT_CTL, RESPONSE_TIMEOUT),
            (ERR_EN, 0),
            (LOCAL_ERR_EN, 0),
            (EM_DEV_PW_EN, 0),
        ] {
            self.0.ensure(register, value);
        }
        for (entry, route) in (0..).zip(forwarding.table) {
            let Route { lo, hi, port } = route.unwrap_or(UNUSED);
            let bounds = NarrowBounds::ZERO.with_lower(narrow(lo)).with_upper(narrow(hi));
            let set_port = || self.0.ensure(pf_8b_cntl(entry), bounds.with_port(u2::new(port)));
            // An entry gets its port before it matches a 16-bit ID, and keeps it until it matches none.
            route.inspect(|_| set_port());
            self.0.ensure(pf_16b_cntl(entry), WideBounds::ZERO.with_lower(lo).with_upper(hi));
            set_port();
        }
    }

    /// What the registers hold now. A device with no 8-bit ID is taken to use 16-bit ones.
    pub fn forwarding(&self) -> Forwarding {
        let base = self.0.read(BASE_ID);
        let (size, id) = match base.narrow() {
            0xFF => (IdSize::Wide, base.wide()),
            id => (IdSize::Narrow, id.into()),
        };
        let table = core::array::from_fn(|entry| {
            let (wide, narrow) =
                (self.0.read(pf_16b_cntl(entry as u8)), self.0.read(pf_8b_cntl(entry as u8)));
            let (lo, hi) = match size {
                IdSize::Narrow => (narrow.lower().into(), narrow.upper().into()),
                IdSize::Wide => (wide.lower(), wide.upper()),
            };
            (lo != size.anyone()).then_some(Route { lo, hi, port: narrow.port().value() })
        });
        Forwarding { size, id, tag: self.0.read(COMPONENT_TAG), table }
    }
}
