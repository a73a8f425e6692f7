//! The hosts that Slurm has allocated.

use std::{env, iter};

use anyhow::{Context, Result, ensure};
use k2mpi_params::Params;

use crate::hosts::HostEntry;

/// More than any allocation has. It keeps a mistyped range from filling memory.
const MOST_NODES: usize = 1 << 20;

pub fn is_allocated(params: &Params) -> bool {
    node_list(params).is_some()
}

/// The allocation that `mpirun` runs in, if any.
pub fn allocation(params: &Params) -> Result<Option<Vec<HostEntry>>> {
    let Some(nodes) = node_list(params) else { return Ok(None) };
    let (variable, counts) = (["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"].iter())
        .find_map(|variable| Some((variable, env::var(variable).ok()?)))
        .context("Slurm has set a list of nodes, but not SLURM_TASKS_PER_NODE")?;
    let names =
        expand(&nodes).with_context(|| format!("cannot read Slurm's list of nodes {nodes:?}"))?;
    let slots = repeat(&counts).with_context(|| format!("cannot read {variable}={counts}"))?;
    ensure!(slots.len() == names.len(), "{variable}={counts} does not fit the nodes {nodes}");
    let host = |(name, slots)| HostEntry { name, slots: Some(slots), ..HostEntry::default() };
    Ok(Some(names.into_iter().zip(slots).map(host).collect()))
}

fn node_list(params: &Params) -> Option<String> {
    let nodes = env::var("SLURM_JOB_NODELIST").or(env::var("SLURM_NODELIST")).ok()?;
    (!nodes.is_empty() && params.ras.allows("slurm")).then_some(nodes)
}

/// Expands `c[1-2]n[1-4],io[08-10,12]`.
fn expand(list: &str) -> Option<Vec<String>> {
    let mut in_brackets = false;
    let separates = |c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    };
    Some(list.split(separates).map(expand_pattern).collect::<Option<Vec<_>>>()?.concat())
}

fn expand_pattern(pattern: &str) -> Option<Vec<String>> {
    let Some((head, rest)) = pattern.split_once('[') else { return Some(vec![pattern.into()]) };
    let (ranges, tail) = rest.split_once(']')?;
    let tails = expand_pattern(tail)?;
    let mut names = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        for number in first.parse::<u32>().ok()?..=last.parse().ok()? {
            names.extend(tails.iter().map(|tail| format!("{head}{number:0width$}{tail}")));
            if names.len() > MOST_NODES {
                return None;
            }
        }
    }
    Some(names)
}

/// Expands `4(x2),1`.
fn repeat(counts: &str) -> Option<Vec<u32>> {
    let mut all = Vec::new();
    for item in counts.split(',') {
        let (count, times) =
            item.strip_suffix(')').map_or(Some((item, "1")), |it| it.split_once("(x"))?;
        let times = times.parse().ok().filter(|&times| times <= MOST_NODES)?;
        all.extend(iter::repeat_n(count.parse::<u32>().ok()?, times));
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_means_them() {
        let names = expand("c[1-2]n[1,4],io[09-10].x,head").unwrap();
        assert_eq!(names, ["c1n1", "c1n4", "c2n1", "c2n4", "io09.x", "io10.x", "head"]);
        assert_eq!(repeat("4(x2),1").unwrap(), [4, 4, 1]);
        assert!(expand("c[1-").is_none() && expand("c[a-b]").is_none() && repeat("4(2)").is_none());
    }
}
