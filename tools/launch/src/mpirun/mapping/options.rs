//! The options for mapping, ranking and binding, in all their spellings. The doc comments of the
//! fields are the text of `--help`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct PlacementOptions {
    /// The hosts of every program, which -hostfile and -host then pick from
    #[arg(long, value_name = "FILE")]
    pub(super) default_hostfile: Option<PathBuf>,
    /// Use only the first N hosts
    #[arg(long, value_name = "N")]
    pub(super) max_vm_size: Option<NonZeroU32>,
    /// slot (fill each host in turn), node, seq, ppr:N:node, ppr:N:UNIT, or a UNIT such as socket;
    /// then perhaps :PE=N
    #[arg(long, value_name = "POLICY")]
    pub(super) map_by: Option<String>,
    /// Deal the ranks to the hosts one at a time
    #[arg(long)]
    pub(super) bynode: bool,
    #[arg(long, hide = true)]
    pub(super) byslot: bool,
    #[arg(long, hide = true)]
    pub(super) bycore: bool,
    #[arg(long, hide = true)]
    pub(super) bysocket: bool,
    #[arg(long, hide = true)]
    pub(super) byboard: bool,
    /// Give each host an equal number of ranks
    #[arg(long)]
    pub(super) loadbalance: bool,
    /// Put N ranks on each host
    #[arg(long, short = 'N', alias = "nperboard", value_name = "N")]
    pub(super) npernode: Option<NonZeroU32>,
    #[arg(long, hide = true)]
    pub(super) pernode: bool,
    /// Put N ranks on each socket, and bind them to it
    #[arg(long, value_name = "N")]
    pub(super) npersocket: Option<NonZeroU32>,
    #[arg(long, hide = true, value_name = "N:UNIT")]
    pub(super) ppr: Option<String>,
    /// Number the ranks by slot, node, or a UNIT such as core; then perhaps :fill
    #[arg(long, value_name = "POLICY")]
    pub(super) rank_by: Option<String>,
    /// Place ranks by lines of the form: rank N=HOST slot=CORES
    #[arg(long, visible_alias = "rf", value_name = "FILE")]
    pub(super) rankfile: Option<PathBuf>,
    /// Allow more ranks than slots (the default)
    #[arg(long, overrides_with = "nooversubscribe")]
    oversubscribe: bool,
    /// Refuse more ranks than slots
    #[arg(long)]
    pub(super) nooversubscribe: bool,
    /// Put no rank on this host
    #[arg(long)]
    pub(super) nolocal: bool,
    /// none, hwthread, core, l1cache, l2cache, l3cache, numa, socket or board [default: an equal
    /// share of the cores, unless ranks outnumber them]
    #[arg(long, value_name = "UNIT")]
    pub(super) bind_to: Option<String>,
    #[arg(long, hide = true)]
    pub(super) bind_to_none: bool,
    #[arg(long, hide = true)]
    pub(super) bind_to_core: bool,
    #[arg(long, hide = true)]
    pub(super) bind_to_socket: bool,
    #[arg(long, hide = true)]
    pub(super) bind_to_board: bool,
    /// Give each rank N cores
    #[arg(long, alias = "cpus-per-rank", value_name = "N")]
    pub(super) cpus_per_proc: Option<NonZeroU32>,
    /// Use only these cores of each host, as in 0-1,3
    #[arg(long, alias = "cpu-list", value_name = "CORES")]
    pub(super) cpu_set: Option<String>,
    /// Bind every rank to these cores, given as in a rankfile's slot=
    #[arg(long, value_name = "CORES")]
    pub(super) slot_list: Option<String>,
    /// Count each hardware thread as a core
    #[arg(long)]
    pub(super) use_hwthread_cpus: bool,
    /// latency (pack), bandwidth (spread), cycle:UNIT (interleave), width:UNIT, off, or v (report)
    #[arg(long, value_name = "POLICY,...", value_delimiter = ',')]
    pub(super) aff: Vec<String>,
    /// Print the processors of each rank
    #[arg(long)]
    pub(super) report_bindings: bool,
    /// Print the job's hosts and their slots
    #[arg(long, alias = "display-devel-allocation")]
    pub(super) display_allocation: bool,
    /// Print the host of each rank
    #[arg(long, alias = "display-diffable-map")]
    pub(super) display_map: bool,
    /// Print the map with slots, and who logs in to whom
    #[arg(long, alias = "display-topo")]
    pub(super) display_devel_map: bool,
    /// Check the command line and make the map, but start nothing
    #[arg(long)]
    pub do_not_launch: bool,
    /// Whether these are the options of a spawned job.
    #[arg(skip)]
    pub(super) is_spawned: bool,
}

impl PlacementOptions {
    /// Drops the options that apply only to the first job.
    pub fn keep_for_spawning(&mut self) {
        (self.rankfile, self.is_spawned) = (None, true);
    }
}
