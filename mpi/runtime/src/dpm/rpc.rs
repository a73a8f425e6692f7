//! What a rank asks `mpirun` to do for it, and does itself if something else started it.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use k2mpi_linux::{Doorbell, spawn_masked};

use super::NameService;
use crate::control::{self, Rpc, RpcResult, Spawn, SpawnStatus, Stage};
use crate::launcher::{SharedLauncher, say};

/// The command that launches a spawned job, and our end of its socket. The first message there is
/// the [`Spawn`], and whatever else `mpirun` sends follows before the socket is shut for writing.
pub fn launcher_command(k2mpi: &Path) -> io::Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(k2mpi);
    command.arg("spawn").stdin(OwnedFd::from(theirs));
    Ok((command, ours))
}

/// A rank's errands.
pub(crate) struct Errands {
    launcher: SharedLauncher,
    tickets: AtomicU32,
    /// For those that the rank runs itself.
    names: Mutex<NameService>,
    answers: Arc<Mutex<HashMap<u32, RpcResult>>>,
    doorbell: Doorbell,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Errands {
    pub fn new(launcher: SharedLauncher, names: NameService, doorbell: Doorbell) -> Self {
        let (tickets, answers) = Default::default();
        Self { launcher, tickets, names: names.into(), answers, doorbell }
    }

    /// Gives the ticket for [`Errands::answer`]. The doorbell rings when there is one.
    pub fn begin(&self, rpc: Rpc) -> io::Result<u32> {
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed);
        if !lock(&self.launcher).take_on(ticket, &rpc)? {
            match rpc {
                Rpc::Spawn(spawn) => self.launch(ticket, &spawn)?,
                Rpc::Name(service, query) => {
                    let answer = lock(&self.names).answer(&service, query);
                    lock(&self.answers).insert(ticket, answer);
                }
            }
        }
        Ok(ticket)
    }

    pub fn answer(&self, ticket: u32) -> Option<RpcResult> {
        let own = lock(&self.answers).remove(&ticket);
        own.or_else(|| lock(&self.launcher).answer(ticket))
    }

    fn launch(&self, ticket: u32, spawn: &Spawn) -> io::Result<()> {
        // A Rust program is not part of an installation, and finds one by PATH.
        let installed = k2mpi_params::prefix::find().map(|prefix| prefix.join("bin/k2mpi"));
        let k2mpi = installed.ok().filter(|it| it.exists()).unwrap_or_else(|| "k2mpi".into());
        let (child, mut socket) = launcher_command(&k2mpi)
            .and_then(|(mut command, socket)| Ok((command.spawn()?, socket)))
            .map_err(|cause| {
                io::Error::other(format!("cannot run {}: {cause}", k2mpi.display()))
            })?;
        let (answers, doorbell) = (self.answers.clone(), self.doorbell.clone());
        let request = control::encode(spawn);
        let mind = move || match follow(child, &mut socket, &request) {
            Some((Stage::Started, cause)) => {
                lock(&answers).insert(ticket, Err(cause));
                doorbell.ring();
            }
            Some((_, cause)) => say(&format!("in a spawned job, {cause}")),
            None => {}
        };
        spawn_masked("k2mpi-spawn", mind).map(drop)
    }
}

/// Waits for a spawned job's end, and says what went wrong if anything did.
fn follow(mut launcher: Child, socket: &mut UnixStream, request: &[u8]) -> Option<(Stage, String)> {
    let mut heard = Vec::new();
    // A launcher that does not take the request says nothing of its end, either.
    let _ = (socket.write_all(request))
        .and_then(|()| socket.shutdown(std::net::Shutdown::Write))
        .and_then(|()| socket.read_to_end(&mut heard));
    let _ = launcher.wait();
    let mut rest = &heard[..];
    while let Ok(Some((status, length))) = control::decode(rest) {
        if let SpawnStatus::Ended(stage, _, cause) = status {
            return (!cause.is_empty()).then_some((stage, cause));
        }
        rest = &rest[length..];
    }
    Some((Stage::Started, "its launcher was lost".to_owned()))
}
