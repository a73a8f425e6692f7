//! Measures the planner. Name the parts to run, or none for all.
//!
//! `cargo run --release -p k2mpi-topology --example planner_benchmark [full high random slots large failures]`

#![forbid(unsafe_code)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/all/fabrics.rs"]
mod fabrics;
#[path = "../tests/all/failures.rs"]
mod failures;

use std::error::Error;
use std::time::Duration;

use failures::Fabric;
use k2mpi_topology::{Effort, Plan, PlanOptions, Topology, generate, reroute};
use nix::time::ClockId;
use rand::seq::IndexedRandom;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let parts: Vec<_> = std::env::args().skip(1).collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    let full = Topology::load("moonshot-180")?;
    let rng = &mut fabrics::seeded(1);
    println!(
        "{:<36}{:>7}{:>10}{:>7}{:>9}{:>9}",
        "", "hops", "shortest", "ratio", "busiest", "CPU s"
    );
    if wanted("full") {
        measure("torus-16", &Topology::load("torus-16")?, Effort::Normal)?;
        measure("moonshot-180, low effort", &full, Effort::Low)?;
        measure("moonshot-180", &full, Effort::Normal)?;
        let shuffled = Topology::new(fabrics::shuffled(full.wiring(), rng))?;
        measure("moonshot-180, shuffled", &shuffled, Effort::Normal)?;
    }
    if wanted("high") {
        measure("moonshot-180, high effort", &full, Effort::High)?;
    }
    if wanted("random") {
        let sizes =
            [20, 60, 130, 250].into_iter().flat_map(|it| [(it, it / 8), (it, it / 2), (it, it)]);
        average(sizes.map(|(nodes, extra)| {
            let wiring = fabrics::random(nodes, extra, &mut fabrics::seeded(nodes as u64));
            let label = format!("{nodes} nodes, {} random links", wiring.links.len());
            measure(&label, &Topology::new(wiring)?, Effort::Normal)
        }))?;
    }
    if wanted("slots") {
        average([10, 20, 30, 40].into_iter().map(|cartridges| {
            let rng = &mut fabrics::seeded(cartridges as u64);
            let wiring = fabrics::shuffled(fabrics::chassis(cartridges, rng).wiring(), rng);
            measure(
                &format!("{cartridges} of 45 slots, shuffled"),
                &Topology::new(wiring)?,
                Effort::Normal,
            )
        }))?;
    }
    if wanted("large") {
        let torus = generate::moonshot(15, 30, &(1..=450).collect::<Vec<_>>())?;
        measure("15 x 30 cartridges", &torus, Effort::Normal)?;
    }
    if wanted("failures") {
        println!(
            "\n{:<36}{:>9}{:>9}{:>9}{:>10}{:>10}",
            "", "mean ms", "most ms", "tables", "left out", "no relay"
        );
        let plan = Plan::cached(&full, &PlanOptions::default())?;
        for members in [8, 24, 180] {
            measure_failures(&plan, members)?;
        }
    }
    Ok(())
}

fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

/// Cuts three cables and then fails a node, with a repair after each, and does so several times.
fn measure_failures(plan: &Plan, members: usize) -> Result<()> {
    let rng = &mut fabrics::seeded(members as u64);
    let (mut times, mut tables, mut left_out, mut without_relay) = (Vec::new(), 0, 0, 0);
    for _ in 0..5 {
        let mut fabric = Fabric::new(plan);
        fabric.members = plan.members().choose_multiple(rng, members).copied().collect();
        fabric.members.sort_unstable();
        for failure in 0..4 {
            let cable = *fabric.cables().choose(rng).ok_or("no cable is left")?;
            match failure {
                3 => fabric.fail(fabric.map.links[cable].to),
                _ => fabric.set_cable(cable, false),
            }
            fabric.keep_first_part();
            let start = cpu_time()?;
            let routing = reroute(&fabric.request());
            times.push((cpu_time()? - start).as_secs_f64() * 1000.0);
            tables += fabric.changed_tables(&routing);
            left_out += fabric.left_out(&routing).len();
            without_relay += fabric.without_relay(&routing).len();
            fabric.current = routing;
        }
    }
    let label = format!("moonshot-180, {members} members");
    let (mean, most) =
        (times.iter().sum::<f64>() / times.len() as f64, times.iter().copied().fold(0.0, f64::max));
    let tables = tables / times.len();
    println!("{label:<36}{mean:>9.0}{most:>9.0}{tables:>9}{left_out:>10}{without_relay:>10}");
    Ok(())
}

/// Prints a row, and returns its ratio of hops to those of shortest paths.
fn measure(label: &str, topology: &Topology, effort: Effort) -> Result<f64> {
    let start = cpu_time()?;
    let plan = Plan::new(topology, &PlanOptions { effort, nodes: None })?;
    let seconds = (cpu_time()? - start).as_secs_f64();
    let summary = plan.summary();
    let (hops, shortest) = (summary.mean_hops(), summary.mean_shortest_hops());
    let (ratio, busiest) = (hops / shortest, summary.busiest().map_or(0, |(_, load)| load));
    println!("{label:<36}{hops:>7.2}{shortest:>10.2}{ratio:>7.2}{busiest:>9}{seconds:>9.2}");
    Ok(ratio)
}

fn average(ratios: impl Iterator<Item = Result<f64>>) -> Result<()> {
    let ratios = ratios.collect::<Result<Vec<_>>>()?;
    println!("{:<53}{:>7.2}", "  on average", ratios.iter().sum::<f64>() / ratios.len() as f64);
    Ok(())
}
