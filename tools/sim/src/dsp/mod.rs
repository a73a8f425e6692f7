//! A process for each virtual DSP that a job's ranks boot.

mod program;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k2mpi_model::{Cluster, DspLife};
use k2mpi_runtime::dsp::ImageFile;
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use program::Arguments;

/// The time between looks at the cores' resets.
const ROUND: Duration = Duration::from_millis(5);

/// The thread that starts and ends the processes. Dropping it stops the job's cores.
pub struct DspRunner(Option<(Sender<()>, JoinHandle<()>)>);

struct Processes {
    cluster: Cluster,
    image: PathBuf,
    running: Vec<(DspLife, Child)>,
}

impl DspRunner {
    /// Runs `image`, if the job has one. `fail` hears why, if that ever proves impossible.
    pub fn start(
        cluster: &Cluster,
        image: Option<&Path>,
        fail: impl FnOnce(anyhow::Error) + Send + 'static,
    ) -> Result<Self> {
        let Some(image) = image else { return Ok(Self(None)) };
        ImageFile::check_for_model(image)?;
        // In a kept cluster, an `mpirun` that was killed has left its cores out of reset.
        cluster
            .halt_dsps(|launcher| kill(Pid::from_raw(launcher as i32), None) == Err(Errno::ESRCH));
        let (cluster, image) = (cluster.clone(), std::path::absolute(image)?);
        let (leash, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("dsps".to_owned()).spawn(move || {
            let mut processes = Processes { cluster, image, running: Vec::new() };
            while ended.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                if let Err(cause) = processes.tend() {
                    return fail(cause);
                }
            }
        })?;
        Ok(Self(Some((leash, thread))))
    }
}

impl Drop for DspRunner {
    fn drop(&mut self) {
        if let Some((leash, thread)) = self.0.take() {
            drop(leash);
            let _ = thread.join();
        }
    }
}

impl Processes {
    fn tend(&mut self) -> Result<()> {
        self.end_those_in_reset();
        for (life, child) in &mut self.running {
            let status = child.try_wait()?.map(|status| status.to_string());
            ensure!(
                status.is_none(),
                "the program of DSP {} ended: {}",
                life.core,
                status.unwrap_or_default()
            );
        }
        for life in self.cluster.take_booted_dsps(process::id()) {
            let child = self.spawn(life).context("cannot start a virtual DSP")?;
            self.running.push((life, child));
        }
        Ok(())
    }

    fn end_those_in_reset(&mut self) {
        for (_, mut child) in
            self.running.extract_if(.., |(life, _)| !self.cluster.dsp_lives(*life))
        {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    fn spawn(&self, life: DspLife) -> std::io::Result<Child> {
        let cluster = self.cluster.as_fd().as_raw_fd();
        let numbers = [cluster as usize, life.node, life.core, life.serial as usize];
        let mut command = Command::new(k2mpi_launch::own_binary()?);
        command
            .arg0("k2mpi")
            .arg("dsp-core")
            .args(numbers.map(|it| it.to_string()))
            .arg(&self.image);
        // In a group of its own, it is spared the terminal's signals, which are for `mpirun`.
        command.stdin(Stdio::null()).process_group(0);
        // SAFETY: both are bare system calls, and so are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                Errno::result(libc::fcntl(cluster, libc::F_SETFD, 0))?;
                Ok(set_pdeathsig(Signal::SIGKILL)?)
            })
        };
        command.spawn()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.cluster.halt_dsps(|launcher| launcher == process::id());
        self.end_those_in_reset();
    }
}
