//! Open MPI's command lines.

use k2mpi_tests::Sandbox;

use super::{this_host, with_actor};

#[test]
fn options_take_one_dash_or_two_and_end_at_the_program() {
    let sandbox = Sandbox::new();
    for start in
        ["mpirun -np 2", "mpirun --np=2", "mpiexec -n 2", "orterun --n 2 --", "k2mpi run -c 2"]
    {
        let job = sandbox.run(format!("{start} echo -np 3 --help")).succeeds().quietly();
        assert_eq!(job.stdout, "-np 3 --help\n".repeat(2));
    }
}

#[test]
fn programs_share_one_job_and_keep_their_own_options() {
    let sandbox = with_actor();
    sandbox.write("app", "\u{feff}# two programs\r\n-np 1 ./actor init say finalize\r\n\r\n-np 2\t'./actor' init say finalize\r\n");
    let line_of =
        |rank, program| format!("rank {rank} of 3, program {program}, on {}", this_host());
    for line in [
        "mpirun -np 1 actor init say finalize : -np 2 ./actor init say finalize",
        "mpirun --app app",
    ] {
        assert_eq!(
            sandbox.run(line).succeeds().sorted_lines(),
            [line_of(0, 0), line_of(1, 1), line_of(2, 1)]
        );
    }
    let show = r#"sh -c 'echo "$A $PWD"'"#;
    let job = sandbox
        .run(format!("A=0 mpirun -np 1 -wdir /usr {show} : -np 1 -x A=1 -wdir / {show}"))
        .succeeds();
    assert_eq!(job.sorted_lines(), ["0 /usr", "1 /"]);
}

#[test]
fn ranks_know_their_place_by_open_mpis_variables() {
    let show = "echo $OMPI_COMM_WORLD_{RANK,SIZE,LOCAL_RANK,LOCAL_SIZE}";
    let job = Sandbox::new().run(format!("mpirun -np 2 bash -c '{show}'")).succeeds();
    assert_eq!(job.sorted_lines(), ["0 2 0 2", "1 2 1 2"]);
}

#[test]
fn a_mistake_is_named_and_starts_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("app", "-np 1 touch started\n-np x touch started\n");
    for (options, cause) in [
        ("-np -2", "invalid value '-2' for '--np"),
        ("-np 2000000000", "at most 1048576 ranks"),
        ("-hostfiel h", "no option -hostfiel; the nearest is -hostfile"),
        ("-hostfile absent", "cannot read the hostfile absent: No such file"),
        ("-host a,,b", "-host a,,b: a host's name is missing"),
        ("-host a:x", "\"x\" is not a number of slots"),
        ("-host -oProxyCommand=x", "cannot start with a dash"),
        ("-np 2 --stdin 2", "the job's last rank is 1"),
        ("--map-by nod", "--map-by nod: expected slot, node, seq, ppr or a unit"),
        ("--bind-to cor", "\"cor\" is none of hwthread, core"),
        ("-aff=fast", "-aff=fast: expected latency"),
        ("-wdir /absent", "there is no folder /absent"),
        ("-x =1", "names no variable"),
        ("-np 1 touch started : :", "no program to run"),
        ("--app app", "--app names the programs"),
    ] {
        sandbox.run(format!("mpirun {options} touch started")).fails_with(cause);
    }
    sandbox.run("mpirun --app app").fails_with("app:2: invalid value 'x'");
    sandbox.run("mpirun -mca btl").fails_with("-mca lacks a value");
    sandbox.run("mpirun -np 2").fails_with("no program to run");
    assert!(!sandbox.path("started").exists());
}

#[test]
fn a_program_that_cannot_run_gets_its_cause_and_a_shells_status() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "#!/bin/sh\n");
    sandbox.write("orphan", "#!/absent/sh\n");
    sandbox.write("foreign", b"\x7fELF\x01\x01\x01");
    sandbox.run("chmod +x orphan foreign").succeeds();
    for (program, status, cause) in [
        ("absent", 127, "no such program in PATH"),
        ("./absent", 127, "no such file"),
        ("./text", 126, "Permission denied"),
        ("./orphan", 126, "its interpreter or dynamic loader is missing"),
        ("./foreign", 126, "it is neither built for this machine"),
    ] {
        let job = sandbox.run(format!("mpirun -np 3 {program}")).exits_with(status);
        assert_eq!(job.says(&format!("cannot run {program}: {cause}")).stderr.lines().count(), 1);
    }
}

#[test]
fn help_and_version_answer() {
    let sandbox = Sandbox::new();
    sandbox.run("mpirun -help").succeeds().prints("--hostfile <FILE>");
    sandbox.run("k2mpi run --help").succeeds().prints("--hostfile <FILE>");
    sandbox.run("mpirun -V").succeeds().prints("mpirun (k2mpi) ");
}
