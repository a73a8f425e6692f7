//! Runs a closure as each rank of a job.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Loopback, MIN_FRAGMENT, MatchHeader,
    Rdma, RemoteKey, Sink, StridedBuffer,
};
use k2mpi_core::{
    Buffer, Comm, Config, Identity, Mpi, NodeMemory, Peer, ProgressThread, Result, Runtime,
    ThreadLevel,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::progress_thread::Progress;

/// The eager limit of the test BTL.
pub const EAGER_LIMIT: usize = 1000;

/// Fragments that a rank's inbox holds.
const DEPTH: usize = 4;

/// How to run a job. Consecutive ranks share a node, and each two nodes are a module.
#[derive(Clone)]
pub struct Job {
    pub ranks: u32,
    pub ranks_per_node: u32,
    pub config: Config,
    pub threads: ThreadLevel,
    /// Two ranks that the BTL does not connect.
    pub apart: Option<[u32; 2]>,
    /// Whether the BTL puts long messages by RDMA.
    pub direct: bool,
    /// How much faster than real time the ranks' clocks run.
    pub clock_speed: u32,
    /// How long a rank may make no progress before its progress thread does, if it has one.
    pub progress_delay: Option<Duration>,
}

/// Runs `program` on the world communicator of each of `ranks`.
pub fn run(ranks: u32, program: impl Fn(Comm) + Sync) {
    Job::of(ranks).run(program);
}

/// A buffer to send from. The test must keep `items` until the send has completed.
pub fn out<T: IntoBytes + Immutable + ?Sized>(items: &T) -> Buffer {
    let bytes = items.as_bytes();
    // SAFETY: see above; sends only read.
    unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) }
}

/// A buffer to receive into. The test must leave `items` alone until the receive has completed.
pub fn into<T: IntoBytes + FromBytes + ?Sized>(items: &mut T) -> Buffer {
    let bytes = items.as_mut_bytes();
    // SAFETY: see above.
    unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + seed) % 251) as u8).collect()
}

impl Job {
    pub fn of(ranks: u32) -> Self {
        Self {
            ranks,
            ranks_per_node: 2,
            config: Config::default(),
            threads: ThreadLevel::Single,
            apart: None,
            direct: false,
            clock_speed: 1,
            progress_delay: None,
        }
    }

    pub fn run(&self, program: impl Fn(Comm) + Sync) {
        self.run_with_wires(|world, _| {
            program(world.clone());
            world.mpi().finalize().unwrap();
        });
    }

    /// Lets the program tamper with the transport, and leaves finalisation to it.
    pub fn run_with_wires(&self, program: impl Fn(Comm, &Wires) + Sync) {
        let ranks = self.ranks as usize;
        let wires = Arc::new(Wires {
            inboxes: (0..ranks).map(|_| Mutex::default()).collect(),
            sent: (0..ranks).map(|_| AtomicUsize::new(0)).collect(),
            ranks_per_node: self.ranks_per_node,
            clock_speed: self.clock_speed,
            ..Wires::default()
        });
        thread::scope(|scope| {
            for rank in 0..self.ranks {
                let (wires, program) = (&wires, &program);
                scope.spawn(move || {
                    let _alarm = BreakOnPanic(wires);
                    program(self.start(rank, wires).world(), wires);
                });
            }
        });
        assert_eq!(*wires.warnings.lock().unwrap(), [""; 0]);
    }

    fn start(&self, rank: u32, wires: &Arc<Wires>) -> Mpi {
        let (me, apart, direct) = (Peer(rank), self.apart, self.direct);
        let (outgoing, shown) = Default::default();
        let wire = Wire { me, apart, direct, wires: wires.clone(), outgoing, shown };
        let progress = self.progress_delay.map(Progress::new);
        let runtime = Box::new(Thread { rank, wires: wires.clone(), progress });
        let btls: Vec<Box<dyn Btl>> = vec![Box::new(wire), Box::new(Loopback::new(me))];
        // SAFETY: a test that starts threads of its own asks for the highest level.
        unsafe { Mpi::start(runtime, btls, self.config.clone(), self.threads) }.unwrap()
    }
}

type LinkResult<T> = std::result::Result<T, LinkError>;
type Inbox = VecDeque<(Peer, Vec<u8>)>;

/// What the ranks of a job share.
#[derive(Default)]
pub struct Wires {
    inboxes: Vec<Mutex<Inbox>>,
    ranks_per_node: u32,
    blobs: Mutex<BTreeMap<u32, Vec<u8>>>,
    published: Condvar,
    finalizing: AtomicUsize,
    pub bytes_put: AtomicUsize,
    /// The fragments that each rank has sent.
    pub sent: Vec<AtomicUsize>,
    /// While set, the fast path for receives always finds an empty message.
    pub flooded: AtomicBool,
    broken: AtomicBool,
    /// Each rank that has lost a peer, with that peer and whether it has been told.
    severed: Mutex<Vec<(Peer, Peer, bool)>>,
    /// They fail the test, unless it takes them.
    pub warnings: Mutex<Vec<String>>,
    clock_speed: u32,
    pub memories: Mutex<Vec<Memory>>,
    started: OnceLock<Instant>,
}

impl Wires {
    fn node_of(&self, rank: u32) -> u32 {
        rank / self.ranks_per_node
    }

    /// Makes every rank's transport fail.
    pub fn cut(&self) {
        self.broken.store(true, Ordering::SeqCst);
    }

    /// Makes two ranks lose each other, and what is on its way between them.
    pub fn sever(&self, a: u32, b: u32) {
        self.severed.lock().unwrap().extend([(Peer(a), Peer(b), false), (Peer(b), Peer(a), false)]);
    }

    pub fn inject(&self, from: Peer, to: Peer, fragment: Vec<u8>) {
        self.sent[from.index()].fetch_add(1, Ordering::SeqCst);
        self.inboxes[to.index()].lock().unwrap().push_back((from, fragment));
    }
}

/// Keeps the other ranks from waiting for one that has failed its test.
struct BreakOnPanic<'a>(&'a Wires);

impl Drop for BreakOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.cut();
        }
    }
}

struct Wire {
    me: Peer,
    apart: Option<[u32; 2]>,
    direct: bool,
    wires: Arc<Wires>,
    outgoing: Vec<u8>,
    shown: Vec<u8>,
}

impl Btl for Wire {
    fn name(&self) -> &'static str {
        "wire"
    }

    fn address(&self) -> Vec<u8> {
        vec![self.me.0 as u8]
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        let (me, other) = (self.me.0, u32::from(address[0]));
        (self.apart != Some([me.min(other), me.max(other)])).then_some(BtlAttr {
            name: self.name(),
            latency: Duration::from_micros(
                if self.wires.node_of(me) == self.wires.node_of(other) { 1 } else { 2 },
            ),
            bandwidth: 1,
            max_fragment: MIN_FRAGMENT,
            eager_limit: EAGER_LIMIT,
            ..BtlAttr::default()
        })
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> LinkResult<()> {
        Ok(())
    }

    fn reserve(&mut self, to: Peer, len: usize) -> LinkResult<Option<&mut [u8]>> {
        assert!((1..=MIN_FRAGMENT).contains(&len));
        self.outgoing = vec![0xEE; len];
        let inbox = self.wires.inboxes[to.index()].lock().unwrap();
        let mine = inbox.iter().filter(|(from, _)| *from == self.me).count();
        Ok((mine < DEPTH).then_some(&mut self.outgoing))
    }

    fn commit(&mut self, to: Peer) -> LinkResult<()> {
        self.wires.inject(self.me, to, std::mem::take(&mut self.outgoing));
        Ok(())
    }

    fn peek(&mut self, _: &mut dyn Sink) -> LinkResult<Option<Fragment<'_>>> {
        if self.wires.broken.load(Ordering::SeqCst) {
            return Err(LinkError::new("the wire is cut"));
        }
        for (_, peer, is_told) in
            self.wires.severed.lock().unwrap().iter_mut().filter(|it| it.0 == self.me)
        {
            self.wires.inboxes[self.me.index()].lock().unwrap().retain(|(from, _)| from != peer);
            if !std::mem::replace(is_told, true) {
                return Err(LinkError::lost(*peer, format!("rank {} is cut off", peer.0)));
            }
        }
        let front = self.wires.inboxes[self.me.index()].lock().unwrap().front().cloned();
        Ok(front.map(|(from, bytes)| {
            self.shown = bytes;
            Fragment { from, bytes: &self.shown }
        }))
    }

    fn release(&mut self) -> LinkResult<()> {
        self.wires.inboxes[self.me.index()].lock().unwrap().pop_front();
        Ok(())
    }
}

impl FastPath for Wire {
    fn try_receive(&mut self, _: Peer, _: &MatchHeader, _: &mut [u8], _: u32) -> Option<usize> {
        self.wires.flooded.load(Ordering::SeqCst).then_some(0)
    }
}

impl Capabilities for Wire {
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.direct.then_some(self)
    }

    /// Nobody sleeps for long, so there is nothing to do.
    fn wake(&mut self, peer: Peer) -> bool {
        peer != self.me && self.wires.node_of(peer.0) == self.wires.node_of(self.me.0)
    }

    fn sleep_limit(&mut self) -> Option<Duration> {
        Some(Duration::from_micros(50))
    }
}

impl Rdma for Wire {
    fn can_put(&mut self, _: Peer, source: StridedBuffer) -> bool {
        source.len * source.count > EAGER_LIMIT
    }

    unsafe fn expose(&mut self, _: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        let words =
            [target.start.expose_provenance(), target.len, target.count, target.stride as usize];
        Some(zerocopy::transmute!(words.map(|word| word as u64)))
    }

    unsafe fn put(
        &mut self,
        _: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> LinkResult<usize> {
        let words: [u64; 4] = zerocopy::transmute!(*target);
        let [start, len, count, stride] = words.map(|word| word as usize);
        let start = std::ptr::with_exposed_provenance_mut(start);
        let target = StridedBuffer { start, len, count, stride: stride as isize };
        let byte = |it: StridedBuffer, at: usize| {
            it.start.wrapping_offset((at / it.len) as isize * it.stride).wrapping_add(at % it.len)
        };
        let taken = (source.len * source.count - offset).min(700);
        for at in offset..offset + taken {
            // SAFETY: both ranks have lent their buffers until the FIN_ACK.
            unsafe { byte(target, at).write(byte(source, at).read()) };
        }
        self.wires.bytes_put.fetch_add(taken, Ordering::SeqCst);
        Ok(taken)
    }

    fn unexpose(&mut self, _: Peer, _: StridedBuffer) {}
}

#[repr(align(128))]
struct Line {
    _bytes: [AtomicU8; 128],
}

#[derive(Clone)]
pub struct Memory {
    lines: Arc<[Line]>,
    index: u32,
}

// SAFETY: it keeps its lines, which are aligned.
unsafe impl NodeMemory for Memory {
    fn start(&self) -> NonNull<u8> {
        NonNull::from(&*self.lines).cast()
    }

    fn name(&self) -> [u32; 2] {
        [self.index, 0]
    }
}

struct Thread {
    rank: u32,
    wires: Arc<Wires>,
    progress: Option<Progress>,
}

impl Runtime for Thread {
    fn identity(&self) -> Identity {
        let (rank, size) = (self.rank, self.wires.inboxes.len() as u32);
        let node = self.wires.node_of(rank);
        Identity { rank, size, program: 0, node: format!("node{node}"), module: node / 2 }
    }

    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>> {
        let Wires { blobs, published, inboxes, .. } = &*self.wires;
        blobs.lock().unwrap().insert(self.rank, blob.to_vec());
        published.notify_all();
        let all = published.wait_while(blobs.lock().unwrap(), |it| it.len() < inboxes.len());
        Ok(all.unwrap().values().cloned().collect())
    }

    fn begin_finalize(&self) -> Result<()> {
        self.wires.finalizing.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn all_finalizing(&self) -> Result<bool> {
        Ok(self.wires.finalizing.load(Ordering::SeqCst) == self.wires.inboxes.len())
    }

    fn now(&self) -> Duration {
        self.wires.started.get_or_init(Instant::now).elapsed() * self.wires.clock_speed
    }

    fn is_oversubscribed(&self) -> bool {
        true
    }

    fn spin_time(&self) -> Duration {
        Duration::from_micros(100)
    }

    fn yield_now(&self) {
        thread::yield_now();
    }

    fn sleep(&self, _: u32, limit: Duration) {
        thread::sleep(limit.min(Duration::from_millis(1)));
    }

    fn create_memory(&self, len: usize) -> Result<Box<dyn NodeMemory>> {
        let mut memories = self.wires.memories.lock().unwrap();
        let lines = (0..len.div_ceil(128))
            .map(|_| Line { _bytes: [const { AtomicU8::new(0) }; 128] })
            .collect();
        let memory = Memory { lines, index: memories.len() as u32 };
        memories.push(memory.clone());
        Ok(Box::new(memory))
    }

    fn open_memory(&self, [index, _]: [u32; 2]) -> Result<Box<dyn NodeMemory>> {
        Ok(Box::new(self.wires.memories.lock().unwrap()[index as usize].clone()))
    }

    fn progress_thread(&self) -> Option<&dyn ProgressThread> {
        self.progress.as_ref().map(|thread| thread as _)
    }

    fn warn(&self, message: &str) {
        self.wires.warnings.lock().unwrap().push(message.to_owned());
    }

    fn abort(&self, code: i32, cause: &str) -> ! {
        panic!("aborted with {code}: {cause}");
    }
}
