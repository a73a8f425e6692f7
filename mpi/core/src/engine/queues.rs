//! Many first-in, first-out queues that share one pool of nodes.
//!
//! An empty queue costs two words, any entry can be removed in constant time, and nothing is
//! allocated once the pool has grown to its working size.

use core::iter;

use slab::Slab;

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

#[derive(Debug)]
struct Node<T> {
    value: T,
    previous: u32,
    next: u32,
}

#[derive(Debug)]
pub struct Pool<T>(Slab<Node<T>>);

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self(Slab::with_capacity(8))
    }

    /// Whether every queue is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn push(&mut self, queue: &mut Queue, value: T) -> Place {
        let place = self.0.insert(Node { value, previous: queue.last, next: END }) as u32;
        match self.0.get_mut(queue.last as usize) {
            Some(last) => last.next = place,
            None => queue.first = place,
        }
        queue.last = place;
        Place(place)
    }

    #[inline]
    pub fn remove(&mut self, queue: &mut Queue, place: Place) -> T {
        let Node { value, previous, next } = self.0.remove(place.0 as usize);
        *self.0.get_mut(previous as usize).map_or(&mut queue.first, |node| &mut node.next) = next;
        *self.0.get_mut(next as usize).map_or(&mut queue.last, |node| &mut node.previous) =
            previous;
        value
    }

    /// The entries of `queue`, oldest first.
    #[inline]
    pub fn iter(&self, queue: Queue) -> impl Iterator<Item = (Place, &T)> {
        let mut next = queue.first;
        iter::from_fn(move || {
            let (place, node) = (Place(next), self.0.get(next as usize)?);
            next = node.next;
            Some((place, &node.value))
        })
    }
}
