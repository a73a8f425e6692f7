//! Virtual DSPs. Each core that a rank boots is a host process, which interprets a C6000 image
//! (`interpreter.rs`) or runs one that was compiled for the host (`program.rs`). A thread of
//! `mpirun` starts and kills these processes as the cores leave and enter reset.

mod backoff;
mod corepac;
mod interpreter;
mod program;
mod signals;
mod stack;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k2mpi_launch::{die_with_parent, keep_across_exec};
use k2mpi_model::{Cluster, DspRun, WriteLog};
use k2mpi_runtime::dsp::ImageFile;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
pub use program::Arguments;

/// How often the thread checks the cores' reset state.
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// The thread that starts and kills the processes. Dropping it stops the job's cores.
pub struct DspRunner(Option<(Sender<()>, JoinHandle<()>)>);

struct Processes {
    cluster: Cluster,
    log: WriteLog,
    image: PathBuf,
    running: Vec<(DspRun, Child)>,
}

impl DspRunner {
    /// Starts the thread, if the job has an `image`. `fail` is called if a core cannot start, or
    /// its process dies.
    pub fn start(
        cluster: &Cluster,
        image: Option<&Path>,
        fail: impl FnOnce(anyhow::Error) + Send + 'static,
    ) -> Result<Self> {
        let Some(image) = image else { return Ok(Self(None)) };
        ImageFile::read(image)?;
        // In a kept cluster, an `mpirun` that was killed may have left its cores running.
        cluster
            .halt_dsps(|launcher| kill(Pid::from_raw(launcher as i32), None) == Err(Errno::ESRCH));
        let (cluster, image) = (cluster.clone(), std::path::absolute(image)?);
        let log = WriteLog::new(&cluster).context("cannot start the virtual DSPs")?;
        let (running, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("dsps".to_owned()).spawn(move || {
            let mut processes = Processes { cluster, log, image, running: Vec::new() };
            while ended.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
                if let Err(cause) = processes.poll() {
                    return fail(cause);
                }
            }
        })?;
        Ok(Self(Some((running, thread))))
    }
}

impl Drop for DspRunner {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

impl Processes {
    fn poll(&mut self) -> Result<()> {
        // In this order, a core's old process has ended before its next begins.
        let booted = self.cluster.take_booted_dsps(process::id());
        self.end_those_in_reset();
        for (life, child) in &mut self.running {
            if let Some(status) = child.try_wait()? {
                bail!("the program of DSP {} ended: {status}", life.core);
            }
        }
        for life in booted {
            let child = self.spawn(life).context("cannot start a virtual DSP")?;
            self.running.push((life, child));
        }
        Ok(())
    }

    fn end_those_in_reset(&mut self) {
        for (_, mut child) in
            self.running.extract_if(.., |(life, _)| !self.cluster.is_dsp_running(*life))
        {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    fn spawn(&self, life: DspRun) -> std::io::Result<Child> {
        let [cluster, log] = [self.cluster.as_fd(), self.log.as_fd()].map(|it| it.as_raw_fd());
        let numbers = [cluster as usize, log as usize, life.node, life.core, life.serial as usize];
        let mut command = Command::new(k2mpi_launch::own_binary()?);
        command.arg0("k2mpi").arg("dsp-core");
        command.args(numbers.map(|it| it.to_string())).arg(&self.image);
        // Its own process group keeps the terminal's signals from it. Those are for `mpirun`.
        command.stdin(Stdio::null()).process_group(0);
        die_with_parent(&mut command, Signal::SIGKILL, SigSet::thread_get_mask()?);
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(move || keep_across_exec(&[cluster, log])) };
        command.spawn()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.cluster.halt_dsps(|launcher| launcher == process::id());
        self.end_those_in_reset();
    }
}
