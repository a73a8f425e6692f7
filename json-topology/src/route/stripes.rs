//! Several routes for one pair, where parallel cables or switches offer them.
//!
//! A sender picks its first port freely, so these need no further IDs and no table entries. A route
//! through another node would take that node's own bandwidth, so only switches may lie between.

use std::collections::BTreeMap;

use super::graph::Graph;
use super::random::Random;
use super::routes::Routes;
use super::traffic::LoadedRoutes;
use super::turns;

/// By sending vertex and column: the first channel of each route, where there are several. The
/// routes share no channel, and the n-th of each direction has the same two ports at its ends.
pub(super) type Stripes = BTreeMap<(usize, usize), Vec<usize>>;

/// The channels from one node to another, and those back.
type RoundTrip = [Vec<usize>; 2];

/// Where a node has several switches, points each switch's idle cells along switches alone. The
/// search cares little where they lead, but stripes will use them.
pub(super) fn straighten(LoadedRoutes { graph, routes, .. }: &mut LoadedRoutes) {
    let is_switch = |vertex: usize| graph.vertices[vertex].is_switch();
    for column in routes.columns() {
        let mut reached = vec![routes.targets[column]];
        if graph.neighbours(reached[0]).filter(|&it| is_switch(it)).count() < 2 {
            continue;
        }
        let (cells, mut explored) = (routes.column_mut(column), 0);
        while let Some(&vertex) = reached.get(explored) {
            explored += 1;
            for exit in graph.exits(vertex) {
                let (switch, back) = (graph.head(exit), graph.reverse(exit) as u16);
                let cell = &mut cells[switch];
                let is_free = cell.transit == 0 || cell.forward == back;
                if is_switch(switch) && is_free && !reached.contains(&switch) {
                    cell.forward = back;
                    reached.push(switch);
                }
            }
        }
    }
}

/// `taken` has the turns that other requests take, and the stripes close no cycle with those.
pub(super) fn find(graph: &Graph, routes: &Routes, taken: &[bool]) -> Stripes {
    let mut candidates = Vec::new();
    for near in routes.columns() {
        let wanted = (0..near).filter(|&far| routes.sends(graph, routes.targets[near], far));
        let pairs = wanted.map(|far| ([near, far], round_trips(graph, routes, [near, far])));
        candidates.extend(pairs.filter(|(_, trips)| trips.len() > 1));
    }
    let mut stripes = Stripes::new();
    if candidates.is_empty() {
        return stripes;
    }

    let mut weights = vec![0; graph.turns.len()];
    for path in candidates.iter().flat_map(|(_, trips)| trips).flatten() {
        graph.turns_of(path).for_each(|turn| weights[turn] += 1);
    }
    let allowed = turns::extend(graph, taken, &weights, &mut Random::new(0), &mut 0);
    for ([near, far], mut trips) in candidates {
        trips.retain(|trip| trip.iter().flat_map(|it| graph.turns_of(it)).all(|it| allowed[it]));
        if trips.len() > 1 {
            // Short messages take the first route. The search has balanced its choices of that.
            let (from, to, way) = match routes.targets[near] < routes.targets[far] {
                true => (near, far, 0),
                false => (far, near, 1),
            };
            let planned = usize::from(routes.cell(to, routes.targets[from]).send);
            let first = trips.iter().position(|trip| trip[way][0] == planned);
            trips.rotate_left(first.unwrap_or(0));
            let exits = |way: usize| trips.iter().map(|trip| trip[way][0]).collect();
            stripes.insert((routes.targets[near], far), exits(0));
            stripes.insert((routes.targets[far], near), exits(1));
        }
    }
    stripes
}

/// The shortest round trips between two columns' targets that share no channel.
fn round_trips(graph: &Graph, routes: &Routes, [near, far]: [usize; 2]) -> Vec<RoundTrip> {
    let through_switches = |column: usize, first: usize| {
        let is_switch = |&channel: &usize| graph.vertices[graph.head(channel)].is_switch();
        let last = routes.path(graph, column, first).find(|it| !is_switch(it))?;
        (graph.head(last) == routes.targets[column])
            .then(|| (routes.path(graph, column, first).collect::<Vec<_>>(), last))
    };
    let mut trips = Vec::<RoundTrip>::new();
    for exit in graph.exits(routes.targets[near]) {
        if let Some((out, arrival)) = through_switches(far, exit)
            && let Some((back, home)) = through_switches(near, graph.reverse(arrival))
            && home == graph.reverse(exit)
            && !trips.iter().flatten().flatten().any(|it| out.contains(it) || back.contains(it))
        {
            trips.push([out, back]);
        }
    }
    if trips.len() > 1 {
        let hops = |trip: &RoundTrip| trip[0].len() + trip[1].len();
        let planned = |from: usize, to: usize| {
            routes.path(graph, to, routes.cell(to, routes.targets[from]).send.into()).count()
        };
        let least =
            trips.iter().map(hops).fold(planned(near, far) + planned(far, near), usize::min);
        trips.retain(|trip| hops(trip) == least);
    }
    trips
}
