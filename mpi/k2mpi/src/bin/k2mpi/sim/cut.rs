//! The arguments of `--sim-cut` and `--sim-mend`.

use std::str::FromStr;

use anyhow::{Context, Result, bail};
use k2mpi_model::LinkKind;
use k2mpi_topology::Topology;

/// The links of one kind between two devices: `KIND,A,B`.
#[derive(Clone, Debug)]
pub struct Cable {
    pub kind: LinkKind,
    ends: [String; 2],
}

impl Cable {
    /// The names that `topology` gives its ends.
    pub fn names<'a>(&self, topology: &'a Topology) -> Result<[&'a str; 2]> {
        let switch = |name: &str| topology.switches().iter().find(|switch| switch.name == name);
        if self.ends.iter().all(|name| switch(name).is_some()) {
            bail!("no node would notice what happens to a link between two switches");
        }
        let [a, b] = self.ends.each_ref().map(|name| match switch(name) {
            Some(switch) => Ok(switch.name.as_str()),
            None => topology.find_node(name).map(|node| topology.name(node)),
        });
        Ok([a?, b?])
    }
}

impl FromStr for Cable {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let [kind, a, b] = Vec::from_iter(text.split(',').map(str::trim))[..] else {
            bail!("name a link by its kind and its two ends, as in srio,c1n1,c1n2");
        };
        let kind = match kind.to_ascii_lowercase().as_str() {
            "srio" => LinkKind::Srio,
            "hyperlink" | "hlink" => LinkKind::Hyperlink,
            _ => bail!("the kind of a link is srio or hyperlink, not \"{kind}\""),
        };
        Ok(Self { kind, ends: [a, b].map(str::to_owned) })
    }
}

/// `KIND,A,B[,BYTES]`.
#[derive(Clone, Debug)]
pub struct Cut {
    pub cable: Cable,
    pub after_bytes: u64,
}

impl FromStr for Cut {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let with_bytes = text.rsplit_once(',').filter(|(cable, _)| cable.split(',').count() == 3);
        let (cable, bytes) = with_bytes.unwrap_or((text, "0"));
        let after_bytes = bytes.trim().parse().ok();
        let after_bytes =
            after_bytes.with_context(|| format!("\"{bytes}\" is not a number of bytes"))?;
        Ok(Self { cable: cable.parse()?, after_bytes })
    }
}
