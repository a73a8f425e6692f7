use k2mpi_bus::{BusAddress, Timeout};

use crate::plan::{ARENA_BYTES, SEGMENT_BYTES};
use crate::{Port, SHARES};

/// Why a node cannot be set up as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The DMA memory does not suit.
    #[error(
        "the DMA memory is {bytes} bytes at {at}; it must be at least {} MiB, and start at a multiple of {} MiB",
        ARENA_BYTES >> 20,
        SEGMENT_BYTES >> 20
    )]
    /// The DMA memory is too small or misaligned.
    Arena {
        /// Where it is.
        at: BusAddress,
        /// Its size.
        bytes: u32,
    },
    /// The plan asks for what a K2H cannot do.
    #[error("the node's plan has {0}")]
    Plan(&'static str),
    /// The board's settings name hardware that a K2H lacks.
    #[error("the board's settings have {0}")]
    Board(&'static str),
    /// A lease was asked for shares that do not exist.
    #[error("shares {0}..{1} are not some of a node's {SHARES}")]
    Shares(u8, u8),
    /// The hardware does not hold what the plan says.
    #[error("{0} is not as the plan says")]
    Differs(&'static str),
    /// One port's registers differ from the plan.
    #[error("{0} is not set up as the plan says")]
    PortDiffers(Port),
}

/// Why a port is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PortError {
    /// Its peripheral is off.
    #[error("it is not running")]
    Off,
    /// There is no SerDes table, so only other software can start the port.
    #[error("nothing has started it, and k2mpi has no SerDes table with which to")]
    NoTable,
    /// The SerDes table is for another rate.
    #[error("its SerDes table is not for {0} Mbaud, or twice or four times that")]
    OtherRate(u16),
    /// Nor does this one.
    #[error(
        "its SerDes table is for 9.83 Gbaud or more, which needs equaliser steps that k2mpi lacks; use one for 6.25 Gbaud or less"
    )]
    /// The SerDes table is for a rate that the driver cannot start.
    TableTooFast,
    /// Something else wrote to the node's tables.
    #[error("its tables were overwritten")]
    Overwritten,
    /// Someone else started SRIO, differently.
    #[error(
        "SRIO is already running with its lanes grouped otherwise than the topology says; see path-mode in the device tree"
    )]
    /// Other software started SRIO, with another lane mode.
    OtherLanes,
    /// Other software started SRIO, but not this port.
    #[error("SRIO is already running without this port's lanes; see ports in the device tree")]
    LanesOff,
    /// They chose another rate, at which the link does not come up.
    #[error(
        "SRIO is already running at another rate than the topology says; see baudrate in the device tree"
    )]
    /// Other software started SRIO at another rate, at which the link does not come up.
    OtherBaudRate,
    /// Another node did not release a switch's lock.
    #[error("another node keeps a switch behind it locked")]
    SwitchLocked,
    /// Its SerDes did not start.
    #[error(transparent)]
    Serdes(#[from] k2mpi_serdes::Error),
    /// The Hyperlink driver's reason.
    #[error(transparent)]
    Hyperlink(#[from] k2mpi_hyperlink::Error),
    /// The SRIO driver's reason.
    #[error(transparent)]
    Srio(#[from] k2mpi_srio::Error),
    /// A wait ran out.
    #[error(transparent)]
    Timeout(#[from] Timeout),
}
