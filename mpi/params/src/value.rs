//! The types that parameters have, and how each is spelled.

use std::num::NonZeroU32;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use k2mpi_k2h::dsp::{Memory, Signal};
use k2mpi_linux::tcp::InterfacePattern;
use k2mpi_linux_k2h::ArenaSource;

/// The type of a parameter.
pub trait Value: Sized {
    /// Its name in listings.
    const KIND: &'static str;

    /// Reads `text`, or says what was expected instead.
    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for String {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    const KIND: &'static str = "path";

    fn parse(text: &str) -> Result<Self, String> {
        let at_home = text.strip_prefix("~/").zip(std::env::home_dir());
        Ok(at_home.map_or_else(|| text.into(), |(rest, home)| home.join(rest)))
    }
}

impl Value for bool {
    const KIND: &'static str = "boolean";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "enabled" => Ok(true),
            "0" | "false" | "no" | "disabled" => Ok(false),
            _ => Err("expected 0, 1, false or true".into()),
        }
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Value for $type {
            const KIND: &'static str = "integer";

            fn parse(text: &str) -> Result<Self, String> {
                let (least, most) = (Self::MIN, Self::MAX);
                text.parse().map_err(|_| format!("expected a whole number from {least} to {most}"))
            }
        }
    )+};
}

integers!(u8, u16, u32, NonZeroU32);

/// A factor.
impl Value for f64 {
    const KIND: &'static str = "number";

    fn parse(text: &str) -> Result<Self, String> {
        let factor = text.parse().ok().filter(|it| (0.0..=1e6).contains(it));
        factor.ok_or_else(|| "expected a number from 0 to 1000000, such as 2.5".into())
    }
}

/// A number of bytes, perhaps with `k`, `m` or `g` after it.
impl Value for usize {
    const KIND: &'static str = "size";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let units = [("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30), ("", 1)];
        let scaled =
            |(suffix, unit)| text.strip_suffix(suffix)?.parse::<Self>().ok()?.checked_mul(unit);
        let expected = || "expected a number of bytes, such as 4096, 64k or 2m".into();
        units.into_iter().find_map(scaled).ok_or_else(expected)
    }
}

/// Seconds, unless `ms` or `us` follows the number.
impl Value for Duration {
    const KIND: &'static str = "time";

    fn parse(text: &str) -> Result<Self, String> {
        let units = [("us", 1), ("ms", 1_000), ("s", 1_000_000), ("", 1_000_000)];
        let scaled = |(suffix, micros): (&str, u64)| {
            let count: u32 = text.strip_suffix(suffix)?.parse().ok()?;
            Some(Self::from_micros(u64::from(count) * micros))
        };
        let expected = || "expected a time, such as 20 (seconds), 250ms or 50us".into();
        units.into_iter().find_map(scaled).ok_or_else(expected)
    }
}

impl Value for InterfacePattern {
    const KIND: &'static str = "interface";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl Value for ArenaSource {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl Value for Memory {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &[("ddr", Self::Ddr), ("msmc", Self::Msmc)], "ddr or msmc")
    }
}

impl Value for Signal {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        let choices = [("poll", Self::Poll), ("ipc", Self::Ipc), ("queue", Self::Queue)];
        one_of(text, &choices, "poll, ipc or queue")
    }
}

/// The first and the last, with a dash between, or one number.
impl<T: TryFrom<u32>> Value for Range<T> {
    const KIND: &'static str = "range";

    fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = || {
            let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
            let end = last.checked_add(1).filter(|&end| end > first)?;
            Some(first.try_into().ok()?..end.try_into().ok()?)
        };
        range().ok_or_else(|| "expected a number, or a range such as 8-15".into())
    }
}

/// Empty for `None`.
impl<T: Value> Value for Option<T> {
    const KIND: &'static str = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

/// Items with commas between.
impl<T: Value> Value for Vec<T> {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::parse).collect()
    }
}

/// A version of PMI, the process-management interface of other launchers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmiVersion {
    /// PMI-1.
    One,
    /// PMI-2.
    Two,
}

impl Value for PmiVersion {
    const KIND: &'static str = "choice";

    fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &[("1", Self::One), ("2", Self::Two)], "one of 1, 2")
    }
}

/// Looks `text` up among `choices`. `expected` lists them for the user.
fn one_of<T: Copy>(text: &str, choices: &[(&str, T)], expected: &str) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| *word == text);
    found.map(|&(_, value)| value).ok_or_else(|| format!("expected {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_take_units() {
        assert_eq!(usize::parse("64K"), Ok(65536));
        assert_eq!(usize::parse("17"), Ok(17));
        assert!(usize::parse("99999999999999g").is_err() && usize::parse("-1").is_err());
        assert_eq!(Duration::parse("3"), Ok(Duration::from_secs(3)));
        assert_eq!(Duration::parse("250ms"), Ok(Duration::from_millis(250)));
        assert!(Duration::parse("1h").is_err());
    }
}
