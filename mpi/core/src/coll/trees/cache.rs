//! A rank's cache of overlays and packings, which all its communicators share.

use alloc::sync::Arc;
use alloc::vec::Vec;

use k2mpi_btl::network::Network;

use super::overlay::Overlay;
use super::{Demand, HostMap, Packing};

/// The memory that the cache may take. It holds the broadcast trees of every root in a chassis.
const CAPACITY: usize = 2 << 20;

/// So many of the latest entries stay whatever their size, or a large job would pack for each call.
const LEAST_ENTRIES: usize = 8;

/// What has been worked out for one [`Network`], the least recently used first.
#[derive(Debug, Default)]
pub struct PackingCache(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    hosts: Arc<[usize]>,
    value: Value,
}

#[derive(Debug)]
enum Value {
    Overlay(Option<Overlay>),
    Packing(Demand, Arc<Packing>),
}

impl PackingCache {
    /// The trees for `demand`, which are packed now unless they are cached. `None` if the fabric
    /// does not join all the hosts.
    pub fn get(
        &mut self,
        network: &Network,
        map: &HostMap,
        demand: &Demand,
    ) -> Option<Arc<Packing>> {
        let is_wanted = |it: &Value| matches!(it, Value::Packing(known, _) if known == demand);
        if let Some(Value::Packing(_, packing)) = self.find(map, is_wanted) {
            return Some(packing.clone());
        }
        if self.find(map, |it| matches!(it, Value::Overlay(_))).is_none() {
            self.add(map, Value::Overlay(Overlay::new(network, &map.hosts)));
        }
        let Value::Overlay(Some(overlay)) = &self.0.last()?.value else { return None };
        let packing = Arc::new(Packing::new(overlay, demand));
        self.add(map, Value::Packing(demand.clone(), packing.clone()));
        Some(packing)
    }

    /// Finds an entry for the hosts of `map`, and makes it the last.
    fn find(&mut self, map: &HostMap, is_wanted: impl Fn(&Value) -> bool) -> Option<&Value> {
        let index = self.0.iter().rposition(|it| is_wanted(&it.value) && it.hosts == map.hosts)?;
        self.0[index..].rotate_left(1);
        self.0.last().map(|entry| &entry.value)
    }

    fn add(&mut self, map: &HostMap, value: Value) {
        self.0.push(Entry { hosts: map.hosts.clone(), value });
        let mut bytes: usize = self.0.iter().map(Entry::bytes).sum();
        while bytes > CAPACITY && self.0.len() > LEAST_ENTRIES {
            bytes -= self.0.remove(0).bytes();
        }
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        let value = match &self.value {
            Value::Overlay(overlay) => overlay.as_ref().map_or(0, Overlay::bytes),
            Value::Packing(demand, packing) => size_of_val(&demand.roots[..]) + packing.bytes(),
        };
        size_of::<Self>() + size_of_val(&*self.hosts) + value
    }
}
