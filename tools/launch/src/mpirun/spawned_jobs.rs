//! `mpirun`'s part in dynamic processes: it serves the ranks' RPCs for published names and for
//! `MPI_Comm_spawn`.
//!
//! Each spawned job has a launcher of its own (`spawn_launcher.rs`). That launcher is a child of
//! this `mpirun`, dies with it, and shares its standard output and standard error.
//!
//! ```text
//!  rank            mpirun                   k2mpi spawn
//!   |-- Rpc::Spawn -->|-- Spawn, ParentJob ----->|   maps and starts the new job
//!   |                 |<-- Placed(hosts) --------|   so that later spawns avoid those slots
//!   |<====== the new ranks connect to the port named in Spawn ======
//!   |                 |<-- Ended(status) --------x
//!   |<-- RpcResult ---|   only if the job ended before MPI_Init
//! ```

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::process::Child;

use k2mpi_params::Params;
use k2mpi_runtime::control::{self, Rpc, RpcResult, Spawn, SpawnStatus, Stage};
use k2mpi_runtime::dpm::{NameService, launcher_command};
use nix::sys::signal::{SigSet, Signal, kill};
use serde::{Deserialize, Serialize};

use super::mapping::{Host, Map};
use super::rank_states::Outcome;
use crate::tree::{Connection, Order};
use crate::unix::{PollSet, die_with_parent, pid_of};

/// What a spawned job inherits from the job that spawned it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ParentJob {
    /// The command line of the first `mpirun`.
    pub words: Vec<OsString>,
    /// The program of that command line that the spawning rank runs, or descends from.
    pub program: Option<usize>,
    /// The hosts, with the slots that are already taken.
    pub hosts: Vec<Host>,
}

/// The jobs that this job's ranks have spawned, and the names that they have published.
pub struct SpawnedJobs {
    parent_job: ParentJob,
    /// The program of each rank.
    programs: Vec<usize>,
    names: NameService,
    jobs: Vec<Job>,
}

struct Job {
    /// The rank that made the RPC, and the RPC's ticket.
    caller: (u32, u32),
    launcher: Child,
    connection: Connection,
    /// The host of each of its ranks, once they are mapped.
    hosts: Vec<String>,
}

/// The end of a spawned job, if the supervisor must act on it.
pub enum SpawnEvent {
    /// It ended before `MPI_Init`. The order makes the caller's `MPI_Comm_spawn` fail.
    StartFailed(Order),
    /// It failed while connected. This job must end too, since its ranks may be waiting for the
    /// other's.
    Failed(Outcome),
    /// It failed after `MPI_Finalize`. This job runs on, but its exit status will show the failure.
    FailedAfterFinalize(Outcome),
}

fn answer((rank, ticket): (u32, u32), answer: RpcResult) -> Order {
    Order::RpcResult { rank, ticket, answer }
}

impl SpawnedJobs {
    pub fn new(parent_job: ParentJob, map: &Map, params: &Params) -> Self {
        let mut hosts = map.hosts.clone();
        map.places.iter().for_each(|place| hosts[place.host].taken += 1);
        Self {
            parent_job: ParentJob { hosts, ..parent_job },
            programs: map.places.iter().map(|place| place.program).collect(),
            names: NameService::new(params),
            jobs: Vec::new(),
        }
    }

    pub fn are_over(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn unpublish_names(&mut self) {
        self.names.clear();
    }

    /// Serves an RPC, and returns its result. A spawn that starts successfully has no result.
    pub fn handle_rpc(&mut self, caller: (u32, u32), rpc: Rpc) -> Option<Order> {
        Some(match rpc {
            Rpc::Name(service, query) => answer(caller, self.names.answer(&service, query)),
            Rpc::Spawn(spawn) => {
                let error = self.launch(caller, &spawn).err()?;
                answer(caller, Err(format!("cannot start a launcher: {error}")))
            }
        })
    }

    fn launch(&mut self, caller: (u32, u32), spawn: &Spawn) -> io::Result<()> {
        let mut parent_job = self.parent_job.clone();
        parent_job.program.get_or_insert(self.programs[caller.0 as usize]);
        for host in &mut parent_job.hosts {
            let ranks = self.jobs.iter().flat_map(|job| &job.hosts);
            host.taken += ranks.filter(|&name| *name == host.name).count() as u32;
        }
        let (mut command, mut socket) = launcher_command(&crate::own_binary()?)?;
        die_with_parent(&mut command, Signal::SIGTERM, SigSet::empty());
        let launcher = command.spawn()?;
        drop(command);
        // If the launcher has already died, the next read finds the socket closed.
        let _ = socket.write_all(&[control::encode(spawn), control::encode(&parent_job)].concat());
        socket.shutdown(Shutdown::Write)?;
        let connection = Connection::new(socket.into(), None)?;
        self.jobs.push(Job { caller, launcher, connection, hosts: Vec::new() });
        Ok(())
    }

    pub fn register<'a, T: Copy>(&'a mut self, polls: &mut PollSet<'a, T>, tag: T) {
        for job in &mut self.jobs {
            job.connection.register(polls, true, tag);
        }
    }

    pub fn signal(&self, signal: Signal) {
        for job in &self.jobs {
            // The launcher has not been reaped, so its process ID cannot have been reused.
            let _ = kill(pid_of(&job.launcher), signal);
        }
    }

    /// Reads from the launchers, and reaps those whose jobs have ended.
    pub fn handle_ready(&mut self) -> Vec<SpawnEvent> {
        let mut events = Vec::new();
        self.jobs.retain_mut(|job| {
            let Some((stage, status, cause)) = job.read_status() else { return true };
            let _ = job.launcher.wait();
            let outcome = Outcome {
                status,
                cause: format!("in a job that rank {} spawned, {cause}", job.caller.0),
            };
            events.extend(match stage {
                Stage::Started => Some(SpawnEvent::StartFailed(answer(job.caller, Err(cause)))),
                _ if status == 0 => None,
                Stage::Initialized => Some(SpawnEvent::Failed(outcome)),
                Stage::Finalizing => Some(SpawnEvent::FailedAfterFinalize(outcome)),
            });
            false
        });
        events
    }
}

impl Job {
    /// Reads the launcher's messages. Returns the job's stage, status and cause of failure once it
    /// has ended.
    fn read_status(&mut self) -> Option<(Stage, u8, String)> {
        self.connection.fill();
        while let Ok(Some(status)) = self.connection.receive() {
            match status {
                SpawnStatus::Placed(hosts) => self.hosts = hosts,
                SpawnStatus::Ended(stage, status, cause) => return Some((stage, status, cause)),
            }
        }
        let is_lost = self.connection.is_closed();
        is_lost.then(|| (Stage::Initialized, 1, "the launcher was lost".to_owned()))
    }
}
