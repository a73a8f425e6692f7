//! `k2mpi topo discover`.

use k2mpi_tests::Sandbox;
use k2mpi_topology::Topology;

#[track_caller]
fn discover(sandbox: &Sandbox, options: &str) -> Topology {
    let outcome = sandbox.run(format!("k2mpi topo discover {options}")).succeeds().quietly();
    Topology::parse("the output", outcome.stdout.as_bytes()).unwrap()
}

#[test]
fn each_virtual_fabric_gives_back_its_wiring() {
    let (sandbox, switches) = (Sandbox::new(), super::switch_ring().display().to_string());
    for name in Topology::builtin_names().map(str::to_owned).chain([switches]) {
        let found = discover(&sandbox, &format!("--sim '{name}'"));
        assert_eq!(found.wiring(), Topology::load(&name).unwrap().wiring(), "{name}");
    }
}

#[test]
fn discovery_reports_the_live_links_and_not_the_file() {
    let sandbox = Sandbox::new();
    sandbox.run("k2mpi provision --sim moonshot-12 --sim-state state").succeeds();
    let tables = || sandbox.run("k2mpi provision --sim-state state --show --node c7n2").succeeds();
    let before = tables().prints("of plan");
    let cuts = ["srio,c1n1,c1n2", "hyperlink,c4n3,c4n4"];
    let found =
        discover(&sandbox, &format!("--sim-state state --sim-cut {}", cuts.join(" --sim-cut ")));
    assert_eq!(
        found.links(),
        Topology::load("moonshot-12").unwrap().without(&cuts).unwrap().links()
    );
    // Discovery has started the ports that have no cable, too.
    let settled = |shown: &str| {
        Vec::from_iter(shown.lines().filter(|it| !it.contains("is down")).map(str::to_owned))
    };
    assert_eq!(settled(&tables().stdout), settled(&before.stdout));
}

#[test]
fn switches_can_be_surveyed_again_and_used_afterwards() {
    let sandbox = super::sandbox_with(&["stream"]);
    let options = format!("--sim '{}' --sim-state state", super::switch_ring().display());
    let first = discover(&sandbox, &options);
    sandbox
        .run(format!("mpirun {options} --mca btl self,srio -np 5 ./stream 2 9000"))
        .succeeds()
        .prints("received 2");
    assert_eq!(discover(&sandbox, &options).wiring(), first.wiring());
}
