//! The command-line options that affect a plan.

use clap::{Args, ValueEnum};
use k2mpi_topology::{Effort, Error, NodeId, Plan, PlanOptions, Topology};

#[derive(Args, Clone, Default)]
pub struct Planning {
    /// Plan around a dead part: a node, switch or cartridge; srio,A,B or hyperlink,A,B; or
    /// NAME:PORT. Repeatable
    #[arg(long, value_name = "PART")]
    without: Vec<String>,
    /// How long to search for better routes
    #[arg(long, value_enum, default_value_t)]
    effort: Level,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Level {
    Low,
    #[default]
    #[value(alias = "default")]
    Normal,
    High,
}

impl Planning {
    /// The plan for `nodes` to reach each other, or for all.
    pub fn plan_for(&self, topology: &Topology, nodes: Option<Vec<NodeId>>) -> Result<Plan, Error> {
        let effort = match self.effort {
            Level::Low => Effort::Low,
            Level::Normal => Effort::Normal,
            Level::High => Effort::High,
        };
        Plan::cached(&topology.without(&self.without)?, &PlanOptions { effort, nodes })
    }
}
