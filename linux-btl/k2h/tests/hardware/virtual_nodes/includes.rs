//! The models of the kernels state for themselves what our device-tree includes add. The two must
//! agree.

use std::fs;

use k2mpi_kernel::State;
use k2mpi_model::Generation::{M800, Mainline, Sdk};

use super::Node;
use crate::run;

/// The properties that a driver, or k2mpi, goes by.
const PROPERTIES: [&str; 10] = [
    "cmem-buf-pools",
    "device-name",
    "dma-coherent",
    "interrupts",
    "linux,uio-name",
    "mem",
    "no-map",
    "reg",
    "reusable",
    "size",
];

const BOARD: &str = r#"/dts-v1/;
/ {
    #address-cells = <2>; #size-cells = <2>; interrupt-parent = <&gic>;
    gic: gic { interrupt-controller; #interrupt-cells = <3>; #address-cells = <0>; };
    reserved-memory { #address-cells = <2>; #size-cells = <2>; ranges;
        cmem_block_mem@830000000 { reg = <8 0x30000000 0 0x18000000>; no-map; }; };
    clkhyperlink0: a { }; clkhyperlink1: b { }; clksrio: c { #clock-cells = <0>; };
    cmem { #address-cells = <1>; #size-cells = <0>; };
};
"#;

#[test]
fn each_include_compiles_to_what_the_stand_ins_take_it_for() {
    for (generation, include, nodes) in [
        (Sdk, "k2mpi.dtsi", 8),
        (Sdk, "k2mpi-reserved.dtsi", 8),
        (Sdk, "k2mpi-ti.dtsi", 4),
        (M800, "k2mpi-mcsdk.dtsi", 3),
        (Mainline, "k2mpi.dtsi k2mpi-pool.dtsi", 10),
        (Mainline, "k2mpi-reserved.dtsi k2mpi-pool-reserved.dtsi", 10),
        (Sdk, "k2mpi-ti.dtsi k2mpi-pool-ti.dtsi", 7),
    ] {
        let node = Node::new(generation, State::Stock);
        include.split(' ').for_each(|name| node.kernel.include(name).unwrap());
        node.kernel.boot().unwrap();
        let root = node.kernel.root();
        let lines = include.split(' ').map(|name| format!("/include/ \"{name}\"\n"));
        node.put("board.dts", &(BOARD.to_owned() + &String::from_iter(lines)));
        let system = concat!(env!("CARGO_MANIFEST_DIR"), "/system");
        run(root, "dtc", &["-i", system, "-o", "board.dtb", "board.dts"]).unwrap();

        let children = |parent: &str| {
            let names = run(root, "fdtget", &["-l", "board.dtb", &format!("{parent}/")]).unwrap();
            let is_moved =
                |name: &str| name.starts_with("cmem_block_mem") && include.contains("pool-ti");
            let is_ours =
                |name: &&str| name.starts_with("k2mpi") || parent == "/cmem" || is_moved(name);
            let ours = names.lines().filter(is_ours);
            ours.map(|name| format!("{parent}/{name}")).collect::<Vec<_>>()
        };
        let paths = ["", "/reserved-memory", "/cmem"].map(children).concat();
        assert_eq!(paths.len(), nodes, "{include}");
        for (path, name) in paths.iter().flat_map(|path| PROPERTIES.map(|name| (path, name))) {
            let byte = |text| u8::from_str_radix(text, 16).unwrap();
            let text = run(root, "fdtget", &["-tbx", "board.dtb", path, name]).ok();
            let compiled = text.as_ref().map(|it| it.split_whitespace().map(byte).collect());
            let stated = fs::read(root.join(format!("proc/device-tree{path}/{name}"))).ok();
            assert_eq!(compiled, stated, "{include}: {name} of {path}");
        }
    }
}
