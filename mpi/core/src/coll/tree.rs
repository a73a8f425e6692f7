//! The tree that the rooted collectives share.

use core::ops::Range;

/// One rank's view of a binomial tree in which each subtree is a range of consecutive ranks.
///
/// The ranks are halved again and again. A range's leader keeps leading the half that it lies in,
/// and the other half's first rank becomes its child. So data is never rotated to suit the root,
/// operands meet in rank order, and neighbours in rank, who often share a node, talk most.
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
            let (kept, given) = halves(&span, leader);
            if given.contains(&rank) {
                (parent, leader, span) = (Some(leader), given.start, given);
            } else {
                span = kept;
            }
        }
        Self { parent, span, rank }
    }

    /// The children's subtrees, each led by its first rank, from the largest to the smallest.
    pub fn children(&self) -> heapless::Vec<Range<usize>, { u32::BITS as usize }> {
        let mut span = self.span.clone();
        let next = || {
            let (kept, given) = (span.len() > 1).then(|| halves(&span, self.rank))?;
            span = kept;
            Some(given)
        };
        core::iter::from_fn(next).collect()
    }
}

/// The half that holds `leader`, and the other. The lower one's length is a power of two.
fn halves(span: &Range<usize>, leader: usize) -> (Range<usize>, Range<usize>) {
    let middle = span.start + span.len().next_power_of_two() / 2;
    let (low, high) = (span.start..middle, middle..span.end);
    if leader < middle { (low, high) } else { (high, low) }
}
