//! A rank's life, from start to finalisation.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use k2mpi_btl::{Btl, Peer};

use crate::async_progress::AsyncProgress;
use crate::comm::Contexts;
use crate::lock::{Guard, Lock};
use crate::pml::{Engine, Task};
use crate::routes::{Route, Routes};
use crate::wait::Shyness;
use crate::{
    Comm, Config, ConnectMode, DpmRuntime, Group, Identity, Request, Result, Runtime, ThreadLevel,
    error,
};

/// A running rank. The handle is free to copy: the little that it points to is never freed.
#[derive(Clone, Copy)]
pub struct Mpi(&'static Rank);

struct Rank {
    engine: Lock<Engine>,
    runtime: &'static dyn Runtime,
    threads: ThreadLevel,
    should_yield: bool,
    shyness: Shyness,
    identity: Identity,
    config: Config,
    routes: &'static Routes,
    contexts: Lock<Contexts>,
    /// How many more communicators may share memory for their collectives.
    shm_quota: Lock<u32>,
    async_progress: AsyncProgress,
    /// The world and self communicators and perhaps the parent, which point back here.
    predefined: Lock<Vec<Comm>>,
}

impl Mpi {
    /// Meets the job's other ranks, and joins each by the best of `btls` that reaches it.
    ///
    /// # Safety
    /// Below [`ThreadLevel::Multiple`], two threads must never at once use the handle or anything
    /// made from it. Memory that the runtime makes must have the length asked for, and be zero.
    pub unsafe fn start(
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
        let (engine, contexts, shm_quota, predefined) = unsafe {
            (
                Lock::new(Engine::new(btls, routes, runtime), scheduler),
                Lock::new(Contexts::default(), scheduler),
                Lock::new(config.shm_communicators, scheduler),
                Lock::new(Vec::new(), scheduler),
            )
        };
        let mpi = Self(Box::leak(Box::new(Rank {
            engine,
            runtime,
            threads,
            should_yield: threaded || runtime.is_oversubscribed(),
            shyness: Shyness::default(),
            identity: runtime.identity(),
            config,
            routes,
            contexts,
            shm_quota,
            async_progress: AsyncProgress::new(runtime.progress_thread(), threaded),
            predefined,
        })));
        let world = (0..mpi.0.identity.size).map(Peer).collect();
        let groups = [world, Group::from_iter([mpi.me()])];
        *mpi.0.predefined.lock() = groups.map(|group| Comm::predefined(mpi, group)).into();
        mpi.start_progress_thread();
        Ok(mpi)
    }

    /// Waits until every rank has called this, then closes the transports. It fails if something
    /// that this rank sent may not have reached a peer that is lost.
    pub fn finalize(self) -> Result<()> {
        self.finalize_with(|_, _| ())
    }

    /// The same, and lends `before_closing` the engine and the error that later calls will give.
    pub(crate) fn finalize_with(self, before_closing: fn(&mut Engine, crate::Error)) -> Result<()> {
        self.stop_progress_thread();
        self.poll()?;
        self.wait_on_engine(|engine| (engine.is_drained() && !engine.owes_guests()).then_some(()))?;
        self.runtime().begin_finalize()?;
        // Until all are here, some rank may still need this one's buffered sends and answers.
        let all_here = || {
            let all = self.runtime().all_finalizing().map(|all| all.then_some(())).transpose();
            // A lost peer may wait for ever for what it lacks.
            let engine = self.engine();
            all.or_else(|| {
                engine.undelivered().filter(|_| engine.has_waited_out_loss()).cloned().map(Err)
            })
        };
        self.wait_checking_every(Duration::from_millis(1), all_here)??;
        let mut engine = self.engine();
        let reason = error!(Other, "MPI has been finalised");
        before_closing(&mut engine, reason.clone());
        engine.close(reason);
        let undelivered = engine.undelivered().cloned();
        drop(engine);
        self.runtime().end_finalize().and(undelivered.map_or(Ok(()), Err))
    }

    /// Forgets all that is under way. A fuzzer needs this, since each start leaks a little.
    #[cfg(fuzzing)]
    pub fn renew_engine(self, btls: Vec<Box<dyn Btl>>) {
        *self.engine() = Engine::new(btls, self.0.routes, self.0.runtime);
    }

    /// The communicator of all the job's ranks.
    pub fn world(self) -> Comm {
        self.0.predefined.lock()[0].clone()
    }

    /// Connects all the job's ranks to the port of those that spawned it.
    pub fn connect_to_parent(self, port: &str) -> Result<()> {
        let parent = self
            .world()
            .connect_accept(0, || Ok(ConnectMode::Connect(port, Some(Duration::MAX))))?;
        self.0.predefined.lock().push(parent);
        Ok(())
    }

    /// The intercommunicator to those that spawned the job. Only the first call gives it, so that
    /// dropping it sets the two jobs free of each other.
    pub fn take_parent(self) -> Option<Comm> {
        self.0.predefined.lock().drain(2..).next()
    }

    /// The ways to other jobs.
    pub fn dpm(self) -> Result<&'static dyn DpmRuntime> {
        let alone = || error!(UnsupportedOperation, "on this platform a job cannot meet others");
        self.runtime().dpm().ok_or_else(alone)
    }

    /// The communicator of this rank alone.
    pub fn self_comm(self) -> Comm {
        self.0.predefined.lock()[1].clone()
    }

    /// This rank, as a member of groups.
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
        self.0.routes.route(peer)
    }

    /// The name of the node that `peer` runs on.
    pub fn node_of(self, peer: Peer) -> &'static str {
        self.0.routes.node(peer)
    }

    /// The number of the module that `peer` runs in.
    pub fn module_of(self, peer: Peer) -> u32 {
        self.0.routes.module(peer)
    }

    /// A lock that costs what this rank's thread level needs.
    pub fn new_lock<T>(self, value: T) -> Lock<T> {
        // SAFETY: the lock is made from this handle, so the promise given to `start` covers it.
        unsafe { Lock::new(value, self.is_threaded().then_some(self.0.runtime)) }
    }

    /// Starts a task in the background.
    pub fn spawn(self, task: impl Task + 'static) -> Request {
        Request::running(self, self.with_engine(|engine| engine.spawn(Box::new(task))))
    }

    /// Gives the engine something to do. Other threads may be asleep, waiting for just that.
    #[inline]
    pub fn with_engine<T>(self, work: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.engine();
        let result = work(&mut engine);
        self.publish_demand(&engine);
        drop(engine);
        self.wake();
        result
    }

    #[inline]
    pub(crate) fn engine(self) -> Guard<'static, Engine> {
        self.0.engine.try_biased().unwrap_or_else(|| self.contend_for_engine())
    }

    #[inline(never)]
    fn contend_for_engine(self) -> Guard<'static, Engine> {
        let engine = self.0.engine.contend(Some(self.runtime()));
        if !self.is_threaded() {
            // The progress thread had it, and may have withdrawn the demand that covers the fast path.
            self.publish_demand(&engine);
        }
        engine
    }

    pub(crate) fn engine_lock(self) -> &'static Lock<Engine> {
        &self.0.engine
    }

    #[inline]
    pub(crate) fn async_progress(self) -> &'static AsyncProgress {
        &self.0.async_progress
    }

    /// Tries a shortcut. Threads take none, since each would have to lock and to wake the others.
    #[inline(always)]
    pub(crate) fn shortcut<R>(self, work: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        self.0.engine.if_uncontended(work)
    }

    pub(crate) fn routes(self) -> &'static Routes {
        self.0.routes
    }

    pub(crate) fn shyness(self) -> &'static Shyness {
        &self.0.shyness
    }

    pub(crate) fn contexts(self) -> Guard<'static, Contexts> {
        self.0.contexts.lock()
    }

    /// A lock that the progress thread may take too.
    pub(crate) fn new_shared_lock<T>(self, value: T) -> Lock<T> {
        // SAFETY: it has a scheduler.
        unsafe { Lock::new(value, Some(self.0.runtime)) }
    }

    pub(crate) fn shm_quota(self) -> Guard<'static, u32> {
        self.0.shm_quota.lock()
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
