//! The arguments of `--sim-cut` and `--sim-mend`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k2mpi_model::{Cables, Cluster, LinkKind};
use k2mpi_params::Value;
use k2mpi_topology::Topology;

/// The links of one kind between two devices: `KIND,A[:PORT],B[:PORT]`.
#[derive(Clone, Debug)]
struct Cable {
    kind: LinkKind,
    ends: [(String, Option<u8>); 2],
}

impl Cable {
    /// The model's description of these links. Host names are translated to the topology's node
    /// names.
    fn find<'a>(&'a self, topology: &'a Topology) -> Result<Cables<'a>> {
        let [a, b] = self
            .ends
            .each_ref()
            .map(|(name, port)| device_name(topology, name).map(|name| (name, *port)));
        Ok(Cables { kind: self.kind, ends: [a?, b?] })
    }

    fn from_fields(fields: &[&str]) -> Result<Self> {
        let [kind, a, b] = *fields else {
            bail!("name a link by its kind and its two ends, as in srio,c1n1,c1n2");
        };
        let kind = match kind.to_ascii_lowercase().as_str() {
            "srio" => LinkKind::Srio,
            "hyperlink" | "hlink" => LinkKind::Hyperlink,
            _ => bail!("the kind of a link is srio or hyperlink, not \"{kind}\""),
        };
        Ok(Self { kind, ends: [end(a)?, end(b)?] })
    }
}

/// What `--sim-mend` mends: a [`Cable`], or a node or switch.
#[derive(Clone, Debug)]
pub struct Mend(Part);

#[derive(Clone, Debug)]
enum Part {
    Cable(Cable),
    Device(String),
}

impl Mend {
    pub fn apply(&self, cluster: &Cluster, topology: &Topology) -> Result<()> {
        match &self.0 {
            Part::Cable(cable) => cluster.mend_cables(cable.find(topology)?)?,
            Part::Device(name) => cluster.revive(device_name(topology, name)?)?,
        }
        Ok(())
    }
}

impl FromStr for Mend {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self(match fields(text)[..] {
            [name] => Part::Device(name.to_owned()),
            ref fields => Part::Cable(Cable::from_fields(fields)?),
        }))
    }
}

/// A cut of a [`Cable`]: `KIND,A[:PORT],B[:PORT][,BYTES[,TIME]]`.
#[derive(Clone, Debug)]
pub struct Cut {
    cable: Cable,
    after_bytes: u64,
    lasts: Option<Duration>,
}

impl Cut {
    pub fn apply(&self, cluster: &Cluster, topology: &Topology) -> Result<()> {
        Ok(cluster.cut_cables(self.cable.find(topology)?, self.after_bytes, self.lasts)?)
    }
}

impl FromStr for Cut {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let fields = fields(text);
        let (cable, rest) = fields.split_at(fields.len().min(3));
        let cable = Cable::from_fields(cable)?;
        ensure!(rest.len() <= 2, "nothing follows TIME, as in srio,c1n1,c1n2,300k,30ms");
        let bytes = |text: &&str| {
            usize::parse(text).map_err(|_| {
                anyhow!("\"{text}\" is not a number of bytes, such as 4096, 64k or 2m")
            })
        };
        let time = |text: &&str| {
            let time = Duration::parse(&text.to_ascii_lowercase()).ok().filter(|it| !it.is_zero());
            time.with_context(|| {
                format!("\"{text}\" is not a time that a cut can last, such as 50us, 30ms or 2s")
            })
        };
        Ok(Self {
            cable,
            after_bytes: rest.first().map_or(Ok(0), bytes)? as u64,
            lasts: rest.get(1).map(time).transpose()?,
        })
    }
}

fn fields(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).collect()
}

/// `NAME[:PORT]`.
fn end(text: &str) -> Result<(String, Option<u8>)> {
    let Some((name, port)) = text.rsplit_once(':') else { return Ok((text.to_owned(), None)) };
    let number = port.trim().parse().ok();
    let number = number.with_context(|| format!("\"{port}\" in {text} is not a port's number"))?;
    Ok((name.trim().to_owned(), Some(number)))
}

/// The model's name for a switch, an endpoint, a node or a node's host.
pub fn device_name<'a>(topology: &'a Topology, name: &str) -> Result<&'a str> {
    match topology.devices().find(|&device| topology.name(device) == name) {
        Some(device) => Ok(topology.name(device)),
        None => Ok(topology.name(topology.find_node(name)?)),
    }
}
