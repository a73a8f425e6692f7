//! One TCP connection to a peer, and its framing.
//!
//! A frame is a header and then a fragment. Frames are numbered per peer, across all its rails, and
//! the receiver takes them in that order. A frame with no fragment is the *goodbye*, which tells an
//! orderly close from a failure.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;

use k2mpi_btl::{DataHeader, Peer, Sink};
use nix::libc;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::socket::{MsgFlags, sendmsg};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const HEADER: usize = size_of::<Header>();

/// Enough of a frame to learn where its payload belongs.
const HEADERS: usize = HEADER + size_of::<DataHeader>();

/// The most that is read before a frame's length is known. If the frame proves long, these bytes
/// cost an extra copy.
const READ_AHEAD: usize = 16 << 10;

/// Just under a multiple of the kernel's largest packet, so that a full frame does not end in a
/// tiny packet. Over loopback, fewer system calls are faster. On a wire, long frames would only
/// wait in memory.
pub const fn max_fragment(is_loopback: bool) -> usize {
    if is_loopback { 1022 << 10 } else { 254 << 10 }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: U32,
    number: U32,
}

/// Buffers that no rail is using. An idle rail holds none, so many peers cost little memory.
#[derive(Default)]
pub struct BufferPool(Vec<Box<[u8]>>);

impl BufferPool {
    fn take(&mut self, length: usize) -> Box<[u8]> {
        let place = self.0.iter().rposition(|it| it.len() == length);
        place.map_or_else(|| vec![0; length].into(), |place| self.0.swap_remove(place))
    }
}

/// A rail's receive or send buffer. The queued bytes are `memory[start..end]`.
struct Queue {
    /// `memory` holds two such frames, so that a whole one fits wherever the previous one ended.
    max_frame: usize,
    memory: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Queue {
    fn new(max_frame: usize) -> Self {
        Self { max_frame, memory: Box::default(), start: 0, end: 0 }
    }

    fn bytes(&self) -> &[u8] {
        &self.memory[self.start..self.end]
    }

    /// The free space after the queued bytes. Together they can hold a whole frame.
    fn space(&mut self, pool: &mut BufferPool) -> &mut [u8] {
        if self.memory.is_empty() {
            self.memory = pool.take(2 * self.max_frame);
        } else if self.start > self.max_frame {
            self.memory.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut self.memory[self.end..]
    }

    /// If the first frame is incomplete: its header, and how many bytes are missing.
    fn incomplete(&self) -> Option<(Header, usize)> {
        let (header, rest) = Header::read_from_prefix(self.bytes()).ok()?;
        let missing = (header.length.get() as usize).checked_sub(rest.len())?;
        (missing > 0).then_some((header, missing))
    }

    fn is_full(&self) -> bool {
        self.end == 2 * self.max_frame && self.start <= self.max_frame
    }

    fn consume(&mut self, length: usize, pool: &mut BufferPool) {
        self.start += length;
        if self.start == self.end && !self.memory.is_empty() {
            pool.0.push(std::mem::replace(self, Self::new(self.max_frame)).memory);
        }
    }
}

pub struct Rail {
    socket: TcpStream,
    /// Identifies the rail in epoll events.
    token: u64,
    interest: EpollFlags,
    rx: Queue,
    tx: Queue,
    /// Whether nothing more can arrive.
    has_ended: bool,
    has_said_goodbye: bool,
}

impl Rail {
    pub fn new(socket: TcpStream, token: u64) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let max_frame = HEADER + max_fragment(socket.local_addr()?.ip().is_loopback());
        Ok(Self {
            socket,
            token,
            interest: EpollFlags::empty(),
            rx: Queue::new(max_frame),
            tx: Queue::new(max_frame),
            has_ended: false,
            has_said_goodbye: false,
        })
    }

    /// Tells `epoll` what this rail now waits for.
    pub fn register(&mut self, epoll: &Epoll) -> io::Result<()> {
        let mut interest = EpollFlags::empty();
        interest.set(EpollFlags::EPOLLIN, !self.has_ended && !self.rx.is_full());
        interest.set(EpollFlags::EPOLLOUT, !self.is_drained());
        let mut event = EpollEvent::new(interest, self.token);
        Ok(match std::mem::replace(&mut self.interest, interest) {
            before if before == interest => Ok(()),
            before if before.is_empty() => epoll.add(&self.socket, event),
            _ if interest.is_empty() => epoll.delete(&self.socket),
            _ => epoll.modify(&self.socket, &mut event),
        }?)
    }

    /// Whether the peer has said goodbye, and closed the connection.
    pub fn is_closed_by_peer(&self) -> bool {
        self.has_ended && self.rx.bytes().ends_with(GOODBYE.as_bytes())
    }

    /// Whether the peer's kernel has stopped answering.
    pub fn is_unanswered(&self) -> bool {
        super::keepalive::is_unanswered(&self.socket)
    }

    /// Whether the connection has ended, with nothing left to receive or send.
    pub fn is_finished(&self) -> bool {
        self.has_ended && self.rx.bytes().len() <= HEADER && self.is_drained()
    }

    /// Queues the last frame, unless the one before it is still on its way out.
    pub fn say_goodbye(&mut self, pool: &mut BufferPool) {
        if self.is_drained() {
            self.reserve(GOODBYE.number.get(), 0, pool);
            self.has_said_goodbye = true;
        }
    }

    /// Closes the connection with no goodbye.
    pub fn abandon(mut self, epoll: &Epoll) {
        // A child process may hold the socket too, and closing would then leave it registered.
        let _ = epoll.delete(&self.socket);
        let _ = self.socket.shutdown(Shutdown::Both);
        self.has_said_goodbye = true;
    }

    /// After the goodbye: whether the peer's kernel has all that was sent, or never will. Until then
    /// closing could lose it, since a socket with unread input is closed by a reset.
    pub fn has_delivered(&mut self, pool: &mut BufferPool) -> bool {
        self.flush(pool);
        let is_open = match self.socket.read(&mut [0; 4096]) {
            Ok(length) => length > 0,
            Err(error) => is_transient(&error),
        };
        !is_open || self.is_drained() && self.backlog() == 0
    }

    pub fn is_drained(&self) -> bool {
        self.tx.bytes().is_empty()
    }

    /// How much the kernel holds that the peer has not acknowledged.
    pub fn backlog(&self) -> libc::c_int {
        let mut bytes = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes
    }

    /// Starts frame `number` on a drained rail, and returns the buffer for its fragment.
    pub fn reserve(&mut self, number: u32, length: usize, pool: &mut BufferPool) -> &mut [u8] {
        self.tx.space(pool);
        self.tx.end = HEADER + length;
        let (header, fragment) = self.tx.memory[..HEADER + length].split_at_mut(HEADER);
        header.copy_from_slice(
            Header { length: (length as u32).into(), number: number.into() }.as_bytes(),
        );
        fragment
    }

    /// Sends frame `number` on a drained rail. Only what the kernel does not take at once is copied.
    pub fn send(&mut self, number: u32, [first, second]: [&[u8]; 2], pool: &mut BufferPool) {
        let length = first.len() + second.len();
        let header = Header { length: (length as u32).into(), number: number.into() };
        let mut parts = &mut [header.as_bytes(), first, second].map(IoSlice::new)[..];
        // `write_vectored` would raise SIGPIPE, which a C program does not ignore.
        let sent = sendmsg::<()>(self.socket.as_raw_fd(), parts, &[], MsgFlags::MSG_NOSIGNAL, None);
        let written = consumed(sent.map_err(Into::into), HEADER + length);
        IoSlice::advance_slices(&mut parts, written);
        for part in parts {
            self.tx.space(pool)[..part.len()].copy_from_slice(part);
            self.tx.end += part.len();
        }
    }

    /// Writes what the kernel will take.
    pub fn flush(&mut self, pool: &mut BufferPool) {
        if !self.is_drained() {
            let written = consumed(self.socket.write(self.tx.bytes()), self.tx.bytes().len());
            self.tx.consume(written, pool);
        }
    }

    /// Reads what has arrived. `next` is the peer, and the number of its next frame. Fails, once,
    /// if the connection ends without a goodbye.
    pub fn receive(
        &mut self,
        next: (Peer, u32),
        sink: &mut dyn Sink,
        pool: &mut BufferPool,
    ) -> io::Result<()> {
        if self.has_ended || self.rx.is_full() {
            return Ok(());
        }
        let result = self.read_to_sink(next, sink, pool).unwrap_or_else(|| self.read(pool));
        let cause = match result {
            Ok(1..) => return Ok(()),
            Err(error) if is_transient(&error) => return Ok(()),
            Ok(0) => io::Error::other("it was closed"),
            Err(error) => error,
        };
        self.has_ended = true;
        if self.is_closed_by_peer() { Ok(()) } else { Err(cause) }
    }

    fn read(&mut self, pool: &mut BufferPool) -> io::Result<usize> {
        let wanted = match self.rx.incomplete() {
            Some((_, missing)) => missing.saturating_add(HEADERS).max(READ_AHEAD),
            None if self.rx.bytes().len() < HEADER => READ_AHEAD,
            // The first frame is waiting for one on another rail.
            None => usize::MAX,
        };
        let space = self.rx.space(pool);
        let wanted = wanted.min(space.len());
        let result = self.socket.read(&mut space[..wanted]);
        self.rx.end += result.as_ref().unwrap_or(&0);
        self.rx.consume(0, pool);
        result
    }

    /// Moves the payload of an incomplete frame to the sink, if the sink can take it. The receive
    /// queue keeps the frame's headers, with the length reduced by what was moved.
    fn read_to_sink(
        &mut self,
        (peer, number): (Peer, u32),
        sink: &mut dyn Sink,
        pool: &mut BufferPool,
    ) -> Option<io::Result<usize>> {
        let (mut header, missing) = self.rx.incomplete().filter(|it| it.0.number == number)?;
        let (&data_header, buffered) = self.rx.bytes()[HEADER..].split_first_chunk()?;
        let (start, rest) =
            sink.buffer(peer, &data_header)?.split_at_mut_checked(buffered.len())?;
        let rest = rest.get_mut(..missing)?;
        start.copy_from_slice(buffered);
        self.rx.end -= start.len();

        let following = &mut self.rx.space(pool)[..HEADERS];
        let result = self.socket.read_vectored(&mut [rest, following].map(IoSliceMut::new));
        let read = *result.as_ref().unwrap_or(&0);
        self.rx.end += read.saturating_sub(missing);

        let moved = start.len() + read.min(missing);
        sink.advance(peer, &data_header, moved);
        header.length -= moved as u32;
        self.rx.memory[self.rx.start..][..HEADER].copy_from_slice(header.as_bytes());
        Some(result)
    }

    /// The length of fragment `number`, if it is next on this rail and has arrived whole.
    pub fn arrived(&self, number: u32) -> io::Result<Option<usize>> {
        let Ok((header, rest)) = Header::read_from_prefix(self.rx.bytes()) else {
            return Ok(None);
        };
        let length = header.length.get() as usize;
        if length > self.rx.max_frame - HEADER {
            return Err(io::Error::other("a frame is garbled"));
        }
        Ok((header.number == number && (1..=rest.len()).contains(&length)).then_some(length))
    }

    pub fn fragment(&self, length: usize) -> &[u8] {
        &self.rx.bytes()[HEADER..][..length]
    }

    pub fn release(&mut self, length: usize, pool: &mut BufferPool) {
        self.rx.consume(HEADER + length, pool);
    }
}

/// The goodbye is never consumed, so it is still in the receive queue when the connection ends.
const GOODBYE: Header = Header { length: U32::ZERO, number: U32::from_bytes(*b"bye.") };

impl Drop for Rail {
    fn drop(&mut self) {
        if self.is_drained() && !self.has_said_goodbye {
            let _ = self.socket.write(GOODBYE.as_bytes());
        }
    }
}

/// How many of the `offered` bytes a write has consumed. A failed write discards them all: the next
/// read reports the failure.
fn consumed(written: io::Result<usize>, offered: usize) -> usize {
    written.unwrap_or_else(|error| if is_transient(&error) { 0 } else { offered })
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
