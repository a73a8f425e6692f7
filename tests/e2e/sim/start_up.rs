//! A job starts on virtual SoCs as it does on boards.

use std::path::Path;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_tests::{Sandbox, eventually};
use nix::sys::signal::Signal;

use super::{kept_cluster, sandbox_with};

#[test]
fn ranks_keep_to_the_lsus_and_the_edma_that_the_parameters_give_them() {
    let sandbox = sandbox_with(&["stream"]);
    let options = "--mca k2h_lsus 5-5 --mca k2h_edma_controller 1 --mca k2h_edma_channels 40-55 \
                   --mca k2h_edma_sets 100-163";
    let job = |btl| {
        let start =
            format!("mpirun --sim evm-pair --sim-state state --mca btl self,{btl} {options}");
        sandbox.run(format!("{start} -np 2 ./stream 4 200000")).succeeds().prints("received 4");
    };
    job("hlink");
    let sender = kept_cluster(&sandbox).soc(0);
    // A PaRAM set's second word is the source of its last transfer.
    let sets = |controller: u32| {
        let was_used = |set: &u32| sender.read(BusAddress(controller + 0x4004 + 32 * set)) != 0;
        Vec::from_iter((0..512).filter(was_used))
    };
    assert_eq!(sets(0x0270_0000), [0; 0]);
    let used = sets(0x0272_0000);
    assert!(!used.is_empty() && used.iter().all(|set| (100..164).contains(set)), "{used:?}");

    // Reading an LSU's REG6 locks it, as another driver might. The next reading shows it busy.
    let lock_others =
        || [2, 3, 4, 6, 7].map(|lsu| sender.read(BusAddress(0x0290_0D18 + 0x1C * lsu)));
    let before = lock_others();
    job("srio");
    assert_eq!(lock_others(), before.map(|state| state | 1 << 31));

    let job = "mpirun --sim evm-pair --mca k2h_edma_channels 8-64 -np 2 touch ran";
    sandbox.run(job).fails_with("an EDMA channel above 63");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn what_the_site_says_of_its_real_boards_does_not_apply() {
    let sandbox = sandbox_with(&["stream"]);
    let site = "k2h_srio_serdes = absent\nk2h_memory = cmem:7\ntopology_file = absent\n";
    sandbox.write(".openmpi/mca-params.conf", site);
    let job = "mpirun --sim evm-pair --mca btl self,srio -np 2 ./stream 1 8";
    sandbox.run(job).succeeds().prints("received 1").quietly();
}

#[test]
fn each_node_has_an_agent_and_input_waits_for_the_rank() {
    let sandbox = Sandbox::new();
    let job = "mpirun --sim cartridge --mca routed_radix 2 --stdin 7 -np 8";
    let parents = sandbox.run(format!("{job} sh -c 'echo $PPID' | sort | uniq -c | tr -s ' '"));
    let parents = parents.succeeds().quietly();
    assert_eq!(parents.stdout.lines().filter(|line| line.starts_with(" 2 ")).count(), 4);
    assert_eq!(sandbox.run(format!("echo typed | {job} cat")).succeeds().stdout, "typed\n");
}

#[test]
fn the_clusters_folder_is_private_and_goes_however_the_job_ends() {
    let sandbox = sandbox_with(&["stream"]);
    let look = "cd $OMPI_MCA_k2h_sim_state; echo $PWD >~/folder; stat -c %a .; readlink -m cluster";
    let job = |rest| format!("mpirun --sim cartridge -np 1 sh -c '{look}; cd; {rest}'");
    let folder_exists = || Path::new(sandbox.read("folder").trim()).exists();
    for (rest, status) in [("true", 0), ("false", 1)] {
        sandbox.run(job(rest)).exits_with(status).prints("700\n").prints("memfd:");
        assert!(!folder_exists());
    }
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let job = sandbox.spawn_until(job("exec ./stream 1 1 never"), "waiting", 1);
        assert!(folder_exists());
        job.signal(signal);
        job.finish().exits_with(128 + signal as i32);
        eventually("the folder has gone", || !folder_exists());
    }
}

#[test]
fn the_tools_keep_to_the_lsu_and_the_edma_that_the_parameters_give_them() {
    let sandbox = sandbox_with(&[]);
    let lsus_used = |variables| {
        let writes = sandbox.run(format!("{variables} k2mpi provision --sim star-8 --dry-run"));
        let writes = writes.succeeds();
        // Writing an LSU's REG5 starts its command.
        let is_used =
            |lsu: &u32| writes.stdout.contains(&format!("SRIO + {:#X}\n", 0xD14 + 0x1C * lsu));
        Vec::from_iter((0..8).filter(is_used))
    };
    assert_eq!(lsus_used(""), [1]);
    assert_eq!(lsus_used("OMPI_MCA_k2h_owner_lsu=7 OMPI_MCA_k2h_lsus=2-6"), [7]);
    let doctor = "OMPI_MCA_k2h_edma_channels=8-64 k2mpi doctor --sim evm-pair";
    sandbox.run(doctor).fails_with("an EDMA channel above 63");
}

#[test]
fn nodes_that_forward_only_responses_are_brought_up_too() {
    let job = "--sim torus-16 -host c1n1,c3n3 --mca btl self,srio -np 2 ./stream 4 200000";
    let report = super::report_of(&sandbox_with(&["stream"]), job, "received 4");
    let is_crossed = |name: &str| report.links.iter().any(|it| it.to == name && it.packets > 0);
    assert!(report.nodes.iter().any(|it| it.forwarded_packets > 0 && !is_crossed(&it.name)));
}
