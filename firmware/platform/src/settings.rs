//! `k2mpi-core`'s [`Config`], from the parameters that `k2mpi image` was given.

use k2mpi_boot::Settings;
use k2mpi_core::Config;
use k2mpi_core::coll::{Family, Priorities, Tuning};

pub fn config(settings: &Settings) -> Config {
    let forced = Family::ALL.iter().zip(&settings.algorithms).filter_map(|(&family, name)| {
        Some((family, family.algorithms().find(|algorithm| algorithm.name() == name)?))
    });
    let [hierarchical, flat] = settings.priorities;
    let priorities = Priorities { hierarchical, flat, ..Priorities::default() };
    Config {
        unexpected_limit: settings.unexpected_limit as usize,
        collectives: Tuning::from_iter(forced).with_priorities(priorities),
        explains_collectives: settings.explains_collectives,
        reorder: settings.reorder,
        strict: settings.strict,
        ..Config::default()
    }
}
