//! `mpirun --qemu-device`: users' own models of peripherals.

use k2mpi_tests::Sandbox;

use crate::firmware::mpirun;

#[test]
fn a_model_gets_its_nodes_accesses_and_can_end_the_job() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/crash.c");
    let model = r#"while read -r line; do echo "$K2MPI_NODE $line" >>seen; echo $1; shift; done"#;
    sandbox.write("model", model);
    let touch = |answers| {
        let device = format!("--qemu-device '0x02F0_0000,16,sh model {answers}'");
        mpirun(&sandbox, &format!("evm-pair {device} crash.firmware touch 0x02F00008"))
    };
    touch("0x29 ok").succeeds();
    assert_eq!(sandbox.read("seen"), "c1n2 read 8 4\nc1n2 write 8 4 42\n");
    touch("1 read-only")
        .fails_with("c1n2: hardware fault at pc 0x800")
        .says("the model at 0x02F00000 answers `write 8 4 2` with: read-only");

    for (devices, cause) in [
        ("0x02F00000,16", "expected [NODE:]ADDRESS,BYTES,COMMAND"),
        ("c9:0x02F00000,16,cat", "no node called \"c9\""),
        ("0x02F00000,16,./absent", "cannot run ./absent"),
        ("0x90000000,16,cat", "it overlaps DDR"),
        ("0x02F00000,16,cat --qemu-device 0x02F0000C,4,cat", "overlaps the model at 0x02F00000"),
    ] {
        mpirun(&sandbox, &format!("evm-pair --qemu-device {devices} crash.firmware"))
            .fails_with(cause);
    }
}
