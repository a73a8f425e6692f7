//! Sending PMI's `finalize` command if this process ends without its exit handlers.
//!
//! A server closes the connection at that command, so a program that may open a session after
//! `MPI_Finalize` puts it off until exit. But `_exit` and `exec` run no handler, and MPICH's `mpiexec`
//! kills a job if a connection closes without the command. So a shell holds the connection, and sends
//! the command when its input closes.

use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::libc;

/// A line of input cancels the command. The work is in the background, so that the program is left
/// with no child that it does not know of.
const SCRIPT: &str = r#"exec 3<&0; { read -r _ <&3 || { printf %s "$0"; read -r _ <&1; }; } &"#;

/// This process's end of the shell's input.
pub struct Finalizer(UnixStream);

impl Finalizer {
    /// Arranges for `command` to be sent to `server`.
    pub fn start(server: &UnixStream, command: &str) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, command]).env_clear().current_dir("/").stderr(Stdio::null());
        shell.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(server.try_clone()?));

        // The shell must not hold the program's pipes open.
        let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&descriptor| descriptor > libc::STDERR_FILENO)
            .collect();
        // SAFETY: `fcntl` may be called between `fork` and `exec`, and takes only numbers.
        unsafe {
            shell.pre_exec(move || {
                open.iter().for_each(|&it| _ = libc::fcntl(it, libc::F_SETFD, libc::FD_CLOEXEC));
                Ok(())
            })
        };
        // The program's own handler of SIGCHLD may have reaped it.
        let _ = shell.spawn()?.wait();
        Ok(Self(ours))
    }

    /// Ends the shell with the command unsent, and waits for that.
    pub fn cancel(mut self) -> io::Result<()> {
        self.0.write_all(b"\n")?;
        self.0.read_to_end(&mut Vec::new()).map(drop)
    }
}
