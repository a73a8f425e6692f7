//! How a rank on Linux meets other jobs: by ports, and by errands that its launcher runs.

mod name_service;
mod rpc;
mod window_dir;
mod window_file;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{env, io};

use k2mpi_btl::{Btl, Peer};
use k2mpi_core::{
    BackingFile, Class, ConnectMode, DpmRuntime, Error, Mpi, Result, SpawnCommand, ensure, error,
};
use k2mpi_linux::tcp::{self, DpmIdentity, DpmObserver, Port, Tcp};
use k2mpi_linux::{Doorbell, spawn_masked};
use sha2::{Digest, Sha256};

use crate::control::{Program, Query, Rpc, Spawn, new_secret};
use crate::launcher::Seat;
use k2mpi_params::Params;
pub use name_service::NameService;
pub(crate) use rpc::Errands;
pub use rpc::launcher_command;
pub use window_dir::WindowDir;

/// The core's [`DpmRuntime`] on Linux.
pub(crate) struct LinuxDpm {
    pub job: u64,
    universe: u32,
    tcp: tcp::Config,
    patience: Duration,
    doorbell: Doorbell,
    ports: Mutex<HashMap<String, Arc<Port>>>,
    errands: Errands,
    dir: WindowDir,
}

impl LinuxDpm {
    pub fn new(
        Seat { secret, universe, identity, .. }: &Seat,
        params: &Params,
        doorbell: Doorbell,
        errands: Errands,
    ) -> Self {
        let digest = Sha256::new_with_prefix("job").chain_update(secret).finalize();
        let is_networked = params.dpm_network.unwrap_or(universe.is_networked);
        Self {
            job: u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes")),
            universe: universe.slots,
            tcp: crate::site::tcp_config(params, is_networked),
            patience: params.dpm_connect_timeout,
            doorbell,
            ports: Mutex::default(),
            errands,
            dir: WindowDir::new(params, universe.simulator.and(Some(&identity.node))),
        }
    }

    fn ports(&self) -> MutexGuard<'_, HashMap<String, Arc<Port>>> {
        self.ports.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new_port(&self) -> io::Result<Arc<Port>> {
        Port::open(&self.tcp, [new_secret()?, new_secret()?]).map(Arc::new)
    }

    /// Has a thread do `work`, which blocks, while the rank keeps its messages moving until that or
    /// `instead` has an outcome.
    fn aside(
        &self,
        mpi: Mpi,
        work: impl FnOnce() -> io::Result<Vec<u8>> + Send + 'static,
        mut instead: impl FnMut() -> Option<io::Error>,
    ) -> Result<io::Result<Vec<u8>>> {
        let ((sender, outcome), doorbell) = (mpsc::channel(), self.doorbell.clone());
        let work = move || {
            // The rank may have stopped waiting.
            let _ = sender.send(work());
            doorbell.ring();
        };
        spawn_masked("k2mpi-port", work).map_err(because(Class::Other, "cannot start a thread"))?;
        mpi.wait_until(|| outcome.try_recv().ok().or_else(|| instead().map(Err)))
    }

    /// Has the programs started, and accepts them on a port of their own.
    fn spawn(&self, mpi: Mpi, programs: Vec<SpawnCommand>, ours: Vec<u8>) -> Result<Vec<u8>> {
        ensure!(programs.iter().any(|it| it.count > 0), Spawn, "no process is asked for");
        let failure = because(Class::Spawn, "cannot spawn");
        let port = self.new_port().map_err(&failure)?;
        let spawn = Spawn {
            programs: programs.into_iter().map(Program::from).collect(),
            folder: env::current_dir().unwrap_or_default(),
            port: port.name().to_owned(),
            is_networked: self.tcp.spans_machines,
        };
        let ticket = self.errands.begin(Rpc::Spawn(spawn)).map_err(&failure)?;
        let refusal = || self.errands.answer(ticket)?.err().map(io::Error::other);
        let accepting = port.clone();
        let theirs = self.aside(mpi, move || accepting.accept(&ours), refusal);
        port.close();
        theirs?.map_err(failure)
    }

    fn ask(&self, mpi: Mpi, class: Class, service: &[u8], query: Query) -> Result<String> {
        let what = format!("the service \"{}\"", service.escape_ascii());
        let rpc = Rpc::Name(service.to_vec(), query);
        let ticket = self.errands.begin(rpc).map_err(because(class, &what))?;
        mpi.wait_until(|| self.errands.answer(ticket))?.map_err(because(class, &what))
    }
}

fn because<E: std::fmt::Display>(class: Class, what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::new(class, format_args!("{what}: {cause:#}"))
}

fn not_open() -> Error {
    error!(Port, "this process has no open port of that name")
}

impl DpmRuntime for LinuxDpm {
    fn universe_size(&self) -> u32 {
        self.universe
    }

    fn open_btl(&self, mpi: Mpi) -> Result<Box<dyn Btl>> {
        let identity = mpi.identity();
        let nameplate = DpmIdentity {
            id: self.job.wrapping_add(identity.rank.into()),
            key: new_secret().map_err(because(Class::Other, "cannot make a key"))?,
            label: format!("rank {} of another job, on {}", identity.rank, identity.node),
        };
        let ties = Box::new(Communicators(mpi));
        Ok(Box::new(Tcp::open_dpm(nameplate, ties, &self.tcp, self.doorbell.clone())?))
    }

    fn open_port(&self) -> Result<String> {
        let port = self.new_port().map_err(because(Class::Port, "cannot open a port"))?;
        self.ports().insert(port.name().to_owned(), port.clone());
        Ok(port.name().to_owned())
    }

    fn close_port(&self, port: &str) -> Result<()> {
        self.ports().remove(port).map(|port| port.close()).ok_or_else(not_open)
    }

    fn exchange(&self, mpi: Mpi, how: ConnectMode<'_>, ours: &[u8]) -> Result<Vec<u8>> {
        let ours = ours.to_vec();
        match how {
            ConnectMode::Accept(name) => {
                let port = self.ports().get(name).cloned().ok_or_else(not_open)?;
                let theirs = self.aside(mpi, move || port.accept(&ours), || None)?;
                theirs.map_err(because(Class::Port, "cannot accept on the port"))
            }
            ConnectMode::Connect(name, patience) => {
                let (config, name) = (self.tcp.clone(), name.to_owned());
                let patience = patience.unwrap_or(self.patience);
                let call = move || Port::call(&config, &name, patience, &ours);
                let theirs = self.aside(mpi, call, || None)?;
                theirs.map_err(because(Class::Port, "cannot connect to the port"))
            }
            ConnectMode::Socket(socket) => {
                ensure!(socket >= 0, Arg, "fd is {socket}, but must not be negative");
                let failure = because(Class::Arg, "cannot join by that socket");
                // SAFETY: the descriptor is only duplicated, which fails if it is not open.
                let socket = unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned();
                let socket = socket.map_err(&failure)?;
                self.aside(mpi, move || Port::join(socket, &ours), || None)?.map_err(failure)
            }
            ConnectMode::Spawn(programs) => self.spawn(mpi, programs, ours),
        }
    }

    fn publish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()> {
        self.ask(mpi, Class::Service, service, Query::Publish(port.to_owned())).map(drop)
    }

    fn unpublish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()> {
        self.ask(mpi, Class::Service, service, Query::Unpublish(port.to_owned())).map(drop)
    }

    fn look_up(&self, mpi: Mpi, service: &[u8]) -> Result<String> {
        self.ask(mpi, Class::Name, service, Query::LookUp)
    }

    fn create_window(&self, name: &str, regions: &[(u64, u64)]) -> Result<Box<dyn BackingFile>> {
        let what = format!("cannot make the window {name}");
        Ok(Box::new(self.dir.create(name, regions).map_err(because(Class::Other, &what))?))
    }

    fn open_window(&self, name: &str) -> Result<Box<dyn BackingFile>> {
        let what = format!("cannot open the window {name}");
        Ok(Box::new(self.dir.open(name).map_err(because(Class::Port, &what))?))
    }

    fn window_server(&self, node: &str) -> SpawnCommand {
        SpawnCommand {
            argv: ["k2mpi", "windows", "keep"].map(Vec::from).into(),
            count: 1,
            hints: vec![("host".into(), node.into())],
        }
    }
}

/// What ties a rank to other jobs.
struct Communicators(Mpi);

impl DpmObserver for Communicators {
    fn is_connected_to(&self, guest: Peer) -> bool {
        self.0.is_connected_to(guest)
    }

    fn note_departure(&self, guest: Peer) {
        self.0.note_finalized(guest);
    }
}
