//! One process's hold on one node.

use std::collections::BTreeSet;
use std::ops::Range;

use k2mpi_bus::Bus;
use k2mpi_k2h::plan::NodePlan;
use k2mpi_k2h::{Board, Event, Node, Port, PortState, RANK_SHARES, SHARES, Stamp, Status, arena};

use crate::lock_file::{Claim, LockFile};
use crate::{Error, JobEntry, JobId, Jobs, LeaseEntry};

/// While it lasts, the node holds its plan and somebody owns it. Dropping it unlocks its leases,
/// and leaves the hardware running.
pub struct Attachment<B> {
    bus: B,
    plan: NodePlan,
    board: Board,
    lock_file: LockFile,
    /// Present while this process is the owner.
    node: Option<Node<B>>,
    replaced: Option<Stamp>,
    may_own: bool,
}

impl<B: Bus + Clone + Send + Sync + 'static> Attachment<B> {
    /// Begins to apply `plan`, unless the node holds it already. Another plan is replaced only if
    /// no process is using it.
    pub fn begin(bus: B, plan: NodePlan, board: Board, lock_file: LockFile) -> Result<Self, Error> {
        Self::new(bus, plan, board, lock_file, true)
    }

    /// The same for a process that is never to be the owner, and so needs only the links.
    pub fn begin_as_guest(
        bus: B,
        plan: NodePlan,
        board: Board,
        lock_file: LockFile,
    ) -> Result<Self, Error> {
        Self::new(bus, plan, board, lock_file, false)
    }

    fn new(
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
            lock_file: lock_file.clone(),
            node: None,
            replaced: None,
            may_own,
        };
        lock_file.exclusively(|| {
            this.replaced = this.status().stamp().filter(|&held| held != Stamp::of(&this.plan));
            check_plan_applies(&this.bus, &this.plan, &lock_file)?;
            lock_file.take(&Claim::Tables)?;
            this.take_over()
        })?;
        Ok(this)
    }

    fn take_over(&mut self) -> Result<(), Error> {
        if self.may_own && self.node.is_none() && self.lock_file.take(&Claim::Ownership)? {
            self.node = Some(Node::new(self.bus.clone(), self.plan.clone(), self.board.clone())?);
        }
        Ok(())
    }

    /// Does the owner's work, if no other process is doing it, and says which ports have changed.
    pub fn poll(&mut self) -> Result<Vec<Event>, Error> {
        if self.may_own && self.node.is_none() && self.lock_file.owner()?.is_none() {
            // A new owner reads the tables back, which takes the gate.
            self.lock_file.clone().exclusively(|| self.take_over())?;
        }
        Ok(self.node.as_mut().map(Node::poll).unwrap_or_default())
    }

    /// Has the owner check that nothing has overwritten its tables, and restore them if so.
    pub fn audit(&mut self) -> Result<Vec<Event>, Error> {
        let Some(node) = &mut self.node else { return Ok(Vec::new()) };
        self.lock_file.exclusively(|| Ok(node.audit()))
    }

    /// Takes the node out of the fabric, if this process owns it and no other is using it.
    pub fn vacate_if_last(&mut self) -> Result<(), Error> {
        self.node.take().map_or(Ok(()), |_| reset_if_unused(&self.bus, &self.lock_file))
    }

    /// Has the next poll set the ports up afresh, since other code has had them meanwhile.
    pub fn restart(&mut self) {
        self.node = None;
    }

    /// Where the node's users are recorded.
    pub fn lock_file(&self) -> &LockFile {
        &self.lock_file
    }

    /// The node, if this process owns it.
    pub fn owned(&self) -> Option<&Node<B>> {
        self.node.as_ref()
    }

    /// How a port is, as far as only the owner can tell.
    pub fn port(&self, port: Port) -> Option<PortState> {
        self.owned()?.ports().find(|event| event.port == port).map(|event| event.state)
    }

    /// The plan that the node held before, if that was another.
    pub fn replaced(&self) -> Option<Stamp> {
        self.replaced
    }

    /// The node's bus.
    pub fn bus(&self) -> &B {
        &self.bus
    }

    /// The board's settings.
    pub fn board(&self) -> &Board {
        &self.board
    }

    /// What the owner tells the ranks.
    pub fn status(&self) -> Status<'_, B> {
        Status::new(&self.bus)
    }

    /// The most shares that each of `ranks` more ranks could lease now, up to the usual number.
    pub fn shares_for(&self, ranks: usize) -> Result<u8, Error> {
        let jobs = self.lock_file.jobs()?;
        for each in lease_sizes(RANK_SHARES) {
            let mut free = 0;
            for shares in runs(each).filter(|shares| !jobs.hold_any_of(shares)) {
                free += usize::from(!self.lock_file.is_locked(shares)?);
            }
            if free >= ranks {
                return Ok(each);
            }
        }
        Err(self.shortage(&jobs, ranks))
    }

    /// Leases a run of `most` shares, or a shorter one if none is free, to a rank of `job`, which
    /// also runs on `other_nodes`. `describe` says what it will use. A process takes only one.
    pub fn lease(
        &self,
        most: u8,
        (job, other_nodes): (JobId, Vec<String>),
        describe: impl FnOnce(Range<u8>) -> Result<LeaseEntry, Error>,
    ) -> Result<LeaseEntry, Error> {
        self.lock_file.update_jobs(|jobs| {
            let Some(shares) = self.lock_file.take_free(jobs, lease_sizes(most).flat_map(runs))?
            else {
                return Ok(Err(self.shortage(jobs, 1)));
            };
            Ok(describe(shares).inspect(|lease| match jobs.entry_mut(job) {
                Some(entry) => entry.leases.push(lease.clone()),
                None => jobs.entries.push(JobEntry {
                    job,
                    leases: vec![lease.clone()],
                    has_ended_here: false,
                    awaited: other_nodes,
                }),
            }))
        })?
    }

    fn shortage(&self, jobs: &Jobs, ranks: usize) -> Error {
        const MOST_NAMED: usize = 8;
        let awaited = BTreeSet::from_iter(jobs.in_doubt().flat_map(|entry| &entry.awaited));
        let Some(file) = self.lock_file.jobs_file().filter(|_| !awaited.is_empty()) else {
            return Error::Full(ranks);
        };
        let mut nodes =
            Vec::from_iter(awaited.iter().take(MOST_NAMED).map(|it| it.as_str())).join(", ");
        if awaited.len() > MOST_NAMED {
            nodes += &format!(" and {} more nodes", awaited.len() - MOST_NAMED);
        }
        Error::Held { nodes, file: file.into() }
    }
}

/// `most`, and then each half of the last.
fn lease_sizes(most: u8) -> impl Iterator<Item = u8> {
    std::iter::successors(Some(most), |&size| (size > 1).then_some(size / 2))
}

/// The node's shares, in runs of `size`.
fn runs(size: u8) -> impl Iterator<Item = Range<u8>> {
    (0..SHARES).step_by(size.into()).map(move |first| first..first + size)
}

impl<B> Drop for Attachment<B> {
    fn drop(&mut self) {
        // In this order, whoever finds the tables unused finds the node without an owner too.
        for claim in [Claim::Shares(0..SHARES), Claim::Ownership, Claim::Tables] {
            self.lock_file.release(&claim);
        }
    }
}

/// Checks that the node holds `plan`, or could be given it now.
pub fn check_plan_applies(
    bus: &impl Bus,
    plan: &NodePlan,
    lock_file: &LockFile,
) -> Result<(), Error> {
    arena::check(bus)?;
    if Status::new(bus).stamp() == Some(Stamp::of(plan)) {
        return Ok(());
    }
    require_unused(bus, lock_file)
}

/// Takes a node out of the fabric, unless a process is using it.
pub fn reset_if_unused(bus: &impl Bus, lock_file: &LockFile) -> Result<(), Error> {
    lock_file.exclusively(|| {
        require_unused(bus, lock_file)?;
        k2mpi_k2h::reset(bus);
        Ok(())
    })
}

fn require_unused(bus: &impl Bus, lock_file: &LockFile) -> Result<(), Error> {
    let held = || Status::new(bus).stamp().map_or(0, |stamp| stamp.fabric);
    lock_file
        .holder(&Claim::Tables)?
        .map_or(Ok(()), |process| Err(Error::InUse { process, held: held() }))
}
