//! The model's public handle: creating and opening a cluster, advancing time, cuts, faults and
//! counters.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use k2mpi_bus::BusAddress;
use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::NamedTempFile;

use crate::link::LinkEnd;
use crate::lock::Guard;
use crate::machine::Machine;
use crate::memory::Arenas;
use crate::state_file::{Dimensions, StateFile};
use crate::{
    Cables, Clock, Config, Error, Fault, Generation, InjectedFault, LinkKind, OnFault, Report, Soc,
    TableChange, Wiring, migrate,
};

/// How far ahead [`Cluster::settle`] looks, in nanoseconds. Only an endless EDMA chain lasts longer.
const HORIZON: u64 = 1_000_000_000;

/// The host cannot sleep for less than this.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);

/// Virtual SoCs and their wiring. Clones are the same cluster.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) state: Arc<StateFile>,
}

impl Cluster {
    /// Creates a cluster of nodes that have just booted, in a file that vanishes with its last
    /// user.
    pub fn new(wiring: &Wiring, config: Config) -> Result<Self, Error> {
        let directory = std::env::temp_dir();
        let file = anonymous_file("k2mpi-model");
        Self::build(file.map_err(storage(&directory))?, &directory, wiring, config)
    }

    /// Creates a cluster that is kept at `path`, which must not exist. The file appears atomically.
    pub fn create(path: &Path, wiring: &Wiring, config: Config) -> Result<Self, Error> {
        let temporary =
            NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(storage(path))?;
        let cluster =
            Self::build(temporary.reopen().map_err(storage(path))?, path, wiring, config)?;
        temporary.persist_noclobber(path).map_err(|refusal| storage(path)(refusal.error))?;
        Ok(cluster)
    }

    /// Joins a cluster that [`Cluster::create`] made.
    pub fn open(path: &Path) -> Result<Self, Error> {
        migrate::upgrade(path).map_err(storage(path))?;
        let file = File::options().read(true).write(true).open(path);
        Self::join(file.map_err(storage(path))?, path)
    }

    /// Joins the cluster whose descriptor another process has passed on.
    pub fn inherit(descriptor: OwnedFd) -> Result<Self, Error> {
        Self::join(descriptor.into(), Path::new("an inherited file"))
    }

    fn join(file: File, path: &Path) -> Result<Self, Error> {
        let state = StateFile::open(file).map_err(storage(path))?;
        state.map(Self::over).ok_or_else(|| Error::Format(path.to_owned()))
    }

    fn over(state: StateFile) -> Self {
        Self { state: Arc::new(state) }
    }

    fn build(file: File, path: &Path, wiring: &Wiring, config: Config) -> Result<Self, Error> {
        let dims = Dimensions {
            nodes: wiring.nodes.len() as u32,
            switches: wiring.switches.len() as u16,
            endpoints: wiring.endpoints.len() as u16,
            links: wiring.links.len() as u32,
        };
        let cluster = Self::over(StateFile::create(file, dims, config).map_err(storage(path))?);
        cluster.operate(|machine| {
            machine.seed(config.seed);
            for (node, name) in machine.nodes.iter_mut().zip(&wiring.nodes) {
                node.name.set(name);
            }
            for (switch, (name, ports)) in machine.switches.iter_mut().zip(&wiring.switches) {
                switch.power_on(name, *ports);
            }
            for (endpoint, (name, id, ports)) in machine.endpoints.iter_mut().zip(&wiring.endpoints)
            {
                endpoint.power_on(name, *id, *ports);
            }
            for (link, &(kind, ends)) in wiring.links.iter().enumerate() {
                machine.connect(
                    link,
                    kind,
                    ends.map(|(at, port)| LinkEnd::new(at, port.into())),
                )?;
            }
            (0..wiring.nodes.len()).for_each(|node| machine.boot(node, wiring.kernel));
            Ok(())
        })?;
        Ok(cluster)
    }

    /// The settings that it was made with.
    pub fn config(&self) -> Config {
        self.state.config
    }

    /// Whose boot loader and kernel the nodes have.
    pub fn generation(&self) -> Generation {
        self.state.config.generation
    }

    /// The offset in the cluster's file of a node's byte of memory, in its cached or its uncached
    /// view. `None` if no memory is at that address.
    pub fn place_of(&self, node: usize, address: BusAddress, is_cached: bool) -> Option<u64> {
        Some(self.state.place(self.arenas().find(node, address.0, 1)?, is_cached))
    }

    /// The node at position `node` in the wiring.
    ///
    /// # Panics
    /// If there is none.
    pub fn soc(&self, node: usize) -> Soc {
        assert!(node < self.state.dims.nodes as usize, "the cluster has no node {node}");
        Soc { cluster: self.clone(), node, sees_barriers: true }
    }

    /// Restarts the random sequence of delays, reorderings, torn packets and evictions.
    pub fn reseed(&self, seed: u64) {
        self.operate(|machine| machine.seed(seed));
    }

    /// Runs the operations that have fallen due. With none pending, this is one load.
    #[inline]
    pub fn run_due(&self) {
        if let Some(due) = self.state.next_due() {
            self.run_if_past(due);
        }
    }

    fn run_if_past(&self, due: u64) {
        let state = &self.state;
        // If the lock is taken, its holder runs them.
        if let Some(guard) = (due <= state.now()).then(|| state.try_lock()).flatten() {
            self.operate_under(guard, |_| ());
        }
    }

    /// Runs every pending operation, due or not, in the order in which they would have run.
    pub fn settle(&self) {
        if self.state.next_due().is_some() {
            self.operate(|machine| machine.run_until(machine.now + HORIZON));
        }
    }

    /// Cuts the links of `kind` between two named devices, each once it has carried `after_bytes`
    /// more. Its last write arrives whole.
    pub fn cut(&self, kind: LinkKind, a: &str, b: &str, after_bytes: u64) -> Result<(), Error> {
        self.cut_cables(Cables::between(kind, a, b), after_bytes, None)
    }

    /// Like [`Cluster::cut`], for chosen cables. If `lasts` is given, each cut ends after that
    /// time.
    pub fn cut_cables(
        &self,
        cables: Cables<'_>,
        after_bytes: u64,
        lasts: Option<Duration>,
    ) -> Result<(), Error> {
        self.operate(|machine| {
            let mut links = machine.find_links(cables)?.into_iter();
            let have_room = links.all(|link| machine.plan_cut(link, after_bytes, lasts));
            have_room.then_some(()).ok_or(Error::TooManyCuts)
        })
    }

    /// Undoes [`Cluster::cut`]. The links train again if their ends are still set up.
    pub fn mend(&self, kind: LinkKind, a: &str, b: &str) -> Result<(), Error> {
        self.mend_cables(Cables::between(kind, a, b))
    }

    /// Undoes [`Cluster::cut_cables`].
    pub fn mend_cables(&self, cables: Cables<'_>) -> Result<(), Error> {
        self.operate(|machine| {
            machine.find_links(cables)?.into_iter().for_each(|link| machine.mend(link));
            Ok(())
        })
    }

    /// Has the named device die `after` so long.
    pub fn fail(&self, device: &str, after: Duration) -> Result<(), Error> {
        self.operate(|machine| {
            machine.find_device(device).map(|it| machine.plan_failure(it, after))
        })
    }

    /// Undoes [`Cluster::fail`]. A device that had died has lost all that its registers held.
    pub fn revive(&self, device: &str) -> Result<(), Error> {
        self.operate(|machine| machine.find_device(device).map(|it| machine.revive(it)))
    }

    /// Every change to a forwarding table since the cluster was created, in order, as packets with
    /// 8-bit or with wide IDs meet it. All tables start empty.
    pub fn table_changes(&self, has_wide_ids: bool) -> Result<Vec<TableChange>, Error> {
        self.operate(|machine| machine.table_changes(has_wide_ids))
    }

    /// Injects a hardware fault into the node at position `node`.
    pub fn inject(&self, node: usize, fault: InjectedFault) -> Result<(), Error> {
        self.operate(|machine| machine.inject(node, fault))
    }

    /// Takes the recorded [`Fault`] of any node that has one.
    pub fn take_fault(&self) -> Option<Fault> {
        self.take_fault_among(0..self.state.dims.nodes as usize)
    }

    /// Takes the recorded [`Fault`] of one of `nodes`.
    pub fn take_fault_among(&self, nodes: impl IntoIterator<Item = usize>) -> Option<Fault> {
        self.operate(|machine| {
            let node = nodes.into_iter().find(|&node| !machine.nodes[node].fault.is_empty())?;
            let node = &mut machine.nodes[node];
            let fault = Fault { node: node.name.to_string(), cause: node.fault.to_string() };
            node.fault.set("");
            Some(fault)
        })
    }

    /// The counters since the cluster was created.
    pub fn report(&self) -> Report {
        self.operate(|machine| machine.report())
    }

    pub(crate) fn arenas(&self) -> Arenas {
        self.state.arenas()
    }

    pub(crate) fn now(&self) -> Duration {
        Duration::from_nanos(self.state.now())
    }

    pub(crate) fn wait(&self, time: Duration) {
        match self.state.config.clock {
            Clock::Virtual => drop(self.state.advance(time.as_nanos() as u64)),
            Clock::Host if time >= SHORTEST_SLEEP => std::thread::sleep(time),
            Clock::Host => {
                let end = self.now() + time;
                while self.now() < end {
                    std::hint::spin_loop();
                }
            }
        }
        self.run_due();
    }

    /// Locks the machine, runs the events that are due, and then calls `work`.
    pub(crate) fn operate<T>(&self, work: impl FnOnce(&mut Machine<'_>) -> T) -> T {
        self.operate_under(self.state.lock(), work)
    }

    fn operate_under<T>(&self, guard: Guard<'_>, work: impl FnOnce(&mut Machine<'_>) -> T) -> T {
        let (result, interrupted, fault) = self.state.with(guard, |machine| {
            machine.run_until(machine.now);
            (work(machine), std::mem::take(&mut machine.interrupted), machine.fault.take())
        });
        // Only after unlocking, so that a thread that is woken does not find the lock taken.
        interrupted.into_iter().for_each(|node| self.state.gics()[node].wake_waiters());
        match fault {
            Some(fault) if self.state.config.on_fault == OnFault::Panic => panic!("{fault}"),
            _ => result,
        }
    }
}

impl AsFd for Cluster {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.state.file.as_fd()
    }
}

/// A file that vanishes with its last user. Kernels before 3.17 have no memfd.
pub(crate) fn anonymous_file(name: &str) -> io::Result<File> {
    memfd_create(name, MemfdFlags::CLOEXEC).map(File::from).or_else(|_| tempfile::tempfile())
}

fn storage(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Storage { path: path.to_owned(), cause }
}
