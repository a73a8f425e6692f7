//! Runs the self-tests outside any job, and several times over, for `k2mpi doctor`.

use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::ring::checksum;
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::plan::{HYPERLINK_WINDOWS, NodeId};
use k2mpi_k2h::{Lease, arena};
use k2mpi_srio::Destination;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::path::{Engines, MappedRange, Path, Route, edma_reaches};
use crate::rail::{FenceCheck, Fences, PASSED, SLOT_HEADER_BYTES, SlotPair};
use crate::wireup::KEY_BYTES;

/// How many times the order test is repeated.
const ROUNDS: u32 = 16;

/// The longest wait for a write, and how much of that wait is spent spinning.
const LIMIT: Duration = Duration::from_secs(5);
const SPIN: Duration = Duration::from_millis(5);

/// The time allowed for test writes to arrive, where nothing can confirm that they have.
const LINGER: Duration = Duration::from_millis(50);

/// The result of testing one path's write order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteOrder {
    /// The writes arrived in order.
    InOrder,
    /// Some writes overtook others.
    Reordered,
    /// The writes could not be sent, or did not arrive.
    Lost,
}

/// The memory in which a node awaits the test writes of another node's [`LinkTester`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TestInbox {
    address: u32,
    key: u32,
}

/// Tests a node's links, with a lease that no rank is using.
pub struct LinkTester<B> {
    engines: Engines<B>,
    /// The arena offset of the first unused byte of the lease.
    next: u32,
    /// For each inbox: the rounds that have yet to arrive, and whether all so far were in order.
    watched: Vec<(Vec<Fences>, bool)>,
}

impl<B: Bus> LinkTester<B> {
    /// A tester. It touches EDMA only if the node `has_hyperlink`.
    pub fn new(lease: Lease<B>, has_hyperlink: bool) -> Self {
        let engines = Engines::new(lease, &Config::default(), has_hyperlink);
        Self { next: engines.resources.memory.start + KEY_BYTES, engines, watched: Vec::new() }
    }

    /// Whether the lease has an EDMA channel. Without one, Hyperlink cannot be tested.
    pub fn has_edma(&self) -> bool {
        self.engines.has_dma()
    }

    /// Whether EDMA reaches the window of a Hyperlink port. `None` if the link is down or EDMA
    /// busy.
    pub fn edma_reaches(&mut self, port: u8) -> Option<bool> {
        edma_reaches(&self.window(port), &mut self.engines).ok()?
    }

    /// Tests the order of EDMA's writes through a Hyperlink port. They go to the lease's relay
    /// space in the neighbour, which has this node on its `far_port`. The neighbour's software
    /// takes no part.
    pub fn try_hyperlink(&mut self, port: u8, far_port: u8) -> WriteOrder {
        let relay = arena::relay_half(far_port) + self.engines.resources.relay.start;
        let address = HYPERLINK_WINDOWS[usize::from(port)] + relay;
        let (path, inbox) = (self.window(port), TestInbox { address, key: self.new_key() });
        for mut round in self.rounds(inbox) {
            let is_in_order = self.send(&mut round, &path).and_then(|()| {
                let read_back = |this: &Self| round.read_back(&path, &this.engines).ok().flatten();
                let outcome = self.wait(|this| read_back(this))?;
                // A failed read may return junk. If the fence is still readable, the link was up.
                read_back(self).map(|_| outcome == PASSED)
            });
            if is_in_order != Some(true) {
                // No write may still be in flight when the lease passes to its next user.
                let last = self.engines.last_dma();
                self.wait(|Self { engines, .. }| {
                    (engines.have_ended_up_to(last) && !path.is_pending(engines)).then_some(())
                });
                return is_in_order.map_or(WriteOrder::Lost, |_| WriteOrder::Reordered);
            }
        }
        WriteOrder::InOrder
    }

    /// Sets memory aside for the SRIO test writes of one other node. No route back is needed.
    pub fn open_inbox(&mut self) -> TestInbox {
        let address = (self.engines.arena.bus() + self.next).0;
        let inbox = TestInbox { address, key: self.new_key() };
        let rounds = self.rounds(inbox);
        self.watched.push((rounds, true));
        inbox
    }

    /// Sends test writes to other nodes' inboxes, and meanwhile checks those that arrive here.
    /// Returns a result for each local inbox, in the order in which they were opened.
    pub fn try_srio(&mut self, targets: &[(NodeId, Destination, TestInbox)]) -> Vec<WriteOrder> {
        for &(node, destination, inbox) in targets {
            let path = self.path(node, Route::Srio { destination, hops: 1 });
            // The receiver reports any failure, as lost writes.
            _ = self.rounds(inbox).iter_mut().try_for_each(|round| self.send(round, &path));
        }
        self.wait(|this| this.watched.iter().all(|(rounds, _)| rounds.is_empty()).then_some(()));
        self.engines.bus.delay(LINGER);
        // This also restarts an LSU that has halted.
        self.engines.take_failures();
        let result = |(rounds, is_in_order): (Vec<_>, bool)| match (is_in_order, rounds.len()) {
            (false, _) => WriteOrder::Reordered,
            (true, 0) => WriteOrder::InOrder,
            (true, _) => WriteOrder::Lost,
        };
        self.watched.drain(..).map(result).collect()
    }

    fn send(&mut self, round: &mut Fences, path: &Path) -> Option<()> {
        round.begin(FenceCheck::Order, None, &self.engines);
        let sent = self.wait(|Self { engines, .. }| {
            round.send(path, engines).map(|()| round.is_sent().then_some(())).transpose()
        });
        sent?.ok()
    }

    /// Polls until `poll` returns a value or time runs out. Meanwhile checks the rounds that
    /// arrive.
    fn wait<T>(&mut self, mut poll: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        let nowhere = Destination { id: 0, size: k2mpi_srio::IdSize::Wide, port: 0 };
        let inbound = self.path(NodeId(0), Route::Srio { destination: nowhere, hops: 1 });
        let start = self.engines.bus.now();
        loop {
            let (engines, waited) = (&self.engines, self.engines.bus.now() - start);
            for (rounds, is_in_order) in &mut self.watched {
                while let Some(round) = rounds.first()
                    && let Ok(Some(_)) = round.receive(0, &inbound, engines)
                {
                    *is_in_order &= round.check_order(&inbound, engines) == Ok(true);
                    rounds.remove(0);
                }
            }
            match poll(self) {
                None if waited < SPIN => {}
                None if waited < LIMIT => self.engines.bus.delay(SPIN / 5),
                answer => return answer,
            }
        }
    }

    /// Allocates a slot header for each round. It serves as a local inbox, or as the outbox for a
    /// remote one.
    fn rounds(&mut self, TestInbox { address, key }: TestInbox) -> Vec<Fences> {
        let local = self.engines.arena.slice(self.next, ROUNDS * SLOT_HEADER_BYTES);
        let local = local.expect("the lease has room");
        self.next += local.size();
        // The lease's last user may have left dirty lines.
        self.engines.bus.invalidate(local);
        let round = |index| {
            let part = index * SLOT_HEADER_BYTES..(index + 1) * SLOT_HEADER_BYTES;
            let outbox = MappedRange { local, remote: BusAddress(address) }.part(part);
            Fences::new(SlotPair { outbox, inbox: outbox.local, tx_key: key, rx_key: key }, None, 0)
        };
        (0..ROUNDS).map(round).collect()
    }

    /// A key that differs from those of earlier tests, whose fences may still be in memory.
    fn new_key(&self) -> u32 {
        checksum(self.next, &self.engines.bus.now().as_nanos().to_le_bytes())
    }

    fn window(&self, port: u8) -> Path {
        let window = BusAddress(HYPERLINK_WINDOWS[usize::from(port)]);
        self.path(NodeId(0), Route::Window { port, window })
    }

    fn path(&self, to: NodeId, route: Route) -> Path {
        Path::new(to, route, 0).with_coherence(&self.engines.bus)
    }
}
