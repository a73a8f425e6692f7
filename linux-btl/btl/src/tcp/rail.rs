//! One connection to a peer, and the frames on it.
//!
//! A frame is a header and then a fragment. Frames are numbered per peer, across all its rails, and
//! the receiver takes them in that order. A frame with no fragment says goodbye.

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
const OPENING: usize = HEADER + size_of::<DataHeader>();

/// The most that is read before a frame's length is known. It may be a long one's, and be copied.
const READ_AHEAD: usize = 16 << 10;

/// Just under a whole number of the kernel's largest packets, so that a full frame does not end in a
/// tiny one. Over loopback, fewer calls are quicker. On a wire, long frames would only wait in memory.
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
pub struct Spares(Vec<Box<[u8]>>);

impl Spares {
    fn take(&mut self, length: usize) -> Box<[u8]> {
        let place = self.0.iter().rposition(|it| it.len() == length);
        place.map_or_else(|| vec![0; length].into(), |place| self.0.swap_remove(place))
    }
}

/// Bytes on their way in or out: `memory[start..end]`.
struct Queue {
    /// Memory has room for two such frames: a whole one wherever the one before it ended.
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

    /// The room after the bytes. With the bytes, it has space for a whole frame.
    fn room(&mut self, spares: &mut Spares) -> &mut [u8] {
        if self.memory.is_empty() {
            self.memory = spares.take(2 * self.max_frame);
        } else if self.start > self.max_frame {
            self.memory.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut self.memory[self.end..]
    }

    /// The first frame's header and what that frame lacks, if it is not yet whole.
    fn unfinished(&self) -> Option<(Header, usize)> {
        let (header, rest) = Header::read_from_prefix(self.bytes()).ok()?;
        let lacking = (header.length.get() as usize).checked_sub(rest.len())?;
        (lacking > 0).then_some((header, lacking))
    }

    fn is_full(&self) -> bool {
        self.end == 2 * self.max_frame && self.start <= self.max_frame
    }

    fn consume(&mut self, length: usize, spares: &mut Spares) {
        self.start += length;
        if self.start == self.end && !self.memory.is_empty() {
            spares.0.push(std::mem::replace(self, Self::new(self.max_frame)).memory);
        }
    }
}

pub struct Rail {
    socket: TcpStream,
    /// What names it in events.
    token: u64,
    interest: EpollFlags,
    inbox: Queue,
    outbox: Queue,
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
            inbox: Queue::new(max_frame),
            outbox: Queue::new(max_frame),
            has_ended: false,
            has_said_goodbye: false,
        })
    }

    /// Tells `epoll` what this rail now waits for.
    pub fn register(&mut self, epoll: &Epoll) -> io::Result<()> {
        let mut interest = EpollFlags::empty();
        interest.set(EpollFlags::EPOLLIN, !self.has_ended && !self.inbox.is_full());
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
    pub fn was_left(&self) -> bool {
        self.has_ended && self.inbox.bytes().ends_with(GOODBYE.as_bytes())
    }

    /// Whether it has no more to give or to take.
    pub fn is_spent(&self) -> bool {
        self.has_ended && self.inbox.bytes().len() <= HEADER && self.is_drained()
    }

    /// Queues the last frame, unless the one before it is still on its way out.
    pub fn say_goodbye(&mut self, spares: &mut Spares) {
        if self.is_drained() {
            self.reserve(GOODBYE.number.get(), 0, spares);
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
    pub fn has_delivered(&mut self, spares: &mut Spares) -> bool {
        self.flush(spares);
        let is_open = match self.socket.read(&mut [0; 4096]) {
            Ok(length) => length > 0,
            Err(error) => is_transient(&error),
        };
        !is_open || self.is_drained() && self.backlog() == 0
    }

    pub fn is_drained(&self) -> bool {
        self.outbox.bytes().is_empty()
    }

    /// How much the kernel holds that the peer has not acknowledged.
    pub fn backlog(&self) -> libc::c_int {
        let mut bytes = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes
    }

    /// Starts frame `number` on a drained rail, and lends the room for its fragment.
    pub fn reserve(&mut self, number: u32, length: usize, spares: &mut Spares) -> &mut [u8] {
        self.outbox.room(spares);
        self.outbox.end = HEADER + length;
        let (header, fragment) = self.outbox.memory[..HEADER + length].split_at_mut(HEADER);
        header.copy_from_slice(
            Header { length: (length as u32).into(), number: number.into() }.as_bytes(),
        );
        fragment
    }

    /// Sends frame `number` on a drained rail. Only what the kernel does not take at once is copied.
    pub fn send(&mut self, number: u32, [first, second]: [&[u8]; 2], spares: &mut Spares) {
        let length = first.len() + second.len();
        let header = Header { length: (length as u32).into(), number: number.into() };
        let mut parts = &mut [header.as_bytes(), first, second].map(IoSlice::new)[..];
        // `write_vectored` would raise SIGPIPE, which a C program does not ignore.
        let sent = sendmsg::<()>(self.socket.as_raw_fd(), parts, &[], MsgFlags::MSG_NOSIGNAL, None);
        let written = taken(sent.map_err(Into::into), HEADER + length);
        IoSlice::advance_slices(&mut parts, written);
        for part in parts {
            self.outbox.room(spares)[..part.len()].copy_from_slice(part);
            self.outbox.end += part.len();
        }
    }

    /// Writes what the kernel will take.
    pub fn flush(&mut self, spares: &mut Spares) {
        if !self.is_drained() {
            let written = taken(self.socket.write(self.outbox.bytes()), self.outbox.bytes().len());
            self.outbox.consume(written, spares);
        }
    }

    /// Reads what has arrived. `next` names the peer, and the frame of its that comes next. Fails,
    /// once, when the connection ends without a goodbye.
    pub fn fill(
        &mut self,
        next: (Peer, u32),
        sink: &mut dyn Sink,
        spares: &mut Spares,
    ) -> io::Result<()> {
        if self.has_ended || self.inbox.is_full() {
            return Ok(());
        }
        let result = self.read_to_sink(next, sink, spares).unwrap_or_else(|| self.read(spares));
        let cause = match result {
            Ok(1..) => return Ok(()),
            Err(error) if is_transient(&error) => return Ok(()),
            Ok(0) => io::Error::other("it was closed"),
            Err(error) => error,
        };
        self.has_ended = true;
        if self.was_left() { Ok(()) } else { Err(cause) }
    }

    fn read(&mut self, spares: &mut Spares) -> io::Result<usize> {
        let wanted = match self.inbox.unfinished() {
            Some((_, lacking)) => lacking.saturating_add(OPENING).max(READ_AHEAD),
            None if self.inbox.bytes().len() < HEADER => READ_AHEAD,
            // The first frame is waiting for one on another rail.
            None => usize::MAX,
        };
        let room = self.inbox.room(spares);
        let wanted = wanted.min(room.len());
        let result = self.socket.read(&mut room[..wanted]);
        self.inbox.end += result.as_ref().unwrap_or(&0);
        self.inbox.consume(0, spares);
        result
    }

    /// Moves the payload of an unfinished frame to the sink, if that has room for it. The inbox
    /// keeps the frame's opening, with a length that no longer counts what was moved.
    fn read_to_sink(
        &mut self,
        (peer, number): (Peer, u32),
        sink: &mut dyn Sink,
        spares: &mut Spares,
    ) -> Option<io::Result<usize>> {
        let (mut header, lacking) = self.inbox.unfinished().filter(|it| it.0.number == number)?;
        let (&docket, buffered) = self.inbox.bytes()[HEADER..].split_first_chunk()?;
        let (start, rest) = sink.buffer(peer, &docket)?.split_at_mut_checked(buffered.len())?;
        let rest = rest.get_mut(..lacking)?;
        start.copy_from_slice(buffered);
        self.inbox.end -= start.len();

        let following = &mut self.inbox.room(spares)[..OPENING];
        let result = self.socket.read_vectored(&mut [rest, following].map(IoSliceMut::new));
        let read = *result.as_ref().unwrap_or(&0);
        self.inbox.end += read.saturating_sub(lacking);

        let moved = start.len() + read.min(lacking);
        sink.advance(peer, &docket, moved);
        header.length -= moved as u32;
        self.inbox.memory[self.inbox.start..][..HEADER].copy_from_slice(header.as_bytes());
        Some(result)
    }

    /// The length of fragment `number`, if it is next on this rail and has arrived whole.
    pub fn arrived(&self, number: u32) -> io::Result<Option<usize>> {
        let Ok((header, rest)) = Header::read_from_prefix(self.inbox.bytes()) else {
            return Ok(None);
        };
        let length = header.length.get() as usize;
        if length > self.inbox.max_frame - HEADER {
            return Err(io::Error::other("a frame is garbled"));
        }
        Ok((header.number == number && (1..=rest.len()).contains(&length)).then_some(length))
    }

    pub fn fragment(&self, length: usize) -> &[u8] {
        &self.inbox.bytes()[HEADER..][..length]
    }

    pub fn release(&mut self, length: usize, spares: &mut Spares) {
        self.inbox.consume(HEADER + length, spares);
    }
}

/// It is never taken from the inbox, and so is still there when the connection ends.
const GOODBYE: Header = Header { length: U32::ZERO, number: U32::from_bytes(*b"bye.") };

impl Drop for Rail {
    fn drop(&mut self) {
        if self.is_drained() && !self.has_said_goodbye {
            let _ = self.socket.write(GOODBYE.as_bytes());
        }
    }
}

/// How many of the `offered` bytes a write has dealt with. A failure shows up in reading.
fn taken(written: io::Result<usize>, offered: usize) -> usize {
    written.unwrap_or_else(|error| if is_transient(&error) { 0 } else { offered })
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
