//! One QEMU process, and the thread that serves its traps.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::{self, JoinHandle};

use k2mpi_bus::Bus;
use k2mpi_model::Cluster;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use zerocopy::IntoBytes;

use crate::access::emulate;
use crate::devices::Devices;
use crate::frame::Frame;
use crate::{Cable, Error, memory};

/// What a boot loader would leave in a node.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    /// Bytes, and the address in [`DDR`](crate::DDR) where each run of them goes.
    pub loads: Vec<(u32, Vec<u8>)>,
    /// The first instruction, which runs in Supervisor mode with the MMU off.
    pub entry: u32,
    /// The values of r0 to r2.
    pub arguments: [u32; 3],
    /// More options for QEMU, such as a virtio device.
    pub qemu_options: Vec<String>,
}

/// A running node. Dropping it switches it off, and so does the end of the thread that booted it.
pub struct Machine {
    qemu: Child,
    server: Option<JoinHandle<Error>>,
    /// QEMU opens it through this process's descriptor.
    _memory: File,
}

impl Machine {
    /// Starts `guest` as the node at position `node`, with a cable in each of its two UARTs.
    ///
    /// Guests poll their memory without troubling the model, so the caller must keep calling
    /// [`Cluster::run_due`].
    pub fn boot(
        cluster: &Cluster,
        node: usize,
        guest: &Guest,
        cables: [Cable; 2],
    ) -> Result<Self, Error> {
        let (arena, arena_offset) = (cluster.soc(node).arena(), cluster.arena_offset(node));
        let memory = memory::create(&guest.loads, arena, arena_offset)?;
        let mut command = command([memory.as_fd(), cluster.as_fd()])?;
        let mut qemu = command.args(&guest.qemu_options).spawn().map_err(Error::Qemu)?;

        let piped = "all three are piped";
        let mut shim = Shim {
            replies: qemu.stdin.take().expect(piped),
            traps: qemu.stdout.take().expect(piped),
            complaints: qemu.stderr.take().expect(piped),
        };
        let frame = Frame::entering(guest.entry, guest.arguments);
        let devices = Devices::new(cluster, node, cables);
        let server = thread::spawn(move || shim.serve(frame, devices));
        Ok(Self { qemu, server: Some(server), _memory: memory })
    }

    /// Says why the machine has stopped, if it has since the last call. A sound one never does.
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
        drop(self.server.take().map(JoinHandle::join));
    }
}

/// QEMU, with `files` laid end to end as its RAM. NUMA nodes are only the way to say so.
fn command(files: [BorrowedFd<'_>; 2]) -> io::Result<Command> {
    // It has the A15 too. `qemu-system-arm` 7.2 cannot walk page tables that lie above 4 GiB.
    let mut command = Command::new("qemu-system-aarch64");
    command.args(["-machine", "virt,virtualization=on,gic-version=2", "-cpu", "cortex-a15"]);
    // The second core stays off. With only one, QEMU would leave out the guest's barriers.
    command.args(["-accel", "tcg", "-smp", "2", "-nodefaults", "-display", "none"]);
    command.args(["-semihosting-config", "enable=on,target=native"]);
    command.args(["-device", &format!("loader,addr={:#x},cpu-num=0", memory::SHIM)]);
    let mut total = 0;
    for (index, file) in files.into_iter().enumerate() {
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let bytes = fs::metadata(&path)?.len();
        let backend =
            format!("memory-backend-file,id=m{index},size={bytes},share=on,mem-path={path}");
        command.args(["-object", &backend, "-numa", &format!("node,memdev=m{index}")]);
        total += bytes;
    }
    command.args(["-m", &format!("{total}B")]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: `prctl` is a bare system call, and so is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(command)
}

/// QEMU's standard streams, which the shim reaches by semihosting.
struct Shim {
    replies: ChildStdin,
    traps: ChildStdout,
    complaints: ChildStderr,
}

impl Shim {
    fn serve(&mut self, mut frame: Frame, mut devices: Devices) -> Error {
        while self.run_to_next_trap(&mut frame).is_ok() {
            if let Err(cause) = emulate(&mut frame, &mut devices) {
                return Error::Fault { pc: frame.pc, cause };
            }
        }
        let words = io::read_to_string(&mut self.complaints).unwrap_or_default();
        Error::Ended(match words.trim() {
            "" => "it gave no reason, so it may have been killed".into(),
            words => words.into(),
        })
    }

    fn run_to_next_trap(&mut self, frame: &mut Frame) -> io::Result<()> {
        self.replies.write_all(frame.as_bytes())?;
        self.traps.read_exact(frame.as_mut_bytes())
    }
}
