//! `k2mpi doctor` and `k2mpi bench`.

use k2mpi_bus::BusAddress;
use k2mpi_model::InjectedFault;
use k2mpi_tests::Sandbox;

use crate::boards::TestCluster;

#[test]
fn healthy_clusters_pass_every_check() {
    let sandbox = Sandbox::new();
    for topology in ["evm-pair", "star-8", "moonshot-12"] {
        let report = sandbox.run(format!("k2mpi doctor --sim {topology}")).succeeds().quietly();
        assert!(
            report.stdout.lines().all(|line| line.ends_with("checks pass")),
            "{}",
            report.stdout
        );
    }
    let report = sandbox.run("k2mpi doctor --sim cartridge --node c1n1").succeeds();
    report
        .prints("SRIO port 1 leads to c1n4 port 0")
        .prints("EDMA can read through Hyperlink port 1");
    let report = sandbox.run("k2mpi doctor --sim cartridge --path c1n1 c1n3").succeeds();
    assert_eq!(report.prints("c1n3 answers a packet").stdout.matches("hyperlink from").count(), 2);
}

#[test]
fn a_path_is_followed_as_far_as_its_first_bad_port() {
    let site = TestCluster::new("moonshot-12");
    let doctor = |options| site.run(format!("k2mpi doctor --sim-state state {options}"));
    doctor("--all").exits_with(1).prints("the node holds no plan");
    site.run("k2mpi provision --sim-state state").succeeds();
    doctor("--path c1n3 c7n3").succeeds().prints("c7n3 answers");

    let cut = doctor("--path c1n3 c7n3 --sim-cut srio,c1n1,c4n1").exits_with(1);
    let last = cut.stdout.lines().rev().nth(1).unwrap();
    assert!(last.starts_with("  FAIL  c1n1: SRIO port") && last.contains("is down"), "{last}");

    // Empties c1n1's forwarding table.
    for (register, value) in [(0x0290_00E0, u32::MAX), (0x0290_00E4, 0x3_FFFF)] {
        (0..8).for_each(|entry| site.cluster.soc(0).write(BusAddress(register + 8 * entry), value));
    }
    doctor("--path c1n3 c7n3").exits_with(1).prints("FAIL  c1n1: its table does not send ID");
}

#[test]
fn running_boards_are_checked_against_the_topology_file() {
    let site = TestCluster::new("cartridge");
    let _services = site.serve_cartridge();
    let doctor = |options| site.run(format!("k2mpi doctor {options}"));
    doctor("--node c1n2")
        .succeeds()
        .prints("owns the node")
        .prints("Hyperlink port 1 leads to node 0");
    doctor("--topology cartridge --path c1n1 c1n3").succeeds().prints("c1n3 answers");

    site.cluster.inject(2, InjectedFault::CorrectedEcc(1)).unwrap();
    let report =
        doctor("--topology cartridge --all").succeeds().prints("port 1 has had 1 corrected");
    assert_eq!(report.stdout.matches("checks pass").count(), 4);

    let miswired = doctor("--topology mesh-4 --node c1n1").exits_with(1);
    miswired.prints("FAIL  it is node 0 of plan").prints("c1n4 port 0, not to c1n3 port 0");
    let surplus = doctor("--topology cartridge --without srio,c1n1,c1n2 --node c1n1");
    surplus.exits_with(1).prints("which the topology does not say");
}

#[test]
fn doctor_says_whether_writes_keep_their_order_and_edma_reaches_each_window() {
    let sandbox = Sandbox::new();
    let doctor =
        |options| sandbox.run(format!("k2mpi doctor --sim cartridge --node c1n1 {options}"));
    doctor("")
        .succeeds()
        .prints("ok    EDMA's writes through Hyperlink port 0 land in order")
        .prints("ok    SRIO's writes to c1n3 land in order");
    doctor("--sim-behaviour reordered-writes")
        .succeeds()
        .prints("warn  EDMA's writes through Hyperlink port 0 are reordered")
        .prints("warn  SRIO's writes to c1n3 are reordered");
    doctor("--sim-behaviour no-edma-to-port-0")
        .succeeds()
        .prints("warn  EDMA cannot read through Hyperlink port 0")
        .prints("ok    EDMA can read through Hyperlink port 1");
    doctor("--sim-behaviour inverted-context").succeeds().prints("ok    an LSU gives each command");
}

#[test]
fn doctor_says_which_masters_snoop_and_why_the_others_do_not() {
    let sandbox = Sandbox::new();
    let doctor =
        |board| sandbox.run(format!("k2mpi doctor --sim evm-pair --node c1n1 --sim-board {board}"));
    assert_eq!(doctor("sdk").succeeds().stdout.matches(" snoops the caches").count(), 3);
    doctor("m800").succeeds().prints("SRIO snoops").prints("MPAX does not let Hyperlink snoop");
    assert_eq!(doctor("mainline").succeeds().stdout.matches("inner shareable").count(), 3);
}

#[test]
fn one_report_has_all_that_was_found_on_every_board() {
    let site = TestCluster::new("cartridge --sim-behaviour reordered-writes");
    let _services = site.serve_cartridge();
    let doctor =
        |file| site.run(format!("k2mpi doctor --topology cartridge --all --report {file}"));
    assert_eq!(doctor("nowhere/report").fails_with("cannot write the report").stdout, "");

    site.write("report", "x".repeat(1 << 20));
    doctor("report").succeeds().prints("SRIO's writes to c1n3 are reordered");
    let report: serde_json::Value = site.read_json("report");
    assert_eq!((&report["format"], report["hosts"].as_array().unwrap().len()), (&1.into(), 4));
    let host = &report["hosts"][3];
    assert_eq!(host["name"], "c1n4");
    assert!(host["findings"].as_array().unwrap().iter().any(|it| it["grade"] == "warn"));
    assert!(host["device_tree"]["/compatible"].as_str().unwrap().contains("ti,k2hk"));
    assert_eq!(host["parameters"]["k2h_link_timeout"], "5");
    assert!(host["kernel"].is_object() && host["registers"]["Hyperlink SES_MPAXH 0"].is_string());
}

#[test]
fn a_port_that_ignores_the_all_ones_id_or_has_lost_its_segments_is_named() {
    let site = TestCluster::new("evm-pair");
    site.run("k2mpi provision --sim-state state").succeeds();
    // Clear c1n2's routing register for that ID, and then all of c1n1's Hyperlink segments.
    site.cluster.soc(1).write(BusAddress(0x0291_B3C0), 0);
    for segment in 0..32 {
        site.cluster.soc(0).write(BusAddress(0x2140_0038), segment);
        site.cluster.soc(0).write(BusAddress(0x2140_003C), 0);
    }
    let report = site.run("k2mpi doctor --sim-state state --node c1n1").exits_with(1);
    report
        .prints("SRIO port 0 is up, but c1n2 port 0 does not answer")
        .prints("has lost its segments");
}

#[test]
fn a_board_without_devices_is_told_what_to_install() {
    let sandbox = Sandbox::new();
    let doctor = || sandbox.run("OMPI_MCA_k2h_root=$PWD k2mpi doctor").exits_with(1);
    doctor().prints("this machine is not a K2H");
    sandbox.write("proc/device-tree/compatible", "ti,k2hk\0");
    doctor().prints("no UIO device offers the SRIO registers").prints("to do: include k2mpi.dtsi");
    sandbox.write("dev/mem", "");
    doctor().prints("only root's ranks").prints("FAIL  there is no DMA memory");
}

#[test]
fn bench_measures_each_size_with_no_compiler() {
    let sandbox = Sandbox::new();
    let report = sandbox.run("k2mpi bench --to 5000 --time 1ms --sim evm-pair --mca btl self,srio");
    let report = report.succeeds().prints("on c1n2, over srio").prints("say nothing of a K2H");
    let rows = report.stdout.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<f64>> =
        rows.map(|row| row.split_whitespace().map(|it| it.parse().unwrap()).collect()).collect();
    let sizes = [0].into_iter().chain((0..13).map(|power| 1 << power)).chain([5000]);
    assert!(rows.iter().map(|row| row[0]).eq(sizes.map(f64::from)));
    assert!(rows.iter().all(|row| row.len() == 4 && row[1] > 0.0));

    sandbox
        .run("k2mpi bench --from 1k --to 1k --time 1ms -np 3")
        .succeeds()
        .prints("rank 2")
        .prints("over sm");
    sandbox.run("k2mpi bench -np 1").fails_with("it takes two ranks");
    sandbox.run("k2mpi bench --from 2m --to 1m").fails_with("must not exceed");
}

#[test]
fn bench_writes_a_cost_file_that_jobs_accept() {
    let sandbox = Sandbox::new();
    let measured = |job: &str, file: &str| {
        let run = sandbox.run(format!("k2mpi bench --costs --time 1ms {job} >{file}")).succeeds();
        let text = sandbox.read(file);
        assert!(text.starts_with("k2mpi costs 1\n# rank 0 on "), "{text}");
        let lines = text.lines().filter(|line| line.ends_with("# measured"));
        (Vec::from_iter(lines.filter_map(|line| line.split(' ').next())).join(" "), run)
    };
    let (names, _) = measured("--sim cartridge --mca mpi_costs srio_hop_ns=77", "first");
    for name in ["copy_rate", "reduce_rate", "receive_ns", "srio_setup_ns", "hyperlink_latency_ns"]
    {
        assert!(names.contains(name), "{names}");
    }
    assert!(sandbox.read("first").contains("say nothing of a K2H"));

    let (names, _) = measured("--tag-output --mca mpi_costs_file first", "second");
    assert_eq!(names, "copy_rate checksum_rate reduce_rate sm_latency_ns");
    assert!(sandbox.read("second").contains("srio_hop_ns = 77 "));

    let (names, run) = measured("--sim cartridge -host c1n1,c1n3", "diagonal");
    run.says("hlink is not measured");
    assert!(names.contains("srio_hop_ns") && !names.contains("hyperlink"), "{names}");
    sandbox.run("k2mpi bench --costs -np 1").fails_with("it takes two ranks");
}

#[test]
fn a_topology_that_is_bad_or_lacks_this_board_is_one_finding_among_the_rest() {
    let site = TestCluster::new("cartridge");
    site.write("broken.json", "{");
    for (topology, cause) in [("broken.json", "broken.json"), ("evm-pair", "c1n3")] {
        let line = format!("k2mpi doctor --node c1n3 --topology {topology} --report report");
        site.run(line).exits_with(1).prints("to do: fix the topology file");
        let report: serde_json::Value = site.read_json("report");
        let findings = report["hosts"][0]["findings"].as_array().unwrap();
        let has = |grade: &str, text: &str| {
            let says = |it: &serde_json::Value| it["what"].as_str().unwrap().contains(text);
            findings.iter().any(|it| it["grade"] == grade && says(it))
        };
        assert!(has("fail", cause) && has("ok", "DMA memory"), "{findings:?}");
    }
}

#[test]
fn a_node_that_another_tool_holds_is_refused_and_not_waited_for() {
    let site = TestCluster::new("evm-pair");
    let beside_another =
        |tool| site.run(format!("flock state/root-c1n2/run/k2mpi/tool k2mpi {tool}")).exits_with(1);
    let refusal = "another doctor or topo discover is using the node";
    beside_another("topo discover -host c1n1,c1n2")
        .says("cannot discover the links of c1n2")
        .says(refusal);
    let _service = site.serve("c1n2", "");
    beside_another("doctor --node c1n2").prints(refusal);
    site.run("k2mpi topo discover -host c1n1,c1n2").succeeds();
}

#[test]
fn a_report_says_why_nothing_could_be_checked() {
    let sandbox = Sandbox::new();
    let line = "k2mpi doctor --all --topology missing.json --report report";
    sandbox.run(line).exits_with(1).prints("missing.json");
    let report: serde_json::Value = sandbox.read_json("report");
    let finding = &report["hosts"][0]["findings"][0];
    assert!(finding["grade"] == "fail" && finding["what"].to_string().contains("missing.json"));
}
