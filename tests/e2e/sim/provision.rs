//! `k2mpi provision`, and what `mpirun` does about provisioning, on a cluster kept in a folder.

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::InjectedFault;
use k2mpi_tests::{Running, Sandbox, eventually};
use k2mpi_topology::{Plan, PlanOptions, Topology};
use nix::sys::signal::Signal;

use super::{kept_cluster, sandbox_with};

const PROVISION: &str = "k2mpi provision --sim-state state";

/// A sandbox whose kept cartridge has been provisioned.
fn provisioned() -> Sandbox {
    let sandbox = sandbox_with(&["stream"]);
    sandbox.run(format!("{PROVISION} --sim cartridge")).succeeds().quietly();
    sandbox
}

fn tables(sandbox: &Sandbox, node: &str) -> String {
    sandbox.run(format!("{PROVISION} --show --node {node}")).succeeds().quietly().stdout.clone()
}

/// Starts a job that holds its nodes until the file `gate` appears.
fn hold(sandbox: &Sandbox, options: &str, gate: &str) -> Running {
    sandbox.spawn_until(
        format!("mpirun --sim-state state {options} ./stream 40 100000 {gate}"),
        "waiting",
        1,
    )
}

fn descends_from(process: &str, ancestor: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).map(str::trim);
    parent.is_some_and(|parent| parent == ancestor || descends_from(parent, ancestor))
}

#[test]
fn tables_are_applied_shown_applied_again_and_cleared() {
    let sandbox = sandbox_with(&[]);
    sandbox
        .run(format!("{PROVISION} --sim moonshot-12 --show --node c4n1"))
        .succeeds()
        .prints("no plan\n  SRIO has no ID");
    let first = sandbox.run(PROVISION).succeeds().quietly();
    assert_eq!(first.stdout.lines().count(), 12);
    let live = tables(&sandbox, "c4n1");

    let topology = Topology::load("moonshot-12").unwrap();
    let plan = Plan::new(&topology, &PlanOptions::default()).unwrap();
    let srio = plan.node(topology.find_node("c4n1").unwrap()).srio.as_ref().unwrap();
    assert!(live.contains(&format!("SRIO ID {}\n", srio.id)), "{live}");
    let entries = srio
        .forward
        .iter()
        .map(|it| format!("IDs {} to {} leave by port {}", it.lo, it.hi, it.port));
    assert!(
        live.lines().map(str::trim).filter(|line| line.starts_with("IDs")).eq(entries),
        "{live}"
    );

    assert_eq!(sandbox.run(PROVISION).succeeds().quietly().stdout, first.stdout);
    assert_eq!(tables(&sandbox, "c4n1"), live);
    sandbox.run(format!("{PROVISION} --reset --node c4n1")).succeeds();
    let cleared = tables(&sandbox, "c4n1");
    assert!(
        cleared.contains("no plan")
            && !cleared.contains("leave by")
            && !cleared.contains("segment")
    );
    sandbox.run(format!("{PROVISION} --node c4n1")).succeeds().quietly();
    assert_eq!(tables(&sandbox, "c4n1"), live);
}

#[test]
fn a_dry_run_lists_the_writes_and_makes_none() {
    let sandbox = sandbox_with(&[]);
    sandbox.run(format!("{PROVISION} --sim cartridge --show")).succeeds();
    let accesses = || {
        Vec::from_iter(kept_cluster(&sandbox).report().nodes.iter().map(|it| it.register_accesses))
    };
    let before = accesses();
    let dry_run = format!("{PROVISION} --sim cartridge --dry-run --node c1n2");
    let listing =
        sandbox.run(&dry_run).succeeds().quietly().prints("0x0235_0A2C <- 0x00000003  PSC + 0xA2C");
    assert_eq!(
        sandbox.run("k2mpi provision --topology cartridge --dry-run --node c1n2").succeeds().stdout,
        listing.stdout
    );
    assert_eq!(accesses(), before);

    sandbox.run(PROVISION).succeeds();
    let base_id = kept_cluster(&sandbox).soc(1).read(BusAddress(0x0290_B060));
    listing.prints(&format!("0x0290_B060 <- {base_id:#010X}"));
}

#[test]
fn a_dead_link_is_named_and_can_be_planned_around_or_mended() {
    let sandbox = provisioned();
    let outcome = sandbox
        .run(format!("{PROVISION} --sim-cut srio,c1n2,c1n3"))
        .fails_with("--without srio,c1n2:0");
    outcome.says("the srio link between c1n2 (port 0) and c1n3 (port 1) is down");
    sandbox.run(format!("{PROVISION} --without srio,c1n2:0")).succeeds().quietly();
    let job = "mpirun --sim-state state --mca btl self,srio -host c1n2,c1n3 -np 2";
    sandbox
        .run(format!("{job} --without srio,c1n2,c1n3 ./stream 2 9"))
        .succeeds()
        .prints("received 2")
        .quietly();
    let outcome = sandbox.run(format!("{job} --sim-mend srio,c1n2,c1n3 ./stream 2 9")).succeeds();
    outcome.prints("received 2").says("held another plan");
}

#[test]
fn a_job_provisions_its_nodes_and_their_forwarders_and_no_others() {
    let sandbox = sandbox_with(&["stream"]);
    let job =
        "mpirun --sim moonshot-12 --sim-state state --mca btl self,srio -host c1n1,c7n1 -np 2";
    sandbox.run(format!("{job} ./stream 1 8")).succeeds().prints("received 1").quietly();
    let after_the_job = tables(&sandbox, "c4n1");
    assert!(tables(&sandbox, "c4n3").contains("no plan"));

    sandbox.run(PROVISION).succeeds();
    let routes = |tables: &str| {
        tables
            .lines()
            .filter(|line| line.contains("ID") || line.contains("plan"))
            .collect::<String>()
    };
    assert_eq!(
        routes(&tables(&sandbox, "c4n1")),
        routes(&after_the_job),
        "it was the whole fabric's plan"
    );
}

#[test]
fn tables_that_a_job_is_using_are_never_rewritten() {
    let sandbox = provisioned();
    let job = hold(&sandbox, "-np 4", "gate");
    let before = tables(&sandbox, "c1n1");
    let digest = before.split("of plan ").nth(1).unwrap().lines().next().unwrap();
    for line in [
        &format!("{PROVISION} --without srio,c1n1,c1n2"),
        &format!("{PROVISION} --reset"),
        "mpirun --sim-state state --without srio,c1n1,c1n2 -np 2 touch ran",
    ] {
        let refusal = sandbox.run(line).fails_with("is using").says("c1n").says(digest);
        let user = refusal.stderr.split("process ").nth(1).unwrap().split(' ').next().unwrap();
        assert!(descends_from(user, &job.pid().to_string()), "{}", refusal.stderr);
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.run(PROVISION).succeeds().quietly();
    assert_eq!(tables(&sandbox, "c1n1"), before);

    sandbox.write("gate", "");
    job.finish().succeeds().prints("received 40").quietly();
    sandbox.run(format!("{PROVISION} --without srio,c1n1,c1n2")).succeeds();
}

#[test]
fn two_jobs_share_the_nodes_and_the_second_outlives_the_owner() {
    let sandbox = provisioned();
    let first = hold(&sandbox, "--mca btl self,hlink,srio -np 16", "first");
    let second = hold(&sandbox, "--mca btl self,hlink,srio -np 16", "second");
    sandbox.run("mpirun --sim-state state -np 2 ./stream 1 1").fails_with("no DMA memory left");
    sandbox.write("first", "");
    first.finish().succeeds().prints("received 40").quietly();

    // Only a node's Owner notices a cut, so the second job must have taken over.
    sandbox.run("mpirun --sim-state state --sim-cut hyperlink,c1n1,c1n4 -np 1 true").succeeds();
    sandbox.write("second", "");
    second.finish().succeeds().prints("received 40").says("the hyperlink link between c1n1");
}

#[test]
fn a_job_that_finds_too_few_shares_takes_fewer_for_each_rank() {
    let sandbox = provisioned();
    let options = "--mca btl self,sm,hlink -host c1n1:6,c1n2:1";
    let first = hold(&sandbox, options, "gate");
    // 16 shares are left on c1n1, and two leases of the usual size would take them all.
    let second = "mpirun --sim-state state --mca btl self,sm,hlink -host c1n1:3,c1n2:1";
    sandbox.run(format!("{second} ./stream 3 100000")).succeeds().prints("received 3").quietly();
    sandbox.write("gate", "");
    first.finish().succeeds().prints("received 40").quietly();
}

#[test]
fn a_job_may_start_while_its_nodes_are_being_provisioned() {
    let sandbox = sandbox_with(&["stream"]);
    // The dead link keeps `provision` on the nodes until its time is up.
    let line = format!("{PROVISION} --sim cartridge --sim-cut srio,c1n3,c1n4");
    let provision = sandbox.command(line).spawn();
    eventually("c1n4 has a plan", || {
        sandbox.run(format!("{PROVISION} --show --node c1n4")).stdout.contains("of plan")
    });
    let job = "mpirun --sim-state state --mca btl self,hlink -np 2 ./stream 1 8";
    sandbox.run(job).succeeds().prints("received 1").quietly();
    provision.finish().fails_with("links that are down");
}

#[test]
fn a_job_that_is_killed_leaves_nothing_held() {
    let sandbox = provisioned();
    let job = sandbox.spawn_until(
        "mpirun --sim-state state -np 16 ./stream 1000000 100000 .",
        "waiting",
        1,
    );
    job.signal(Signal::SIGKILL);
    job.finish().exits_with(137);
    eventually("the nodes are free", || sandbox.run(format!("{PROVISION} --reset")).status == 0);
    sandbox
        .run("mpirun --sim-state state -np 16 ./stream 10 100000")
        .succeeds()
        .prints("received 10")
        .quietly();
}

#[test]
fn a_kept_cluster_refuses_another_wiring() {
    let sandbox = provisioned();
    sandbox
        .run("mpirun --sim-state state --sim mesh-4 -np 1 true")
        .fails_with("not wired as mesh-4");
    sandbox.write("mine/topology.json", "precious");
    sandbox.run("k2mpi provision --sim cartridge --sim-state mine").fails_with("another file");
    assert_eq!(sandbox.read("mine/topology.json"), "precious");
}

#[test]
fn a_fault_ends_the_job_and_names_the_node_and_the_register() {
    let sandbox = provisioned();
    let job = hold(&sandbox, "-np 2", "never");
    kept_cluster(&sandbox).soc(1).read(BusAddress(0x2140_0020));
    job.finish().fails_with("hardware fault on c1n2: read of Hyperlink 0 register 0x2140_0020");
}

#[test]
fn a_segment_that_is_unmapped_during_a_job_is_a_fault() {
    let sandbox = provisioned();
    let job = hold(&sandbox, "--mca btl self,hlink -np 2", "gate");
    let receiver = kept_cluster(&sandbox).soc(1);
    for segment in 0..16 {
        receiver.write(BusAddress(0x2140_0138), segment);
        receiver.write(BusAddress(0x2140_013C), 0);
    }
    sandbox.write("gate", "");
    assert!(!job.finish().fails_with("RX_SEG_VAL").says("on c1n1").stdout.contains("received"));
}

#[test]
fn a_job_survives_each_kind_of_injected_fault() {
    for (transport, node, fault) in [
        ("srio", 0, InjectedFault::StoppedPort(0)),
        ("srio", 0, InjectedFault::LsuTimeout),
        ("hlink", 1, InjectedFault::UncorrectableEcc(1)),
        ("hlink", 0, InjectedFault::EdmaBusError),
    ] {
        let sandbox = provisioned();
        let job = hold(&sandbox, &format!("--mca btl self,{transport} -np 2"), "gate");
        kept_cluster(&sandbox).inject(node, fault).unwrap();
        sandbox.write("gate", "");
        job.finish().succeeds().prints("received 40");
    }
}
