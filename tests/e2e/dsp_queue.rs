//! Kernels that queue behind messages, and what the profile and the hang report say of kernels.

use std::time::Duration;

use k2mpi_model::Cluster;
use k2mpi_tests::eventually;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::dsp::{mpirun, sandbox_with};

#[test]
fn kernels_and_messages_start_in_turn_while_their_rank_computes() {
    let job = "--mca dsp_cores 0-1 -np 2 ./queue while_computing";
    mpirun(&sandbox_with("queue"), job).succeeds().quietly().prints("passed");
}

#[test]
fn what_is_queued_behind_a_receive_shares_its_fate() {
    let job = "--mca dsp_cores 0-1 -np 1 ./queue behind_a_receive";
    mpirun(&sandbox_with("queue"), job).succeeds().quietly().prints("passed");
}

#[test]
fn with_no_progress_thread_cores_go_through_their_queue_and_then_sleep() {
    let sandbox = sandbox_with("queue");
    let line = "exec mpirun --sim evm-pair --sim-state lab --dsp-image kernels.dsp \
                --mca osc_deputy_period 0 --mca dsp_cores 0-1 -np 1 ./queue unattended";
    let job = sandbox.spawn_until(line, "queued", 1);
    let cluster = Cluster::open(&sandbox.path("lab/cluster")).unwrap();
    let written = || cluster.report().nodes[0].dsp_bytes.iter().sum::<u64>();
    eventually("the third kernel has filled the buffer again", || written() >= 2 * (64 << 10));

    let switches = || {
        let line = format!(
            "for core in $(grep -ls '^PPid:.{}$' /proc/[0-9]*/status | cut -d/ -f3); do
                ! grep -qa dsp-core /proc/$core/cmdline || grep -h ctxt_switches /proc/$core/task/*/status
            done",
            job.pid()
        );
        sandbox.run(line).succeeds().stdout.clone()
    };
    eventually("the cores are not scheduled", || {
        let before = switches();
        std::thread::sleep(Duration::from_millis(100));
        !before.is_empty() && switches() == before
    });
    sandbox.write("go", "");
    job.finish().succeeds().prints("passed");
}

#[test]
fn the_hang_report_names_kernels_and_their_cores() {
    let sandbox = sandbox_with("queue");
    let line = "exec mpirun --sim evm-pair --dsp-image kernels.dsp --mca dsp_cores 4-6 -np 1 \
                ./queue stuck 2>report";
    let job = sandbox.spawn_until(line, "queued", 1);
    eventually("the second kernel waits", || {
        let reports = || sandbox.read("report").matches("where the ranks are").count();
        let before = reports();
        job.signal(Signal::SIGURG);
        eventually("there is a report", || reports() > before);
        sandbox.read("report").contains(
            "is in MPI_Waitall\n    runs the kernel hang on DSPs 4,5\n    \
             runs the kernel receive on DSP 6, where it waits for a message\n    \
             has queued the kernel fill for DSPs 4,5,6, behind an earlier kernel\n    \
             has queued a send, tag 4, behind 1 request\n    waits to receive from rank 0, tag 0",
        )
    });
}

#[test]
fn the_profile_and_the_timeline_have_each_kernel_by_name_and_core() {
    let sandbox = sandbox_with("queue");
    let options = "--profile --profile-json totals --profile-timeline timeline";
    let job = mpirun(&sandbox, &format!("{options} --mca dsp_cores 3-4 -np 2 ./queue counted"));
    job.succeeds().says("\nkernel  DSP  runs  time (s)").says("\nfill      4     6  ");

    let totals: Value = sandbox.read_json("totals");
    let runs = |kernels: &Value| {
        let kernels = kernels.as_array().unwrap().iter();
        let timed = kernels
            .filter(|it| it["seconds"].as_f64() > Some(0.0) && it["cycles"].as_u64() > Some(0));
        Vec::from_iter(timed.map(|it| format!("{} {} {}", it["name"], it["core"], it["runs"])))
    };
    assert_eq!(totals["format"], 1);
    assert_eq!(runs(&totals["kernels"]), [r#""check" 3 2"#, r#""fill" 3 6"#, r#""fill" 4 6"#]);
    assert_eq!(runs(&totals["ranks"][1]["kernels"])[2], r#""fill" 4 3"#);

    let timeline: Value = sandbox.read_json("timeline");
    let events = || timeline["traceEvents"].as_array().unwrap().iter().filter(|it| it["pid"] == 2);
    let track = &events().find(|it| it["args"]["name"] == "DSP 3").unwrap()["tid"];
    let kernels = Vec::from_iter(events().filter(|it| it["tid"] == *track && it["ph"] == "X"));
    assert_eq!(
        Vec::from_iter(kernels.iter().map(|it| &it["name"])),
        ["fill", "fill", "fill", "check"]
    );
    assert!(kernels.is_sorted_by_key(|it| it["ts"].as_f64()));
}
