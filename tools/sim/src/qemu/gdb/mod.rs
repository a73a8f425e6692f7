//! `--gdb`: stands between GDB and one node's QEMU, and stops the whole job with that node.
//!
//! Most packets are only passed on. But when the node stops, the other QEMUs are stopped too, and
//! with them their clocks, so none finds another silent. They stay stopped for single steps.

mod packets;
mod stub;

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k2mpi_launch::{PollSet, shell};
use k2mpi_qemu::Attachments;

use self::packets::{Connection, INTERRUPT};
use self::stub::Stub;
use crate::scratch::ScratchFolder;

/// How long a poll waits for a packet while the job is stopped.
const IDLE: Duration = Duration::from_millis(10);

/// How long GDB has to close its socket once the job has ended.
const HANG_UP_TIME: Duration = Duration::from_secs(30);

/// The start of the stop reply for SIGABRT.
const ABORTED: &str = "T06";

pub struct Debugger {
    /// The index of the node that is debugged.
    pub node: usize,
    listener: UnixListener,
    path: PathBuf,
    gdb: Option<Connection>,
    /// Absent until the node is switched on, and once it has died.
    target: Option<Stub>,
    others: Vec<Stub>,
    is_stepping: bool,
    has_shown_failure: bool,
    is_killed: bool,
    /// How long the job had been stopped at the last poll, and when that was.
    stopped_for: Duration,
    polled: Instant,
    /// Only this user can enter it. A debugger can have the guest open any of the user's files.
    _folder: ScratchFolder,
}

impl Debugger {
    pub fn new(node: usize) -> Result<Self> {
        let folder = ScratchFolder::empty(0).context("cannot make a folder for GDB's socket")?;
        let path = folder.path().join("gdb");
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen at {}", path.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            node,
            listener,
            path,
            gdb: None,
            target: None,
            others: Vec::new(),
            is_stepping: false,
            has_shown_failure: false,
            is_killed: false,
            stopped_for: Duration::ZERO,
            polled: Instant::now(),
            _folder: folder,
        })
    }

    /// The command that debugs the node, if it runs `elf`.
    pub fn command(&self, elf: &Path) -> Result<String> {
        let (elf, connect) =
            (std::path::absolute(elf)?, format!("target remote {}", self.path.display()));
        let words = [Path::new("gdb-multiarch"), &elf, "-ex".as_ref(), connect.as_ref()];
        Ok(shell::join(words).display().to_string())
    }

    /// Takes control of a node that is about to be switched on.
    pub fn attach(&mut self, node: usize, machine: &mut Attachments) -> io::Result<()> {
        let stub = Stub::attach(machine)?;
        match node == self.node {
            true => self.target = Some(stub),
            false => self.others.push(stub),
        }
        Ok(())
    }

    /// Whether the job is waiting for the debugger.
    pub fn is_stopped(&self) -> bool {
        self.target.as_ref().is_some_and(|target| !target.is_running || self.is_stepping)
    }

    /// The time that does not count as the job's.
    pub fn stopped_for(&self) -> Duration {
        self.stopped_for
    }

    /// Passes on what GDB and the node have sent, and stops or resumes the other nodes to suit.
    pub fn poll(&mut self) -> Result<()> {
        if self.is_stopped() {
            let mut polls = PollSet::default();
            self.gdb.iter().for_each(|gdb| polls.readable(&gdb.socket, ()));
            self.target.iter().for_each(|it| polls.readable(&it.connection.socket, ()));
            polls.wait(Instant::now() + IDLE)?;
            self.stopped_for += self.polled.elapsed();
        }
        self.polled = Instant::now();
        self.with_target(Self::relay)?;
        ensure!(!self.is_killed, "the debugger has killed the job");
        self.follow();
        Ok(())
    }

    /// Stops a job that has failed, once, so that GDB can show where. Returns whether it did.
    pub fn stop_at_failure(&mut self) -> Result<bool> {
        if self.gdb.is_some() && !std::mem::replace(&mut self.has_shown_failure, true) {
            self.with_target(|this, target| {
                let stop = target.stop()?;
                let core = stop.get(ABORTED.len()..).unwrap_or_default();
                this.report_stop(target, &format!("{ABORTED}{core}"))
            })?;
        }
        Ok(self.is_stopped())
    }

    /// Tells GDB that the job has ended.
    pub fn finish(&mut self, status: u8) {
        if !self.is_killed {
            // At its prompt, GDB expects no packet.
            self.gdb.take_if(|_| self.target.as_ref().is_none_or(|target| !target.is_running));
            self.tell(format!("W{status:02x}").as_bytes());
        }
        // It acknowledges the last packet, and would report an error if that could not be sent.
        let deadline = Instant::now() + HANG_UP_TIME;
        while let Some(Ok(Some(_))) = self.gdb.as_mut().map(|gdb| gdb.receive(deadline)) {}
    }

    /// A QEMU that has gone is no error here: its machine says why, or `--sim-fail` has ended it.
    fn with_target(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Stub) -> io::Result<()>,
    ) -> Result<()> {
        let Some(mut target) = self.target.take() else { return Ok(()) };
        match work(self, &mut target) {
            Ok(()) => self.target = Some(target),
            Err(error) => {
                ensure!(error.kind() != ErrorKind::TimedOut, "QEMU does not answer the debugger");
                self.gdb = None;
            }
        }
        Ok(())
    }

    fn relay(&mut self, target: &mut Stub) -> io::Result<()> {
        // A second debugger is hung up on.
        if let Some((socket, _)) = self.listener.accept().ok().filter(|_| self.gdb.is_none()) {
            if target.is_running {
                target.stop()?;
            }
            target.leave_shim("")?;
            self.gdb = Some(Connection::new(socket));
        }
        while let Some(gdb) = self.gdb.as_mut().filter(|_| !self.is_killed) {
            match gdb.receive(Instant::now()) {
                Ok(Some(packet)) => self.serve(target, &packet)?,
                Ok(None) => break,
                Err(_) => self.detach(target)?,
            }
        }
        while let Some(packet) = target.connection.receive(Instant::now())? {
            match std::mem::take(&mut target.is_running) {
                true => self.report_stop(target, &String::from_utf8_lossy(&packet))?,
                false => self.tell(&packet),
            }
        }
        Ok(())
    }

    fn serve(&mut self, target: &mut Stub, packet: &[u8]) -> io::Result<()> {
        if packet == INTERRUPT {
            return target.connection.socket.write_all(packet);
        }
        self.gdb.iter_mut().for_each(|gdb| _ = gdb.socket.write_all(b"+"));
        // The first action of a `vCont` is that of the selected core.
        match packet.strip_prefix(b"vCont;").unwrap_or(packet) {
            // QEMU would not report to a later debugger after this. GDB goes on to hang up.
            [b'D', ..] => {
                self.tell(b"OK");
                return Ok(());
            }
            [b'k'] | [b'v', b'K', b'i', b'l', b'l', ..] => {
                self.tell(b"OK");
                self.is_killed = true;
                return Ok(());
            }
            [b'c' | b'C', ..] => (target.is_running, self.is_stepping) = (true, false),
            [b's' | b'S', ..] => (target.is_running, self.is_stepping) = (true, true),
            _ => {}
        }
        target.connection.send(packet)
    }

    fn report_stop(&mut self, target: &mut Stub, stop: &str) -> io::Result<()> {
        target.leave_shim(stop)?;
        self.tell(stop.as_bytes());
        Ok(())
    }

    /// Lets the job run on with no debugger.
    fn detach(&mut self, target: &mut Stub) -> io::Result<()> {
        (self.gdb, self.is_stepping) = (None, false);
        if target.is_running {
            target.stop()?;
        }
        target.remove_breakpoints()?;
        target.resume()
    }

    /// A GDB that has gone is noticed when it is next read from.
    fn tell(&mut self, payload: &[u8]) {
        self.gdb.iter_mut().for_each(|gdb| _ = gdb.send(payload));
    }

    /// Has the other nodes run if, and only if, the debugged one does.
    fn follow(&mut self) {
        let is_stopped = self.is_stopped();
        self.others.retain_mut(|other| match (other.is_running, is_stopped) {
            (true, true) => other.stop().is_ok(),
            (false, false) => other.resume().is_ok(),
            _ => true,
        });
    }
}
