//! What a call asks of its trees.

use alloc::vec::Vec;

use super::Wiring;
use crate::Buffer;
use crate::coll::{Collective, Family, Root};
use crate::costs::Costs;

/// Which way data moves along trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// From the root: a broadcast or an allgather.
    Down,
    /// To the root: a reduce or a reduce-scatter.
    Up,
    /// To the root and back: an allreduce.
    UpAndDown,
}

impl Flow {
    /// The microseconds that a core spends on each byte of an edge to its parent, and of one to a child.
    pub(super) fn work(self, costs: &Costs) -> [f64; 2] {
        let per_byte = |rate: u32| 1.0 / f64::from(rate);
        let pass = per_byte(costs.summed_copy_rate());
        match self {
            Self::Down => [pass, pass],
            Self::Up => [pass, pass + per_byte(costs.reduce_rate)],
            Self::UpAndDown => [2.0 * pass, 2.0 * pass + per_byte(costs.reduce_rate)],
        }
    }
}

/// What a packing is to carry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub flow: Flow,
    /// The hosts where data starts or ends, in order, each with a weight for how much. If there are
    /// none, any host may be a root.
    pub(super) roots: Vec<(u16, u16)>,
}

impl Collective {
    /// The call's family and the bytes of its whole vector, if the family has algorithms for the
    /// fabric.
    pub(in crate::coll) fn vector(&self) -> Option<(Family, usize)> {
        let operand = |send: &Option<Buffer>, recv| send.as_ref().unwrap_or(recv).size();
        Some(match self {
            Self::Bcast { data, .. } => (Family::Bcast, data.size()),
            Self::Allgather { recv, .. } => (Family::Allgather, recv.total_size()),
            Self::Reduce { send, recv, .. } => (Family::Reduce, operand(send, recv)),
            Self::Allreduce { send, recv, .. } => (Family::Allreduce, operand(send, recv)),
            Self::ReduceScatter { send, recv, .. } => (Family::ReduceScatter, operand(send, recv)),
            _ => return None,
        })
    }

    /// Whether it has no reduction, or one that commutes. Trees combine in an order of their own.
    pub(in crate::coll) fn commutes(&self) -> bool {
        self.reduction().is_none_or(|it| it.is_commutative())
    }
}

impl Wiring {
    /// `None` if trees do not serve `call`, or its arguments are wrong.
    pub(in crate::coll) fn demand(&self, call: &Collective) -> Option<Demand> {
        let size = self.members.len();
        let rooted = |root: &Root| match *root {
            Root::Rank(root) if root < size => {
                Some([(self.groups.group_of(root) as u16, 1)].into())
            }
            _ => None,
        };
        let (flow, roots) = match call {
            _ if !call.commutes() => return None,
            Collective::Bcast { root, .. } => (Flow::Down, rooted(root)?),
            Collective::Reduce { root, .. } => (Flow::Up, rooted(root)?),
            Collective::Allreduce { .. } => (Flow::UpAndDown, Vec::new()),
            Collective::Allgather { recv, .. } => {
                recv.check(size).ok()?;
                (Flow::Down, self.weights(&|rank| recv.get(rank, size).size())?)
            }
            Collective::ReduceScatter { counts: None, .. } => (Flow::Up, self.weights(&|_| 1)?),
            Collective::ReduceScatter { counts: Some(counts), .. } if counts.len() == size => {
                (Flow::Up, self.weights(&|rank| counts[rank])?)
            }
            _ => return None,
        };
        Some(Demand { flow, roots })
    }

    /// Weighs each host by its ranks' blocks, leaving out those with nothing. So that counts which
    /// drift from call to call share a packing, blocks that are nearly even count as even, and others
    /// are rounded to powers of two.
    fn weights(&self, block: &dyn Fn(usize) -> usize) -> Option<Vec<(u16, u16)>> {
        const HEAVIEST: u128 = 1 << 12;
        let blocks = || (0..self.members.len()).map(|rank| block(rank) as u128);
        let longest = blocks().max().filter(|&longest| longest > 0)?;
        let is_even = 2 * longest * self.members.len() as u128 <= 3 * blocks().sum::<u128>();
        let rounded = |rank: usize| match block(rank) as u128 {
            _ if is_even => 1,
            0 => 0,
            size => (size * HEAVIEST).div_ceil(longest).next_power_of_two(),
        };
        let sum = |ranks: &[usize]| ranks.iter().map(|&rank| rounded(rank)).sum();
        let sums: Vec<u128> = self.groups.groups().map(sum).collect();
        let most = sums.iter().copied().max()?;
        let weight = |sum: u128| (sum * HEAVIEST).div_ceil(most) as u16;
        Some((0..).zip(sums).filter(|it| it.1 > 0).map(|(host, sum)| (host, weight(sum))).collect())
    }
}
