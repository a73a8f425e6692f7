//! The commands of a board, on Linux.

use k2mpi_tests::Sandbox;

use crate::boards;

const JOB: &str = "
k2mpi provision --all
k2mpi doctor
for btl in hlink srio; do
    mpirun -host k2hnode1:2,k2hnode2:2 --mca btl self,sm,$btl /nbody 200 5
    mpirun -host k2hnode1:2,k2hnode2:2 --mca btl self,sm,$btl /all_pairs 131072
done
";

/// The model's interrupts do not reach QEMU, so this sets Hyperlink 0's pending in the GIC. Linux masks it
/// each time, and counts the next only once the rank has taken the last and unmasked it.
const INTERRUPTS: &str = r#"
mpirun -host k2hnode1,k2hnode2 --mca btl self,hlink /stream 3 1000 /go >/said &
until grep -q waiting /said; do kill -0 $!; sleep 1; done
device=$(dirname "$(grep -l k2mpi-hyperlink0 /sys/class/uio/*/name)")
grep -q "/dev/${device##*/}$" "/proc/$(pidof stream)/maps"
for count in 1 2 3; do
    devmem 0x02561210 32 1
    until [ "$(cat "$device/event")" = $count ]; do sleep 1; done
done
touch /go
wait $!
cat /said
"#;

#[test]
fn two_boards_are_checked_provisioned_and_run_jobs_over_hlink_and_srio() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/nbody.c");
    let expected = sandbox.run("./nbody 200 5").succeeds();
    boards::install(&sandbox, "examples/nbody.c");
    boards::install(&sandbox, "tests/c/all_pairs.c");
    boards::install(&sandbox, "tests/c/stream.c");

    let cluster = boards::evm_pair();
    let console = boards::run(&sandbox, &cluster, &[JOB, INTERRUPTS].concat(), &[]);
    assert!(console.contains("received 3"));
    assert_eq!(console.matches("2 of 2 ports up").count(), 2);
    assert_eq!(console.matches(&expected.stdout).count(), 2);

    let report = cluster.report();
    assert!(report.links.iter().all(|link| link.write_bytes > 4 * 131_072), "{report:?}");
    assert!(report.nodes.iter().all(|node| node.edma_bytes > 4 * 131_072), "{report:?}");
}
