//! What `mpirun` does for its ranks beyond their own job: it keeps their published names, and has
//! the jobs that they spawn launched.
//!
//! Each of those has a launcher of its own, a child of this one (see `spawned`). It lives and dies
//! with this job, and writes to the same streams.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::process::CommandExt;
use std::process::Child;

use k2mpi_params::Params;
use k2mpi_runtime::control;
use k2mpi_runtime::control::{Rpc, RpcResult, Spawn, SpawnStatus, Stage};
use k2mpi_runtime::dpm::{NameService, launcher_command};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::mapping::{Host, Map};
use super::rank_states::Outcome;
use crate::tree::{Connection, Order};
use crate::unix::PollSet;

/// What a spawned job takes over from the one that spawned it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ParentJob {
    /// The command line of the first `mpirun`.
    pub words: Vec<OsString>,
    /// Which of its programs the spawning rank runs or descends from.
    pub program: Option<usize>,
    pub hosts: Vec<Host>,
}

pub struct SpawnedJobs {
    parent_job: ParentJob,
    /// The program of each rank.
    programs: Vec<usize>,
    names: NameService,
    jobs: Vec<Job>,
}

struct Job {
    /// The rank that asked, and its ticket.
    asker: (u32, u32),
    launcher: Child,
    connection: Connection,
    hosts: Vec<String>,
}

/// What the supervisor must act on.
pub enum News {
    Answer(Order),
    /// A spawned job has failed, and its parent may be waiting for it.
    Failure(Outcome),
    /// One has finalised, but not with the status 0.
    Blemish(Outcome),
}

fn answer((rank, ticket): (u32, u32), answer: RpcResult) -> Order {
    Order::Answer { rank, ticket, answer }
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

    /// Runs an rpc, and gives its answer if there is one already.
    pub fn take_on(&mut self, asker: (u32, u32), rpc: Rpc) -> Option<Order> {
        Some(match rpc {
            Rpc::Name(service, query) => answer(asker, self.names.answer(&service, query)),
            Rpc::Spawn(spawn) => {
                let error = self.launch(asker, &spawn).err()?;
                answer(asker, Err(format!("cannot start a launcher: {error}")))
            }
        })
    }

    fn launch(&mut self, asker: (u32, u32), spawn: &Spawn) -> io::Result<()> {
        let mut parent_job = self.parent_job.clone();
        parent_job.program.get_or_insert(self.programs[asker.0 as usize]);
        for host in &mut parent_job.hosts {
            let ranks = self.jobs.iter().flat_map(|job| &job.hosts);
            host.taken += ranks.filter(|&name| *name == host.name).count() as u32;
        }
        let (mut command, mut socket) = launcher_command(&crate::own_binary()?)?;
        let prepare = || {
            SigSet::empty().thread_set_mask()?;
            Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)
        };
        // SAFETY: the closure only makes system calls.
        let launcher = unsafe { command.pre_exec(prepare) }.spawn()?;
        drop(command);
        // If the launcher has gone already, reading will tell.
        let _ = socket.write_all(&[control::encode(spawn), control::encode(&parent_job)].concat());
        socket.shutdown(Shutdown::Write)?;
        let connection = Connection::new(socket.into(), None)?;
        self.jobs.push(Job { asker, launcher, connection, hosts: Vec::new() });
        Ok(())
    }

    pub fn watch<T: Copy>(&mut self, watch: &mut PollSet<T>, tag: T) {
        self.jobs.iter_mut().for_each(|job| job.connection.watch(watch, true, tag));
    }

    pub fn signal(&self, signal: Signal) {
        for job in &self.jobs {
            // It has not been collected, so the ID is still its own.
            let _ = kill(Pid::from_raw(job.launcher.id().cast_signed()), signal);
        }
    }

    /// Hears the launchers, and collects those that have ended.
    pub fn attend(&mut self) -> Vec<News> {
        let mut news = Vec::new();
        self.jobs.retain_mut(|job| {
            let Some((stage, status, cause)) = job.listen() else { return true };
            let _ = job.launcher.wait();
            let outcome = Outcome {
                status,
                cause: format!("in a job that rank {} spawned, {cause}", job.asker.0),
            };
            news.extend(match stage {
                Stage::Started => Some(News::Answer(answer(job.asker, Err(cause)))),
                _ if status == 0 => None,
                Stage::Initialized => Some(News::Failure(outcome)),
                Stage::Finalizing => Some(News::Blemish(outcome)),
            });
            false
        });
        news
    }
}

impl Job {
    /// How it ended, if it has.
    fn listen(&mut self) -> Option<(Stage, u8, String)> {
        self.connection.fill();
        while let Ok(Some(status)) = self.connection.receive() {
            match status {
                SpawnStatus::Placed(hosts) => self.hosts = hosts,
                SpawnStatus::Ended(stage, status, cause) => return Some((stage, status, cause)),
            }
        }
        self.connection
            .is_closed()
            .then(|| (Stage::Initialized, 1, "the launcher was lost".to_owned()))
    }
}
