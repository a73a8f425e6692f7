//! The bootstrap protocol, on the model, with every node stepped by one thread.

use std::time::Duration;

use k2mpi_boot::{Bootstrap, Loss, Manifest, Phase, image};
use k2mpi_bus::Bus;
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::reroute::{Rerouter, TreePlanner};
use k2mpi_k2h::{Board, Lease, Node, Reach, Resources, Status};
use k2mpi_model::{Cluster, Config, Generation, LinkKind, Soc, Wiring};
use k2mpi_topology::{Plan, PlanOptions, Topology};
use zerocopy::IntoBytes;

const NAMES: [&str; 4] = ["c1n1", "c1n2", "c1n3", "c1n4"];

/// Hyperlink alone, SRIO alone, and both.
const TRANSPORTS: [(bool, bool); 3] = [(true, false), (false, true), (true, true)];

/// A cartridge, some of whose nodes have booted.
struct Rig {
    cluster: Cluster,
    manifests: Vec<Manifest>,
    nodes: [Option<(Node<Soc>, Bootstrap<Soc>)>; 4],
    rerouters: [Option<Rerouter<Soc>>; 4],
    /// What each found at its last poll.
    losses: [Option<(u32, Loss)>; 4],
}

impl Rig {
    fn new((hlink, srio): (bool, bool), seed: u64) -> Self {
        let mut wiring = Wiring::default();
        let nodes = NAMES.map(|name| wiring.node(name));
        for kind in [LinkKind::Srio, LinkKind::Hyperlink] {
            (0..4).for_each(|at| wiring.link(kind, (nodes[at], 0), (nodes[(at + 1) % 4], 1)));
        }
        let plan =
            Plan::new(&Topology::load("cartridge").unwrap(), &PlanOptions::default()).unwrap();
        let map = plan.srio_map();
        let manifests = plan.nodes().iter().map(|plan| Manifest {
            module: 0,
            names: NAMES.map(String::from).into(),
            plan: plan.clone(),
            board: Board::default(),
            ranks: (0..4).map(NodeId).collect(),
            transports: k2mpi_fabric::Config { hlink, srio, ..Default::default() },
            patience: Some(Duration::from_secs(1)),
            arguments: vec!["program".into()],
            dsp: Default::default(),
            dsp_image: None,
            settings: Default::default(),
            wiring: k2mpi_boot::Wiring {
                map: map.clone(),
                switch_names: Vec::new(),
                nodes: (0..4).map(NodeId).collect(),
            },
            later_programs: vec![(3, vec!["other".into()])],
        });
        let generation = Generation::ALL[seed as usize % 3];
        let cluster =
            Cluster::new(&wiring, Config { generation, ..Config::stepped(seed) }).unwrap();
        let (nodes, rerouters, losses) = Default::default();
        Self { cluster, manifests: manifests.collect(), nodes, rerouters, losses }
    }

    /// Boots a node, whose modex blob is 300 bytes of `mark`.
    fn boot(&mut self, rank: usize, mark: u8) {
        let (soc, manifest) = (self.cluster.soc(rank), &self.manifests[rank]);
        let node = Node::new(soc.clone(), manifest.plan.clone(), Board::default()).unwrap();
        let (map, names) = (manifest.wiring.map.clone(), manifest.names.clone());
        self.rerouters[rank] = None;
        self.rerouters[rank] = Rerouter::new(&node, map, names, Box::new(TreePlanner));
        node.status().ask_for_routes();
        let resources = Resources::of(62..63, &manifest.board).unwrap();
        // SAFETY: a node has one bootstrap at a time, and no rank.
        let lease = unsafe { Lease::new(soc, resources) };
        let mut bootstrap = Bootstrap::new(lease, manifest).unwrap();
        bootstrap.publish(0, &[mark; 300]);
        self.nodes[rank] = Some((node, bootstrap));
    }

    fn connected(transports: (bool, bool)) -> Self {
        let mut rig = Self::new(transports, 1);
        (0..4).for_each(|rank| rig.boot(rank, rank as u8));
        rig.run(100);
        rig.assert_modex([0, 1, 2, 3]);
        rig
    }

    fn run(&mut self, polls: u32) {
        for _ in 0..polls {
            let owners = self.nodes.iter_mut().zip(&mut self.rerouters);
            for ((booted, rerouter), loss) in owners.zip(&mut self.losses) {
                let Some((node, bootstrap)) = booted else { continue };
                node.poll();
                rerouter.iter_mut().filter(|it| it.is_due()).for_each(|it| it.poll(node));
                *loss = loss.or(bootstrap.poll());
            }
            self.cluster.soc(0).delay(Bootstrap::<Soc>::PERIOD);
        }
    }

    fn bootstrap(&mut self, rank: usize) -> &mut Bootstrap<Soc> {
        &mut self.nodes[rank].as_mut().unwrap().1
    }

    #[track_caller]
    fn assert_modex(&mut self, marks: [u8; 4]) {
        for rank in 0..4 {
            assert_eq!(self.bootstrap(rank).modex(), Some(&marks.map(|mark| vec![mark; 300])[..]));
        }
    }
}

#[test]
fn the_modex_completes_whatever_the_order_of_booting() {
    for (seed, order) in (0..).zip([[0, 1, 2, 3], [2, 0, 3, 1], [3, 1, 0, 2]]) {
        for transports in TRANSPORTS {
            let mut rig = Rig::new(transports, seed);
            for rank in order {
                assert!(
                    rig.nodes.iter().flatten().all(|(_, bootstrap)| bootstrap.modex().is_none())
                );
                rig.boot(rank, rank as u8);
                rig.run(300);
            }
            rig.assert_modex([0, 1, 2, 3]);
            assert_eq!(rig.losses, [None; 4]);
        }
    }
}

#[test]
fn each_node_speaks_for_all_its_ranks() {
    let nodes = [0, 1, 0, 2, 1, 0, 3, 0];
    for transports in TRANSPORTS {
        let mut rig = Rig::new(transports, 1);
        rig.manifests.iter_mut().for_each(|it| it.ranks = nodes.map(NodeId).into());
        for (node, first_rank) in [0, 1, 3, 6].into_iter().enumerate() {
            rig.boot(node, first_rank);
        }
        for (node, core, rank) in [(0, 3, 7), (1, 1, 4), (0, 1, 2), (0, 2, 5)] {
            rig.run(100);
            assert!((0..4).all(|node| rig.bootstrap(node).modex().is_none()));
            rig.bootstrap(node).publish(core, &[rank; 300]);
        }
        rig.run(20);
        let blobs = Vec::from_iter((0..8).map(|rank| vec![rank; 300]));
        (0..4).for_each(|node| assert_eq!(rig.bootstrap(node).modex(), Some(&blobs[..])));

        rig.bootstrap(0).enter(Phase::Failed { core: 2, status: 9 });
        rig.run(20);
        assert_eq!(rig.losses[1..], [Some((5, Loss::Failed(9))); 3]);
    }
}

#[test]
fn a_nodes_ranks_share_nothing_with_each_other_or_the_bootstrap_but_lsus_that_are_short() {
    let mut manifest = Rig::new((true, true), 1).manifests.remove(0);
    manifest.ranks = vec![NodeId(0); 4];
    let leases = |manifest: &Manifest| {
        let ranks = (0..4).map(|core| manifest.resources(core));
        Vec::from_iter(ranks.chain([manifest.bootstrap_resources()]).map(Result::unwrap))
    };
    for pair in leases(&manifest).windows(2) {
        assert!(pair[0].memory.end <= pair[1].memory.start && pair[0].lsu < pair[1].lsu);
        assert!(pair[0].channels.end <= pair[1].channels.start && !pair[0].segments.is_empty());
    }
    manifest.board.lsus = 1..4;
    assert!(leases(&manifest).iter().map(|it| it.lsu).eq([1, 2, 1, 2, 3]));
}

#[test]
fn the_fence_holds_until_all_are_finalizing_and_the_next_job_believes_none_of_it() {
    for transports in TRANSPORTS {
        let mut rig = Rig::connected(transports);
        for rank in 0..4 {
            assert!(!rig.bootstrap(0).all_finalizing());
            rig.bootstrap(rank).enter(Phase::Finalizing);
            rig.run(5);
        }
        assert!((0..4).all(|rank| rig.bootstrap(rank).all_finalizing()));

        for rank in 0..4 {
            rig.boot(rank, 10 + rank as u8);
            rig.run(50);
            assert!(!rig.bootstrap(rank).all_finalizing());
        }
        rig.assert_modex([10, 11, 12, 13]);
        assert_eq!(rig.losses, [None; 4]);
    }
}

#[test]
fn a_rank_that_fails_restarts_or_stops_is_named() {
    type Fault = fn(&mut Rig);
    let faults: [(Fault, Loss); 3] = [
        (|rig| rig.bootstrap(2).enter(Phase::Failed { core: 0, status: 7 }), Loss::Failed(7)),
        (|rig| rig.boot(2, 9), Loss::Restarted),
        (|rig| rig.nodes[2] = None, Loss::Silent),
    ];
    for transports in TRANSPORTS {
        for (fault, loss) in faults {
            let mut rig = Rig::connected(transports);
            fault(&mut rig);
            rig.run(120);
            assert_eq!([0, 1, 3].map(|rank| rig.losses[rank]), [Some((2, loss)); 3]);
        }
    }
}

#[test]
fn a_distant_cut_takes_the_srio_route_down_until_it_is_mended() {
    let mut rig = Rig::connected((true, true));
    let soc = rig.cluster.soc(0);
    let is_up = || Status::new(&soc).reach(NodeId(2)) == Reach::Direct;
    assert!(is_up());
    for neighbour in ["c1n2", "c1n4"] {
        rig.cluster.cut(LinkKind::Srio, neighbour, "c1n3", 0).unwrap();
    }
    rig.run(120);
    assert!(!is_up());
    for neighbour in ["c1n2", "c1n4"] {
        rig.cluster.mend(LinkKind::Srio, neighbour, "c1n3").unwrap();
    }
    rig.run(100);
    assert!(is_up());
    assert_eq!(rig.losses, [None; 4], "Hyperlink still joins them");
}

#[test]
fn heartbeats_go_round_a_cut() {
    let mut rig = Rig::connected((false, true));
    rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 0).unwrap();
    rig.run(300);
    assert_eq!(rig.losses, [None; 4]);
}

#[test]
fn images_of_different_jobs_do_not_connect() {
    let mut rig = Rig::new((true, true), 1);
    rig.manifests[3].ranks.swap(0, 1);
    (0..4).for_each(|rank| rig.boot(rank, 1));
    rig.run(300);
    assert!(rig.bootstrap(2).missing().eq([3]));
}

#[test]
fn a_manifest_is_found_where_the_program_expects_it() {
    let manifest = Rig::new((true, true), 1).manifests.remove(0);
    let payload = image::payload(&[&program(image::FORMAT)], &manifest).unwrap();
    assert_eq!(image::manifest(&payload[MANIFEST..]).as_ref(), Some(&manifest));
    assert_eq!(image::manifest(&[0xA5; 4096]), None);
    assert_eq!(image::manifest_or::<Panic>(&payload[MANIFEST..]), manifest);
    assert!(std::panic::catch_unwind(|| image::manifest_or::<Panic>(&[0xA5; 4096])).is_err());
    let newer = image::payload(&[&program(image::FORMAT + 1)], &manifest);
    assert_eq!(newer, Err(image::Error::Version(4)));
    assert_eq!(image::payload(&[&program(0)], &manifest), Err(image::Error::NotFirmware));
}

/// The encoding goes by position, so a change to any type within a manifest shows here.
#[test]
fn a_manifest_of_each_format_reads_as_it_was_written() {
    for version in 2..=image::FORMAT % 256 {
        let name = format!("{}/tests/manifest-{version}.bin", env!("CARGO_MANIFEST_DIR"));
        let stored = std::fs::read(name).unwrap();
        let manifest = image::manifest(&stored).expect("a changed manifest needs a new FORMAT");
        assert_eq!(manifest.patience, Some(Duration::from_secs(1)));
        assert_eq!(manifest.arguments, ["program"]);
        assert_eq!(manifest.wiring.map.links.len(), if version == 2 { 0 } else { 2 });
        assert!(version == 2 || image::manifest_or::<Panic>(&stored) == manifest);
        let payload = image::payload(&[&program(image::FORMAT / 256 * 256 + version)], &manifest);
        assert_eq!(payload.unwrap()[MANIFEST..], stored);
    }
}

#[test]
fn a_node_refuses_programs_that_cannot_run_side_by_side() {
    let mut manifest = Rig::new((true, true), 1).manifests.remove(0);
    manifest.later_programs.clear();
    let (old, new) = (program(image::FORMAT - 1), program(image::FORMAT));
    let payload = |programs: &[&[u8]]| image::payload(programs, &manifest).map(|it| it.len());
    assert_eq!(payload(&[&old, &old]), Err(image::Error::OneRankANode));
    assert_eq!(payload(&[&new, &old]), Err(image::Error::OneRankANode));
    assert_eq!(payload(&[&new, &new]), Ok(payload(&[&new]).unwrap()), "one copy serves both");
    assert_eq!(payload(&[&new, &new, &new]), Err(image::Error::TooMuchData));
}

struct Panic;

impl k2mpi_boot::Refusal for Panic {
    fn refuse() -> ! {
        panic!("that is no manifest")
    }
}

const MANIFEST: usize = 256;

/// The start of a program of that format, which has 300 MiB of static data.
fn program(format: u32) -> Vec<u8> {
    let header = [format, image::LOAD_ADDRESS + MANIFEST as u32, 0x8200_0000 + (300 << 20)];
    [[0; 8].as_slice(), &header].concat().as_bytes().to_vec()
}
