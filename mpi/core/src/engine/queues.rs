//! Many first-in, first-out queues that share one pool of nodes.
//!
//! An empty queue costs two words, any entry can be removed in constant time, and nothing is
//! allocated once the pool has grown to its working size.

use alloc::vec::Vec;
use core::hint::cold_path;
use core::iter;

const END: u32 = u32::MAX;

/// The ends of one queue.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    first: u32,
    last: u32,
}

impl Queue {
    pub const EMPTY: Self = Self { first: END, last: END };
}

/// An entry's place in the pool.
#[derive(Clone, Copy, Debug)]
pub struct Place(u32);

#[derive(Clone, Copy, Debug)]
struct Node<T> {
    value: T,
    previous: u32,
    next: u32,
}

#[derive(Debug)]
pub struct Pool<T> {
    nodes: Vec<Node<T>>,
    /// The first of the nodes that no queue holds. They are chained by `next`.
    spare: u32,
    in_use: u32,
}

impl<T: Copy> Pool<T> {
    pub fn new() -> Self {
        Self { nodes: Vec::with_capacity(8), spare: END, in_use: 0 }
    }

    /// Whether every queue is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.in_use == 0
    }

    #[inline(always)]
    pub fn push(&mut self, queue: &mut Queue, value: T) -> Place {
        if self.spare == END {
            cold_path();
            self.spare = self.nodes.len() as u32;
            self.nodes.push(Node { value, previous: END, next: END });
        }
        let place = self.spare;
        let node = &mut self.nodes[place as usize];
        self.spare = node.next;
        *node = Node { value, previous: queue.last, next: END };
        self.in_use += 1;
        *self.nodes.get_mut(queue.last as usize).map_or(&mut queue.first, |last| &mut last.next) =
            place;
        queue.last = place;
        Place(place)
    }

    #[inline(always)]
    pub fn remove(&mut self, queue: &mut Queue, Place(place): Place) -> T {
        let Node { value, previous, next } = self.nodes[place as usize];
        (self.nodes[place as usize].next, self.spare) = (self.spare, place);
        self.in_use -= 1;
        *self.nodes.get_mut(previous as usize).map_or(&mut queue.first, |node| &mut node.next) =
            next;
        *self.nodes.get_mut(next as usize).map_or(&mut queue.last, |node| &mut node.previous) =
            previous;
        value
    }

    /// The entries of `queue`, oldest first.
    #[inline]
    pub fn iter(&self, queue: Queue) -> impl Iterator<Item = (Place, &T)> {
        let mut next = queue.first;
        iter::from_fn(move || {
            let (place, node) = (Place(next), self.nodes.get(next as usize)?);
            next = node.next;
            Some((place, &node.value))
        })
    }
}
