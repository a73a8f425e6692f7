//! The vendor's set-up of a SerDes, which the user supplies as a text file:
//!
//! ```text
//! k2mpi-serdes 1
//! megabaud 6250           # the rate that it is for; lanes may run at a half or a quarter
//! tx_attenuation 12       # any field of `Tuning`
//! write 0x0abc 15 8 0x12  # offset, highest bit, lowest bit, value
//! ```

use alloc::vec::Vec;
use core::str::FromStr;

use k2mpi_serdes::{Divider, Field, Settings, TOO_FAST_MEGABAUD, Tuning};
use serde::{Deserialize, Serialize};

use crate::PortError;

/// The set-up for one reference clock and rate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SerdesTable {
    /// The rate that it sets up. Without one, it is taken to be 5 or 6.25 Gbaud, whichever suits.
    pub megabaud: Option<u16>,
    /// The writes, in order.
    pub writes: Vec<(Field, u32)>,
    /// The analogue settings.
    pub tuning: Tuning,
}

/// What is wrong with a table's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: expected {expected}")]
pub struct SerdesFileError {
    /// Counted from 1.
    pub line: usize,
    /// What should be there.
    pub expected: &'static str,
}

impl SerdesTable {
    /// A file's first line.
    pub const HEADER: &str = "k2mpi-serdes 1";

    /// Checks that the table is one that k2mpi can start a SerDes with.
    pub fn check(&self) -> Result<(), PortError> {
        match self.megabaud {
            Some(TOO_FAST_MEGABAUD..) => Err(PortError::TableTooFast),
            _ => Ok(()),
        }
    }

    /// How to run lanes at `megabaud`, if this table can.
    pub(crate) fn at(&self, megabaud: u16) -> Result<Settings<'_>, PortError> {
        self.check()?;
        let suits = |times: u32| match (self.megabaud, times * u32::from(megabaud)) {
            (Some(own), full) => full == own.into(),
            // A virtual SerDes needs no writes, and runs at any rate.
            (None, full) => full >= 5000 && (full <= 6250 || self.writes.is_empty()),
        };
        let dividers = [(1, Divider::Full), (2, Divider::Half), (4, Divider::Quarter)];
        let found = dividers.into_iter().find(|&(times, _)| suits(times));
        let (_, divider) = found.ok_or(PortError::OtherRate(megabaud))?;
        Ok(Settings { table: &self.writes, divider, tuning: self.tuning })
    }

    fn take(&mut self, words: &[&str]) -> Result<(), &'static str> {
        let Tuning { tx_attenuation, tx_vreg, tx_cm, tx_c1, tx_c2, rx_attenuation, rx_boost } =
            &mut self.tuning;
        let tune = |field: &mut u8, value, bits: u8| {
            let fitting = number::<u8>(value).filter(|value| value >> bits == 0);
            fitting.map(|value| *field = value).ok_or("a value that fits the setting")
        };
        match *words {
            ["write", offset, high, low, value] => {
                let fault =
                    "a register's offset below 0x2000, then two of its bits, the higher first";
                let (high, low) = number(high).zip(number(low)).ok_or(fault)?;
                let field = number(offset).and_then(|it| Field::new(it, high, low)).ok_or(fault)?;
                let value = number::<u32>(value).filter(|value| value >> (high - low) <= 1);
                self.writes.push((field, value.ok_or("a value that fits its bits")?));
                Ok(())
            }
            ["megabaud", rate] => {
                number(rate).map(|rate| self.megabaud = Some(rate)).ok_or("a rate such as 6250")
            }
            ["tx_attenuation", value] => tune(tx_attenuation, value, 4),
            ["tx_vreg", value] => tune(tx_vreg, value, 3),
            ["tx_cm", value] => tune(tx_cm, value, 4),
            ["tx_c1", value] => tune(tx_c1, value, 5),
            ["tx_c2", value] => tune(tx_c2, value, 4),
            ["rx_attenuation", value] => tune(rx_attenuation, value, 4),
            ["rx_boost", value] => tune(rx_boost, value, 4),
            _ => Err("`write OFFSET HIGH LOW VALUE`, or a setting and its value"),
        }
    }
}

impl FromStr for SerdesTable {
    type Err = SerdesFileError;

    fn from_str(text: &str) -> Result<Self, SerdesFileError> {
        if text.lines().next().map(str::trim) != Some(Self::HEADER) {
            return Err(SerdesFileError { line: 1, expected: Self::HEADER });
        }
        let mut table = Self::default();
        for (line, text) in (1..).zip(text.lines()).skip(1) {
            let code = text.split_once('#').map_or(text, |(code, _)| code);
            let words: Vec<_> = code.split_whitespace().collect();
            if !words.is_empty() {
                table.take(&words).map_err(|expected| SerdesFileError { line, expected })?;
            }
        }
        Ok(table)
    }
}

fn number<T: TryFrom<u32>>(word: &str) -> Option<T> {
    let value = word.strip_prefix("0x").map_or(word.parse(), |hex| u32::from_str_radix(hex, 16));
    value.ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    fn parse(body: &str) -> Result<SerdesTable, SerdesFileError> {
        format!("k2mpi-serdes 1\r\n\n{body}").parse()
    }

    #[test]
    fn writes_keep_their_order_and_settings_replace_the_defaults() {
        let table = parse("write 0x10 31 0 0xffffffff # all\ntx_c1 31\nwrite 8 3 3 1").unwrap();
        let field = |offset, high, low| Field::new(offset, high, low).unwrap();
        assert_eq!(table.writes, [(field(16, 31, 0), u32::MAX), (field(8, 3, 3), 1)]);
        assert_eq!(table.tuning, Tuning { tx_c1: 31, ..Tuning::default() });
    }

    #[test]
    fn a_bad_line_is_named() {
        let bad = ["write 2 1 0 0", "write 0 0 1 0", "write 0 3 0 16", "write 0 1 0", "tx_vreg 8"];
        for line in bad.into_iter().chain(["megabaud 6.25", "boost 1", "write 0x2000 0 0 0"]) {
            assert_eq!(parse(line).map_err(|error| error.line), Err(3), "{line}");
        }
        assert_eq!("k2mpi-serdes 2".parse::<SerdesTable>().map_err(|error| error.line), Err(1));
    }

    #[test]
    fn a_table_serves_its_own_rate_and_a_half_and_a_quarter_of_it() {
        let table = parse("megabaud 5000").unwrap();
        let dividers =
            [5000, 2500, 1250, 3125].map(|rate| table.at(rate).ok().map(|it| it.divider));
        assert_eq!(
            dividers,
            [Some(Divider::Full), Some(Divider::Half), Some(Divider::Quarter), None]
        );
    }
}
