//! The contract of a BTL, on those that need no K2H.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use k2mpi_btl::{Btl, Loopback, Peer};
use k2mpi_conformance::{Harness, World};
use k2mpi_linux::Doorbells;
use k2mpi_linux::sm::{Segment, Sm};
use k2mpi_linux::tcp::{Config, Tcp};

struct ThisMachine(Instant);

impl World for ThisMachine {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn pass(&mut self, time: Duration) {
        thread::sleep(time);
    }

    fn settle(&mut self) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs the suite on the jobs that `open` makes, of two to five ranks.
fn conform<B: Btl>(open: impl Fn(usize) -> Vec<B>) {
    for seed in 0..12 {
        println!("seed {seed}");
        let mut job = Harness::new(open(2 + seed as usize / 3), seed);
        k2mpi_conformance::conform(&mut job, &mut ThisMachine(Instant::now()), seed);
    }
}

#[test]
fn loopback_conforms() {
    conform(|_| vec![Loopback::new(Peer(0))]);
}

#[test]
fn sm_conforms() {
    conform(|ranks| {
        let (segment, bells) =
            (Segment::create(ranks, None).unwrap(), Doorbells::create(ranks).unwrap());
        let bells: Vec<_> = (0..ranks).map(|slot| bells.get(slot).unwrap()).collect();
        let join = |slot| {
            let segment = Segment::open(segment.as_fd().try_clone_to_owned().unwrap()).unwrap();
            // SAFETY: each slot is taken once.
            unsafe { Sm::new(segment, slot, bells.clone()) }
        };
        (0..ranks).map(join).collect()
    });
}

#[test]
fn tcp_conforms() {
    let config = Config {
        spans_machines: false,
        include: Vec::new(),
        exclude: Vec::new(),
        ports: 0..=0,
        connect_timeout: Duration::from_secs(60),
    };
    conform(|ranks| {
        let bells = Doorbells::create(ranks).unwrap();
        let open =
            |rank| Tcp::open(Peer(rank as u32), b"secret", &config, bells.get(rank).unwrap());
        (0..ranks).map(|rank| open(rank).unwrap()).collect()
    });
}
