//! Topology discovery: asking the live links what is at their far ends.
//!
//! A node is recognised only if it runs a plan: its own, or a [`Snapshot::discovery_plan`].

mod snapshot;

use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, wait_until};
use k2mpi_srio::{Description, Lanes, Rate};

use crate::bring_up::hyperlink::{self, port_page_window};
use crate::bring_up::{srio, switches};
use crate::plan::{HYPERLINK_WINDOWS, NodeId};
use crate::{Board, Port, PortError, Stamp, Status, map, status};
pub use snapshot::Snapshot;

/// What is at the far end of an SRIO link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    /// A node that runs a plan.
    Node {
        /// The node's number.
        node: NodeId,
        /// The node's port on this link.
        port: u8,
    },
    /// A switch.
    Switch(Description),
    /// A device that is no K2H, and has an ID.
    Endpoint {
        /// Its ID.
        id: u16,
        /// Its port on this link.
        port: u8,
    },
    /// A K2H that runs no plan, or a device with no ID.
    Other(Description),
}

/// The lanes of each SRIO port, and their rate in Mbaud. Each is `None` if the registers do not
/// show it.
pub fn srio_mode(bus: &impl Bus) -> (Option<u8>, Option<u16>) {
    if !srio::is_running(bus) {
        return (None, None);
    }
    let srio = map::srio(bus);
    let lanes = [1, 2, 4].into_iter().find(|&lanes| Lanes::new(lanes) == srio.lanes());
    let fits = |&rate: &u16| Rate::new(rate).is_some_and(|rate| !srio.has_other_rate(0, rate));
    let mut rates = [1250, 2500, 3125, 5000].into_iter().filter(fits);
    (lanes, rates.next().filter(|_| rates.next().is_none()))
}

/// The node and port at the far end of a Hyperlink port, if the link is up and they identify
/// themselves.
pub fn hyperlink_neighbour(bus: &impl Bus, port: u8) -> Option<(NodeId, u8)> {
    HYPERLINK_WINDOWS.get(usize::from(port))?;
    hyperlink::check(bus, port).ok()?;
    read_port_id(bus, port)
}

/// As [`hyperlink_neighbour`], for a neighbour that may hold no plan and so map no memory. Its
/// segment table cannot be read while the neighbour itself reads it, so this waits.
pub async fn await_hyperlink_neighbour(bus: &impl Bus, port: u8) -> Option<(NodeId, u8)> {
    HYPERLINK_WINDOWS.get(usize::from(port))?;
    let is_settled = || {
        hyperlink::check(bus, port).is_err()
            || map::hyperlink(bus, port).last_segment_of_peer().is_some()
    };
    wait_until(bus, "the neighbour's table", Duration::from_secs(2), is_settled).await.ok()?;
    hyperlink_neighbour(bus, port)
}

/// As [`hyperlink_neighbour`], for a rank, which takes the link's state from the status area. A
/// neighbour that holds a plan of another fabric does not count.
pub fn hyperlink_partner(bus: &impl Bus, port: u8) -> Option<(NodeId, u8)> {
    let (status, window) = (Status::new(bus), *HYPERLINK_WINDOWS.get(usize::from(port))?);
    let (node, far_port) =
        status.port(Port::Hyperlink(port)).is_up().then(|| read_port_id(bus, port))??;
    let mut stamp = [[0; 4]; 4];
    bus.read_window(BusAddress(window) + Stamp::OFFSET, stamp.as_flattened_mut()).ok()?;
    let expected = Stamp { node, ..status.stamp()? };
    (Stamp::decode(stamp.map(u32::from_le_bytes))? == expected).then_some((node, far_port))
}

fn read_port_id(bus: &impl Bus, port: u8) -> Option<(NodeId, u8)> {
    let mut port_id = [[0; 4]; 2];
    bus.read_window(port_page_window(port), port_id.as_flattened_mut()).ok()?;
    // If the link failed during the read, that may have returned junk and no error.
    map::hyperlink(bus, port).check().ok()?;
    status::decode_port_id(port_id.map(u32::from_le_bytes))
}

/// The device reached by leaving SRIO port `port`, and then each of the switch ports in `onward`.
///
/// This changes the routes of the switches on the way, so only one node at a time may call it, and
/// not during a job. A switch with no component tag is given `tag`, so that it can be recognised
/// when it is reached again.
pub async fn srio_neighbour(
    bus: &impl Bus,
    board: &Board,
    port: u8,
    onward: &[u8],
    tag: u32,
) -> Result<Neighbour, PortError> {
    srio::check(bus, port)?;
    let own = map::srio(bus).forwarding();
    let path = [&[port], onward].concat();
    for (hops, &out) in onward.iter().enumerate() {
        let switch = switches::remote(bus, board, &own, &path[..=hops]);
        switch.set_route(switches::only(own.id, switch.describe().await?.port)).await?;
        switch.set_route(switches::only(own.size.anyone(), out)).await?;
    }
    let device = switches::remote(bus, board, &own, &path);
    let found = device.describe().await?;
    Ok(match srio::tagged(found.tag) {
        _ if found.is_switch && found.tag == 0 => {
            device.set_tag(tag).await?;
            Neighbour::Switch(Description { tag, ..found })
        }
        _ if found.is_switch => Neighbour::Switch(found),
        Some(node) => Neighbour::Node { node, port: found.port },
        None if found.is_k2h() => Neighbour::Other(found),
        None => match device.id().await? {
            Some(id) => Neighbour::Endpoint { id, port: found.port },
            None => Neighbour::Other(found),
        },
    })
}

/// The node that answers a maintenance packet sent to `id` by `port`, if it holds a plan.
pub async fn srio_echo(
    bus: &impl Bus,
    board: &Board,
    port: u8,
    id: u16,
) -> Result<Option<NodeId>, PortError> {
    srio::check(bus, port)?;
    let mut device = switches::remote(bus, board, &map::srio(bus).forwarding(), &[port]);
    // No switch on the way is to take the packet for its own.
    (device.to.id, device.hops) = (id, u8::MAX);
    Ok(srio::tagged(device.describe().await?.tag))
}
