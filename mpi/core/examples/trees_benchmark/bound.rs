//! Cut bounds: the least time for which the busiest link can be busy, for each byte of a call.
//!
//! They know only the links and their rates. Data may take any path over them.

use std::collections::{BTreeMap, VecDeque};

/// Directed links between devices: from, to, and bytes a microsecond.
pub type Links = [(usize, usize, f64)];

/// The data must cross the narrowest cut between the root and another host.
pub fn bcast(links: &Links, hosts: &[usize], root: usize) -> f64 {
    let others = hosts.iter().filter(|&&host| host != root);
    others.map(|&host| 1.0 / min_cut(links, &[(root, f64::INFINITY)], host).0).fold(0.0, f64::max)
}

/// The blocks of any set of devices that lacks a host must leave that set. This finds the worst set,
/// by Dinkelbach's method: at a time that is too short, a minimum cut shows a set that needs longer.
pub fn allgather(links: &Links, hosts: &[usize]) -> f64 {
    let (block, mut time) = (1.0 / hosts.len() as f64, 1e-9);
    for &sink in hosts {
        loop {
            let sources: Vec<_> = hosts.iter().map(|&host| (host, block / time)).collect();
            let inside = min_cut(links, &sources, sink).1;
            let leaving = links.iter().filter(|link| inside[link.0] && !inside[link.1]);
            let blocks = hosts.iter().filter(|&&host| inside[host]).count() as f64 * block;
            match blocks / leaving.map(|link| link.2).sum::<f64>() {
                needed if needed > time * 1.000_001 => time = needed,
                _ => break,
            }
        }
    }
    time
}

/// Among p parts that each have a host, every item must leave one for another 2(p - 1) times, since
/// only hosts combine and copy. Any partition gives a bound. This tries the narrowest cut, and those met while merging the best-joined parts.
pub fn allreduce(links: &Links, hosts: &[usize]) -> f64 {
    let mut best = bcast(links, hosts, hosts[0]);
    let mut part: Vec<_> = (0..device_count(links)).collect();
    loop {
        let mut between = BTreeMap::<_, f64>::new();
        for &(from, to, rate) in links.iter().filter(|link| part[link.0] != part[link.1]) {
            *between.entry((part[from], part[to])).or_default() += rate;
        }
        let mut with_hosts: Vec<_> = hosts.iter().map(|&host| part[host]).collect();
        with_hosts.sort_unstable();
        with_hosts.dedup();
        if with_hosts.len() == 1 {
            return best;
        }
        let leaving = between.iter().filter(|it| with_hosts.contains(&it.0.0)).map(|it| it.1);
        best = best.max(2.0 * (with_hosts.len() - 1) as f64 / leaving.sum::<f64>());
        let worth = |&(&(a, _), &rate): &(&(usize, usize), &f64)| (!with_hosts.contains(&a), rate);
        let merged = between.iter().max_by(|a, b| worth(a).partial_cmp(&worth(b)).unwrap());
        let &(old, new) = merged.expect("the hosts are joined").0;
        part.iter_mut().filter(|it| **it == old).for_each(|it| *it = new);
    }
}

fn device_count(links: &Links) -> usize {
    links.iter().map(|link| link.0.max(link.1) + 1).max().unwrap_or(0)
}

/// The greatest flow to `sink` from `sources`, each of which has a limit, and which devices are on
/// the sources' side of a minimum cut. By Edmonds and Karp.
fn min_cut(links: &Links, sources: &[(usize, f64)], sink: usize) -> (f64, Vec<bool>) {
    let source = device_count(links);
    // Arc a ^ 1 is the opposite of arc a. Each has its head, and the room left on it.
    let (mut arcs, mut exits) = (Vec::new(), vec![Vec::new(); source + 1]);
    let feeds = sources.iter().map(|&(device, limit)| (source, device, limit));
    for (from, to, room) in links.iter().copied().chain(feeds) {
        exits[from].push(arcs.len());
        exits[to].push(arcs.len() + 1);
        arcs.extend([(to, room), (from, 0.0)]);
    }
    let mut flow = 0.0;
    loop {
        let (mut entry, mut pending) = (vec![None; source + 1], VecDeque::from([source]));
        while let Some(device) = pending.pop_front() {
            for &arc in &exits[device] {
                let (head, room) = arcs[arc];
                if room > 1e-6 && head != source && entry[head].is_none() {
                    entry[head] = Some(arc);
                    pending.push_back(head);
                }
            }
        }
        let path: Vec<_> =
            std::iter::successors(entry[sink], |&arc| entry[arcs[arc ^ 1].0]).collect();
        let Some(more) = path.iter().map(|&arc| arcs[arc].1).reduce(f64::min) else {
            return (flow, entry.iter().map(Option::is_some).collect());
        };
        for arc in path {
            arcs[arc].1 -= more;
            arcs[arc ^ 1].1 += more;
        }
        flow += more;
    }
}
