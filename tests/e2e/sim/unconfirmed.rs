//! Jobs under `--sim-behaviour`: hardware that takes the worse side of an unconfirmed behaviour.

use super::sandbox_with;

const TRANSPORTS: [&str; 3] = ["hlink", "srio", "hlink,srio"];

#[test]
fn messages_between_dma_buffers_are_right_where_writes_are_reordered() {
    let sandbox = sandbox_with(&["dma_buffers"]);
    for btls in TRANSPORTS {
        let options = format!("--sim-behaviour reordered-writes --mca btl self,{btls}");
        let job = sandbox.run(format!("mpirun --sim evm-pair {options} -np 2 ./dma_buffers"));
        assert_eq!(job.succeeds().quietly().sorted_lines(), ["checked"; 2]);
    }
}

#[test]
fn a_put_falls_back_to_fragments_on_a_forwarded_route_that_reorders() {
    let sandbox = sandbox_with(&["dma_buffers", "one_sided"]);
    let options = "--sim-behaviour reordered-writes --mca btl self,srio -host c1n1,c1n3 -np 2";
    for program in ["dma_buffers", "one_sided fenced allocated"] {
        let job = format!("mpirun --sim cartridge {options} ./{program}");
        sandbox.run(job).succeeds().prints("checked").quietly();
    }
}

#[test]
fn puts_into_windows_are_right_where_writes_are_reordered() {
    let sandbox = sandbox_with(&["one_sided"]);
    for btls in TRANSPORTS {
        let options = format!("--sim-behaviour reordered-writes --mca btl self,{btls}");
        let job = format!("mpirun --sim evm-pair {options} -np 2 ./one_sided fenced allocated");
        sandbox.run(job).succeeds().prints("checked").quietly();
    }
}

#[test]
fn jobs_are_right_where_edma_does_not_reach_a_window() {
    let sandbox = sandbox_with(&["dma_buffers", "one_sided"]);
    let options = "--sim-behaviour no-edma-to-port-0 --mca btl self,hlink -np 2";
    for place in ["evm-pair", "cartridge -host c1n1,c1n3"] {
        for program in ["dma_buffers", "one_sided fenced allocated"] {
            let job = format!("mpirun --sim {place} {options} ./{program}");
            sandbox.run(job).succeeds().prints("checked").quietly();
        }
    }
}

#[test]
fn a_kept_cluster_has_the_behaviours_that_it_was_made_with() {
    let sandbox = sandbox_with(&[]);
    let show = |options| sandbox.run(format!("k2mpi provision --show --sim-state state {options}"));
    show("--sim evm-pair --sim-behaviour reordered-writes").succeeds();
    show("--sim-behaviour reordered-writes").succeeds();
    show("--sim-behaviour whole-packets").fails_with("was made without it");
}
