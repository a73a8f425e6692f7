//! Links that die.

use std::time::Duration;

use k2mpi_model::LinkKind;

use super::{report_of, sandbox_with};

/// The promise is 10 s on an idle machine; this only tells an ending from a hang.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs a job that a cut must end, and checks that it names the link.
#[track_caller]
fn assert_ends(options: &str, [kind, a, b]: [&str; 3], after_bytes: u32) {
    let sandbox = sandbox_with(&["stream"]);
    let cut = format!("--sim-cut {kind},{a},{b},{after_bytes}");
    let job = sandbox.command(format!("mpirun {options} {cut} -np 2 ./stream 100 100000"));
    let outcome = job.deadline(PATIENCE).run().fails_with("is cut off");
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
fn a_cut_between_two_nodes_that_only_forward_ends_the_job() {
    let sandbox = sandbox_with(&["stream"]);
    let options = "--sim moonshot-12 --mca btl self,srio -host c1n3,c7n3";
    let report = report_of(&sandbox, &format!("{options} -np 2 ./stream 1 100000"), "received 1");
    let is_inner = |name: &String| name != "c1n3" && name != "c7n3";
    let far = report
        .links
        .iter()
        .find(|row| row.write_bytes > 100_000 && is_inner(&row.from) && is_inner(&row.to));
    assert_ends(options, ["srio", &far.unwrap().from, &far.unwrap().to], 1_000_000);
}

#[test]
fn cutting_a_switch_off_ends_the_job() {
    assert_ends(
        "--sim star-8 --mca btl self,srio -host c1n3,c2n3",
        ["srio", "sw", "c2n3"],
        500_000,
    );
    let line = "mpirun --sim star-8 --sim-cut srio,c1n1,sw -host c1n3,c2n3 -np 2 true";
    sandbox_with(&[]).run(line).fails_with("c1n1 cannot program a switch");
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
