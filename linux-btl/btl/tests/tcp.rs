//! The tcp BTL over loopback, with threads in the place of ranks.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::thread;
use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, DataHeader, LinkError, Peer, Sink};
use k2mpi_linux::tcp::{Config, Tcp};
use k2mpi_linux::{Doorbell, Doorbells};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Longer than any test may take, so that a lost wake-up is a hang and not a delay.
const FOR_EVER: Duration = Duration::from_secs(3600);

struct Rank {
    tcp: Tcp,
    bell: Doorbell,
}

impl Rank {
    fn new(rank: u32, secret: &str) -> Self {
        let config = Config {
            spans_machines: false,
            include: Vec::new(),
            exclude: Vec::new(),
            ports: 0..=0,
            connect_timeout: Duration::from_secs(60),
        };
        let bell = Doorbells::create(1).unwrap().get(0).unwrap();
        Self { tcp: Tcp::open(Peer(rank), secret.as_bytes(), &config, bell.clone()).unwrap(), bell }
    }

    /// The port is the last field of an address.
    fn socket(&self) -> SocketAddrV4 {
        let port = u16::from_be_bytes(*self.tcp.address().last_chunk().unwrap());
        SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)
    }

    /// Sends `outgoing` to `peer` while it receives `count` fragments, sleeping as the PML does.
    fn swap(
        &mut self,
        peer: Peer,
        outgoing: &[Vec<u8>],
        count: usize,
    ) -> Result<Vec<Vec<u8>>, LinkError> {
        let (mut outgoing, mut incoming) = (outgoing.iter().peekable(), Vec::new());
        loop {
            let ticket = self.bell.arm();
            if let Some(fragment) = self.tcp.peek(&mut ())? {
                assert_eq!(fragment.from, peer);
                incoming.push(fragment.bytes.to_vec());
                self.tcp.release()?;
                continue;
            }
            match outgoing.peek() {
                None if incoming.len() == count && self.tcp.is_drained(peer) => {
                    return Ok(incoming);
                }
                Some(bytes) if let Some(room) = self.tcp.reserve(peer, bytes.len())? => {
                    room.copy_from_slice(bytes);
                    self.tcp.commit(peer)?;
                    outgoing.next();
                }
                _ => self.bell.sleep(ticket, self.tcp.sleep_limit().unwrap_or(FOR_EVER)),
            }
        }
    }
}

fn pair() -> [Rank; 2] {
    let [mut a, mut b] = [0, 1].map(|rank| Rank::new(rank, "ours"));
    a.tcp.connect(Peer(1), &b.tcp.address()).unwrap();
    b.tcp.connect(Peer(0), &a.tcp.address()).unwrap();
    [a, b]
}

fn fragments(count: usize, longest: usize) -> Vec<Vec<u8>> {
    let length =
        |index: usize| if index.is_multiple_of(5) { longest } else { 1 + index.pow(3) % longest };
    (0..count).map(|index| (0..length(index)).map(|at| (at * 7 + index) as u8).collect()).collect()
}

fn swap_both_ways([a, b]: &mut [Rank; 2], count: usize) {
    let sent = fragments(count, a.tcp.query(&b.tcp.address()).unwrap().max_fragment);
    thread::scope(|scope| {
        for (rank, peer) in [(a, Peer(1)), (b, Peer(0))] {
            let sent = &sent;
            scope.spawn(move || assert!(rank.swap(peer, sent, count).unwrap() == *sent));
        }
    });
}

#[test]
fn fragments_cross_whole_and_in_order_when_both_ends_connect_together() {
    for _ in 0..5 {
        swap_both_ways(&mut pair(), 300);
    }
}

#[test]
fn a_first_send_does_not_wait_for_the_peer_to_poll() {
    let [mut a, mut b] = pair();
    a.swap(Peer(1), &[b"early".into()], 0).unwrap();
    assert_eq!(b.swap(Peer(0), &[], 1).unwrap(), [b"early"]);
}

#[test]
fn tcp_conforms() {
    let open = |ranks| (0..ranks as u32).map(|rank| Rank::new(rank, "ours").tcp).collect();
    k2mpi_conformance::conform_in_real_time(open);
}

struct Buffer {
    bytes: Vec<u8>,
    filled: usize,
}

impl Sink for Buffer {
    fn buffer(&mut self, from: Peer, header: &DataHeader) -> Option<&mut [u8]> {
        assert_eq!((from, header), (Peer(0), b"a header"));
        Some(&mut self.bytes[self.filled..])
    }

    fn advance(&mut self, _: Peer, _: &DataHeader, len: usize) {
        self.filled += len;
    }
}

#[test]
fn long_payloads_go_straight_to_the_sink() {
    let [mut a, mut b] = pair();
    let payload: Vec<_> = (0..1_000_000_u32).map(|at| (at % 251) as u8).collect();
    let sent: Vec<_> = payload.chunks(250_000).map(|part| [b"a header", part].concat()).collect();
    let mut buffer = Buffer { bytes: vec![0; payload.len()], filled: 0 };
    thread::scope(|scope| {
        scope.spawn(|| a.swap(Peer(1), &sent, 0).unwrap());
        for _ in &sent {
            while b.tcp.peek(&mut buffer).unwrap().is_none() {
                thread::yield_now();
            }
            assert_eq!(b.tcp.peek(&mut ()).unwrap().unwrap().bytes, b"a header");
            b.tcp.release().unwrap();
        }
    });
    assert!(buffer.bytes == payload);
}

#[test]
fn silent_and_garbled_clients_are_dropped_without_harm() {
    let mut ranks = pair();
    let connect = || TcpStream::connect(ranks[1].socket()).unwrap();
    let mut strays: Vec<_> = (0..100).map(|_| connect()).collect();
    for noise in [&[0xa5; 500][..], b"k2tcp"] {
        strays.push(connect());
        strays.last().unwrap().write_all(noise).unwrap();
    }
    swap_both_ways(&mut ranks, 10);
    for mut stray in strays {
        assert_eq!(stray.read(&mut [0]).unwrap_or(0), 0, "a stray client was answered");
    }
}

#[test]
fn another_rank_or_job_at_the_address_is_noticed() {
    let [mut wrong_rank, mut wrong_job] = [Rank::new(2, "ours"), Rank::new(1, "theirs")];
    thread::scope(|scope| {
        for server in [&mut wrong_rank, &mut wrong_job] {
            scope.spawn(|| {
                let mut client = Rank::new(0, "ours");
                client.tcp.connect(Peer(1), &server.tcp.address()).unwrap();
                server.tcp.connect(Peer(0), &client.tcp.address()).unwrap();
                let error = client.swap(Peer(1), &[vec![1]], 0).unwrap_err().to_string();
                let cause = format!("{}: what listens there is not that rank", server.socket());
                assert!(error.contains("rank 1") && error.contains(&cause), "{error}");
                assert!(server.tcp.peek(&mut ()).unwrap().is_none());
            });
        }
    });
}

#[test]
fn a_peer_that_closes_in_good_order_is_no_failure() {
    let [mut a, mut b] = pair();
    a.swap(Peer(1), &[b"last".into()], 0).unwrap();
    drop(a);
    assert_eq!(b.swap(Peer(0), &[], 1).unwrap(), [b"last"]);
    for _ in 0..10 {
        assert!(b.tcp.peek(&mut ()).unwrap().is_none());
    }
    assert_eq!(b.tcp.sleep_limit(), None, "a failure is being held back");
}

#[test]
fn sending_to_a_peer_that_has_gone_raises_no_signal() {
    // Rust programs ignore it, but one that is blocked is kept all the same.
    let broken_pipe = SigSet::from(Signal::SIGPIPE);
    broken_pipe.thread_block().unwrap();
    let raised = SignalFd::with_flags(&broken_pipe, SfdFlags::SFD_NONBLOCK).unwrap();
    let mut ranks = pair();
    swap_both_ways(&mut ranks, 1);
    let [mut a, b] = ranks;
    drop(b);
    for _ in 0..100 {
        assert!(a.tcp.send(Peer(1), b"header", b"payload").unwrap());
        a.tcp.reserve(Peer(1), 1).unwrap().unwrap();
        a.tcp.commit(Peer(1)).unwrap();
    }
    assert!(raised.read_signal().unwrap().is_none());
}
