//! Compares the busiest link of long collectives with the cut bound, on seeded random fabrics. It
//! builds every rank's schedule and follows its messages over the plan's routes, and runs no job.
//!
//! `cargo run --release -p k2mpi-core --example trees_benchmark`

mod bound;
#[expect(dead_code, reason = "the planner's tests use the rest")]
#[path = "../../../../json-topology/tests/all/fabrics.rs"]
mod fabrics;
#[path = "../../tests/schedules/wiring.rs"]
mod wiring;

use std::collections::BTreeSet;
use std::error::Error;

use k2mpi_core::Peer;
use k2mpi_core::coll::Family::{self, *};
use k2mpi_core::coll::Tuning;
use k2mpi_core::costs::Costs;
use k2mpi_fabric::Config;
use k2mpi_topology::{Plan, PlanOptions, Topology, generate};
use rand::seq::SliceRandom;
use wiring::{Job, unbacked_call};

const FAMILIES: [Family; 5] = [Bcast, Reduce, Allreduce, Allgather, ReduceScatter];
const BYTES_PER_RANK: usize = 256 << 10;
const TARGET: f64 = 1.3;

/// For each family, its ratio to the bound over all links, and over those that the job's routes use.
type Ratios = [[f64; 2]; FAMILIES.len()];

fn main() -> Result<(), Box<dyn Error>> {
    let mut plans = Vec::new();
    for (name, topology) in topologies()? {
        plans.push((name, Plan::cached(&topology, &PlanOptions::default())?));
    }
    println!("Busiest link over the cut bound: of all links (of those on the job's routes)");
    println!("{:<32}{}", "", FAMILIES.map(|it| format!("{:>14}", format!("{it:?}"))).concat());
    let mut all = Vec::new();
    for (seed, part) in [(1, "all"), (2, "half"), (4, "a quarter")] {
        for (name, plan) in &plans {
            let mut nodes: Vec<_> = plan.topology().node_ids().collect();
            nodes.shuffle(&mut fabrics::seeded(seed));
            nodes.truncate(nodes.len() / seed as usize);
            let job = Job::new(plan, &nodes, &Config::default(), Costs::DEFAULT)
                .ok_or("a job has one node")?;
            all.push(measure(&job));
            print_mean(&format!("{name}, {} ranks", nodes.len()), &all[all.len() - 1..]);
        }
        print_mean(&format!("  mean, on {part} of the nodes"), &all[all.len() - plans.len()..]);
    }
    let mean = |which: usize| {
        all.as_flattened().iter().map(|it| it[which]).sum::<f64>() / all.as_flattened().len() as f64
    };
    println!("On average {:.2} ({:.2}); the target is {TARGET}", mean(0), mean(1));
    if mean(0) <= TARGET { Ok(()) } else { Err("the target is missed".into()) }
}

fn topologies() -> Result<Vec<(String, Topology)>, Box<dyn Error>> {
    let mut all = Vec::new();
    for (nodes, extra) in [12, 24, 48].into_iter().flat_map(|it| [(it, it / 4), (it, it)]) {
        let wiring = fabrics::random(nodes, extra, &mut fabrics::seeded((nodes + extra) as u64));
        all.push((format!("{nodes} nodes, {} links", wiring.links.len()), Topology::new(wiring)?));
    }
    for slots in [6, 14, 30] {
        let chassis = fabrics::chassis(slots, &mut fabrics::seeded(slots as u64));
        all.push((format!("{slots} of 45 slots"), chassis));
    }
    all.push(("A 6 x 6 torus".into(), generate::torus(6, 6)?));
    all.push(("16 around a switch".into(), generate::star(16)?));
    Ok(all)
}

fn measure(job: &Job) -> Ratios {
    let (network, bytes) = (job.network, BYTES_PER_RANK * job.size());
    let hosts: Vec<_> = network.hosts.iter().map(|host| usize::from(host.device)).collect();
    let root = hosts[network.host_of(Peer(0)).expect("every rank is on the fabric")];
    let pairs = (0..hosts.len()).flat_map(|from| (0..hosts.len()).map(move |to| (from, to)));
    let routed = pairs.flat_map(|(from, to)| network.shares(from, to)).map(|it| it.0);
    let choices: [BTreeSet<_>; 2] = [(0..network.links.len()).collect(), routed.collect()];
    FAMILIES.map(|family| {
        let per_byte =
            job.busiest_link(&unbacked_call(family, bytes), &Tuning::default()) / bytes as f64;
        choices.each_ref().map(|chosen| {
            let link = |&index: &usize| {
                let link = network.links[index];
                let (from, to, rate) = (link.from.into(), link.to.into(), link.rate.into());
                // A reduction is a broadcast or an allgather run backwards.
                if matches!(family, Reduce | ReduceScatter) {
                    (to, from, rate)
                } else {
                    (from, to, rate)
                }
            };
            let links: Vec<_> = chosen.iter().map(link).collect();
            let bound = match family {
                Bcast | Reduce => bound::bcast(&links, &hosts, root),
                Allreduce => bound::allreduce(&links, &hosts),
                _ => bound::allgather(&links, &hosts),
            };
            assert!(per_byte > 0.999 * bound, "{family:?} beats its bound");
            per_byte / bound
        })
    })
}

fn print_mean(label: &str, rows: &[Ratios]) {
    print!("{label:<32}");
    for family in 0..FAMILIES.len() {
        let [all, routed] = [0, 1]
            .map(|it| rows.iter().map(|row| row[family][it]).sum::<f64>() / rows.len() as f64);
        print!("{all:>7.2} ({routed:.2})");
    }
    println!();
}
