//! DMA memory grows from each node's pool, is shared by need, and goes back when it is freed.

use std::os::unix::fs::MetadataExt;

use k2mpi_model::Generation;
use k2mpi_tests::{Outcome, Sandbox, eventually};
use nix::sys::signal::Signal;

use super::leases::{MPIRUN, kill_unnoticed, start};
use super::{kept_cluster, sandbox_with};

const SRIO: &str = "--mca btl self,sm,srio";
const PAIR: &str = "-host c1n1:1,c1n2:1";

/// Runs a job that gets all the DMA memory that it asks for. Any other would draw a warning.
#[track_caller]
fn fits(sandbox: &Sandbox, job: &str) {
    sandbox.run(job).succeeds().prints("all checked").quietly();
}

#[track_caller]
fn falls_back(outcome: Outcome, why: &str) {
    outcome.succeeds().prints("all checked").says("bytes of ordinary memory").says(why);
}

#[test]
fn every_rank_of_a_full_torus_has_256_mib_at_once() {
    fits(&sandbox_with(&["pool"]), "mpirun --sim torus-16 -np 64 ./pool take=256 exchange");
}

#[test]
fn every_source_gives_memory_that_is_sent_with_no_copy() {
    let sandbox = sandbox_with(&["pool"]);
    let steps = "./pool take=900 exchange take=7 take=1.5 exchange aligned=20 exchange window=64";
    for board in Generation::ALL {
        for btl in ["hlink", "srio"] {
            let options = format!("--sim-board {board} --mca btl self,{btl}");
            fits(&sandbox, &format!("mpirun --sim evm-pair {options} -np 2 {steps}"));
        }
    }
    sandbox
        .run("k2mpi provision --sim evm-pair --sim-board mainline --sim-state state --show")
        .succeeds();
    for node in ["c1n1", "c1n2"] {
        let includes = "#include \"k2mpi-reserved.dtsi\"\n#include \"k2mpi-pool-reserved.dtsi\"\n";
        sandbox.write(&format!("state/root-{node}/boot/board.dts"), includes);
    }
    sandbox.run("k2mpi reboot --sim-state state").succeeds();
    fits(&sandbox, &format!("mpirun --sim evm-pair --sim-state state -np 2 {steps}"));
}

#[test]
fn ranks_of_one_node_and_of_two_put_into_large_windows() {
    let sandbox = sandbox_with(&["pool"]);
    for btls in ["srio", "hlink"] {
        let options = format!("--sim evm-pair --mca btl self,sm,{btls} -host c1n1:2,c1n2:2");
        fits(&sandbox, &format!("mpirun {options} ./pool window=500 window=500 window=10"));
    }
}

#[test]
fn what_one_rank_frees_another_gets_even_if_it_is_idle() {
    let sandbox = sandbox_with(&["pool"]);
    let steps =
        "0:take=1000 0:free 1:take=1000 1:free 0:take=60 0:free 1:take=1024 1:free 0:take=60";
    fits(&sandbox, &format!("mpirun --sim evm-pair -host c1n1:2,c1n2:1 ./pool {steps}"));
}

#[test]
fn running_out_says_what_is_free_who_has_the_rest_and_what_to_set() {
    let sandbox = sandbox_with(&["pool"]);
    let (first, process) = start(&sandbox, &format!("{PAIR} ./pool 0:take=600 0:wait=go 0:free"));
    let second = format!("{MPIRUN} -host c1n1:2,c1n2:1 ./pool 0:take=100 1:take=200 0:take=500");
    let why = format!(
        "Of its node's pool of 1024 MiB, 124 MiB is free; this rank has 100 MiB; process {process} on \
         c1n1 has 600 MiB; this job's other ranks have 200 MiB. For a larger pool, raise the size \
         in k2mpi-pool-ti.dtsi"
    );
    falls_back(sandbox.run(&second), &why);
    sandbox.write("go", "");
    first.finish().succeeds();
    fits(&sandbox, &second);
}

#[test]
fn parameters_cap_a_rank_and_a_node() {
    let sandbox = sandbox_with(&["pool"]);
    let job = |options, steps| format!("mpirun --sim evm-pair -np 2 {options} ./pool {steps}");
    let rank_cap = "--mca mpi_dma_pool_limit 100m";
    fits(&sandbox, &job(rank_cap, "take=60 take=40 free take=40"));
    let why = "It has 60 MiB of its node's pool, and mpi_dma_pool_limit allows it 100 MiB";
    falls_back(sandbox.run(job(rank_cap, "take=60 take=41")), why);
    let why = "pool of 100 MiB, 100 MiB is free. For a larger pool, raise k2h_pool_limit";
    falls_back(sandbox.run(job("--mca k2h_pool_limit 100m", "take=101")), why);
    falls_back(sandbox.run(job("--mca k2h_pool_limit 0", "window=8")), "has no pool");
    fits(&sandbox, &job("--mca k2h_pool_limit 0 --mca btl self,hlink", "take=4 exchange"));
}

#[test]
fn a_killed_jobs_memory_comes_back_once_no_peer_can_write_to_it() {
    let sandbox = sandbox_with(&["pool"]);
    let steps = "./pool take=900 exchange 0:wait=never";
    let (first, rank) = start(&sandbox, &format!("{SRIO} {PAIR} {steps}"));
    kill_unnoticed(&first, rank);
    let second = format!("{MPIRUN} {SRIO} {PAIR} ./pool 0:take=900");
    let why = "until it is known to have ended on c1n2 too, a job that died on c1n1 has 900 MiB";
    falls_back(sandbox.run(&second), why);

    first.signal(Signal::SIGKILL);
    first.finish().exits_with(128 + Signal::SIGKILL as i32);
    eventually("the memory is free", || sandbox.run(&second).succeeds().stderr.is_empty());
    assert_eq!(kept_cluster(&sandbox).take_fault(), None);
}

#[test]
fn allocating_again_takes_no_lock_whether_it_succeeds_or_fails() {
    let sandbox = sandbox_with(&["pool"]);
    let job = |steps| format!("mpirun --sim evm-pair -host c1n1:2,c1n2:1 ./pool {steps}");
    fits(&sandbox, &job("churn=16"));
    falls_back(sandbox.run(job("0:take=1020 1:churn=16")), "4 MiB is free");
}

#[test]
fn a_block_outlasts_finalize_and_a_later_session_frees_it() {
    let steps = "take=600 restart take=300 exchange free exchange free take=1000 exchange";
    fits(&sandbox_with(&["pool"]), &format!("mpirun --sim evm-pair {SRIO} -np 2 ./pool {steps}"));
}

#[test]
fn the_dsps_work_on_memory_from_the_pool() {
    let sandbox = sandbox_with(&["pool"]);
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    let job = |options: &str| {
        let options =
            format!("--sim evm-pair {options} --mca dsp_cores 0-1 --dsp-image kernels.dsp");
        format!("mpirun {options} ./pool dsp=900 kernel free dsp=1000 kernel")
    };
    for board in Generation::ALL {
        fits(&sandbox, &job(&format!("--sim-board {board} -np 2")));
    }
    fits(&sandbox, &job("--mca btl self -np 1"));
    let capped = job("--mca mpi_dma_pool_limit 950m -np 1");
    sandbox.run(capped).fails_with("mpi_dma_pool_limit allows it 950 MiB");
}

#[test]
fn ordinary_memory_stands_for_a_registered_buffer() {
    let sandbox = sandbox_with(&["pool"]);
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    let job = |board, physical| {
        let options = format!("--sim-board {board} --mca dsp_cores 0 --dsp-image kernels.dsp");
        format!("mpirun --sim evm-pair {options} -np 2 ./pool register={physical} exchange kernel")
    };
    for (board, physical) in [("m800", "0x866000080"), ("sdk", "0x822000000"), ("sdk", "0xC400000")]
    {
        fits(&sandbox, &job(board, physical));
    }
    sandbox.run(job("sdk", "0x83BFF0000")).fails_with("overlap k2mpi's own DMA memory");
    sandbox.run(job("mainline", "0x822000000")).fails_with("only a virtual node with CMEM");
}

#[test]
fn a_kept_cluster_gives_the_host_its_disk_back() {
    let sandbox = sandbox_with(&["pool"]);
    let used = |steps| {
        fits(&sandbox, &format!("{MPIRUN} {SRIO} {PAIR} ./pool {steps}"));
        512 * sandbox.path("state/cluster").metadata().unwrap().blocks()
    };
    let before = used("take=1 exchange");
    let after = used("take=100 exchange take=100 exchange take=100 exchange take=100 exchange");
    // Each exchange wrote 1 MiB, in two views.
    assert!(after < before + (2 << 20), "{before} bytes, and then {after}");
}
