//! The values of the MCA parameter `k2h_memory`.

use std::fmt;
use std::str::FromStr;

use crate::cmem::CMA;

/// What `k2mpi.dtsi` calls the arena.
const USUAL_NAME: &str = "k2mpi-arena";

/// Where DMA memory comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArenaSource {
    /// The u-dma-buf device of this name.
    UDmaBuf(String),
    /// Reserved memory, which the UIO device of this name maps.
    Reserved(String),
    /// TI's CMEM: this block, where -1 is the kernel's CMA area, or else the best that has room.
    Cmem(Option<i8>),
}

impl ArenaSource {
    /// The sources that are tried, in order, when `k2h_memory` is empty.
    pub(crate) fn usual() -> [Self; 3] {
        [Self::UDmaBuf(USUAL_NAME.into()), Self::Reserved(USUAL_NAME.into()), Self::Cmem(None)]
    }
}

impl FromStr for ArenaSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, detail) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let name = Some(detail.unwrap_or(USUAL_NAME))
            .filter(|name| !name.is_empty() && !name.contains('/'))
            .map(str::to_owned);
        let source = match (kind, detail) {
            ("u-dma-buf", _) => name.map(Self::UDmaBuf),
            ("reserved", _) => name.map(Self::Reserved),
            ("cmem", None) => Some(Self::Cmem(None)),
            ("cmem", Some("cma")) => Some(Self::Cmem(Some(CMA))),
            ("cmem", Some(it)) => it.parse().ok().filter(|&it| it >= CMA).map(Some).map(Self::Cmem),
            _ => None,
        };
        source
            .ok_or_else(|| "expected u-dma-buf[:NAME], reserved[:NAME] or cmem[:BLOCK|:cma]".into())
    }
}

impl fmt::Display for ArenaSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UDmaBuf(name) => write!(f, "u-dma-buf named {name}"),
            Self::Reserved(name) => write!(f, "UIO device named {name}"),
            Self::Cmem(_) => write!(f, "CMEM"),
        }
    }
}
