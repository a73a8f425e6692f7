//! `--path A B`: checks each planned route from one node to another, hop by hop.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k2mpi_k2h::Port;
use k2mpi_topology::check::Hop;
use k2mpi_topology::{Device, LinkKind, NodeId, Plan};

use super::compare;
use super::finding::Finding;
use super::probe::{Echo, FabricState, Probe};

pub struct Paths<'a> {
    plan: &'a Plan,
    to: NodeId,
    pub routes: Vec<(LinkKind, Vec<Hop>)>,
    /// The ping that tests the SRIO route end to end, if the plan has a route back for the
    /// response.
    pub echo: Option<Echo>,
}

impl<'a> Paths<'a> {
    pub fn new(plan: &'a Plan, from: NodeId, to: NodeId) -> Result<Self> {
        let (topology, walker) = (plan.topology(), plan.walker());
        let hop = |node: NodeId, port| {
            let from = Device::Node(node).port(port);
            Some(Hop { from, to: topology.far_end(LinkKind::Hyperlink, from)? })
        };
        let mut routes = Vec::new();
        for route in
            plan.node(from).hyperlink.iter().flat_map(|it| &it.routes).filter(|it| it.to == to)
        {
            let first = hop(from, route.port);
            let second =
                route.relay.zip(first).and_then(|(relay, first)| hop(relay, first.to.port ^ 1));
            routes.push((LinkKind::Hyperlink, first.into_iter().chain(second).collect()));
        }
        let mut echo = None;
        if let (Ok(hops), Some(target)) = (walker.request(from, to), &plan.node(to).srio) {
            echo = walker.response(&hops).ok().map(|_| Echo {
                from,
                id: target.id,
                port: hops[0].from.port,
            });
        }
        routes.extend(walker.requests(from, to).flatten().map(|hops| (LinkKind::Srio, hops)));
        ensure!(
            !routes.is_empty(),
            "the plan has no route from {} to {}",
            topology.name(from),
            topology.name(to)
        );
        Ok(Self { plan, to, routes, echo })
    }

    pub fn nodes(&self) -> BTreeSet<NodeId> {
        let ends = self.routes.iter().flat_map(|(_, hops)| hops).flat_map(|hop| [hop.from, hop.to]);
        ends.filter_map(|end| end.device.node()).collect()
    }

    /// Checks each port on a route, and stops at the first failure.
    pub fn walk(
        &self,
        kind: LinkKind,
        hops: &[Hop],
        probes: &BTreeMap<NodeId, Probe>,
    ) -> Vec<Finding> {
        let topology = self.plan.topology();
        let port = if kind == LinkKind::Srio { Port::Srio } else { Port::Hyperlink };
        let mut findings = Vec::new();
        for (index, hop) in hops.iter().enumerate() {
            for (near, far) in [(hop.from, hop.to), (hop.to, hop.from)] {
                let Some(node) = near.device.node() else { continue };
                let finding = match &probes[&node] {
                    Probe { fabric: Some(fabric), .. } => {
                        let forwards = kind == LinkKind::Srio && index > 0 && near == hop.from;
                        [compare::identity(fabric, self.plan, node)]
                            .into_iter()
                            .chain(forwards.then(|| self.forwarding(fabric, near.port)))
                            .find(Finding::is_failure)
                            .unwrap_or_else(|| {
                                compare::cable(fabric, topology, port(near.port), far)
                            })
                    }
                    _ => {
                        Finding::fail("its hardware cannot be reached", "run `k2mpi doctor` there")
                    }
                };
                let has_failed = finding.is_failure();
                findings.push(Finding {
                    what: format!("{}: {}", topology.name(node), finding.what),
                    ..finding
                });
                if has_failed {
                    return findings;
                }
            }
        }
        let echo =
            self.echo.filter(|echo| hops.first().is_some_and(|it| it.from.port == echo.port));
        let answer = echo.and_then(|echo| probes[&echo.from].fabric.as_ref()?.echo.as_ref());
        findings.extend(
            answer.filter(|_| kind == LinkKind::Srio).map(|answer| self.echo_finding(answer)),
        );
        findings
    }

    /// Checks that a node forwards the destination's packets out of `port`.
    fn forwarding(&self, fabric: &FabricState, port: u8) -> Finding {
        let id = self.plan.node(self.to).srio.as_ref().map_or(0, |srio| srio.id);
        match fabric.forward.iter().find(|entry| (entry.lo..=entry.hi).contains(&id)) {
            Some(entry) if entry.port == port => Finding::ok("it forwards as planned"),
            _ => Finding::fail(
                format_args!("its table does not send ID {id} out of SRIO port {port}"),
                "provision it again",
            ),
        }
    }

    fn echo_finding(&self, answer: &Result<NodeId, String>) -> Finding {
        let name = self.plan.topology().name(self.to);
        let remedy = "check the switches on the way, and the tables of the way back";
        match answer {
            Ok(node) if *node == self.to => {
                Finding::ok(format_args!("{name} answers a packet sent all the way"))
            }
            Ok(NodeId(other)) => {
                Finding::fail(format_args!("node {other} answers for {name}"), remedy)
            }
            Err(cause) => Finding::fail(format_args!("{name} does not answer: {cause}"), remedy),
        }
    }
}
