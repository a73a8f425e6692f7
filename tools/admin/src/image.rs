//! `k2mpi image`: joins a bare-metal program with each node's plan, into files that U-Boot boots.

use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use k2mpi_boot::image;
use k2mpi_launch::firmware::{HEARTBEAT_TIMEOUT, Job, Program};
use k2mpi_params::Settings;
use k2mpi_runtime::dsp::ImageFile;
use k2mpi_topology::Topology;

/// The arguments of `k2mpi image`.
#[derive(Args)]
pub struct Options {
    /// The wiring of the boards: a topology file, or the name of a built-in one
    topology: PathBuf,
    /// The program, as linked with k2mpi's firmware platform
    #[arg(value_name = "ELF")]
    program: PathBuf,
    /// Its arguments
    #[arg(last = true)]
    arguments: Vec<String>,
    /// Where to write NODE.img for each node
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// How many ranks run it, one on each node [default: on all]
    #[arg(long, short = 'n', value_name = "N")]
    np: Option<NonZeroU32>,
    /// Their nodes, in the order of the ranks
    #[arg(long, short = 'H', value_name = "NODE,...")]
    host: Vec<String>,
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

impl Options {
    /// Writes each node's image, and prints the line that boots it.
    pub fn run(self) -> Result<ExitCode> {
        let params = &Settings::gather(crate::mca_pairs(&self.mca))?.params()?;
        let dsp_image = self.dsp_image.as_deref().or(params.dsp_image.as_deref());
        let job = Job {
            dsp_image: dsp_image.map(ImageFile::for_boards).transpose()?,
            topology: &Topology::load(&self.topology)?.without(&self.without)?,
            ranks: self.np,
            hosts: &self.host,
            params,
            board: k2mpi_node::board_settings(params)?,
            patience: Some(Duration::from_secs(self.patience)).filter(|time| !time.is_zero()),
        };
        let program = Program::read(&self.program, self.arguments)?;
        // Build all the images before writing any, so that an error leaves no mix of old and new.
        let images = job.images(&program)?;
        for (manifest, image) in &images {
            let name = manifest.name(manifest.plan.node);
            let path = self.output.join(format!("{name}.img"));
            fs::create_dir_all(&self.output)
                .and_then(|()| fs::write(&path, image))
                .with_context(|| format!("cannot write {}", path.display()))?;
            match manifest.rank() {
                Some(rank) => println!("{}: rank {rank}", path.display()),
                None => println!("{}: forwards and relays", path.display()),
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
