//! `k2mpi serdes`: turns one of the C files in TI's PDK into a SerDes table.
//!
//! Such a file is one function, whose every statement sets a field of a register:
//! `CSL_FINSR(*(volatile uint32_t *)(base_addr + OFFSET), HIGH, LOW, VALUE);`

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use k2mpi_k2h::SerdesTable;
use k2mpi_params::limits;

/// The arguments of `k2mpi serdes`.
#[derive(Args)]
pub struct Arguments {
    /// A csl_wiz8_sb_refclk*.c from ti/csl/src/ip/serdes_sb/V0; the table goes to standard output
    file: PathBuf,
}

/// Converts the file and prints the table.
pub fn main(Arguments { file }: &Arguments) -> Result<ExitCode> {
    let table = limits::read(file, limits::SERDES_BYTES)
        .map_err(anyhow::Error::from)
        .and_then(|bytes| convert(&String::from_utf8_lossy(&bytes)))
        .with_context(|| format!("cannot convert {}", file.display()))?;
    stdout().write_all(table.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn convert(source: &str) -> Result<String> {
    let code = without_comments(source);
    let (head, rest) = code.split_once('{').context("it holds no C function")?;
    let (body, tail) = rest.split_once('}').context("its function does not end")?;
    ensure!(!tail.contains('{'), "it holds more than one function, or one with blocks inside");
    let name = words(head).rfind(|word| word.starts_with("csl_wiz8_sb_refclk"));
    let name = name.context("its function is not called csl_wiz8_sb_refclk...")?;
    ensure!(
        name.contains("_20bit_"),
        "{name} is not for Hyperlink or SRIO, whose lanes have 20 bits"
    );
    let megabaud = megabaud(name).with_context(|| format!("{name} does not say its rate"))?;

    let mut table = format!("{}\n# From {name}\nmegabaud {megabaud}\n", SerdesTable::HEADER);
    let mut line = 1 + head.matches('\n').count();
    for statement in body.split(';') {
        line += statement.matches('\n').count();
        if !statement.trim().is_empty() {
            let write = write(statement).with_context(|| format!("line {line}"))?;
            writeln!(table, "{write}")?;
        }
    }
    let parsed: SerdesTable = table.parse()?;
    ensure!(!parsed.writes.is_empty(), "{name} writes nothing");
    parsed.check()?;
    Ok(table)
}

/// Converts one statement to a line of the table. Anything unfamiliar is an error, because a
/// missing write would show only as a link that does not train.
fn write(statement: &str) -> Result<String> {
    let packed: String = statement.split_whitespace().collect();
    let packed = packed.replace("(uint32_t)", "").replace("(uint32)", "");
    let arguments = (packed.strip_prefix("CSL_FINSR(*(volatile"))
        .and_then(|rest| rest.split_once("*)(base_addr+")?.1.strip_suffix(')')?.split_once("),"));
    let (offset, rest) = arguments.context("expected CSL_FINSR of a register at base_addr")?;
    let numbers = [offset].into_iter().chain(rest.split(','));
    let numbers: Vec<_> = numbers.map(|number| number.trim_end_matches(['u', 'U'])).collect();
    let line = format!("write {}", numbers.join(" "));
    let checked = format!("{}\n{line}", SerdesTable::HEADER).parse::<SerdesTable>();
    checked.map(|_| line).map_err(|error| anyhow!("expected {}", error.expected))
}

/// The rate in a name such as `..._6p25Gbps_sr1`.
fn megabaud(name: &str) -> Option<u16> {
    let rate = name.split('_').find_map(|part| part.strip_suffix("Gbps"))?;
    let (whole, fraction) = rate.split_once('p').unwrap_or((rate, ""));
    format!("{whole}{fraction:0<3.3}").parse().ok()
}

fn words(code: &str) -> impl DoubleEndedIterator<Item = &str> {
    code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// Strips C comments, keeping their line breaks so that line numbers stay right.
fn without_comments(mut source: &str) -> String {
    let mut code = String::new();
    while let Some(start) = ["/*", "//"].iter().filter_map(|opener| source.find(opener)).min() {
        let (before, comment) = source.split_at(start);
        let closer = if comment.starts_with("/*") { "*/" } else { "\n" };
        let end = comment[2..].find(closer).map_or(comment.len(), |at| 2 + at + closer.len());
        code.extend([before, " "].into_iter().chain(comment[..end].matches('\n')));
        source = &comment[end..];
    }
    code + source
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file in TI's form. The values are made up.
    fn file(name: &str, body: &str) -> String {
        format!(
            "/* {{ http://x\r\n*/\n#include <stdint.h>\nvoid {name}(uint32_t base_addr)\n{{\n{body}\n}}\n"
        )
    }

    const NAME: &str = "csl_wiz8_sb_refclk312p5MHz_20bit_6p25Gbps";

    #[test]
    fn every_write_is_carried_over_in_order() {
        let body = "CSL_FINSR(*(volatile uint32_t *)(base_addr + 0x0104),15, 8, (uint32_t)0x11);\n\
                    // CSL_FINSR(*(volatile uint32_t *)(base_addr + 0x0108), 7, 0, 0x22);\n\
                    CSL_FINSR( *(volatile uint32 *)(base_addr + 0x0100), 31,24, 0x33U);";
        let expected = "megabaud 6250\nwrite 0x0104 15 8 0x11\nwrite 0x0100 31 24 0x33\n";
        assert!(convert(&file(NAME, body)).unwrap().ends_with(expected));
        assert_eq!(
            ["_5Gbps_sr1", "_12p5Gbps", "_4p9152Gbps"].map(megabaud),
            [5000, 12500, 4915].map(Some)
        );
    }

    #[test]
    fn what_cannot_be_carried_over_is_refused() {
        let error_of = |name, body| format!("{:#}", convert(&file(name, body)).unwrap_err());
        let wide = "CSL_FINSR(*(volatile uint32_t *)(base_addr + 0x10), 3, 0, 0x10);";
        assert_eq!(error_of(NAME, wide), "line 6: expected a value that fits its bits");
        assert!(error_of(NAME, "\ndelay(5);").starts_with("line 7: expected CSL_FINSR"));
        assert!(error_of(NAME, "").ends_with("writes nothing"));
        assert!(error_of("csl_wiz8_sb_refclk100MHz_pci_5Gbps", wide).contains("20 bits"));
        let fast = "csl_wiz8_sb_refclk312p5MHz_20bit_12p5Gbps";
        let write = "CSL_FINSR(*(volatile uint32_t *)(base_addr + 0x10), 3, 0, 1);";
        assert!(error_of(fast, write).contains("use one for 6.25 Gbaud or less"));
        assert!(error_of("main", wide).contains("not called"));
    }
}
