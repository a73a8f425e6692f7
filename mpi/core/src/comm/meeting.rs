//! How two groups become an intercommunicator, whether or not they are of one job.
//!
//! Each rank gives its leader a line for the group's roster. The leaders swap rosters, and each passes
//! on the one that it gets. Where jobs meet, a line also has the card by which its rank is reached.

use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::context::Context;
use super::{Comm, Endpoint, Inter, Members, OwnContext};
use crate::pml::ProcName;
use crate::{ConnectMode, Group, Result, ensure, error};

/// The start of a rank's line in a roster. Its card follows.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    job: U64,
    rank: U32,
    context: U32,
    card_bytes: U32,
}

/// A rank of the other group.
struct Stranger<'a> {
    name: ProcName,
    context: Context,
    card: &'a [u8],
}

fn read(mut roster: &[u8]) -> Result<Vec<Stranger<'_>>> {
    let mut strangers = Vec::new();
    while let Ok((entry, mut rest)) = Entry::read_from_prefix(roster)
        && let Some(card) = rest.split_off(..entry.card_bytes.get() as usize)
    {
        let name = ProcName { job: entry.job.get(), rank: entry.rank.get() };
        strangers.push(Stranger { name, context: Context(entry.context.get()), card });
        roster = rest;
    }
    ensure!(
        roster.is_empty() && !strangers.is_empty(),
        Other,
        "the other group's roster is garbled"
    );
    Ok(strangers)
}

impl Comm {
    /// Joins this communicator's group to one that it shares no communicator with. Only the `root`
    /// is asked `how`. If it fails, all ranks do.
    pub fn connect_accept<'a>(
        &self,
        root: i32,
        how: impl FnOnce() -> Result<ConnectMode<'a>>,
    ) -> Result<Self> {
        self.check_connect_root(root)?;
        let (mpi, outside) = (self.mpi(), self.mpi().dpm()?);
        let (own, local) = self.muster()?;
        let swap = |ours: &[u8]| outside.exchange(mpi, how()?, ours);
        let roster = self.swap_rosters(root, &own, self.card(), swap)?;
        Self::of_roster(own, local, &read(&roster)?)?.greeted()
    }

    pub(crate) fn check_connect_root(&self, root: i32) -> Result<()> {
        let size = self.size();
        ensure!(!self.is_inter(), Comm, "the communicator must not be an intercommunicator");
        ensure!((0..size).contains(&root), Root, "the root is {root}, but there are {size} ranks");
        Ok(())
    }

    /// Like [`Comm::connect_accept`], for groups whose leaders can `swap` as often as they need to.
    pub(super) fn join_by(
        &self,
        leader: i32,
        swap: impl Fn(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let (own, local) = self.muster()?;
        let roster = self.swap_rosters(leader, &own, Ok(Vec::new()), &swap)?;
        let (remote, routes) = (read(&roster)?, self.mpi().routes());
        if self.group().members().iter().all(|&peer| routes.remote_proc(peer).is_none())
            && remote.iter().all(|it| routes.own_rank(it.name).is_some())
        {
            return Self::of_roster(own, local, &remote);
        }
        let roster = self.swap_rosters(leader, &own, self.card(), &swap)?;
        Self::of_roster(own, local, &read(&roster)?)?.greeted()
    }

    pub(super) fn muster(&self) -> Result<(OwnContext, Members)> {
        let own = OwnContext::new(self.mpi());
        let answers = self.roll_call(&own).run(self.mpi())?;
        Ok((own, answers.iter().map(|answer| answer.endpoint).collect()))
    }

    fn card(&self) -> Result<Vec<u8>> {
        let mpi = self.mpi();
        mpi.engine().remote_modex_blob(|| mpi.dpm()?.open_btl(mpi))
    }

    fn swap_rosters(
        &self,
        leader: i32,
        own: &OwnContext,
        card: Result<Vec<u8>>,
        swap: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let ProcName { job, rank } = self.mpi().routes().name(self.mpi().me());
        let line = card.map(|card| {
            let [rank, context, card_bytes] = [rank, own.1.0, card.len() as u32].map(U32::new);
            [Entry { job: job.into(), rank, context, card_bytes }.as_bytes(), &card].concat()
        });
        self.leader_exchange(leader, line, |lines| swap(&lines.concat()))
    }

    fn of_roster(own: OwnContext, local: Members, remote: &[Stranger<'_>]) -> Result<Self> {
        let mpi = own.0;
        let admit = |&Stranger { name, context, card }: &Stranger<'_>| {
            Ok(Endpoint {
                peer: mpi.with_engine(|engine| engine.add_remote_proc(name, card))?,
                context,
            })
        };
        let remote = remote.iter().map(admit).collect::<Result<Members>>()?;
        let shared = local.group.intersection(&remote.group).size();
        ensure!(shared == 0, Comm, "the two groups must be disjoint, but share {shared} ranks");
        let first = |group: &Group| mpi.routes().name(group.members()[0]);
        let local_first = first(&local.group) < first(&remote.group);
        Ok(Self::new(own, remote, Some(Inter { local, local_first })))
    }

    /// Has the two groups exchange a word, so that each will notice the other's death.
    fn greeted(self) -> Result<Self> {
        let greeting = self.roll_call(&self.0.own).run(self.mpi());
        greeting
            .map(|_| self)
            .map_err(|cause| error!(Other, "cannot reach the other group: {cause}"))
    }
}
