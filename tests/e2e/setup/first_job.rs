//! From the stock state to a job over the links, for a user who is not root.

use k2mpi_model::{Cluster, LinkKind};
use k2mpi_topology::Topology;
use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use super::StockBoards;
use crate::boards::CARTRIDGE;

/// `includes` and `modules` are what setup must leave to a person, and all that the person does.
fn first_job(board: &str, kind: &str, includes: &[&str], modules: &[&str]) {
    let boards = StockBoards::new(board);
    boards.as_root(r#"mpicc -O1 "$REPOSITORY/tests/c/all_pairs.c" -o all_pairs"#).succeeds();
    let job = |btl| format!("mpirun --mca btl self,{btl} {CARTRIDGE} ./all_pairs 70001");
    let alice = |line: &str| boards.as_user("alice", line);
    assert_ne!(alice(&job("hlink")).status, 0);
    let ti_devices = || boards.as_user("dsp", "cd $ROOT/dev; find . -type f -readable -writable");
    let ti_had = ti_devices().succeeds().stdout.clone();
    assert_eq!(ti_had.contains("cmem"), board != "mainline");

    let (stock, all) = (boards.snapshot("etc"), boards.snapshot("."));
    let setup = format!(
        "k2mpi setup {CARTRIDGE} --user alice --hyperlink-serdes table --srio-serdes table"
    );
    let mut plan =
        alice(&setup).succeeds().quietly().prints(&format!("c1n1, c1n2, c1n3, c1n4: {kind}"));
    for text in ["add alice to the group k2mpi", "60-k2mpi.rules", "Reboot."].iter().chain(includes)
    {
        plan = plan.prints(text);
    }
    for module in modules {
        plan = plan.prints(&format!("Build the module {module}"));
    }
    if geteuid().is_root() {
        alice(&format!("{setup} --apply")).fails_with("do this as root, or give --sudo");
    }
    assert_eq!(boards.snapshot("."), all);

    let applied = boards.as_root(&format!("{setup} --apply")).succeeds().quietly();
    assert_eq!(applied.stdout, plan.stdout.replace("With --apply, setup would:", "Changed:"));
    let set_up = boards.snapshot("etc");
    boards
        .as_root(&format!("{setup} --apply"))
        .succeeds()
        .prints("Nothing to change")
        .prints("Reboot.");
    assert_eq!(boards.snapshot("etc"), set_up);

    let modules = String::from_iter(modules.iter().map(|name| format!(" --module {name}")));
    boards.reboot(&format!("--include {}{modules}", includes.join(",")));
    let init = boards.boot_with_services(8);
    let left = alice(&format!("k2mpi setup {CARTRIDGE}"))
        .succeeds()
        .prints("1. For SRIO, find the wiring");
    assert!(!left.stdout.contains("2. "), "{}", *left);
    alice("k2mpi doctor --node c1n1").succeeds();
    alice(&job("hlink")).succeeds().quietly();

    alice(&format!("k2mpi topo discover {CARTRIDGE} >home/found.json")).succeeds();
    let found = Topology::load(boards.sandbox.path("home/found.json")).unwrap();
    assert_eq!(found.links().len(), Topology::load("cartridge").unwrap().links().len());
    boards
        .as_root(&format!("k2mpi setup {CARTRIDGE} --apply --topology home/found.json"))
        .succeeds();
    boards.as_root("k2mpi reboot --sim-state rack").fails_with("is using c1n1");
    init.signal(Signal::SIGTERM);
    init.finish().succeeds();

    let init = boards.boot_with_services(16);
    alice(&format!("k2mpi setup {CARTRIDGE}"))
        .succeeds()
        .prints("Nothing to change.\nNothing is left");
    alice("k2mpi doctor --all").succeeds();
    let cluster = Cluster::open(&boards.sandbox.path("rack/cluster")).unwrap();
    for (btl, kind) in [("hlink", LinkKind::Hyperlink), ("srio", LinkKind::Srio)] {
        let links = || cluster.report().links.into_iter().filter(|link| link.kind == kind);
        let written = || links().map(|link| link.write_bytes).sum::<u64>();
        let before = written();
        assert_eq!(alice(&job(btl)).succeeds().quietly().stdout.matches("checked").count(), 4);
        assert!(written() - before > 12 * 70001);
    }
    assert!(cluster.take_fault().is_none_or(|fault| panic!("{fault}")));

    let ti_has = ti_devices().succeeds();
    assert!(ti_had.lines().all(|file| ti_has.sorted_lines().contains(&file)), "{}", *ti_has);
    if geteuid().is_root() {
        // A user who was not added to the group has gained no access to k2mpi's devices.
        assert!(!ti_has.stdout.contains("k2mpi") && (board == "m800" || ti_has.stdout == ti_had));
    }

    boards
        .as_root(&format!("k2mpi setup {CARTRIDGE} --undo"))
        .succeeds()
        .quietly()
        .prints("1. Reboot.");
    assert_eq!(boards.snapshot("etc"), stock);
    init.signal(Signal::SIGTERM);
    init.finish().succeeds();
    boards.as_root("k2mpi reboot --sim-state rack --serve").fails_with("no service is enabled");
    assert_ne!(alice(&job("hlink")).status, 0);
}

#[test]
fn on_an_m800() {
    let kind = "m800 or MCSDK kernel 3.13.0-43-keystone, with Upstart";
    first_job("m800", kind, &["k2mpi-mcsdk.dtsi"], &[]);
}

#[test]
fn on_the_processor_sdk() {
    let includes = ["keystone-uio.dtsi", "k2hk-uio.dtsi", "k2mpi-ti.dtsi"];
    first_job("sdk", "Processor SDK kernel 4.19.94, with systemd", &includes, &[]);
}

#[test]
fn on_mainline() {
    let modules = ["uio_pdrv_genirq", "u-dma-buf"];
    first_job("mainline", "mainline kernel 6.12.0, with systemd", &["k2mpi.dtsi"], &modules);
}
