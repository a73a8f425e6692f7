//! Our programs under MPICH's `mpiexec` and under Slurm. Both listen on every address, so each runs
//! in a network namespace with only loopback.

use k2mpi_model::LinkKind;
use k2mpi_tests::{Outcome, Sandbox, cache};

use super::{await_no_process, in_namespaces, with_actor};

/// Slurm fails to look names up unless loopback has a second address.
const NETWORK: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname localhost
    export OMPI_MCA_btl_base_verbose=1
"#;

/// Two nodes, `n1` and `n2`, on this machine.
const SLURM: &str = r#"
    export SLURM_CONF=$PWD/slurm.conf
    cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/saved
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001 CPUs=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7002 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
END
    mkdir saved spool-n1 spool-n2
    mungekey --create --keyfile=munge.key
    munged --force --socket=$PWD/munge.socket --key-file=$PWD/munge.key --pid-file=$PWD/munge.pid \
        --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed 2>/dev/null
    slurmctld -D 2>slurmctld.log &
    slurmd -D -N n1 2>n1.log &
    slurmd -D -N n2 2>n2.log &
    until [ "$(sinfo -h -o '%D %t' 2>/dev/null)" = '2 idle' ]; do sleep 0.2; done
"#;

/// Runs `script` with a network of its own. Whatever it starts dies with it.
fn isolated(sandbox: &Sandbox, script: &str) -> Outcome {
    in_namespaces(
        sandbox,
        "--net --uts --pid --kill-child --mount-proc",
        &format!("{NETWORK}{script}"),
    )
}

fn mpiexec() -> String {
    format!("HYDRA_IFACE=lo {}", cache().join("mpich/bin/mpiexec").display())
}

#[test]
fn mpichs_mpiexec_starts_our_programs_with_either_protocol() {
    let (sandbox, actor) = (with_actor(), "./actor init say swap=100000 finalize");
    for version in [1, 2] {
        let start = format!("OMPI_MCA_pmi_version={version} {}", mpiexec());
        let job = isolated(&sandbox, &format!("{start} -n 1 {actor} : -n 2 {actor}"));
        let job = job.succeeds().says("rank 0 on localhost reaches rank 2 on localhost by sm");
        let line_of = |rank, program| format!("rank {rank} of 3, program {program}, on localhost");
        assert_eq!(job.sorted_lines(), [line_of(0, 0), line_of(1, 1), line_of(2, 1)]);

        let job = isolated(&sandbox, &format!("{start} -n 3 ./actor init 1:abort=7 hang"));
        job.fails_with("rank 1 on localhost aborted the job");
    }
}

#[test]
fn under_pmi_a_rank_that_has_finalised_may_open_a_session_or_just_exit() {
    let sandbox = Sandbox::with("tests/c/late_session.c");
    for version in [1, 2] {
        let start = format!("OMPI_MCA_pmi_version={version} {} -n 2 ./late_session", mpiexec());
        isolated(&sandbox, &start).succeeds().prints("all checked");
        isolated(&sandbox, &format!("{start} exit")).succeeds().prints("all checked");
        isolated(&sandbox, &format!("! {start} crash")).succeeds();
        isolated(&sandbox, &format!("{start} partial")).fails_with("but rank 1 has exited");
    }
}

#[test]
fn under_pmi_finalize_starts_no_process_in_a_program_without_sessions() {
    let sandbox = with_actor();
    let traced = "strace -f -e trace=execve -o calls ./actor init finalize";
    isolated(&sandbox, &format!("{} -n 1 {traced}", mpiexec())).succeeds();
    assert_eq!(sandbox.read("calls").matches("execve(").count(), 1);
}

#[test]
fn under_pmi_ranks_on_other_hosts_are_reached_by_tcp() {
    let sandbox = with_actor();
    let renamed = r#"unshare --uts sh -c 'hostname host$((PMI_RANK % 2)); exec "$@"' -"#;
    let job = isolated(
        &sandbox,
        &format!("{} -n 4 {renamed} ./actor init swap=100000 finalize", mpiexec()),
    );
    job.succeeds()
        .says("rank 1 on host1 reaches rank 3 on host1 by sm")
        .says("rank 1 on host1 reaches rank 2 on host0 by tcp");
}

#[test]
fn under_pmi_a_job_that_finalises_frees_its_leases() {
    let site = crate::boards::TestCluster::new("cartridge");
    let _services = site.serve_cartridge();
    site.compile("tests/c/stream.c");
    site.write("on", "hostname $1; exec ./stream 1 8");
    let job = |ranks, other| {
        let on = "unshare --uts sh on";
        let line = format!("{} -n {ranks} {on} c1n1 : -n 1 {on} {other}", mpiexec());
        isolated(&site, &format!("OMPI_MCA_btl=self,sm,hlink {line}"))
    };
    // The first job leases all of c1n1. The second is not on c1n2, so cannot learn there that it ended.
    job(8, "c1n2").succeeds().prints("received 1").says("on c1n2 by hlink");
    job(1, "c1n4").succeeds().prints("received 1").says("on c1n4 by hlink");
}

#[test]
fn under_pmi_the_services_route_round_a_cut_and_name_the_last_one() {
    let site = crate::boards::TestCluster::new("cartridge");
    let [mut service, _others @ ..] = site.serve_cartridge();
    site.compile("tests/c/checked_traffic.c");
    site.write("on", "hostname $1; exec ./checked_traffic both 6 50000");
    let job_with_cut = |a, b| {
        site.cluster.cut(LinkKind::Srio, a, b, 100_000).unwrap();
        let on = "unshare --uts sh on";
        let line = format!("{} -n 1 {on} c1n1 : -n 1 {on} c1n2", mpiexec());
        isolated(&site, &format!("OMPI_MCA_btl=self,srio OMPI_MCA_btl_fabric_patience=1 {line}"))
    };
    job_with_cut("c1n1", "c1n2").succeeds().prints("checked");
    let link = "the srio link between c1n1 (port 0) and c1n2 (port 1)";
    service.await_output(&format!("SRIO is routed round {link}"), 1);
    let doctor = site.run("k2mpi doctor --topology cartridge --all").exits_with(1);
    assert!(
        !doctor.prints(&format!("routed around {link}, since 0:")).stdout.contains("as planned")
    );

    job_with_cut("c1n3", "c1n4").fails_with("is cut off").says("between c1n3 (port 0) and c1n4");
}

#[test]
fn under_pmi_a_job_with_no_path_left_ends_and_names_the_link() {
    for (set_up, launcher) in [("", mpiexec()), (SLURM, "srun --mpi=pmi2".into())] {
        let site = crate::boards::TestCluster::new("evm-pair");
        let mut services = ["c1n1", "c1n2"].map(|node| site.serve(node, "--topology evm-pair"));
        services.iter_mut().for_each(|service| drop(service.await_output("is up", 2)));
        site.compile("tests/c/failover.c");
        site.write("on", "hostname c1n$((PMI_RANK + 1)); exec ./failover waiting");
        site.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 2000).unwrap();
        let options = "OMPI_MCA_btl=self,srio OMPI_MCA_btl_fabric_patience=100ms";
        let job =
            isolated(&site, &format!("{set_up}{options} {launcher} -n 2 unshare --uts sh on"));
        job.fails_with("rank 1 on c1n2 is cut off: the link from c1n1 (SRIO port 0)");
    }
}

#[test]
fn slurm_starts_our_programs_and_mpirun_uses_its_allocation() {
    let sandbox = with_actor();
    sandbox.compile("tests/c/late_session.c");
    let jobs = r#"
        srun --mpi=pmi2 -N 2 -n 2 ./late_session >late 2>&1
        srun --mpi=pmi2 -N 2 -n 2 ./late_session partial 2>partial || true
        actor='./actor init say swap=100000 finalize'
        srun --mpi=pmi2 -N 1 -n 2 $actor >two 2>&1
        OMPI_MCA_pmi_version=1 srun --mpi=pmi2 -N 2 -n 4 $actor >one 2>&1
        srun --mpi=pmi2 -n 2 ./actor init 1:abort=7 hang 2>aborted || echo failed >>aborted
        srun --mpi=none -n 2 $actor >apart 2>&1
        salloc -N 2 -n 4 mpirun $actor >allocated 2>&1
        head -c 1000000 /dev/urandom >data
        salloc -N 1 mpirun -np 1 cat <data | cmp data"#;
    isolated(&sandbox, &format!("{SLURM}{jobs}")).succeeds();
    for (file, text) in [
        ("late", "all checked"),
        ("partial", "but rank 1 has exited"),
        ("two", "rank 1 of 2, program 0"),
        ("two", "reaches rank 0 on localhost by sm"),
        ("one", "rank 3 of 4, program 0"),
        ("aborted", "rank 1 on localhost aborted the job"),
        ("aborted", "failed"),
        ("apart", "`srun --mpi=pmi2` joins them"),
        ("allocated", "rank 1 of 4, program 0, on n1"),
        ("allocated", "rank 2 on n2 reaches rank 0 on n1 by tcp"),
    ] {
        let output = sandbox.read(file);
        assert!(output.contains(text), "{file} lacks {text:?}:\n{output}");
    }
    await_no_process(&sandbox);
}

/// Takes only the options that Slurm 2.6, which is Ubuntu 14.04's, shares with today's.
const OLD_SRUN: &str = r#"#!/bin/sh
    while :; do
        case $1 in
            --nodes=* | --ntasks=* | --ntasks-per-node=* | --mpi=* | --nodelist=*) shift ;;
            --unbuffered | --job-name=*) shift ;;
            -*) echo "srun: unrecognized option '$1'" >&2; exit 1 ;;
            *) echo "$SLURM_CPU_BIND" >>"$HOME/bindings"; exec "$@" ;;
        esac
    done
"#;

#[test]
fn an_old_slurm_starts_the_agents_and_binds_none() {
    let sandbox = Sandbox::new();
    sandbox.write("bin/srun", OLD_SRUN);
    let allocation =
        "SLURM_JOB_NODELIST='n[1-2]' SLURM_TASKS_PER_NODE='1(x2)' SLURM_CPU_BIND=cores";
    let job = format!("chmod +x bin/srun; PATH=$PWD/bin:$PATH {allocation} mpirun echo ran");
    assert_eq!(sandbox.run(job).succeeds().quietly().stdout, "ran\nran\n");
    assert_eq!(sandbox.read("bindings"), "none\nnone\n");
}
