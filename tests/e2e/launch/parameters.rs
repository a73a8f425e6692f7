//! MCA parameters and `ompi_info`.

use std::fs;

use k2mpi_tests::{Sandbox, repository};

use super::{pretend_hosts, with_actor};

#[test]
fn each_source_overrides_the_next() {
    let sandbox = Sandbox::new();
    let in_force = |before: &str, options: &str| {
        let line =
            format!("OPAL_PREFIX=site {before} ompi_info {options} -param routed all --parsable");
        let shown = sandbox.run(line).succeeds().quietly();
        let field = |name| shown.stdout.lines().find_map(|line| line.split_once(name)).unwrap().1;
        let home = format!("{}/", sandbox.root().display());
        format!(
            "{} {}",
            field(":routed_radix:value:"),
            field(":routed_radix:source:").replace(&home, "")
        )
    };
    assert_eq!(in_force("", ""), "32 default");
    sandbox.write("site/etc/openmpi-mca-params.conf", "routed_radix = 1\n");
    assert_eq!(in_force("", ""), "1 site/etc/openmpi-mca-params.conf:1");
    sandbox.write(
        ".openmpi/mca-params.conf",
        "\u{feff}# mine\r\nrouted_radix=9\r\n\r\n\trouted_radix\t= \"2\" # last\r\n",
    );
    assert_eq!(in_force("", ""), "2 .openmpi/mca-params.conf:4");
    sandbox.write("moved", "routed_radix = 3");
    assert_eq!(in_force("", "--mca mca_base_param_files moved"), "3 moved:1");
    assert_eq!(in_force("OMPI_MCA_routed_radix=4", ""), "4 environment");
    assert_eq!(in_force("OMPI_MCA_routed_radix=4", "-mca routed_radix 5"), "5 command line");
}

#[test]
fn settings_and_ompi_variables_reach_ranks_on_every_host() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    let options = "-host localhost,far --mca btl self -mca btl tcp";
    let job = sandbox
        .run(format!("OMPI_MCA_btl=sm OMPI_OWN=x mpirun {options} printenv OMPI_MCA_btl OMPI_OWN"));
    assert_eq!(job.succeeds().sorted_lines(), ["self,tcp", "self,tcp", "x", "x"]);
}

#[test]
fn a_bad_value_or_line_is_an_error_that_says_where() {
    let sandbox = with_actor();
    let bad = |line: &str, cause| {
        assert_eq!(sandbox.run(format!("{line} ./actor init say")).fails_with(cause).stdout, "");
    };
    bad("mpirun --mca btl self,hlnk", "btl = \"self,hlnk\" (command line): \"hlnk\" is none of");
    bad("mpirun --mca btl_tcp_if_include 10.0.0.0/33", "is neither a name like eth0 nor a subnet");
    bad("mpirun -np 2 --mca btl tcp --mca btl_tcp_if_include absent0", "matches no interface");
    bad("OMPI_MCA_btl_base_verbose=loud", "(environment): expected a whole number");
    sandbox.write(".openmpi/mca-params.conf", "\nprogress_thread = perhaps\n");
    bad("mpirun", "mca-params.conf:2): expected 0, 1, false or true");
    sandbox.write(".openmpi/mca-params.conf", "btl = sm\n\nbtl sm\n");
    bad("mpirun", "mca-params.conf:3: expected `name = value`");
}

#[test]
fn an_unknown_name_gets_one_warning_and_tis_names_get_none() {
    let sandbox = with_actor();
    for start in ["mpirun -np 4 --mca btl_tcp_if_inclde lo", "OMPI_MCA_btl_tcp_if_inclde=lo"] {
        let job = sandbox.run(format!("{start} ./actor init finalize")).succeeds();
        assert_eq!(job.says("the nearest is btl_tcp_if_include").stderr.lines().count(), 1);
    }
    let tis = "--mca btl_hlink_rx_thread 0 --mca btl_srio_pdsp_credit_period 3 --mca osc pt2pt --mca orte_base_help_aggregate 0";
    let job = sandbox.run(format!("mpirun -np 2 {tis} ./actor init finalize"));
    assert_eq!(job.succeeds().quietly().stdout, "");
}

#[test]
fn each_pairs_transport_is_explained() {
    let sandbox = with_actor();
    pretend_hosts(&sandbox, "");
    let run = |btl| {
        sandbox.run(format!("mpirun -np 3 -host a,b --mca btl_base_verbose 100 --mca btl {btl} ./actor init swap=9 finalize"))
    };
    run("self,sm,tcp")
        .succeeds()
        .says("rank 0 on a reaches rank 1 on a by sm: it is faster than tcp")
        .says("rank 2 on b reaches rank 0 on a by tcp: no other transport in use joins them");
    run("^sm").succeeds().says("rank 0 on a reaches rank 1 on a by tcp");
    // Whichever rank fails first ends the job, perhaps before the others have explained.
    run("self,sm").fails_with("is unreachable from rank").says("by nothing: no transport");
}

#[test]
fn ompi_info_shows_what_is_asked_for() {
    let sandbox = Sandbox::new();
    let names = |options: &str| {
        let shown = sandbox.run(format!("ompi_info {options}")).succeeds().quietly();
        let heads = shown.stdout.lines().filter(|line| !line.starts_with(' '));
        heads.map(|line| line.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let (all, btl, tcp) = (names("--param all"), names("--param btl all"), names("-param btl tcp"));
    assert_eq!(all, names("--param all all --level 9"));
    let starting =
        |prefix| all.iter().filter(|name| name.starts_with(prefix)).cloned().collect::<Vec<_>>();
    assert_eq!((btl, &tcp), (starting("btl"), &starting("btl_tcp_")));
    assert!(tcp.contains(&"btl_tcp_if_include".into()));

    sandbox
        .run("OMPI_MCA_btl=sm ompi_info --param btl base")
        .succeeds()
        .prints("btl = \"sm\" (list, from: environment)");
    sandbox.run("ompi_info --param blt all").fails_with("no parameter belongs to blt all");
    sandbox.run("ompi_info").succeeds().prints("MCA btl: hlink");
    assert!(!names("--missing").contains(&"MPI_Send".into()));
    assert!(names("--missing").iter().all(|name| name.starts_with("MPI_")));
}

#[test]
fn the_manuals_list_is_current() {
    let page = Sandbox::new().run("ompi_info --markdown").succeeds();
    let manual = fs::read_to_string(repository().join("docs/parameters.md")).unwrap();
    assert!(page.stdout == manual, "run `ompi_info --markdown >docs/parameters.md`");
}

#[test]
fn one_job_mixes_every_transport() {
    let actor = "./actor init swap=100000 finalize";
    let start = "mpirun --sim moonshot-12 --mca btl_base_verbose 1";
    let off_the_fabric = format!("-host c4n1 -np 1 -x OMPI_MCA_btl=tcp {actor}");
    let job = with_actor()
        .run(format!("{start} -host c1n1:2,c1n2,c7n1 {actor} : {off_the_fabric}"))
        .succeeds();
    for peer in
        ["1 on c1n1 by sm", "2 on c1n2 by hlink+srio", "3 on c7n1 by srio", "4 on c4n1 by tcp"]
    {
        assert!(job.stderr.contains(&format!("rank 0 on c1n1 reaches rank {peer}:")), "{}", *job);
    }
}

#[test]
fn a_boards_own_file_holds_for_that_board_alone() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    // Each process has its working folder for its board's root.
    sandbox.write("etc/k2mpi/mca-params.conf", "k2h_edma_queue = 1\n");
    sandbox.write("far/etc/k2mpi/mca-params.conf", "k2h_edma_queue = 2\n");
    let show = "$TREE/bin/ompi_info -param k2h all -parsable";
    let line =
        format!("mpirun --mca k2h_root . -host localhost {show} : -host far -wdir far {show}");
    let job = sandbox.run(line).succeeds();
    job.prints(":k2h_edma_queue:value:1").prints(":k2h_edma_queue:value:2");
}
