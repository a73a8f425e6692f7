//! A node, as its owner runs it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::pin::Pin;
use core::time::Duration;

use k2mpi_bus::{Bus, pause, step};
use k2mpi_edma::{Edma, Queue};

use crate::bring_up::{hyperlink, srio};
use crate::plan::NodePlan;
use crate::{Board, Error, Lease, Port, PortError, Stamp, Status, arena, map, read_back};

/// The pause before a sequence that failed is tried again.
const RETRY: Duration = Duration::from_millis(50);

type Sequence = Pin<Box<dyn Future<Output = Result<(), PortError>> + Send>>;

/// How a port is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// It has not come up yet, and is not yet late.
    Starting,
    /// It carries traffic.
    Up,
    /// It does not. The node keeps trying to bring it up.
    Down(PortError),
}

/// A port has come up or gone down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Which.
    pub port: Port,
    /// How it is now.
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

/// Brings a node's ports up, watches them, and recovers those that fail.
///
/// No call waits: each port has a sequence of its own, which [`Node::poll`] takes as far as it
/// goes. So one thread can run any number of nodes that wait for each other, and a dead link holds
/// up nothing else. Dropping a node leaves its hardware running.
pub struct Node<B> {
    shared: Arc<Shared<B>>,
    ports: Vec<Watch>,
    /// Starts SRIO, which its ports wait for.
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

struct Watch {
    port: Port,
    state: PortState,
    sequence: Option<Sequence>,
}

impl<B: Bus + Send + Sync + 'static> Node<B> {
    /// Checks the plan and begins to apply it. What is already as planned is not disturbed.
    pub fn new(bus: B, plan: NodePlan, board: Board) -> Result<Self, Error> {
        let (arena, queue) = (arena::of(&bus)?, board.check()?);
        let srio = plan.srio.as_ref().map(|srio| srio::Setup::new(plan.node, srio)).transpose()?;
        let mut hyperlink = Vec::new();
        if let Some(plan) = &plan.hyperlink {
            for (port, cabled) in (0..).zip(&plan.ports) {
                let setup = cabled
                    .as_ref()
                    .map(|cabled| hyperlink::Setup::new(port, cabled, plan.megabaud, arena));
                hyperlink.extend(setup.transpose()?);
            }
        }
        let hyperlink_ports = hyperlink.iter().map(|setup| Port::Hyperlink(setup.port));
        let srio_ports = srio.iter().flat_map(|setup| &setup.ports).map(|&port| Port::Srio(port));
        let watch = |port| Watch { port, state: PortState::Starting, sequence: None };
        let ports: Vec<_> = hyperlink_ports.chain(srio_ports).map(watch).collect();

        let shared = Arc::new(Shared { bus, board, plan, queue, hyperlink, srio });
        shared.status().adopt(&shared.plan);
        // Memory can outlast a reset that the links do not.
        for watch in ports.iter().filter(|watch| shared.check(watch.port).is_err()) {
            shared.status().set_port(watch.port, false);
        }
        if !shared.hyperlink.is_empty() {
            let edma = Edma::new(&shared.bus, queue);
            edma.disarm_quick_channels(&shared.board.edma_sets);
            shared.board.edma_channels.clone().for_each(|channel| edma.assign(channel));
        }
        Ok(Self {
            srio_start: shared.srio.is_some().then(|| shared.start_srio(Duration::ZERO)),
            shared,
            ports,
        })
    }

    /// Does whatever can be done now, and says which ports have changed. Call it every
    /// millisecond or so until the node [is settled](Self::is_settled), and every 10 to 20 after.
    pub fn poll(&mut self) -> Vec<Event> {
        let srio_fault = self.poll_srio();
        let mut events = Vec::new();
        for watch in &mut self.ports {
            let outcome = match watch.port {
                Port::Srio(_) if self.srio_start.is_some() => {
                    watch.sequence = None;
                    srio_fault.map(Err)
                }
                _ => watch.poll(&self.shared),
            };
            events.extend(outcome.and_then(|outcome| watch.record(outcome, &self.shared)));
        }
        self.shared.watch_edma();
        events
    }

    /// Whether every port has come up or been reported down.
    pub fn is_settled(&self) -> bool {
        self.ports.iter().all(|watch| watch.state != PortState::Starting)
    }

    /// How each cabled port is.
    pub fn ports(&self) -> impl Iterator<Item = Event> {
        self.ports.iter().map(|watch| Event { port: watch.port, state: watch.state })
    }

    /// The plan.
    pub fn plan(&self) -> &NodePlan {
        &self.shared.plan
    }

    /// The node's status area.
    pub fn status(&self) -> Status<'_, B> {
        self.shared.status()
    }

    /// Reads the hardware back, and checks it against the plan. A port that is down is exempt.
    pub fn verify(&self) -> Result<(), Error> {
        let Shared { bus, plan, hyperlink, srio, .. } = &*self.shared;
        let live = read_back(bus);
        let require = |holds: bool, fault| holds.then_some(()).ok_or(fault);
        require(live.stamp == Some(Stamp::of(plan)), Error::Differs("the status area"))?;
        for port in
            self.ports.iter().filter(|watch| watch.state == PortState::Up).map(|watch| watch.port)
        {
            let as_planned = match port {
                Port::Hyperlink(port) => {
                    let planned = hyperlink
                        .iter()
                        .find(|setup| setup.port == port)
                        .map(|setup| setup.segments);
                    live.hyperlink[usize::from(port)].as_ref().and_then(|live| live.segments)
                        == planned
                }
                Port::Srio(port) => {
                    let planned = srio.as_ref().map(|setup| (Some(setup.lanes), setup.forwarding));
                    let found = live.srio.as_ref().map(|live| (live.lanes, live.forwarding));
                    require(found == planned, Error::Differs("the SRIO ID or forwarding table"))?;
                    map::srio(bus).port(port).forwards()
                }
            };
            require(as_planned, Error::PortDiffers(port))?;
        }
        Ok(())
    }

    /// Verifies the hardware, and if that fails takes the ports down, so that [`Self::poll`] sets
    /// them up afresh and ranks know that writes may have been lost.
    pub fn audit(&mut self) -> Vec<Event> {
        if self.verify().is_ok() {
            return Vec::new();
        }
        let shared = &*self.shared;
        let up = self.ports.iter_mut().filter(|watch| watch.state == PortState::Up);
        let events =
            up.filter_map(|watch| watch.record(Err(PortError::Overwritten), shared)).collect();
        shared.status().adopt(&shared.plan);
        events
    }

    /// Mends what a rank that died may have left of its lease: the lock of its LSU. No living
    /// rank may be sharing that.
    pub fn reclaim(&self, lease: &Lease) {
        if srio::is_running(&self.shared.bus) {
            map::srio(&self.shared.bus).lsu(lease.lsu).break_lock();
        }
    }

    /// Keeps SRIO running, and gives the reason if it has just turned out not to be.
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

impl Watch {
    /// How the port turns out to be, if that is known yet.
    fn poll<B: Bus + Send + Sync + 'static>(
        &mut self,
        shared: &Arc<Shared<B>>,
    ) -> Option<Result<(), PortError>> {
        if self.state == PortState::Up {
            return Some(shared.check(self.port));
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
        shared.status().set_port(self.port, outcome.is_ok());
        if let (Port::Hyperlink(port), PortState::Up) = (self.port, before)
            && outcome != Err(PortError::Off)
        {
            // A rank that read the old state gets a bus error, where it might have hung the SoC.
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

    /// The ranks share one error flag, so the owner takes it and tells them all.
    fn watch_edma(&self) {
        let edma = Edma::new(&self.bus, self.queue);
        if !self.hyperlink.is_empty() && edma.has_error() {
            // Counted on both sides of the clearing, so that no rank finds neither flag nor count.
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
                    hyperlink::run(bus, board, setup.ok_or(PortError::Off)?, first).await
                }
                Port::Srio(port) => {
                    srio::run(bus, board, this.srio.as_ref().ok_or(PortError::Off)?, port).await
                }
            }
        })
    }
}
