//! Starting a machine's ranks.

use std::collections::btree_map::{BTreeMap, Entry};
use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use k2mpi_linux::Doorbells;
use k2mpi_runtime::control::{self, RankInfo};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, execve, getpid, getppid};

use super::program::{Program, Unrunnable};
use super::rank::Rank;
use crate::binding::{self, Cpus};
use crate::tree::{self, Connection, Job, Machine, Report};
use crate::unix::{allow_many_files, keep_across_exec};

/// Starts ranks, and holds what must last as long as they do.
pub struct Spawner {
    programs: BTreeMap<u32, Program>,
    /// The limits on open files that ranks get: ours, before we raised them.
    file_limits: (rlim_t, rlim_t),
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        Ok(Self { programs: BTreeMap::new(), file_limits: allow_many_files()? })
    }

    /// Adds to `started` until all of the machine's ranks run, or one cannot.
    pub fn start(
        &mut self,
        job: &Job,
        machine: &Machine,
        started: &mut Vec<Rank>,
        parent: &mut Connection,
    ) -> Result<()> {
        for rank in &machine.ranks {
            if let Entry::Vacant(entry) = self.programs.entry(rank.program) {
                entry.insert(Program::prepare(
                    &job.programs[rank.program as usize],
                    machine.is_local,
                )?);
            }
        }
        // Virtual nodes share one host's cores and doorbells, so there every rank of the job counts.
        let (sharers, places, doorbells): (_, Vec<u32>, _) = match job.universe.simulator {
            Some(simulator) => {
                let places = machine.ranks.iter().map(|rank| rank.rank).collect();
                (job.size as usize, places, simulator.open_doorbells()?)
            }
            None => {
                let count = machine.ranks.len();
                (count, (0..count as u32).collect(), Doorbells::create(count)?)
            }
        };
        let bindings = bind(job, machine, (sharers, &places), parent)?;
        let oversubscribed = sharers > std::thread::available_parallelism()?.get();
        let segment = job.sm.segment(machine.ranks.len())?;
        let is_rank = |it: &&tree::Rank| it.rank < job.size - job.gateways;
        let local_size = machine.ranks.iter().filter(is_rank).count() as u32;

        for (index, rank) in machine.ranks.iter().enumerate() {
            let info = RankInfo {
                rank: rank.rank,
                size: job.size,
                gateways: job.gateways,
                program: rank.program,
                node: machine.host.clone(),
                module: rank.module,
                secret: job.secret,
                spans_machines: job.spans_machines,
                seeks_fabric: job.seeks_fabric,
                universe: job.universe.clone(),
                oversubscribed,
                doorbells: doorbells.as_fd().as_raw_fd(),
                node_doorbells: places.clone(),
                local_rank: index as u32,
                local_size,
                segment: segment.as_ref().map(|segment| segment.as_fd().as_raw_fd()),
            };
            let doorbell = doorbells.get(places[index] as usize).expect("each rank has one");
            let (child, control) = self.spawn(rank, &info, bindings[index].as_ref())?;
            started.push(Rank::new(child, control, info, doorbell)?);
        }
        Ok(())
    }

    fn spawn(
        &self,
        rank: &tree::Rank,
        info: &RankInfo,
        cpus: Option<&Cpus>,
    ) -> Result<(std::process::Child, OwnedFd)> {
        let program = &self.programs[&rank.program];
        let (ours, theirs) = UnixStream::pair().context("cannot connect to another rank")?;
        let mut variables = program.variables.clone();
        let extra = rank_variables(info, &theirs)?.into_iter();
        variables.extend(extra.map(|(name, value)| (name.into(), value.into())));

        let mut descriptors = vec![theirs.as_raw_fd(), info.doorbells];
        descriptors.extend(info.segment);
        let pre_exec = PreExec {
            agent: getpid(),
            descriptors,
            cpus: cpus.map(cpu_set).transpose()?,
            file_limits: self.file_limits,
            file: CString::new(program.file.as_os_str().as_bytes())?,
            words: c_strings(program.words.iter().cloned())?,
            variables: c_strings(
                variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())),
            )?,
        };

        let mut command = Command::new(&program.file);
        command.current_dir(&program.folder).process_group(0);
        command.stdin(if rank.reads_input { Stdio::piped() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the agent has one thread, so its child may do anything.
        unsafe { command.pre_exec(move || pre_exec.exec().map(drop)) };
        let child = command.spawn().map_err(|error| Unrunnable::refused(program, &error))?;
        Ok((child, ours.into()))
    }
}

/// The processors of each of the machine's ranks, which have `places` among the host's `sharers`.
fn bind(
    job: &Job,
    machine: &Machine,
    (sharers, places): (usize, &[u32]),
    parent: &mut Connection,
) -> Result<Vec<Option<Cpus>>> {
    let processors = binding::Linux::new()?;
    let mut pins = vec![None; sharers];
    for (rank, &place) in machine.ranks.iter().zip(places) {
        pins[place as usize] = rank.pin.as_ref();
    }
    let mut all = job.binding.assign(&processors, &pins)?;
    let bindings: Vec<_> = places.iter().map(|&place| all[place as usize].take()).collect();
    for (rank, cpus) in machine.ranks.iter().zip(&bindings).filter(|_| job.binding.report) {
        let (host, binding) = (&machine.host, binding::describe(&processors, cpus.as_ref()));
        parent.send(&Report::Notice(format!("[{host}] MCW rank {} {binding}", rank.rank)));
    }
    Ok(bindings)
}

/// Our own variable, and those by which scripts written for Open MPI know their rank.
fn rank_variables(info: &RankInfo, control: &UnixStream) -> io::Result<Vec<(String, String)>> {
    let numbers = [
        ("OMPI_COMM_WORLD_RANK", info.rank),
        ("OMPI_COMM_WORLD_SIZE", info.size - info.gateways),
        ("OMPI_COMM_WORLD_LOCAL_RANK", info.local_rank),
        ("OMPI_COMM_WORLD_NODE_RANK", info.local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", info.local_size),
    ];
    let descriptor = control.as_raw_fd();
    let socket = format!("{}:{descriptor}:{}", control::VERSION, control::inode(descriptor)?);
    let numbers = numbers.map(|(name, number)| (name.to_owned(), number.to_string()));
    Ok(numbers.into_iter().chain([(control::VARIABLE.to_owned(), socket)]).collect())
}

fn cpu_set(cpus: &Cpus) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu)).map(|()| set)
}

fn c_strings(words: impl Iterator<Item = OsString>) -> Result<Vec<CString>> {
    words.map(|word| Ok(CString::new(word.as_bytes())?)).collect()
}

/// What a new rank does between `fork` and its program.
struct PreExec {
    agent: Pid,
    descriptors: Vec<i32>,
    cpus: Option<CpuSet>,
    file_limits: (rlim_t, rlim_t),
    file: CString,
    words: Vec<CString>,
    variables: Vec<CString>,
}

impl PreExec {
    fn exec(&self) -> io::Result<Infallible> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != self.agent {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // A shell ignores these in its background jobs, but `mpirun` passes them on.
        for keyboard in [Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: no handler is installed.
            unsafe { signal(keyboard, SigHandler::SigDfl) }?;
        }
        SigSet::empty().thread_set_mask()?;
        keep_across_exec(&self.descriptors)?;
        setrlimit(Resource::RLIMIT_NOFILE, self.file_limits.0, self.file_limits.1)?;
        if let Some(cpus) = &self.cpus {
            sched_setaffinity(Pid::from_raw(0), cpus)?;
        }
        // Not left to `Command`, which would hand another machine's binary to the shell as a script.
        Ok(execve(&self.file, &self.words, &self.variables)?)
    }
}
