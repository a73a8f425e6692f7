//! The fork and exec of a machine's ranks (Open MPI's odls).

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::rc::Rc;

use anyhow::{Context, Result};
use k2mpi_linux::Doorbells;
use k2mpi_linux::sm::Segment;
use k2mpi_runtime::control::{self, Address, RankInfo, Secret};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, execve};

use super::control_socket::{Admission, ControlSocket};
use super::program::{ExecError, Program};
use super::rank::Rank;
use crate::binding::{self, Cpus};
use crate::tree::{self, Connection, Job, Machine, Report};
use crate::unix::{allow_many_files, die_with_parent, keep_across_exec, open_raw_pty};

/// Starts ranks. It must outlive them, since it holds the preloaded programs.
pub struct Spawner {
    programs: BTreeMap<u32, Program>,
    /// The soft and hard limits on open files before the agent raised its own. Ranks get these.
    file_limits: (rlim_t, rlim_t),
    /// One for each rank that has been started.
    slots: Vec<Slot>,
}

/// What a rank keeps from one round to the next.
struct Slot {
    info: RankInfo,
    doorbells: Doorbells,
    cpus: Option<Cpus>,
}

impl Slot {
    fn admission(&self, segment: &Option<Rc<Segment>>) -> Admission {
        let (info, doorbells) = (self.info.clone(), self.doorbells.clone());
        Admission { info, doorbells, segment: segment.clone() }
    }
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        Ok(Self { programs: BTreeMap::new(), file_limits: allow_many_files()?, slots: Vec::new() })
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
        let oversubscribed = sharers > std::thread::available_parallelism()?.get()
            || binding::is_overloaded(&bindings);
        let segment = job.sm.segment(machine.ranks.len())?.map(Rc::new);
        let is_rank = |it: &&tree::Rank| it.rank < job.size - job.gateways;
        let local_size = machine.ranks.iter().filter(is_rank).count() as u32;

        for (index, (rank, cpus)) in machine.ranks.iter().zip(bindings).enumerate() {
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
                some_lack_sm: job.some_lack_sm,
                universe: job.universe.clone(),
                oversubscribed,
                node_doorbells: places.clone(),
                local_rank: index as u32,
                local_size,
            };
            let slot = Slot { info, doorbells: doorbells.clone(), cpus };
            started.push(self.spawn(rank, &slot, &segment)?);
            self.slots.push(slot);
        }
        Ok(())
    }

    /// Admits each rank's next program to a new MPI world, which has a new secret and segment. The
    /// gateways exited with the last world, and are started again.
    pub fn begin_round(
        &mut self,
        job: &Job,
        machine: &Machine,
        secret: Secret,
        ranks: &mut [Rank],
    ) -> Result<()> {
        let segment = job.sm.segment(ranks.len())?.map(Rc::new);
        let mut slots = std::mem::take(&mut self.slots);
        for ((running, rank), slot) in ranks.iter_mut().zip(&machine.ranks).zip(&mut slots) {
            // Only the first program of a spawned job has a parent that waits for it.
            (slot.info.secret, slot.info.universe.parent) = (secret, None);
            if rank.rank < slot.info.ranks() {
                running.control.begin_round(slot.admission(&segment))?;
            } else {
                *running = self.spawn(rank, slot, &segment)?;
            }
        }
        self.slots = slots;
        Ok(())
    }

    /// Starts one rank, in a process group of its own.
    fn spawn(&self, rank: &tree::Rank, slot: &Slot, segment: &Option<Rc<Segment>>) -> Result<Rank> {
        let program = &self.programs[&rank.program];
        let (address, listener, spare) =
            Address::listen().context("cannot create a rank's control socket")?;
        let (our_stdout, their_stdout) = standard_output()?;
        let mut variables = program.variables.clone();
        let extra = rank_variables(&slot.info, &address).into_iter();
        variables.extend(extra.map(|(name, value)| (name.into(), value.into())));

        let (cpus, file_limits) = (slot.cpus.as_ref().map(cpu_set).transpose()?, self.file_limits);
        let (file, words) = program.command(rank)?;
        let (file, words) =
            (CString::new(file.as_os_str().as_bytes())?, c_strings(words.into_iter())?);
        let variables = variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref()));
        let variables = c_strings(variables)?;
        // Runs in the new process, between `fork` and the program.
        let pre_exec = move || {
            // A shell ignores these in its background jobs, but `mpirun` forwards them.
            for keyboard in [Signal::SIGINT, Signal::SIGQUIT] {
                // SAFETY: no handler is installed.
                unsafe { signal(keyboard, SigHandler::SigDfl) }?;
            }
            keep_across_exec(&[spare.as_raw_fd()])?;
            setrlimit(Resource::RLIMIT_NOFILE, file_limits.0, file_limits.1)?;
            cpus.iter().try_for_each(|cpus| sched_setaffinity(Pid::from_raw(0), cpus))?;
            // `Command` would use `execvp`, which runs another architecture's binary as a script.
            Ok(execve(&file, &words, &variables).map(drop)?)
        };

        let mut command = Command::new(&program.file);
        command.current_dir(&program.folder).process_group(0);
        command.stdin(if rank.reads_input { Stdio::piped() } else { Stdio::null() });
        command.stdout(their_stdout).stderr(Stdio::piped());
        die_with_parent(&mut command, Signal::SIGKILL, SigSet::empty());
        // SAFETY: the agent has one thread, so its child may do anything.
        unsafe { command.pre_exec(pre_exec) };
        let child = command.spawn().map_err(|error| ExecError::refused(program, &error))?;

        let control = ControlSocket::new(listener, address.to_string(), slot.admission(segment))?;
        let place = slot.info.node_doorbells[slot.info.local_rank as usize];
        let doorbell = slot.doorbells.get(place as usize).expect("each rank has one");
        Ok(Rank::new(rank.rank, child, our_stdout, control, doorbell)?)
    }
}

/// Our end and the rank's end of its standard output.
///
/// Every language writes each line at once to a terminal, so a crash loses none. If the machine has
/// no pseudo-terminal left, the rank gets a pipe.
fn standard_output() -> io::Result<(OwnedFd, OwnedFd)> {
    open_raw_pty().or_else(|_| {
        let (ours, theirs) = io::pipe()?;
        Ok((ours.into(), theirs.into()))
    })
}

/// The CPUs of each of the machine's ranks, whose indices among the `sharers` are `places`.
fn bind(
    job: &Job,
    machine: &Machine,
    (sharers, places): (usize, &[u32]),
    parent: &mut Connection,
) -> Result<Vec<Option<Cpus>>> {
    let processors = binding::Linux::new()?;
    job.binding.check_units(&processors, machine.units)?;
    let mut pins = vec![None; sharers];
    for (rank, &place) in machine.ranks.iter().zip(places) {
        pins[place as usize] = rank.pin.as_ref();
    }
    let mut all = job.binding.assign(&processors, &pins)?;
    let bindings: Vec<_> = places.iter().map(|&place| all[place as usize].take()).collect();
    for (rank, cpus) in machine.ranks.iter().zip(&bindings).filter(|_| job.binding.report) {
        let line = binding::report(&machine.host, rank.rank, &processors, cpus.as_ref());
        parent.send(&Report::Notice(line));
    }
    Ok(bindings)
}

/// The variable that names the rank's control socket, and those that Open MPI gives its ranks.
fn rank_variables(info: &RankInfo, address: &Address) -> Vec<(String, String)> {
    let numbers = [
        ("OMPI_COMM_WORLD_RANK", info.rank),
        ("OMPI_COMM_WORLD_SIZE", info.size - info.gateways),
        ("OMPI_COMM_WORLD_LOCAL_RANK", info.local_rank),
        ("OMPI_COMM_WORLD_NODE_RANK", info.local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", info.local_size),
    ];
    let numbers = numbers.map(|(name, number)| (name.to_owned(), number.to_string()));
    numbers.into_iter().chain([(control::VARIABLE.to_owned(), address.to_string())]).collect()
}

fn cpu_set(cpus: &Cpus) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu)).map(|()| set)
}

fn c_strings(words: impl Iterator<Item = OsString>) -> Result<Vec<CString>> {
    words.map(|word| Ok(CString::new(word.as_bytes())?)).collect()
}
