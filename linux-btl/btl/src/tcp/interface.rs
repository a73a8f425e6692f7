//! The choice of network interfaces (`btl_tcp_if_include` and `btl_tcp_if_exclude`).

use std::io;
use std::net::Ipv4Addr;
use std::str::FromStr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

/// An IPv4 address, and how many of its bits name its subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Subnet {
    pub(super) address: Ipv4Addr,
    pub(super) bits: u8,
}

impl Subnet {
    pub(super) const LOOPBACK: Self = Self { address: Ipv4Addr::LOCALHOST, bits: 8 };

    pub(super) fn contains(self, other: Ipv4Addr) -> bool {
        (self.address.to_bits() ^ other.to_bits()).leading_zeros() >= self.bits.into()
    }
}

/// Selects interfaces by name or by address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InterfacePattern {
    /// `eth0`, which covers aliases such as `eth0:1`.
    Name(String),
    /// `10.1.0.0/16`, or a single address.
    Subnet(Subnet),
}

impl FromStr for InterfacePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-:@".contains(c);
        if !text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(is_name) {
            return Ok(Self::Name(text.to_owned()));
        }
        let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
        match (address.parse(), bits.parse()) {
            (Ok(address), Ok(bits @ 0..=32)) => Ok(Self::Subnet(Subnet { address, bits })),
            _ => Err(format!("{text:?} is neither a name like eth0 nor a subnet like 10.1.0.0/16")),
        }
    }
}

impl InterfacePattern {
    fn matches(&self, name: &str, address: Ipv4Addr) -> bool {
        match self {
            Self::Name(wanted) => name == wanted || name.split(':').next() == Some(wanted),
            Self::Subnet(subnet) => subnet.contains(address),
        }
    }
}

/// The addresses of this machine's working interfaces: those that match `include`, or with that
/// empty all but loopback, less those that match `exclude`.
pub(super) fn usable(
    include: &[InterfacePattern],
    exclude: &[InterfacePattern],
) -> io::Result<Vec<Subnet>> {
    let working = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    let usable = getifaddrs()?.filter(|it| it.flags.contains(working)).filter_map(|it| {
        let address = it.address?.as_sockaddr_in()?.ip();
        let bits = it.netmask?.as_sockaddr_in()?.ip().to_bits().leading_ones() as u8;
        let is_in =
            |list: &[InterfacePattern]| list.iter().any(|p| p.matches(&it.interface_name, address));
        let is_wanted = if include.is_empty() { !address.is_loopback() } else { is_in(include) };
        (is_wanted && !is_in(exclude)).then_some(Subnet { address, bits })
    });
    Ok(usable.collect())
}
