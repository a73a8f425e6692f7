//! Links that die.

use std::time::Duration;

use k2mpi_model::{LinkKind, Report};
use k2mpi_tests::Sandbox;

use super::{report_of, sandbox_with};

/// The promise is 10 s on an idle machine; this only tells an ending from a hang.
const DEADLINE: Duration = Duration::from_secs(60);

/// Runs a job that a cut must end, and checks that it names the link.
#[track_caller]
fn assert_ends(options: &str, [kind, a, b]: [&str; 3], after_bytes: u32) {
    let sandbox = sandbox_with(&["stream"]);
    let cut = format!("--sim-cut {kind},{a},{b},{after_bytes}");
    let job = sandbox.command(format!("mpirun {options} {cut} -np 2 ./stream 100 100000"));
    let outcome = job.deadline(DEADLINE).run().fails_with("is cut off");
    let names_it = |line: &str| [kind, a, b, "is down"].iter().all(|word| line.contains(word));
    assert!(outcome.stderr.lines().any(names_it), "{}", outcome.stderr);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn cutting_the_only_hyperlink_ends_the_job() {
    assert_ends("--sim evm-pair --mca btl self,hlink", ["hyperlink", "c1n1", "c1n2"], 1_000_000);
}

#[test]
fn cutting_the_only_srio_link_ends_the_job() {
    assert_ends("--sim evm-pair --mca btl self,srio", ["srio", "c1n1", "c1n2"], 1_000_000);
}

#[test]
fn a_link_that_never_comes_up_ends_the_job() {
    assert_ends("--sim evm-pair --mca btl self,hlink", ["hyperlink", "c1n2", "c1n1"], 0);
}

#[test]
fn a_cut_between_two_nodes_that_only_forward_ends_the_job_if_there_is_no_other_way() {
    let options = "--sim cartridge --without srio,c1n1,c1n4 --mca btl self,srio -host c1n1,c1n4";
    assert_ends(options, ["srio", "c1n2", "c1n3"], 1_000_000);
}

#[test]
fn cutting_a_switch_off_ends_the_job() {
    assert_ends(
        "--sim star-8 --mca btl self,srio -host c1n3,c2n3",
        ["srio", "sw", "c2n3"],
        500_000,
    );
}

#[test]
fn cutting_a_link_that_the_job_does_not_use_changes_nothing() {
    let sandbox = sandbox_with(&["stream"]);
    let cuts =
        "--sim-cut srio,c1n1,c1n2 --sim-cut hyperlink,c1n1,c1n4 --sim-cut hyperlink,c1n2,c1n3";
    let job = format!(
        "--sim cartridge --mca btl self,hlink {cuts} -host c1n1,c1n2 -np 2 ./stream 10 100000"
    );
    report_of(&sandbox, &job, "received 10");
}

#[test]
fn a_cartridge_survives_the_loss_of_any_one_link() {
    let sandbox = sandbox_with(&["all_pairs"]);
    for kind in [LinkKind::Hyperlink, LinkKind::Srio] {
        for (a, b) in [(1, 2), (2, 3), (3, 4), (4, 1)] {
            let options =
                format!("--sim cartridge --sim-seed {a} --sim-cut {kind},c1n{a},c1n{b},40000");
            let line =
                format!("mpirun {options} --mca btl self,hlink,srio -np 4 ./all_pairs 2000000");
            let outcome = sandbox.run(line).succeeds().says(&format!("the {kind} link between"));
            assert_eq!(outcome.sorted_lines(), ["checked 1554214"; 4]);
        }
    }
}

#[test]
fn a_plan_without_the_dead_link_goes_round_it() {
    let sandbox = sandbox_with(&["stream"]);
    let options =
        "--sim cartridge --mca btl self,srio --sim-cut srio,c1n1,c1n2 --without srio,c1n1,c1n2";
    let job = format!("{options} -host c1n1,c1n2 -np 2 ./stream 1 100000");
    let report = report_of(&sandbox, &job, "received 1");
    for (from, to) in [("c1n1", "c1n4"), ("c1n4", "c1n3"), ("c1n3", "c1n2")] {
        assert!(report.link(LinkKind::Srio, from, to).unwrap().write_bytes >= 100_000);
    }
}

/// Runs a case of `outage`, and gives the number of cuts that began.
#[track_caller]
fn cuts_survived(sandbox: &Sandbox, job: &str) -> u64 {
    let job = sandbox.command(format!("mpirun --sim-report report.json {job}"));
    job.deadline(DEADLINE).run().succeeds().prints("checked");
    let report: Report = sandbox.read_json("report.json");
    report.links.iter().map(|row| row.cuts).sum::<u64>() / 2
}

#[test]
fn transfers_are_whole_after_outages_between_two_polls_of_the_node_monitor() {
    let sandbox = sandbox_with(&["outage"]);
    for (place, link) in [
        ("evm-pair --mca btl self,hlink", "hyperlink,c1n1:0,c1n2"),
        ("evm-pair --mca btl self,srio", "srio,c1n1,c1n2"),
        ("star-8 --mca btl self,srio -host c1n3,c2n3", "srio,sw,c2n3"),
    ] {
        let cuts = ["300k,1ms", "1700k,30ms", "3m,5ms"].map(|it| format!("--sim-cut {link},{it}"));
        for case in ["send", "put"] {
            let options = format!("--sim-behaviour self-recovering-ports {}", cuts.join(" "));
            let job = format!("--sim {place} {options} -np 2 ./outage {case}");
            assert_eq!(cuts_survived(&sandbox, &job), 3, "{job}");
        }
    }
}

#[test]
fn finalize_waits_for_a_fragment_that_was_lost() {
    // The first of its two fragments breaks the link.
    let options = "--sim evm-pair --mca btl self,hlink --mca btl_fabric_fragment_size 8k";
    let job = format!("{options} --sim-cut hyperlink,c1n1,c1n2,8k,2ms -np 2 ./outage last_send");
    assert_eq!(cuts_survived(&sandbox_with(&["outage"]), &job), 1);
}

#[test]
fn a_failed_receive_is_never_written_to_and_other_peers_go_on() {
    for (btl, kind) in [("hlink", "hyperlink"), ("srio --without c1n3", "srio")] {
        let options = format!("--mca btl self,{btl} --mca btl_fabric_patience 100ms");
        let place =
            format!("--sim cartridge -host c1n1,c1n2,c1n4 --sim-cut {kind},c1n1,c1n2,10k,3s");
        let job = format!("{place} {options} -np 3 ./outage given_up");
        assert_eq!(cuts_survived(&sandbox_with(&["outage"]), &job), 1);
    }
}
