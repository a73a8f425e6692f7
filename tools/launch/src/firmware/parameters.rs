//! Which MCA parameters have a meaning on bare metal, and how a rank gets them.

use anyhow::{Result, bail, ensure};
use k2mpi_boot::Profiling;
use k2mpi_core::coll::{Algorithm, Family, Priorities};
use k2mpi_params::text::likely_meant;
use k2mpi_params::{OPTIONS, Origin, Params, Setting, Settings, TABLE, is_tuned};

/// The parameters that have a meaning. A final `_` stands for all that start so.
const MEANINGFUL: &str = "\
    btl btl_base_verbose btl_fabric_ btl_hlink_dma_threshold btl_hlink_pipeline_depth coll coll_ \
    dsp_channel_memory dsp_cores dsp_image dsp_signal dsp_timeout k2h_edma_ k2h_hyperlink_serdes \
    k2h_link_timeout k2h_lsus k2h_owner_lsu k2h_srio_serdes mca_base_ mpi_costs mpi_costs_file \
    mpi_dma_pool_limit mpi_spin_time mpi_strict msa_module_id osc_deputy_period \
    pml_unexpected_limit topo_reorder";

fn meaningful() -> impl Iterator<Item = &'static str> {
    let covers = |name: &str, it: &str| it == name || it.ends_with('_') && name.starts_with(it);
    let names = TABLE.iter().map(|it| it.name);
    // No collective works in shared memory there.
    let names = names.filter(|name| !name.starts_with("coll_sm_"));
    names.filter(move |name| MEANINGFUL.split(' ').any(|it| covers(name, it)))
}

/// Refuses a parameter that has no meaning on bare metal. A file serves Linux jobs too, so one
/// that is set there only adds to the settings' warnings, which this returns. With `is_mpirun`, those
/// that stand for options pass.
pub fn check(settings: &Settings, is_mpirun: bool) -> Result<Vec<String>> {
    let mut warnings = settings.warnings();
    for (name, Setting { origin, .. }) in settings.iter() {
        let is_option = OPTIONS.iter().any(|it| it.declaration.name == name);
        if meaningful().any(|it| it == name) || is_tuned(name) || is_option && is_mpirun {
            continue;
        }
        let is_known = is_option || TABLE.iter().any(|it| it.name == name);
        let nearest = likely_meant(name, meaningful()).filter(|_| !is_known);
        let hint = nearest.map(|it| format!("; the nearest is {it}")).unwrap_or_default();
        let cause = format!("MCA parameter {name} ({origin}) has no meaning on bare metal{hint}");
        match origin {
            Origin::File(_) | Origin::NodeFile(_) => warnings.extend(is_known.then_some(cause)),
            _ => bail!(cause),
        }
    }
    Ok(warnings)
}

/// What the manifest tells a rank of `params`.
pub fn for_rank(params: &Params, profiling: Option<Profiling>) -> Result<k2mpi_boot::Settings> {
    let (tuning, bytes) = (params.tuning(), |size| u32::try_from(size).unwrap_or(u32::MAX));
    let forced = Family::ALL.map(|family| tuning.forced(family));
    for algorithm in forced.into_iter().flatten() {
        ensure!(
            !matches!(algorithm, Algorithm::LatencyTree | Algorithm::MultiTree),
            "the algorithm {} is forced, but bare metal does not have it",
            algorithm.name()
        );
    }
    let needed = forced.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let names = forced[..needed].iter().map(|it| it.map_or("", Algorithm::name).into());
    let Priorities { hierarchical, flat, .. } = tuning.priorities();
    Ok(k2mpi_boot::Settings {
        unexpected_limit: bytes(params.pml_unexpected_limit),
        algorithms: names.collect(),
        priorities: [hierarchical, flat],
        pool_limit: bytes(params.mpi_dma_pool_limit),
        explains_collectives: params.coll_base_verbose > 0,
        explains_transports: params.btl_base_verbose > 0,
        reorder: params.topo_reorder,
        strict: params.mpi_strict,
        spin_time: params.mpi_spin_time,
        progress_delay: Some(params.osc_deputy_period).filter(|time| !time.is_zero()),
        profiling,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_default_to_the_manifests_own_settings() {
        let params = Settings::default().params().unwrap();
        assert_eq!(for_rank(&params, None).unwrap(), k2mpi_boot::Settings::default());
    }

    #[test]
    fn each_word_of_the_list_names_a_parameter() {
        for word in MEANINGFUL.split(' ') {
            assert!(meaningful().any(|name| name.starts_with(word)), "{word}");
        }
    }
}
