//! The rings, on hardware that fails the self-tests.

use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, Peer};
use k2mpi_conformance::Rng;
use k2mpi_fabric::Config;
use k2mpi_model::{Behaviour, Generation, InjectedFault};

use crate::job::{hlink, pooled, spread, srio};
use crate::rig::Rig;

pub fn rig_with(topology: &str, behaviour: Behaviour, seed: u64) -> Rig {
    let generation =
        [Generation::Sdk, Generation::M800, Generation::Mainline][seed as usize / 3 % 3];
    let (behaviours, usual) =
        ([behaviour].into_iter().collect(), k2mpi_model::Config::stepped(seed));
    Rig::with(topology, k2mpi_model::Config { behaviours, generation, ..usual })
}

#[test]
fn own_and_pooled_rings_work_where_writes_are_reordered_and_lost() {
    let faults = [InjectedFault::EdmaBusError, InjectedFault::LsuTimeout];
    for (seed, config) in (0..9).zip([hlink(), pooled(1), Config::default()].into_iter().cycle()) {
        println!("seed {seed}");
        let (mut rig, mut rng) =
            (rig_with("cartridge", Behaviour::ReorderedWrites, seed), Rng::new(seed));
        let mut job = rig.job(&spread(3, 1), &config);
        for pause in 0..6 {
            job.post_all_pairs(8, 40_000);
            rig.cluster.inject(rng.below(3), faults[rng.below(2)]).unwrap();
            job.run_with(&mut rig, |rig, _| rig.pass(Duration::from_micros(500))).unwrap();
            job.idle(&mut rig, Duration::from_millis(10 * pause)).unwrap();
        }
    }
}

#[test]
fn a_duplicate_never_overwrites_a_fragment_that_is_being_read() {
    const BYTES: usize = 500;
    for seed in 0..3 {
        let mut rig = rig_with("evm-pair", Behaviour::ReorderedWrites, seed);
        let mut job = rig.job(&[0, 1], &Config { ring_bytes: 2048, ..srio() });
        let [sender, receiver] = &mut job.ranks[..] else { unreachable!() };
        let (mut sent, mut received) = (0_u8, 0_u8);
        for round in 0.. {
            assert!(round < 1_000_000, "only {received} have arrived");
            if round % 50 == 0 {
                // The sender takes this for a loss, and retransmits what the receiver already has.
                let status = rig.owners[0].status();
                status.count_lsu_failure(1);
            }
            sender.sleep_limit();
            assert!(sender.peek(&mut ()).unwrap().is_none());
            while let Some(room) = sender.reserve(Peer(1), BYTES).unwrap() {
                room.fill(sent);
                sender.commit(Peer(1)).unwrap();
                sent = sent.wrapping_add(1);
            }
            receiver.sleep_limit();
            let Some(fragment) = receiver.peek(&mut ()).unwrap() else {
                rig.pass(Duration::from_millis(1));
                continue;
            };
            let bytes = std::ptr::from_ref(fragment.bytes);
            rig.pass(Duration::from_millis(2));
            // SAFETY: the fragment is valid until it is released.
            assert_eq!(unsafe { bytes.cast::<[u8; BYTES]>().read_volatile() }, [received; BYTES]);
            receiver.release().unwrap();
            received += 1;
            if received == 200 {
                break;
            }
        }
    }
}

#[test]
fn the_cpu_takes_over_a_window_that_edma_does_not_reach() {
    let mut rig = rig_with("cartridge", Behaviour::NoEdmaToPort0, 0);
    let mut job = rig.job(&spread(4, 1), &hlink());
    let mut errors = [0; 2];
    for count in &mut errors {
        job.post_all_pairs(4, 100_000);
        job.run(&mut rig).unwrap();
        job.idle(&mut rig, Duration::from_millis(20)).unwrap();
        *count = rig.owners.iter().map(|owner| owner.status().dma_errors()).sum();
    }
    assert!(errors[0] > 0 && errors[1] == errors[0], "{errors:?}");
}
