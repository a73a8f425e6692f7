//! The processors that ranks get on this machine. Larger machines are among the unit tests.

use k2mpi_tests::Sandbox;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The processors of each rank, as the kernel reports them.
#[track_caller]
fn processors(sandbox: &Sandbox, start: &str) -> Vec<String> {
    let job = sandbox
        .run(format!("{start} --tag-output grep Cpus_allowed_list /proc/self/status"))
        .succeeds();
    job.sorted_lines().iter().map(|line| line.rsplit('\t').next().unwrap().to_owned()).collect()
}

#[test]
fn ranks_are_bound_unless_they_outnumber_the_cores() {
    let sandbox = Sandbox::new();
    let all = processors(&sandbox, "mpirun -np 1 --bind-to none").remove(0);
    assert_eq!(processors(&sandbox, "mpirun -np 1"), [all.as_str()], "a lone rank has them all");

    let mut one_each = processors(&sandbox, "mpirun");
    let cores = one_each.len();
    assert_eq!(
        processors(&sandbox, &format!("mpirun -np {}", cores + 1)),
        vec![all.clone(); cores + 1]
    );
    for options in ["--bind-to core", "-bind-to-core", "-aff=latency", "-aff width:core"] {
        assert_eq!(processors(&sandbox, &format!("mpirun {options}")), one_each, "{options}");
    }
    // Virtual nodes have an agent each, and only this machine's cores between them.
    let on_nodes = |ranks| processors(&sandbox, &format!("mpirun --sim cartridge -np {ranks}"));
    assert_eq!(
        on_nodes(cores.min(16)),
        processors(&sandbox, &format!("mpirun -np {}", cores.min(16)))
    );
    assert_eq!(processors(&sandbox, "mpirun -aff=off"), vec![all; cores]);

    sandbox
        .write("ranks", format!("rank 0=localhost slot={}\nrank 1=localhost slot=0\n", cores - 1));
    assert_eq!(processors(&sandbox, "mpirun -rf ranks"), [&*one_each[cores - 1], &*one_each[0]]);
    for option in ["--cpu-set", "--slot-list"] {
        let start = format!("mpirun -np 2 {option} {}", cores - 1);
        assert_eq!(processors(&sandbox, &start), [&*one_each[cores - 1]; 2], "{option}");
    }
    one_each.sort();
    one_each.dedup();
    assert_eq!(one_each.len(), cores, "no two ranks share a core");
}

#[test]
fn binding_stays_within_what_mpirun_was_given_and_is_reported() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let last = (0..CpuSet::count()).rfind(|&cpu| allowed.is_set(cpu).unwrap()).unwrap();
    let (sandbox, start) = (Sandbox::new(), format!("taskset -c {last} mpirun"));
    assert_eq!(
        processors(&sandbox, &format!("{start} -np 2 -aff=bandwidth")),
        vec![last.to_string(); 2]
    );
    let report = |options| sandbox.run(format!("{start} --report-bindings {options} true"));
    report("-np 1").succeeds().says(&format!("MCW rank 0 bound to CPU {last}: [B]"));
    report("-np 2").succeeds().says("MCW rank 1 is not bound");
    report("--map-by slot:PE=2").fails_with("each rank is to have 2 cores, but there are 1");
}
