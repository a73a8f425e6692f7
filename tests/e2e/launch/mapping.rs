//! Hostfiles, rankfiles, and which host gets each rank.

use k2mpi_tests::Sandbox;

use super::{hosts_of, pretend_hosts, this_host, with_actor};

/// The host of each rank in order, from `--display-map`.
#[track_caller]
pub fn map(sandbox: &Sandbox, options: &str) -> String {
    let shown =
        sandbox.run(format!("mpirun --do-not-launch --display-map {options} true")).succeeds();
    let (mut host, mut places) = ("", Vec::new());
    for (name, _) in shown.stdout.lines().map(|line| line.split_once(": ").unwrap()) {
        match name.strip_prefix("    rank ") {
            Some(rank) => places.push((rank.parse::<u32>().unwrap(), host)),
            None => host = name,
        }
    }
    places.sort_unstable();
    places.iter().map(|(_, host)| *host).collect::<Vec<_>>().join(" ")
}

#[test]
fn ranks_land_where_open_mpi_puts_them() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "a slots=2\nb slots=2 max_slots=2\nc\n");
    sandbox.write("aside", "a slots=0\nb\n");
    for (options, hosts) in [
        ("-np 8 -host a,b", "a a a a b b b b"),
        ("-np 3 -H a,b", "a a b"),
        ("-host a,b,b", "a b b"),
        ("-host a:2 -host b", "a a b"),
        ("-hostfile hosts", "a a b b c"),
        ("-machinefile hosts -np 3", "a a b"),
        ("-hostfile hosts -np 8", "a a a a b b c c"),
        ("-hostfile hosts -bynode", "a b c a b"),
        ("-hostfile hosts --map-by node -np 7", "a b c a b c a"),
        ("-hostfile hosts --map-by slot:span -np 3", "a b c"),
        ("-hostfile hosts -npernode 2", "a a b b c c"),
        ("-hostfile hosts --map-by ppr:1:node", "a b c"),
        ("-hostfile hosts -pernode -np 2", "a b"),
        ("-hostfile hosts -host c,a", "c a a"),
        ("-hostfile hosts -np 1 true : -np 3", "a a b b"),
        ("-host a -np 1 true : -host b,c -np 2", "a b c"),
        ("-hostfile aside -np 3", "b b b"),
        ("-nolocal -host localhost,a -np 2", "a a"),
    ] {
        assert_eq!(map(&sandbox, options), hosts, "{options}");
    }
    let here = this_host();
    assert_eq!(
        map(&sandbox, &format!("-host localhost,a,127.0.0.1,{here}")),
        format!("{here} {here} {here} a")
    );
}

#[test]
fn a_refusal_gives_its_reason_and_starts_no_rank() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "localhost max_slots=2\n");
    for (options, cause) in [
        ("-np 3 -hostfile hosts", "3 ranks are asked for, but there is room for 2"),
        ("-np 3 -hostfile hosts -bynode", "max_slots=2"),
        ("-np 2 -host localhost --nooversubscribe", "without oversubscribing there is room for 1"),
        ("-np 3 -npernode 2 -host localhost", "at 2 a host there is room for 2"),
        ("-hostfile hosts -host b", "b is not in the hostfile hosts"),
    ] {
        sandbox.run(format!("mpirun {options} touch started")).fails_with(cause);
    }
    assert!(!sandbox.path("started").exists());
}

#[test]
fn host_names_are_not_cut_at_a_dot() {
    let sandbox = with_actor();
    pretend_hosts(&sandbox, "");
    sandbox.write("hosts", "n.a.test slots=2\nn.b.test slots=2\n");
    let job =
        sandbox.run("mpirun -hostfile hosts ./actor init say swap=9 finalize").succeeds().quietly();
    assert_eq!(hosts_of(&job), "n.a.test n.a.test n.b.test n.b.test");
}

#[test]
fn a_hostfile_reads_the_same_from_any_editor() {
    let sandbox = Sandbox::new();
    for text in [
        "\u{feff}a slots=2\r\nb\r\n",
        "# hosts\n\n\ta\tslots = 2\t# first\n \nb max-slots=1",
        "a:2\rb\r",
        "a\nb SLOTS=1\na\n",
    ] {
        sandbox.write("hosts", text);
        assert_eq!(map(&sandbox, "-hostfile hosts"), "a a b", "{text:?}");
    }
}

#[test]
fn a_malformed_line_is_named() {
    let sandbox = Sandbox::new();
    for (option, text, cause) in [
        ("-hostfile", "a\n\nb slots=two", "file:3: \"two\" is not a number of slots"),
        ("-hostfile", "a slot=2", "file:1: \"slot\" is none of slots"),
        ("-hostfile", "a 2", "file:1: expected slots=N or max_slots=N, but found \"2\""),
        ("-hostfile", "a,b", "file:1: expected `HOST [slots=N]"),
        ("-hostfile", "slots=2", "file:1: expected `HOST [slots=N]"),
        ("-hostfile", "a slots=3 max_slots=2", "file:1: slots=3 is more than max_slots=2"),
        ("-hostfile", "# nothing\n", "names no host"),
        ("-rf", "rank 0=a slot=0\nrank 0=b slot=0", "file:2: rank 0 was already placed at file:1"),
        ("-rf", "rank 0=a slot=x", "file:1: expected a slot such as"),
        ("-host a -rf", "rank 0=b slot=0", "file:1: b is not among the job's hosts"),
    ] {
        sandbox.write("file", text);
        sandbox.run(format!("mpirun --do-not-launch {option} file true")).fails_with(cause);
    }
}

#[test]
fn a_rankfile_places_its_ranks_and_leaves_the_rest_to_the_slots() {
    let sandbox = Sandbox::new();
    sandbox.write("ranks", "rank 0=b slot=0\nrank 2 = +n0 slot=0:0\nrank 1=b slot=0\n");
    assert_eq!(map(&sandbox, "-host a,b,c -rf ranks"), "b b a");
    assert_eq!(map(&sandbox, "-host a,b,c -rf ranks -np 4"), "b b a c");
}

#[test]
fn a_slurm_allocation_gives_the_hosts_and_limits_others() {
    let sandbox = Sandbox::new();
    let inside =
        "SLURM_JOB_NODELIST='c1n[1-2],c2n1' SLURM_TASKS_PER_NODE='2(x2),1' mpirun --do-not-launch";
    let shown = sandbox.run(format!("{inside} --display-map true | grep -v '^ '")).succeeds();
    assert_eq!(shown.stdout, "c1n1: 2 ranks\nc1n2: 2 ranks\nc2n1: 1 rank\n");
    sandbox
        .run(format!("{inside} -host c3n1 true"))
        .fails_with("c3n1 is not in Slurm's allocation");
}
