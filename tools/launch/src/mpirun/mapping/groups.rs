//! Which placement options decide the same thing.
//!
//! Options come from the command line, variables and parameter files. A source that gives any option
//! of a group overrides that whole group in the sources below it. Options are written as `--name`
//! or `--name=value` here.

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Mapping,
    Binding,
    /// How many cores a rank has.
    Cores,
    Oversubscription,
}

const MAP_BY: &str = "--map-by=";

fn of_option(word: &str) -> &'static [Group] {
    match word.split_once('=').unwrap_or((word, "")) {
        (
            "--map-by" | "--bynode" | "--byslot" | "--bycore" | "--bysocket" | "--byboard"
            | "--loadbalance" | "--npernode" | "--pernode" | "--npersocket" | "--ppr"
            | "--rankfile",
            _,
        ) => &[Group::Mapping],
        // These only ask for a report.
        ("--aff", "v" | "vv") => &[],
        (name, _) if name == "--aff" || name.starts_with("--bind-to") => &[Group::Binding],
        ("--slot-list", _) => &[Group::Binding, Group::Cores],
        ("--cpus-per-proc", _) => &[Group::Cores],
        ("--oversubscribe" | "--nooversubscribe", _) => &[Group::Oversubscription],
        _ => &[],
    }
}

/// The group of a field of `--map-by`'s value, unless it is about mapping.
fn of_modifier(field: &str) -> Option<Group> {
    match field.to_ascii_lowercase().as_str() {
        "oversubscribe" | "nooversubscribe" => Some(Group::Oversubscription),
        field => field.starts_with("pe=").then_some(Group::Cores),
    }
}

/// The groups that the option `word` sets.
pub fn set_by(word: &str) -> Vec<Group> {
    let fields = word.strip_prefix(MAP_BY).unwrap_or_default().split([':', ',']);
    of_option(word).iter().copied().chain(fields.filter_map(of_modifier)).collect()
}

/// What is left of the option `word` once a higher source has set the groups in `taken`.
pub fn without(word: &str, taken: &[Group]) -> Option<String> {
    if of_option(word).iter().any(|group| taken.contains(group)) {
        return None;
    }
    let Some(value) = word.strip_prefix(MAP_BY) else { return Some(word.into()) };
    let is_kept = |field: &&str| of_modifier(field).is_none_or(|group| !taken.contains(&group));
    Some(format!("{MAP_BY}{}", Vec::from_iter(value.split([':', ',']).filter(is_kept)).join(":")))
}
