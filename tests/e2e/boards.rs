//! The service, `mpirun` and the tools as they run on boards. Each host is this machine, with a
//! node of a kept virtual cluster standing in for its SoC.

use std::ops::Deref;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::{Port, Status};
use k2mpi_model::{Cluster, InjectedFault, LinkKind};
use k2mpi_tests::{Running, Sandbox, eventually};
use nix::sys::signal::Signal;

use crate::sim::kept_cluster;

/// The option that names the four nodes of a cartridge.
pub const CARTRIDGE: &str = "-host c1n1,c1n2,c1n3,c1n4";

/// Virtual boards, and the sandbox in which commands reach them.
pub struct TestCluster {
    sandbox: Sandbox,
    pub cluster: Cluster,
}

impl TestCluster {
    /// Boards that have just been switched on, wired as `topology`, which they are not told.
    /// Options of `--sim` may follow it.
    pub fn new(topology: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox
            .run(format!("k2mpi provision --sim {topology} --sim-state state --show"))
            .succeeds();
        sandbox.write("login", "exec sh -c \"$2\"\n");
        sandbox.write("table", "k2mpi-serdes 1\n");
        let home = sandbox.root().display();
        let settings = format!(
            "plm_rsh_agent = sh {home}/login\nk2h_sim_state = ~/state\nk2h_link_timeout = 5\n\
             k2h_hyperlink_serdes = ~/table\nk2h_srio_serdes = ~/table\n"
        );
        sandbox.write(".openmpi/mca-params.conf", settings);
        Self { cluster: kept_cluster(&sandbox), sandbox }
    }

    pub fn serve(&self, node: &str, options: &str) -> Running {
        let line = format!("exec k2mpi provision --serve --node {node} {options} 2>&1");
        self.spawn_until(line, "serving", 1)
    }

    /// A service on each node of a cartridge, with its four ports up.
    pub fn serve_cartridge(&self) -> [Running; 4] {
        let mut services =
            [1, 2, 3, 4].map(|n| self.serve(&format!("c1n{n}"), "--topology cartridge"));
        services.iter_mut().for_each(|service| drop(service.await_output("is up", 4)));
        services
    }

    /// A job that sends a stream from its first rank to its last, once `go` exists.
    pub fn gated_stream(&self, options: &str) -> Running {
        self.compile("tests/c/stream.c");
        self.spawn_until(format!("mpirun {options} ./stream 20 50000 go"), "waiting", 1)
    }

    fn bytes_written(&self, kind: LinkKind) -> u64 {
        let links = self.cluster.report().links;
        links.iter().filter(|link| link.kind == kind).map(|link| link.write_bytes).sum()
    }
}

impl Deref for TestCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(self.cluster.take_fault().is_none_or(|fault| panic!("{fault}")));
        }
    }
}

#[test]
fn two_evms_run_over_hlink_with_no_topology_file_and_no_service() {
    let site = TestCluster::new("evm-pair");
    site.compile("tests/c/all_pairs.c");
    let line =
        "mpirun --mca btl self,sm,hlink -np 4 -host k2hnode1:2,k2hnode2:2 ./all_pairs 300001";
    // The unused port must not hold the job up.
    let outcome = site.command(line).env("OMPI_MCA_k2h_link_timeout", "600").run();
    assert_eq!(outcome.succeeds().quietly().stdout.matches("checked").count(), 4);
    assert!(site.bytes_written(LinkKind::Hyperlink) > 8 * 300_001);
}

#[test]
fn a_file_in_tis_format_gives_srio_and_hyperlink_is_probed_diagonals_included() {
    let site = TestCluster::new("cartridge");
    site.compile("tests/c/all_pairs.c");
    let strip = r#"mkdir -p etc/cluster; sed 's/, "hyperlink": \[[^]]*\]//' $TREE/share/k2mpi/topologies/cartridge.json"#;
    site.run(format!("{strip} | tee etc/cluster/srio_topology.json | grep -c hyperlink"))
        .exits_with(1);
    for (btl, kind) in [("hlink", LinkKind::Hyperlink), ("srio", LinkKind::Srio)] {
        assert_eq!(site.bytes_written(kind), 0);
        let line = format!(
            "mpirun --mca k2h_root $PWD --mca btl self,{btl} {CARTRIDGE} ./all_pairs 32769"
        );
        site.run(line).succeeds().quietly();
        assert!(site.bytes_written(kind) > 12 * 32769);
    }
}

#[test]
fn mpirun_sets_up_the_nodes_that_forward_and_those_that_a_detour_needs() {
    let site = TestCluster::new("moonshot-12");
    let options = "--topology moonshot-12 --mca btl self,srio -host c1n3,c7n3";
    site.write("go", "");
    site.gated_stream(options).finish().succeeds().prints("received 20").quietly();

    site.run("rm go").succeeds();
    let job = site.gated_stream(options);
    site.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 0).unwrap();
    site.write("go", "");
    job.finish().succeeds().prints("received 20").says("between c1n1 (port");
}

#[test]
fn services_that_start_apart_meet_and_restore_what_is_reset_or_overwritten() {
    // With no kernel driver, a link is up only once both of its ends have a service.
    let site = TestCluster::new("cartridge --sim-board mainline");
    let mut first = site.serve("c1n1", "--topology cartridge");
    let line = "exec k2mpi provision --serve --node c1n2 --topology cartridge 2>&1";
    let second = site.command(line).spawn();
    first.await_output("is up", 2);

    // The neighbour reboots, and takes its time.
    second.signal(Signal::SIGKILL);
    second.finish().exits_with(128 + 9);
    site.cluster.inject(1, InjectedFault::Reboot).unwrap();
    first.await_output("port 0 is down", 2);
    let mut second = site.serve("c1n2", "--topology cartridge");
    first.await_output("is up", 4);

    // The neighbour's first packet may stop the port, whose recovery would restore the table unseen.
    second.await_output("SRIO port 1 is up", 1);
    let (soc, forwarding) = (site.cluster.soc(0), BusAddress(0x0290_00E4));
    eventually("the port is up", || Status::new(&soc).port(Port::Srio(0)).is_up());
    let planned = soc.read(forwarding);
    soc.write(forwarding, 0x0000_6362);
    first.await_output("its tables were overwritten", 1);
    eventually("the entry is restored", || soc.read(forwarding) == planned);
    first.signal(Signal::SIGTERM);
    first.finish().succeeds();
}

#[test]
fn jobs_share_a_node_outlive_its_service_and_leave_no_lease_when_killed() {
    let site = TestCluster::new("cartridge");
    let [service, _others @ ..] = site.serve_cartridge();
    // Between them, these two hold all of both nodes' shares.
    let options = "--mca btl self,sm,hlink,srio -np 8 -host c1n1:4,c1n2:4";
    let (kept, killed) = (site.gated_stream(options), site.gated_stream(options));
    site.run(format!("mpirun {options} ./stream 1 1")).fails_with("no DMA memory left");

    killed.signal(Signal::SIGTERM);
    killed.finish().fails_with("SIGTERM");
    service.signal(Signal::SIGKILL);
    service.finish().exits_with(128 + 9);
    site.run(format!("mpirun {options} ./stream 5 50000")).succeeds().prints("received 5");

    // The job's agent has become the owner, so it must restart the port.
    site.cluster.inject(0, InjectedFault::StoppedPort(0)).unwrap();
    site.write("go", "");
    kept.finish().succeeds().prints("received 20");
}

#[test]
fn a_node_in_use_keeps_its_plan() {
    let site = TestCluster::new("cartridge");
    site.compile("tests/c/stream.c");
    let _service = site.serve("c1n1", "");
    let refusal = "is using this node as c1n1 with no topology file, not as c1n1 of plan";
    let job = "--topology cartridge -host c1n1,c1n2 ./stream 1 1";
    site.run(format!("mpirun --mca btl self,srio {job}")).fails_with(refusal);
    let detour = site.run(format!("mpirun --mca btl ^hlink --mca k2h_link_timeout 0 {job}"));
    detour.succeeds().says(refusal).prints("received 1");
    site.run("k2mpi provision --node c1n1 --reset").fails_with("may not be rewritten");
}

#[test]
fn provision_all_programs_shows_and_clears_every_board() {
    let site = TestCluster::new("cartridge");
    let provision =
        |action| site.run(format!("k2mpi provision --topology cartridge --all {action}"));
    assert_eq!(provision("").succeeds().quietly().stdout.matches("4 of 4 ports up").count(), 4);
    assert_eq!(provision("--show").succeeds().stdout.matches("SRIO ID").count(), 4);
    provision("--reset").succeeds();
    assert_eq!(provision("--show").succeeds().stdout.matches("no plan").count(), 4);
}

#[test]
fn without_tables_links_are_attached_to_but_never_started() {
    // TI's kernels would have started SRIO.
    let site = TestCluster::new("evm-pair --sim-board mainline");
    let attach = "OMPI_MCA_k2h_hyperlink_serdes= OMPI_MCA_k2h_srio_serdes= \
                  k2mpi provision --topology evm-pair --node k2hnode1";
    site.run(attach).succeeds().prints("0 of 2 ports up").says("no SerDes table");
    site.run("k2mpi provision --node k2hnode1 --show").succeeds().prints("SRIO is off");

    site.run("k2mpi provision --sim-state state && k2mpi provision --sim-state state --reset")
        .succeeds();
    site.run(attach).succeeds().prints("2 of 2 ports up").quietly();
}

#[test]
fn bad_settings_are_refused_by_name() {
    let site = TestCluster::new("evm-pair");
    let with =
        |setting| site.run(format!("OMPI_MCA_k2h_{setting} k2mpi provision --node k2hnode1"));
    with("edma_channels=8-64").fails_with("an EDMA channel above 63");
    with("lsus=5-2").fails_with("a range such as");
    with("srio_serdes=login").fails_with("SerDes table login: line 1");
    site.write("five", "k2mpi-serdes 1\nmegabaud 5000\n");
    with("hyperlink_serdes=five").succeeds().says("its SerDes table is not for 6250 Mbaud");
    with("sim_state= OMPI_MCA_k2h_root=$PWD").fails_with("no K2H hardware");
}
