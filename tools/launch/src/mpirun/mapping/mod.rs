//! Mapping: which host runs each rank (Open MPI's ras and rmaps).
//!
//! `policy.rs` interprets `--map-by` and the other options of `options.rs`. `pool.rs` collects the
//! hosts and their slots from Slurm, hostfiles and `-host`, each of which `selection.rs` resolves.
//! [`Map::new`] places the ranks that a rankfile names, and `mapper.rs` the rest. Last,
//! `gateways.rs` adds the job's gateways. Binding to cores is left to the agents.

mod display;
pub mod gateways;
pub mod groups;
mod hardware;
mod mapper;
mod options;
mod policy;
mod pool;
pub mod rankfile;
mod selection;
pub mod slurm;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::{CommandLine, JobConfig};
use crate::binding::Pin;
pub use display::display;
use hardware::Hardware;
use mapper::Mapper;
pub use options::PlacementOptions;
use policy::MapBy;
pub use policy::Policy;
pub use pool::Host;
use pool::Pool;

/// Far more than the largest cluster runs. It turns a mistyped `-np` into an error message.
const MOST_RANKS: u64 = 1 << 20;

/// The result of mapping.
pub struct Map {
    pub hosts: Vec<Host>,
    /// By rank.
    pub places: Vec<Place>,
}

/// Where one rank runs.
pub struct Place {
    /// An index into [`Map::hosts`].
    pub host: usize,
    /// An index into the command line's programs.
    pub program: usize,
    /// The cores that a rankfile or `--slot-list` gives it.
    pub pin: Option<Pin>,
}

impl Map {
    /// Maps every rank. A spawned job starts from the hosts that it has `inherited`.
    pub fn new(config: &JobConfig, inherited: Vec<Host>, policy: &Policy) -> Result<Self> {
        let CommandLine { job, programs, .. } = &config.line;
        let mut pool = Pool::new(config, inherited, policy)?;
        let rankfile = job.placement.rankfile.as_deref().map(rankfile::read).transpose()?;
        let mut pinned = BTreeMap::new();
        for (rank, entry) in rankfile.into_iter().flatten() {
            let host = pool.find(&entry.host).context(entry.place)?;
            pinned.insert(rank as usize, (host, entry.pin));
        }
        let hardware = policy.binding.per_unit.map(|_| Hardware::new(config)).transpose()?;

        let (mut places, mut used, mut lines_taken) = (Vec::new(), Vec::new(), 0);
        // A `+e` may add hosts, so each program catches up with the pool.
        let catch_up = |hosts: &mut [Host], used: &mut Vec<u32>| {
            for host in &mut hosts[used.len()..] {
                used.push(host.taken);
                if let Some(hardware) = &hardware {
                    let units = hardware.count_units(host, &policy.binding);
                    host.units = units.with_context(|| format!("on {}", host.name))?;
                }
            }
            anyhow::Ok(())
        };
        catch_up(&mut pool.hosts, &mut used)?;
        for (program, options) in programs.iter().enumerate() {
            let all_choices = pool.choices(program, &used)?;
            catch_up(&mut pool.hosts, &mut used)?;
            let default = if pool.is_uncounted { MapBy::Evenly } else { MapBy::BySlot };
            let map_by = policy.map_by.unwrap_or(default);
            let shares_lines = map_by == MapBy::Sequential && pool.is_shared(program);
            let choices = &all_choices[if shares_lines { lines_taken } else { 0 }..];
            let mut mapper = Mapper { hosts: &pool.hosts, used: &mut used, map_by, policy };

            let count = match (options.count(), pinned.last_key_value()) {
                (Some(count), _) => count.get().into(),
                (None, Some((&last, _))) => (last as u64 + 1).saturating_sub(places.len() as u64),
                (None, None) => mapper.default_count(choices),
            };
            ensure!(count > 0, "no slot is left for {}; give it -np", options.words[0].display());
            ensure!(
                count + places.len() as u64 <= MOST_RANKS,
                "a job has at most {MOST_RANKS} ranks"
            );

            let ranks = places.len()..places.len() + count as usize;
            let mut unpinned = ranks.len();
            for (rank, &(host, _)) in pinned.range(ranks.clone()) {
                mapper.charge(host).with_context(|| format!("cannot place rank {rank}"))?;
                unpinned -= 1;
            }
            let mut mapped = mapper.assign(unpinned, choices)?.into_iter();
            lines_taken += if shares_lines { unpinned } else { 0 };
            let first = ranks.start;
            places.extend(ranks.filter_map(|rank| {
                let (host, pin) =
                    pinned.get(&rank).cloned().or_else(|| Some((mapped.next()?, None)))?;
                Some(Place { host, program, pin: pin.or_else(|| policy.pin.clone()) })
            }));
            if let Some(prefix) = &options.prefix {
                for place in &places[first..] {
                    pool.hosts[place.host].set_prefix(prefix)?;
                }
            }
        }
        let (reader, size) = (job.io.stdin.rank().unwrap_or(0), places.len());
        ensure!((reader as usize) < size, "--stdin {reader}: the job's last rank is {}", size - 1);
        Ok(Self { hosts: pool.hosts, places })
    }

    pub fn host_of_each_rank(&self) -> Vec<&str> {
        self.places.iter().map(|place| &*self.hosts[place.host].name).collect()
    }

    /// The hosts that have ranks, each with those ranks.
    pub fn by_host(&self) -> Vec<(&Host, Vec<u32>)> {
        let mut hosts: Vec<_> = self.hosts.iter().map(|host| (host, Vec::new())).collect();
        for (place, rank) in self.places.iter().zip(0..) {
            hosts[place.host].1.push(rank);
        }
        hosts.retain(|(_, ranks)| !ranks.is_empty());
        hosts
    }
}
