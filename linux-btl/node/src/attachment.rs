//! One process's hold on one node: applying the plan, and electing the Owner.
//!
//! Any number of processes may attach to a node, provided that they want the same plan. The one
//! that holds [`Lock::Owner`] runs the ports, and when it exits another takes over. Nothing here
//! knows what is behind the [`Bus`], so boards and virtual SoCs run the same code.

use k2mpi_bus::Bus;
use k2mpi_k2h::plan::{NodePlan, SrioMap};
use k2mpi_k2h::reroute::{Planner, Rerouter};
use k2mpi_k2h::{Board, Event, Node, Port, PortState, SHARES, Stamp, Status, arena};

use crate::lock_file::Lock;
use crate::{Error, LockFile};

/// Keeps a node's plan from being replaced. Dropping it releases this process's locks, and leaves
/// the hardware running.
pub struct Attachment<B: Bus> {
    /// The node's hardware.
    pub bus: B,
    /// Shows which processes are using the node.
    pub lock_file: LockFile,
    /// Whether the node held a different plan before.
    pub has_replanned: bool,
    plan: NodePlan,
    pub(crate) board: Board,
    /// Present while this process is the Owner.
    node: Option<Node<B>>,
    may_own: bool,
    /// Present if this process routes round failures while it is the Owner; and the work of that.
    pub(crate) rerouting: Option<Rerouting>,
    rerouter: Option<Rerouter<B>>,
}

/// What a [`Rerouter`] is made of.
pub(crate) struct Rerouting {
    pub map: SrioMap,
    pub names: Vec<String>,
    pub planner: fn() -> Box<dyn Planner + Send>,
}

impl<B: Bus + Clone + Send + Sync + 'static> Attachment<B> {
    /// Attaches, and begins to apply `plan` unless the node holds it already. A different plan is
    /// replaced only if no process is using it. `may_own` says that `bus` maps every register
    /// block.
    pub fn new(
        bus: B,
        plan: NodePlan,
        board: Board,
        lock_file: LockFile,
        may_own: bool,
    ) -> Result<Self, Error> {
        arena::check(&bus)?;
        let mut this = Self {
            bus,
            plan,
            board,
            lock_file,
            node: None,
            has_replanned: false,
            may_own,
            rerouting: None,
            rerouter: None,
        };
        this.lock_file.clone().exclusively(|| {
            this.has_replanned =
                this.status().stamp().is_some_and(|it| it != Stamp::of(&this.plan));
            check_plan_applies(&this.bus, &this.plan, &this.lock_file)?;
            this.lock_file.try_lock(&Lock::Tables)?;
            this.try_to_own()
        })?;
        Ok(this)
    }

    fn try_to_own(&mut self) -> Result<(), Error> {
        if self.may_own && self.node.is_none() && self.lock_file.try_lock(&Lock::Owner)? {
            self.node = Some(Node::new(self.bus.clone(), self.plan.clone(), self.board.clone())?);
        }
        Ok(())
    }

    /// Takes over if the node has no Owner. Then, as the Owner, advances each port and returns the
    /// ports that changed.
    pub(crate) fn poll_ports(&mut self) -> Result<Vec<Event>, Error> {
        if self.may_own && self.node.is_none() && self.lock_file.owner()?.is_none() {
            // A new Owner reads the tables back, which needs the mutex.
            self.lock_file.clone().exclusively(|| self.try_to_own())?;
        }
        match &mut self.node {
            None => Ok(Vec::new()),
            Some(node) if node.all_ports_up() => Ok(node.poll()),
            // Bringing a port up writes its table.
            Some(node) => self.lock_file.holding(&Lock::SegmentIndex, || Ok(node.poll())),
        }
    }

    /// As the Owner, probes the neighbours and takes this node's part in any repair. Returns whether
    /// that needs frequent polls.
    pub(crate) fn poll_routes(&mut self) -> Result<bool, Error> {
        let (Some(node), Some(Rerouting { map, names, planner })) = (&self.node, &self.rerouting)
        else {
            return Ok(false);
        };
        if self.rerouter.is_none() && self.plan.srio.is_some() {
            self.rerouter = Rerouter::new(node, map.clone(), names.clone(), planner());
        }
        let Some(rerouter) = &mut self.rerouter else { return Ok(false) };
        if rerouter.is_due() {
            // Tools that use the owner's LSU hold the mutex.
            self.lock_file.holding(&Lock::Mutex, || {
                rerouter.poll(node);
                Ok::<(), Error>(())
            })?;
        }
        Ok(rerouter.is_busy())
    }

    /// As the Owner, checks that nothing has overwritten the tables, and restores them if so.
    pub(crate) fn audit(&mut self) -> Result<Vec<Event>, Error> {
        let Some(node) = &mut self.node else { return Ok(Vec::new()) };
        self.lock_file.exclusively(|| Ok(node.audit()))
    }

    /// Takes the node out of the fabric, if this process is its Owner and its only user.
    pub(crate) fn reset_if_last(&mut self) -> Result<(), Error> {
        self.rerouter = None;
        self.node.take().map_or(Ok(()), |_| reset_if_unused(&self.bus, &self.lock_file))
    }

    /// Makes the next poll set the ports up afresh. Call it after other code has reprogrammed them.
    pub fn restart(&mut self) {
        (self.rerouter, self.node) = (None, None);
    }

    /// The node's ports, if this process is the Owner.
    pub fn owned(&self) -> Option<&Node<B>> {
        self.node.as_ref()
    }

    /// The detailed state of a port, which only the Owner knows.
    pub fn port(&self, port: Port) -> Option<PortState> {
        self.owned()?.ports().find(|event| event.port == port).map(|event| event.state)
    }

    /// The part of the arena in which the Owner publishes the port states for all users.
    pub fn status(&self) -> Status<'_, B> {
        Status::new(&self.bus)
    }
}

impl<B: Bus> Drop for Attachment<B> {
    fn drop(&mut self) {
        self.rerouter = None;
        // In this order, a process that finds the tables unused also finds that there is no Owner.
        for lock in [Lock::Shares(0..SHARES), Lock::Owner, Lock::Tables] {
            self.lock_file.unlock(&lock);
        }
    }
}

/// Checks that the node holds `plan`, or could be given it now.
pub fn check_plan_applies(bus: &impl Bus, plan: &NodePlan, locks: &LockFile) -> Result<(), Error> {
    arena::check(bus)?;
    let holds_it = Status::new(bus).stamp() == Some(Stamp::of(plan));
    if holds_it { Ok(()) } else { require_unused(bus, locks) }
}

/// Has the node's next Owner apply `plan` as it is, whatever repair the last one left. A node that
/// another process is using keeps its repair.
pub fn forget_repair(bus: &impl Bus, plan: &NodePlan, locks: &LockFile) -> Result<(), Error> {
    arena::check(bus)?;
    locks.exclusively(|| {
        if locks.user()?.is_none() {
            Status::new(bus).forget_repair(plan);
        }
        Ok(())
    })
}

/// Takes a node out of the fabric. Fails if another process is using it.
pub fn reset_if_unused(bus: &impl Bus, locks: &LockFile) -> Result<(), Error> {
    locks.exclusively(|| require_unused(bus, locks).map(|()| k2mpi_k2h::reset(bus)))
}

fn require_unused(bus: &impl Bus, locks: &LockFile) -> Result<(), Error> {
    let held = || Status::new(bus).stamp().map_or(0, |stamp| stamp.fabric);
    locks.user()?.map_or(Ok(()), |process| Err(Error::InUse { process, held: held() }))
}
