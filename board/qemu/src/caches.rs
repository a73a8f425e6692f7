//! Connects the guest to the model's caches. QEMU has none, and ignores how memory is mapped.
//!
//! The guest's first access to the arena, the DDR above it or MSMC SRAM traps. Its page tables then decide, once
//! and for all, whether it gets the model's cached or uncached view, and whether other masters can
//! snoop. Cache maintenance by address traps too, and is carried out on the model.

use std::io;
use std::ops::Range;

use k2mpi_bus::{BusAddress, DmaMemory};
use k2mpi_model::{Cluster, Mapping, Soc, field};

use crate::access::Cp15Access;
use crate::frame::Frame;
use crate::memory::{Memory, bus_address};

/// The CRn of cache maintenance. QEMU's A15 ignores HCR.TPC, so the whole group is trapped.
pub const MAINTENANCE: u32 = 7;

const LINE_BYTES: u32 = 64;

/// The end of the DDR that the model has.
const DDR_END: u32 = 0xFFC0_0000;

pub struct Caches {
    soc: Soc,
    cluster: Cluster,
    node: usize,
    /// The bus addresses of the arena, the DDR above it and the SRAM.
    memories: [Range<u32>; 3],
}

impl Caches {
    pub fn new(cluster: &Cluster, node: usize) -> io::Result<Self> {
        let soc = cluster.soc(node);
        let addresses = |it: DmaMemory| it.bus().0..it.bus().0 + it.size();
        let above = addresses(soc.arena()).end..DDR_END;
        // DMA may come before the guest's first access. The arena's mapping decides who snoops.
        soc.open_ddr(BusAddress(above.start), above.end - above.start, Mapping::OuterShareable)?;
        let memories = [addresses(soc.arena()), above, addresses(soc.msmc())];
        Ok(Self { soc, cluster: cluster.clone(), node, memories })
    }

    /// How much of the model's file QEMU must map.
    pub fn file_bytes(&self) -> u64 {
        self.place_of(DDR_END - 1, false) + 1
    }

    fn place_of(&self, address: u32, is_cached: bool) -> u64 {
        self.cluster.place_of(self.node, BusAddress(address), is_cached).expect("it is memory")
    }

    /// If a trapped load or store is to DMA memory, maps that memory and returns true.
    pub fn map_touched(&self, frame: &mut Frame, memory: &mut Memory) -> Result<bool, String> {
        let physical = frame.physical_address();
        let Some((whole, address)) = self.locate(physical) else { return Ok(false) };
        let mapping = match memory.translate(frame, frame.virtual_address)? {
            entry if !entry.is_cached || !frame.has_data_cache() => Mapping::Uncached,
            _ if physical == u64::from(address) => Mapping::Alias,
            entry if entry.is_outer_shareable => Mapping::OuterShareable,
            _ => Mapping::InnerShareable,
        };
        // The model keeps one mapping for all memories, and the SRAM has no alias.
        if *whole == self.memories[0] {
            self.soc.set_mapping(mapping);
        }
        let is_cached = mapping != Mapping::Uncached;
        if is_cached {
            frame.trap_cp15(MAINTENANCE);
        }
        let (first, place) =
            (physical - u64::from(address - whole.start), self.place_of(whole.start, is_cached));
        let mapped = memory.map_model(first, place, whole.end - whole.start);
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
        let (operation, bytes): (fn(&Soc, BusAddress, u32), _) = match (access.crm, access.opc2) {
            (6, 1) => (Soc::invalidate_range, LINE_BYTES),
            (10, 1) => (Soc::clean_range, LINE_BYTES),
            // Clean and invalidate. The model does both when it is asked to invalidate part of a
            // line.
            (14, 1) => (Soc::invalidate_range, 1),
            // Instruction caches, barriers, and cleaning that need not reach memory.
            (1 | 5 | 11, _) | (10, 4 | 5) => return Ok(()),
            _ => return Err(unknown()),
        };
        let first = *frame.register(access.register).ok_or_else(unknown)?;
        let end = end_of_loop(access.register, frame, memory).unwrap_or(0);
        for address in (first..=first.max(end.saturating_sub(1))).step_by(LINE_BYTES as usize) {
            let physical = memory.translate(frame, address & !(LINE_BYTES - 1))?.physical;
            if let Some((_, line)) = self.locate(physical) {
                operation(&self.soc, BusAddress(line), bytes);
            }
            // The guest then runs the loop's last round.
            *frame.register(access.register).ok_or_else(unknown)? = address;
        }
        Ok(())
    }

    /// The model's memory that holds `physical`, and the bus address.
    fn locate(&self, physical: u64) -> Option<(&Range<u32>, u32)> {
        let address = bus_address(physical)?;
        Some((self.memories.iter().find(|whole| whole.contains(&address))?, address))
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
