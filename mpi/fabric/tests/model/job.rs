//! Ranks that send each other numbered fragments, and check every byte that arrives.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k2mpi_btl::{Btl, LinkError, MIN_FRAGMENT, Peer, Reach};
use k2mpi_fabric::{Config, Fabric, Job as Placement};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Board, Lease, RANK_SHARES, SHARES};

use crate::cache::View;
use crate::rig::Rig;

/// A job that moves nothing for this long has lost something.
const STALL: Duration = Duration::from_secs(6);

pub fn hlink() -> Config {
    Config { srio: false, ..Config::default() }
}

pub fn srio() -> Config {
    Config { hlink: false, ..Config::default() }
}

/// A seeded source of numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// A length whose order of magnitude is as likely as any other.
    pub fn length(&mut self, longest: usize) -> usize {
        let bits = 1 + self.below(longest.ilog2() as usize + 1);
        (1 + self.below(1 << bits)).min(longest)
    }
}

/// The bytes of the fragment numbered `serial` from one rank to another.
pub fn contents(from: usize, to: usize, serial: usize, len: usize) -> impl Iterator<Item = u8> {
    let start = (from * 7919 + to * 104_729).wrapping_add(serial.wrapping_mul(1_299_709)) as u32;
    (0..len as u32).map(move |at| (start.wrapping_add(at).wrapping_mul(0x9E37_79B1) >> 24) as u8)
}

/// What one rank has for another.
#[derive(Default)]
struct Stream {
    /// The bytes left of each message.
    messages: VecDeque<usize>,
    /// The lengths of the fragments that have not arrived.
    in_flight: VecDeque<usize>,
    sent: usize,
}

/// Why a job did not finish.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Link(String),
    /// With this many fragments missing.
    Stalled(usize),
}

impl From<LinkError> for Failure {
    fn from(error: LinkError) -> Self {
        Self::Link(error.to_string())
    }
}

pub struct Job {
    pub ranks: Vec<Fabric<View>>,
    pub reach: Vec<Vec<Option<Reach>>>,
    pub warnings: Arc<Mutex<Vec<String>>>,
    /// Whether ranks now and then miss their turns, as if they were computing.
    pub is_distracted: bool,
    streams: Vec<Vec<Stream>>,
    dice: Dice,
}

impl Job {
    /// A job with a rank on each of `nodes`, which may repeat.
    pub fn new(rig: &Rig, nodes: &[u16], config: &Config) -> Self {
        Self::in_shares(rig, nodes, config, 0..SHARES)
    }

    /// The same, in some of each node's shares.
    pub fn in_shares(rig: &Rig, nodes: &[u16], config: &Config, shares: Range<u8>) -> Self {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let names: Vec<_> =
            rig.plan.topology().nodes().iter().map(|node| node.name.clone()).collect();
        let mut ranks: Vec<_> = (0..nodes.len())
            .map(|rank| {
                let warnings = Arc::clone(&warnings);
                open(rig, nodes, rank, config, shares.clone())
                    .with_node_names(names.clone())
                    .on_warning(move |warning| warnings.lock().unwrap().push(warning.to_owned()))
            })
            .collect();
        let addresses: Vec<_> = ranks.iter().map(Btl::address).collect();
        let connect = |rank: &mut Fabric<View>| {
            let reach = |(peer, address): (u32, &Vec<u8>)| {
                rank.reach(address).inspect(|_| rank.connect(Peer(peer), address).unwrap())
            };
            (0..).zip(&addresses).map(reach).collect()
        };
        let reach = ranks.iter_mut().map(connect).collect();
        let streams =
            nodes.iter().map(|_| nodes.iter().map(|_| Stream::default()).collect()).collect();
        Self {
            ranks,
            reach,
            warnings,
            is_distracted: true,
            streams,
            dice: Dice(rig.now().as_nanos() as u64),
        }
    }

    /// Has a message sent, in as many fragments as it takes.
    pub fn post(&mut self, from: usize, to: usize, bytes: usize) {
        self.streams[from][to].messages.push_back(bytes);
    }

    /// Has every rank send every other that it reaches `count` messages of up to `longest` bytes.
    pub fn post_all_pairs(&mut self, count: usize, longest: usize) {
        for (from, to) in self.pairs() {
            for _ in 0..count {
                let bytes = self.dice.length(longest);
                self.post(from, to, bytes);
            }
        }
    }

    pub fn pairs(&self) -> Vec<(usize, usize)> {
        let ranks = 0..self.ranks.len();
        let all = ranks.clone().flat_map(|from| ranks.clone().map(move |to| (from, to)));
        all.filter(|&(from, to)| self.reach[from][to].is_some()).collect()
    }

    /// Runs until all that was posted has arrived.
    pub fn run(&mut self, rig: &mut Rig) -> Result<(), Failure> {
        self.run_with(rig, |_, _| ())
    }

    /// The same, calling `meddle` with the number of each round.
    pub fn run_with(
        &mut self,
        rig: &mut Rig,
        mut meddle: impl FnMut(&mut Rig, usize),
    ) -> Result<(), Failure> {
        let mut last_move = rig.now();
        for round in 0.. {
            if self.is_finished() {
                break;
            }
            meddle(rig, round);
            if self.round()? {
                last_move = rig.now();
            }
            let idle = rig.now() - last_move;
            if idle > STALL {
                return Err(Failure::Stalled(
                    self.streams.iter().flatten().map(|it| it.in_flight.len()).sum(),
                ));
            }
            if idle > Duration::from_millis(1) {
                // As the core does before it sleeps.
                self.ranks.iter().for_each(|rank| _ = rank.sleep_limit());
            }
            rig.pass((idle / 8).min(Duration::from_millis(5)));
        }
        Ok(())
    }

    /// Lets the ranks poll for `time`.
    pub fn idle(&mut self, rig: &mut Rig, time: Duration) -> Result<(), Failure> {
        let end = rig.now() + time;
        while rig.now() < end {
            self.ranks.iter().for_each(|rank| _ = rank.sleep_limit());
            self.round()?;
            rig.pass(Duration::from_millis(2));
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.streams
            .iter()
            .flatten()
            .all(|stream| stream.messages.is_empty() && stream.in_flight.is_empty())
    }

    /// Gives each rank a turn, and says whether anything moved.
    pub fn round(&mut self) -> Result<bool, Failure> {
        let mut has_moved = false;
        for rank in 0..self.ranks.len() {
            if self.is_distracted && self.dice.below(4) == 0 {
                continue;
            }
            for to in 0..self.ranks.len() {
                for _ in 0..=self.dice.below(6) {
                    has_moved |= self.send(rank, to)?;
                }
            }
            for _ in 0..=self.dice.below(4 * self.ranks.len()) {
                if self.receive(rank)?.is_none() {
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
        let limit = btl.fragment_limit(peer).min(self.reach[from][to].unwrap().max_fragment);
        assert!(limit >= MIN_FRAGMENT);
        let len = limit.min(*left);
        let Some(room) = btl.reserve(peer, len)? else { return Ok(false) };
        assert_eq!(room.len(), len);
        room.iter_mut()
            .zip(contents(from, to, stream.sent, len))
            .for_each(|(byte, value)| *byte = value);
        btl.commit(peer)?;
        *left -= len;
        stream.messages.pop_front_if(|left| *left == 0);
        stream.in_flight.push_back(len);
        stream.sent += 1;
        Ok(true)
    }

    /// Takes a fragment, checks that it is the next of its stream, and gives its sender.
    pub fn receive(&mut self, to: usize) -> Result<Option<usize>, Failure> {
        let Some(fragment) = self.ranks[to].peek()? else { return Ok(None) };
        let from = fragment.from.index();
        let stream = &mut self.streams[from][to];
        let serial = stream.sent - stream.in_flight.len();
        let len = stream.in_flight.pop_front().expect("nothing arrives that was not sent");
        let is_right = fragment.bytes.iter().copied().eq(contents(from, to, serial, len));
        assert!(is_right, "fragment {serial} from rank {from} to rank {to} is wrong");
        self.ranks[to].release()?;
        Ok(Some(from))
    }
}

/// Opens one rank of a job, with its part of its node's `shares`.
pub fn open(
    rig: &Rig,
    nodes: &[u16],
    rank: usize,
    config: &Config,
    shares: Range<u8>,
) -> Fabric<View> {
    let node = nodes[rank];
    let count = |ranks: &[u16]| ranks.iter().filter(|&&other| other == node).count() as u8;
    let each = (shares.len() as u8 / count(nodes)).min(RANK_SHARES);
    let first = shares.start + each * count(&nodes[..rank]);
    let lease = Lease::new(first..first + each, &Board::default()).unwrap();
    let nodes: Vec<_> = nodes.iter().copied().map(NodeId).collect();
    let (plan, job) =
        (rig.owners[usize::from(node)].plan(), Placement { rank: rank as u32, nodes: &nodes });
    Fabric::open(
        View::new(rig.cluster.soc(node.into()), rig.is_coherent),
        plan,
        &lease,
        job,
        config.clone(),
    )
    .unwrap()
}

/// `each` ranks on each of the first `nodes` nodes.
pub fn spread(nodes: u16, each: usize) -> Vec<u16> {
    (0..nodes).flat_map(|node| [node].repeat(each)).collect()
}
