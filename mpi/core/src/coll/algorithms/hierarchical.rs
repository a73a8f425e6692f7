//! Hierarchical collectives (the `hierarch` component), for communicators that span nodes.
//!
//! A call has up to three phases: within each group of a [`Hierarchy`], among the groups' leaders,
//! and within each group again. Each phase is an ordinary collective on a sub-team. So the leaders
//! of the nodes can be grouped again by module, and a phase within a node can use shared memory.
//! The phases add rounds, but only one rank of each node uses the links between nodes.

use alloc::vec::Vec;
use core::ops::Range;

use super::{Blocks, Builder, Family, Role};
use crate::coll::Collective::*;
use crate::coll::fabric::HAS_FABRIC;
use crate::coll::{Collective, Component, Hierarchy, Locality, Root, Team};
use crate::{Buffer, Reduction, Result};

/// Above this size, a flat ring through ranks that are in node order puts no more bytes on the
/// links, and needs no phases.
const MAX_ALLGATHER_BYTES: usize = 256 << 10;

/// Builds the phases of one call on one level of the hierarchy.
struct Phases<'a> {
    /// The builder for the whole team.
    whole: Builder<'a>,
    level: &'a Hierarchy,
    /// The index of the caller's group, and that group's ranks and locality.
    index: usize,
    group: &'a [usize],
    locality: Locality<'a>,
    /// Each group's leader. The root of a call leads its own group.
    leaders: Vec<usize>,
    above: Locality<'a>,
}

impl Builder<'_> {
    /// Builds `call` hierarchically or as one shared-memory step, if the team's locality allows.
    /// Returns false if a flat algorithm must build it.
    #[inline]
    pub fn by_locality(&mut self, call: &Collective) -> Result<bool> {
        match self.team.locality {
            Locality::Hierarchical { level, has_shm } if self.should_use_hierarchy(level, call) => {
                self.hierarchical(level, has_shm, level.above(), call).map(|()| true)
            }
            Locality::Hosts(wiring) if HAS_FABRIC => self.among_hosts(wiring, call).map(|()| true),
            Locality::Shm if call.suits_shm(self.tuning, self.rank, self.size) => {
                if !self.announced_shm_bcast(call)? {
                    self.steps.shm_collective(call);
                }
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn should_use_hierarchy(&self, level: &Hierarchy, call: &Collective) -> bool {
        let family = call.family().filter(|&it| self.tuning.prefers(Component::Hierarchical, it));
        family.is_some_and(|family| match call {
            // Even with one rank in each module, a broadcast gains by following their order.
            Bcast { .. } => true,
            _ if level.is_trivial() => false,
            Allgather { recv, .. } => {
                recv.total_size() <= MAX_ALLGATHER_BYTES || !level.is_in_order()
            }
            _ if level.is_in_order() => true,
            _ => family != Family::Scan && call.reduction().is_none_or(Reduction::is_commutative),
        })
    }

    /// Builds `call` in the groups of `level`, whose leaders have the locality `above`.
    #[inline(never)]
    pub fn hierarchical(
        &mut self,
        level: &Hierarchy,
        has_shm: bool,
        above: Locality<'_>,
        call: &Collective,
    ) -> Result<()> {
        let index = level.group_of(self.rank);
        // A scan leaves a group's total at its last rank, so that rank leads.
        let is_scan = matches!(call, Scan { .. } | Exscan { .. });
        let leader = |group: &[usize]| group[if is_scan { group.len() - 1 } else { 0 }];
        let mut leaders: Vec<_> = level.groups().map(leader).collect();
        let mut root_group = 0;
        if let Bcast { root, .. } | Reduce { root, .. } = call
            && let Role::Intra(root) = self.role(*root)?
        {
            root_group = level.group_of(root);
            leaders[root_group] = root;
        }
        let locality = if has_shm { Locality::Shm } else { Locality::Flat };
        let (whole, group) = (Builder { team: self.team, steps: self.steps }, level.group(index));
        let mut phases = Phases { whole, level, index, group, locality, leaders, above };
        match call {
            Bcast { data, .. } => phases.bcast(data, root_group),
            Reduce { send, recv, .. } => phases.reduce(send.as_ref(), recv, root_group),
            Allreduce { send, recv, .. } => phases.allreduce(send.as_ref(), recv),
            Scan { send, recv, .. } => phases.scan(send.as_ref(), recv),
            Exscan { send, recv, .. } => phases.exscan(send.as_ref(), recv),
            Allgather { send, recv } => phases.allgather(send.as_ref(), recv),
            _ => phases.barrier(),
        }?;
        self.steps.algorithm = None;
        Ok(())
    }

    /// Adds the steps that `build` makes for a team of `ranks`, if the caller is one of them.
    fn in_subteam(
        &mut self,
        ranks: &[usize],
        locality: Locality<'_>,
        build: &dyn Fn(&mut Builder<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(rank) = ranks.iter().position(|&rank| rank == self.rank) else { return Ok(()) };
        let team =
            Team { rank, size: ranks.len(), locality, topology: None, wiring: None, ..*self.team };
        self.steps.add_subteam_steps(ranks, |steps| build(&mut Builder { team: &team, steps }))
    }
}

impl Phases<'_> {
    /// Fan-in within each group, a barrier among the leaders, and fan-out. In shared memory a whole
    /// barrier replaces each half.
    fn barrier(&mut self) -> Result<()> {
        let half = |phases: &mut Self, by_messages: fn(&mut Builder<'_>)| {
            phases.whole.in_subteam(phases.group, phases.locality, &|group| {
                if !group.by_locality(&Barrier)? {
                    by_messages(group);
                }
                Ok(())
            })
        };
        half(self, |group| group.fan_in())?;
        self.among_leaders(&Barrier)?;
        half(self, |group| group.fan_out())
    }

    fn bcast(&mut self, data: &Buffer, root_group: usize) -> Result<()> {
        self.among_leaders(&self.bcast_phase(data, root_group.into()))?;
        self.bcast_from_leader(data)
    }

    fn reduce(&mut self, send: Option<&Buffer>, recv: &Buffer, root_group: usize) -> Result<()> {
        let root = self.leaders[root_group];
        let is_root = self.whole.rank == root;
        let operand = self.whole.rooted_operands(send, recv, root)?;
        let partial = match self.group.len() {
            _ if is_root => recv.clone(),
            _ if !self.is_leader() => Buffer::EMPTY,
            1 => operand.clone(),
            _ => self.whole.steps.operand(operand.size())?,
        };
        self.reduce_to_leader(operand, &partial)?;
        let (send, recv) = if is_root { (None, partial) } else { (Some(partial), Buffer::EMPTY) };
        let root = root_group.into();
        self.among_leaders(&Reduce { send, recv, reduction: self.reduction(), root })
    }

    fn allreduce(&mut self, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        self.reduce_to_leader(self.whole.operands(send, recv)?, recv)?;
        let reduction = self.reduction();
        self.among_leaders(&Allreduce { send: None, recv: recv.clone(), reduction })?;
        self.bcast_from_leader(recv)
    }

    /// Scans each group, and then combines the earlier groups' total with each result.
    fn scan(&mut self, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        let reduction = self.reduction();
        self.in_group(&Scan { send: send.cloned(), recv: recv.clone(), reduction })?;
        if let Some(before) = self.prefix_of_groups(recv)? {
            self.whole.steps.reduce(&before, recv, recv);
        }
        Ok(())
    }

    /// Like [`Self::scan`], but the leader must add its own operand to get its group's total.
    fn exscan(&mut self, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        let (is_last, reduction, whole) = (self.is_leader(), self.reduction(), &mut self.whole);
        let is_first = whole.rank == self.group[0];
        let own =
            if whole.rank == 0 { send.unwrap_or(recv) } else { whole.operands(send, recv)? };
        let total = if is_last { whole.steps.operand(own.size())? } else { own.clone() };
        whole.steps.copy(own, &total);
        self.in_group(&Exscan { send: send.cloned(), recv: recv.clone(), reduction })?;
        if is_last && !is_first {
            self.whole.steps.reduce(recv, &total, &total);
        }
        match self.prefix_of_groups(&total)? {
            Some(before) if is_first => self.whole.steps.copy(&before, recv),
            Some(before) => self.whole.steps.reduce(&before, recv, recv),
            None => {}
        }
        Ok(())
    }

    /// Gathers to the leaders, allgathers among them and broadcasts. The blocks are arranged group
    /// by group: directly in `recv` if they are equal and that is rank order, otherwise in scratch
    /// memory.
    fn allgather(&mut self, send: Option<&Buffer>, recv: &Blocks) -> Result<()> {
        let (level, whole) = (self.level, &mut self.whole);
        let (me, size) = (whole.rank, whole.size);
        recv.check(size)?;
        // The counts decided whether to use the hierarchy, and they fix each block's place in a
        // message. So the ranks must agree on them.
        whole.steps.refine_fingerprint([level.count()].into_iter().chain(recv.varied_sizes()));
        let own = recv.get(me, size);
        send.map_or(Ok(()), |send| whole.copy_own_block(send, &own))?;
        let all = match recv {
            Blocks::Even(all) if level.is_in_order() => all.clone(),
            _ => whole.steps.scratch(recv.total_size())?,
        };
        let mut starts = alloc::vec![0];
        for (place, &rank) in level.order.iter().enumerate() {
            starts.push(starts[place] + recv.get(rank, size).size());
        }
        let part = |places: Range<usize>| all.slice(starts[places.start]..starts[places.end]);
        let block = |place: usize| part(place..place + 1);
        let span = level.span(self.index);
        let mine = block(span.start + self.group.partition_point(|&rank| rank < me));
        whole.steps.copy(&own, &mine);

        let blocks = Blocks::Varied(span.map(block).collect());
        let send = (!self.is_leader()).then_some(mine);
        self.in_group(&match self.locality {
            Locality::Shm => Allgather { send: None, recv: blocks },
            _ => Gather { send, recv: blocks, root: self.leader_as_root() },
        })?;
        let is_even = matches!(recv, Blocks::Even(_))
            && level.groups().all(|group| group.len() == self.group.len());
        let shares = match is_even {
            true => Blocks::Even(all.clone()),
            false => Blocks::Varied((0..level.count()).map(|it| part(level.span(it))).collect()),
        };
        self.among_leaders(&Allgather { send: None, recv: shares })?;
        self.bcast_from_leader(&all)?;
        for (place, &rank) in level.order.iter().enumerate() {
            self.whole.steps.copy(&block(place), &recv.get(rank, size));
        }
        Ok(())
    }

    /// Reduces the group's operands into its leader's `result`, which may be the leader's operand.
    fn reduce_to_leader(&mut self, operand: &Buffer, result: &Buffer) -> Result<()> {
        let (send, recv) = match self.is_leader() {
            true => ((!operand.aliases(result)).then(|| operand.clone()), result.clone()),
            false => (Some(operand.clone()), Buffer::EMPTY),
        };
        let (reduction, root) = (self.reduction(), self.leader_as_root());
        self.in_group(&Reduce { send, recv, reduction, root })
    }

    /// Gives every rank the reduction of the `total`s at the leaders of all earlier groups. The
    /// first group gets `None`.
    fn prefix_of_groups(&mut self, total: &Buffer) -> Result<Option<Buffer>> {
        let before =
            (self.index > 0).then(|| self.whole.steps.operand(total.size())).transpose()?;
        let (send, recv) = (Some(total.clone()), before.clone().unwrap_or(Buffer::EMPTY));
        self.among_leaders(&Exscan { send, recv, reduction: self.reduction() })?;
        before.map(|before| self.bcast_from_leader(&before).map(|()| before)).transpose()
    }

    fn bcast_from_leader(&mut self, data: &Buffer) -> Result<()> {
        self.in_group(&self.bcast_phase(data, self.leader_as_root()))
    }

    /// A broadcast within another kind of collective is always exact.
    fn bcast_phase(&self, data: &Buffer, root: Root) -> Collective {
        let is_exact = self.whole.steps.bcast.as_ref().is_none_or(|call| call.is_exact);
        Bcast { data: data.clone(), root, is_exact }
    }

    fn in_group(&mut self, call: &Collective) -> Result<()> {
        self.whole.in_subteam(self.group, self.locality, &|group| group.build(call))
    }

    fn among_leaders(&mut self, call: &Collective) -> Result<()> {
        self.whole.in_subteam(&self.leaders, self.above, &|leaders| leaders.build(call))
    }

    fn is_leader(&self) -> bool {
        self.whole.rank == self.leaders[self.index]
    }

    /// The group's leader, as the root of a call within the group.
    fn leader_as_root(&self) -> Root {
        Root::Rank(self.group.partition_point(|&rank| rank < self.leaders[self.index]))
    }

    fn reduction(&self) -> Reduction {
        self.whole.steps.reduction().clone()
    }
}
