//! `mpicc`, `mpicxx` and the installed tree.

use k2mpi_tests::{Sandbox, tree};

#[test]
fn show_prints_the_command_and_runs_nothing() {
    let tree = tree().display();
    let shown = Sandbox::new().run("OMPI_CC='ccache gcc' mpicc -show -c 'a b.c'").succeeds();
    assert_eq!(shown.stdout, format!("ccache gcc -c 'a b.c' -I{tree}/include\n"));
}

#[test]
fn showme_gives_each_part() {
    let (sandbox, tree) = (Sandbox::new(), tree().display());
    let link = format!("-L{tree}/lib -Wl,-rpath,{tree}/lib -Wl,--enable-new-dtags -lmpi_abi");
    for (line, answer) in [
        ("mpicxx --showme", format!("c++ -I{tree}/include {link}")),
        ("mpicc --showme:compile", format!("-I{tree}/include")),
        ("mpicc -showme:link", link.clone()),
        ("k2mpi cc --showme:libdirs", format!("{tree}/lib")),
        ("mpicc --showme:libs", "mpi_abi".into()),
        ("OPAL_PREFIX=/opt/ti-openmpi mpicc --showme:incdirs", "/opt/ti-openmpi/include".into()),
    ] {
        assert_eq!(sandbox.run(line).succeeds().stdout.trim_end(), answer);
    }
    sandbox.run("mpicc --showme:linker").fails_with("none of command, compile, link");
}

#[test]
fn a_missing_compiler_is_named() {
    Sandbox::new().run("OMPI_CC=no-such-cc mpicc a.c").fails_with("\"no-such-cc\"").says("OMPI_CC");
}
