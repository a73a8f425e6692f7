//! A rank's address in the modex, and the choice of network paths from one rank to another.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Subnet;

/// One listening socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenAddr {
    pub subnet: Subnet,
    #[serde(with = "postcard::fixint::be")]
    pub port: u16,
}

impl ListenAddr {
    fn socket(self) -> SocketAddrV4 {
        SocketAddrV4::new(self.subnet.address, self.port)
    }

    fn is_loopback(&self) -> bool {
        self.subnet.address.is_loopback()
    }
}

/// Where a rank listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Equal for ranks that share a loopback interface.
    pub stack: NetworkStack,
    pub listeners: Vec<ListenAddr>,
}

/// A kernel's boot ID, and the inode of a network namespace.
pub type NetworkStack = (u128, u64);

pub fn this_stack() -> io::Result<NetworkStack> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).map_err(io::Error::other)?;
    // A kernel built without namespaces has just the one.
    let namespace = fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino());
    Ok((boot, namespace))
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("addresses are plain data")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    postcard::take_from_bytes(bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|it| it.0)
}

/// A pair of addresses to connect between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// `None` leaves the choice to the routing table.
    pub from: Option<Ipv4Addr>,
    pub to: SocketAddrV4,
}

/// The paths from one rank to another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Paths {
    /// Within a subnet. No two share an interface, so each adds bandwidth.
    pub direct: Vec<Path>,
    /// Through a router, if there is one. Tried only when no direct path works.
    pub routed: Vec<Path>,
}

impl Address {
    /// Whether each rank can connect to the other. The answer is the same at both ends.
    pub fn reaches(&self, other: &Self) -> bool {
        self.paths_to(other) != Paths::default() && other.paths_to(self) != Paths::default()
    }

    pub fn paths_to(&self, other: &Self) -> Paths {
        let routed = |listener: &ListenAddr| Path { from: None, to: listener.socket() };
        if self.stack == other.stack {
            let direct = other.listeners.iter().find(|it| it.is_loopback()).map(routed);
            return Paths { direct: direct.into_iter().collect(), routed: Vec::new() };
        }
        // An address that both have, as with a container bridge, leads back here.
        let leads_away = |theirs: &&ListenAddr| {
            !theirs.is_loopback()
                && self.listeners.iter().all(|it| it.subnet.address != theirs.subnet.address)
        };
        let mut unused: Vec<Subnet> = self.listeners.iter().map(|it| it.subnet).collect();
        let mut paths = Paths::default();
        for theirs in other.listeners.iter().filter(leads_away) {
            match unused.iter().position(|ours| ours.contains(theirs.subnet.address)) {
                Some(ours) => paths
                    .direct
                    .push(Path { from: Some(unused.remove(ours).address), to: theirs.socket() }),
                None => paths.routed.push(routed(theirs)),
            }
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(stack: u8, subnets: &[[u8; 4]]) -> Address {
        let subnets = subnets.iter().map(|&octets| Subnet { address: octets.into(), bits: 24 });
        let listeners = [Subnet::LOOPBACK]
            .into_iter()
            .chain(subnets)
            .map(|subnet| ListenAddr { subnet, port: 7 });
        Address { stack: (stack.into(), 0), listeners: listeners.collect() }
    }

    fn targets(paths: &[Path]) -> Vec<[u8; 4]> {
        paths.iter().map(|path| path.to.ip().octets()).collect()
    }

    #[test]
    fn each_shared_subnet_is_a_path_and_the_rest_are_a_last_resort() {
        let bridge = [172, 17, 0, 1];
        let a = host(1, &[bridge, [10, 0, 1, 1], [10, 0, 2, 1]]);
        let b = host(2, &[bridge, [10, 0, 3, 2], [10, 0, 2, 2], [10, 0, 1, 2]]);
        let paths = a.paths_to(&b);
        assert_eq!(targets(&paths.direct), [[10, 0, 2, 2], [10, 0, 1, 2]]);
        assert_eq!(paths.direct[0].from, Some([10, 0, 2, 1].into()));
        assert_eq!(targets(&paths.routed), [[10, 0, 3, 2]]);
    }

    #[test]
    fn loopback_joins_only_ranks_that_share_it() {
        assert_eq!(
            targets(&host(1, &[]).paths_to(&host(1, &[[10, 0, 1, 1]])).direct),
            [[127, 0, 0, 1]]
        );
        assert!(!host(1, &[]).reaches(&host(2, &[[10, 0, 1, 2]])));
        assert!(!host(2, &[[10, 0, 1, 2]]).reaches(&host(1, &[])));
    }

    #[test]
    fn an_address_is_read_back_unless_cut_off() {
        let address = host(1, &[[10, 0, 1, 1]]);
        let bytes = encode(&address);
        assert_eq!(bytes[2..], [2, 127, 0, 0, 1, 8, 0, 7, 10, 0, 1, 1, 24, 0, 7]);
        assert_eq!(decode(&bytes), Some(address));
        assert_eq!(decode::<Address>(&bytes[..bytes.len() - 1]), None);
    }
}
