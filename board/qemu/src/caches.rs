//! Connects the guest to the model's caches. QEMU has none, and ignores how memory is mapped.
//!
//! The guest's first access to the arena or to MSMC SRAM traps. Its page tables then decide, once
//! and for all, whether it gets the model's cached or uncached view, and whether other masters can
//! snoop. Cache maintenance by address traps too, and is carried out on the model.

use k2mpi_bus::{Bus, BusAddress, DmaMemory};
use k2mpi_model::{Cluster, Mapping, Soc, field};

use crate::access::Cp15Access;
use crate::frame::Frame;
use crate::memory::{Memory, bus_address};

/// The CRn of cache maintenance. QEMU's A15 ignores HCR.TPC, so the whole group is trapped.
pub const MAINTENANCE: u32 = 7;

const LINE_BYTES: u32 = 64;

pub struct Caches {
    soc: Soc,
    cluster: Cluster,
    node: usize,
}

impl Caches {
    pub fn new(cluster: &Cluster, node: usize) -> Self {
        Self { soc: cluster.soc(node), cluster: cluster.clone(), node }
    }

    /// If a trapped load or store is to DMA memory, maps that memory and returns true.
    pub fn map_touched(&self, frame: &mut Frame, memory: &mut Memory) -> Result<bool, String> {
        let physical = frame.physical_address();
        let Some((whole, offset, within)) = self.locate(physical) else { return Ok(false) };
        let mapping = match memory.translate(frame, frame.virtual_address)? {
            entry if !entry.is_cached || !frame.has_data_cache() => Mapping::Uncached,
            _ if physical == u64::from(whole.bus().0 + within) => Mapping::Alias,
            entry if entry.is_outer_shareable => Mapping::OuterShareable,
            _ => Mapping::InnerShareable,
        };
        // The model keeps one mapping for both memories, and only the arena has an alias.
        if whole.bus() == self.soc.arena().bus() {
            self.soc.set_mapping(mapping);
        }
        let is_cached = mapping != Mapping::Uncached;
        if is_cached {
            frame.trap_cp15(MAINTENANCE);
        }
        let view = self.cluster.arena_offset(self.node, is_cached);
        let mapped = memory.map_model(physical - u64::from(within), view + offset, whole.size());
        mapped.map(|()| true).map_err(|cause| cause.to_string())
    }

    /// Emulates a trapped maintenance operation, and the rest of its loop if that has the usual
    /// form.
    pub fn maintain(
        &self,
        access: Cp15Access,
        frame: &mut Frame,
        memory: &Memory,
    ) -> Result<(), String> {
        let unknown =
            || format!("the operation c7, c{}, {} is not modelled", access.crm, access.opc2);
        let (operation, bytes): (fn(&Soc, DmaMemory), _) = match (access.crm, access.opc2) {
            (6, 1) => (Soc::invalidate, LINE_BYTES),
            (10, 1) => (Soc::clean, LINE_BYTES),
            // Clean and invalidate. The model does both when it is asked to invalidate part of a
            // line.
            (14, 1) => (Soc::invalidate, 1),
            // Instruction caches, barriers, and cleaning that need not reach memory.
            (1 | 5 | 11, _) | (10, 4 | 5) => return Ok(()),
            _ => return Err(unknown()),
        };
        let first = *frame.register(access.register).ok_or_else(unknown)?;
        let end = end_of_loop(access.register, frame, memory).unwrap_or(0);
        for address in (first..=first.max(end.saturating_sub(1))).step_by(LINE_BYTES as usize) {
            let physical = memory.translate(frame, address & !(LINE_BYTES - 1))?.physical;
            if let Some((whole, _, within)) = self.locate(physical) {
                operation(&self.soc, whole.slice(within, bytes).expect("it has whole lines"));
            }
            // The guest then runs the loop's last round.
            *frame.register(access.register).ok_or_else(unknown)? = address;
        }
        Ok(())
    }

    /// The arena or the SRAM, its offset in the node's memory, and `physical`'s offset in it.
    fn locate(&self, physical: u64) -> Option<(DmaMemory<'_>, u64, u32)> {
        let (address, arena) = (BusAddress(bus_address(physical)?), self.soc.arena());
        let mut memories = [(arena, 0), (self.soc.msmc(), arena.size().into())].into_iter();
        let (whole, offset) = memories.find(|(whole, _)| whole.at(address, 1).is_some())?;
        Some((whole, offset, address.0 - whole.bus().0))
    }
}

/// If the trapped instruction heads a loop that steps `register` by lines, the address at which
/// that stops. One trap then serves a whole buffer.
fn end_of_loop(register: u32, frame: &mut Frame, memory: &Memory) -> Option<u32> {
    let word = |offset| memory.fetch(frame, frame.pc.wrapping_add(offset));
    let [add, compare, branch] = [word(4)?, word(8)?, word(12)?];
    let end = field(compare, 3, 0);
    let usual = [
        0xE280_0000 | register << 16 | register << 12 | LINE_BYTES, // add  register, #64
        0xE150_0000 | register << 16 | end,                         // cmp  register, end
        0x3AFF_FFFB,                                                // blo  to the operation
    ];
    (!frame.is_thumb() && [add, compare, branch] == usual).then(|| frame.register(end).copied())?
}
