//! The options for mapping and binding, in all their spellings, and the [`Policy`] that they amount
//! to.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::binding::{Binding, Unit, Width};

#[derive(Args)]
pub struct PlacementOptions {
    /// slot (fill each host in turn), node, ppr:N:node, or a unit such as socket; then perhaps :PE=N
    #[arg(long, value_name = "POLICY")]
    map_by: Option<String>,
    /// Deal the ranks to the hosts one at a time
    #[arg(long)]
    bynode: bool,
    #[arg(long, alias = "bycore", hide = true)]
    byslot: bool,
    #[arg(long, hide = true)]
    bysocket: bool,
    /// Put N ranks on each host
    #[arg(long, short = 'N', value_name = "N")]
    npernode: Option<NonZeroU32>,
    #[arg(long, hide = true)]
    pernode: bool,
    /// Place ranks by lines of the form: rank N=HOST slot=CORES
    #[arg(long, visible_alias = "rf", value_name = "FILE")]
    pub rankfile: Option<PathBuf>,
    /// Allow more ranks than slots (the default)
    #[arg(long, overrides_with = "nooversubscribe")]
    oversubscribe: bool,
    /// Refuse more ranks than slots
    #[arg(long)]
    nooversubscribe: bool,
    /// Put no rank on this host
    #[arg(long)]
    pub nolocal: bool,
    /// none, hwthread, core, l1cache, l2cache, l3cache, numa, socket or board [default: an equal
    /// share of the cores, unless ranks outnumber them]
    #[arg(long, value_name = "UNIT")]
    bind_to: Option<String>,
    #[arg(long, hide = true)]
    bind_to_none: bool,
    #[arg(long, hide = true)]
    bind_to_core: bool,
    #[arg(long, hide = true)]
    bind_to_socket: bool,
    /// Give each rank N cores
    #[arg(long, alias = "cpus-per-rank", value_name = "N")]
    cpus_per_proc: Option<NonZeroU32>,
    /// latency (pack), bandwidth (spread), cycle:UNIT (interleave), width:UNIT, off, or v (report)
    #[arg(long, value_name = "POLICY,...", value_delimiter = ',')]
    aff: Vec<String>,
    /// Print the processors of each rank
    #[arg(long)]
    report_bindings: bool,
    /// Print the host of each rank
    #[arg(long)]
    pub display_map: bool,
    /// Print the map with slots, and who logs in to whom
    #[arg(long)]
    pub display_devel_map: bool,
    /// Check the command line and make the map, but start nothing
    #[arg(long)]
    pub do_not_launch: bool,
}

/// How ranks are assigned to hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapBy {
    /// Fill each host's slots in turn.
    BySlot,
    /// One to each host in turn.
    ByNode,
    /// Give each host an equal number of consecutive ranks.
    Evenly,
    /// Put this many on each host.
    PerNode(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// `None` unless the user chose.
    pub map_by: Option<MapBy>,
    pub may_oversubscribe: bool,
    pub binding: Binding,
}

impl PlacementOptions {
    /// Drops the options that apply only to the first job. Spawned ranks share cores with that
    /// job's ranks, and so are not bound.
    pub fn keep_for_spawning(&mut self) {
        (self.rankfile, self.cpus_per_proc) = (None, None);
        self.bind_to = Some("none".to_owned());
        (self.bind_to_core, self.bind_to_socket) = (false, false);
        self.aff.clear();
    }

    pub fn policy(&self) -> Result<Policy> {
        let mut policy = Policy {
            map_by: None,
            may_oversubscribe: !self.nooversubscribe,
            binding: Binding {
                cores_per_rank: self.cpus_per_proc.map(NonZeroU32::get),
                report: self.report_bindings,
                ..Binding::default()
            },
        };
        let old = |flags: &[(bool, &'static str)]| flags.iter().find(|it| it.0).map(|it| it.1);
        let old_map =
            old(&[(self.bynode, "node"), (self.bysocket, "socket"), (self.byslot, "slot")]);
        let old_bind = old(&[
            (self.bind_to_none, "none"),
            (self.bind_to_core, "core"),
            (self.bind_to_socket, "socket"),
        ]);

        for word in &self.aff {
            affinity(&mut policy.binding, word).with_context(|| format!("-aff={word}"))?;
        }
        if let Some(text) = self.map_by.as_deref().or(old_map) {
            policy
                .parse_map_by(&text.to_ascii_lowercase())
                .with_context(|| format!("--map-by {text}"))?;
        }
        if let Some(count) = self.npernode.map(NonZeroU32::get).or(self.pernode.then_some(1)) {
            policy.map_by = Some(MapBy::PerNode(count));
        }
        if let Some(text) = self.bind_to.as_deref().or(old_bind) {
            // Overloading is always allowed, and binding always supported.
            let unit = text.trim_end_matches(":overload-allowed").trim_end_matches(":if-supported");
            policy.binding.width = match unit {
                "none" => Width::Unbound,
                _ => Width::Unit(unit.parse().context("--bind-to takes none or a unit")?),
            };
        }
        Ok(policy)
    }
}

impl Policy {
    fn parse_map_by(&mut self, text: &str) -> Result<()> {
        let count =
            |text: &str| text.parse().map(NonZeroU32::get).context("expected a count above 0");
        let fields: Vec<&str> = text.split([':', ',']).collect();
        let (map_by, modifiers) = match &fields[..] {
            ["slot" | "", rest @ ..] => (MapBy::BySlot, rest),
            ["node", rest @ ..] => (MapBy::ByNode, rest),
            ["ppr", number, "node", rest @ ..] => (MapBy::PerNode(count(number)?), rest),
            ["ppr", ..] | [] => bail!("ppr takes only the form ppr:N:node"),
            [unit, rest @ ..] => {
                self.binding.cycle =
                    Some(unit.parse().context("expected slot, node, ppr or a unit")?);
                (MapBy::BySlot, rest)
            }
        };
        self.map_by = Some(map_by);
        for &modifier in modifiers {
            match (modifier, modifier.strip_prefix("pe=")) {
                (_, Some(cores)) => self.binding.cores_per_rank = Some(count(cores)?),
                ("oversubscribe", _) => self.may_oversubscribe = true,
                ("nooversubscribe", _) => self.may_oversubscribe = false,
                ("span", _) if map_by == MapBy::BySlot => self.map_by = Some(MapBy::Evenly),
                _ => bail!("{modifier:?} is none of PE=N, span, oversubscribe, nooversubscribe"),
            }
        }
        Ok(())
    }
}

/// Applies one word of Spectrum MPI's `-aff`.
fn affinity(binding: &mut Binding, word: &str) -> Result<()> {
    let narrow =
        if let Width::Unit(_) = binding.width { binding.width } else { Width::Unit(Unit::Core) };
    match word.split_once(':').unwrap_or((word, "")) {
        ("latency", "") => (binding.width, binding.cycle) = (narrow, None),
        ("bandwidth", "") => (binding.width, binding.cycle) = (narrow, Some(Unit::Socket)),
        ("cycle", unit) => (binding.width, binding.cycle) = (narrow, Some(unit.parse()?)),
        ("width", unit) => {
            let unit = unit.parse()?;
            binding.width = Width::Unit(unit);
            // Otherwise consecutive ranks would all be bound to the first unit.
            binding.cycle.get_or_insert(unit);
        }
        ("on" | "auto" | "default", "") => {}
        ("off" | "none", "") => binding.width = Width::Unbound,
        ("v" | "vv", "") => binding.report = true,
        _ => bail!("expected latency, bandwidth, cycle:UNIT, width:UNIT, on, off or v"),
    }
    Ok(())
}
