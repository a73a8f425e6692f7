//! `--path`: the planned ways from one node to another, hop by hop.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k2mpi_k2h::Port;
use k2mpi_topology::check::Hop;
use k2mpi_topology::{Device, LinkKind, NodeId, Plan};

use super::exam::{Echo, Exam, Live};
use super::finding::{Finding, Grade};
use super::judge;

pub struct Paths<'a> {
    plan: &'a Plan,
    to: NodeId,
    pub ways: Vec<(LinkKind, Vec<Hop>)>,
    /// What tries the SRIO way from end to end, if the plan has a way back for the answer.
    pub echo: Option<Echo>,
}

impl<'a> Paths<'a> {
    pub fn new(plan: &'a Plan, from: NodeId, to: NodeId) -> Result<Self> {
        let (topology, walker) = (plan.topology(), plan.walker());
        let hop = |node: NodeId, port| {
            let from = Device::Node(node).port(port);
            Some(Hop { from, to: topology.far_end(LinkKind::Hyperlink, from)? })
        };
        let mut ways = Vec::new();
        for route in
            plan.node(from).hyperlink.iter().flat_map(|it| &it.routes).filter(|it| it.to == to)
        {
            let first = hop(from, route.port);
            let second =
                route.relay.zip(first).and_then(|(relay, first)| hop(relay, first.to.port ^ 1));
            ways.push((LinkKind::Hyperlink, first.into_iter().chain(second).collect()));
        }
        let mut echo = None;
        if let (Ok(hops), Some(target)) = (walker.request(from, to), &plan.node(to).srio) {
            echo = walker.response(&hops).ok().map(|_| Echo {
                from,
                id: target.id,
                port: hops[0].from.port,
            });
            ways.push((LinkKind::Srio, hops));
        }
        ensure!(
            !ways.is_empty(),
            "the plan has no way from {} to {}",
            topology.name(from),
            topology.name(to)
        );
        Ok(Self { plan, to, ways, echo })
    }

    pub fn nodes(&self) -> BTreeSet<NodeId> {
        let ends = self.ways.iter().flat_map(|(_, hops)| hops).flat_map(|hop| [hop.from, hop.to]);
        ends.filter_map(|end| end.device.node()).collect()
    }

    /// A finding for each port on a way, as far as the first that is bad.
    pub fn walk(
        &self,
        kind: LinkKind,
        hops: &[Hop],
        exams: &BTreeMap<NodeId, Exam>,
    ) -> Vec<Finding> {
        let topology = self.plan.topology();
        let port = if kind == LinkKind::Srio { Port::Srio } else { Port::Hyperlink };
        let mut findings = Vec::new();
        for (index, hop) in hops.iter().enumerate() {
            for (near, far) in [(hop.from, hop.to), (hop.to, hop.from)] {
                let Some(node) = near.device.node() else { continue };
                let finding = match &exams[&node] {
                    Exam { live: Some(live), .. } => {
                        let forwards = kind == LinkKind::Srio && index > 0 && near == hop.from;
                        [judge::identity(live, self.plan, node)]
                            .into_iter()
                            .chain(forwards.then(|| self.entry(live, near.port)))
                            .find(|finding| finding.grade == Grade::Bad)
                            .unwrap_or_else(|| judge::cable(live, topology, port(near.port), far))
                    }
                    _ => Finding::bad("its hardware cannot be reached", "run `k2mpi doctor` there"),
                };
                let is_bad = finding.grade == Grade::Bad;
                findings.push(Finding {
                    what: format!("{}: {}", topology.name(node), finding.what),
                    ..finding
                });
                if is_bad {
                    return findings;
                }
            }
        }
        let answer = self.echo.and_then(|echo| exams[&echo.from].live.as_ref()?.echo.as_ref());
        findings
            .extend(answer.filter(|_| kind == LinkKind::Srio).map(|answer| self.verdict(answer)));
        findings
    }

    /// Whether a node forwards the destination's packets by `port`.
    fn entry(&self, live: &Live, port: u8) -> Finding {
        let id = self.plan.node(self.to).srio.as_ref().map_or(0, |srio| srio.id);
        match live.forward.iter().find(|entry| (entry.lo..=entry.hi).contains(&id)) {
            Some(entry) if entry.port == port => Finding::good("it forwards as planned"),
            _ => Finding::bad(
                format_args!("its table does not send ID {id} out of SRIO port {port}"),
                "provision it again",
            ),
        }
    }

    fn verdict(&self, answer: &Result<NodeId, String>) -> Finding {
        let name = self.plan.topology().name(self.to);
        let remedy = "check the switches on the way, and the tables of the way back";
        match answer {
            Ok(node) if *node == self.to => {
                Finding::good(format_args!("{name} answers a packet sent all the way"))
            }
            Ok(NodeId(other)) => {
                Finding::bad(format_args!("node {other} answers for {name}"), remedy)
            }
            Err(cause) => Finding::bad(format_args!("{name} does not answer: {cause}"), remedy),
        }
    }
}
