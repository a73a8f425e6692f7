//! Hierarchical collectives (the `hierarch` component), for communicators that span nodes.
//!
//! A call has up to three phases: within each group of a [`Hierarchy`], among the groups' leaders,
//! and within each group again. Each phase is an ordinary collective on a sub-team. So the leaders
//! of the nodes can be grouped again by module, and a phase within a node can use shared memory.
//! The phases add rounds, but only one rank of each node uses the links between nodes.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Blocks, Builder, Family, Role};
use crate::coll::{Collective, Component, Hierarchy, Locality, Root, Team};
use crate::{Buffer, Reduction, Result};

/// Above this size, a flat ring through ranks that are in node order puts no more bytes on the
/// links, and needs no phases.
const MAX_ALLGATHER_BYTES: usize = 256 << 10;

/// One level of the hierarchy, as one rank sees it during one call.
struct Groups<'a> {
    level: &'a Hierarchy,
    /// The index of the caller's group, and that group's ranks and locality.
    index: usize,
    group: &'a [usize],
    locality: Locality<'a>,
    /// Each group's leader. The root of a call leads its own group.
    leaders: Vec<usize>,
}

impl Groups<'_> {
    fn leader(&self) -> usize {
        self.leaders[self.index]
    }

    /// The leader, as the root of a call locality its group.
    fn root(&self) -> Root {
        Root::Rank(self.group.partition_point(|&rank| rank < self.leader()))
    }
}

impl<'a> Builder<'a> {
    /// Builds `call` hierarchically or as one shared-memory step, if the team's locality allows.
    /// Returns false if a flat algorithm must build it.
    #[inline]
    pub(super) fn by_locality(&mut self, call: &Collective) -> Result<bool> {
        match self.team.locality {
            Locality::Hierarchical { level, has_shm } if self.should_use_hierarchy(level, call) => {
                self.hierarchical(level, has_shm, call).map(|()| true)
            }
            Locality::Shm if call.suits_shm(self.tuning, self.rank, self.size) => {
                self.steps.shm_collective(Box::new(call.clone()));
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn should_use_hierarchy(&self, level: &Hierarchy, call: &Collective) -> bool {
        let family = call.family().filter(|&it| self.tuning.prefers(Component::Hierarchical, it));
        family.is_some_and(|family| match call {
            // Even with one rank in each module, a broadcast gains by following their order.
            Collective::Bcast { .. } => true,
            _ if level.is_trivial() => false,
            Collective::Allgather { recv, .. } => {
                recv.total_size() <= MAX_ALLGATHER_BYTES || !level.is_in_order()
            }
            _ if level.is_in_order() => true,
            _ => family != Family::Scan && call.reduction().is_none_or(Reduction::is_commutative),
        })
    }

    #[inline(never)]
    fn hierarchical(
        &mut self,
        level: &'a Hierarchy,
        has_shm: bool,
        call: &Collective,
    ) -> Result<()> {
        use Collective::*;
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
        let groups = &Groups { level, index, group: level.group(index), locality, leaders };
        match call {
            Bcast { data, .. } => {
                self.among_leaders(groups, &Bcast { data: data.clone(), root: root_group.into() })?;
                self.bcast_from_leader(groups, data)
            }
            Reduce { send, recv, .. } => self.hier_reduce(groups, send, recv, root_group),
            Allreduce { send, recv, reduction } => {
                self.reduce_to_leader(groups, self.operands(send.as_ref(), recv)?, recv)?;
                let (send, reduction) = (None, reduction.clone());
                self.among_leaders(groups, &Allreduce { send, recv: recv.clone(), reduction })?;
                self.bcast_from_leader(groups, recv)
            }
            Scan { send, recv, .. } => self.hier_scan(groups, send, recv),
            Exscan { send, recv, .. } => self.hier_exscan(groups, send, recv),
            Allgather { send, recv } => self.hier_allgather(groups, send, recv),
            _ => self.hier_barrier(groups),
        }
    }

    fn hier_barrier(&mut self, groups: &Groups<'_>) -> Result<()> {
        let half = |builder: &mut Self, by_messages: fn(&mut Builder<'_>)| {
            builder.in_subteam(groups.group, groups.locality, &|group| {
                if !group.by_locality(&Collective::Barrier)? {
                    by_messages(group);
                }
                Ok(())
            })
        };
        half(self, |group| group.fan_in())?;
        self.among_leaders(groups, &Collective::Barrier)?;
        half(self, |group| group.fan_out())
    }

    fn hier_reduce(
        &mut self,
        groups: &Groups<'_>,
        send: &Option<Buffer>,
        recv: &Buffer,
        root_group: usize,
    ) -> Result<()> {
        let root = groups.leaders[root_group];
        let operand = self.rooted_operands(send.as_ref(), recv, root)?;
        let partial = match self.rank {
            rank if rank == root => recv.clone(),
            rank if rank != groups.leader() => Buffer::EMPTY,
            _ if groups.group.len() == 1 => operand.clone(),
            _ => self.steps.operand(operand.size())?,
        };
        self.reduce_to_leader(groups, operand, &partial)?;
        let (send, recv) = match self.rank == root {
            true => (None, partial),
            false => (Some(partial), Buffer::EMPTY),
        };
        let reduction = self.steps.reduction().clone();
        self.among_leaders(
            groups,
            &Collective::Reduce { send, recv, reduction, root: root_group.into() },
        )
    }

    /// Reduces the group's operands into its leader's `result`, which may be the leader's operand.
    fn reduce_to_leader(
        &mut self,
        groups: &Groups<'_>,
        operand: &Buffer,
        result: &Buffer,
    ) -> Result<()> {
        let (send, recv) = match self.rank == groups.leader() {
            true => ((!operand.aliases(result)).then(|| operand.clone()), result.clone()),
            false => (Some(operand.clone()), Buffer::EMPTY),
        };
        let reduction = self.steps.reduction().clone();
        self.in_group(groups, &Collective::Reduce { send, recv, reduction, root: groups.root() })
    }

    fn hier_scan(
        &mut self,
        groups: &Groups<'_>,
        send: &Option<Buffer>,
        recv: &Buffer,
    ) -> Result<()> {
        let (send, reduction) = (send.clone(), self.steps.reduction().clone());
        self.in_group(groups, &Collective::Scan { send, recv: recv.clone(), reduction })?;
        if let Some(before) = self.prefix_of_groups(groups, recv)? {
            self.steps.reduce(&before, recv, recv);
        }
        Ok(())
    }

    fn hier_exscan(
        &mut self,
        groups: &Groups<'_>,
        send: &Option<Buffer>,
        recv: &Buffer,
    ) -> Result<()> {
        let given = send.as_ref();
        let operand =
            if self.rank == 0 { given.unwrap_or(recv) } else { self.operands(given, recv)? };
        let (is_first, is_last) = (self.rank == groups.group[0], self.rank == groups.leader());
        let total = if is_last { self.steps.operand(operand.size())? } else { operand.clone() };
        self.steps.copy(operand, &total);
        let (send, reduction) = (send.clone(), self.steps.reduction().clone());
        self.in_group(groups, &Collective::Exscan { send, recv: recv.clone(), reduction })?;
        if is_last && !is_first {
            self.steps.reduce(recv, &total, &total);
        }
        match self.prefix_of_groups(groups, &total)? {
            Some(before) if is_first => self.steps.copy(&before, recv),
            Some(before) => self.steps.reduce(&before, recv, recv),
            None => {}
        }
        Ok(())
    }

    /// Gives every rank the reduction of the `total`s at the leaders of all earlier groups. The
    /// first group gets `None`.
    fn prefix_of_groups(&mut self, groups: &Groups<'_>, total: &Buffer) -> Result<Option<Buffer>> {
        let before = (groups.index > 0).then(|| self.steps.operand(total.size())).transpose()?;
        let (send, recv) = (Some(total.clone()), before.clone().unwrap_or(Buffer::EMPTY));
        let reduction = self.steps.reduction().clone();
        self.among_leaders(groups, &Collective::Exscan { send, recv, reduction })?;
        before.map(|before| self.bcast_from_leader(groups, &before).map(|()| before)).transpose()
    }

    /// Gathers to the leaders, allgathers among them and broadcasts. The blocks are arranged group
    /// by group: directly in `recv` if they are equal and that is rank order, otherwise in scratch
    /// memory.
    fn hier_allgather(
        &mut self,
        groups: &Groups<'_>,
        send: &Option<Buffer>,
        recv: &Blocks,
    ) -> Result<()> {
        let (level, size) = (groups.level, self.size);
        recv.check(size)?;
        // The counts decided whether to use the hierarchy, and they fix each block's place in a
        // message. So the ranks must agree on them.
        self.steps.refine_fingerprint([level.count()].into_iter().chain(recv.varied_sizes()));
        let own = recv.get(self.rank, size);
        send.iter().try_for_each(|send| self.copy_own_block(send, &own))?;
        let all = match recv {
            Blocks::Even(whole) if level.is_in_order() => whole.clone(),
            _ => self.steps.scratch(recv.total_size())?,
        };
        let mut starts = alloc::vec![0];
        for (place, &rank) in level.order.iter().enumerate() {
            starts.push(starts[place] + recv.get(rank, size).size());
        }
        let part = |places: Range<usize>| all.slice(starts[places.start]..starts[places.end]);
        let block = |place: usize| part(place..place + 1);
        let span = level.span(groups.index);
        let mine = block(span.start + groups.group.partition_point(|&rank| rank < self.rank));
        self.steps.copy(&own, &mine);

        let blocks = Blocks::Varied(span.map(block).collect());
        let send = (self.rank != groups.leader()).then_some(mine);
        let gather = match groups.locality {
            Locality::Shm => Collective::Allgather { send: None, recv: blocks },
            _ => Collective::Gather { send, recv: blocks, root: groups.root() },
        };
        self.in_group(groups, &gather)?;
        let is_even = matches!(recv, Blocks::Even(_))
            && level.groups().all(|group| group.len() == groups.group.len());
        let shares = match is_even {
            true => Blocks::Even(all.clone()),
            false => Blocks::Varied((0..level.count()).map(|it| part(level.span(it))).collect()),
        };
        self.among_leaders(groups, &Collective::Allgather { send: None, recv: shares })?;
        self.bcast_from_leader(groups, &all)?;
        for (place, &rank) in level.order.iter().enumerate() {
            self.steps.copy(&block(place), &recv.get(rank, size));
        }
        Ok(())
    }

    fn bcast_from_leader(&mut self, groups: &Groups<'_>, data: &Buffer) -> Result<()> {
        self.in_group(groups, &Collective::Bcast { data: data.clone(), root: groups.root() })
    }

    fn in_group(&mut self, groups: &Groups<'_>, call: &Collective) -> Result<()> {
        self.in_subteam(groups.group, groups.locality, &|group| group.build(call))
    }

    fn among_leaders(&mut self, groups: &Groups<'_>, call: &Collective) -> Result<()> {
        self.in_subteam(&groups.leaders, groups.level.above(), &|leaders| leaders.build(call))
    }

    /// Adds the steps that `build` makes for a team of `ranks`, if the caller is one of them.
    fn in_subteam(
        &mut self,
        ranks: &[usize],
        locality: Locality<'_>,
        build: &dyn Fn(&mut Builder<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(rank) = ranks.iter().position(|&rank| rank == self.rank) else { return Ok(()) };
        let team = Team { rank, size: ranks.len(), locality, topology: None, ..*self.team };
        self.steps.add_subteam_steps(ranks, |steps| build(&mut Builder { team: &team, steps }))
    }
}
