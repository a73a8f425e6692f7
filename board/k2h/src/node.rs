//! The node monitor: brings a node's ports up, and keeps them up.
//!
//! Each port is `Starting`, `Up` or `Down`. A port that is not up runs its bring-up sequence, which
//! ends with the snoop tests, and is retried after a failure. A port that is up is checked at every
//! poll. Each change is published in the status area, where ranks see it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::pin::Pin;
use core::time::Duration;

use k2mpi_bus::{Bus, pause, step};
use k2mpi_edma::Queue;
use k2mpi_srio::Forwarding;

use crate::bring_up::{hyperlink, srio};
use crate::coherence::{self, Coherence, Master};
use crate::plan::NodePlan;
use crate::{
    Board, Error, Port, PortError, Resources, SHARES, Stamp, Status, Tables, arena, map, read_back,
};

/// The pause before a sequence that failed is tried again.
const RETRY: Duration = Duration::from_millis(50);

type Sequence = Pin<Box<dyn Future<Output = Result<(), PortError>> + Send>>;

/// The state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// The port has not come up yet, and its time-out has not expired.
    Starting,
    /// The port carries traffic.
    Up,
    /// The port carries no traffic. The node keeps trying to bring it up.
    Down(PortError),
}

/// A port has come up or gone down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The port.
    pub port: Port,
    /// Its new state.
    pub state: PortState,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            PortState::Starting => write!(f, "{} is starting", self.port),
            PortState::Up => write!(f, "{} is up", self.port),
            PortState::Down(cause) => write!(f, "{} is down: {cause}", self.port),
        }
    }
}

/// Brings a node's ports up, monitors them, and recovers those that fail.
///
/// No call blocks: each port has an `async` sequence of its own, which [`Node::poll`] advances. So
/// one thread can run any number of nodes that wait for each other, and a dead link delays nothing
/// else. Dropping a node leaves its hardware running.
pub struct Node<B> {
    shared: Arc<Shared<B>>,
    ports: Vec<PortMonitor>,
    /// The sequence that starts the SRIO peripheral. The SRIO ports wait for it.
    srio_start: Option<Sequence>,
}

struct Shared<B> {
    bus: B,
    board: Board,
    plan: NodePlan,
    queue: Queue,
    hyperlink: Vec<hyperlink::Setup>,
    srio: Option<srio::Setup>,
}

struct PortMonitor {
    port: Port,
    state: PortState,
    sequence: Option<Sequence>,
    /// The last snoop-test request from the Hyperlink neighbour that has been answered.
    answered: u32,
}

impl<B: Bus + Send + Sync + 'static> Node<B> {
    /// Checks the plan and begins to apply it. What is already as planned is not disturbed.
    pub fn new(bus: B, plan: NodePlan, board: Board) -> Result<Self, Error> {
        let (arena, queue) = (arena::check(&bus)?, board.check()?);
        let srio = plan.srio.as_ref().map(|srio| srio::Setup::new(plan.node, srio)).transpose()?;
        let mut hyperlink = Vec::new();
        if let Some(plan) = &plan.hyperlink {
            for (port, cabled) in (0..).zip(&plan.ports) {
                let Some(cabled) = cabled else { continue };
                hyperlink.push(hyperlink::Setup::new(port, cabled, plan.megabaud, arena)?);
            }
        }
        let hyperlink_ports = hyperlink.iter().map(|setup| Port::Hyperlink(setup.port));
        let srio_ports = srio.iter().flat_map(|setup| &setup.ports).map(|&port| Port::Srio(port));
        let monitor =
            |port| PortMonitor { port, state: PortState::Starting, sequence: None, answered: 0 };
        let ports: Vec<_> = hyperlink_ports.chain(srio_ports).map(monitor).collect();

        let shared = Arc::new(Shared { bus, board, plan, queue, hyperlink, srio });
        shared.status().adopt(&shared.plan);
        // The status area can survive a reboot that takes the links down, and a different kernel
        // may then map memory differently. So stale port states and snoop results are cleared.
        let live = read_back(&shared.bus);
        for port in ports.iter().map(|monitor| monitor.port) {
            if shared.check(port).is_err() || shared.verify(port, &live).is_err() {
                shared.status().set_port(port, false);
            }
        }
        if !Port::all().any(|port| shared.status().port(port).is_up()) {
            Master::ALL.into_iter().for_each(|master| shared.status().set_coherence(master, None));
        }
        if !shared.hyperlink.is_empty() {
            // SAFETY: the board was checked, and its channels are the owner's to assign.
            let edma = unsafe { map::edma(&shared.bus, queue) };
            edma.disarm_quick_channels(&shared.board.edma_sets);
            shared.board.edma_channels.clone().for_each(|channel| edma.assign(channel));
        }
        let srio_start = shared.srio.is_some().then(|| shared.start_srio(Duration::ZERO));
        Ok(Self { shared, ports, srio_start })
    }

    /// Advances every port, and returns those whose state has changed. Call it about every
    /// millisecond until the node [is settled](Self::is_settled), and every 10 to 50 ms after that.
    pub fn poll(&mut self) -> Vec<Event> {
        let srio_fault = self.poll_srio();
        let mut events = Vec::new();
        for monitor in &mut self.ports {
            let outcome = match monitor.port {
                Port::Srio(_) if self.srio_start.is_some() => {
                    monitor.sequence = None;
                    srio_fault.map(Err)
                }
                _ => monitor.poll(&self.shared),
            };
            events.extend(outcome.and_then(|outcome| monitor.record(outcome, &self.shared)));
        }
        self.shared.check_edma();
        events
    }

    /// Skips the snoop test of a master that no rank will use. Call it before the first poll.
    pub fn skip_snoop_test(&self, master: Master) {
        self.status().set_coherence(master, Some(Coherence::Maintained));
    }

    /// Whether every cabled port is up.
    pub fn all_ports_up(&self) -> bool {
        self.ports.iter().all(|monitor| monitor.state == PortState::Up)
    }

    /// Whether every port has come up or been reported down.
    pub fn is_settled(&self) -> bool {
        self.ports.iter().all(|monitor| monitor.state != PortState::Starting)
    }

    /// Whether some port's link is up, but its snoop test or its switches are unfinished. Those
    /// take one poll for each exchange, so polls should then come every millisecond.
    pub fn is_busy(&self) -> bool {
        let is_joining =
            self.srio_start.is_some() && !self.is_settled() && srio::is_running(&self.shared.bus);
        let is_opening = |monitor: &PortMonitor| {
            monitor.sequence.is_some() && self.shared.check(monitor.port).is_ok()
        };
        is_joining || self.ports.iter().any(is_opening)
    }

    /// The state of each cabled port.
    pub fn ports(&self) -> impl Iterator<Item = Event> {
        self.ports.iter().map(|monitor| Event { port: monitor.port, state: monitor.state })
    }

    /// The plan that the node applies.
    pub fn plan(&self) -> &NodePlan {
        &self.shared.plan
    }

    /// The node's status area.
    pub fn status(&self) -> Status<'_, B> {
        self.shared.status()
    }

    /// Reads the hardware back, and checks it against the plan. A port that is down is exempt.
    pub fn verify(&self) -> Result<(), Error> {
        let live = read_back(&self.shared.bus);
        if live.stamp != Some(Stamp::of(&self.shared.plan)) {
            return Err(Error::Differs("the status area"));
        }
        let mut up = self.ports.iter().filter(|monitor| monitor.state == PortState::Up);
        up.try_for_each(|monitor| self.shared.verify(monitor.port, &live))
    }

    /// Verifies the hardware, and if that fails takes the ports down, so that [`Self::poll`] sets
    /// them up afresh and ranks know that writes may have been lost.
    pub fn audit(&mut self) -> Vec<Event> {
        if self.verify().is_ok() {
            return Vec::new();
        }
        let shared = &*self.shared;
        let up = self.ports.iter_mut().filter(|monitor| monitor.state == PortState::Up);
        let events =
            up.filter_map(|monitor| monitor.record(Err(PortError::Overwritten), shared)).collect();
        shared.status().adopt(&shared.plan);
        events
    }

    /// What a [`Rerouter`](crate::reroute::Rerouter) works with, if the node has SRIO.
    pub(crate) fn srio_parts(&self) -> Option<(&B, &Board, Forwarding)> {
        let Shared { bus, board, srio, .. } = &*self.shared;
        Some((bus, board, srio.as_ref()?.forwarding(bus)))
    }

    /// Whether SRIO has been set up, and no port's sequence is using the owner's LSU.
    pub(crate) fn is_lsu_free(&self) -> bool {
        self.srio_start.is_none() && self.shared.srio.as_ref().is_some_and(srio::Setup::is_lsu_free)
    }

    /// Keeps the SRIO peripheral running. Returns the error if it has just stopped or failed to
    /// start.
    fn poll_srio(&mut self) -> Option<PortError> {
        let fault = match &mut self.srio_start {
            Some(sequence) => step(sequence.as_mut())?.err(),
            None if self.shared.srio.is_none() || srio::is_running(&self.shared.bus) => None,
            None => Some(PortError::Off),
        };
        self.srio_start = fault.map(|_| self.shared.start_srio(RETRY));
        fault
    }
}

impl PortMonitor {
    /// Checks the port, or advances its bring-up. `None` while that has no result.
    fn poll<B: Bus + Send + Sync + 'static>(
        &mut self,
        shared: &Arc<Shared<B>>,
    ) -> Option<Result<(), PortError>> {
        let is_asked = matches!(self.port, Port::Hyperlink(port)
            if coherence::hyperlink::answer(&shared.bus, port, &mut self.answered));
        if self.state == PortState::Up {
            // A neighbour that requests a snoop test has an owner now, and so can serve this node's
            // test too.
            if is_asked && self.sequence.is_none() {
                self.sequence = Some(shared.test_snooping_late(self.port));
            }
            let outcome = shared.check(self.port);
            self.sequence.take_if(|test| outcome.is_err() || step(test.as_mut()).is_some());
            return Some(outcome);
        }
        // Ranks go on using a port that an earlier owner left up, so it must be watched meanwhile.
        if shared.status().port(self.port).is_up()
            && let failure @ Err(_) = shared.check(self.port)
        {
            return Some(failure);
        }
        let first = self.state == PortState::Starting;
        let outcome =
            step(self.sequence.get_or_insert_with(|| shared.bring_up(self.port, first)).as_mut())?;
        self.sequence = None;
        Some(outcome)
    }

    fn record<B: Bus>(
        &mut self,
        outcome: Result<(), PortError>,
        shared: &Shared<B>,
    ) -> Option<Event> {
        let before = self.state;
        self.state = outcome.map_or_else(PortState::Down, |()| PortState::Up);
        if core::mem::discriminant(&before) == core::mem::discriminant(&self.state) {
            return None;
        }
        self.sequence = None;
        let was_in_use = before == PortState::Up || shared.status().port(self.port).is_up();
        shared.status().set_port(self.port, outcome.is_ok());
        if let (Port::Hyperlink(port), Err(cause)) = (self.port, outcome)
            && was_in_use
            && cause != PortError::Off
        {
            // Stop the port, so that a rank which saw the old state gets a bus error and does not
            // hang the SoC.
            map::hyperlink(&shared.bus, port).stop();
        }
        Some(Event { port: self.port, state: self.state })
    }
}

impl<B: Bus> Shared<B> {
    fn status(&self) -> Status<'_, B> {
        Status::new(&self.bus)
    }

    fn check(&self, port: Port) -> Result<(), PortError> {
        match port {
            Port::Hyperlink(port) => hyperlink::check(&self.bus, port),
            Port::Srio(port) => srio::check(&self.bus, port),
        }
    }

    /// Checks a port's part of the `live` tables against the plan.
    fn verify(&self, port: Port, live: &Tables) -> Result<(), Error> {
        let as_planned = match port {
            Port::Hyperlink(port) => {
                let planned = self.hyperlink.iter().find(|setup| setup.port == port);
                let live = live.hyperlink[usize::from(port)].as_ref().and_then(|it| it.segments);
                planned.zip(live).is_some_and(|(setup, live)| setup.matches(&live))
            }
            Port::Srio(port) => {
                let planned = self
                    .srio
                    .as_ref()
                    .map(|setup| (Some(setup.lanes), setup.forwarding(&self.bus)));
                if live.srio.as_ref().map(|live| (live.lanes, live.forwarding)) != planned {
                    return Err(Error::Differs("the SRIO ID or forwarding table"));
                }
                map::srio(&self.bus).port(port).forwards()
            }
        };
        as_planned.then_some(()).ok_or(Error::PortDiffers(port))
    }

    /// Runs the snoop tests of the masters that serve a port, unless their results are known.
    async fn test_snooping(&self, port: Port) {
        let (Self { bus, board, .. }, status) = (self, self.status());
        if bus.has_arena_copy() {
            let maintain = |master| status.set_coherence(master, Some(Coherence::Maintained));
            return Master::ALL.into_iter().for_each(maintain);
        }
        let (master, found) = match port {
            Port::Srio(port) => {
                let Some(setup) = &self.srio else { return };
                let _lsu = setup.lock_lsu().await;
                (Master::Srio, coherence::srio::test_snooping(bus, board, port).await)
            }
            Port::Hyperlink(port) => {
                // Ranks use EDMA only through a port that is up.
                let is_idle = (0..2).all(|port| !status.port(Port::Hyperlink(port)).is_up());
                if is_idle && status.coherence(Master::Edma).is_none() {
                    let all = Resources::of(0..SHARES, board).ok();
                    // SAFETY: no rank is using any channel.
                    let found =
                        all.and_then(|all| unsafe { coherence::edma::test_snooping(bus, &all) });
                    status.set_coherence(Master::Edma, found);
                }
                if status.coherence(Master::Hyperlink).is_some() {
                    return;
                }
                (Master::Hyperlink, coherence::hyperlink::test_snooping(bus, board, port).await)
            }
        };
        if found.is_some() {
            status.set_coherence(master, found);
        }
    }

    /// All ranks share EDMA's one error flag, so the owner clears it and counts it for them.
    fn check_edma(&self) {
        // SAFETY: the board was checked, and no channel is named.
        let edma = unsafe { map::edma(&self.bus, self.queue) };
        if !self.hyperlink.is_empty() && edma.has_error() {
            // Count both before and after clearing, so that a rank always sees either the flag or a
            // new count.
            self.status().count_dma_error();
            edma.clear_errors();
            self.status().count_dma_error();
        }
    }
}

impl<B: Bus + Send + Sync + 'static> Shared<B> {
    fn start_srio(self: &Arc<Self>, after: Duration) -> Sequence {
        let this = Arc::clone(self);
        Box::pin(async move {
            pause(&this.bus, after).await;
            srio::start(&this.bus, &this.board, this.srio.as_ref().ok_or(PortError::Off)?).await
        })
    }

    fn bring_up(self: &Arc<Self>, port: Port, first: bool) -> Sequence {
        let this = Arc::clone(self);
        Box::pin(async move {
            let Self { bus, board, .. } = &*this;
            if !first {
                pause(bus, RETRY).await;
            }
            match port {
                Port::Hyperlink(port) => {
                    let setup = this.hyperlink.iter().find(|setup| setup.port == port);
                    hyperlink::run(bus, board, setup.ok_or(PortError::Off)?, first).await?;
                }
                Port::Srio(port) => {
                    srio::run(bus, board, this.srio.as_ref().ok_or(PortError::Off)?, port).await?;
                }
            }
            this.test_snooping(port).await;
            this.check(port)
        })
    }

    fn test_snooping_late(self: &Arc<Self>, port: Port) -> Sequence {
        let this = Arc::clone(self);
        Box::pin(async move {
            this.test_snooping(port).await;
            Ok(())
        })
    }
}
