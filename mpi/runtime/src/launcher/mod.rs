//! Clients for the programs that can start a rank: `mpirun`'s agent, a PMI server, or none.
//!
//! A launcher tells a rank who it is, carries the modex and the last barrier, and ends the job on
//! an abort. Each client has a `join` function, and implements [`Launcher`].

mod agent;
mod channel;
pub mod pmi;
mod singleton;

use std::env;
use std::io::{self, Write};

use k2mpi_linux::Doorbell;
use k2mpi_linux::sm::Segment;
use k2mpi_node::RankLease;
use k2mpi_params::Params;
use nix::libc;

use crate::control::{self, RankInfo, Request, Rpc, RpcResult};
pub use channel::inherit;

/// A rank's connection to its launcher.
pub trait Launcher: Send {
    /// Publishes `blob`, waits until every process has published one, and returns them all by rank.
    fn modex(&mut self, blob: &[u8]) -> io::Result<Vec<Vec<u8>>>;

    /// Enters the job's last barrier, without waiting.
    fn begin_finalize(&mut self) -> io::Result<()>;

    /// Whether every rank has entered that barrier.
    fn all_finalizing(&mut self) -> io::Result<bool>;

    /// Disconnects, after the rank has closed its BTLs.
    fn end_finalize(&mut self, _lease: Option<&RankLease>) -> io::Result<()> {
        Ok(())
    }

    /// Joins the job again after [`Launcher::end_finalize`], with a new connection.
    fn rejoin(&mut self, params: &Params) -> io::Result<Joined> {
        join(params)
    }

    /// Sends an RPC. Returns false if this launcher serves none, so that the rank must do the work.
    fn send_rpc(&mut self, _ticket: u32, _rpc: &Rpc) -> io::Result<bool> {
        Ok(false)
    }

    /// The result of an RPC that was sent, once it has arrived.
    fn rpc_result(&mut self, _ticket: u32) -> Option<RpcResult> {
        None
    }

    /// Tells the user something.
    fn warn(&mut self, message: &str) {
        print_diagnostic(message);
    }

    /// Sends a profile batch, a hang report or notice of a fatal error. Only our `mpirun` takes these.
    fn report(&mut self, _report: &Request) {}

    /// Asks for the job to be ended. The process exits next.
    fn abort(&mut self, code: i32, cause: &str);
}

/// The result of joining a job.
pub struct Joined {
    pub launcher: Box<dyn Launcher>,
    pub info: RankInfo,
    /// One for each of the node's ranks, by local rank, and then for any gateway there.
    pub doorbells: Vec<Doorbell>,
    /// The node's `sm` segment, if it needs one.
    pub segment: Option<Segment>,
}

/// Joins the job through whichever launcher the environment names.
pub fn join(params: &Params) -> io::Result<Joined> {
    match env::var_os(control::VARIABLE) {
        Some(variable) => agent::join(&variable),
        None if env::var_os(pmi::VARIABLE).is_some() => pmi::join(params),
        None => singleton::join(),
    }
}

/// C buffers a pipe or a file fully, whether a launcher or a wrapper has made it. Lines would then
/// show late, and be lost in a crash.
fn buffer_stdout_by_line() {
    flush_stdout();
    // SAFETY: `stdout` is always a stream, and glibc allows the change at any time.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Flushes C's standard output.
pub fn flush_stdout() {
    // SAFETY: `stdout` is always a stream.
    unsafe { libc::fflush(stdout) };
}

/// Prints a line on standard error in one write, so that other ranks' output cannot split it.
pub fn print_diagnostic(message: &str) {
    let _ = io::stderr().write_all(format!("k2mpi: {message}\n").as_bytes());
}

fn host_name() -> io::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}
