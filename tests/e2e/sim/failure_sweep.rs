//! Jobs with checked traffic outlive failures exactly as long as links join their nodes, and no
//! tables that were live on the way could loop or deadlock.
//!
//! The ignored tests are the whole sweeps. `K2MPI_CASE` picks the cases whose names hold that text.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, panic, thread};

use k2mpi_k2h::Status;
use k2mpi_k2h::plan::{Forward, Routing};
use k2mpi_model::{Cables, Cluster};
use k2mpi_tests::eventually;
use k2mpi_topology::check::check_mixture;
use k2mpi_topology::{
    Device, Effort, Link, LinkKind, NodeId, Plan, PlanOptions, SwitchId, Topology,
};
use rand::Rng;
use rand::seq::SliceRandom;

use super::{fabrics, kept_cluster, sandbox_with, topology_file};

/// The cases that run together. They mostly wait for probes.
const AT_ONCE: usize = 3;

#[derive(Clone, Copy)]
enum Failure {
    Cable(Link),
    Device(Device),
}

#[derive(Clone)]
struct Case {
    name: String,
    topology: Topology,
    hosts: Vec<NodeId>,
    at_start: Vec<Failure>,
    in_mid_job: Vec<Failure>,
}

impl Case {
    /// One failure at the start, and the same in mid-job, of a job on all the nodes.
    fn both(name: &str, topology: &Topology, failure: Failure) -> [Self; 2] {
        let whole = Self {
            name: String::new(),
            topology: topology.clone(),
            hosts: topology.node_ids().collect(),
            at_start: Vec::new(),
            in_mid_job: Vec::new(),
        };
        let name = |when| format!("{name} without {} {when}", whole.part(failure));
        [
            Self { name: name("at the start"), at_start: vec![failure], ..whole.clone() },
            Self { name: name("in mid-job"), in_mid_job: vec![failure], ..whole.clone() },
        ]
    }

    /// A job on some nodes of a random fabric, of which up to three other parts fail.
    fn random(seed: u64) -> Self {
        let rng = &mut fabrics::seeded(seed);
        let (nodes, switches) =
            (rng.random_range(3..13), rng.random_range(0..3) * (seed as usize % 2));
        let wiring = fabrics::with_switches(nodes, switches, rng.random_range(2..=nodes + 2), rng);
        let topology = Topology::new(wiring).unwrap();
        let mut hosts: Vec<_> = topology.node_ids().collect();
        hosts.shuffle(rng);
        hosts.truncate(rng.random_range(2..=nodes));
        let idle = topology.devices().filter(|it| it.node().is_none_or(|it| !hosts.contains(&it)));
        let cables = topology.links().iter().copied().map(Failure::Cable);
        let mut at_start: Vec<_> = cables.chain(idle.map(Failure::Device)).collect();
        at_start.shuffle(rng);
        at_start.truncate(rng.random_range(1..=3));
        let in_mid_job = at_start.split_off(rng.random_range(0..=at_start.len()));
        Self { name: format!("seed {seed}."), topology, hosts, at_start, in_mid_job }
    }

    /// As `--without` names it.
    fn part(&self, failure: Failure) -> String {
        match failure {
            Failure::Cable(link) => self.ports(link)[0].clone(),
            Failure::Device(device) => self.topology.name(device).to_owned(),
        }
    }

    fn ports(&self, link: Link) -> [String; 2] {
        link.ends.map(|end| format!("{}:{}", self.topology.name(end.device), end.port))
    }

    fn stays_joined<'a>(&self, failures: impl Iterator<Item = &'a Failure>) -> bool {
        let parts: Vec<_> = failures.map(|&failure| self.part(failure)).collect();
        let options = PlanOptions { effort: Effort::Low, nodes: Some(self.hosts.clone()) };
        let pairs = (self.hosts.len() * (self.hosts.len() - 1)) as u64;
        let plan = Plan::new(&self.topology.without(&parts).unwrap(), &options);
        plan.is_ok_and(|plan| plan.summary().srio_pairs == pairs)
    }

    fn command_line(&self) -> String {
        let failures = self.at_start.iter().map(|&failure| match failure {
            Failure::Cable(link) => format!("--sim-cut srio,{} ", self.ports(link).join(",")),
            Failure::Device(_) => format!("--sim-fail {} ", self.part(failure)),
        });
        let hosts: Vec<_> = self.hosts.iter().map(|&node| self.topology.name(node)).collect();
        format!(
            "mpirun --sim fabric.json --sim-state state --mca btl self,srio {}-host {} -np {} \
             ./checked_traffic both 2 40000 failed",
            failures.collect::<String>(),
            hosts.join(","),
            hosts.len(),
        )
    }

    fn inflict(&self, cluster: &Cluster, failure: Failure) {
        match failure {
            Failure::Cable(link) => {
                let ends = link.ends.map(|end| (self.topology.name(end.device), Some(end.port)));
                cluster.cut_cables(Cables { kind: k2mpi_model::LinkKind::Srio, ends }, 0, None)
            }
            Failure::Device(device) => cluster.fail(self.topology.name(device), Duration::ZERO),
        }
        .unwrap();
    }

    fn run(&self) {
        let sandbox = sandbox_with(&["checked_traffic"]);
        sandbox.write("fabric.json", self.topology.to_json());
        let plan = Plan::new(&self.topology, &PlanOptions::default()).unwrap();
        let mut job = sandbox.command(self.command_line()).spawn();
        eventually("the cluster exists", || sandbox.path("state/cluster").exists());
        let (cluster, has_ended) = (kept_cluster(&sandbox), AtomicBool::new(false));

        let (outcome, routings) = thread::scope(|scope| {
            let watcher = scope.spawn(|| watch_routings(&cluster, &plan, &has_ended));
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                if self.stays_joined(self.at_start.iter()) {
                    job.await_output("running", 1);
                    self.in_mid_job.iter().for_each(|&failure| self.inflict(&cluster, failure));
                }
                sandbox.write("failed", "");
                job.finish()
            }));
            has_ended.store(true, Ordering::Release);
            (outcome.unwrap_or_else(|cause| panic::resume_unwind(cause)), watcher.join().unwrap())
        });
        let failures = || self.at_start.iter().chain(&self.in_mid_job);
        if self.stays_joined(failures()) {
            outcome.succeeds().prints("checked");
        } else {
            let name = |device| outcome.stderr.contains(self.topology.name(device));
            let is_named = |failure: &Failure| match *failure {
                Failure::Cable(link) => link.ends.iter().any(|end| name(end.device)),
                Failure::Device(device) => name(device),
            };
            assert!(outcome.status != 0 && failures().any(is_named), "{outcome}");
        }
        check_live_tables(&cluster, &plan, &routings);
    }
}

/// The first plan's routes, and each other that some node is seen to use.
fn watch_routings(cluster: &Cluster, plan: &Plan, has_ended: &AtomicBool) -> Vec<Routing> {
    let (mut routings, mut generations) = (vec![plan.srio_map().routing], vec![0]);
    loop {
        let is_last = has_ended.load(Ordering::Acquire);
        for soc in (0..plan.nodes().len()).map(|node| cluster.soc(node)) {
            let status = Status::new(&soc);
            if status.stamp().is_some_and(|stamp| stamp.fabric == plan.digest())
                && !generations.contains(&status.generation())
                && let Some((generation, routing)) = status.routing()
            {
                generations.push(generation);
                routings.push(routing);
            }
        }
        if is_last {
            return routings;
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Replays every write to a table, and checks the fabric's tables after each.
///
/// Whether tables can deadlock depends on the ports that senders pick, which are those of the routes
/// that the nodes' entries belong to. Routes that were replaced before anyone saw them in use leave
/// only the check for loops.
fn check_live_tables(cluster: &Cluster, plan: &Plan, routings: &[Routing]) {
    let (map, nodes) = (plan.srio_map(), plan.nodes().len());
    let mut live = Routing::default();
    let (mut explained, mut unexplained) = (0, 0);
    for (step, change) in cluster.table_changes(false).unwrap().into_iter().enumerate() {
        let device = match change.device {
            k2mpi_model::Device::Node(node) => node,
            k2mpi_model::Device::Switch(switch) => nodes + switch,
            k2mpi_model::Device::Endpoint(_) => unreachable!("an endpoint has no table"),
        } as u16;
        let entry = |(ids, port): (std::ops::RangeInclusive<u16>, u8)| {
            (device, Forward { lo: *ids.start(), hi: *ids.end(), port })
        };
        live.forward.retain(|entry| entry.0 != device);
        live.forward.extend(change.entries.into_iter().map(entry));
        live.forward.sort_by_key(|entry| entry.0);

        // A node that has died, or lost its way to the others, keeps its table and is no longer in it.
        let holds_live = |routing: &&Routing| {
            let is_routed = |device| routing.table(device).next().is_some();
            let mut entries =
                live.forward.iter().filter(|it| usize::from(it.0) < nodes && is_routed(it.0));
            entries.all(|entry| routing.forward.contains(entry))
        };
        let check = |routing: &Routing| {
            let state = Routing { forward: live.forward.clone(), send: routing.send.clone() };
            check_mixture(&map, &[&state]).map_err(|error| error.to_string())
        };
        let verdict = routings.iter().filter(holds_live).map(check).min();
        *if verdict.is_some() { &mut explained } else { &mut unexplained } += 1;
        let verdict = verdict.unwrap_or_else(|| check(&Routing::default()));
        verdict.unwrap_or_else(|error| panic!("after change {step}, of device {device}: {error}"));
    }
    println!(
        "{} routings; {explained} states checked, and {unexplained} only for loops",
        routings.len()
    );
}

/// Runs all the cases, and then fails with the names of those that did.
fn sweep(cases: impl IntoIterator<Item = Case>) {
    let wanted = env::var("K2MPI_CASE").unwrap_or_default();
    let cases: Vec<_> = cases.into_iter().filter(|case| case.name.contains(&wanted)).collect();
    let (count, pending) = (cases.len(), Mutex::new(cases.into_iter()));
    let next = || pending.lock().unwrap().next();
    let work = || {
        let fails = |case: &Case| panic::catch_unwind(|| case.run()).is_err();
        let failed = std::iter::from_fn(next).filter(fails);
        failed
            .inspect(|case| eprintln!("that was {}", case.name))
            .map(|case| case.name)
            .collect::<Vec<_>>()
    };
    let failed: Vec<_> = thread::scope(|scope| {
        [(); AT_ONCE]
            .map(|()| scope.spawn(work))
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    println!("{} of {count} cases pass", count - failed.len());
    assert_eq!(failed, [""; 0]);
}

/// Each SRIO cable that is no single point of failure, cut at the start and in mid-job.
fn cuts(name: &str, topology: &Topology) -> Vec<Case> {
    let vital = topology.single_points(&Vec::from_iter(topology.node_ids())).links;
    let links = topology.links().iter().filter(|link| link.kind == LinkKind::Srio);
    let spare = links.filter(|link| !vital.contains(&(link.kind, link.ends[0])));
    spare.flat_map(|&link| Case::both(name, topology, Failure::Cable(link))).collect()
}

fn builtin_cuts(name: &str) -> Vec<Case> {
    cuts(name, &Topology::load(name).unwrap())
}

/// Each of the two switches, and then each cable.
fn switch_failures() -> Vec<Case> {
    let name = "parallel-switches";
    let topology = Topology::load(topology_file(name)).unwrap();
    let switches = [0, 1].map(|it| Failure::Device(Device::Switch(SwitchId(it))));
    let cases = switches.into_iter().flat_map(|switch| Case::both(name, &topology, switch));
    cases.chain(cuts(name, &topology)).collect()
}

#[test]
fn a_sample_of_failures_changes_no_result() {
    let [torus, rings] = ["torus-16", "moonshot-12"].map(builtin_cuts);
    let sample = [&torus[21], &rings[8], &switch_failures()[1]].map(Case::clone);
    sweep(sample.into_iter().chain([Case::random(0)]));
}

#[test]
fn either_of_two_cables_to_a_switch_is_enough() {
    let name = "two-cables-to-switch";
    sweep(cuts(name, &Topology::load(topology_file(name)).unwrap()));
}

#[test]
#[ignore = "a sweep of 64 jobs"]
fn each_link_of_a_torus() {
    sweep(builtin_cuts("torus-16"));
}

#[test]
#[ignore = "a sweep of 24 jobs"]
fn each_link_of_the_cartridges_rings() {
    sweep(builtin_cuts("moonshot-12"));
}

#[test]
#[ignore = "a sweep of 36 jobs"]
fn each_link_and_each_of_two_switches() {
    sweep(switch_failures());
}

#[test]
#[ignore = "a sweep of K2MPI_SEEDS jobs, or 100"]
fn random_failures_of_random_fabrics() {
    let seeds = env::var("K2MPI_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    sweep((0..seeds).map(Case::random));
}
