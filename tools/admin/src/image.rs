//! `k2mpi image`: joins bare-metal programs with each node's plan, into files that U-Boot boots.

use std::ffi::OsString;
use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use k2mpi_boot::image;
use k2mpi_launch::firmware::{HEARTBEAT_TIMEOUT, Job, Program, Request, parameters};
use k2mpi_params::Settings;
use k2mpi_runtime::dsp::ImageFile;
use k2mpi_topology::Topology;

/// Make the files that boards boot, from bare-metal programs
#[derive(Parser)]
#[command(name = "k2mpi image", no_binary_name = true)]
#[command(override_usage = "k2mpi image [OPTIONS] <TOPOLOGY> <ELF> [-- <ARGUMENTS>...] \
    [: [-n N] [-H NODE,...] <ELF> [-- <ARGUMENTS>...]]...")]
struct Options {
    /// The wiring of the boards: a topology file, or the name of a built-in one
    topology: PathBuf,
    #[command(flatten)]
    first: ProgramOptions,
    /// Where to write NODE.img for each node
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// The program for the DSPs, from `k2mpi cc --dsp`
    #[arg(long, value_name = "FILE")]
    dsp_image: Option<PathBuf>,
    /// Plan around a dead node, or a dead link (KIND,A,B)
    #[arg(long, value_name = "PART")]
    without: Vec<String>,
    /// Set an MCA parameter; `btl` chooses between hlink and srio
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,
    /// End the job when a rank has been silent this long; 0 is never, which suits a debugger
    #[arg(long, value_name = "SECONDS", default_value_t = HEARTBEAT_TIMEOUT.as_secs())]
    patience: u64,
}

// The options of one program. Those of the whole job come before the first colon.
#[derive(Parser)]
#[command(name = "k2mpi image ... :", no_binary_name = true)]
struct ProgramOptions {
    /// The program, as linked with k2mpi's firmware platform
    #[arg(value_name = "ELF")]
    program: PathBuf,
    /// Its arguments
    #[arg(last = true)]
    arguments: Vec<String>,
    /// How many ranks run it, up to four on each node [default: one for each slot]
    #[arg(long, short = 'n', value_name = "N")]
    np: Option<NonZeroU32>,
    /// Their nodes: each mention is a slot, and NODE:N is N slots [default: all]
    #[arg(long, short = 'H', value_name = "NODE,...")]
    host: Vec<String>,
}

/// Writes each node's image, and prints the line that boots it.
pub fn main(words: &[OsString]) -> Result<ExitCode> {
    let mut parts = words.split(|word| word == ":");
    let options = Options::try_parse_from(parts.next().unwrap_or_default())?;
    let later = parts.map(ProgramOptions::try_parse_from).collect::<Result<Vec<_>, _>>()?;
    options.run(&later)
}

impl Options {
    fn run(&self, later: &[ProgramOptions]) -> Result<ExitCode> {
        let settings = Settings::gather(crate::mca_pairs(&self.mca))?;
        parameters::check(&settings, false)?.iter().for_each(|it| eprintln!("k2mpi: {it}"));
        let params = &settings.params()?;
        let dsp_image = self.dsp_image.as_deref().or(params.dsp_image.as_deref());
        let job = Job {
            dsp_image: dsp_image.map(ImageFile::for_boards).transpose()?,
            topology: &Topology::load(&self.topology)?.without(&self.without)?,
            params,
            profiling: None,
            board: k2mpi_node::board_settings(params)?,
            patience: Some(Duration::from_secs(self.patience)).filter(|time| !time.is_zero()),
        };
        let mut requests = Vec::new();
        for it in [&self.first].into_iter().chain(later) {
            let program = Program::read(&it.program, it.arguments.clone())?;
            requests.push(Request { program, ranks: it.np, hosts: &it.host });
        }
        // Build all the images before writing any, so that an error leaves no mix of old and new.
        let images = job.images(&requests)?;
        for (manifest, image) in &images {
            let name = manifest.name(manifest.plan.node);
            let path = self.output.join(format!("{name}.img"));
            fs::create_dir_all(&self.output)
                .and_then(|()| fs::write(&path, image))
                .with_context(|| format!("cannot write {}", path.display()))?;
            let ranks = Vec::from_iter(manifest.local_ranks().iter().map(u32::to_string));
            match &ranks[..] {
                [] => println!("{}: forwards and relays", path.display()),
                [rank] => println!("{}: rank {rank}", path.display()),
                _ => println!("{}: ranks {}", path.display(), ranks.join(", ")),
            }
        }
        let largest = images.iter().map(|(_, image)| image.len()).max().unwrap_or(0);
        println!("At each board's U-Boot prompt, with its name for NODE:");
        println!("    {}", image::boot_line("NODE.img", largest));
        if job.board.hyperlink_serdes.is_none() && job.board.srio_serdes.is_none() {
            eprintln!(
                "k2mpi: without k2h_hyperlink_serdes or k2h_srio_serdes, these nodes can only use \
                 links that are already up"
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
