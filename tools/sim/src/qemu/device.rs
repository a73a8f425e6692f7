//! The argument of `--qemu-device`.

use std::ops::Range;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_launch::shell;
use k2mpi_qemu::Peripheral;
use k2mpi_topology::{NodeId, Topology};

/// The user's model of a peripheral: `[NODE:]ADDRESS,BYTES,COMMAND`.
#[derive(Clone)]
pub struct Device {
    /// `None` for every node.
    node: Option<String>,
    addresses: Range<u32>,
    command: Vec<String>,
}

/// Starts the models that `node` has.
pub fn start(devices: &[Device], topology: &Topology, node: NodeId) -> Result<Vec<Peripheral>> {
    let mut started = Vec::<Peripheral>::new();
    for Device { node: named, addresses, command } in devices {
        let named = named.as_ref().map(|name| topology.find_node(name));
        if named.transpose().context("--qemu-device")?.is_some_and(|named| named != node) {
            continue;
        }
        let first = addresses.start;
        if let Some(other) = started.iter().find(|it| it.overlaps(addresses)) {
            bail!("--qemu-device: the one at {first:#010X} overlaps {other}");
        }
        let mut process = Command::new(&command[0]);
        process.args(&command[1..]).env("K2MPI_NODE", topology.name(node));
        started.push(Peripheral::start(addresses.clone(), process).context("--qemu-device")?);
    }
    Ok(started)
}

impl FromStr for Device {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let [place, bytes, command] = Vec::from_iter(text.splitn(3, ',').map(str::trim))[..] else {
            bail!("expected [NODE:]ADDRESS,BYTES,COMMAND")
        };
        let (node, address) = place.split_once(':').map_or((None, place), |it| (Some(it.0), it.1));
        let number = |text: &str| {
            k2mpi_qemu::parse_number(text).with_context(|| format!("{text:?} is no 32-bit number"))
        };
        let (first, bytes) = (number(address)?, number(bytes)?);
        let end = first.checked_add(bytes).context("it ends beyond 32 bits")?;
        ensure!(bytes > 0, "it has no bytes");
        let command = shell::split(command)?;
        ensure!(!command.is_empty(), "it names no command");
        Ok(Self { node: node.map(str::to_owned), addresses: first..end, command })
    }
}
