//! One process's hold on one node.

use std::ops::Range;

use k2mpi_bus::Bus;
use k2mpi_k2h::plan::NodePlan;
use k2mpi_k2h::{
    Board, Event, Lease, Node, Port, PortState, RANK_SHARES, SHARES, Stamp, Status, arena,
};

use super::Error;
use super::ledger::{Claim, Page};

/// While it lasts, the node holds its plan and somebody owns it. Dropping it gives back its leases,
/// and leaves the hardware running.
pub struct Tenancy<B> {
    bus: B,
    plan: NodePlan,
    board: Board,
    page: Page,
    /// Present while this process is the owner.
    node: Option<Node<B>>,
    /// A bit for each share that this process has leased.
    leased: u64,
    replaced: Option<Stamp>,
    may_own: bool,
}

impl<B: Bus + Clone + Send + Sync + 'static> Tenancy<B> {
    /// Begins to apply `plan`, unless the node holds it already. Another plan is replaced only if
    /// no process is using it.
    pub fn begin(bus: B, plan: NodePlan, board: Board, page: Page) -> Result<Self, Error> {
        Self::new(bus, plan, board, page, true)
    }

    /// The same for a process that is never to be the owner, and so needs only the links.
    pub fn begin_as_guest(bus: B, plan: NodePlan, board: Board, page: Page) -> Result<Self, Error> {
        Self::new(bus, plan, board, page, false)
    }

    fn new(bus: B, plan: NodePlan, board: Board, page: Page, may_own: bool) -> Result<Self, Error> {
        arena::of(&bus)?;
        let mut this = Self {
            bus,
            plan,
            board,
            page: page.clone(),
            node: None,
            leased: 0,
            replaced: None,
            may_own,
        };
        page.alone(|| {
            this.replaced = this.status().stamp().filter(|&held| held != Stamp::of(&this.plan));
            admits(&this.bus, &this.plan, &page)?;
            page.take(&Claim::Tables)?;
            this.take_over()
        })?;
        Ok(this)
    }

    fn take_over(&mut self) -> Result<(), Error> {
        if self.may_own && self.node.is_none() && self.page.take(&Claim::Ownership)? {
            self.node = Some(Node::new(self.bus.clone(), self.plan.clone(), self.board.clone())?);
        }
        Ok(())
    }

    /// Does the owner's work, if no other process is doing it, and says which ports have changed.
    pub fn poll(&mut self) -> Result<Vec<Event>, Error> {
        self.take_over()?;
        Ok(self.node.as_mut().map(Node::poll).unwrap_or_default())
    }

    /// Has the owner check that nothing has overwritten its tables, and restore them if so.
    pub fn audit(&mut self) -> Result<Vec<Event>, Error> {
        let Some(node) = &mut self.node else { return Ok(Vec::new()) };
        self.page.alone(|| Ok(node.audit()))
    }

    /// Takes the node out of the fabric, if this process owns it and no other is using it.
    pub fn vacate_if_last(&mut self) -> Result<(), Error> {
        self.node.take().map_or(Ok(()), |_| vacate(&self.bus, &self.page))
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

    /// Leases equal runs of shares for `ranks` ranks: the usual number each, or as many as fit.
    pub fn lease(&mut self, ranks: usize) -> Result<Vec<Range<u8>>, Error> {
        self.lease_at_most(ranks, RANK_SHARES)
    }

    /// Leases for one rank, and leaves room for the rest of the node's `ranks`.
    pub fn lease_one_of(&mut self, ranks: usize) -> Result<Range<u8>, Error> {
        let fair = (usize::from(SHARES) / ranks.next_power_of_two()).clamp(1, RANK_SHARES.into());
        Ok(self.lease_at_most(1, fair as u8)?.remove(0))
    }

    fn lease_at_most(&mut self, ranks: usize, mut each: u8) -> Result<Vec<Range<u8>>, Error> {
        let is_idle = self.leased == 0 && self.page.holder(&Claim::Shares(0..SHARES))?.is_none();

        let leases = loop {
            match self.lease_runs(ranks, each)? {
                Some(leases) => break leases,
                None if each > 1 => each /= 2,
                None => return Err(Error::Full(ranks)),
            }
        };
        if let Some(node) = self.owned().filter(|_| is_idle) {
            for shares in &leases {
                node.reclaim(&Lease::new(shares.clone(), &self.board)?);
            }
        }
        Ok(leases)
    }

    /// Takes back a lease, in which no write can land any more.
    pub fn release(&mut self, shares: Range<u8>) {
        self.leased &= !mask(&shares);
        self.page.release(&Claim::Shares(shares));
    }

    /// All the runs, or none.
    fn lease_runs(&mut self, ranks: usize, each: u8) -> Result<Option<Vec<Range<u8>>>, Error> {
        let mut leases = Vec::new();
        for shares in (0..SHARES).step_by(each.into()).map(|first| first..first + each) {
            let is_wanted = leases.len() < ranks && self.leased & mask(&shares) == 0;
            if is_wanted && self.page.take(&Claim::Shares(shares.clone()))? {
                self.leased |= mask(&shares);
                leases.push(shares);
            }
        }
        if leases.len() == ranks {
            return Ok(Some(leases));
        }
        leases.into_iter().for_each(|shares| self.release(shares));
        Ok(None)
    }
}

impl<B> Drop for Tenancy<B> {
    fn drop(&mut self) {
        // In this order, whoever finds the tables unused finds the node without an owner too.
        for claim in [Claim::Shares(0..SHARES), Claim::Ownership, Claim::Tables] {
            self.page.release(&claim);
        }
    }
}

/// Checks that the node holds `plan`, or could be given it now.
pub fn admits(bus: &impl Bus, plan: &NodePlan, page: &Page) -> Result<(), Error> {
    arena::of(bus)?;
    if Status::new(bus).stamp() == Some(Stamp::of(plan)) {
        return Ok(());
    }
    require_unused(bus, page)
}

/// Takes a node out of the fabric, unless a process is using it.
pub fn vacate(bus: &impl Bus, page: &Page) -> Result<(), Error> {
    page.alone(|| {
        require_unused(bus, page)?;
        k2mpi_k2h::reset(bus);
        Ok(())
    })
}

fn require_unused(bus: &impl Bus, page: &Page) -> Result<(), Error> {
    let held = || Status::new(bus).stamp().map_or(0, |stamp| stamp.fabric);
    page.holder(&Claim::Tables)?
        .map_or(Ok(()), |process| Err(Error::InUse { process, held: held() }))
}

fn mask(shares: &Range<u8>) -> u64 {
    shares.clone().map(|share| 1 << share).sum()
}
