//! `k2mpi topo new`.

use std::fs::File;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use k2mpi_topology::{generate, limits};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    shape: Shape,
    /// Write to FILE, which must not exist yet
    #[arg(short, long, value_name = "FILE", global = true)]
    output: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Shape {
    /// SoCs in a ring
    Ring {
        /// How many
        #[arg(default_value_t = 4)]
        nodes: usize,
    },
    /// SoCs in a grid that wraps both ways
    Torus {
        /// Columns and rows of SoCs
        #[arg(default_value = "4x4", value_parser = grid)]
        size: (usize, usize),
    },
    /// SoCs around one switch
    Star {
        /// How many
        #[arg(default_value_t = 8)]
        nodes: usize,
    },
    /// A chassis of m800 cartridges, four SoCs each
    Moonshot {
        /// Columns and rows of slots
        #[arg(default_value = "3x15", value_parser = grid)]
        size: (usize, usize),
        /// The slots that are filled, such as 1-6,9 [default: all]
        #[arg(long, value_delimiter = ',', value_parser = slots)]
        slots: Vec<RangeInclusive<u16>>,
    },
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let topology = match self.shape {
            Shape::Ring { nodes } => generate::ring(nodes),
            Shape::Torus { size: (columns, rows) } => generate::torus(columns, rows),
            Shape::Star { nodes } => generate::star(nodes),
            Shape::Moonshot { size: (columns, rows), ref slots } => {
                let mut filled: Vec<_> = slots.iter().cloned().flatten().map(usize::from).collect();
                if filled.is_empty() {
                    filled.extend(1..=columns.saturating_mul(rows).min(limits::NODES));
                }
                generate::moonshot(columns, rows, &filled)
            }
        };
        let json = topology?.to_json();
        let Some(path) = &self.output else { return super::print(json) };
        File::create_new(path)
            .and_then(|mut file| file.write_all(json.as_bytes()))
            .with_context(|| format!("cannot create {}", path.display()))
    }
}

fn grid(text: &str) -> Result<(usize, usize), &'static str> {
    let sizes = text.split_once(['x', 'X']).and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    sizes.ok_or("give columns and rows, such as 4x3")
}

fn slots(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |word: &str| word.trim().trim_start_matches('c').parse().ok();
    let range = number(first).zip(number(last)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("give a slot or a range, such as 9 or 1-6")
}
