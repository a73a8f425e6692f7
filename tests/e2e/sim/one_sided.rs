//! Windows on one host and across the fabric.

use k2mpi_model::LinkKind;
use k2mpi_tests::Sandbox;

use super::{report_of, sandbox_with};

/// What `one_sided` puts.
const PAYLOAD: u64 = 1_600_000;

const NO_ASYNC_PROGRESS: &str = "--mca osc_deputy_period 0";
const HLINK: &str = "--sim evm-pair --mca btl self,hlink -np 2";
const FORWARDED_SRIO: &str = "--sim moonshot-12 --mca btl self,srio -host c1n3,c7n2 -np 2";

#[test]
fn a_put_over_hyperlink_completes_while_its_target_is_frozen() {
    let sandbox = sandbox_with(&["one_sided"]);
    for (place, flavour) in
        [(HLINK, "allocated"), (HLINK, "alloc_mem"), ("--sim evm-pair --bynode -np 4", "allocated")]
    {
        let report = report_of(
            &sandbox,
            &format!("{place} {NO_ASYNC_PROGRESS} ./one_sided stopped {flavour}"),
            "checked",
        );
        let written = report.link(LinkKind::Hyperlink, "c1n1", "c1n2").unwrap().write_bytes;
        assert!((PAYLOAD - 4..PAYLOAD * 101 / 100).contains(&written), "{written} bytes");
    }
}

#[test]
fn a_put_over_srio_lands_with_no_help_from_its_target() {
    let sandbox = sandbox_with(&["one_sided"]);
    for flavour in ["allocated", "alloc_mem"] {
        let job = format!("{FORWARDED_SRIO} {NO_ASYNC_PROGRESS} ./one_sided unattended {flavour}");
        assert!(report_of(&sandbox, &job, "checked").links.iter().all(|row| row.read_bytes == 0));
    }
}

#[test]
fn puts_outlive_the_link_that_they_began_on() {
    let sandbox = sandbox_with(&["one_sided"]);
    for bytes in [3_000, 150_000, 500_000, 1_200_000] {
        let cut = format!("--sim-seed {bytes} --sim-cut hyperlink,c1n1,c1n2,{bytes}");
        let job = format!("mpirun --sim evm-pair {cut} -np 2 ./one_sided busy allocated");
        sandbox.run(job).succeeds().prints("checked").says("c1n2");
    }
    let cut = "--sim-cut hyperlink,c1n1,c1n2,500000 --mca btl_fabric_patience 200ms";
    sandbox.run(format!("mpirun {HLINK} {cut} ./one_sided busy allocated")).fails_with("c1n2");
}

#[test]
fn passive_epochs_complete_while_the_target_is_outside_mpi() {
    let sandbox = sandbox_with(&["one_sided"]);
    for (place, flavour) in [
        ("-np 2", "allocated"),
        ("-np 2", "created"),
        ("-np 2", "dynamic"),
        ("--mca btl self,tcp -np 2", "created"),
        (HLINK, "allocated"),
        (HLINK, "dynamic"),
        (FORWARDED_SRIO, "allocated"),
        ("--sim cartridge --mca btl self,hlink -host c1n1,c1n3 -np 2", "allocated"),
        ("--sim evm-pair -np 4", "allocated"),
    ] {
        let job = format!("mpirun {place} ./one_sided busy {flavour}");
        sandbox.run(job).succeeds().prints("checked").quietly();
    }
}

#[test]
fn an_access_outside_a_window_or_an_epoch_is_refused_and_changes_nothing() {
    let sandbox = sandbox_with(&["one_sided"]);
    for place in ["-np 2", HLINK, FORWARDED_SRIO] {
        for flavour in ["allocated", "alloc_mem", "dynamic"] {
            let job = format!("mpirun {place} ./one_sided erroneous {flavour}");
            sandbox.run(job).succeeds().prints("checked").quietly();
        }
    }
}

#[test]
fn the_stencil_matches_its_serial_result() {
    let sandbox = Sandbox::with("examples/stencil.c");
    for place in
        ["-np 1", "-np 6", "--sim cartridge -np 8", "--sim cartridge --mca btl self,srio -np 4"]
    {
        let job = format!("mpirun {place} ./stencil 8 30");
        sandbox.run(job).succeeds().prints("30 steps: 0 cells differ").quietly();
    }
}

/// Each way in which locks are granted, with four ranks: the place, and the window's flavour.
const LOCKING: [(&str, &str); 6] = [
    ("", "allocated"),
    ("", "created"),
    ("--mca btl self,tcp", "created"),
    ("--sim cartridge --mca btl self,hlink --bynode", "allocated"),
    ("--sim cartridge --mca btl self,srio --bynode", "allocated"),
    ("--sim evm-pair --bynode", "allocated"),
];

fn lock_everywhere(cases: &str) {
    let sandbox = sandbox_with(&["locks"]);
    for (place, flavour) in LOCKING {
        let job = format!("mpirun {place} -np 4 ./locks {flavour} {cases}");
        sandbox.run(job).succeeds().prints("checked").quietly();
    }
}

#[test]
fn a_lock_is_held_once_its_call_has_returned() {
    lock_everywhere("ordered held");
}

#[test]
fn a_lock_on_all_does_not_deadlock_with_writers_or_starve() {
    lock_everywhere("all_and_one writers");
}

#[test]
fn readers_do_not_starve_a_writer() {
    lock_everywhere("readers readers_of_all");
}

#[test]
fn readers_that_wait_for_each_other_overtake_a_writer() {
    lock_everywhere("collective_under_lock crossed");
}

#[test]
fn random_lock_programs_end_and_keep_writers_apart() {
    lock_everywhere("1-4");
    let crowded = sandbox_with(&["locks"]).run("mpirun -np 8 ./locks allocated 5-12");
    crowded.succeeds().prints("checked").quietly();
}

#[test]
fn an_epoch_of_any_length_takes_bounded_memory() {
    let sandbox = sandbox_with(&["long_epochs"]);
    sandbox.run("mpirun -np 3 ./long_epochs").succeeds().prints("checked").quietly();
}

#[test]
fn a_lost_origin_gets_an_error_and_its_lock_goes_to_the_next() {
    let sandbox = sandbox_with(&["lost_target"]);
    for (btl, kind) in [("hlink", "hyperlink"), ("srio --without c1n3", "srio")] {
        let place = format!("--sim cartridge -host c1n1,c1n2,c1n4 --sim-cut {kind},c1n1,c1n2,200k");
        let options = format!("--mca btl self,{btl} --mca btl_fabric_patience 100ms");
        for flavour in ["allocated", "created"] {
            let job = format!("mpirun {place} {options} -np 3 ./lost_target {flavour}");
            sandbox.run(job).succeeds().prints("checked");
        }
    }
}
