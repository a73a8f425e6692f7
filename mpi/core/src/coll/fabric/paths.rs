//! What a fragment costs on each path between two hosts.

use smallvec::SmallVec;

use super::Wiring;
use crate::costs::{Costs, LinkCosts};

/// In picoseconds.
pub(super) type Time = u64;

pub(super) fn nanos(count: u32) -> Time {
    Time::from(count) * 1000
}

/// The time for `bytes` at a `rate` in MB/s.
pub(super) fn at_rate(bytes: usize, rate: u32) -> Time {
    (bytes as Time).saturating_mul(1_000_000) / Time::from(rate)
}

/// One way from a host to another, or within one.
pub(super) struct Path {
    medium: Medium,
    /// The links that it crosses. After the network's come two for each host: its Ethernet, out and in.
    pub links: SmallVec<[u32; 8]>,
    /// Its share of a striped message, in proportion to the pair's other paths'.
    pub bandwidth: u32,
}

enum Medium {
    SharedMemory,
    Tcp,
    Hyperlink(LinkCosts),
    Srio(LinkCosts),
}

/// A fragment's times, apart from those on the links.
pub(super) struct FragmentTimes {
    /// The work of the sender's core, and of the receiver's.
    pub send: Time,
    pub receive: Time,
    /// From the end of the last link until the receiver can see it.
    pub latency: Time,
}

impl Wiring {
    /// How many links a [`Path`] can name.
    pub(super) fn link_count(&self) -> usize {
        self.fabric.network.links.len() + 2 * self.hosts.len()
    }

    /// The paths between two of the hosts, the widest first. There is at least one.
    pub(super) fn paths(&self, from: usize, to: usize) -> SmallVec<[Path; 1]> {
        let (network, costs) = (self.fabric.network, self.fabric.costs);
        let mut paths = SmallVec::<[Path; 1]>::new();
        for rail in network.rails(self.hosts[from], self.hosts[to]) {
            let links: SmallVec<_> = rail.links().map(|link| link as u32).collect();
            let first = &network.links[links[0] as usize];
            let medium = if first.is_hyperlink { Medium::Hyperlink } else { Medium::Srio };
            let place = paths.partition_point(|it| it.bandwidth >= rail.bandwidth);
            let medium = medium(costs.of_link(first));
            paths.insert(place, Path { medium, links, bandwidth: rail.bandwidth });
        }
        if paths.is_empty() {
            let ports = [2 * from, 2 * to + 1].map(|it| (network.links.len() + it) as u32);
            paths.push(match from == to {
                true => Path { medium: Medium::SharedMemory, links: SmallVec::new(), bandwidth: 1 },
                false => Path { medium: Medium::Tcp, links: ports[..].into(), bandwidth: 1 },
            });
        }
        paths
    }
}

impl Path {
    /// The longest message that is sent eagerly and the longest fragment, by the BTL's defaults.
    pub fn limits(&self) -> [usize; 2] {
        match self.medium {
            Medium::SharedMemory => [32 << 10, 16 << 10],
            Medium::Tcp => [64 << 10; 2],
            Medium::Hyperlink(_) | Medium::Srio(_) => [16 << 10, 32 << 10],
        }
    }

    /// How many of a message's `bytes` are sent before its CTS.
    pub fn eager_bytes(&self, bytes: usize) -> usize {
        match self.medium {
            Medium::Hyperlink(_) | Medium::Srio(_) if bytes >= crate::pml::LEAST_BOUNCED => 0,
            _ => bytes.min(self.limits()[0]),
        }
    }

    /// For how long `bytes`, with their headers, occupy each link, and how much later they start on
    /// each than on the last.
    pub fn link_times(&self, costs: &Costs, bytes: u32) -> [Time; 2] {
        match self.medium {
            Medium::SharedMemory => [0; 2],
            Medium::Tcp => [at_rate(bytes as usize, costs.tcp_rate); 2],
            Medium::Hyperlink(link) | Medium::Srio(link) => [
                link.wire_ps(bytes),
                link.wire_ps(bytes.min(link.packet_bytes)) + nanos(link.hop_ns),
            ],
        }
    }

    /// The other times of a fragment with `bytes` of data.
    pub fn times(&self, costs: &Costs, bytes: usize) -> FragmentTimes {
        let mut passes = at_rate(bytes, costs.copy_rate);
        let (setup, mut latency) = match self.medium {
            Medium::SharedMemory => (0, nanos(costs.sm_latency_ns)),
            Medium::Tcp => (0, nanos(costs.tcp_latency_ns)),
            Medium::Hyperlink(link) | Medium::Srio(link) => {
                passes = at_rate(bytes, costs.summed_copy_rate());
                (nanos(link.setup_ns), nanos(link.latency_ns))
            }
        };
        if let Medium::Srio(link) = self.medium {
            let first = (bytes as u32).saturating_add(costs.header_bytes).min(link.packet_bytes);
            latency += at_rate(first as usize, costs.srio_first_packet_rate);
        }
        let (send, receive) =
            (nanos(costs.send_ns) + setup + passes, nanos(costs.receive_ns) + passes);
        FragmentTimes { send, receive, latency }
    }

    /// From the start of a fragment's send to the end of its receive, if nothing is in its way.
    pub fn idle_time(&self, costs: &Costs, bytes: usize) -> Time {
        let FragmentTimes { send, receive, latency } = self.times(costs, bytes);
        let [wire, hop] = self.link_times(costs, (bytes as u32).saturating_add(costs.header_bytes));
        send + wire + hop * self.links.len().saturating_sub(1) as Time + latency + receive
    }
}
