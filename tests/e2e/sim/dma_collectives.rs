//! Collectives between DMA buffers, in which no A15 copies the data.

use super::sandbox_with;

const MIB: u64 = 1 << 20;

/// Runs each call on a vector of `bytes`. DMA must move every byte that has to reach a buffer.
/// Fragments, which then carry only the handshakes, may have 0.1% as many, or 0.2% in a reduction.
fn check_calls(job: &str, ranks: u64, bytes: u64) {
    // The vectors that each call must move, in all.
    let calls = [
        ("bcast", ranks - 1),
        ("allgather", ranks),
        ("alltoall", ranks),
        ("ialltoall_in_place", 2 * (ranks - 1)),
        ("gather", 1),
        ("scatter", 1),
        ("allreduce", 2 * (ranks - 1)),
        ("reduce_scatter", ranks - 1),
    ];
    let names = calls.map(|it| it.0).join(" ");
    let line = format!("mpirun {job} -np {ranks} ./dma_collectives {bytes} {names}");
    let sandbox = sandbox_with(&["dma_collectives"]);
    let output = sandbox.run(line);
    let output = &output.succeeds().quietly().stdout;
    assert_eq!(output.lines().count(), calls.len());
    for (line, (call, vectors)) in output.lines().zip(calls) {
        let counts = Vec::from_iter(line.split(' ').skip(1).map(|it| it.parse::<u64>().unwrap()));
        let ratio = if call.contains("reduce") { 500 } else { 1000 };
        assert!(
            counts[0] >= vectors * bytes && counts[1] * ratio < counts[0],
            "{line} of\n{output}"
        );
    }
}

#[test]
fn no_collective_copies_between_the_nodes_of_a_cartridge() {
    check_calls("--sim cartridge", 4, 16 * MIB);
}

#[test]
fn nor_between_ranks_that_share_a_node() {
    check_calls("--sim cartridge --sim-board m800", 8, 16 * MIB);
}
