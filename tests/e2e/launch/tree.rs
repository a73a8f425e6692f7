//! Jobs across hosts, with a script in the place of the remote shell.

use std::os::unix::ffi::OsStrExt;

use k2mpi_tests::Sandbox;
use nix::sys::signal::{Signal, kill};

use super::{await_no_process, hosts_of, parent_of, pretend_hosts, process_of, with_actor};

#[test]
fn agents_fan_out_as_the_map_says() {
    let sandbox = with_actor();
    pretend_hosts(
        &sandbox,
        r#"echo "$1: 1 rank, slots=1, started by ${HOST:-mpirun}" >>"$HOME/logins""#,
    );
    let options = "--mca routed_radix 2 --display-devel-map -host a,b,c,d,e,f,g";
    let job = sandbox
        .run(format!("mpirun {options} ./actor init say swap=1000 finalize"))
        .succeeds()
        .quietly();
    assert_eq!(hosts_of(&job), "a b c d e f g");
    let logins = sandbox.run("sort logins").succeeds().prints("g: 1 rank, slots=1, started by f");
    assert!(
        job.stdout.lines().filter(|line| line.contains("started by")).eq(logins.stdout.lines())
    );

    sandbox
        .run(format!("rm logins; mpirun {options} --mca plm_rsh_no_tree_spawn 1 true"))
        .succeeds();
    assert_eq!(sandbox.read("logins").matches("started by mpirun").count(), 7);
}

#[test]
fn a_full_chassis_of_hosts_runs() {
    let sandbox = with_actor();
    pretend_hosts(&sandbox, "");
    let hosts = sandbox.run("printf '%s\\n' c{1..45}n{1..4} | tee hosts").succeeds();
    let job = sandbox.run("mpirun -hostfile hosts ./actor init say finalize").succeeds().quietly();
    assert!(hosts_of(&job).split(' ').eq(hosts.stdout.lines()));
}

#[test]
fn arguments_reach_a_remote_rank_unchanged() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    let odd = b"-a 'b' \"c\" $(touch ran) `touch ran` $HOME * \\ ; \xff";
    sandbox.write("show", r#"printf '%s\n' "$@" "$ODD" "$NEW" "$HOST" >got"#);
    let line = r#"mpirun -host '$(touch ran) x' -x ODD -x NEW="$ODD" sh show "$ODD" '' -x"#;
    sandbox.command(line).env("ODD", std::ffi::OsStr::from_bytes(odd)).run().succeeds().quietly();
    let wanted = [odd, &b""[..], b"-x", odd, odd, b"$(touch ran) x", b""].join(&b'\n');
    assert_eq!(std::fs::read(sandbox.path("got")).unwrap(), wanted);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn the_remote_command_line_holds_nothing_of_the_job() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, r#"echo "$@" >>logins"#);
    sandbox.run("mpirun -host a true && mpirun -host a -np 2 -x KEY=private echo words").succeeds();
    let logins = sandbox.read("logins");
    let (first, second) = logins.trim_end().split_once('\n').unwrap();
    assert_eq!(first, second);
}

#[test]
fn the_tree_works_wherever_it_is_moved() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    let setup = r#"cp -a "$TREE" "it's here" && "it's here/bin/mpicc" "$REPOSITORY/examples/hello.c" && mv "it's here" 'now $here'"#;
    sandbox.run(setup).succeeds();
    for start in [
        "'now $here/bin/mpirun'",
        r#"mpirun --prefix "$PWD"/'now $here'"#,
        "OPAL_PREFIX='now $here' mpirun",
    ] {
        let program = "sh -c './a.out && echo $LD_LIBRARY_PATH'";
        let job = sandbox.run(format!("{start} -host a,b {program}")).succeeds();
        job.prints("rank 1 of 2 on b").prints("/now $here/lib\n");
    }
}

#[test]
fn a_login_banner_is_ignored() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "echo Welcome; printf 'no newline'; echo Warning >&2");
    assert_eq!(sandbox.run("mpirun -host a echo hi").succeeds().quietly().stdout, "hi\n");
}

#[test]
fn a_host_that_cannot_take_part_ends_the_job_with_the_cause() {
    let sandbox = with_actor();
    for (on_c, options, cause) in [
        (
            "echo 'No route to host' >&2; exit 255",
            "",
            "cannot start an agent: sh exited with status 255\n    No route to host",
        ),
        ("exec sleep 600", "--mca plm_base_login_timeout 4", "no answer to the login"),
        ("echo 'k2mpi agent, protocol 0'; exec sleep 600", "", "its k2mpi is of another version"),
        ("set -- c \"PATH=/absent; $2\"", "", "cannot start an agent"),
    ] {
        pretend_hosts(&sandbox, &format!("if [ $1 = c ]; then {on_c}; fi"));
        let line = format!(
            "mpirun --mca routed_radix 1 {options} -host localhost,a,b,c ./actor init hang"
        );
        sandbox.run(line).exits_with(255).says(&format!("mpirun: on c: {cause}"));
        await_no_process(&sandbox);
    }
    sandbox.run("mpirun -host a --prefix /absent true").fails_with("/absent/bin/k2mpi: not found");
    sandbox
        .run("mpirun -host a --mca plm_rsh_agent absent:gone true")
        .fails_with("no remote shell \"absent:gone\"");
}

#[test]
fn a_host_that_falls_silent_ends_the_job_but_a_quiet_rank_does_not() {
    let sandbox = with_actor();
    pretend_hosts(&sandbox, "");
    let start = "mpirun --mca plm_base_silence_timeout 5 -host a,b";
    let quiet = sandbox.command(format!("{start} sleep 7")).spawn();
    let mut job = sandbox.command(format!("{start} ./actor init ready hang")).spawn();
    kill(parent_of(process_of(1, &job.await_output("ready", 2))), Signal::SIGSTOP).unwrap();
    job.finish().fails_with("on b: no sign of life");
    quiet.finish().succeeds();
    await_no_process(&sandbox);
}

#[test]
fn a_program_missing_on_one_node_is_named_and_can_be_preloaded() {
    let sandbox = with_actor();
    sandbox.run("mkdir bin && mv actor bin").succeeds();
    let hide = r#"sh -c 'mount -t tmpfs none bin && exec sh -c "$0"' "$2""#;
    pretend_hosts(&sandbox, &format!("[ $1 = b ] && exec {} {hide}", super::unshare("--mount")));
    let run =
        |options| sandbox.run(format!("mpirun {options} -host a,b bin/actor init say finalize"));
    run("").exits_with(127).says("on b: cannot run bin/actor: no such file");
    assert_eq!(hosts_of(&run("--preload-binary").succeeds()), "a b");
}
