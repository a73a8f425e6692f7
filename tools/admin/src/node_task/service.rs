//! The Unix socket on which the resident service accepts tasks. Only members of the group k2mpi can
//! enter its directory.

use std::fs::{self, File, Permissions};
use std::io::{BufReader, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use k2mpi_linux_k2h::System;
use k2mpi_node::NodeSession;

use super::{LocalNode, TaskChannel};

/// How long either end waits for the other. The service serves one tool at a time.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs `work` on the socket's path. The path goes through `/proc/self/fd`, because the real one
/// may be too long for a socket address.
fn at_socket<T>(system: &System, work: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(system.path("run/k2mpi"))?;
    work(&format!("/proc/self/fd/{}/service", folder.as_raw_fd()))
}

fn channel(stream: UnixStream) -> io::Result<TaskChannel> {
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    Ok(TaskChannel::Socket(BufReader::new(stream)))
}

/// Connects to the node's service, if one runs.
pub fn connect(system: &System) -> Result<Option<TaskChannel>> {
    match at_socket(system, |path| UnixStream::connect(path)).and_then(channel) {
        Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            Ok(None)
        }
        // Opening the node directly will give a better error.
        Err(it) if it.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other.map(Some).context("cannot reach the k2mpi service"),
    }
}

/// Starts the thread that serves tasks for `session`'s node.
pub fn listen(system: System, session: NodeSession) -> Result<Arc<Mutex<NodeSession>>> {
    let bind = |path: &str| {
        // An earlier service may have left its socket.
        let _ = fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o660)).map(|()| listener)
    };
    let listener = at_socket(&system, bind).context("cannot make the service's socket")?;
    let shared = Arc::new(Mutex::new(session));
    // A strong reference would keep the node attached after the service's main loop ends.
    let weak = Arc::downgrade(&shared);
    thread::Builder::new().name("node-tasks".into()).spawn(move || {
        for mut channel in listener.incoming().filter_map(|it| it.and_then(channel).ok()) {
            let Some(service) = weak.upgrade() else { return };
            let Ok(node) = service.lock().map(|held| LocalNode {
                bus: held.attachment.bus.clone(),
                board: held.config.board.clone(),
                lock_file: held.attachment.lock_file.clone(),
                linux: Some((system.clone(), held.config.arena.clone())),
                service: Some(&*service),
            }) else {
                return;
            };
            if let Err(cause) = channel.request().and_then(|task| node.serve(task, &mut channel)) {
                channel.reply_error(&cause);
            }
        }
    })?;
    Ok(shared)
}
