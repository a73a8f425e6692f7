//! The evidence of delivery on forwarded SRIO routes.

use std::time::Duration;

use k2mpi_btl::{Peer, Rdma};
use k2mpi_conformance::Rng;
use k2mpi_model::{Cables, LinkKind};

use crate::job::{srio, start};
use crate::outages::{cuts, silent_rig};
use crate::rdma::{Buffer, GAP, PLAIN, Pattern, poll_all, put};
use crate::transfers::{Transfer, run};

const MIB: usize = 1 << 20;

/// The bytes that have left the first node by SRIO.
fn sent(rig: &crate::rig::Rig) -> usize {
    let links = rig.cluster.report().links.into_iter();
    let own = links.filter(|link| link.from == "c1n1" && link.kind == LinkKind::Srio);
    own.map(|link| link.write_bytes as usize).sum()
}

#[test]
fn neither_cpu_reads_the_data() {
    let (mut rig, mut job) = start("cartridge", 0, &[0, 2], &srio());
    let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], 3 * MIB, PLAIN, 9));
    source.memory.fill(1);
    // SAFETY: the buffers are never freed.
    let key = unsafe { job.ranks[1].expose(Peer(0), target.blocks) }.unwrap();
    // SAFETY: as above.
    while unsafe { job.ranks[0].put(Peer(1), source.blocks, &key, 0) } == Ok(0) {
        // A checksum would fail, and the bytes would be sent again.
        let changed = (1000..3 * MIB - 1000).step_by(4096);
        changed.for_each(|at| target.memory[at | 4] = 2);
        poll_all(&mut job, &mut rig, 1);
    }
    assert!(sent(&rig) < 3 * MIB + 2000);
}

#[test]
fn a_silent_loss_of_any_one_write_is_found() {
    for seed in 0..24 {
        let (mut rig, mut rng) = (silent_rig(seed), Rng::new(seed));
        let mut job = rig.job(&[0, 2], &srio());
        rig.owners.clear();
        put(&mut job, &mut rig, 20_000, [PLAIN; 2], |_, _| ());
        let pattern = [PLAIN, Pattern { len: 5000, stride: 5001 }][seed as usize % 2];
        let source = Buffer::new(&mut job.ranks[0], 200_000, PLAIN, 1);
        let target = Buffer::new(&mut job.ranks[1], 200_000, pattern, rng.below(256));
        // The first bytes, the last, or any.
        let after = [60, 199_900, rng.below(200_000), rng.below(200_000)][seed as usize / 2 % 4];
        for via in ["c1n2", "c1n4"] {
            let link = Cables::between(LinkKind::Srio, "c1n1", via);
            rig.cluster.cut_cables(link, after as u64, Some(Duration::from_micros(1))).unwrap();
        }
        let mut transfers = [Transfer::begin(&mut job, [0, 1], source, target)];
        run(&mut job, &mut rig, &mut transfers, |_, _| ());
        assert_eq!(cuts(&rig), 1, "seed {seed}");
    }
}

#[test]
fn data_that_holds_the_mark_arrives_and_a_window_is_never_marked() {
    let (mut rig, mut job) = start("cartridge", 0, &[0, 2], &srio());
    let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
    for is_window in [false, true] {
        source.memory.fill(1);
        target.memory.fill(GAP);
        let (receiver, mut mark) = (&mut job.ranks[1], None);
        // SAFETY: the buffers are never freed.
        let key = unsafe {
            match is_window {
                true => receiver.expose_in_window(Peer(0), target.blocks),
                false => receiver.expose(Peer(0), target.blocks),
            }
        };
        // SAFETY: as above.
        while unsafe { job.ranks[0].put(Peer(1), source.blocks, &key.unwrap(), 0) } == Ok(0) {
            poll_all(&mut job, &mut rig, 1);
            let is_mark = |word: &&[u8]| word.iter().any(|byte| ![1, GAP].contains(byte));
            let mut words = target.memory[MIB - 512..].chunks(4);
            if let (None, Some(word)) = (&mark, words.find(is_mark)) {
                mark = Some(word.to_vec());
                source.memory[MIB - 512..].copy_from_slice(&word.repeat(128));
            }
        }
        job.ranks[1].unexpose(Peer(0), target.blocks);
        assert!(source.memory == target.memory && mark.is_some() != is_window);
    }
}
