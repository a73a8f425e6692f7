//! The srio BTL over `/dev/rio_mport`.

mod fake_mport;
mod header;

use std::time::Duration;

use fake_mport::{FakeMport, InjectedErrors};
use k2mpi_btl::{Btl, Capabilities, Peer, Rdma, StridedBuffer};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_fabric::{Config, Fabric, Job, SrioWriter};
use k2mpi_k2h::plan::{NodeId, NodePlan, SrioPlan, SrioRoute};
use k2mpi_k2h::{Board, Lease, Node, Resources, Status};
use k2mpi_linux_k2h::mport::Mports;
use k2mpi_model::{Cluster, LinkKind, Mapping, Soc, Wiring};
use k2mpi_srio::{Destination, Failure, IdSize};
use nix::errno::Errno::{EINTR, ETIMEDOUT};

/// The port by which each of two nodes is cabled to the other.
const PORTS: [u8; 2] = [2, 1];

fn srio_plan(node: u16) -> SrioPlan {
    let port = PORTS[usize::from(node)];
    let routes = vec![SrioRoute { to: NodeId(1 - node), id: 11 - node, port, hops: 1 }];
    let (id, ports, forward, switches) = (10 + node, 1 << port, Vec::new(), Vec::new());
    SrioPlan { id, wide_ids: false, lanes: 1, megabaud: 3125, ports, forward, routes, switches }
}

fn plan(node: u16) -> NodePlan {
    NodePlan { node: NodeId(node), fabric: 7, srio: Some(srio_plan(node)), hyperlink: None }
}

fn provisioned(seed: u64) -> Cluster {
    let mut wiring = Wiring::default();
    let (a, b) = (wiring.node("a"), wiring.node("b"));
    wiring.link(LinkKind::Srio, (a, PORTS[0]), (b, PORTS[1]));
    let cluster = Cluster::new(&wiring, k2mpi_model::Config::stepped(seed)).unwrap();
    let mut nodes = [0, 1]
        .map(|node| Node::new(cluster.soc(node.into()), plan(node), Board::default()).unwrap());
    while !nodes.iter().all(Node::is_settled) {
        nodes.iter_mut().for_each(|node| drop(node.poll()));
        cluster.soc(0).delay(Duration::from_micros(100));
    }
    cluster
}

/// Device 0 is some other port, as it is when that link came up first.
fn mports(cluster: &Cluster, node: u16, errors: &InjectedErrors) -> Mports<FakeMport> {
    let device = |port| FakeMport::new(cluster.soc(node.into()), port, errors.clone());
    Mports::new(vec![device(3), device(PORTS[usize::from(node)])], &srio_plan(node)).unwrap()
}

fn rank(cluster: &Cluster, plan: &NodePlan) -> Fabric<Soc> {
    let node = plan.node.0;
    let job = Job { rank: node.into(), nodes: &[NodeId(0), NodeId(1)] };
    let resources = Resources::of(0..8, &Board::default()).unwrap();
    // SAFETY: a node has one rank.
    let lease = unsafe { Lease::new(cluster.soc(node.into()), resources) };
    Fabric::open(lease, plan, job, Config::default()).unwrap()
}

#[test]
fn fragments_survive_signals_and_timeouts_and_reach_a_rank_that_drives_its_lsu() {
    for seed in 0..4 {
        let (cluster, errors) = (provisioned(seed), InjectedErrors::default());
        let mut sender = rank(&cluster, &plan(0)).with_srio_writer(mports(&cluster, 0, &errors));
        let mut receiver = rank(&cluster, &plan(1));
        sender.connect(Peer(1), &receiver.address()).unwrap();
        receiver.connect(Peer(0), &sender.address()).unwrap();

        let fragment = |number: usize| vec![number as u8; 1 + number * 997 % 20_000];
        let (mut sent, mut received) = (0, 0);
        while received < 100 {
            let now = cluster.soc(0).now();
            assert!(now < Duration::from_secs(60), "stuck at {received}, seed {seed}");
            if sent < 100
                && let Some(room) = sender.reserve(Peer(1), fragment(sent).len()).unwrap()
            {
                room.copy_from_slice(&fragment(sent));
                if sent % 40 == 7 {
                    errors.lock().unwrap().extend([EINTR, ETIMEDOUT, ETIMEDOUT]);
                }
                sender.commit(Peer(1)).unwrap();
                sent += 1;
            }
            assert!(sender.peek(&mut ()).unwrap().is_none());
            if let Some(arrived) = receiver.peek(&mut ()).unwrap() {
                assert_eq!(arrived.bytes, fragment(received), "seed {seed}");
                receiver.release().unwrap();
                received += 1;
            }
            cluster.soc(0).delay(Duration::from_micros(50));
        }
        assert!(errors.lock().unwrap().is_empty());
    }
}

#[test]
fn rdma_reads_memory_outside_the_arena() {
    const BYTES: u32 = 100 << 10;
    let (cluster, errors) = (provisioned(0), InjectedErrors::default());
    let mut sender = rank(&cluster, &plan(0)).with_srio_writer(mports(&cluster, 0, &errors));
    let mut receiver = rank(&cluster, &plan(1));
    sender.connect(Peer(1), &receiver.address()).unwrap();
    receiver.connect(Peer(0), &sender.address()).unwrap();

    let ddr = cluster.soc(0).map_ddr(BusAddress(0xC000_0000), BYTES, Mapping::OuterShareable);
    let (ddr, target) = (ddr.unwrap(), receiver.allocate(BYTES as usize).unwrap());
    (0..BYTES).step_by(4).for_each(|at| ddr.memory().store_unmaintained(at, at));
    let [from, to] = [ddr.memory().cpu(), target].map(|it| StridedBuffer {
        start: it.as_ptr(),
        len: BYTES as usize,
        count: 1,
        stride: 0,
    });
    // SAFETY: both buffers last to the end of the test, and are read only once the put is over.
    unsafe {
        sender.register(ddr.memory().cpu(), BYTES, ddr.memory().bus().0);
        let key = receiver.expose(Peer(0), to).unwrap();
        while sender.put(Peer(1), from, &key, 0).unwrap() == 0 {
            assert!(cluster.soc(0).now() < Duration::from_secs(60));
            assert!(sender.peek(&mut ()).unwrap().is_none());
            assert!(receiver.peek(&mut ()).unwrap().is_none());
            cluster.soc(0).delay(Duration::from_micros(50));
        }
        receiver.unexpose(Peer(0), to);
        let words = std::slice::from_raw_parts(target.as_ptr().cast::<u32>(), BYTES as usize / 4);
        assert!(words.iter().copied().eq((0..BYTES).step_by(4)));
    }
}

#[test]
fn a_dead_route_that_nobody_reports_is_told_from_a_peer_that_computes() {
    for (is_dead, is_early) in [(true, false), (false, false), (true, true), (false, true)] {
        // The neighbour drops what it should forward to an ID that is not its own.
        let (cluster, mut near) = (provisioned(0), plan(0));
        let route = &mut near.srio.as_mut().unwrap().routes[0];
        (route.hops, route.id) = (2, if is_dead { 99 } else { route.id });
        Status::new(&cluster.soc(0)).set_route(route.to, route.port, route.hops);
        let mut device = FakeMport::new(cluster.soc(0), PORTS[0], InjectedErrors::default());
        device.is_early = is_early;
        let writer = Mports::new(vec![device], &srio_plan(0)).unwrap();
        let mut sender = rank(&cluster, &near).with_srio_writer(writer);
        sender.connect(Peer(1), &rank(&cluster, &plan(1)).address()).unwrap();
        sender.reserve(Peer(1), 100).unwrap().unwrap().fill(1);
        sender.commit(Peer(1)).unwrap();
        let mut lost = None;
        while lost.is_none() && cluster.soc(0).now() < Duration::from_secs(20) {
            sender.sleep_limit();
            lost = sender.peek(&mut ()).err().map(|error| error.lost_peer().unwrap());
            cluster.soc(0).delay(Duration::from_millis(5));
        }
        assert_eq!(lost, is_dead.then_some(Peer(1)));
    }
}

#[test]
fn a_long_write_is_split_and_a_late_transfer_keeps_its_bytes() {
    let (cluster, errors) = (provisioned(0), InjectedErrors::default());
    let (mut writer, far) = (mports(&cluster, 0, &errors), cluster.soc(1));
    let (to, start) = (Destination { id: 11, size: IdSize::Narrow, port: PORTS[0] }, 16 << 20);
    let remote = far.arena().bus().0 + start;

    errors.lock().unwrap().push_back(ETIMEDOUT);
    assert_eq!(writer.write(to, remote, &[1; 4]), Err(Failure::TimedOut));
    let words = 300_000;
    writer.write(to, remote + 4, &Vec::from_iter((0..words).flat_map(u32::to_le_bytes))).unwrap();
    cluster.settle();
    assert_eq!(far.arena().load(&far, start), 0x0101_0101);
    assert!((0..words).all(|word| far.arena().load(&far, start + 4 + 4 * word) == word));
}

#[test]
fn a_kernel_with_the_early_header_sends_too() {
    let cluster = provisioned(0);
    let mut device = FakeMport::new(cluster.soc(0), PORTS[0], InjectedErrors::default());
    device.is_early = true;
    let mut writer = Mports::new(vec![device], &srio_plan(0)).unwrap();
    let (to, far) = (Destination { id: 11, size: IdSize::Narrow, port: PORTS[0] }, cluster.soc(1));
    writer.write(to, far.arena().bus().0 + (16 << 20), &[1, 2, 3, 4]).unwrap();
    cluster.settle();
    assert_eq!(far.arena().load(&far, 16 << 20), 0x0403_0201);
}

#[test]
fn devices_that_do_not_suit_the_plan_are_refused() {
    let soc = provisioned(0).soc(0);
    let refusal = |port, plan| {
        let device = FakeMport::new(soc.clone(), port, InjectedErrors::default());
        Mports::new(vec![device], &plan).err().unwrap().to_string()
    };
    assert!(refusal(0, srio_plan(0)).contains("no /dev/rio_mport is SRIO port 2"));
    assert!(refusal(2, SrioPlan { wide_ids: true, ..srio_plan(0) }).contains("dev-id-size"));
    let plain_file = Mports::new(vec![tempfile::tempfile().unwrap()], &srio_plan(0));
    assert!(plain_file.err().unwrap().to_string().contains("lacks the interface"));
}
