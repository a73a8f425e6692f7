//! Windows that outlive their job.

use k2mpi_tests::{Outcome, Sandbox};
use nix::sys::signal::Signal;

use super::network::on_three_hosts;
use super::{await_no_process, in_namespaces, this_host};

/// Its windows are in its own folder.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with("tests/c/persistent_window.c");
    let setting = format!("osc_persistent_directory = {}", sandbox.root().display());
    sandbox.write(".openmpi/mca-params.conf", setting);
    sandbox
}

fn listing(sandbox: &Sandbox) -> String {
    sandbox.run("k2mpi windows").succeeds().quietly().stdout.clone()
}

#[test]
fn jobs_of_other_sizes_read_every_byte_from_shared_memory() {
    let (sandbox, host) = (sandbox(), this_host());
    let job = sandbox.run("mpirun -np 3 ./persistent_window write kept").succeeds().quietly();
    assert_eq!(job.sorted_lines(), [&format!("wrote window:kept@{host}, mapped"); 3]);
    assert_eq!(listing(&sandbox), format!("window:kept@{host}  regions: 3  bytes: 300024\n"));

    let read = |launcher| sandbox.run(format!("{launcher} ./persistent_window read window:kept"));
    read("mpirun -np 5").succeeds().prints("read 3 regions, as have 5 ranks").quietly();
    read("").succeeds().prints("read 3 regions, as have 6 ranks").quietly();
    sandbox.run("k2mpi windows remove kept").succeeds().quietly();
    assert_eq!(listing(&sandbox), "");
    read("").fails_with("no such window");
}

#[test]
fn a_window_can_be_on_a_node_that_runs_no_rank() {
    let sandbox = sandbox();
    let run = |options: &str, words: &str| {
        let job = format!("mpirun --sim cartridge {options} ./persistent_window {words}");
        sandbox.run(job).succeeds().quietly()
    };
    let job = run("-host c1n1,c1n2 -np 4", "leave kept c1n4");
    assert_eq!(job.sorted_lines(), ["wrote window:kept@c1n4, far"; 4]);
    await_no_process(&sandbox);
    assert_eq!(listing(&sandbox), "window:kept@c1n4  regions: 4  bytes: 600032\n");
    run("-np 3", "read window:kept@c1n4").prints("read 4 regions, as have 3 ranks");
    run("-host c1n3,c1n4 -np 6", "read window:kept@c1n4").prints("as have 9 ranks");
    run("-host c1n4 -np 2", "read window:kept").prints("as have 11 ranks");

    for hosts in ["c1n4", "c1n1"] {
        run(&format!("-host {hosts} -np 2"), "refuse c1n4");
    }
    sandbox.run("k2mpi windows remove window:kept@c1n4").succeeds();
    assert_eq!(listing(&sandbox), "");
}

#[test]
fn the_node_is_reached_by_a_login() {
    let script = "cable eth0 a 10.0.0.1/24 b 10.0.0.2/24
        mpirun -host a:2 ./persistent_window write kept b
        mpirun -host a:3,b:1 ./persistent_window read window:kept@b";
    let job = on_three_hosts(&sandbox(), script).succeeds().quietly();
    job.prints("kept@b, far").prints("read 2 regions, as have 4 ranks");
}

#[test]
fn a_window_is_one_jobs_at_a_time_and_survives_its_death() {
    let sandbox = sandbox();
    let job = sandbox.spawn_until("mpirun -np 2 ./persistent_window hold kept", "wrote", 2);
    sandbox.run("./persistent_window read window:kept").fails_with("a job is using it");
    sandbox.run("k2mpi windows remove kept").fails_with("a job is using it");
    job.signal(Signal::SIGKILL);
    job.finish().exits_with(137);
    await_no_process(&sandbox);
    sandbox.run("./persistent_window read window:kept").succeeds().prints("read 2 regions");
}

#[test]
fn linux_3_10_keeps_windows_and_clears_away_a_creation_that_was_killed() {
    let sandbox = sandbox();
    sandbox.compile("tests/c/old_kernel.c");
    let on_old = |line: &str| sandbox.run(format!("./old_kernel {line}")).succeeds().quietly();
    let files = || sandbox.run("ls -A k2mpi-windows-*").succeeds().stdout.clone();
    on_old("mpirun -np 3 ./persistent_window write kept");
    on_old("mpirun -np 2 ./persistent_window read window:kept").prints("read 3 regions");
    assert_eq!(files(), "kept\n");

    // Whoever is still making a window holds a lock on it.
    let listing =
        "cd k2mpi-windows-*; touch .new-killed; flock .new-live ../old_kernel k2mpi windows";
    assert_eq!(sandbox.run(listing).succeeds().stdout.lines().count(), 1);
    assert_eq!(files(), ".new-live\nkept\n");
    on_old("mpirun -np 1 ./persistent_window write more");
    assert_eq!(files(), "kept\nmore\n");
}

/// Runs `script` with the default parameters, on a machine whose `/tmp` and `/dev/shm` are new.
fn on_fresh_machine(script: &str) -> Outcome {
    let sandbox = Sandbox::with("tests/c/persistent_window.c");
    // The test's own folders may be in /tmp, and so are put back.
    let prelude = r#"exec 3<"$PWD" 4<"$TREE" 5<"$REPOSITORY"
        mount -t tmpfs new /tmp; mount -t tmpfs new /dev/shm
        keep() { mkdir -p "$2"; mount --no-canonicalize --bind "/proc/self/fd/$1" "$2"; }
        keep 3 "$PWD"; keep 5 "$REPOSITORY"; keep 4 "$TREE"; cd "$PWD""#;
    in_namespaces(&sandbox, "--mount", &format!("{prelude}\n{script}"))
}

#[test]
fn a_window_survives_what_systemd_does_at_logout() {
    let script = "mpirun -np 2 ./persistent_window write kept
        find /dev/shm -mindepth 1 -delete
        ./persistent_window read window:kept";
    on_fresh_machine(script).succeeds().prints("read 2 regions").quietly();
}

/// The version that had format 1 wrote the file, with `persistent_window write kept` on two ranks.
#[test]
fn a_window_of_format_1_is_found_where_it_was_kept_and_opens_whole() {
    let script = r#"folder=/dev/shm/k2mpi-windows-$(id -u); mkdir -m 700 $folder
        zcat "$REPOSITORY/tests/formats/persistent-window-1.gz" >$folder/kept
        k2mpi windows
        mpirun -np 3 ./persistent_window read window:kept
        ./persistent_window write kept && exit 1
        k2mpi windows remove kept
        test ! -e $folder/kept"#;
    let job = on_fresh_machine(script).succeeds().says("exists already");
    job.prints("regions: 2  bytes: 100016").prints("read 2 regions, as have 3 ranks");
}

#[test]
fn a_window_with_another_unit_in_its_header_is_refused() {
    let sandbox = sandbox();
    sandbox.run("./persistent_window write kept").succeeds();
    sandbox
        .run(r"printf '\10' | dd of=$(echo k2mpi-windows-*)/kept bs=1 seek=24 conv=notrunc")
        .succeeds();
    sandbox.run("./persistent_window read window:kept").fails_with("its file is damaged");
}
