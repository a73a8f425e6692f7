//! The fork and exec of a machine's ranks (Open MPI's odls).

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use k2mpi_linux::Doorbells;
use k2mpi_runtime::control::{self, RankInfo};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, execve};

use super::program::{ExecError, Program};
use super::rank::Rank;
use crate::binding::{self, Cpus};
use crate::tree::{self, Connection, Job, Machine, Report};
use crate::unix::{allow_many_files, die_with_parent, keep_across_exec};

/// Starts ranks. It must outlive them, since it holds the preloaded programs.
pub struct Spawner {
    programs: BTreeMap<u32, Program>,
    /// The soft and hard limits on open files before the agent raised its own. Ranks get these.
    file_limits: (rlim_t, rlim_t),
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        Ok(Self { programs: BTreeMap::new(), file_limits: allow_many_files()? })
    }

    /// Starts the machine's ranks and adds each to `started`. Stops at the first that cannot start.
    pub fn start(
        &mut self,
        job: &Job,
        machine: &Machine,
        started: &mut Vec<Rank>,
        parent: &mut Connection,
    ) -> Result<()> {
        for rank in &machine.ranks {
            if let Entry::Vacant(entry) = self.programs.entry(rank.program) {
                let wanted = &job.programs[rank.program as usize];
                entry.insert(Program::prepare(wanted, machine.is_local)?);
            }
        }
        // Cores and doorbells are divided among `sharers` ranks, and `places` has the index of each
        // of ours. Virtual nodes all share one machine, so there every rank of the job counts.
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

    /// Starts one rank, in a process group of its own. Returns it and our end of its control
    /// socket.
    fn spawn(
        &self,
        rank: &tree::Rank,
        info: &RankInfo,
        cpus: Option<&Cpus>,
    ) -> Result<(Child, OwnedFd)> {
        let program = &self.programs[&rank.program];
        let (ours, theirs) = UnixStream::pair().context("cannot create a rank's control socket")?;
        let mut variables = program.variables.clone();
        let extra = rank_variables(info, &theirs)?.into_iter();
        variables.extend(extra.map(|(name, value)| (name.into(), value.into())));

        let mut descriptors = vec![theirs.as_raw_fd(), info.doorbells];
        descriptors.extend(info.segment);
        let (cpus, file_limits) = (cpus.map(cpu_set).transpose()?, self.file_limits);
        let file = CString::new(program.file.as_os_str().as_bytes())?;
        let words = c_strings(program.words.iter().cloned())?;
        let variables = variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref()));
        let variables = c_strings(variables)?;
        // Runs in the new process, between `fork` and the program.
        let pre_exec = move || {
            // A shell ignores these in its background jobs, but `mpirun` forwards them.
            for keyboard in [Signal::SIGINT, Signal::SIGQUIT] {
                // SAFETY: no handler is installed.
                unsafe { signal(keyboard, SigHandler::SigDfl) }?;
            }
            keep_across_exec(&descriptors)?;
            setrlimit(Resource::RLIMIT_NOFILE, file_limits.0, file_limits.1)?;
            cpus.iter().try_for_each(|cpus| sched_setaffinity(Pid::from_raw(0), cpus))?;
            // `Command` would use `execvp`, which runs another architecture's binary as a script.
            Ok(execve(&file, &words, &variables).map(drop)?)
        };

        let mut command = Command::new(&program.file);
        command.current_dir(&program.folder).process_group(0);
        command.stdin(if rank.reads_input { Stdio::piped() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        die_with_parent(&mut command, Signal::SIGKILL, SigSet::empty());
        // SAFETY: the agent has one thread, so its child may do anything.
        unsafe { command.pre_exec(pre_exec) };
        let child = command.spawn().map_err(|error| ExecError::refused(program, &error))?;
        Ok((child, ours.into()))
    }
}

/// The CPUs of each of the machine's ranks, whose indices among the `sharers` are `places`.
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

/// The variable that names the rank's control socket, and those that Open MPI gives its ranks.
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
