//! Open MPI's `coll_tuned_*_algorithm` parameters, as values of k2mpi's `coll_*_algorithm`.

use crate::{Error, Setting, Settings};

/// Open MPI's collective, k2mpi's, and Open MPI's algorithms in the order of their numbers from 1.
/// `THEIRS=OURS` is another name for the same algorithm, and `THEIRS~OURS` the nearest that k2mpi
/// has. Where two rows share one of k2mpi's collectives, the first wins.
const ALGORITHMS: [(&str, &str, &str); 11] = [
    (
        "allgather",
        "allgather",
        "linear~bruck bruck recursive_doubling ring neighbor~ring two_proc~recursive_doubling",
    ),
    ("allgatherv", "allgather", "default~bruck bruck ring neighbor~ring two_proc~ring"),
    (
        "allreduce",
        "allreduce",
        "basic_linear~tree nonoverlapping=tree recursive_doubling ring segmented_ring~ring \
         rabenseifner=recursive_halving",
    ),
    (
        "alltoall",
        "alltoall",
        "linear pairwise modified_bruck=bruck linear_sync=linear two_proc=pairwise",
    ),
    ("alltoallv", "alltoall", "basic_linear=linear pairwise"),
    (
        "barrier",
        "barrier",
        "linear~tree double_ring~tree recursive_doubling~bruck bruck two_proc=bruck tree",
    ),
    (
        "bcast",
        "bcast",
        "basic_linear=linear chain~pipeline pipeline split_binary_tree~tree binary_tree~tree \
         binomial=tree knomial~tree scatter_allgather scatter_allgather_ring=scatter_allgather",
    ),
    ("gather", "gather", "basic_linear=linear binomial=tree linear_sync~linear"),
    (
        "reduce",
        "reduce",
        "linear~tree chain~tree pipeline~tree binary~tree binomial=tree in-order_binary~tree \
         rabenseifner=recursive_halving",
    ),
    ("reduce_scatter", "reduce_scatter", "non-overlapping=tree recursive_halving~ring ring"),
    ("scatter", "scatter", "basic_linear=linear binomial=tree"),
];

/// One of Open MPI's algorithms, and the one that serves for it.
struct Translation {
    theirs: &'static str,
    ours: &'static str,
    is_exact: bool,
}

/// Finds the algorithm that `text` names or numbers. `None` leaves the choice to the library.
fn translate(text: &str, algorithms: &'static str) -> Result<Option<Translation>, String> {
    let all = algorithms.split(' ').map(|item| {
        let (theirs, ours) = item.split_once(['=', '~']).unwrap_or((item, item));
        Translation { theirs, ours, is_exact: !item.contains('~') }
    });
    if ["", "0", "ignore"].contains(&text) {
        return Ok(None);
    }
    let mut numbered = (1..).zip(all);
    let found =
        numbered.clone().find(|(number, it)| it.theirs == text || text.parse() == Ok(*number));
    found.map(|(_, it)| Some(it)).ok_or_else(|| {
        let choices = numbered.by_ref().map(|(number, it)| format!(", {number} ({})", it.theirs));
        format!("expected 0{}", String::from_iter(choices))
    })
}

fn their_name(collective: &str) -> String {
    format!("coll_tuned_{collective}_algorithm")
}

/// Open MPI's names for the choice of an algorithm.
pub(crate) fn names() -> impl Iterator<Item = String> {
    ALGORITHMS.iter().map(|(collective, ..)| their_name(collective))
}

/// Whether `name` is one of Open MPI's for the choice of an algorithm.
pub fn is_tuned(name: &str) -> bool {
    names().any(|it| it == name)
}

/// Whether `name` tunes one of Open MPI's algorithms, as a segment size or a fan-out does.
pub(crate) fn is_detail(name: &str) -> bool {
    const DETAILS: [&str; 6] = [
        "_chain_fanout",
        "_count",
        "_knomial_radix",
        "_max_requests",
        "_segmentsize",
        "_tree_fanout",
    ];
    names().any(|it| name.strip_prefix(&it).is_some_and(|rest| DETAILS.contains(&rest)))
}

/// Sets k2mpi's parameter for each of Open MPI's, unless a source of the same or higher precedence
/// has set it.
pub(crate) fn apply(settings: &mut Settings) -> Result<(), Error> {
    if !settings.value("coll_tuned_use_dynamic_rules", "1")? {
        return Ok(());
    }
    for (theirs, ours, algorithms) in ALGORITHMS {
        let (name, own_name) = (their_name(theirs), format!("coll_{ours}_algorithm"));
        let Some(setting) = settings.get(&name).cloned() else { continue };
        let translation = translate(&setting.text, algorithms)
            .map_err(|expected| Error::Value { name, setting: setting.clone(), expected })?;
        let outranks =
            |own: &Setting| settings.precedence(&setting.origin) > settings.precedence(&own.origin);
        if let Some(it) = translation.filter(|_| settings.get(&own_name).is_none_or(outranks)) {
            settings.0.insert(own_name, Setting { text: it.ours.into(), ..setting });
        }
    }
    Ok(())
}

/// A warning for each chosen algorithm that k2mpi lacks.
pub(crate) fn warnings(settings: &Settings) -> impl Iterator<Item = String> {
    ALGORITHMS.into_iter().filter_map(|(collective, own, algorithms)| {
        let (name, own_name) = (their_name(collective), format!("coll_{own}_algorithm"));
        let Translation { theirs, ours, is_exact } =
            translate(&settings.get(&name)?.text, algorithms).ok()??;
        (!is_exact && settings.get(&own_name)?.text == ours)
            .then(|| format!("{name}: k2mpi has no {theirs}, and uses {own_name} {ours}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Origin;

    #[test]
    fn every_number_gives_an_algorithm_that_the_collective_has() {
        for (theirs, ours, algorithms) in ALGORITHMS {
            for number in 1..=algorithms.split(' ').count() {
                let setting = Setting { text: number.to_string(), origin: Origin::Environment };
                let mut settings = Settings([(their_name(theirs), setting)].into());
                apply(&mut settings).unwrap();
                assert!(settings.get(&format!("coll_{ours}_algorithm")).is_some());
                settings.params().unwrap();
            }
        }
    }
}
