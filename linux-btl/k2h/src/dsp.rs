//! Starting and stopping DSP cores, through the kernel's remoteproc or TI's `mpmcl`.
//!
//! Each core has a marker file, `/run/k2mpi/dspN`. The process that has the core holds a lock on
//! it. The file is not empty while the core runs an image of ours. So a file that is unlocked but
//! not empty identifies an orphan: a core that a killed rank left running.
//! A core's [EDMA channels](dsp_edma) are leased and stopped with it.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[cfg(feature = "sim")]
use k2mpi_k2h::dsp;
use k2mpi_k2h::dsp::{CORES, global_memory};
use k2mpi_k2h::dsp_edma;

use crate::sysfs::{entries, read, write};
use crate::{Error, MmioBlock, Soc, System};

/// A DSP core that this process has to itself.
#[derive(Debug)]
pub struct DspCore {
    number: u8,
    loader: Loader,
    /// The SoC, if this process can reach its EDMA registers.
    edma: Option<Soc>,
    /// Empty while the core is stopped. Under remoteproc, it holds the firmware name to restore.
    marker: File,
    marker_path: PathBuf,
}

#[derive(Debug)]
enum Loader {
    /// The core's folder in sysfs.
    Remoteproc(PathBuf),
    /// The client of TI's multiprocessor manager.
    Mpmcl(PathBuf),
    /// A virtual SoC, whose cores boot as on bare metal.
    #[cfg(feature = "sim")]
    Model(k2mpi_kernel::Kernel),
}

/// The marker's text for a core that [`Loader::Model`] has started.
#[cfg(feature = "sim")]
const MODEL_MARKER: &str = "(model)\n";

impl DspCore {
    /// Takes a core and leaves it stopped, unless another program is using it.
    pub fn claim(soc: &Soc, number: u8) -> Result<Self, Error> {
        Self::claim_with(soc, number, Loader::find(soc.system(), number)?)
    }

    /// Takes a core of a virtual node, for [`DspCore::start_virtual`].
    #[cfg(feature = "sim")]
    pub fn claim_virtual(soc: &Soc, number: u8) -> Result<Self, Error> {
        let kernel = soc.system().stand_in().ok_or(Error::NoDspLoader(number))?;
        Self::claim_with(soc, number, Loader::Model(kernel.clone()))
    }

    fn claim_with(soc: &Soc, number: u8, loader: Loader) -> Result<Self, Error> {
        let marker_path = Self::marker_path(soc.system(), number);
        let marker =
            File::options().read(true).write(true).create(true).truncate(false).open(&marker_path);
        let marker = marker.map_err(Error::file("open", &marker_path))?;
        // This fails if another user created the file, who has then set the mode already.
        let _ = marker.set_permissions(Permissions::from_mode(0o660));
        match marker.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::DspInUse(number)),
            locked => locked.map_err(Into::into).map_err(Error::file("lock", &marker_path))?,
        }
        let edma = soc.map_later([MmioBlock::EDMA]).ok().map(|()| soc.clone());
        let this = Self { number, loader, edma, marker, marker_path };
        this.stop()?;
        if this.is_running()? { Err(Error::DspInUse(number)) } else { Ok(this) }
    }

    /// Stops the cores that dead ranks left running. After an error, such a core may still be
    /// writing to memory.
    pub fn stop_orphans(soc: &Soc) -> Result<(), Error> {
        let system = soc.system();
        let stop = |number| {
            let claimed = match fs::read_to_string(Self::marker_path(system, number)).as_deref() {
                Ok("") => return Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
                #[cfg(feature = "sim")]
                Ok(MODEL_MARKER) => Self::claim_virtual(soc, number),
                _ => Self::claim(soc, number),
            };
            match claimed {
                // The core's rank is alive, or the core was stopped and another program has it now.
                Ok(_) | Err(Error::DspInUse(_)) => Ok(()),
                Err(cause) => Err(cause),
            }
        };
        // Every core is tried, even after a failure.
        (0..CORES).map(stop).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Boots a virtual core.
    ///
    /// # Safety
    /// As for [`dsp::boot`].
    #[cfg(feature = "sim")]
    pub unsafe fn start_virtual(&self, image: &dsp::Image) -> Result<(), Error> {
        let Loader::Model(kernel) = &self.loader else {
            return Err(Error::NoDspLoader(self.number));
        };
        self.set_marker(MODEL_MARKER)?;
        // SAFETY: the core has been claimed, and the caller answers for the image.
        Ok(unsafe { dsp::boot(kernel.soc(), self.number, image) }?)
    }

    /// Runs the ELF file `image`.
    ///
    /// # Safety
    /// A core can write anywhere, so the caller answers for what the image does.
    pub unsafe fn start(&self, image: &Path) -> Result<(), Error> {
        match &self.loader {
            Loader::Remoteproc(folder) => {
                // The kernel loads only from /lib/firmware, where `k2mpi` links to the node's
                // folder.
                let copy = self.marker_path.with_extension("elf");
                let _ = fs::remove_file(&copy);
                fs::copy(image, &copy).map_err(Error::file("copy the DSP image to", &copy))?;
                self.set_marker(&format!("{}\n", read(&folder.join("firmware"))?))?;
                write(&folder.join("firmware"), &format!("k2mpi/dsp{}.elf", self.number))?;
                write(&folder.join("state"), "start")
            }
            Loader::Mpmcl(program) => {
                self.set_marker("\n")?;
                self.mpmcl(program, "reset", None)?;
                self.mpmcl(program, "load", Some(image))?;
                self.mpmcl(program, "run", None).map(drop)
            }
            #[cfg(feature = "sim")]
            Loader::Model(_) => Err(Error::NoDspLoader(self.number)),
        }
    }

    /// Undoes [`DspCore::start`], or as much of it as was done.
    pub fn stop(&self) -> Result<(), Error> {
        let marker = fs::read_to_string(&self.marker_path);
        let former_firmware = marker.map_err(Error::file("read", &self.marker_path))?;
        match &self.loader {
            _ if former_firmware.is_empty() => return Ok(()),
            Loader::Remoteproc(folder) => {
                if self.is_running()? {
                    write(&folder.join("state"), "stop")?;
                }
                write(&folder.join("firmware"), former_firmware.trim())?;
            }
            Loader::Mpmcl(program) => _ = self.mpmcl(program, "reset", None)?,
            #[cfg(feature = "sim")]
            Loader::Model(kernel) => dsp::halt(kernel.soc(), self.number),
        }
        if let Some(soc) = &self.edma {
            // SAFETY: the core has been claimed, and has just been stopped.
            unsafe { dsp_edma::stop(soc, self.number) }?;
        }
        self.set_marker("")
    }

    /// Whether the core may use EDMA, which it may only if [`DspCore::stop`] can stop that too.
    pub fn has_edma(&self) -> bool {
        self.edma.is_some()
    }

    fn marker_path(system: &System, number: u8) -> PathBuf {
        system.path(&format!("run/k2mpi/dsp{number}"))
    }

    fn set_marker(&self, text: &str) -> Result<(), Error> {
        let written =
            self.marker.set_len(0).and_then(|()| self.marker.write_all_at(text.as_bytes(), 0));
        written.map_err(Error::file("write", &self.marker_path))
    }

    fn is_running(&self) -> Result<bool, Error> {
        Ok(match &self.loader {
            Loader::Remoteproc(folder) => read(&folder.join("state"))? != "offline",
            Loader::Mpmcl(program) => self.mpmcl(program, "status", None)?.contains("running"),
            #[cfg(feature = "sim")]
            Loader::Model(kernel) => dsp::is_running(kernel.soc(), self.number),
        })
    }

    fn mpmcl(&self, tool: &Path, verb: &'static str, file: Option<&Path>) -> Result<String, Error> {
        let mut command = Command::new(tool);
        command.args([verb, &format!("dsp{}", self.number)]).args(file).stdin(Stdio::null());
        let ended = command.output().map_err(Error::file("run", tool))?;
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        if ended.status.success() && (verb == "status" || output.contains("succeeded")) {
            return Ok(output);
        }
        Err(Error::Mpmcl { verb, core: self.number, output: output.trim().to_owned() })
    }
}

impl Loader {
    /// Prefers `mpmcl`: TI's kernels list a remoteproc too, but only their daemon can load it.
    fn find(system: &System, core: u8) -> Result<Self, Error> {
        let mpmcl = system.path("usr/bin/mpmcl");
        if mpmcl.exists() && system.device(&format!("dsp{core}")).exists() {
            return Ok(Self::Mpmcl(mpmcl));
        }
        // A remoteproc's number need not be its core's, but its name starts with the core's
        // address.
        let name = format!("{:x}.", global_memory(core).0);
        let is_this_core =
            |folder: &PathBuf| read(&folder.join("name")).is_ok_and(|it| it.starts_with(&name));
        let mut folders = entries(&system.class("remoteproc")).map(|(_, folder)| folder);
        folders.find(is_this_core).map(Self::Remoteproc).ok_or(Error::NoDspLoader(core))
    }
}
