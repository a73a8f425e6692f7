//! Messages, puts and gets between DMA buffers are not copied, on any route or board.
//!
//! `K2MPI_NO_COPY_MIB=200` runs these at full size.

use k2mpi_model::Generation;
use k2mpi_tests::Sandbox;

/// The fabric, the second rank's node and the transports. The first rank is on c1n1.
type Route = (&'static str, &'static str, &'static str);

const ROUTES: [Route; 6] = [
    ("cartridge", "c1n2", "hlink"),
    ("cartridge", "c1n3", "hlink"),
    ("cartridge", "c1n2", "hlink,srio"),
    ("cartridge", "c1n3", "hlink,srio"),
    ("torus-16", "c1n2", "srio"),
    ("torus-16", "c3n3", "srio"),
];

fn copies_nothing(sandbox: &Sandbox, (fabric, node, btls): Route, options: &str) {
    let mib = std::env::var("K2MPI_NO_COPY_MIB").unwrap_or("9".into());
    let place = format!("--sim {fabric} -host c1n1,{node} --mca btl self,{btls}");
    let job = format!("mpirun {place} {options} -np 2 ./no_copy {mib}");
    assert_eq!(sandbox.run(&job).succeeds().sorted_lines(), ["checked"; 2], "{job}");
}

fn on_every_route(board: Generation) {
    let sandbox = Sandbox::with("tests/c/no_copy.c");
    for route in ROUTES {
        copies_nothing(&sandbox, route, &format!("--sim-board {board}"));
    }
}

#[test]
fn on_an_m800() {
    on_every_route(Generation::M800);
}

#[test]
fn on_an_sdk_board() {
    on_every_route(Generation::Sdk);
}

#[test]
fn on_a_mainline_board() {
    on_every_route(Generation::Mainline);
}

#[test]
fn across_outages() {
    let sandbox = Sandbox::with("tests/c/no_copy.c");
    for (route, cut) in [
        (ROUTES[0], "hyperlink,c1n1,c1n2,1m,20ms"),
        (ROUTES[1], "hyperlink,c1n2,c1n3,1m"),
        (ROUTES[2], "hyperlink,c1n1,c1n2,2m"),
    ] {
        copies_nothing(&sandbox, route, &format!("--sim-cut {cut}"));
    }
}

#[test]
fn among_all_the_ranks_of_a_cartridge_at_once() {
    let sandbox = Sandbox::with("tests/c/dma_pairs.c");
    let hosts = "--sim cartridge -host c1n1:3,c1n2:3,c1n3:2";
    for options in
        ["--sim-board m800", "--mca btl self,sm,hlink --sim-cut hyperlink,c1n1,c1n2,2m,20ms"]
    {
        let job = format!("mpirun {hosts} {options} ./dma_pairs 4");
        assert_eq!(sandbox.run(&job).succeeds().sorted_lines(), ["checked"; 8], "{job}");
    }
}
