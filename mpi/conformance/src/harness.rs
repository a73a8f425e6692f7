//! Ranks that send each other numbered fragments, and check every byte that arrives.

use std::collections::VecDeque;
use std::time::Duration;

use k2mpi_btl::{Btl, BtlAttr, DataHeader, LinkError, MIN_FRAGMENT, MatchHeader, Peer, Sink};

use crate::{Rng, World};

/// A job that moves nothing for this long has lost something.
const STALL: Duration = Duration::from_secs(6);

/// The bytes of the fragment numbered `serial` from one rank to another.
pub fn contents(from: usize, to: usize, serial: usize, len: usize) -> impl Iterator<Item = u8> {
    let start = (from * 7919 + to * 104_729).wrapping_add(serial.wrapping_mul(1_299_709)) as u32;
    (0..len as u32).map(move |at| (start.wrapping_add(at).wrapping_mul(0x9E37_79B1) >> 24) as u8)
}

/// The traffic from one rank to another.
#[derive(Default)]
struct Stream {
    /// The bytes left of each message.
    messages: VecDeque<usize>,
    /// The lengths of the fragments that have not arrived.
    in_flight: VecDeque<usize>,
    sent: usize,
    /// The part of the next fragment that the BTL has moved to the sink.
    in_sink: Vec<u8>,
}

/// A sink that sometimes has no buffer, and sometimes one that is too short.
struct RandomSink<'a> {
    streams: &'a mut [Vec<Stream>],
    to: usize,
    rng: &'a mut Rng,
    buffer: Vec<u8>,
}

impl Sink for RandomSink<'_> {
    fn buffer(&mut self, from: Peer, header: &DataHeader) -> Option<&mut [u8]> {
        let stream = &self.streams[from.index()][self.to];
        let serial = stream.sent - stream.in_flight.len();
        let wanted = contents(from.index(), self.to, serial, header.len());
        assert!(header.iter().copied().eq(wanted), "the sink was not shown the next fragment");
        let due = stream.in_flight[0] - header.len() - stream.in_sink.len();
        self.buffer = vec![0; (due + self.rng.below(4)).checked_sub(1)?];
        (self.rng.below(4) > 0).then_some(&mut self.buffer)
    }

    fn advance(&mut self, from: Peer, _: &DataHeader, len: usize) {
        self.streams[from.index()][self.to].in_sink.extend(&self.buffer[..len]);
    }
}

/// Why a job did not finish.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// A BTL gave this error.
    Link(String),
    /// The job stopped moving, with this many fragments missing.
    Stalled(usize),
}

impl From<LinkError> for Failure {
    fn from(error: LinkError) -> Self {
        Self::Link(error.to_string())
    }
}

/// Drives the BTLs of all a job's ranks in turn, on one thread.
pub struct Harness<B> {
    /// In the order of their ranks.
    pub ranks: Vec<B>,
    /// Each rank's attributes towards each peer.
    pub attrs: Vec<Vec<Option<BtlAttr>>>,
    /// Whether ranks now and then miss their turns, as if they were computing.
    pub skips_turns: bool,
    streams: Vec<Vec<Stream>>,
    rng: Rng,
}

impl<B: Btl> Harness<B> {
    /// Connects each rank to all that it reaches.
    pub fn new(mut ranks: Vec<B>, seed: u64) -> Self {
        let addresses: Vec<_> = ranks.iter().map(Btl::address).collect();
        let connect = |rank: &mut B| {
            let query = |(peer, address): (u32, &Vec<u8>)| {
                rank.query(address).inspect(|_| rank.connect(Peer(peer), address).unwrap())
            };
            (0..).zip(&addresses).map(query).collect()
        };
        let attrs = ranks.iter_mut().map(connect).collect();
        let streams =
            ranks.iter().map(|_| ranks.iter().map(|_| Stream::default()).collect()).collect();
        Self { ranks, attrs, skips_turns: true, streams, rng: Rng::new(seed) }
    }

    /// Queues a message, to be sent in as many fragments as it takes.
    pub fn post(&mut self, from: usize, to: usize, bytes: usize) {
        self.streams[from][to].messages.push_back(bytes);
    }

    /// Has every rank send every other that it reaches `count` messages of up to `longest` bytes.
    pub fn post_all_pairs(&mut self, count: usize, longest: usize) {
        for (from, to) in self.pairs() {
            for _ in 0..count {
                let bytes = self.rng.length(longest);
                self.post(from, to, bytes);
            }
        }
    }

    /// Each sender, with each rank that it reaches.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        let ranks = 0..self.ranks.len();
        let all = ranks.clone().flat_map(|from| ranks.clone().map(move |to| (from, to)));
        all.filter(|&(from, to)| self.attrs[from][to].is_some()).collect()
    }

    /// Runs until all that was posted has arrived.
    pub fn run(&mut self, world: &mut impl World) -> Result<(), Failure> {
        self.run_with(world, |_, _| ())
    }

    /// As [`Self::run`], calling `hook` with the number of each round, to inject faults.
    pub fn run_with<W: World>(
        &mut self,
        world: &mut W,
        mut hook: impl FnMut(&mut W, usize),
    ) -> Result<(), Failure> {
        let mut last_move = world.now();
        for round in 0.. {
            if self.is_finished() {
                break;
            }
            hook(world, round);
            if self.round()? {
                last_move = world.now();
            }
            let idle = world.now() - last_move;
            if idle > STALL {
                let missing = self.streams.iter().flatten().map(|it| it.in_flight.len());
                return Err(Failure::Stalled(missing.sum()));
            }
            if idle > Duration::from_millis(1) {
                // As the PML does before it sleeps.
                self.ranks.iter_mut().for_each(|rank| _ = rank.sleep_limit());
            }
            world.pass((idle / 8).min(Duration::from_millis(5)));
        }
        Ok(())
    }

    /// Lets the ranks poll for `time`.
    pub fn idle(&mut self, world: &mut impl World, time: Duration) -> Result<(), Failure> {
        let end = world.now() + time;
        while world.now() < end {
            self.ranks.iter_mut().for_each(|rank| _ = rank.sleep_limit());
            self.round()?;
            world.pass(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Whether something that was posted between the two has yet to be sent.
    pub fn has_more(&self, from: usize, to: usize) -> bool {
        !self.streams[from][to].messages.is_empty()
    }

    /// Whether all that was posted has arrived.
    pub fn is_finished(&self) -> bool {
        self.streams.iter().flatten().all(|it| it.messages.is_empty() && it.in_flight.is_empty())
    }

    /// Gives each rank a turn, and says whether anything moved.
    pub fn round(&mut self) -> Result<bool, Failure> {
        let mut has_moved = false;
        for rank in 0..self.ranks.len() {
            if self.skips_turns && self.rng.below(4) == 0 {
                continue;
            }
            for to in 0..self.ranks.len() {
                for _ in 0..=self.rng.below(6) {
                    has_moved |= self.send(rank, to)?;
                }
            }
            for _ in 0..=self.rng.below(4 * self.ranks.len()) {
                if !self.try_receive(rank) && self.receive(rank)?.is_none() {
                    break;
                }
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// Sends the next fragment of a stream, if it has one and there is room.
    pub fn send(&mut self, from: usize, to: usize) -> Result<bool, Failure> {
        let (stream, btl, peer) =
            (&mut self.streams[from][to], &mut self.ranks[from], Peer(to as u32));
        let Some(left) = stream.messages.front_mut() else { return Ok(false) };
        let limit = btl.fragment_limit(peer).min(self.attrs[from][to].unwrap().max_fragment);
        assert!(limit >= MIN_FRAGMENT);
        let len = limit.min(*left);
        let bytes: Vec<_> = contents(from, to, stream.sent, len).collect();
        let fast_path = bytes.split_first_chunk().filter(|_| self.rng.below(2) == 0);
        let is_sent = match fast_path {
            Some((header, payload)) if btl.sendi(peer, header, payload) => true,
            _ if self.rng.below(2) == 0 => {
                let (header, payload) = bytes.split_at(self.rng.below(len + 1));
                btl.send(peer, header, payload)?
            }
            _ => {
                let filled = btl.reserve(peer, len)?.map(|buffer| buffer.copy_from_slice(&bytes));
                filled.map(|()| btl.commit(peer)).transpose()?.is_some()
            }
        };
        if !is_sent {
            return Ok(false);
        }
        *left -= len;
        stream.messages.pop_front_if(|left| *left == 0);
        stream.in_flight.push_back(len);
        stream.sent += 1;
        Ok(true)
    }

    /// Receives a fragment, checks that it is the next of its stream, and returns its sender.
    pub fn receive(&mut self, to: usize) -> Result<Option<usize>, Failure> {
        let mut sink =
            RandomSink { streams: &mut self.streams, to, rng: &mut self.rng, buffer: vec![] };
        let Some(fragment) = self.ranks[to].peek(&mut sink)? else { return Ok(None) };
        let from = fragment.from.index();
        let stream = &mut self.streams[from][to];
        let serial = stream.sent - stream.in_flight.len();
        let len = stream.in_flight.pop_front().expect("nothing arrives that was not sent");
        let (header, rest) = fragment.bytes.split_at(len.min(size_of::<DataHeader>()));
        let whole = [header, &std::mem::take(&mut stream.in_sink), rest].concat();
        let is_right = whole.into_iter().eq(contents(from, to, serial, len));
        assert!(is_right, "fragment {serial} from rank {from} to rank {to} is wrong");
        self.ranks[to].release()?;
        Ok(Some(from))
    }

    /// Tries the fast path for some peer's next fragment, at times with a wrong header or too small
    /// a buffer. Returns whether it was received.
    fn try_receive(&mut self, to: usize) -> bool {
        let from = self.rng.below(self.ranks.len());
        let stream = &mut self.streams[from][to];
        let serial = stream.sent - stream.in_flight.len();
        let Some(&len @ ..=MIN_FRAGMENT) = stream.in_flight.front() else { return false };
        let bytes: Vec<_> = contents(from, to, serial, len).collect();
        let Some((right_header, payload)) = bytes.split_first_chunk() else { return false };
        let (mut header, mut buffer): (MatchHeader, _) = (*right_header, vec![0; payload.len()]);
        match self.rng.below(4) {
            0 => header[self.rng.below(right_header.len())] ^= 1,
            1 => _ = buffer.pop(),
            _ => {}
        }
        let taken = self.ranks[to].try_receive(Peer(from as u32), &header, &mut buffer, 2);
        let Some(taken) = taken else { return false };
        assert_eq!((&header, taken, &buffer[..]), (right_header, payload.len(), payload));
        stream.in_flight.pop_front();
        true
    }
}
