//! The binomial tree that the rooted collectives and the tree barrier use.

use core::ops::Range;

/// One rank's view of a binomial tree in which each subtree is a range of consecutive ranks.
///
/// The range of all ranks is halved repeatedly. A range's leader goes on to lead the half that
/// contains it, and the first rank of the other half becomes its child. Unlike the usual tree on
/// ranks relative to the root, this needs no rotation of data and combines operands in rank order.
/// Most messages go between nearby ranks, which often share a node.
pub(super) struct Tree {
    pub parent: Option<usize>,
    /// The ranks of this rank's subtree.
    pub span: Range<usize>,
    rank: usize,
}

impl Tree {
    pub fn new(rank: usize, size: usize, root: usize) -> Self {
        let (mut parent, mut leader, mut span) = (None, root, 0..size);
        while leader != rank {
            let (own_half, other_half) = halves(&span, leader);
            if other_half.contains(&rank) {
                (parent, leader, span) = (Some(leader), other_half.start, other_half);
            } else {
                span = own_half;
            }
        }
        Self { parent, span, rank }
    }

    /// The children's subtrees, each led by its first rank, from the largest to the smallest.
    pub fn children(&self) -> heapless::Vec<Range<usize>, { u32::BITS as usize }> {
        let mut span = self.span.clone();
        let next = || {
            let (own_half, other_half) = (span.len() > 1).then(|| halves(&span, self.rank))?;
            span = own_half;
            Some(other_half)
        };
        core::iter::from_fn(next).collect()
    }
}

/// The half of `span` that contains `leader`, and the other half. The length of the lower half is a
/// power of two.
fn halves(span: &Range<usize>, leader: usize) -> (Range<usize>, Range<usize>) {
    let middle = span.start + span.len().next_power_of_two() / 2;
    let (low, high) = (span.start..middle, middle..span.end);
    if leader < middle { (low, high) } else { (high, low) }
}
