//! Forwarding tables for repaired routes, as like the old ones as they can be.
//!
//! A range also forwards the IDs of dead nodes and of nodes that are not members, and an old table
//! may be wrong for an ID that no request brings to it. A late packet may be anywhere and a loop
//! never ends, so wherever an ID would loop, one of the tables on its way is made stricter.

use k2mpi_k2h::plan::{FORWARDING_ENTRIES, Forward, Request};

use super::pairs::Pairs;
use super::start::Old;

/// This vertex needs a spare entry to break a loop.
pub(super) struct Crowded(pub usize);

/// How a table is written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    /// It is the old table, which suits every packet that needs it.
    Old,
    /// It follows the routes, with each old entry that holds the same targets as a new one.
    OldBounds,
    /// It follows the routes, and each range ends at a target.
    Exact,
}

/// Each vertex's table.
pub(super) fn write(
    pairs: &Pairs,
    old: &Old,
    request: &Request,
) -> Result<Vec<Vec<Forward>>, Crowded> {
    let Pairs { graph, routes, is_used, .. } = pairs;
    let form = |vertex: usize| {
        let mut needed = routes.row(vertex).filter(|&(column, _)| is_used[column][vertex]);
        let suits = needed.all(|(column, exit)| old.exit(graph, column, vertex) == Some(exit));
        if suits { Form::Old } else { Form::OldBounds }
    };
    let mut forms: Vec<_> = (0..graph.vertices.len()).map(form).collect();
    let mut tables: Vec<_> =
        forms.iter().enumerate().map(|(vertex, &form)| table(pairs, old, vertex, form)).collect();

    let own_id = |&device: &u16| request.map.ids.get(usize::from(device)).copied().flatten();
    let own_ids: Vec<_> = old.devices.iter().map(own_id).collect();
    let mut is_settled = false;
    while !is_settled {
        is_settled = true;
        for &id in request.map.ids.iter().flatten() {
            while let Some(circle) = find_loop(pairs, &tables, &own_ids, id) {
                is_settled = false;
                let loosest = circle.iter().copied().min_by_key(|&it| forms[it]).unwrap_or(0);
                if forms[loosest] != Form::Exact {
                    let is_old = forms[loosest] == Form::Old;
                    forms[loosest] = if is_old { Form::OldBounds } else { Form::Exact };
                    tables[loosest] = table(pairs, old, loosest, forms[loosest]);
                    continue;
                }
                // The routes lead to each target, so this ID is no target's and none needs it.
                let has_room = |&&it: &&usize| {
                    graph.vertices[it].is_switch() || tables[it].len() < FORWARDING_ENTRIES
                };
                let &vertex = circle.iter().find(has_room).ok_or(Crowded(loosest))?;
                exclude(&mut tables[vertex], id);
            }
        }
    }
    Ok(tables)
}

fn table(pairs: &Pairs, old: &Old, vertex: usize, form: Form) -> Vec<Forward> {
    let Pairs { graph, routes, is_dropped, .. } = pairs;
    if form == Form::Old {
        return old.tables[vertex].clone();
    }
    let mut table = routes.table(graph, vertex);
    let columns = |entry: Forward| {
        let ids = routes.ids.partition_point(|&id| id < entry.lo)
            ..routes.ids.partition_point(|&id| id <= entry.hi);
        ids.filter(|&column| routes.targets[column] != vertex)
    };
    table.retain(|&entry| !columns(entry).any(|column| is_dropped[column][vertex]));
    if form == Form::OldBounds {
        for entry in &mut table {
            let is_alike =
                |&&it: &&Forward| it.port == entry.port && columns(it).eq(columns(*entry));
            *entry = *old.tables[vertex].iter().find(is_alike).unwrap_or(entry);
        }
    }
    table
}

/// The vertices round which `id` would circle.
fn find_loop(
    Pairs { graph, .. }: &Pairs,
    tables: &[Vec<Forward>],
    own_ids: &[Option<u16>],
    id: u16,
) -> Option<Vec<usize>> {
    let onward = |&vertex: &usize| {
        let entry =
            tables[vertex].iter().find(|it| it.covers(id) && own_ids[vertex] != Some(id))?;
        Some(graph.head(graph.exit(vertex, entry.port)?))
    };
    // By vertex: where the walk that first came by had started.
    let mut walks = vec![None; tables.len()];
    (0..tables.len()).find_map(|start| {
        let mut walk = std::iter::successors(Some(start), onward);
        let met = walk.find(|&vertex| {
            let was_seen = walks[vertex].is_some();
            walks[vertex].get_or_insert(start);
            was_seen
        });
        let met = met.filter(|&vertex| walks[vertex] == Some(start))?;
        let circle = std::iter::successors(Some(met), |it| onward(it).filter(|&next| next != met));
        Some(circle.collect())
    })
}

/// Cuts `id` out of the range that holds it.
fn exclude(table: &mut Vec<Forward>, id: u16) {
    let Some(index) = table.iter().position(|entry| entry.covers(id)) else { return };
    let entry = table[index];
    let below = (entry.lo < id).then(|| Forward { hi: id - 1, ..entry });
    let above = (id < entry.hi).then(|| Forward { lo: id + 1, ..entry });
    table.splice(index..=index, below.into_iter().chain(above));
}
