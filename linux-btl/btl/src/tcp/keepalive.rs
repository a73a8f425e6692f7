//! Tells a dead path from a peer that is computing: the peer's kernel answers in the second case.
//!
//! `TCP_USER_TIMEOUT` cannot do this, since it also ends a connection whose peer leaves its buffer
//! full.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};

/// The time between the probes of an idle connection.
pub const PROBE_PERIOD: Duration = Duration::from_secs(1);

/// A path is dead once the peer's kernel has answered nothing for so long, and for so many tries.
const SILENCE_MILLISECONDS: u32 = 3000;
const TRIES: u8 = 2;

/// Has the kernel probe `socket` while it is idle.
pub fn enable(socket: &TcpStream) -> io::Result<()> {
    let period = PROBE_PERIOD.as_secs() as u32;
    setsockopt(socket, sockopt::TcpKeepIdle, &period)?;
    setsockopt(socket, sockopt::TcpKeepInterval, &period)?;
    Ok(setsockopt(socket, sockopt::KeepAlive, &true)?)
}

/// Whether the data or the probes of `socket` go unanswered.
pub fn is_unanswered(socket: &TcpStream) -> bool {
    // SAFETY: the structure holds only integers, and the call writes at most `len` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (to, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, to, &raw mut len);
        info
    };
    info.tcpi_last_ack_recv >= SILENCE_MILLISECONDS
        && info.tcpi_retransmits.max(info.tcpi_probes) >= TRIES
}

// qemu-arm passes on only four bytes of TCP_INFO.
#[cfg(all(test, not(target_arch = "arm")))]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;

    fn pair() -> [TcpStream; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        enable(&near).unwrap();
        near.set_nonblocking(true).unwrap();
        [near, listener.accept().unwrap().0]
    }

    /// Has the kernel drop every packet for `socket`.
    fn drop_packets(socket: &TcpStream) {
        let mut reject = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
        let program = libc::sock_fprog { len: 1, filter: &raw mut reject };
        let (value, len) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
        let (socket, option) = (socket.as_raw_fd(), libc::SO_ATTACH_FILTER);
        // SAFETY: the call copies the program.
        assert_eq!(unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, option, value, len) }, 0);
    }

    #[test]
    fn a_dead_path_is_unanswered_and_a_peer_that_does_not_read_is_not() {
        let [mut full, idle, mut cut_while_sending, cut_while_idle] = [(); 4].map(|()| pair());
        while full[0].write(&[0; 4096]).is_ok() {}
        drop_packets(&cut_while_sending[1]);
        drop_packets(&cut_while_idle[1]);
        cut_while_sending[0].write_all(b"lost").unwrap();
        for round in 0.. {
            assert!(round < 300, "a dead path goes unnoticed");
            assert!(!is_unanswered(&full[0]) && !is_unanswered(&idle[0]));
            if is_unanswered(&cut_while_sending[0]) && is_unanswered(&cut_while_idle[0]) {
                break;
            }
            std::thread::sleep(PROBE_PERIOD / 10);
        }
    }
}
