//! The three generations of software that K2H boards run.

use strum::{Display, EnumString};
use zerocopy::FromZeros;

/// Whose U-Boot, kernel and drivers the nodes have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromZeros, Display, EnumString)]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = unknown)]
#[repr(u8)]
pub enum Generation {
    /// TI's Processor SDK, from 2016 on.
    #[default]
    Sdk,
    /// HP's m800 cartridge and TI's MCSDK: U-Boot 2013.01, and Linux 3.10 or 3.13.
    M800,
    /// Today's U-Boot and Linux.
    Mainline,
}

impl Generation {
    /// Every one, oldest first.
    pub const ALL: [Self; 3] = [Self::M800, Self::Sdk, Self::Mainline];
}

fn unknown(_: &str) -> String {
    format!("expected one of {}", Generation::ALL.map(|it| it.to_string()).join(", "))
}
