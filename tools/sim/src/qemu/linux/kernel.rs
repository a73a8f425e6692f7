//! The guests' kernel, and `k2mpi fetch-kernel`, which gets it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

/// Its folder in the cache. The number changes with what `fetch-kernel` puts there.
const FOLDER: &str = "guest-2";

/// What `fetch-kernel` has made.
pub struct Kernel {
    pub image: Vec<u8>,
    pub initrd: Vec<u8>,
}

impl Kernel {
    pub fn read() -> Result<Self> {
        let folder = folder()?;
        ensure!(
            folder.exists(),
            "Linux guests need a kernel, and {} has none; run `k2mpi fetch-kernel` once",
            folder.parent().unwrap_or(&folder).display()
        );
        let read = |name| {
            let remedy = "delete it, and run `k2mpi fetch-kernel`";
            fs::read(folder.join(name))
                .with_context(|| format!("cannot read {name} in {}; {remedy}", folder.display()))
        };
        Ok(Self { image: read("vmlinuz")?, initrd: read("initrd")? })
    }
}

fn folder() -> Result<PathBuf> {
    let cache = k2mpi_topology::cache_folder().context("neither K2MPI_CACHE nor HOME is set")?;
    Ok(std::path::absolute(cache)?.join(FOLDER))
}

/// Runs `k2mpi fetch-kernel`.
pub fn fetch_kernel() -> Result<ExitCode> {
    let folder = folder()?;
    if !folder.exists() {
        eprintln!("Fetching Debian's ARM kernel");
        let cache = folder.parent().expect("it is in the cache");
        let work = fs::create_dir_all(cache).and_then(|()| tempfile::tempdir_in(cache));
        let work = work.with_context(|| format!("cannot write to {}", cache.display()))?;
        let mut script = Command::new("bash");
        script.args(["-c", include_str!("fetch-kernel"), "fetch-kernel"]).current_dir(&work);
        ensure!(script.status().context("cannot run bash")?.success(), "cannot fetch the kernel");
        // Another command may have fetched it meanwhile.
        fs::rename(&work, &folder).or_else(|error| folder.exists().then_some(()).ok_or(error))?;
    }
    println!("The guests' kernel is in {}", folder.display());
    Ok(ExitCode::SUCCESS)
}
