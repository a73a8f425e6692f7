//! Open MPI's options and names, where a row of docs/moving.md cannot show enough.

use k2mpi_tests::Sandbox;

use super::pretend_hosts;

#[test]
fn open_mpis_names_for_collectives_change_the_traffic() {
    let sandbox = Sandbox::with("examples/nbody.c");
    let traffic = |options: &str| {
        let job = format!("mpirun -np 4 {options} --profile-json profile ./nbody 64 5");
        sandbox.run(job).succeeds();
        let pairs = sandbox.read_json::<serde_json::Value>("profile")["traffic"].take();
        let bytes =
            |pair: &serde_json::Value| format!("{} {} {}", pair["from"], pair["to"], pair["bytes"]);
        Vec::from_iter(pairs.as_array().unwrap().iter().map(bytes))
    };
    let flat = traffic("--mca coll basic,self");
    assert_eq!(flat, traffic("--mca coll_sm_priority 0"));
    assert_ne!(flat, traffic(""));
    let ring = traffic("--mca coll ^sm --mca coll_tuned_allgather_algorithm 4");
    assert_eq!(ring, traffic("--mca coll ^sm --mca coll_allgather_algorithm ring"));
    assert_ne!(ring, flat);
}

#[test]
fn a_hint_is_given_only_for_a_likely_typo() {
    let sandbox = Sandbox::new();
    let option =
        sandbox.run("mpirun --frobnicate true").fails_with("no option -frobnicate; --help");
    let name = sandbox.run("mpirun -np 1 --mca frobnicate 1 true").succeeds().says("frobnicate");
    assert!(!option.stderr.contains("nearest") && !name.stderr.contains("nearest"));
    let job = sandbox.run("mpirun -np 1 --mca rmaps_base_maping_policy node true");
    job.succeeds().says("the nearest is rmaps_base_mapping_policy");
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_source() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "a\nb\n");
    sandbox.write("comment", "a\n/* b\n");
    for (options, cause) in [
        ("-host +n1", "there is no host +n1: a job without a hostfile"),
        ("-hostfile hosts -host +n2", "the hostfile hosts has only +n0 to +n1"),
        ("-hostfile hosts -np 1 true : -host +e:2", "more unused hosts than the 1 left"),
        ("-hostfile hosts -host +x", "\"+x\" is none of +nINDEX"),
        ("-hostfile hosts -host ^a,b", "-host leaves no host"),
        ("-hostfile comment", "the comment on line 2 has no end"),
        ("--default-hostfile hosts -host c", "c is not in the default hostfile hosts"),
        ("-hostfile hosts --mca rmaps seq -np 3", "seq has lines for 2"),
        (
            "--mca rmaps_base_mapping_policy nod",
            "rmaps_base_mapping_policy (command line): --map-by nod",
        ),
        ("--mca orte_tag_output perhaps", "expected 0, 1, false or true"),
        ("--mca coll_tuned_gather_algorithm 4", "expected 0, 1 (basic_linear), 2 (binomial)"),
        ("--mca coll ^hierach", "\"hierach\" is none of"),
        ("--mca plm slrum", "\"slrum\" is none of"),
        ("--mca coll ^sm true : --mca coll sm", "coll holds for the whole job"),
        ("-npernode 2 -npersocket 1", "give only one"),
        ("--prefix /x -host a:2 -np 1 true : --prefix /y", "a cannot have both --prefix /x and /y"),
        ("-np 2 -xterm 2", "the job's last rank is 1"),
        ("--preload-files absent", "cannot preload absent: No such file"),
    ] {
        sandbox.run(format!("mpirun --do-not-launch {options} true")).fails_with(cause);
    }
}

#[test]
fn the_installations_default_hostfile_holds_once_it_names_a_host() {
    let sandbox = Sandbox::new();
    let hosts = |options| {
        let start = "OPAL_PREFIX=site mpirun --do-not-launch --display-allocation";
        sandbox.run(format!("{start} {options} true")).succeeds().stdout.clone()
    };
    let here = hosts("");
    sandbox.write("site/etc/openmpi-default-hostfile", "# no hosts yet\n");
    assert_eq!(hosts(""), here);
    sandbox.write("site/etc/openmpi-default-hostfile", "a slots=3\n");
    assert_eq!(hosts(""), "a slots=3\n");
    assert_eq!(hosts("--default-hostfile none"), here);
}

#[test]
fn a_host_that_differs_from_what_was_assumed_says_so() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    sandbox.run("mpirun -host a -npersocket 1 true").succeeds().quietly();
    sandbox.write("hosts", "a sockets=99\n");
    let job = sandbox.run("mpirun -hostfile hosts -npersocket 1 touch started");
    job.fails_with("but ranks were mapped for 99");
    assert!(!sandbox.path("started").exists());
}

#[test]
fn every_rank_gets_all_the_input_although_one_reads_none() {
    let line = "head -c 3000000 /dev/zero | mpirun --stdin all -np 2 wc -c : -np 1 true";
    assert_eq!(Sandbox::new().run(line).succeeds().stdout, "3000000\n".repeat(2));
}

#[test]
fn a_preloaded_file_replaces_an_older_one_and_spares_its_original() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    sandbox.write("data/tool", "#!/bin/sh\necho new\n");
    sandbox.write("far/data/tool", "old");
    let script = "chmod +x data/tool; ln data/tool link
        mpirun -host a,b -wdir far --preload-files data/tool data/tool
        mpirun -host a,b --preload-files data/tool true && test link -ef data/tool";
    assert_eq!(sandbox.run(script).succeeds().stdout, "new\nnew\n");
}

#[test]
fn a_timestamp_is_the_local_time() {
    let script = "export TZ=AAA-7 LC_ALL=C; date +%s
        date +%s -d \"$(mpirun -np 1 --timestamp-output echo | cut -d'<' -f1)\"; date +%s";
    let job = Sandbox::new().run(script).succeeds().quietly();
    let times = Vec::from_iter(job.stdout.lines().map(|it| it.parse::<u64>().unwrap()));
    assert!(times.len() == 3 && times.is_sorted(), "{times:?}");
}
