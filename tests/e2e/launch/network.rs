//! The tcp transport between hosts that are network namespaces of the test's own.

use k2mpi_tests::{Outcome, Sandbox};

use super::{in_namespaces, with_actor};

const PRELUDE: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    mount -t tmpfs none /run
    for host in a b c; do ip netns add $host; ip -n $host link set lo up; done
    # cable NAME HOST ADDRESS HOST ADDRESS
    cable() {
        ip link add name $1 netns $2 type veth peer name $1 netns $4
        ip -n $2 address add $3 dev $1; ip -n $2 link set $1 up
        ip -n $4 address add $5 dev $1; ip -n $4 link set $1 up
        for end in $2 $4; do until ip -n $end link show $1 | grep -q 'state UP'; do sleep 0.1; done; done
    }
    # sent HOST NAME
    sent() { ip netns exec $1 cat /sys/class/net/$2/statistics/tx_bytes; }
    export OMPI_MCA_plm_rsh_agent="sh $PWD/enter"
"#;

/// Runs `script` where hosts `a`, `b` and `c` exist, with no cable between them yet.
pub fn on_three_hosts(sandbox: &Sandbox, script: &str) -> Outcome {
    sandbox.write("enter", r#"exec ip netns exec "$1" sh -c "$2""#);
    in_namespaces(sandbox, "--net --mount", &format!("{PRELUDE}{script}"))
}

/// The bytes that host `a` puts on each of two cables while it sends 64 MB to `b`.
fn bytes_on_two_cables(options: &str) -> Vec<u64> {
    let script = format!(
        "cable eth0 a 10.0.0.1/24 b 10.0.0.2/24
         cable eth1 a 10.0.1.1/24 b 10.0.1.2/24
         mpirun -host a,b {options} ./actor init swap=1 swap=16000000 finalize
         sent a eth0; sent a eth1"
    );
    let job = on_three_hosts(&with_actor(), &script).succeeds().quietly();
    job.stdout.lines().map(|bytes| bytes.parse().unwrap()).collect()
}

#[test]
fn long_messages_are_striped_over_every_shared_subnet() {
    let bytes = bytes_on_two_cables("");
    assert!(bytes.iter().all(|&bytes| bytes > 6_000_000), "{bytes:?}");
}

#[test]
fn interfaces_can_be_chosen_or_ruled_out() {
    for options in ["--mca btl_tcp_if_include eth1", "--mca btl_tcp_if_exclude lo,10.0.0.0/24"] {
        let bytes = bytes_on_two_cables(options);
        assert!(bytes[0] < 10_000 && bytes[1] > 64_000_000, "{options}: {bytes:?}");
    }
}

#[test]
fn an_address_that_answers_as_another_rank_is_passed_over() {
    // Seen from a, the first address of b belongs to c, whose rank listens on the same port.
    let script = "
        cable bridge a 172.17.0.1/24 c 172.17.0.2/24
        cable bridge2 b 172.17.0.2/24 c 172.18.0.2/24
        cable eth0 a 10.0.0.1/24 b 10.0.0.2/24
        cable eth1 b 10.0.1.1/24 c 10.0.1.2/24
        mpirun -host a,b,c --mca btl_tcp_port_min_v4 4000 ./actor init swap=1 swap=1000000 finalize";
    on_three_hosts(&with_actor(), script).succeeds().quietly();
}

#[test]
fn hosts_on_different_subnets_need_a_router() {
    let script = "
        cable eth0 a 10.0.0.1/24 c 10.0.0.3/24
        cable eth1 b 10.0.1.2/24 c 10.0.1.3/24
        job='mpirun -host a,b ./actor init swap=100000 finalize'
        $job || echo failed
        ip -n a route add default via 10.0.0.3
        ip -n b route add default via 10.0.1.3
        ip netns exec c sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
        $job";
    let job = on_three_hosts(&with_actor(), script).succeeds().prints("failed");
    job.says("tcp: cannot connect to rank").says("Network is unreachable");
}

#[test]
fn a_job_on_one_machine_listens_on_no_outside_address_and_connects_on_demand() {
    let script = r#"
        cable eth0 a 10.0.0.1/24 b 10.0.0.2/24
        for btl in sm,tcp tcp; do
            rm -f go; : >out
            ip netns exec a mpirun -np 3 --mca btl self,$btl ./actor init ready await-go finalize >out &
            until [ $(wc -l <out) = 3 ]; do sleep 0.05; done
            echo $btl: $(ip netns exec a ss -Hatun | awk '{ sub(/:[0-9]+$/, "", $5); print $2, $5 }')
            touch go; wait $!
        done"#;
    let job = on_three_hosts(&with_actor(), script).succeeds();
    assert_eq!(job.stdout, format!("sm,tcp:\ntcp:{}\n", " LISTEN 127.0.0.1".repeat(3)));
}
