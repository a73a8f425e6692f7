//! One QEMU process, and the thread that serves its traps.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use k2mpi_model::Cluster;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::caches::Caches;
use crate::cpu::{Cpu, Shim};
use crate::devices::Devices;
use crate::memory::{self, Memory};
use crate::monitor::CORES;
use crate::{Attachments, Error, Peripheral, UBoot};

/// A kernel, as U-Boot and its boot monitor would leave it in a node.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    /// Bytes, and the address in [`DDR`](crate::DDR) where each run of them goes.
    pub loads: Vec<(u32, Vec<u8>)>,
    /// The first instruction, which runs in Supervisor mode with the MMU off.
    pub entry: u32,
    /// The values of r0 to r2.
    pub arguments: [u32; 3],
}

/// A running node. Dropping it switches it off, and so does the end of the thread that booted it.
pub struct Machine {
    qemu: Child,
    server: Option<JoinHandle<Error>>,
    /// The sockets on which the server may be waiting for a user's model.
    peripherals: Vec<UnixStream>,
    /// QEMU opens its memory and the shim's pipes through these, perhaps after the server has ended.
    _files: Vec<OwnedFd>,
}

impl Machine {
    /// Starts `guest` as the node at position `node`.
    ///
    /// Guests poll their memory without calling the model, so the caller must keep calling
    /// [`Cluster::run_due`].
    pub fn boot(
        cluster: &Cluster,
        node: usize,
        guest: &Guest,
        attachments: Attachments,
    ) -> Result<Self, Error> {
        let memory = Memory::new(cluster.soc(node).arena())?;
        guest.loads.iter().try_for_each(|(address, bytes)| memory.write(*address, bytes))?;
        let Guest { entry, arguments, .. } = *guest;
        let run = move |cpu: &mut Cpu| cpu.start_kernel(entry, arguments);
        Self::start(cluster, node, memory, attachments, run)
    }

    /// The same for a node that `u_boot` boots.
    pub fn power_on(
        cluster: &Cluster,
        node: usize,
        u_boot: UBoot,
        attachments: Attachments,
    ) -> Result<Self, Error> {
        let memory = Memory::new(cluster.soc(node).arena())?;
        Self::start(cluster, node, memory, attachments, |cpu| u_boot.run(cpu))
    }

    fn start(
        cluster: &Cluster,
        node: usize,
        memory: Memory,
        mut attachments: Attachments,
        run: impl FnOnce(&mut Cpu) -> Error + Send + 'static,
    ) -> Result<Self, Error> {
        let caches = Caches::new(cluster, node)?;
        let file = memory.as_fd().try_clone_to_owned()?;
        let mut command =
            command([(file.as_fd(), memory::OWN_BYTES), (cluster.as_fd(), caches.file_bytes())]);
        let (mut files, mut replies) = (vec![file], Vec::new());
        for core in 0..CORES {
            let (reader, writer) = io::pipe()?;
            memory.name_shim_files(core, "/dev/stdout", &path_of(reader.as_fd()))?;
            files.push(reader.into());
            replies.push(writer);
        }
        attachments.add_to(&mut command);
        let sockets = attachments.peripherals.iter().map(Peripheral::socket);
        let peripherals = sockets.collect::<Result<_, _>>()?;
        let mut qemu = command.spawn().map_err(Error::Qemu)?;
        let devices = Devices::new(cluster, node, attachments);
        let shim = Shim::of(&mut qemu, replies);
        let mut cpu = Cpu { memory, devices, caches, shim, monitor: None };
        Ok(Self {
            qemu,
            server: Some(thread::spawn(move || run(&mut cpu))),
            peripherals,
            _files: files,
        })
    }

    /// Returns why the machine has stopped, if it has since the last call. A healthy one never
    /// stops.
    pub fn check(&mut self) -> Result<(), Error> {
        match self.server.take_if(|server| server.is_finished()).map(JoinHandle::join) {
            Some(Ok(error)) => Err(error),
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            None => Ok(()),
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
        self.peripherals.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Read));
        drop(self.server.take().map(JoinHandle::join));
    }
}

/// The name by which QEMU opens a file of this process.
fn path_of(file: BorrowedFd<'_>) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// The QEMU command, with so many bytes of each of `files` laid end to end as its RAM. NUMA nodes
/// are the only way to say so.
fn command(files: [(BorrowedFd<'_>, u64); 2]) -> Command {
    // It has the A15 too. `qemu-system-arm` 7.2 cannot walk page tables that lie above 4 GiB.
    let mut command = Command::new("qemu-system-aarch64");
    command.args(["-machine", "virt,virtualization=on,gic-version=2", "-cpu", "cortex-a15"]);
    // All cores but the first are off until the shim powers them on.
    command.args(["-accel", "tcg", "-smp", &CORES.to_string(), "-nodefaults", "-display", "none"]);
    command.args(["-semihosting-config", "enable=on,target=native"]);
    command.args(["-device", &format!("loader,addr={:#x},cpu-num=0", memory::SHIM)]);
    let mut total = 0;
    for (index, (file, bytes)) in files.into_iter().enumerate() {
        let path = path_of(file);
        let backend =
            format!("memory-backend-file,id=m{index},size={bytes},share=on,mem-path={path}");
        command.args(["-object", &backend, "-numa", &format!("node,memdev=m{index}")]);
        total += bytes;
    }
    command.args(["-m", &format!("{total}B")]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: `prctl` is a bare system call, and so is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    command
}
