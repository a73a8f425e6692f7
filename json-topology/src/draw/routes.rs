//! The drawing of a plan: each SRIO link by the pairs of nodes that are routed over it. Pointing at
//! a link or a node shows its ports, loads, table and windows.

use std::fmt::{self, Display, Formatter};

use super::svg::{Pen, load_ramp};
use super::tracks::{Labels, Track};
use super::{Drawing, Subject, describe, polyline, sample_line};
use crate::{Device, Link, LinkKind, NodeId, Plan, Topology, report};

const HYPERLINK: Pen = Pen { colour: [38, 128, 194], width: 1.6, is_dashed: true };

/// The drawing of `plan`.
pub fn draw(plan: &Plan) -> impl Display {
    let busiest = plan.summary().busiest().map_or(0, |(_, load)| load);
    Drawing(Routes { plan, busiest, participants: plan.participants() })
}

struct Routes<'a> {
    plan: &'a Plan,
    busiest: u64,
    participants: Vec<NodeId>,
}

impl Routes<'_> {
    fn srio_legend(&self) -> Option<String> {
        let summary = self.plan.summary();
        let (mean, shortest) = (summary.mean_hops(), summary.mean_shortest_hops());
        (summary.srio_pairs > 0).then(|| format!(
            "SRIO, by pairs routed the busier way: up to {}. Mean {mean:.2} hops (shortest {shortest:.2})",
            self.busiest
        ))
    }

    fn hyperlink_legend(&self) -> Option<String> {
        let summary = self.plan.summary();
        let (adjacent, relayed) = (summary.hyperlink_adjacent, summary.hyperlink_relayed);
        let beyond = report::pairs(self.plan) - adjacent - relayed;
        (adjacent + relayed > 0).then(|| {
            format!(
                "Hyperlink: {adjacent} pairs adjacent, {relayed} by a relay, {beyond} out of reach"
            )
        })
    }
}

impl Subject for Routes<'_> {
    const SPREAD: f64 = 1.0;

    fn topology(&self) -> &Topology {
        self.plan.topology()
    }

    fn legend(&self) -> Vec<String> {
        self.srio_legend().into_iter().chain(self.hyperlink_legend()).collect()
    }

    fn legend_samples(&self, f: &mut Formatter) -> fmt::Result {
        let has_srio = self.srio_legend().is_some();
        if has_srio {
            let line = sample_line(0);
            load_ramp(f, line[0], polyline::length(&line))?;
        }
        if self.hyperlink_legend().is_some() {
            HYPERLINK.draw(f, &[sample_line(has_srio.into())], "")?;
        }
        Ok(())
    }

    fn link(
        &self,
        f: &mut Formatter,
        link: &Link,
        track: &Track,
        labels: Option<&mut Labels>,
    ) -> fmt::Result {
        let about = describe(self.topology(), link, link.ends.into());
        if link.kind == LinkKind::Hyperlink {
            return HYPERLINK.draw(f, &track.lines, &about);
        }
        let [out, back] =
            link.ends.map(|end| self.plan.summary().loads.get(&end).copied().unwrap_or(0));
        let load = out.max(back);
        if let Some(labels) = labels {
            labels.put_on(&track.lines[0], &load.to_string());
        }
        let pen = Pen::for_load(load as f64 / self.busiest.max(1) as f64);
        pen.draw(f, &track.lines, &format!("{about}; {out} pairs, {back} back"))
    }

    fn about(&self, device: Device) -> String {
        match device {
            Device::Node(node) => report::node_tables(self.plan, node).to_string(),
            Device::Endpoint(_) => report::endpoint(self.plan, device),
            Device::Switch(_) => self.topology().name(device).to_owned(),
        }
    }

    fn is_idle(&self, device: Device) -> bool {
        self.topology().is_left_out(device)
            || device.node().is_some_and(|it| !self.participants.contains(&it))
    }
}
