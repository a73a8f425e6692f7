//! Where a rank listens, and the paths from one rank to another.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use super::Subnet;

/// One listening socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub subnet: Subnet,
    pub port: u16,
}

impl Endpoint {
    /// Its address, the bits of its subnet, and its port.
    const BYTES: usize = 7;

    fn socket(self) -> SocketAddrV4 {
        SocketAddrV4::new(self.subnet.address, self.port)
    }

    fn is_loopback(&self) -> bool {
        self.subnet.address.is_loopback()
    }
}

/// What a rank publishes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Equal for ranks that share a loopback interface.
    pub stack: Stack,
    pub endpoints: Vec<Endpoint>,
}

/// A running kernel, and a network namespace in it.
pub type Stack = [u8; 24];

pub fn this_stack() -> io::Result<Stack> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).map_err(io::Error::other)?;
    // A kernel built without namespaces has just the one.
    let namespace = fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino());
    let mut stack = Stack::default();
    stack[..16].copy_from_slice(&boot.to_le_bytes());
    stack[16..].copy_from_slice(&namespace.to_le_bytes());
    Ok(stack)
}

/// A way to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// `None` leaves the choice to the routing table.
    pub from: Option<Ipv4Addr>,
    pub to: SocketAddrV4,
}

/// The ways from one rank to another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Paths {
    /// Within a subnet. No two share an interface, so each adds bandwidth.
    pub direct: Vec<Path>,
    /// Through a router, if there is one. Tried only when no direct path works.
    pub routed: Vec<Path>,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.stack.to_vec();
        for Endpoint { subnet, port } in &self.endpoints {
            bytes.extend(subnet.address.octets());
            bytes.push(subnet.bits);
            bytes.extend(port.to_be_bytes());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&stack, rest) = bytes.split_first_chunk()?;
        let (endpoints, []) = rest.as_chunks::<{ Endpoint::BYTES }>() else { return None };
        let endpoint = |&[a, b, c, d, bits, high, low]: &[u8; Endpoint::BYTES]| Endpoint {
            subnet: Subnet { address: Ipv4Addr::new(a, b, c, d), bits },
            port: u16::from_be_bytes([high, low]),
        };
        Some(Self { stack, endpoints: endpoints.iter().map(endpoint).collect() })
    }

    /// Whether each can call the other. The answer is the same at both ends.
    pub fn reaches(&self, other: &Self) -> bool {
        self.paths_to(other) != Paths::default() && other.paths_to(self) != Paths::default()
    }

    pub fn paths_to(&self, other: &Self) -> Paths {
        let routed = |endpoint: &Endpoint| Path { from: None, to: endpoint.socket() };
        if self.stack == other.stack {
            let direct = other.endpoints.iter().find(|it| it.is_loopback()).map(routed);
            return Paths { direct: direct.into_iter().collect(), routed: Vec::new() };
        }
        // An address that both have, as with a container bridge, leads back here.
        let leads_away = |theirs: &&Endpoint| {
            !theirs.is_loopback()
                && self.endpoints.iter().all(|it| it.subnet.address != theirs.subnet.address)
        };
        let mut unused: Vec<Subnet> = self.endpoints.iter().map(|it| it.subnet).collect();
        let mut paths = Paths::default();
        for theirs in other.endpoints.iter().filter(leads_away) {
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
        let endpoints = [Subnet::LOOPBACK]
            .into_iter()
            .chain(subnets)
            .map(|subnet| Endpoint { subnet, port: 7 });
        Address { stack: [stack; 24], endpoints: endpoints.collect() }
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
        let bytes = address.encode();
        assert_eq!(bytes[24..], [127, 0, 0, 1, 8, 0, 7, 10, 0, 1, 1, 24, 0, 7]);
        assert_eq!(Address::decode(&bytes), Some(address));
        assert_eq!(Address::decode(&bytes[..bytes.len() - 1]), None);
    }
}
