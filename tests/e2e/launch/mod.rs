//! Starting and ending jobs: `mpirun`, its agents, parameters, tcp and other launchers.

mod binding;
mod command_line;
mod endings;
mod gateways;
mod joining;
mod limits;
mod mapping;
mod moving;
mod nested;
mod network;
mod open_mpi;
mod other_launchers;
mod parameters;
mod persistent_windows;
mod rounds;
mod ssh;
mod start_up;
mod streams;
mod tree;
mod workflows;

use std::fs;

use k2mpi_tests::{Outcome, Sandbox, eventually};
use nix::unistd::Pid;

/// A sandbox with `./actor`, which does what its arguments say.
fn with_actor() -> Sandbox {
    Sandbox::with("tests/c/actor.c")
}

/// Replaces ssh by a script that runs every host's agent on this machine. Like a login, it starts a
/// new environment, with `HOST` set to the host's name. `prelude` runs first, with `$1` the host.
fn pretend_hosts(sandbox: &Sandbox, prelude: &str) {
    let login =
        r#"exec env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$TMPDIR" HOST="$1" sh -c "$2""#;
    sandbox.write("login", format!("{prelude}\n{login}\n"));
    let agent = format!("plm_rsh_agent = sh {}\n", sandbox.path("login").display());
    sandbox.write(".openmpi/mca-params.conf", agent);
}

fn this_host() -> String {
    nix::unistd::gethostname().unwrap().into_string().unwrap()
}

/// The host of each rank in order, from what `actor say` printed.
fn hosts_of(job: &Outcome) -> String {
    let parse = |line| {
        let (rank, rest) = str::strip_prefix(line, "rank ")?.split_once(' ')?;
        Some((rank.parse::<u32>().ok()?, rest.rsplit(' ').next()?))
    };
    let mut lines: Vec<_> = job.stdout.lines().filter_map(parse).collect();
    lines.sort_unstable();
    lines.iter().map(|(_, host)| *host).collect::<Vec<_>>().join(" ")
}

/// The process of `rank`, from what `actor ready` printed.
fn process_of(rank: u32, output: &str) -> Pid {
    let line = output.lines().find_map(|line| line.strip_prefix(&format!("ready {rank} ")));
    Pid::from_raw(line.unwrap().parse().unwrap())
}

/// Field `index` of `/proc/PID/stat` after the name: 0 is the state, and 1 the parent.
fn stat_of(process: Pid, index: usize) -> String {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(index).unwrap().to_owned()
}

fn parent_of(process: Pid) -> Pid {
    Pid::from_raw(stat_of(process, 1).parse().unwrap())
}

/// The processes that work in the sandbox, or run a program from it.
fn processes_in(sandbox: &Sandbox) -> Vec<Pid> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let processes = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_inside =
        |link: String| fs::read_link(link).is_ok_and(|it| it.starts_with(sandbox.root()));
    let belongs =
        |pid: &i32| ["cwd", "exe"].iter().any(|link| is_inside(format!("/proc/{pid}/{link}")));
    processes.filter(belongs).map(Pid::from_raw).collect()
}

#[track_caller]
fn await_no_process(sandbox: &Sandbox) {
    eventually("the job's processes are gone", || processes_in(sandbox).is_empty());
}

/// Runs `script` with `bash -e`, in new namespaces of the given `kinds`.
fn in_namespaces(sandbox: &Sandbox, kinds: &str, script: &str) -> Outcome {
    sandbox.write("script", script);
    sandbox.run(format!("{} bash -e script", unshare(kinds)))
}

/// The command that enters new namespaces of the given `kinds`, whether or not the user is root.
fn unshare(kinds: &str) -> String {
    let user = if nix::unistd::geteuid().is_root() { "" } else { "--map-root-user" };
    format!("unshare {user} {kinds}")
}
