//! Rank 0 of two. Its sends to rank 1 are dropped, and the fuzzer supplies rank 1's fragments.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Loopback, MIN_FRAGMENT, Peer, Sink,
};
use k2mpi_core::{Config, Identity, Mpi, Runtime, ThreadLevel};

static INJECTED: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

/// The rank, with its PML reset.
pub fn start() -> Mpi {
    static RANK: LazyLock<Mpi> = LazyLock::new(|| {
        // SAFETY: there is one thread.
        unsafe { Mpi::start(Box::new(FuzzRuntime), btls(), Config::default(), ThreadLevel::Single) }
            .unwrap()
    });
    INJECTED.lock().unwrap().clear();
    RANK.renew_engine(btls());
    *RANK
}

/// Queues a fragment as if rank 1 had sent it.
pub fn inject(fragment: Vec<u8>) {
    INJECTED.lock().unwrap().push_back(fragment);
}

/// One BTL serves both ranks, since both have the same modex blob.
fn btls() -> Vec<Box<dyn Btl>> {
    vec![Box::new(FuzzBtl { own: Loopback::new(Peer(0)), fragment: Vec::new(), is_own: false })]
}

struct FuzzBtl {
    own: Loopback,
    fragment: Vec<u8>,
    is_own: bool,
}

impl FastPath for FuzzBtl {}
impl Capabilities for FuzzBtl {}

impl Btl for FuzzBtl {
    fn name(&self) -> &'static str {
        "fuzz"
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn query(&self, _: &[u8]) -> Option<BtlAttr> {
        Some(BtlAttr { max_fragment: MIN_FRAGMENT, eager_limit: 600, ..BtlAttr::default() })
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        if to == Peer(0) {
            return self.own.reserve(to, len);
        }
        self.fragment = vec![0; len];
        Ok(Some(&mut self.fragment))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        if to == Peer(0) { self.own.commit(to) } else { Ok(()) }
    }

    /// Half of the payload goes to the sink, if that has room for all of it.
    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        if let Some(fragment) = INJECTED.lock().unwrap().front_mut()
            && let Some((&header, payload)) = fragment.split_first_chunk()
            && let Some(room) = sink.buffer(Peer(1), &header).filter(|it| it.len() >= payload.len())
        {
            let half = payload.len() / 2;
            room[..half].copy_from_slice(&payload[..half]);
            sink.advance(Peer(1), &header, half);
            fragment.drain(header.len()..header.len() + half);
        }
        let injected = INJECTED.lock().unwrap().pop_front();
        self.is_own = injected.is_none();
        let Some(fragment) = injected else { return self.own.peek(sink) };
        self.fragment = fragment;
        Ok(Some(Fragment { from: Peer(1), bytes: &self.fragment }))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        if self.is_own { self.own.release() } else { Ok(()) }
    }
}

struct FuzzRuntime;

impl Runtime for FuzzRuntime {
    fn identity(&self) -> Identity {
        Identity { rank: 0, size: 2, program: 0, node: String::new(), module: 0 }
    }

    fn modex(&self, blob: &[u8]) -> k2mpi_core::Result<Vec<Vec<u8>>> {
        Ok(vec![blob.to_vec(); 2])
    }

    fn begin_finalize(&self) -> k2mpi_core::Result<()> {
        Ok(())
    }

    fn all_finalizing(&self) -> k2mpi_core::Result<bool> {
        Ok(true)
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn spin_time(&self) -> Duration {
        Duration::MAX
    }

    fn sleep(&self, _: u32, _: Duration) {}
    fn warn(&self, _: &str) {}

    fn abort(&self, _: i32, cause: &str) -> ! {
        panic!("{cause}")
    }
}
