//! A rank's DSPs on Linux: a board's, or a virtual SoC's.

mod board;
mod image;
#[cfg(feature = "sim")]
mod sim;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

pub(crate) use board::offer_board;
pub use image::{ImageFile, MODEL_SYMBOL};
use k2mpi_core::{Error, Mpi, Result, error};
use k2mpi_dsp::{Chip, RankOnNode};
use k2mpi_k2h::dsp::Settings;
#[cfg(feature = "sim")]
pub use sim::stand_in;

use crate::control::Simulator;
use k2mpi_params::Params;

type Opener = Box<dyn FnMut() -> Result<Box<dyn Chip>> + Send>;

/// The way to the DSPs, from the moment that a transport finds the rank's SoC until the rank starts.
static OFFER: Mutex<Option<Opener>> = Mutex::new(None);

fn offer(opener: Option<Opener>) -> Option<Opener> {
    std::mem::replace(&mut OFFER.lock().unwrap_or_else(PoisonError::into_inner), opener)
}

/// The settings that the parameters ask for.
pub fn settings(params: &Params) -> Settings {
    Settings {
        cores: params.dsp_cores.clone(),
        signal: params.dsp_signal,
        channel: params.dsp_channel_memory,
        patience: Some(params.dsp_timeout).filter(|time| !time.is_zero()),
    }
}

/// Gives a rank that has just started its DSPs, if it is on a K2H.
pub(crate) fn install(
    mpi: Mpi,
    params: &Params,
    on_node: RankOnNode,
    simulator: Option<Simulator>,
) -> Result<()> {
    match offer(None).or_else(|| board::opener(params, &mpi.identity().node, on_node, simulator)) {
        Some(opener) => k2mpi_dsp::install(mpi, settings(params), on_node, opener),
        None => Ok(()),
    }
}

fn image_of(params: &Params) -> Result<&PathBuf> {
    let absent = || error!(Other, "the job has no DSP image: give mpirun --dsp-image FILE");
    params.dsp_image.as_ref().ok_or_else(absent)
}

fn failure(cause: impl Into<anyhow::Error>) -> Error {
    error!(Other, "cannot use the DSPs: {:#}", cause.into())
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
