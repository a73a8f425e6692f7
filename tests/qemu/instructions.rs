//! Counts the ARM build's instructions for a short message on each transport, for
//! `scripts/instructions armv7`.

mod boards;

use k2mpi_tests::Sandbox;

const JOB: &str = "
k2mpi provision --all
mpirun -host k2hnode1:2 --mca btl self,sm /fast_path sm
for btl in hlink srio; do
    mpirun -host k2hnode1:1,k2hnode2:1 --mca btl self,$btl /fast_path $btl
done
";

fn main() {
    let sandbox = Sandbox::new();
    boards::install(&sandbox, "benchmarks/fast_path.c");
    // QEMU's performance counters only count instructions in this mode.
    let console = boards::run(&sandbox, &boards::evm_pair(), JOB, &["-icount", "shift=0"]);
    for line in console.lines().filter(|line| line.starts_with("Instructions")) {
        println!("{line}");
    }
}
