//! A record of every change to a forwarding table. A test replays it to check each mixture of
//! tables that was live, since the model itself cannot show a deadlock.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use zerocopy::FromZeros;

use super::PF_16B_CNTL;
use super::network::entry;
use crate::machine::Machine;
use crate::{Device, Error};

/// The most changes that are recorded.
const CAPACITY: usize = 1 << 16;

/// In place of an ID: the switch has lost all its routes.
const EVERY_ID: u32 = u32::MAX;

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Record {
    position: u32,
    /// A node's PF_CNTL registers. For a switch, an ID and its new port.
    words: [u32; 16],
}

#[derive(FromZeros)]
#[repr(C)]
pub struct History {
    /// How many changes there have been, recorded or not.
    count: u64,
    records: [Record; CAPACITY],
}

/// The whole forwarding table of a device, just after a change to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableChange {
    /// The node or switch.
    pub device: Device,
    /// Ranges of IDs, and the port by which each leaves.
    pub entries: Vec<(RangeInclusive<u16>, u8)>,
}

impl Machine<'_> {
    fn record(&mut self, device: Device, words: [u32; 16]) {
        let record = Record { position: self.position(device) as u32, words };
        if let Some(free) = self.history.records.get_mut(self.history.count as usize) {
            *free = record;
        }
        self.history.count += 1;
    }

    pub fn record_node_table(&mut self, node: usize) {
        let srio = &self.nodes[node].srio;
        let words = std::array::from_fn(|n| srio.register(PF_16B_CNTL + 4 * n as u32));
        self.record(Device::Node(node), words);
    }

    /// Records a switch's new port for an ID, or with `None` that it has no routes.
    pub(super) fn record_switch_route(&mut self, switch: usize, route: Option<(u16, u8)>) {
        let mut words = [0; 16];
        [words[0], words[1]] = route.map_or([EVERY_ID, 0], |(id, port)| [id.into(), port.into()]);
        self.record(Device::Switch(switch), words);
    }

    pub fn table_changes(&self, has_wide_ids: bool) -> Result<Vec<TableChange>, Error> {
        let count = usize::try_from(self.history.count).unwrap_or(usize::MAX);
        let records = self.history.records.get(..count).ok_or(Error::HistoryFull(CAPACITY))?;
        let mut tables = vec![Vec::new(); self.failures.len()];
        let mut routes = vec![BTreeMap::new(); self.switches.len()];
        let mut changes = Vec::new();
        for &Record { position, words } in records {
            let device = self.device_at(position as usize);
            let entries = match device {
                Device::Node(_) => node_entries(words, has_wide_ids),
                Device::Switch(switch) => switch_entries(&mut routes[switch], words),
                Device::Endpoint(_) => unreachable!("an endpoint has no table"),
            };
            if entries != tables[position as usize] {
                tables[position as usize].clone_from(&entries);
                changes.push(TableChange { device, entries });
            }
        }
        Ok(changes)
    }
}

fn node_entries(words: [u32; 16], has_wide_ids: bool) -> Vec<(RangeInclusive<u16>, u8)> {
    // An entry that has its reset values matches only this ID, which no device has.
    let unused = if has_wide_ids { 0xFFFF } else { 0xFF };
    let entries = words.chunks(2).map(|pair| entry(pair[0], pair[1], has_wide_ids));
    entries.filter(|(ids, _)| !ids.is_empty() && *ids.start() != unused).collect()
}

/// Applies a record to a switch's `routes`, and lists them.
fn switch_entries(
    routes: &mut BTreeMap<u16, u8>,
    [id, port, ..]: [u32; 16],
) -> Vec<(RangeInclusive<u16>, u8)> {
    match (id, port as u8) {
        (EVERY_ID, _) => routes.clear(),
        (id, super::switch::NO_PORT) => _ = routes.remove(&(id as u16)),
        (id, port) => _ = routes.insert(id as u16, port),
    }
    routes.iter().map(|(&id, &port)| (id..=id, port)).collect()
}
