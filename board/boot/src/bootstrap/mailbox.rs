//! The mailbox: the slots that hold heartbeats, and the writes that fill them.
//!
//! The bootstrap's lease has four slots for each node that has ranks. That node writes one over SRIO,
//! and one through each Hyperlink port. The fourth is the outbox from which this node's LSU sends
//! to it. Two nodes on a diagonal each write one slot in the relay's memory, and read the other's.

use alloc::vec::Vec;

use k2mpi_bus::{Bus, BusAddress, DmaMemory, Trusted};
use k2mpi_k2h::arena::{self, relay_half};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Lease, Port, Status, map};
use k2mpi_srio::{Command, Destination, Operation, PORTS, SLOT_NUMBERS, Ticket};
use zerocopy::IntoBytes;

use super::heartbeat::SLOT_BYTES;
use crate::{CRC, Manifest};

const SLOTS_PER_NODE: u32 = 4;
const FROM_SRIO: u32 = 0;
const FROM_HYPERLINK: u32 = 1;
const OUTBOX: u32 = 3;

/// How heartbeats reach a peer, and where the peer's arrive. Plain numbers are arena offsets.
#[derive(Clone, Copy)]
pub enum Route {
    Srio { node: NodeId, to: Destination, outbox: u32, remote: u32, inbox: u32 },
    Adjacent { port: u8, remote: BusAddress, inbox: u32 },
    Diagonal { port: u8, remote: BusAddress, inbox: BusAddress },
}

/// The LSU has no room for another command at present.
pub struct Full;

pub struct Mailbox<B> {
    lease: Lease<B>,
    /// The latest command in each of the LSU's slots.
    tickets: [Option<Ticket>; SLOT_NUMBERS],
}

impl<B: Bus> Mailbox<B> {
    pub fn new(lease: Lease<B>) -> Self {
        Self { lease, tickets: [None; _] }
    }

    fn status(&self) -> Status<'_, B> {
        Status::new(self.lease.bus())
    }

    /// How many nodes there are slots for.
    pub fn capacity(&self) -> usize {
        self.lease.memory.len() / (SLOTS_PER_NODE * SLOT_BYTES) as usize
    }

    /// A new boot ID, which is never 0. It mixes the previous ID, kept in the node's own slot, with
    /// the time, so it is new unless both repeat.
    pub fn new_boot_id(&self, me: u32) -> u32 {
        let place = self.memory(self.slot(me, OUTBOX), 4);
        let seeds = [place.load(self.lease.bus(), 0), self.lease.bus().now().subsec_nanos()];
        let number = CRC.checksum(seeds.as_bytes()).max(1);
        place.store(self.lease.bus(), 0, number);
        number
    }

    /// Every route that the manifest allows to `node`. `me` and `peer` number the two nodes' slots.
    pub fn routes(&self, manifest: &Manifest, me: u32, peer: u32, node: NodeId) -> Vec<Route> {
        let slot = |writer, kind| self.slot(writer, kind);
        let mut routes = Vec::new();
        for plan in manifest.plan.srio.iter().filter(|_| manifest.transports.srio) {
            routes.extend(plan.routes.iter().find(|route| route.to == node).map(|route| {
                Route::Srio {
                    node,
                    to: plan.destination(route),
                    outbox: slot(peer, OUTBOX),
                    remote: slot(me, FROM_SRIO),
                    inbox: slot(peer, FROM_SRIO),
                }
            }));
        }
        for plan in manifest.plan.hyperlink.iter().filter(|_| manifest.transports.hlink) {
            for route in plan.routes.iter().filter(|route| route.to == node) {
                let (port, window) = (route.port, BusAddress(route.window));
                let Some(Some(cable)) = plan.ports.get(usize::from(port)) else { continue };
                let relay = |port| window + relay_half(port) + self.lease.relay.start;
                routes.push(match route.relay {
                    None => Route::Adjacent {
                        port,
                        remote: window + slot(me, FROM_HYPERLINK + u32::from(cable.peer_port)),
                        inbox: slot(peer, FROM_HYPERLINK + u32::from(port)),
                    },
                    Some(_) => Route::Diagonal {
                        port,
                        remote: relay(cable.peer_port),
                        inbox: relay(cable.peer_port ^ 1),
                    },
                });
            }
        }
        routes
    }

    /// Writes `bytes` to the peer's slot. They are dropped if the link is down.
    pub fn send(&mut self, route: Route, bytes: &[u8]) -> Result<(), Full> {
        match route {
            Route::Srio { node, to, outbox, remote, .. } => {
                let leads_there = |&port: &u8| {
                    self.is_up(Port::Srio(port)) && self.status().route(node, port).is_up()
                };
                let Some(port) = (0..PORTS).find(leads_there) else { return Ok(()) };
                self.send_by_lsu(Destination { port, ..to }, outbox, remote, bytes)
            }
            Route::Adjacent { port, remote, .. } | Route::Diagonal { port, remote, .. }
                if self.is_up(Port::Hyperlink(port)) =>
            {
                self.lease.bus().write_window(remote, bytes).or(Ok(()))
            }
            _ => Ok(()),
        }
    }

    /// Reads from the slot that the peer writes. `None` if that is in a relay that is unreachable.
    pub fn fetch(&self, route: Route, offset: usize, bytes: &mut [u8]) -> Option<()> {
        match route {
            Route::Diagonal { port, inbox, .. } => {
                self.is_up(Port::Hyperlink(port)).then_some(())?;
                self.lease.bus().read_window(inbox + offset as u32, bytes).ok()
            }
            Route::Srio { inbox, .. } | Route::Adjacent { inbox, .. } => {
                let memory = self.memory(inbox + offset as u32, bytes.len());
                self.lease.bus().invalidate(memory);
                for (index, byte) in bytes.iter_mut().enumerate() {
                    // SAFETY: the byte lies in `memory`. If it is changing, the checksum will tell.
                    *byte = unsafe { memory.cpu().add(index).read_volatile() };
                }
                Some(())
            }
        }
    }

    fn send_by_lsu(
        &mut self,
        to: Destination,
        outbox: u32,
        remote: u32,
        bytes: &[u8],
    ) -> Result<(), Full> {
        let lsu = map::srio(self.lease.bus()).lsu(self.lease.lsu);
        let Some(slot) = lsu.next_slot() else {
            if self.tickets.iter().flatten().any(|&it| matches!(lsu.result(it), Some(Err(_)))) {
                lsu.restart();
            }
            return Err(Full);
        };
        if slot.holds_failure() {
            // The rank may share this LSU, and the failed command may be the rank's.
            self.status().count_lsu_failure(self.lease.lsu);
        }
        let local = self.memory(outbox, bytes.len());
        // SAFETY: only this node writes the outbox. If the LSU is still reading the last heartbeat,
        // that one fails its checksum, and this one follows.
        unsafe { local.cpu().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        self.lease.bus().clean(local);
        let command = Command {
            operation: Operation::Write,
            to,
            // Firmware has its arena at the same address on every node.
            remote: (arena::address(self.lease.bus()) + remote).0,
            local: local.bus(),
            bytes: local.size(),
        };
        // SAFETY: it writes this node's slot in the peer's lease, which is kept for that.
        let ticket = slot.submit(unsafe { Trusted::new(&command) });
        self.tickets[ticket.slot()] = Some(ticket);
        Ok(())
    }

    fn slot(&self, writer: u32, kind: u32) -> u32 {
        self.lease.memory.start + (writer * SLOTS_PER_NODE + kind) * SLOT_BYTES
    }

    fn is_up(&self, port: Port) -> bool {
        self.status().port(port).is_up()
    }

    fn memory(&self, offset: u32, len: usize) -> DmaMemory<'_> {
        self.lease.part(offset, len as u32).expect("the slots lie in the lease")
    }
}
