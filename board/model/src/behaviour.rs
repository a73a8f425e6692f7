//! Hardware behaviour that no source confirms. The model assumes one answer, and `--sim-behaviour`
//! selects the other.

use strum::{Display, EnumString, VariantNames};
use zerocopy::FromZeros;

/// A departure from the model's default assumptions.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = unknown)]
pub enum Behaviour {
    /// EDMA and LSUs report completion only once their writes have landed.
    LateCompletion,
    /// The bytes of a packet land together.
    WholePackets,
    /// All writes that leave by one port stay in order, whoever made them.
    OrderedPorts,
    /// The CPU's write to a stopped Hyperlink window is dropped, and reports no error.
    SilentWriteErrors,
    /// An LSU halts after an error only if the command asked for an interrupt.
    LenientLsus,
    /// An LSU's context bit starts at 0, and those of LSU_STAT at 1.
    InvertedContext,
    /// A K2H routes its SRIO responses by its forwarding table, where an entry matches.
    RoutedResponses,
    /// With a time-out of 0 in LSU_SETUP1, an LSU stays halted after an error until it is restarted.
    HaltingLsus,
    /// The writes of one flow overtake each other, by up to 40 ms.
    ReorderedWrites,
    /// EDMA's accesses to the window of Hyperlink port 0 end in bus errors.
    #[strum(serialize = "no-edma-to-port-0")]
    NoEdmaToPort0,
    /// A Hyperlink that loses a request has an uncorrectable ECC error, however long it was down.
    EccOnDrop,
    /// An SRIO port that has lost packets resumes by itself once its link is back, and shows no
    /// error.
    SelfRecoveringPorts,
    /// A device that fails has lost its power, so its SRIO links drop.
    PowerLoss,
}

impl Behaviour {
    /// Every one.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

fn unknown(_: &str) -> String {
    format!("expected one of {}", Behaviour::VARIANTS.join(", "))
}

/// A set of [`Behaviour`]s, collected from an iterator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(transparent)]
pub struct Behaviours(pub(crate) u32);

impl Behaviours {
    /// The model's defaults.
    pub const NONE: Self = Self(0);

    /// Whether `behaviour` is one of them.
    pub const fn has(self, behaviour: Behaviour) -> bool {
        self.0 >> behaviour as u32 & 1 != 0
    }
}

impl FromIterator<Behaviour> for Behaviours {
    fn from_iter<I: IntoIterator<Item = Behaviour>>(behaviours: I) -> Self {
        Self(behaviours.into_iter().fold(0, |set, behaviour| set | 1 << behaviour as u32))
    }
}
