//! Dynamic process management on Linux: ports, spawning, published names and persistent windows.
//!
//! A port is a listening tcp socket. The leaders of two groups swap their groups' addresses through
//! it, and the core then reaches the other job's processes through a second tcp BTL. Spawning is an
//! accept whose peer `mpirun` starts:
//!
//! ```text
//! parent rank             mpirun          new launcher          child rank
//!   | open a port           |                  |                     |
//!   | -- Rpc::Spawn(port) > | -- k2mpi spawn > | -- start the job -> | MPI_Init
//!   | accept <------------------------------------------- connect to the parent's port
//! ```
//!
//! Without `mpirun`, the rank does that part itself (`rpc.rs`).

mod name_service;
mod rpc;
mod window_dir;
mod window_file;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, mpsc};
use std::{env, io};

use k2mpi_btl::{Btl, Peer};
use k2mpi_core::{
    BackingFile, Class, ConnectMode, DpmRuntime, Error, Mpi, Result, SpawnCommand, ensure, error,
};
use k2mpi_linux::spawn_masked;
use k2mpi_linux::tcp::{self, DpmIdentity, DpmObserver, Port, Tcp};

use crate::control::{Program, Query, Rpc, Secret, Spawn, new_secret};
use crate::lock;
use crate::process::Process;
pub use name_service::NameService;
use rpc::RpcClient;
pub use rpc::launcher_command;
pub use window_dir::WindowDir;

/// The core's [`DpmRuntime`] on Linux.
pub(crate) struct LinuxDpm {
    process: &'static Process,
    tcp: tcp::Config,
    /// The open ports, by name.
    ports: Mutex<HashMap<String, Arc<Port>>>,
    rpcs: RpcClient,
    windows: WindowDir,
}

/// Identifies a job to other jobs, without revealing its secret.
pub(crate) fn job_id(secret: &Secret) -> u64 {
    k2mpi_node::hash_secret("job", secret)
}

impl LinuxDpm {
    pub fn new(process: &'static Process) -> Self {
        let Process { info, params, .. } = process;
        Self {
            process,
            tcp: process.tcp_config(params.dpm_network.unwrap_or(info.universe.is_networked)),
            ports: Mutex::default(),
            rpcs: RpcClient::new(process),
            windows: WindowDir::new(params, info.universe.simulator.and(Some(&info.node))),
        }
    }

    fn new_port(&self) -> io::Result<Arc<Port>> {
        Port::open(&self.tcp, [new_secret()?, new_secret()?]).map(Arc::new)
    }

    /// Runs `work`, which blocks, on a thread. Meanwhile the rank makes progress, until `work` ends
    /// or `failed` returns an error.
    fn run_blocking(
        &self,
        mpi: Mpi,
        work: impl FnOnce() -> io::Result<Vec<u8>> + Send + 'static,
        mut failed: impl FnMut() -> Option<io::Error>,
    ) -> Result<io::Result<Vec<u8>>> {
        let ((sender, outcome), doorbell) = (mpsc::channel(), self.process.doorbell());
        let work = move || {
            // The rank may have stopped waiting.
            let _ = sender.send(work());
            doorbell.ring();
        };
        spawn_masked("k2mpi-port", work).map_err(because(Class::Other, "cannot start a thread"))?;
        mpi.wait_until(|| outcome.try_recv().ok().or_else(|| failed().map(Err)))
    }

    /// Asks for the programs to be started, and accepts the new job on a port of its own.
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
        let ticket = self.rpcs.begin(Rpc::Spawn(spawn)).map_err(&failure)?;
        let refusal = || self.rpcs.result(ticket)?.err().map(io::Error::other);
        let accepting = port.clone();
        let theirs = self.run_blocking(mpi, move || accepting.accept(&ours), refusal);
        port.close();
        theirs?.map_err(failure)
    }

    fn query_name(&self, mpi: Mpi, class: Class, service: &[u8], query: Query) -> Result<String> {
        let what = format!("the service \"{}\"", service.escape_ascii());
        let rpc = Rpc::Name(service.to_vec(), query);
        let ticket = self.rpcs.begin(rpc).map_err(because(class, &what))?;
        mpi.wait_until(|| self.rpcs.result(ticket))?.map_err(because(class, &what))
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
        self.process.info.universe.slots
    }

    fn open_btl(&self, mpi: Mpi) -> Result<Box<dyn Btl>> {
        let (info, doorbell) = (&self.process.info, self.process.doorbell().clone());
        let identity = DpmIdentity {
            id: job_id(&info.secret).wrapping_add(info.rank.into()),
            key: new_secret().map_err(because(Class::Other, "cannot make a key"))?,
            label: format!("rank {} of another job, on {}", info.rank, info.node),
        };
        let observer = Box::new(Communicators(mpi));
        Ok(Box::new(Tcp::open_dpm(identity, observer, &self.tcp, doorbell)?))
    }

    fn open_port(&self) -> Result<String> {
        let port = self.new_port().map_err(because(Class::Port, "cannot open a port"))?;
        lock(&self.ports).insert(port.name().to_owned(), port.clone());
        Ok(port.name().to_owned())
    }

    fn close_port(&self, port: &str) -> Result<()> {
        lock(&self.ports).remove(port).map(|port| port.close()).ok_or_else(not_open)
    }

    fn exchange(&self, mpi: Mpi, how: ConnectMode<'_>, ours: &[u8]) -> Result<Vec<u8>> {
        let ours = ours.to_vec();
        match how {
            ConnectMode::Accept(name) => {
                let port = lock(&self.ports).get(name).cloned().ok_or_else(not_open)?;
                let theirs = self.run_blocking(mpi, move || port.accept(&ours), || None)?;
                theirs.map_err(because(Class::Port, "cannot accept on the port"))
            }
            ConnectMode::Connect(name, patience) => {
                let (config, name) = (self.tcp.clone(), name.to_owned());
                let patience = patience.unwrap_or(self.process.params.dpm_connect_timeout);
                let call = move || Port::call(&config, &name, patience, &ours);
                let theirs = self.run_blocking(mpi, call, || None)?;
                theirs.map_err(because(Class::Port, "cannot connect to the port"))
            }
            ConnectMode::Socket(socket) => {
                ensure!(socket >= 0, Arg, "fd is {socket}, but must not be negative");
                let failure = because(Class::Arg, "cannot join by that socket");
                // SAFETY: the descriptor is only duplicated, which fails if it is not open.
                let socket = unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned();
                let socket = socket.map_err(&failure)?;
                self.run_blocking(mpi, move || Port::join(socket, &ours), || None)?.map_err(failure)
            }
            ConnectMode::Spawn(programs) => self.spawn(mpi, programs, ours),
        }
    }

    fn publish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()> {
        self.query_name(mpi, Class::Service, service, Query::Publish(port.to_owned())).map(drop)
    }

    fn unpublish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()> {
        self.query_name(mpi, Class::Service, service, Query::Unpublish(port.to_owned())).map(drop)
    }

    fn look_up(&self, mpi: Mpi, service: &[u8]) -> Result<String> {
        self.query_name(mpi, Class::Name, service, Query::LookUp)
    }

    fn create_window(&self, name: &str, regions: &[(u64, u64)]) -> Result<Box<dyn BackingFile>> {
        let what = format!("cannot make the window {name}");
        Ok(Box::new(self.windows.create(name, regions).map_err(because(Class::Other, &what))?))
    }

    fn open_window(&self, name: &str) -> Result<Box<dyn BackingFile>> {
        let what = format!("cannot open the window {name}");
        Ok(Box::new(self.windows.open(name).map_err(because(Class::Port, &what))?))
    }

    fn window_server(&self, node: &str) -> SpawnCommand {
        SpawnCommand {
            argv: ["k2mpi", "windows", "keep"].map(Vec::from).into(),
            count: 1,
            hints: vec![("host".into(), node.into())],
        }
    }
}

/// Tells the tcp BTL which processes of other jobs still share a communicator with this rank.
struct Communicators(Mpi);

impl DpmObserver for Communicators {
    fn is_connected_to(&self, peer: Peer) -> bool {
        self.0.is_connected_to(peer)
    }

    fn note_departure(&self, peer: Peer) {
        self.0.note_finalized(peer);
    }
}
