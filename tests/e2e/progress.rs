//! Asynchronous progress while a rank computes. A send that does not arrive runs into the job's deadline.

use k2mpi_tests::Sandbox;

fn arrives(options: &str, sends: &[&str]) {
    let sandbox = Sandbox::with("tests/c/absent_sender.c");
    for send in sends {
        let job = sandbox.run(format!("mpirun -np 2 {options} ./absent_sender {send}"));
        job.succeeds().prints("arrived, and asleep");
    }
}

const LONG_SENDS: [&str; 2] = ["bsend 3000000", "freed 3000000"];

#[test]
fn a_long_send_that_has_returned_arrives_by_sm_and_tcp() {
    arrives("--mca btl self,sm", &LONG_SENDS);
    arrives("--mca btl self,tcp", &LONG_SENDS);
}

fn goes_on(options: &str) {
    let sandbox = Sandbox::with("tests/c/absent_rank.c");
    sandbox.run(format!("mpirun {options} ./absent_rank 300000")).succeeds().prints("all went on");
}

#[test]
fn receives_and_collectives_go_on_outside_mpi_by_sm_and_tcp() {
    goes_on("-np 4 --mca btl self,sm");
    goes_on("-np 3 --mca btl self,tcp");
}

#[test]
fn receives_and_collectives_go_on_outside_mpi_by_the_links() {
    goes_on("--sim cartridge -np 4 --mca btl self,hlink");
    goes_on("--sim cartridge -np 3 --mca btl self,srio");
}

#[test]
fn a_forked_child_exits_without_its_parents_rank_or_thread() {
    let sandbox = Sandbox::with("tests/c/forked_child.c");
    sandbox.run("mpirun -np 2 ./forked_child").succeeds().quietly();
}

#[test]
fn a_full_connection_to_one_peer_holds_up_no_send_to_another() {
    let sandbox = Sandbox::with("tests/c/absent_receiver.c");
    sandbox.run("mpirun -np 3 --mca btl self,tcp ./absent_receiver").succeeds().prints("arrived");
}

#[test]
fn a_long_send_that_has_returned_arrives_by_the_links() {
    arrives("--sim evm-pair --mca btl self,hlink", &LONG_SENDS[..1]);
    arrives("--sim cartridge -host c1n1,c1n2 --mca btl self,srio", &LONG_SENDS[1..]);
}

#[test]
fn a_short_send_that_a_link_lost_arrives_by_the_other() {
    let cut = "--sim cartridge -host c1n1,c1n2 --sim-cut hyperlink,c1n1,c1n2";
    for bytes in [2_000, 12_000, 20_000] {
        arrives(&format!("{cut},{bytes}"), &["send 8000"]);
    }
}

#[test]
fn a_rank_that_waits_for_the_links_sleeps_until_an_interrupt() {
    let sandbox = Sandbox::with("tests/c/sleeper.c");
    for (board, btl, host) in [
        ("sdk", "hlink", "c1n2"),
        ("sdk", "srio", "c1n3"),
        ("m800", "hlink", "c1n3"),
        ("m800", "srio", "c1n2"),
        ("mainline", "hlink,srio", "c1n3"),
    ] {
        let place = format!("--sim cartridge --sim-board {board} -host c1n1,{host} -np 2");
        let job = sandbox.run(format!("mpirun {place} --mca btl self,{btl} ./sleeper woken"));
        job.succeeds().quietly().prints("slept");
    }
}

#[test]
fn with_no_interrupt_it_polls_ever_more_rarely() {
    let options = "--sim evm-pair --mca btl_hlink_interrupts 0 --mca btl_srio_doorbells 0";
    let sandbox = Sandbox::with("tests/c/sleeper.c");
    sandbox.run(format!("mpirun {options} -np 2 ./sleeper polling")).succeeds().prints("slept");
    let forwarded = "--sim cartridge -host c1n1,c1n3 --mca btl self,srio --mca sim_wake_ranks 0";
    sandbox.run(format!("mpirun {forwarded} -np 2 ./sleeper polling")).succeeds().prints("slept");
}
