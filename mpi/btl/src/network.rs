//! The links between a job's nodes, and the routes that its messages take over them.

use alloc::vec::Vec;
use core::iter::successors;
use core::ops::RangeInclusive;

use crate::Peer;

/// The graph of a job's fabric, as its BTLs really use it. All ranks on the fabric hold the same.
///
/// A *device* is a node or a switch, and a *host* is a node that runs ranks of the job. Hosts and
/// links are numbered by their places here. Routes are kept as the hardware keeps them, in
/// forwarding tables, and are followed on demand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// Each direction of each cable.
    pub links: Vec<Link>,
    /// The hosts, in the order of their devices.
    pub hosts: Vec<Host>,
    /// The host of each rank of the job, or `None` for a rank that is not on this fabric.
    pub placement: Vec<Option<u16>>,
    /// By device: the link by which packets in transit leave, for each range of addresses.
    pub tables: Vec<Vec<(RangeInclusive<u16>, u16)>>,
}

/// One direction of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The device that sends. Nodes are numbered as in the topology, and switches after them.
    pub from: u16,
    /// The port there.
    pub port: u8,
    /// The device that receives.
    pub to: u16,
    /// Whether it is Hyperlink, and not SRIO.
    pub is_hyperlink: bool,
    /// In bytes a microsecond, after line coding.
    pub rate: u32,
}

/// A node that runs ranks, and how it sends to the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// Its number as a device.
    pub device: u16,
    /// The address by which the tables know it.
    pub address: u16,
    /// The links on which its forwarded rails can start.
    pub exits: Vec<u16>,
    /// By host: the place in `exits` of the forwarded rail's first link, or out of range if there
    /// is no such rail.
    pub first_exits: Vec<u8>,
    /// Its other rails: Hyperlink's, and SRIO's over parallel cables or switches.
    pub fixed_rails: Vec<FixedRail>,
    /// Whether a long message uses all the rails to its peer, or only the one of most bandwidth.
    pub stripes: bool,
}

/// A rail that starts on a given link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedRail {
    /// The host at its end.
    pub to: u16,
    /// As for [`Rail::bandwidth`].
    pub bandwidth: u32,
    /// The link that leaves the sender.
    pub first: u16,
    /// The link that leaves the relay. With no relay, the tables lead the rest of the way.
    pub second: Option<u16>,
}

/// One physical path between two hosts.
#[derive(Clone, Copy, Debug)]
pub struct Rail<'a> {
    /// Nominal, in bytes a microsecond. A long message is divided among rails in this proportion.
    pub bandwidth: u32,
    network: &'a Network,
    to: &'a Host,
    first: u16,
    second: Option<u16>,
}

impl Network {
    /// The host of `peer`. `None` if it is not on the fabric, or is of another job.
    pub fn host_of(&self, peer: Peer) -> Option<usize> {
        self.placement.get(peer.index()).copied().flatten().map(usize::from)
    }

    /// The rails that a long message takes between two hosts. There are none from a host to itself,
    /// or if the pair needs tcp or a gateway.
    pub fn rails(&self, from: usize, to: usize) -> impl Iterator<Item = Rail<'_>> + Clone {
        let (own, far) = (&self.hosts[from], &self.hosts[to]);
        let rail = move |bandwidth, first, second| Rail {
            bandwidth,
            network: self,
            to: far,
            first,
            second,
        };
        let fixed = own.fixed_rails.iter().filter(move |it| usize::from(it.to) == to);
        let exit = own.first_exits.get(to).and_then(|&exit| own.exits.get(usize::from(exit)));
        let forwarded = exit.map(|&link| rail(self.links[usize::from(link)].rate, link, None));
        let all = fixed.map(move |it| rail(it.bandwidth, it.first, it.second)).chain(forwarded);
        let (least, count) = match own.stripes {
            true => (0, usize::MAX),
            false => (all.clone().map(|it| it.bandwidth).max().unwrap_or(0), 1),
        };
        all.filter(move |it| it.bandwidth >= least).take(count)
    }

    /// Each link that a long message crosses between two hosts, with the fraction of it that does.
    pub fn shares(&self, from: usize, to: usize) -> impl Iterator<Item = (usize, f32)> {
        let rails = self.rails(from, to);
        let total: u32 = rails.clone().map(|it| it.bandwidth).sum();
        rails.flat_map(move |rail| {
            rail.links().map(move |link| (link, rail.bandwidth as f32 / total as f32))
        })
    }
}

impl<'a> Rail<'a> {
    /// The links that it crosses, in order.
    pub fn links(self) -> impl Iterator<Item = usize> + use<'a> {
        let Self { network, to, first, second, .. } = self;
        let next = move |&link: &u16| {
            let here = network.links[usize::from(link)].to;
            if here == to.device {
                return None;
            }
            second.or_else(|| {
                let table = network.tables.get(usize::from(here))?;
                table.iter().find(|(range, _)| range.contains(&to.address)).map(|entry| entry.1)
            })
        };
        successors(Some(first), next).map(usize::from)
    }
}
