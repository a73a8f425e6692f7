//! A rank's access to its node's DSPs on Linux, real or virtual.
//!
//! The crate `k2mpi-dsp` does the offloading. This module gives it a [`k2mpi_dsp::Chip`], which
//! starts and stops cores (`chip.rs`), and checks the program that they run (`image.rs`).

mod chip;
mod image;

pub use image::{ImageFile, MODEL_SYMBOL, SRAM_BYTES};
use k2mpi_core::{Mpi, Result};
use k2mpi_dsp::RankOnNode;
use k2mpi_k2h::dsp::Settings;
use k2mpi_params::Params;

use crate::process::Process;

/// The DSPs' settings, from the `dsp_` parameters.
pub fn settings(params: &Params) -> Settings {
    Settings {
        cores: params.dsp_cores.clone(),
        signal: params.dsp_signal,
        channel: params.dsp_channel_memory,
        timeout: Some(params.dsp_timeout).filter(|time| !time.is_zero()),
    }
}

/// Makes the DSPs available to a rank on a K2H. Nothing is opened until the program first uses
/// them.
pub(crate) fn install(mpi: Mpi, process: &'static Process) -> Result<()> {
    let Process { info, params, lease, .. } = process;
    let is_k2h = || k2mpi_node::open_system(params, &info.node).is_ok_and(|it| it.is_k2h());
    if lease.get().is_none() && !is_k2h() {
        return Ok(());
    }
    let (local_rank, local_size) = (info.local_rank as usize, info.local_size as usize);
    let on_node = RankOnNode { local_rank, local_size };
    process.dsp_rank.get_or_init(|| mpi);
    k2mpi_dsp::install(mpi, settings(params), on_node, move || chip::open(process))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_default_to_the_boards_own_settings() {
        let params = k2mpi_params::Settings::default().params().unwrap();
        assert_eq!(settings(&params), Settings::default());
    }
}
