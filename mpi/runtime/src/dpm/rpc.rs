//! A rank's side of the [`Rpc`]s. `mpirun` serves them; under any other launcher the rank does.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use k2mpi_linux::spawn_masked;

use super::NameService;
use crate::control::{self, Rpc, RpcResult, Spawn, SpawnStatus, Stage};
use crate::launcher::print_diagnostic;
use crate::lock;
use crate::process::Process;

/// The command that launches a spawned job, and our end of its socket. Send the [`Spawn`] first,
/// then anything else that the launcher needs, and then shut the socket down for writing.
pub fn launcher_command(k2mpi: &Path) -> io::Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(k2mpi);
    command.arg("spawn").stdin(OwnedFd::from(theirs));
    Ok((command, ours))
}

/// Starts RPCs, and collects their results.
pub struct RpcClient {
    process: &'static Process,
    tickets: AtomicU32,
    /// The name service and the results of the RPCs that the rank serves itself.
    names: Mutex<NameService>,
    results: Arc<Mutex<HashMap<u32, RpcResult>>>,
}

impl RpcClient {
    pub(crate) fn new(process: &'static Process) -> Self {
        let (tickets, results) = Default::default();
        Self { process, tickets, names: NameService::new(&process.params).into(), results }
    }

    /// Returns a ticket for [`Self::result`]. The rank's doorbell rings when the result arrives.
    pub fn begin(&self, rpc: Rpc) -> io::Result<u32> {
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed);
        if !self.process.launcher().send_rpc(ticket, &rpc)? {
            match rpc {
                Rpc::Spawn(spawn) => self.launch(ticket, &spawn)?,
                Rpc::Name(service, query) => {
                    let result = lock(&self.names).answer(&service, query);
                    lock(&self.results).insert(ticket, result);
                }
            }
        }
        Ok(ticket)
    }

    pub fn result(&self, ticket: u32) -> Option<RpcResult> {
        let own = lock(&self.results).remove(&ticket);
        own.or_else(|| self.process.launcher().rpc_result(ticket))
    }

    /// Runs `k2mpi spawn`, with a thread that waits for it to end.
    fn launch(&self, ticket: u32, spawn: &Spawn) -> io::Result<()> {
        // A Rust program is not part of an installation, and finds one by PATH.
        let installed = k2mpi_params::prefix::find().map(|prefix| prefix.join("bin/k2mpi"));
        let k2mpi = installed.ok().filter(|it| it.exists()).unwrap_or_else(|| "k2mpi".into());
        let (child, mut socket) = launcher_command(&k2mpi)
            .and_then(|(mut command, socket)| Ok((command.spawn()?, socket)))
            .map_err(|cause| {
                io::Error::other(format!("cannot run {}: {cause}", k2mpi.display()))
            })?;
        let (results, doorbell) = (self.results.clone(), self.process.doorbell());
        let request = control::encode(spawn);
        let wait = move || match await_job(child, &mut socket, &request) {
            Some((Stage::Started, cause)) => {
                lock(&results).insert(ticket, Err(cause));
                doorbell.ring();
            }
            Some((_, cause)) => print_diagnostic(&format!("in a spawned job, {cause}")),
            None => {}
        };
        spawn_masked("k2mpi-spawn", wait).map(drop)
    }
}

/// Sends the request, and waits for the spawned job to end. If it failed, returns how far it got
/// and why.
fn await_job(
    mut launcher: Child,
    socket: &mut UnixStream,
    request: &[u8],
) -> Option<(Stage, String)> {
    let mut received = Vec::new();
    // If this fails, no status arrives, and that is reported below.
    let _ = (socket.write_all(request))
        .and_then(|()| socket.shutdown(std::net::Shutdown::Write))
        .and_then(|()| socket.read_to_end(&mut received));
    let _ = launcher.wait();
    let mut rest = &received[..];
    while let Ok(Some((status, length))) = control::decode(rest) {
        if let SpawnStatus::Ended(stage, _, cause) = status {
            return (!cause.is_empty()).then_some((stage, cause));
        }
        rest = &rest[length..];
    }
    Some((Stage::Started, "its launcher was lost".to_owned()))
}
