//! A plan in words.

use std::fmt::{self, Display, Formatter};

use k2mpi_k2h::plan::{FORWARDING_ENTRIES, Forward, HyperlinkRoute, NodeId};

use crate::error::some_of;
use crate::plan::segments;
use crate::{Device, End, LinkKind, Plan};

/// What the fabric has, and what the checker measured.
pub fn summary(plan: &Plan) -> impl Display {
    fmt::from_fn(move |f| {
        let topology = plan.topology();
        let live = |is_of_kind: fn(Device) -> bool| {
            topology.devices().filter(|&it| is_of_kind(it) && !topology.is_left_out(it)).count()
        };
        let nodes = live(|device| device.node().is_some());
        write!(f, "{}: {}", topology.origin(), counted(nodes, "node", "nodes"))?;
        if let switches @ 1.. = live(Device::is_switch) {
            write!(f, ", {}", counted(switches, "switch", "switches"))?;
        }
        if let endpoints @ 1.. = live(Device::is_endpoint) {
            write!(f, ", {}", counted(endpoints, "endpoint", "endpoints"))?;
        }
        if plan.members().len() < nodes {
            write!(f, ", of which {} must reach each other", plan.members().len())?;
        }
        writeln!(f, "; plan {:016x}", plan.digest())?;
        srio_summary(f, plan)?;
        hyperlink_summary(f, plan)?;
        let mut endpoints =
            topology.devices().filter(|&it| it.is_endpoint() && !topology.is_left_out(it));
        endpoints.try_for_each(|device| writeln!(f, "Endpoint {}", endpoint(plan, device)))
    })
}

/// An endpoint's name, ID and reach.
pub(crate) fn endpoint(plan: &Plan, device: Device) -> String {
    let topology = plan.topology();
    let about = &topology.endpoints()[topology.position(device) - topology.nodes().len()];
    let reach =
        plan.summary().endpoints.get(&device).map_or("out of reach".into(), |&(nodes, hops)| {
            let (all, hops) =
                (counted(plan.members().len(), "node", "nodes"), counted(hops, "hop", "hops"));
            format!("routed to and from {nodes} of {all}, in at most {hops}")
        });
    format!("{}, SRIO ID {}: {reach}", about.name, about.srio_id)
}

/// The parts whose loss alone would leave two members with no path.
pub fn single_points(plan: &Plan) -> impl Display {
    fmt::from_fn(move |f| {
        let topology = plan.topology();
        let found = topology.single_points(plan.members());
        let over = if found.counts_hyperlink { "SRIO and Hyperlink" } else { "SRIO" };
        let is_empty = found.links.is_empty() && found.devices.is_empty();
        writeln!(
            f,
            "Single points of failure, over {over}:{}",
            if is_empty { " none" } else { "" }
        )?;
        let devices = |is_node| {
            let devices = found.devices.iter().filter(|it| it.node().is_some() == is_node);
            devices.map(|&device| topology.name(device).to_owned()).collect::<Vec<_>>()
        };
        let port = |end: End| format!("{}:{}", topology.name(end.device), end.port);
        let links = found.links.iter().filter_map(|&(kind, near)| {
            let prefix = if kind == LinkKind::Hyperlink { "Hyperlink " } else { "" };
            Some(format!("{prefix}{} to {}", port(near), port(topology.far_end(kind, near)?)))
        });
        let rows = [
            (devices(false), "switch", "switches"),
            (devices(true), "forwarder", "forwarders"),
            (links.collect(), "link", "links"),
        ];
        rows.iter().filter(|(names, ..)| !names.is_empty()).try_for_each(|(names, one, many)| {
            let count = counted(names.len(), one, many);
            writeln!(f, "  {count:<13} {}", some_of(names.iter().map(String::as_str)))
        })
    })
}

/// Each pair's routes over SRIO, and each pair's routes over Hyperlink.
pub fn walks(plan: &Plan) -> impl Display {
    fmt::from_fn(move |f| {
        let topology = plan.topology();
        let walker = plan.walker();
        let (any_srio, any_hyperlink) =
            (links(plan, LinkKind::Srio) > 0, links(plan, LinkKind::Hyperlink) > 0);
        for &from in plan.members() {
            let others = plan.members().iter().filter(|&&to| to != from && any_srio);
            let endpoints = topology
                .endpoint_numbers()
                .filter(|&it| !topology.is_left_out(topology.numbered(it)));
            let with_endpoints = endpoints.flat_map(|it| [(from, it), (it, from)]);
            for (from, to) in others.map(|&to| (from, to)).chain(with_endpoints) {
                let [sender, target] = [from, to].map(|it| topology.name(topology.numbered(it)));
                if walker.request(from, to).is_err() {
                    writeln!(f, "{sender} -> {target}  srio: out of reach")?;
                }
                let requests: Vec<_> = walker.requests(from, to).flatten().collect();
                for hops in &requests {
                    let count = counted(hops.len(), "hop", "hops");
                    write!(f, "{sender} -> {target}  srio: {count}: {sender}")?;
                    hops.iter()
                        .try_for_each(|hop| write!(f, " {}", topology.name(hop.to.device)))?;
                    if requests.len() > 1 {
                        write!(f, ", by port {}", hops[0].from.port)?;
                    }
                    writeln!(f)?;
                }
            }
            for route in hyperlink_routes(plan, from) {
                writeln!(f, "{} -> {route}", topology.name(from))?;
            }
            let beyond: Vec<_> = plan.beyond_hyperlink(from).map(|it| topology.name(it)).collect();
            if any_hyperlink && !beyond.is_empty() {
                let (from, beyond) = (topology.name(from), beyond.join(","));
                writeln!(f, "{from} -> {beyond}  hyperlink: out of reach")?;
            }
        }
        Ok(())
    })
}

/// The tables of each participating node and each switch.
pub fn tables(plan: &Plan) -> impl Display {
    fmt::from_fn(move |f| {
        let topology = plan.topology();
        let walker = plan.walker();
        plan.participants()
            .into_iter()
            .try_for_each(|node| write!(f, "{}", node_tables(plan, node)))?;
        for device in topology.devices() {
            if let Device::Switch(switch) = device
                && let Some(node) = walker.programmer(switch)
            {
                writeln!(f, "{}, programmed by {}", topology.name(device), topology.name(node))?;
                table(f, plan, device, walker.table(device))?;
            }
        }
        Ok(())
    })
}

/// One node's ID, forwarding table and Hyperlink routes.
pub fn node_tables(plan: &Plan, node: NodeId) -> impl Display {
    fmt::from_fn(move |f| {
        let about = plan.topology().node(node);
        write!(f, "{}", about.name)?;
        if about.hostname != about.name {
            write!(f, " ({})", about.hostname)?;
        }
        match &plan.node(node).srio {
            Some(srio) => {
                writeln!(f, ", SRIO ID {}", srio.id)?;
                table(f, plan, node.into(), &srio.forward)?;
            }
            None => writeln!(f)?,
        }
        hyperlink_routes(plan, node).try_for_each(|route| writeln!(f, "  to {route}"))
    })
}

fn table(f: &mut Formatter, plan: &Plan, device: Device, entries: &[Forward]) -> fmt::Result {
    let topology = plan.topology();
    entries.iter().try_for_each(|&Forward { lo, hi, port }| {
        let far = topology.far_end(LinkKind::Srio, device.port(port));
        let peer = far.map_or("none", |end| topology.name(end.device));
        writeln!(f, "  IDs {lo:>3} to {hi:>3}  leave by port {port}, for {peer}")
    })
}

fn hyperlink_routes(plan: &Plan, node: NodeId) -> impl Iterator<Item = String> {
    plan.node(node).hyperlink.iter().flat_map(|it| &it.routes).map(move |route| {
        let HyperlinkRoute { to, port, relay, window } = *route;
        let (to, used) = (plan.topology().name(to), segments(route));
        let (first, last) = (used.start, used.end - 1);
        let relay =
            relay.map_or_else(String::new, |it| format!(", relay {}", plan.topology().name(it)));
        format!(
            "{to}  hyperlink: port {port}, window {window:#010x}, segments {first}-{last}{relay}"
        )
    })
}

fn srio_summary(f: &mut Formatter, plan: &Plan) -> fmt::Result {
    let (topology, summary) = (plan.topology(), plan.summary());
    let Some(srio) = plan.nodes().iter().find_map(|node| node.srio.as_ref()) else {
        return writeln!(f, "SRIO: no links");
    };
    writeln!(
        f,
        "SRIO: {} of {} at {} Gbaud, {}-bit IDs",
        counted(links(plan, LinkKind::Srio), "link", "links"),
        counted(srio.lanes.into(), "lane", "lanes"),
        gbaud(srio.megabaud),
        if srio.wide_ids { 16 } else { 8 },
    )?;
    let (routed, all) = (summary.srio_pairs, pairs(plan));
    writeln!(f, "  routed        {routed} of {all} ordered pairs; responses return; no deadlock")?;
    if summary.striped_pairs > 0 {
        writeln!(f, "  striped       {} of them, over several routes", summary.striped_pairs)?;
    }
    let (Some((from, to, hops)), Some((busiest, load))) = (summary.longest, summary.busiest())
    else {
        return Ok(());
    };
    let (from, to) = (topology.name(from), topology.name(to));
    writeln!(f, "  longest path  {}, {from} to {to}", counted(hops, "hop", "hops"))?;
    let (mean, shortest) = (summary.mean_hops(), summary.mean_shortest_hops());
    writeln!(f, "  mean          {mean:.2} hops; shortest paths {shortest:.2}")?;
    writeln!(f, "  entries       at most {} of {FORWARDING_ENTRIES}", summary.most_entries)?;
    let far =
        topology.far_end(LinkKind::Srio, busiest).map_or("none", |it| topology.name(it.device));
    let (near, load) = (topology.name(busiest.device), counted(load as usize, "pair", "pairs"));
    writeln!(f, "  busiest link  {load}, {near} port {} to {far}", busiest.port)
}

fn hyperlink_summary(f: &mut Formatter, plan: &Plan) -> fmt::Result {
    let (topology, summary) = (plan.topology(), plan.summary());
    if !topology.declares_hyperlink() {
        return writeln!(f, "Hyperlink: not in the file; boards are probed when provisioned");
    }
    let links = counted(links(plan, LinkKind::Hyperlink), "link", "links");
    writeln!(f, "Hyperlink: {links} at {} Gbaud", gbaud(topology.rates().hyperlink_megabaud))?;
    let (adjacent, relayed) = (summary.hyperlink_adjacent, summary.hyperlink_relayed);
    let beyond = pairs(plan) - adjacent - relayed;
    writeln!(f, "  ordered pairs {adjacent} adjacent, {relayed} by a relay, {beyond} out of reach")
}

fn links(plan: &Plan, kind: LinkKind) -> usize {
    plan.topology().links().iter().filter(|link| link.kind == kind).count()
}

pub(crate) fn pairs(plan: &Plan) -> u64 {
    let members = plan.members().len() as u64;
    members * (members - 1)
}

fn gbaud(megabaud: u16) -> f64 {
    f64::from(megabaud) / 1000.0
}

pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
