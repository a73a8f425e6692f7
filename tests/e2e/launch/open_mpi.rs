//! Open MPI's options and names, where a row of docs/moving.md cannot show enough.

use k2mpi_tests::Sandbox;

use super::mapping::map;
use super::{pretend_hosts, with_actor};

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
    let job = sandbox.run("mpirun -np 1 --mca coll_tuned_bcast_algorithmm 1 true");
    job.succeeds().says("the nearest is coll_tuned_bcast_algorithm");
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_source() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "a\nb\n");
    sandbox.write("other/hosts", "c\n");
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
        (
            "--mca topo_reorder 1 true : --mca topo_reorder 0",
            "topo_reorder holds for the whole job",
        ),
        ("-gmca gateway_count 0 true : --mca gateway_count 1", "gateway_count holds for the whole"),
        ("-npernode 2 -npersocket 1", "give only one"),
        ("-npernode 2 -pernode", "give only one"),
        ("-npernode 2 --map-by seq", "give only one"),
        ("-bynode -bysocket", "the mapping policy cannot be both node and socket"),
        ("--map-by slot --mca rmaps_base_bynode 1", "cannot be both slot and node"),
        ("--mca rmaps seq --mca rmaps_base_mapping_policy node", "(command line) disagree"),
        ("-bind-to-core -bind-to-socket", "the binding policy cannot be both core and socket"),
        ("--bind-to none --slot-list 0", "give only one"),
        ("--map-by slot:PE=2 --cpus-per-proc 1", "give only one"),
        ("--map-by slot:oversubscribe --nooversubscribe", "give only one"),
        (
            "--preload-files hosts,other/hosts --preload-files-dest-dir to",
            "cannot preload both hosts and other/hosts as to/hosts",
        ),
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
fn an_allocation_is_any_part_of_the_site_and_its_hosts_keep_their_users() {
    let sandbox = Sandbox::new();
    sandbox.write("site/etc/openmpi-default-hostfile", "a\nme@b slots=1\nc\n");
    sandbox.write("mine", "you@x\n");
    let hosts = |nodes, options| {
        let slurm = format!("SLURM_NODELIST={nodes} SLURM_TASKS_PER_NODE='2(x2)'");
        let start = "OPAL_PREFIX=site mpirun --do-not-launch --display-allocation";
        sandbox.run(format!("{slurm} {start} {options} true")).succeeds().stdout.clone()
    };
    assert_eq!(hosts("b,c", ""), "me@b slots=1\nc slots=2\n");
    assert_eq!(hosts("x,y", ""), "x slots=2\ny slots=2\n");
    assert_eq!(hosts("x,y", "-hostfile mine"), "you@x slots=2\n");
    sandbox.write("ranks", "rank 0=x\nrank 1=me@y\n");
    assert_eq!(map(&sandbox, "-host you@x,y -rf ranks"), "you@x me@y");
}

#[test]
fn a_higher_source_overrides_a_whole_group_of_options() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "a slots=4 sockets=1 cores=4\nb slots=4 sockets=1 cores=4\n");
    let placed = |options: &str| {
        let start = "mpirun -hostfile hosts --do-not-launch --display-map --report-bindings";
        let job = sandbox.run(format!("{start} {options} true"));
        (job.stdout.clone(), job.stderr.clone())
    };
    for (setting, options, same) in [
        ("rmaps_ppr_n_pernode = 4", "-pernode", ""),
        ("rmaps_base_mapping_policy = slot:PE=2", "-np 2 --cpus-per-proc 4", ""),
        ("rmaps_base_mapping_policy = node:PE=4", "-np 4 --cpus-per-proc 2", "-bynode"),
        ("rmaps_base_mapping_policy = node", "-np 4 --loadbalance", ""),
        ("rmaps_base_mapping_policy = ppr:2:node", "-byslot", ""),
        ("rmaps_base_mapping_policy = ppr:2:node", "-npernode 4", ""),
        ("rmaps_base_mapping_policy = slot:oversubscribe", "-np 9 --nooversubscribe", ""),
        ("hwloc_base_slot_list = 1", "-np 2 --bind-to none", ""),
        ("hwloc_base_slot_list = 1", "-np 2 --cpus-per-proc 2", ""),
        ("hwloc_base_binding_policy = core", "-np 2 -bynode", "--bind-to core"),
        ("rmaps_ppr_n_pernode = 4", "--mca rmaps_base_bynode 1", ""),
        ("rmaps_ppr_n_pernode = 4", "-am higher", ""),
    ] {
        sandbox.write("higher", "rmaps_ppr_pernode = 1");
        sandbox.write(".openmpi/mca-params.conf", "");
        let expected = placed(&format!("{options} {same}"));
        assert!(expected.0.contains("rank 0") || expected.1.contains("without oversubscribing"));
        sandbox.write(".openmpi/mca-params.conf", setting);
        assert_eq!(placed(options), expected, "{setting} and {options}");
    }
}

#[test]
fn every_file_of_am_is_read_and_the_first_wins() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "routed_radix = 1");
    sandbox.write("b", "routed_radix = 2\nmpi_strict = 1");
    let line = "mpirun -np 1 -am a -am b printenv OMPI_MCA_routed_radix OMPI_MCA_mpi_strict";
    assert_eq!(sandbox.run(line).succeeds().quietly().stdout, "1\n1\n");
}

#[test]
fn a_programs_own_value_overrides_the_jobs() {
    let sandbox = Sandbox::new();
    sandbox.write("app", "--mca btl sm -np 1 printenv OMPI_MCA_btl\n-np 1 printenv OMPI_MCA_btl");
    let show = "-np 1 printenv OMPI_MCA_btl";
    for (options, first, second) in [
        (format!("-gmca btl ^sm {show} : --mca btl self,tcp {show}"), "^sm", "self,tcp"),
        (format!("-gmca btl ^sm --mca btl tcp {show} : {show}"), "tcp", "^sm"),
        (format!("{show} : --mca btl self --mca btl tcp {show}"), "self,tcp", "self,tcp"),
        ("--mca btl tcp --app app".into(), "sm", "tcp"),
    ] {
        let job = sandbox.run(format!("mpirun --tag-output {options}")).succeeds().quietly();
        let lines = [format!("[1,0]<stdout>:{first}"), format!("[1,1]<stdout>:{second}")];
        assert_eq!(job.sorted_lines(), lines, "{options}");
    }
}

#[test]
fn a_job_is_set_up_for_the_transports_of_all_its_programs() {
    let sandbox = with_actor();
    let actor = "./actor init swap=1000 finalize";
    let start = "mpirun --mca btl_base_verbose 1 --mca btl self,tcp -np 1";
    let job = sandbox.run(format!("{start} {actor} : -np 2 --mca btl self,sm,tcp {actor}"));
    job.succeeds().says(" by sm: ").says(" by tcp: ");
    let others = format!("-host c1n2,c1n3 --mca btl self,hlink,tcp {actor}");
    let job = sandbox.run(format!("{start} --sim cartridge -host c1n1 {actor} : -np 2 {others}"));
    job.succeeds().says("rank 1 on c1n2 reaches rank 2 on c1n3 by hlink");
}

#[test]
fn firmware_refuses_the_options_of_placement() {
    let sandbox = Sandbox::new();
    for (options, cause) in [
        ("-npernode 2", "firmware takes no --npernode"),
        ("--mca orte_rankfile ranks", "firmware takes no --rankfile"),
        ("-hostfile hosts", "firmware takes no hostfile"),
    ] {
        sandbox.run(format!("mpirun --qemu cartridge {options} program")).fails_with(cause);
    }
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
fn input_for_a_slow_rank_is_kept_whole_and_not_in_memory() {
    let sandbox = Sandbox::new();
    let fast = "cmp data && grep VmHWM /proc/$PPID/status; touch go";
    let slow = "until [ -e go ]; do sleep 0.05; done; cmp data";
    let job = format!("mpirun --stdin all -np 1 sh -c '{fast}' : -np 2 sh -c '{slow}' <data");
    let job = sandbox.run(format!("seq 6000000 >data; {job}")).succeeds().quietly();
    let agents_peak_kib: u32 = job.stdout.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(agents_peak_kib < 30_000, "the input is 46,000 KiB: {}", *job);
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
fn hosts_that_share_a_folder_run_what_another_is_preloading() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    sandbox.write("tool", "#!/bin/sh\necho new\n");
    let script = "chmod +x tool; mkdir far; for round in $(seq 25); do
        echo old >far/tool; mpirun -host a,b,c,d,e,f -wdir far --preload-files tool ./tool; done";
    assert_eq!(sandbox.run(script).succeeds().quietly().stdout, "new\n".repeat(25 * 6));
}

#[test]
fn a_timestamp_is_the_local_time() {
    let script = "export TZ=AAA-7 LC_ALL=C; date +%s
        date +%s -d \"$(mpirun -np 1 --timestamp-output echo | cut -d'<' -f1)\"; date +%s";
    let job = Sandbox::new().run(script).succeeds().quietly();
    let times = Vec::from_iter(job.stdout.lines().map(|it| it.parse::<u64>().unwrap()));
    assert!(times.len() == 3 && times.is_sorted(), "{times:?}");
}
