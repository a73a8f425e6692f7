//! A finished MPI call, as a language binding reports it to the platform's profiler.

use core::time::Duration;

use crate::pending::Label;

/// One call.
pub struct Call<'a> {
    /// The function's name.
    pub name: &'static str,
    /// When it was entered, and when it returned.
    pub times: [Duration; 2],
    /// The size of its buffer.
    pub bytes: Option<u64>,
    /// The ranks and tags among its arguments.
    pub envelope: Envelope,
    /// Looks up its communicator, window or file.
    pub object: &'a dyn Fn() -> Option<Label>,
}

/// The ranks and tags of a call, as the program gave them. A status replaces any wildcard.
#[derive(Clone, Copy)]
pub struct Envelope {
    /// Its destination, source or target, and then the source of a send-receive.
    pub peers: [Option<i32>; 2],
    /// The tag for each of `peers`.
    pub tags: [Option<i32>; 2],
    /// The root of a collective.
    pub root: Option<i32>,
}

impl Envelope {
    /// That of a call with no rank and no tag.
    pub const NONE: Self = Self { peers: [None; 2], tags: [None; 2], root: None };
}
