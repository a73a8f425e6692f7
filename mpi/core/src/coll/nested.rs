//! Collectives that follow a [`Level`]: within each group, among the groups' leaders, and within
//! each group again. Each stage is a collective in its own right, so the leaders' may nest too.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::{
    Blocks, Builder, Collective, Component, Family, Level, Role, Root, Spread, Team, Tuning,
};
use crate::{Buffer, Reduction, Result};

/// Beyond this, a ring through ranks that lie in order is as kind to the links, and has no stages.
const LONGEST_ALLGATHER: usize = 256 << 10;

/// A level, as one rank sees it during one call.
struct Nest<'a> {
    level: &'a Level,
    /// The caller's group, and its ranks.
    index: usize,
    group: &'a [usize],
    within: Spread<'a>,
    /// The rank that speaks for each group.
    leaders: Vec<usize>,
}

impl Nest<'_> {
    fn leader(&self) -> usize {
        self.leaders[self.index]
    }

    /// The leader, as the root of a call within its group.
    fn root(&self) -> Root {
        Root::Rank(self.group.partition_point(|&rank| rank < self.leader()))
    }
}

impl<'a> Builder<'a> {
    /// Builds `call` in a way that suits the team's spread, and says whether there is one.
    #[inline]
    pub(super) fn by_locality(&mut self, call: &Collective) -> Result<bool> {
        match self.team.spread {
            Spread::Nested { level, is_shared } if self.should_nest(level, call) => {
                self.nest(level, is_shared, call).map(|()| true)
            }
            Spread::Shared if self.tuning.can_share(call, self.rank, self.size) => {
                self.steps.in_node(Box::new(call.clone()));
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn should_nest(&self, level: &Level, call: &Collective) -> bool {
        let family = call.family().filter(|&it| self.tuning.prefers(Component::Hierarchical, it));
        family.is_some_and(|family| match call {
            // Even with one rank in each, modules have an order to keep to.
            Collective::Bcast { .. } => true,
            _ if level.is_trivial() => false,
            Collective::Allgather { recv, .. } => {
                recv.total_size() <= LONGEST_ALLGATHER || !level.is_in_order()
            }
            _ if level.is_in_order() => true,
            _ => family != Family::Scan && call.reduction().is_none_or(Reduction::is_commutative),
        })
    }

    #[inline(never)]
    fn nest(&mut self, level: &'a Level, is_shared: bool, call: &Collective) -> Result<()> {
        use Collective::*;
        let index = level.group_of(self.rank);
        // The last rank of a group is the one that a scan gives the group's total.
        let is_scan = matches!(call, Scan { .. } | Exscan { .. });
        let leader = |group: &[usize]| group[if is_scan { group.len() - 1 } else { 0 }];
        let mut leaders: Vec<_> = level.groups().map(leader).collect();
        let mut top = 0;
        if let Bcast { root, .. } | Reduce { root, .. } = call
            && let Role::Within(root) = self.role(*root)?
        {
            top = level.group_of(root);
            leaders[top] = root;
        }
        let within = if is_shared { Spread::Shared } else { Spread::Flat };
        let nest = &Nest { level, index, group: level.group(index), within, leaders };
        call.reduction().inspect(|reduction| self.steps.set_reduction(reduction));
        match call {
            Bcast { data, .. } => {
                self.among_leaders(nest, &Bcast { data: data.clone(), root: top.into() })?;
                self.hand_down(nest, data)
            }
            Reduce { send, recv, .. } => self.nested_reduce(nest, send.as_ref(), recv, top),
            Allreduce { send, recv, reduction } => {
                self.reduce_to_leader(nest, self.operands(send.as_ref(), recv)?, recv)?;
                let (send, reduction) = (None, reduction.clone());
                self.among_leaders(nest, &Allreduce { send, recv: recv.clone(), reduction })?;
                self.hand_down(nest, recv)
            }
            Scan { send, recv, .. } => self.nested_scan(nest, send.as_ref(), recv),
            Exscan { send, recv, .. } => self.nested_exscan(nest, send.as_ref(), recv),
            Allgather { send, recv } => self.nested_allgather(nest, send.as_ref(), recv),
            _ => self.nested_barrier(nest),
        }
    }

    fn nested_barrier(&mut self, nest: &Nest<'_>) -> Result<()> {
        let half = |builder: &mut Self, by_messages: fn(&mut Builder<'_>)| {
            builder.among(nest.group, nest.within, &|group| {
                if !group.by_locality(&Collective::Barrier)? {
                    by_messages(group);
                }
                Ok(())
            })
        };
        half(self, |group| group.fan_in())?;
        self.among_leaders(nest, &Collective::Barrier)?;
        half(self, |group| group.fan_out())
    }

    fn nested_reduce(
        &mut self,
        nest: &Nest<'_>,
        send: Option<&Buffer>,
        recv: &Buffer,
        top: usize,
    ) -> Result<()> {
        let root = nest.leaders[top];
        let operand = self.rooted_operands(send, recv, root)?;
        let partial = match self.rank {
            rank if rank == root => recv.clone(),
            rank if rank != nest.leader() => Buffer::EMPTY,
            _ if nest.group.len() == 1 => operand.clone(),
            _ => self.steps.operand(operand.size())?,
        };
        self.reduce_to_leader(nest, operand, &partial)?;
        let (send, recv) = match self.rank == root {
            true => (None, partial),
            false => (Some(partial), Buffer::EMPTY),
        };
        let reduction = self.steps.reduction().clone();
        self.among_leaders(nest, &Collective::Reduce { send, recv, reduction, root: top.into() })
    }

    /// Leaves the combination of a group's operands in its leader's `result`, which may be its operand.
    fn reduce_to_leader(
        &mut self,
        nest: &Nest<'_>,
        operand: &Buffer,
        result: &Buffer,
    ) -> Result<()> {
        let (send, recv) = match self.rank == nest.leader() {
            true => ((!operand.aliases(result)).then(|| operand.clone()), result.clone()),
            false => (Some(operand.clone()), Buffer::EMPTY),
        };
        let reduction = self.steps.reduction().clone();
        self.in_group(nest, &Collective::Reduce { send, recv, reduction, root: nest.root() })
    }

    fn nested_scan(&mut self, nest: &Nest<'_>, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        let (send, reduction) = (send.cloned(), self.steps.reduction().clone());
        self.in_group(nest, &Collective::Scan { send, recv: recv.clone(), reduction })?;
        if let Some(before) = self.earlier_groups(nest, recv)? {
            self.steps.reduce(&before, recv, recv);
        }
        Ok(())
    }

    fn nested_exscan(
        &mut self,
        nest: &Nest<'_>,
        send: Option<&Buffer>,
        recv: &Buffer,
    ) -> Result<()> {
        let operand =
            if self.rank == 0 { send.unwrap_or(recv) } else { self.operands(send, recv)? };
        let (is_first, is_last) = (self.rank == nest.group[0], self.rank == nest.leader());
        let total = if is_last { self.steps.operand(operand.size())? } else { operand.clone() };
        self.steps.copy(operand, &total);
        let (send, reduction) = (send.cloned(), self.steps.reduction().clone());
        self.in_group(nest, &Collective::Exscan { send, recv: recv.clone(), reduction })?;
        if is_last && !is_first {
            self.steps.reduce(recv, &total, &total);
        }
        match self.earlier_groups(nest, &total)? {
            Some(before) if is_first => self.steps.copy(&before, recv),
            Some(before) => self.steps.reduce(&before, recv, recv),
            None => {}
        }
        Ok(())
    }

    /// Gives every rank the combination of the `total` of each earlier group's leader, if there is one.
    fn earlier_groups(&mut self, nest: &Nest<'_>, total: &Buffer) -> Result<Option<Buffer>> {
        let before = (nest.index > 0).then(|| self.steps.operand(total.size())).transpose()?;
        let (send, recv) = (Some(total.clone()), before.clone().unwrap_or(Buffer::EMPTY));
        let reduction = self.steps.reduction().clone();
        self.among_leaders(nest, &Collective::Exscan { send, recv, reduction })?;
        before.map(|before| self.hand_down(nest, &before).map(|()| before)).transpose()
    }

    /// Works on the blocks in the order of the groups, which is where they lie if all goes well.
    fn nested_allgather(
        &mut self,
        nest: &Nest<'_>,
        send: Option<&Buffer>,
        recv: &Blocks,
    ) -> Result<()> {
        let (level, size) = (nest.level, self.size);
        recv.check(size)?;
        // Whether to nest went by the counts, as does the place of each block in a message.
        self.steps.refine([level.count()].into_iter().chain(recv.varied_sizes()));
        let own = recv.get(self.rank, size);
        send.map_or(Ok(()), |send| self.keep(send, &own))?;
        let all = match recv {
            Blocks::Even(whole) if level.is_in_order() => whole.clone(),
            _ => self.steps.scratch(recv.total_size())?,
        };
        let mut starts = alloc::vec![0];
        for (place, &rank) in level.order().iter().enumerate() {
            starts.push(starts[place] + recv.get(rank, size).size());
        }
        let part =
            |places: core::ops::Range<usize>| all.slice(starts[places.start]..starts[places.end]);
        let block = |place: usize| part(place..place + 1);
        let span = level.span(nest.index);
        let mine = block(span.start + nest.group.partition_point(|&rank| rank < self.rank));
        self.steps.copy(&own, &mine);

        let blocks = Blocks::Varied(span.map(block).collect());
        let send = (self.rank != nest.leader()).then_some(mine);
        self.in_group(
            nest,
            &match nest.within {
                Spread::Shared => Collective::Allgather { send: None, recv: blocks },
                _ => Collective::Gather { send, recv: blocks, root: nest.root() },
            },
        )?;
        let is_even = matches!(recv, Blocks::Even(_))
            && level.groups().all(|group| group.len() == nest.group.len());
        let shares = match is_even {
            true => Blocks::Even(all.clone()),
            false => Blocks::Varied((0..level.count()).map(|it| part(level.span(it))).collect()),
        };
        self.among_leaders(nest, &Collective::Allgather { send: None, recv: shares })?;
        self.hand_down(nest, &all)?;
        for (place, &rank) in level.order().iter().enumerate() {
            self.steps.copy(&block(place), &recv.get(rank, size));
        }
        Ok(())
    }

    fn hand_down(&mut self, nest: &Nest<'_>, data: &Buffer) -> Result<()> {
        self.in_group(nest, &Collective::Bcast { data: data.clone(), root: nest.root() })
    }

    fn in_group(&mut self, nest: &Nest<'_>, call: &Collective) -> Result<()> {
        self.among(nest.group, nest.within, &|group| group.build(call))
    }

    fn among_leaders(&mut self, nest: &Nest<'_>, call: &Collective) -> Result<()> {
        self.among(&nest.leaders, nest.level.above(), &|leaders| leaders.build(call))
    }

    /// Adds what `build` makes for a team of `ranks`, if the caller is one of them.
    fn among(
        &mut self,
        ranks: &[usize],
        spread: Spread<'_>,
        build: &dyn Fn(&mut Builder<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(rank) = ranks.iter().position(|&rank| rank == self.rank) else { return Ok(()) };
        let team = Team { rank, size: ranks.len(), spread, topology: None, ..*self.team };
        self.steps.stage_among(ranks, |steps| build(&mut Builder { team: &team, steps }))
    }
}

impl Tuning {
    /// Whether `call` would go through the memory that `size` ranks share, if they did.
    #[inline]
    pub(crate) fn can_share(&self, call: &Collective, rank: usize, size: usize) -> bool {
        call.family().is_some_and(|family| self.prefers(Component::SharedMemory, family))
            && call.is_shareable(rank, size)
    }
}
