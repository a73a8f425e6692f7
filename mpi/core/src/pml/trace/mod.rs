//! The trace: what a rank sends, receives, waits for, copies and reduces, for a later replay with
//! modelled costs. It is off until [`Mpi::start_trace`], and bare metal does not have it.
//!
//! A trace holds no times, and nothing else that depends on how fast the host ran:
//!
//! | On the host | In the trace |
//! |---|---|
//! | Fragments, credit, retransmissions, the fast path | One [`Event::Send`] and one [`Event::Receive`] |
//! | A message comes before its receive, or after | No difference |
//! | Tests and probes | Only the test that succeeds, as an [`Event::Wait`] |
//! | An eager send finds its ring full | No difference: it is never waited for |
//! | Progress advances a task at some moment | The task is a [`Thread`] of its own |
//! | An origin retires active messages as they happen to complete | It waits for them at the flush |
//!
//! `event.rs` is the format, `recorder.rs` keeps the events, and this file has the engine's hooks. The
//! fast path has none for `MPI_Send` and `MPI_Recv`: the counting BTL of `stats.rs` records those.

mod event;
mod recorder;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_btl::Peer;

use super::{Engine, Envelope, Mode, Mpi, RequestId};
use crate::{Buffer, Lock, Result};
pub use event::{
    Amendment, Awaited, Batch, End, Event, Name, PeerRoute, SendKind, Sink, Thread, Transfer,
};
pub(crate) use recorder::{Flush, Recorder, Scope, Target};

/// Bare metal has nowhere to send a trace, and no room for the code.
pub(super) const HAS_TRACE: bool = cfg!(not(target_os = "none"));

/// A rank's recorder. Only the holder of the engine's lock may take it.
pub(super) type Trace = &'static Lock<Recorder>;

impl Mpi {
    /// Sends `sink` the rank's events, from now until `MPI_Finalize`. This must come before the first
    /// [`Mpi::peer_stats`].
    pub fn start_trace(self, sink: Box<dyn Sink>) {
        let recorder = self.new_lock(Recorder::new(sink, self.identity().size));
        let mut engine = self.engine();
        debug_assert!(engine.counters.is_none());
        engine.protocol.requests.trace = Some(Box::leak(Box::new(recorder)));
        drop(engine);
        self.0.is_traced.store(true, Relaxed);
        self.peer_stats();
    }

    #[inline(always)]
    pub(crate) fn is_traced(self) -> bool {
        HAS_TRACE && self.0.is_traced.load(Relaxed)
    }

    /// As [`Engine::trace`], for a caller that has not locked the engine.
    #[inline(always)]
    pub(crate) fn trace(self, record: impl FnOnce(&mut Recorder)) {
        if self.is_traced() {
            out_of_line(|| self.engine().trace(record));
        }
    }
}

/// Keeps the recording out of the code that every rank runs.
#[cold]
#[inline(never)]
fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Runs `record`, if there is a `trace`.
#[inline(always)]
pub(super) fn with<R>(trace: Option<Trace>, record: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    trace.filter(|_| HAS_TRACE).map(|it| out_of_line(|| record(&mut it.lock())))
}

impl Engine {
    /// Runs `record`, if the rank is traced.
    #[inline(always)]
    pub(crate) fn trace<R>(&self, record: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
        with(self.protocol.requests.trace, record)
    }

    /// Does `work` in the scope that `enter` enters, if the rank is traced. `enter` returns the scope
    /// to go back to.
    #[inline(always)]
    pub(crate) fn in_trace_scope<R>(
        &mut self,
        enter: impl FnOnce(&mut Recorder) -> Scope,
        work: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = self.trace(enter);
        let result = work(self);
        outer.map(|outer| self.trace(|it| it.enter(outer)));
        result
    }

    /// Records a send that has not taken the fast path.
    #[inline(always)]
    pub(super) fn trace_send(
        &self,
        started: &Result<Option<RequestId>>,
        (to, envelope): (Peer, Envelope),
        buffer: &Buffer,
        mode: Mode,
    ) {
        self.trace(|it| {
            let Ok(request) = *started else { return };
            let size = buffer.size();
            let is_eager = mode == Mode::Standard && size <= self.protocol.peers[to].eager_limit;
            it.send(to, envelope, size, mode, request.map(|id| (id, !is_eager)));
        });
    }

    /// Sends the last batch, with the rank's routes.
    pub(super) fn end_trace(&self, mpi: Mpi) {
        self.trace(|it| {
            let mut routes = Vec::<PeerRoute>::new();
            for (first, proc) in (0..).zip(&self.routes.ranks) {
                let Some(route) = &proc.route else { continue };
                let eager_limit = self.protocol.peers[Peer(first)].eager_limit as u64;
                let (transport, max_fragment) = (route.attr.name, route.attr.max_fragment as u64);
                let is_same = |last: &PeerRoute| {
                    (&*last.transport, last.eager_limit, last.max_fragment)
                        == (transport, eager_limit, max_fragment)
                };
                if !routes.last().is_some_and(is_same) {
                    let transport = transport.into();
                    routes.push(PeerRoute { first, transport, eager_limit, max_fragment });
                }
            }
            let identity = mpi.identity();
            it.end(End { ranks: identity.size, node: identity.node.clone(), routes });
        });
    }
}
