//! ARM Linux programs, and the commands of a board, in the guests that `mpirun --qemu` boots.

use std::time::Duration;

use k2mpi_model::{LinkKind, Report};
use k2mpi_tests::{Outcome, Sandbox, cache};

use crate::firmware::carried;

const JOB: &str = "
k2mpi provision --all
k2mpi doctor
for btl in hlink srio; do
    mpirun -host k2hnode1:2,k2hnode2:2 --mca btl self,sm,$btl nbody.armv7 200 5
    mpirun -host k2hnode1:2,k2hnode2:2 --mca btl self,sm,$btl all_pairs.armv7 131072
done
";

/// The model's interrupts do not reach QEMU, so this sets Hyperlink 0's pending in the GIC. Linux masks it
/// each time, and counts the next only once the rank has taken the last and unmasked it.
const INTERRUPTS: &str = r#"
mpirun -host k2hnode1,k2hnode2 --mca btl self,hlink stream.armv7 3 1000 go >said &
until grep -q waiting said; do kill -0 $!; sleep 1; done
device=$(dirname "$(grep -l k2mpi-hyperlink0 /sys/class/uio/*/name)")
grep -q "/dev/${device##*/}$" "/proc/$(pidof stream.armv7)/maps"
for count in 1 2 3; do
    devmem 0x02561210 32 1
    until [ "$(cat "$device/event")" = $count ]; do sleep 1; done
done
touch go
wait $!
cat said
"#;

/// What passes between this machine and the job, besides its output.
const STREAMS: &str = r#"
echo "$GREETING" "$1" >kept
cat <&3 >>kept
exit 7
"#;

fn run(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.command(line).env("K2MPI_CACHE", cache()).deadline(Duration::from_secs(840)).run()
}

#[test]
fn a_users_program_runs_over_hlink_and_over_srio() {
    let sandbox = Sandbox::with("examples/nbody.c");
    let expected = sandbox.run("./nbody 200 5").succeeds();
    sandbox.cross_compile("armv7", "examples/nbody.c");
    for (btl, used, unused) in [
        ("hlink", LinkKind::Hyperlink, LinkKind::Srio),
        ("srio", LinkKind::Srio, LinkKind::Hyperlink),
    ] {
        let options = format!("--sim-report report --mca btl self,{btl}");
        let job = run(&sandbox, &format!("mpirun --qemu evm-pair {options} ./nbody.armv7 200 5"));
        assert_eq!(job.succeeds().quietly().stdout, expected.stdout);
        // At each step, each rank sends 100 bodies of 24 bytes. The other link only has its snoop test.
        let (report, bodies) = (sandbox.read_json::<Report>("report"), 5 * 2 * 2400);
        assert!(
            carried(&report, used) >= bodies && carried(&report, unused) < bodies,
            "{report:?}"
        );
    }
}

#[test]
fn two_boards_are_checked_provisioned_and_run_jobs_over_hlink_and_srio() {
    let sandbox = Sandbox::with("examples/nbody.c");
    let expected = sandbox.run("./nbody 200 5").succeeds();
    for source in ["examples/nbody.c", "tests/c/all_pairs.c", "tests/c/stream.c"] {
        sandbox.cross_compile("armv7", source);
    }
    sandbox.write("job", ["exec 3<&0 </dev/null", JOB, INTERRUPTS, STREAMS].concat());

    let options = r#"--prefix "$CROSS/armv7" --sim-report report -np 1 -x GREETING"#;
    let line = format!(
        r#"echo input | GREETING=hello mpirun --qemu evm-pair {options} sh -ex job "it's *""#
    );
    let job = run(&sandbox, &line).exits_with(7).prints("received 3").says("+ k2mpi doctor\n");
    assert_eq!(job.stdout.matches("2 of 2 ports up").count(), 2);
    assert_eq!(job.stdout.matches(&expected.stdout).count(), 2);
    assert_eq!(sandbox.read("kept"), "hello it's *\ninput\n");

    let report: Report = sandbox.read_json("report");
    assert!(report.links.iter().all(|link| link.write_bytes > 4 * 131_072), "{report:?}");
    assert!(report.nodes.iter().all(|node| node.edma_bytes > 4 * 131_072), "{report:?}");
}

#[test]
fn what_the_guests_lack_is_named() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("armv7", "examples/hello.c");
    sandbox.run("mpirun --qemu evm-pair ./hello.armv7").fails_with("run `k2mpi fetch-kernel`");
    for (options, cause) in [
        ("evm-pair --prefix $TREE", "no tree of k2mpi for ARM Linux"),
        ("evm-pair --gdb c1n1", "--gdb is for firmware"),
        ("evm-pair --output-filename ../out", "the guests cannot write ../out"),
        ("moonshot-180", "has 180 nodes, and at most 16 can boot Linux"),
    ] {
        run(&sandbox, &format!("mpirun --qemu {options} ./hello.armv7")).fails_with(cause);
    }
}

#[test]
fn an_arm_program_under_sim_does_not_fall_back_on_tcp() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("armv7", "examples/hello.c");
    let job = |options| {
        let program = "qemu-arm -cpu cortex-a15 -L /usr/arm-linux-gnueabihf ./hello.armv7";
        sandbox.run(format!("mpirun --sim evm-pair -np 2 {options} {program}"))
    };
    job("").fails_with("cannot reach virtual SoCs").says("mpirun --qemu");
    job("--mca btl self,sm,tcp").succeeds().prints("of 2");
}
