//! The [`Policy`] that the options for mapping, ranking and binding amount to.

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};

use super::PlacementOptions;
use crate::binding::{Binding, Pin, Ranking, Unit, Width, parse_list};

/// How ranks are assigned to hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapBy {
    /// Fill each host's slots in turn.
    BySlot,
    /// One to each host in turn.
    ByNode,
    /// Give each host an equal number of consecutive ranks.
    Evenly,
    /// Put this many on each host, or on each unit of [`Binding::per_unit`].
    PerNode(u32),
    /// One for each line of the hostfile.
    Sequential,
}

/// How ranks are numbered across hosts. [`Binding::ranking`] numbers them within a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankBy {
    /// A host's ranks are consecutive.
    Slot,
    /// One from each host in turn.
    Node,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// `None` unless the user chose.
    pub map_by: Option<MapBy>,
    /// `None` to number ranks as they were mapped.
    pub rank_by: Option<RankBy>,
    pub may_oversubscribe: bool,
    pub binding: Binding,
    /// The cores of every rank that no rankfile places: `--slot-list`.
    pub pin: Option<Pin>,
}

impl PlacementOptions {
    /// Refuses options that contradict each other. Those of a lower source have been dropped by now
    /// (`groups.rs`).
    pub fn policy(&self) -> Result<Policy> {
        let mut policy = Policy { may_oversubscribe: !self.nooversubscribe, ..Policy::default() };
        policy.binding.cores_per_rank = self.cpus_per_proc.map(NonZeroU32::get);
        self.read_mapping(&mut policy)?;
        ensure!(
            self.cpus_per_proc.is_none_or(|it| policy.binding.cores_per_rank == Some(it.get())),
            "--cpus-per-proc and the PE of --map-by disagree; give only one"
        );
        ensure!(
            !(self.nooversubscribe && policy.may_oversubscribe),
            "--nooversubscribe and --map-by disagree; give only one"
        );
        if let Some(text) = &self.rank_by {
            let parsed = policy.parse_rank_by(&text.to_ascii_lowercase());
            parsed.with_context(|| format!("--rank-by {text}"))?;
        }
        self.read_binding(&mut policy)?;
        if self.is_spawned {
            // Spawned ranks share cores with the first job's, and its lines have all been used.
            policy.binding.width = Width::Unbound;
            (policy.binding.cores_per_rank, policy.pin) = (None, None);
            policy.map_by.take_if(|map_by| *map_by == MapBy::Sequential);
        }
        Ok(policy)
    }

    fn read_mapping(&self, policy: &mut Policy) -> Result<()> {
        let flags = [
            (self.bynode, "node"),
            (self.bysocket, "socket"),
            (self.byboard, "board"),
            (self.bycore, "core"),
            // Open MPI's older releases had these two as synonyms.
            (self.byslot && !self.bycore, "slot"),
        ];
        // `ppr` and a bare modifier leave the order open.
        let is_order = |text: &&str| !matches!(&*head(text), "ppr" | "");
        let flag = agreed_flag("mapping", self.map_by.as_deref().filter(is_order), &flags)?;
        // The ranks for each host or unit, from every option that gives them.
        let mut patterns = Vec::new();
        for text in self.map_by.as_deref().into_iter().chain(flag) {
            let parsed = policy.parse_map_by(&text.to_ascii_lowercase());
            patterns.extend(parsed.with_context(|| format!("--map-by {text}"))?);
        }
        if let Some(text) = &self.ppr {
            let (number, unit) = text.split_once(':').unwrap_or((text, ""));
            patterns.push(pattern(number, unit).with_context(|| format!("--ppr {text}"))?);
        }
        patterns.extend(self.npernode.map(|count| (count.get(), None)));
        patterns.extend(self.pernode.then_some((1, None)));
        patterns.extend(self.npersocket.map(|count| (count.get(), Some(Unit::Socket))));
        patterns.dedup();
        ensure!(
            patterns.len() + usize::from(policy.map_by == Some(MapBy::Sequential)) < 2,
            "-pernode, -npernode, -npersocket, ppr and seq, or their MCA parameters, disagree; give only one"
        );

        if let [(count, unit)] = patterns[..] {
            if policy.map_by == Some(MapBy::ByNode) {
                policy.rank_by = Some(RankBy::Node);
            }
            policy.map_by = Some(MapBy::PerNode(count));
            policy.binding.per_unit = unit.map(|unit| (count, unit));
        } else if self.loadbalance && matches!(policy.map_by, None | Some(MapBy::BySlot)) {
            policy.map_by = Some(MapBy::Evenly);
        }
        Ok(())
    }

    fn read_binding(&self, Policy { binding, pin, .. }: &mut Policy) -> Result<()> {
        (binding.report, binding.counts_threads) = (self.report_bindings, self.use_hwthread_cpus);
        if self.npersocket.is_some() && binding.cores_per_rank.is_none() {
            binding.width = Width::Unit(Unit::Socket);
        }
        let flags = [
            (self.bind_to_none, "none"),
            (self.bind_to_core, "core"),
            (self.bind_to_socket, "socket"),
            (self.bind_to_board, "board"),
        ];
        let flag = agreed_flag("binding", self.bind_to.as_deref(), &flags)?;
        for text in self.bind_to.as_deref().into_iter().chain(flag) {
            let width = width(&text.to_ascii_lowercase(), binding.counts_threads);
            binding.width = width.with_context(|| format!("--bind-to {text}"))?;
        }
        for word in &self.aff {
            affinity(binding, word).with_context(|| format!("-aff={word}"))?;
        }
        if let Some(text) = &self.cpu_set {
            let expected = || format!("--cpu-set {text}: expected cores such as 2 or 0-1,3");
            binding.cpu_set = Some(parse_list(text).with_context(expected)?);
        }
        if let Some(text) = &self.slot_list {
            ensure!(
                binding.width != Width::Unbound,
                "--slot-list and --bind-to none disagree; give only one"
            );
            *pin = Some(text.parse().with_context(|| format!("--slot-list {text}"))?);
        }
        Ok(())
    }
}

/// A policy's value without its modifiers.
fn head(text: &str) -> String {
    text.split([':', ',']).next().unwrap_or(text).to_ascii_lowercase()
}

/// The value that the older `flags` of a policy stand for, unless its newer option has given that as
/// `text`. All must agree.
fn agreed_flag<'a>(
    policy: &str,
    text: Option<&str>,
    flags: &[(bool, &'a str)],
) -> Result<Option<&'a str>> {
    let given = Vec::from_iter(flags.iter().filter(|it| it.0).map(|it| it.1));
    let mut all =
        Vec::from_iter(text.map(head).into_iter().chain(given.iter().map(|&it| it.into())));
    all.dedup();
    ensure!(
        all.len() < 2,
        "the {policy} policy cannot be both {}; give only one",
        all.join(" and ")
    );
    Ok(given.first().copied().filter(|_| text.is_none()))
}

fn count(text: &str) -> Result<u32> {
    text.parse().map(NonZeroU32::get).context("expected a count above 0")
}

/// Reads the `N` and `UNIT` of `ppr:N:UNIT`. The unit `node` is `None`.
fn pattern(number: &str, unit: &str) -> Result<(u32, Option<Unit>)> {
    ensure!(!unit.contains(','), "give one N:UNIT, or use a rankfile");
    let unit = (!unit.eq_ignore_ascii_case("node")).then(|| unit.parse());
    Ok((count(number)?, unit.transpose().context("expected N:node or N:UNIT")?))
}

impl Policy {
    /// Returns the [`pattern`] of a `ppr`.
    fn parse_map_by(&mut self, text: &str) -> Result<Option<(u32, Option<Unit>)>> {
        let fields: Vec<&str> = text.split([':', ',']).collect();
        let (mut cycle, mut per_unit) = (None, None);
        let (map_by, modifiers) = match &fields[..] {
            ["slot" | "", rest @ ..] => (MapBy::BySlot, rest),
            ["node", rest @ ..] => (MapBy::ByNode, rest),
            ["seq", rest @ ..] => (MapBy::Sequential, rest),
            ["ppr", number, unit, rest @ ..] => {
                per_unit = Some(pattern(number, unit)?);
                (MapBy::BySlot, rest)
            }
            ["ppr", ..] | [] => bail!("expected ppr:N:node or ppr:N:UNIT"),
            [unit, rest @ ..] => {
                cycle = Some(unit.parse().context("expected slot, node, seq, ppr or a unit")?);
                (MapBy::BySlot, rest)
            }
        };
        (self.map_by, self.binding.cycle) = (Some(map_by), cycle);
        for &modifier in modifiers {
            match (modifier, modifier.strip_prefix("pe=")) {
                (_, Some(cores)) => self.binding.cores_per_rank = Some(count(cores)?),
                ("oversubscribe", _) => self.may_oversubscribe = true,
                ("nooversubscribe", _) => self.may_oversubscribe = false,
                ("span", _) if map_by == MapBy::BySlot => self.map_by = Some(MapBy::Evenly),
                ("span", _) => {}
                _ => bail!("{modifier:?} is none of PE=N, span, oversubscribe, nooversubscribe"),
            }
        }
        Ok(per_unit)
    }

    fn parse_rank_by(&mut self, text: &str) -> Result<()> {
        let (level, modifier) = text.split_once(':').unwrap_or((text, ""));
        ensure!(modifier != "span", "k2mpi has no span here; use --rank-by node, or a rankfile");
        ensure!(["", "fill"].contains(&modifier), "only fill may follow the colon");
        self.rank_by = Some(if level == "node" { RankBy::Node } else { RankBy::Slot });
        if !["node", "slot"].contains(&level) {
            let unit = level.parse().context("expected slot, node or a unit")?;
            self.binding.ranking = Some(Ranking { unit, fills: modifier == "fill" });
        }
        Ok(())
    }
}

/// Reads the value of `--bind-to`.
fn width(text: &str, counts_threads: bool) -> Result<Width> {
    let (unit, qualifiers) = text.split_once(':').unwrap_or((text, ""));
    // Overloading is always allowed, and binding always supported.
    for qualifier in qualifiers.split([':', ',']) {
        let is_known = ["", "overload-allowed", "if-supported", "if-avail"].contains(&qualifier);
        ensure!(is_known, "{qualifier:?} is neither overload-allowed nor if-supported");
    }
    Ok(match unit {
        "none" => Width::Unbound,
        "slot" => Width::Unit(if counts_threads { Unit::HwThread } else { Unit::Core }),
        _ => Width::Unit(unit.parse().context("expected none or a unit")?),
    })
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
