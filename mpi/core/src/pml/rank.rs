//! [`Mpi`], the handle of a running rank: its engine behind a lock, and what it learnt at start-up.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::any::Any;
use core::fmt;
use core::sync::atomic::AtomicBool;
use core::time::Duration;

use k2mpi_btl::{Btl, Peer};

use super::async_progress::AsyncProgress;
use super::context::Contexts;
use super::{Engine, Route, Routes};
use crate::{
    Config, Error, Identity, Lock, LockGuard, Result, Runtime, ThreadLevel, YieldBackoff, error,
};

/// A running rank, made by [`Mpi::start`]. The handle is `Copy`, so what it points to is never freed.
#[derive(Clone, Copy)]
pub struct Mpi(pub(super) &'static Rank);

impl PartialEq for Mpi {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.0, other.0)
    }
}

pub(super) struct Rank {
    pub engine: Lock<Engine>,
    runtime: &'static dyn Runtime,
    threads: ThreadLevel,
    should_yield: bool,
    pub yield_backoff: YieldBackoff,
    identity: Identity,
    config: Config,
    routes: &'static Routes,
    contexts: Lock<Contexts>,
    pub async_progress: AsyncProgress,
    pub is_traced: AtomicBool,
    extensions: Lock<Vec<&'static (dyn Any + Sync)>>,
}

impl Mpi {
    /// The PML's part of [`Mpi::start`]: runs the modex, and builds the engine.
    ///
    /// # Safety
    /// That of [`Mpi::start`].
    pub(crate) unsafe fn start_pml(
        runtime: Box<dyn Runtime>,
        mut btls: Vec<Box<dyn Btl>>,
        config: Config,
        threads: ThreadLevel,
    ) -> Result<Self> {
        let routes = Routes::connect(&*runtime, &mut btls, &config)?;
        let (runtime, routes) = (&*Box::leak(runtime), &*Box::leak(Box::new(routes)));
        let threaded = threads == ThreadLevel::Multiple;
        let scheduler = threaded.then_some(runtime);
        // SAFETY: without a scheduler, the caller keeps threads apart.
        let rank = unsafe {
            Rank {
                engine: Lock::new(Engine::new(btls, routes, runtime), scheduler),
                runtime,
                threads,
                should_yield: threaded || runtime.is_oversubscribed(),
                yield_backoff: YieldBackoff::default(),
                identity: runtime.identity(),
                routes,
                contexts: Lock::new(Contexts::default(), scheduler),
                config,
                async_progress: AsyncProgress::new(runtime.progress_thread(), threaded),
                is_traced: AtomicBool::new(false),
                extensions: Lock::new(Vec::new(), Some(runtime)),
            }
        };
        Ok(Self(Box::leak(Box::new(rank))))
    }

    /// `MPI_Finalize`: waits until every rank has called this, then closes the BTLs. It fails if a
    /// lost peer may not have received all that this rank sent.
    pub fn finalize(self) -> Result<()> {
        self.finalize_with(|_, _| ())
    }

    /// The same, but first passes `before_closing` the engine and the error that later calls return.
    pub(crate) fn finalize_with(self, before_closing: fn(&mut Engine, Error)) -> Result<()> {
        self.stop_progress_thread();
        self.progress()?;
        self.wait_on_engine(|engine| {
            (engine.is_drained() && !engine.has_remote_sends()).then_some(())
        })?;
        self.runtime().begin_finalize()?;
        // Progress goes on: another rank may still need this one's buffered sends, or a CTS.
        let all_arrived = || {
            let all = self.runtime().all_finalizing().map(|all| all.then_some(())).transpose();
            // A lost peer may never arrive, if it is waiting for a message that was lost.
            let engine = self.engine();
            all.or_else(|| {
                engine.undelivered().filter(|_| engine.is_loss_timeout_over()).cloned().map(Err)
            })
        };
        self.wait_checking_every(Duration::from_millis(1), all_arrived)??;
        let mut engine = self.engine();
        engine.end_trace(self);
        let reason = error!(Other, "MPI has been finalised");
        before_closing(&mut engine, reason.clone());
        engine.close(reason);
        let undelivered = engine.undelivered().cloned();
        drop(engine);
        self.runtime().end_finalize().and(undelivered.map_or(Ok(()), Err))
    }

    /// Forgets all requests and messages. A fuzzer needs this, since each start leaks a little.
    #[cfg(fuzzing)]
    pub fn renew_engine(self, btls: Vec<Box<dyn Btl>>) {
        *self.engine() = Engine::new(btls, self.0.routes, self.0.runtime);
    }

    /// Keeps `state` for the life of the rank. The layers above the PML hold their per-rank state
    /// this way, such as `MPI_COMM_WORLD`, so that the PML need not know their types.
    pub(crate) fn add_extension(self, state: impl Any + Sync) {
        self.0.extensions.lock().push(Box::leak(Box::new(state)));
    }

    /// The state of type `T` that was given to [`Mpi::add_extension`].
    pub(crate) fn extension<T: Any>(self) -> Option<&'static T> {
        self.0.extensions.lock().iter().find_map(|&it| (it as &dyn Any).downcast_ref())
    }

    /// This rank's own peer number, which is its rank in `MPI_COMM_WORLD`.
    #[inline]
    pub fn me(self) -> Peer {
        Peer(self.0.identity.rank)
    }

    /// This rank's place in its job.
    pub fn identity(self) -> &'static Identity {
        &self.0.identity
    }

    /// The platform: the clock, warnings, and the way to abort.
    #[inline]
    pub fn runtime(self) -> &'static dyn Runtime {
        self.0.runtime
    }

    /// The settings that it was started with.
    #[inline]
    pub fn config(self) -> &'static Config {
        &self.0.config
    }

    /// The thread level that it was started with.
    pub fn threads(self) -> ThreadLevel {
        self.0.threads
    }

    /// How this rank reaches `peer`, if it does.
    pub fn route(self, peer: Peer) -> Option<&'static Route> {
        self.0.routes.find(peer)?.route.as_ref()
    }

    /// For `btl_base_verbose`: says which BTL reaches each peer, and why it was chosen.
    pub fn explain_routes(self) {
        let (me, node) = (self.me().0, &self.identity().node);
        for (peer, proc) in (0..).zip(&self.0.routes.ranks).filter(|it| it.0 != me) {
            let choice = fmt::from_fn(|f| {
                let Some(Route { attr, others, .. }) = &proc.route else {
                    return f.write_str("nothing: no transport in use joins them");
                };
                let [first, rest @ ..] = &others[..] else {
                    return write!(f, "{}: no other transport in use joins them", attr.name);
                };
                write!(f, "{}: it is faster than {first}", attr.name)?;
                rest.iter().try_for_each(|other| write!(f, " and {other}"))
            });
            let there = &proc.node;
            let line = format!("rank {me} on {node} reaches rank {peer} on {there} by {choice}");
            self.runtime().inform(&line);
        }
    }

    /// The name of the node that `peer` runs on.
    pub fn node_of(self, peer: Peer) -> &'static str {
        &self.0.routes.get(peer).node
    }

    /// The number of the module that `peer` runs in.
    pub fn module_of(self, peer: Peer) -> u32 {
        self.0.routes.get(peer).module
    }

    /// A new lock, which is only a flag unless the thread level is `MPI_THREAD_MULTIPLE`.
    pub fn new_lock<T>(self, value: T) -> Lock<T> {
        // SAFETY: the lock is made from this handle, so the promise given to `start` covers it.
        unsafe { Lock::new(value, self.is_threaded().then_some(self.0.runtime)) }
    }

    /// Locks the engine for `work`. Afterwards it tells the progress thread what is left to do, and
    /// wakes sleeping threads, which may be waiting for just that work.
    #[inline]
    pub fn with_engine<T>(self, work: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.engine();
        let result = work(&mut engine);
        self.publish_demand(&engine);
        drop(engine);
        self.wake();
        result
    }

    /// Locks the engine, and wakes nobody. A caller that starts work uses [`Mpi::with_engine`].
    #[inline]
    pub(crate) fn engine(self) -> LockGuard<'static, Engine> {
        self.0.engine.try_biased().unwrap_or_else(|| self.contend_for_engine())
    }

    #[inline(never)]
    fn contend_for_engine(self) -> LockGuard<'static, Engine> {
        let engine = self.0.engine.contend(Some(self.runtime()));
        if !self.is_threaded() {
            // The progress thread had the lock, and may have lowered the demand that the fast path needs.
            self.publish_full_demand(&engine);
            // It may be asleep until a fragment arrives, and would not see what this call leaves.
            self.runtime().wake();
        }
        engine
    }

    pub(crate) fn routes(self) -> &'static Routes {
        self.0.routes
    }

    pub(crate) fn contexts(self) -> LockGuard<'static, Contexts> {
        self.0.contexts.lock()
    }

    /// A new lock that is real at every thread level, so that the progress thread may take it too.
    pub(crate) fn new_shared_lock<T>(self, value: T) -> Lock<T> {
        // SAFETY: it has a scheduler.
        unsafe { Lock::new(value, Some(self.0.runtime)) }
    }

    #[inline]
    pub(crate) fn is_threaded(self) -> bool {
        self.0.threads == ThreadLevel::Multiple
    }

    /// Whether another rank or thread may need this core in order to make the awaited thing happen.
    #[inline]
    pub(crate) fn should_yield(self) -> bool {
        self.0.should_yield
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mpi").field(&self.0.identity).finish()
    }
}
