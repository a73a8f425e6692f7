//! The modelled time of whole jobs.

use k2mpi_model::{LinkKind, Report};
use k2mpi_tests::{Sandbox, repository};
use serde_json::Value;

use super::{report_of, sandbox_with};

const BYTES: f64 = 2_000_000.0;

/// What 1x SRIO at 3.125 Gbaud, and Hyperlink at 6.25, carry in a second.
const SRIO_RATE: f64 = 312.5e6 * 256.0 / 272.0;
const HYPERLINK_RATE: f64 = 4.0 * 6250e6 / 9.0 * 64.0 / 72.0;

fn seconds(sandbox: &Sandbox, job: &str) -> f64 {
    report_of(sandbox, job, "").modelled_seconds.unwrap()
}

/// Asserts that `modelled` is `least`, and at most a tenth more.
#[track_caller]
fn assert_just_over(modelled: f64, least: f64) {
    assert!((least..=least * 1.1).contains(&modelled), "{modelled} s, against {least} s");
}

/// The replay takes its routes from the plan, and the counters come from the drivers' own packets.
#[track_caller]
fn assert_busy_as_counted(report: &Report) {
    for (row, back) in report.links.chunks(2).flat_map(|it| [(&it[0], &it[1]), (&it[1], &it[0])]) {
        let rate = if row.kind == LinkKind::Srio { SRIO_RATE } else { HYPERLINK_RATE };
        let counted = (row.write_bytes + back.read_bytes) as f64;
        let modelled = row.busy_seconds.unwrap() * rate;
        assert!((counted - modelled).abs() <= 0.1 * counted + 3e4, "{modelled} bytes: {row:?}");
    }
}

#[test]
fn a_link_is_busy_for_as_long_as_its_bytes_take() {
    let sandbox = sandbox_with(&["modelled"]);
    let job = format!("--sim cartridge --mca btl self,srio -np 3 ./modelled send {BYTES}");
    let report = report_of(&sandbox, &job, "");
    assert_just_over(report.modelled_seconds.unwrap(), BYTES / SRIO_RATE);
    let (used, others): (Vec<_>, _) =
        report.links.iter().partition(|row| row.write_bytes as f64 >= BYTES);
    assert_eq!(used.len(), 2);
    used.iter().for_each(|row| assert_just_over(row.busy_seconds.unwrap(), BYTES / SRIO_RATE));
    assert!(others.iter().all(|row| row.busy_seconds.unwrap() < 1e-5));
    let port = |to| report.link(LinkKind::Srio, "c1n1", to).unwrap().port;
    assert_eq!([port("c1n2"), port("c1n4")], [Some(0), Some(1)]);
}

#[test]
fn the_replay_loads_the_links_that_the_job_loaded() {
    let sandbox = sandbox_with(&["modelled"]);
    for job in ["--sim cartridge -np 4", "--sim moonshot-12 --without c1n2 -np 11"] {
        assert_busy_as_counted(&report_of(
            &sandbox,
            &format!("{job} ./modelled alltoall 600000"),
            "",
        ));
    }
}

#[test]
fn rdma_spares_the_cores_their_copies() {
    let sandbox = sandbox_with(&["modelled"]);
    let time = |how| {
        let job = format!("--sim cartridge --mca btl self,hlink -np 2 ./modelled {how} {BYTES}");
        seconds(&sandbox, &job)
    };
    assert_just_over(time("send"), BYTES / 1244e6);
    assert_just_over(time("direct"), BYTES / HYPERLINK_RATE);
    assert_just_over(time("put"), BYTES / HYPERLINK_RATE);
}

#[test]
fn the_kernels_copy_and_a_buffered_sends_are_counted() {
    let sandbox = sandbox_with(&["modelled"]);
    let time = |options, how| {
        let job = format!("--sim cartridge -host c1n1 -np 2 {options} ./modelled {how} {BYTES}");
        seconds(&sandbox, &job)
    };
    let copy = BYTES / 1244e6;
    assert_just_over(time("", "send"), copy);
    assert_just_over(time("", "bsend"), 2.0 * copy);
    // The kernel may refuse, and the ring is then used.
    assert!(time("--mca btl_sm_direct_threshold 1m", "send") >= copy / 2.0);
}

#[test]
fn another_jobs_message_to_a_wildcard_takes_no_time() {
    let sandbox = sandbox_with(&["modelled"]);
    let job = format!("--sim cartridge --mca btl self,srio,tcp -np 2 ./modelled spawn {BYTES}");
    let report = report_of(&sandbox, &format!("--profile-json p.json {job}"), "");
    assert_just_over(report.modelled_seconds.unwrap(), BYTES / SRIO_RATE);
    assert_eq!(sandbox.read_json::<Value>("p.json")["modelled"]["unmatched_waits"], 0);
}

#[test]
fn ethernet_and_gateways_take_their_time() {
    let sandbox = sandbox_with(&["modelled"]);
    let job = format!("--sim cartridge --mca btl self,tcp -np 2 ./modelled send {BYTES}");
    assert_just_over(seconds(&sandbox, &job), BYTES / 117e6);

    let islands = repository().join("tests/topologies/two-islands.json");
    let job = format!("--sim {} --mca btl ^tcp -host h1,s1 -np 2", islands.display());
    let report = report_of(&sandbox, &format!("{job} ./modelled send {BYTES}"), "");
    assert_busy_as_counted(&report);
}

#[test]
fn pauses_on_the_host_change_nothing() {
    let sandbox = sandbox_with(&["modelled"]);
    for job in ["--sim cartridge -np 8", "--sim torus-16 -np 5", "--sim cartridge -host c1n1 -np 3"]
    {
        let times = [1, 2, 3].map(|seed| {
            let job =
                format!("--profile-json p.json --sim-seed {seed} {job} ./modelled mixed {seed}");
            let report = report_of(&sandbox, &job, "");
            let modelled = &sandbox.read_json::<Value>("p.json")["modelled"];
            assert_eq!(modelled["unmatched_waits"], 0, "{job}");
            assert_eq!(modelled["seconds"].as_f64(), report.modelled_seconds);
            let busy: Vec<_> = report.links.iter().map(|row| row.busy_seconds).collect();
            (report.modelled_seconds.unwrap(), busy)
        });
        let seconds = times.each_ref().map(|it| it.0);
        assert!(seconds[0] > 1e-3 && times.iter().all(|it| *it == times[0]), "{job}: {seconds:?}");
    }
}

#[test]
fn computing_counts_only_with_a_scale() {
    let sandbox = sandbox_with(&["modelled"]);
    let job = "--sim evm-pair -np 2 ./modelled compute 200";
    assert_eq!(seconds(&sandbox, job), 0.0);
    let scaled = seconds(&sandbox, &format!("--mca sim_compute_scale 2.5 {job}"));
    // It would be twice as much if the sleep counted.
    assert!((0.49..0.9).contains(&scaled), "{scaled}");
    let polling =
        seconds(&sandbox, "--mca sim_compute_scale 1 --sim evm-pair -np 2 ./modelled poll 300");
    // Only the gaps in which the host was interrupted are left.
    assert!(polling < 0.03, "{polling}");
    sandbox.run(format!("mpirun --mca sim_compute_scale -1 {job}")).fails_with("a number from 0");
}

#[test]
fn a_cost_file_changes_the_time_and_the_profile_names_the_bound() {
    let sandbox = sandbox_with(&["modelled"]);
    let job = format!("--sim cartridge --mca btl self,srio -np 2 ./modelled send {BYTES}");
    sandbox
        .run(format!("mpirun --profile {job}"))
        .succeeds()
        .says("modelled time on K2Hs: 0.006")
        .says("bound by the srio link from c1n1:0 to c1n2");
    sandbox.write("slow", "k2mpi costs 1\ncopy_rate = 100\n");
    let job = format!("--mca mpi_costs_file slow {job}");
    assert_just_over(seconds(&sandbox, &job), BYTES / 100e6);
    sandbox.run(format!("mpirun --profile {job}")).succeeds().says("bound by rank 0's copying");
    sandbox.write("slow", "k2mpi costs 1\ncopy = 100\n");
    sandbox.run(format!("mpirun {job}")).fails_with("slow:2: no cost is called \"copy\"");
}

#[test]
fn ranks_with_different_costs_are_refused() {
    let program = "./modelled send 8";
    let ranks = format!("-np 1 {program} : -np 1 env OMPI_MCA_mpi_costs=copy_rate=5 {program}");
    sandbox_with(&["modelled"])
        .run(format!("mpirun --sim evm-pair {ranks}"))
        .fails_with("ranks 0 and 1 have different costs");
}

#[test]
fn a_scripts_programs_add_up_and_a_failed_job_has_no_time() {
    let sandbox = sandbox_with(&["modelled"]);
    let (job, program) = ("--sim evm-pair -np 2", "./modelled send 100000");
    let once = seconds(&sandbox, &format!("{job} {program}"));
    let twice = seconds(&sandbox, &format!("{job} sh -c '{program} && {program}'"));
    assert_eq!(twice, 2.0 * once);
    // The last receive is too short.
    for before in ["true", program] {
        let ranks =
            [program, "./modelled send 10"].map(|it| format!("-np 1 sh -c '{before} && {it}'"));
        sandbox
            .run(format!("mpirun --sim evm-pair --sim-report r.json {}", ranks.join(" : ")))
            .fails_with("holds 10");
        assert_eq!(sandbox.read_json::<Report>("r.json").modelled_seconds, None);
    }
}
