//! The files that are built for bare metal.

use std::fs;

use k2mpi_tests::{Sandbox, cross};

use crate::firmware::{NBODY, mpirun};

#[test]
fn u_boots_own_tool_accepts_each_nodes_image() {
    let sandbox = Sandbox::new();
    let made = sandbox.run(format!("k2mpi image cartridge {NBODY} -H c1n3,c1n1 -o out -- 100"));
    made.succeeds()
        .prints("out/c1n3.img: rank 0\nout/c1n1.img: rank 1\nout/c1n2.img: forwards and relays\n");
    // It lists an image as one of these only if both checksums hold.
    let listing = sandbox.run("mkimage -l out/c1n1.img").succeeds();
    listing.prints("c1n1").prints("ARM U-Boot Standalone Program").prints("Entry Point:  80000000");
}

#[test]
fn what_cannot_be_booted_is_refused_and_nothing_is_written() {
    let sandbox = Sandbox::new();
    sandbox.run(format!("head -c 5000 {NBODY} >short")).succeeds();
    for (arguments, cause) in [
        ("cartridge /bin/true".to_owned(), "not an ELF file for 32-bit ARM"),
        (r#"cartridge "$CROSS/armv7/bin/k2mpi""#.to_owned(), "not linked with k2mpi's firmware"),
        ("cartridge short".to_owned(), "cut short"),
        ("cartridge absent".to_owned(), "cannot read absent"),
        (format!("cartridge {NBODY} -n 17"), "17 ranks do not fit 4 nodes"),
        (format!("cartridge {NBODY} -H c1n1:4,c1n1"), "c1n1 has too many ranks"),
        (format!("cartridge {NBODY} -n 1 : -n 7 short"), "short cannot be booted"),
        (format!("cartridge {NBODY} --mca k2h_lsus 3"), "srio needs two"),
        (format!("moonshot-12 {NBODY} --mca btl hlink"), "c1n1 cannot reach c4n1"),
    ] {
        sandbox.run(format!("k2mpi image -o out {arguments}")).fails_with(cause);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn rust_nbody_has_less_than_256_kib_of_code() {
    let sizes = Sandbox::new().run(format!("arm-none-eabi-size -A {NBODY}")).succeeds();
    let mut after_name =
        sizes.stdout.split_whitespace().skip_while(|&word| word != ".text").skip(1);
    let code: u32 = after_name.next().unwrap().parse().unwrap();
    assert!(code < 256 << 10, "{code} bytes");
}

/// Moves the drivers' idea of where a block is, as a slip in the memory map would.
#[test]
fn a_driver_with_a_wrong_base_address_is_caught() {
    let sandbox = Sandbox::new();
    let good = fs::read(cross().join("programs/examples/nbody")).unwrap();
    for (right, wrong, block) in
        [(0x2140_0100_u32, 0x2140_0200_u32, "0x2140_02"), (0x0231_C000, 0x0231_E000, "0x0231_")]
    {
        let mut program = good.clone();
        let words =
            program.as_chunks_mut().0.iter_mut().filter(|word| **word == right.to_le_bytes());
        assert_ne!(words.map(|word| *word = wrong.to_le_bytes()).count(), 0);
        sandbox.write("slipped", program);
        mpirun(&sandbox, "cartridge slipped 10").fails_with("no such register").says(block);
    }
}

#[test]
fn the_shim_is_what_its_source_assembles_to() {
    let line = r#"cd "$REPOSITORY/board/qemu/shim" && ./assemble | diff - shim.hex"#;
    Sandbox::new().run(line).succeeds();
}
