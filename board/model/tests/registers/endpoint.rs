//! An endpoint, with ID 9, that is cabled to port 0 of each of two nodes.

use k2mpi_bus::Bus;
use k2mpi_model::{Cluster, LinkKind, Streams, Wiring};

use crate::rig::{ARENA, Chip, NREAD, NWRITE_R, SRIO, assert_fault, pattern, stepped};

const TO_ENDPOINT: u32 = 9 << 16;
const BUFFERS: u32 = 0x1_0000;
const RECORDS: u32 = 0x2_0000;

fn start() -> (Cluster, Chip) {
    let mut wiring = Wiring::default();
    let (nodes, endpoint) = ([wiring.node("n0"), wiring.node("n1")], wiring.endpoint("fpga", 9, 2));
    (0..2).for_each(|n| wiring.link(LinkKind::Srio, (nodes[usize::from(n)], 0), (endpoint, n)));
    let cluster = stepped(&wiring, 1);
    let [chip, _] = [0, 1].map(|node| {
        let chip = Chip(cluster.soc(node));
        chip.start_srio(node as u32);
        chip.await_bits(SRIO + 0xB158, 2, 2);
        chip
    });
    (cluster, chip)
}

fn write(chip: &Chip, address: u32, words: &[u32]) -> u32 {
    chip.store(0, &Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes())));
    chip.command(0, [address, ARENA, 4 * words.len() as u32, TO_ENDPOINT, NWRITE_R])
}

fn words(chip: &Chip, offset: u32, count: usize) -> Vec<u32> {
    chip.load(offset, 4 * count).as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)).collect()
}

fn current_session(chip: &Chip) -> u32 {
    assert_eq!(chip.command(0, [8, ARENA, 4, TO_ENDPOINT, NREAD]), 0);
    words(chip, 0, 1)[0]
}

#[test]
fn it_serves_its_own_id_and_forwards_nothing() {
    let (cluster, chip) = start();
    chip.store(0x100, &pattern(512));
    assert_eq!(chip.command(0, [0x1000, ARENA + 0x100, 512, TO_ENDPOINT, 0x60]), 0);
    assert_eq!(chip.command(0, [0x1000, ARENA + 0x400, 512, TO_ENDPOINT, NREAD]), 0);
    assert_eq!(chip.load(0x400, 512), pattern(512));
    assert_eq!(chip.command(0, [0, 0, 0, TO_ENDPOINT, 0xFFFF_00A0]), 0, "it takes any doorbell");
    assert_eq!(write(&chip, 1 << 20, &[0]), 3, "an error response");
    assert_eq!(chip.command(0, [ARENA, ARENA, 4, 1 << 16, NREAD]), 1, "n1 is not reached");

    assert_eq!(chip.maintain(0xFF << 16, 0, 0x60, None), Some(0x0009_0009));
    chip.maintain(TO_ENDPOINT, 0, 0x60, Some(1));
    assert_fault(&cluster, "n0", &["fpga", "read-only"]);
}

#[test]
fn a_channel_fills_only_what_it_has_credit_for_and_stops_late() {
    let (cluster, chip) = start();
    let streams = Streams { nodes: vec![0], ..Streams::default() };
    let run = || (0..20).for_each(|_| _ = cluster.run_endpoints(&streams).unwrap());
    let set_up = [5, 0x61 << 16, ARENA + BUFFERS, 512, 2, ARENA + RECORDS, 0, 0];
    assert_eq!((write(&chip, 0x10, &set_up), write(&chip, 0x30, &[6, 2])), (0, 0));
    run();
    assert_eq!(words(&chip, BUFFERS, 2), [0, 0], "that credit was another session's");

    write(&chip, 0x30, &[5, 1]);
    run();
    assert_eq!(words(&chip, BUFFERS + 504, 4), [126, 127, 0, 0]);
    assert_eq!(words(&chip, RECORDS, 6), [0, 512, 0, !0, !512, !0]);
    assert_eq!(chip.get(SRIO + 0x1B0), 2, "the doorbell has set latch 1 of register 3");

    write(&chip, 0x30, &[5, 2]);
    write(&chip, 0x38, &[5, 0]);
    run();
    assert_eq!((current_session(&chip), words(&chip, BUFFERS + 512, 1)[0]), (5, 128));
    chip.0.delay(std::time::Duration::from_millis(3));
    assert_eq!(current_session(&chip), 0);
}

#[test]
fn a_file_is_sent_only_by_the_job_that_has_it() {
    let (cluster, chip) = start();
    let (mut owner, other) = (Streams::default(), Streams { nodes: vec![0], ..Streams::default() });
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &[7; 1024]).unwrap();
    owner.files.insert((0, 0), file);
    assert_eq!(cluster.claim_streams(&owner), Ok(()));
    assert_eq!(cluster.claim_streams(&owner), Err((0, 0)));
    let run = |streams| (0..20).for_each(|_| _ = cluster.run_endpoints(streams).unwrap());
    write(&chip, 0x10, &[5, 0x61 << 16, ARENA + BUFFERS, 512, 2, ARENA + RECORDS, 0, 0]);
    write(&chip, 0x30, &[5, 1]);
    run(&other);
    run(&owner);
    assert_eq!(chip.load(BUFFERS, 512), [7; 512]);

    cluster.release_streams();
    write(&chip, 0x30, &[5, 2]);
    run(&other);
    assert_eq!((current_session(&chip), words(&chip, BUFFERS + 512, 1)[0]), (0, 0));
}
