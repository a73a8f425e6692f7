//! Jobs that are routed round what is dead.

use k2mpi_tests::Sandbox;

use super::{sandbox_with, switch_ring};

/// Runs checked traffic over SRIO alone, and checks that `mpirun` warns once, of `lost`.
#[track_caller]
fn assert_survives(sandbox: &Sandbox, options: &str, lost: &str) {
    let job = "--mca btl self,srio --mca k2h_link_timeout 200ms ./checked_traffic both 6 50000";
    let outcome = sandbox.run(format!("mpirun {options} {job}")).succeeds().prints("checked");
    let warnings = Vec::from_iter(outcome.stderr.lines().filter(|it| it.starts_with("mpirun: ")));
    assert!(warnings.len() == 1 && warnings[0].contains(lost), "{}", outcome.stderr);
}

#[test]
fn a_detour_gets_helpers_at_the_start_or_in_mid_job() {
    let sandbox = sandbox_with(&["checked_traffic"]);
    for when in ["", ",100k"] {
        let options = format!("--sim cartridge --sim-cut srio,c1n1,c1n2{when} -H c1n1,c1n2 -np 2");
        assert_survives(&sandbox, &options, "between c1n1 (port 0) and c1n2 (port 1) is down");
    }
}

#[test]
fn a_forwarder_that_is_dead_at_the_start_is_routed_round() {
    let options = "--sim moonshot-12 --sim-fail c1n2 -H c1n3,c7n3 -np 2";
    assert_survives(&sandbox_with(&["checked_traffic"]), options, "the node c1n2 is down");
}

#[test]
fn a_cut_between_switches_is_routed_round() {
    let ring = switch_ring();
    let options =
        format!("--sim '{}' --sim-cut srio,sw,sw3,100k -H a1,b1,b3 -np 3", ring.display());
    assert_survives(&sandbox_with(&["checked_traffic"]), &options, "between sw (port 5) and sw3");
}

#[test]
fn a_switch_is_programmed_though_its_programmer_is_cut_off() {
    let options = "--sim star-8 --sim-cut srio,c1n1,sw -H c1n3,c2n3 -np 2";
    assert_survives(&sandbox_with(&["checked_traffic"]), options, "between c1n1 (port 0) and sw");
}
