//! Start-up: ranks swap cards, and each pair settles on the best transport that joins it.

mod guests;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::{Btl, BtlAttr, Peer};

use crate::{Config, Error, Result, Runtime, ensure, error};
use guests::Guests;
pub(crate) use guests::{Name, Ties};

/// The version of the card, of the engine's packets and of the links' checksums.
const PROTOCOL_VERSION: u32 = 3;

/// How this rank reaches a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The transport in use.
    pub btl: &'static str,
    /// What it offers.
    pub reach: BtlAttr,
    /// A nominal time for a short message on it.
    pub distance: Duration,
    /// The slower transports that also reach the peer.
    pub others: Vec<&'static str>,
    pub(crate) index: usize,
    /// How much the peer will hold of this rank's unexpected messages.
    pub(crate) budget: u32,
}

/// The route to each peer, and the node that it is on.
#[derive(Debug)]
pub(crate) struct Routes {
    me: Peer,
    peers: Vec<(String, Option<Route>)>,
    modules: Vec<u32>,
    offered: Vec<&'static str>,
    budget: u32,
    job: u64,
    guests: Guests,
}

impl Routes {
    /// Meets the job's ranks, and connects `btls` to them. Those that serve no peer are dropped.
    pub fn connect(
        runtime: &dyn Runtime,
        btls: &mut Vec<Box<dyn Btl>>,
        config: &Config,
    ) -> Result<Self> {
        let identity = runtime.identity();
        let budget = config.budget_for_each_of(identity.size);
        let offered: Vec<_> = btls.iter().map(|btl| btl.name()).collect();
        let addresses: Vec<_> = btls.iter().map(|btl| btl.address()).collect();
        let addresses = offered.iter().copied().zip(addresses.iter().map(Vec::as_slice)).collect();
        let card = Card { node: &identity.node, module: identity.module, budget, addresses };
        let cards = runtime.exchange(&card.encode())?;
        ensure!(cards.len() == identity.size as usize, Intern, "the launcher lost some ranks");

        let mut peers = Vec::with_capacity(cards.len());
        let mut modules = Vec::with_capacity(cards.len());
        for (peer, card) in (0..).map(Peer).zip(&cards) {
            let alien = || error!(Other, "rank {} runs another version of k2mpi", peer.0);
            let card = Card::decode(card).ok_or_else(alien)?;
            modules.push(card.module);
            peers.push((card.node.into(), connect(btls, peer, &card)?));
        }
        let (job, guests) = (runtime.dpm().map_or(0, |it| it.job_id()), Guests::default());
        let mut routes =
            Self { me: Peer(identity.rank), peers, modules, offered, budget, job, guests };
        routes.drop_unused(btls);
        Ok(routes)
    }

    fn drop_unused(&mut self, btls: &mut Vec<Box<dyn Btl>>) {
        for index in (0..btls.len()).rev() {
            if self.iter().flatten().all(|route| route.index != index) {
                btls.remove(index);
                let routes = self.peers.iter_mut().filter_map(|(_, route)| route.as_mut());
                routes.filter(|route| route.index > index).for_each(|route| route.index -= 1);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<&Route>> {
        self.peers.iter().map(|(_, route)| route.as_ref())
    }

    pub fn route(&self, peer: Peer) -> Option<&Route> {
        self.entry(peer)?.1.as_ref()
    }

    pub fn node(&self, peer: Peer) -> &str {
        &self.entry(peer).expect("groups hold only known peers").0
    }

    fn entry(&self, peer: Peer) -> Option<&(String, Option<Route>)> {
        self.peers.get(peer.index()).or_else(|| Some(&self.guest(peer)?.entry))
    }

    pub fn module(&self, peer: Peer) -> u32 {
        self.guest(peer).map_or_else(|| self.modules[peer.index()], |guest| guest.module)
    }

    /// How much this rank holds of each peer's unexpected messages.
    pub fn budget(&self) -> u32 {
        self.budget
    }

    #[cold]
    pub fn unreachable(&self, peer: Peer) -> Error {
        error!(
            Other,
            "rank {} on {} is unreachable from rank {} on {}: none of the transports in use ({}) \
             joins them",
            self.name(peer).rank,
            self.node(peer),
            self.me.0,
            self.node(self.me),
            self.offered.join(", "),
        )
    }
}

/// Connects the BTL of least latency. Ties go by name, so that both ends choose alike.
fn connect(btls: &mut [Box<dyn Btl>], peer: Peer, card: &Card<'_>) -> Result<Option<Route>> {
    let offers: Vec<_> = (btls.iter().enumerate())
        .filter_map(|(index, btl)| {
            let &(_, address) = card.addresses.iter().find(|(name, _)| *name == btl.name())?;
            Some((btl.reach(address)?, btl.name(), index, address))
        })
        .collect();
    let best = offers.iter().min_by_key(|&&(reach, name, ..)| (reach.latency, name));
    let Some(&(reach, chosen, index, address)) = best else { return Ok(detour(btls, peer, card)) };
    btls[index].connect(peer, address)?;
    let btl = btls[index].name_towards(peer);
    let others = offers.iter().map(|&(_, name, ..)| name).filter(|&name| name != chosen).collect();
    let distance = btls[index].distance(address).unwrap_or(reach.latency);
    Ok(Some(Route { btl, reach, distance, others, index, budget: card.budget }))
}

fn detour(btls: &mut [Box<dyn Btl>], peer: Peer, card: &Card<'_>) -> Option<Route> {
    let (index, reach) = (0..btls.len()).find_map(|it| Some((it, btls[it].detour(peer)?)))?;
    let (btl, distance) = (btls[index].name_towards(peer), reach.latency);
    Some(Route { btl, reach, distance, others: Vec::new(), index, budget: card.budget })
}

/// What a rank tells the others. On the wire: the version, the budget, the module, then counted strings.
#[derive(Debug, PartialEq, Eq)]
struct Card<'a> {
    node: &'a str,
    module: u32,
    budget: u32,
    addresses: Vec<(&'a str, &'a [u8])>,
}

impl<'a> Card<'a> {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = [PROTOCOL_VERSION, self.budget, self.module].map(u32::to_le_bytes).concat();
        let pairs = self.addresses.iter().flat_map(|&(name, address)| [name.as_bytes(), address]);
        for string in [self.node.as_bytes()].into_iter().chain(pairs) {
            bytes.extend((string.len() as u32).to_le_bytes());
            bytes.extend(string);
        }
        bytes
    }

    fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        fn word(bytes: &mut &[u8]) -> Option<u32> {
            Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))
        }
        fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
            let len = word(bytes)? as usize;
            bytes.split_off(..len)
        }
        word(&mut bytes).filter(|&version| version == PROTOCOL_VERSION)?;
        let (budget, module) = (word(&mut bytes)?, word(&mut bytes)?);
        let node = str::from_utf8(string(&mut bytes)?).ok()?;
        let mut addresses = Vec::new();
        while !bytes.is_empty() {
            addresses.push((str::from_utf8(string(&mut bytes)?).ok()?, string(&mut bytes)?));
        }
        Some(Self { node, module, budget, addresses })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_read_back_unless_cut_off_or_of_another_version() {
        let card =
            Card { node: "c1n1", module: 3, budget: 7, addresses: [("sm", &b"slot"[..])].into() };
        let mut bytes = card.encode();
        assert_eq!(Card::decode(&bytes), Some(card));
        assert_eq!(Card::decode(&bytes[..bytes.len() - 1]), None);
        bytes[0] += 1;
        assert_eq!(Card::decode(&bytes), None);
    }
}
