//! Network interfaces: which of them to use, and which pairs of them join two ranks.

use std::net::Ipv4Addr;
use std::str::FromStr;

/// An IPv4 address, and how many of its bits name its subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub(super) address: Ipv4Addr,
    pub(super) bits: u8,
}

/// Picks out interfaces.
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
