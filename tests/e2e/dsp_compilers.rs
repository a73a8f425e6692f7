//! `k2mpi cc --dsp`. TI's compiler cannot be had, so a script records what it would have been given.

use k2mpi_tests::Sandbox;

/// It fails if `FAIL` is set.
const RECORDER: &str = "#!/bin/sh\necho \"$*\" >>calls\nexit \"${FAIL:-0}\"\n";

#[test]
fn cl6x_is_given_gccs_options_in_its_own_words() {
    let sandbox = Sandbox::new();
    sandbox
        .run("mkdir -p ti/bin ti/lib dsplib && touch ti/lib/libc.a dsplib/dsplib.ae66")
        .succeeds();
    sandbox.write("ti/bin/cl6x", RECORDER);
    let root = sandbox.root().canonicalize().unwrap();
    let cc = |words: &str| {
        let setting = "PATH=$PWD/ti/bin:$PATH K2MPI_DSP_CC=cl6x";
        format!("chmod +x ti/bin/cl6x && rm -f calls && {setting} k2mpi cc --dsp {words}")
    };
    let assert_order = |call: &str, parts: &[&str]| {
        let places = Vec::from_iter(parts.iter().map(|it| call.find(it)));
        assert!(places[0].is_some() && places.is_sorted(), "{places:?} in {call}");
    };

    let words =
        "-O3 -Wall -I inc -DN=2 copy.c own.obj -ldsplib -lown -lm -L dsplib -Wl,-m,map -o out";
    sandbox.run(cc(words)).succeeds();
    let calls = sandbox.read("calls");
    let (library, link) = calls.trim_end().rsplit_once('\n').unwrap();
    let start = "-mv6600 --abi=eabi --c99 -O2 ";
    assert!(library.lines().all(|it| it.starts_with(start) && it.contains(" --compile_only ")));
    for source in ["/dsp/bare.c", "/dsp/runtime.c", "--asm_file="] {
        assert!(library.contains(source) && !library.contains("/libc/"), "{library}");
    }
    let (headers, libraries) = (root.join("ti/include"), root.join("ti/lib"));
    assert_order(
        link,
        &[
            "-O3 --include_path=inc --define=N=2 ",
            &format!("--include_path={} --obj_directory=", headers.display()),
            " copy.c --run_linker --ram_model --reread_libs --output_file=out --search_path=dsplib ",
            &format!("--search_path={} ", libraries.display()),
            "/k2dsp-copy.obj ",
            " own.obj --library=dsplib.ae66 --library=libown.a -m map /",
            "/k2dsp.cmd --library=libc.a",
        ],
    );
    assert!(!link.contains("-Wall"));

    sandbox.run(cc("-c k.c -o k.o")).succeeds();
    let calls = sandbox.read("calls");
    assert!(calls.lines().count() == 1 && !calls.contains("--run_linker"), "{calls}");
    assert_order(&calls, &[start, "--compile_only", "--output_file=k.o k.c"]);

    sandbox.command(cc("k.c")).env("FAIL", "3").run().exits_with(3);
    assert_eq!(sandbox.read("calls").lines().count(), 1);
    sandbox.run(cc("-show k.c")).succeeds().prints(" k.c --run_linker ");
    assert!(!sandbox.path("calls").exists());
}

#[test]
fn objects_and_archives_are_linked_by_any_of_their_names() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/dsp/scale.c");
    let build = r#"k2mpi cc --dsp --sim -c "$REPOSITORY/examples/dsp/kernels.c" -o own.o &&
        mkdir lib && ar rcs lib/own.ae66 own.o && k2mpi cc --dsp --sim -L lib -l own -o kernels.dsp"#;
    sandbox.run(build).succeeds().quietly();
    let job = "mpirun --sim evm-pair --dsp-image kernels.dsp --mca dsp_cores 0 -np 1 ./scale";
    sandbox.run(job).succeeds().prints("rank 0 got 0 to 131070");
}

#[test]
fn the_help_and_a_missing_compiler_say_what_to_do() {
    let sandbox = Sandbox::new();
    sandbox.run("k2mpi cc --dsp --help").succeeds().prints("K2MPI_DSP_CC=cl6x").prints("--sim");
    sandbox
        .run("K2MPI_DSP_CC=absent k2mpi cc --dsp k.c")
        .fails_with("add --sim")
        .says("scripts/c6000")
        .says("K2MPI_DSP_CC=cl6x");
}
