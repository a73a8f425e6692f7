//! Starting and stopping the DSPs, which under Linux is the kernel's or TI's daemon's business.
//!
//! Whoever has a core holds a lock on a file of the node's folder. While the core runs an image of
//! ours the file is not empty, so a core that a killed rank left running is known for what it is.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[cfg(feature = "sim")]
use k2mpi_k2h::dsp;
use k2mpi_k2h::dsp::{CORES, global_memory};

use super::system::entries;
use super::{Error, System};

/// A DSP core that this process has to itself.
#[derive(Debug)]
pub struct DspCore {
    number: u8,
    loader: Loader,
    mark: File,
    mark_path: PathBuf,
}

#[derive(Debug)]
enum Loader {
    /// The core's folder in sysfs.
    Remoteproc(PathBuf),
    /// The client of TI's multiprocessor manager.
    Mpmcl(PathBuf),
    /// A virtual SoC, whose cores run no C6000 code and so boot as on bare metal.
    #[cfg(feature = "sim")]
    Model(k2mpi_kernel::Kernel),
}

/// The mark of a core that [`Loader::Model`] has started.
#[cfg(feature = "sim")]
const MODEL_MARK: &str = "(model)\n";

impl DspCore {
    /// Takes a core and leaves it stopped, unless another program is using it.
    pub fn claim(system: &System, number: u8) -> Result<Self, Error> {
        Self::claim_with(system, number, Loader::find(system, number)?)
    }

    /// The same on a virtual node, for [`DspCore::start_virtual`].
    #[cfg(feature = "sim")]
    pub fn claim_virtual(system: &System, number: u8) -> Result<Self, Error> {
        let kernel = system.stand_in().ok_or(Error::NoDspLoader(number))?;
        Self::claim_with(system, number, Loader::Model(kernel.clone()))
    }

    fn claim_with(system: &System, number: u8, loader: Loader) -> Result<Self, Error> {
        let mark_path = Self::mark_path(system, number);
        let open = || {
            let options = File::options().read(true).write(true).create(true).clone();
            let file = options.open(&mark_path)?;
            // Only the file's maker may do this, and it has.
            let _ = file.set_permissions(Permissions::from_mode(0o660));
            Ok(file)
        };
        let mark = open().map_err(Error::file("open", &mark_path))?;
        match mark.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::DspInUse(number)),
            locked => locked.map_err(Into::into).map_err(Error::file("lock", &mark_path))?,
        }
        let this = Self { number, loader, mark, mark_path };
        this.stop()?;
        if this.is_running()? { Err(Error::DspInUse(number)) } else { Ok(this) }
    }

    /// Stops the cores that ranks which are gone left running. After an error, one may still be
    /// writing to memory.
    pub fn stop_orphans(system: &System) -> Result<(), Error> {
        let stop = |number| {
            let claimed = match fs::read_to_string(Self::mark_path(system, number)).as_deref() {
                Ok("") => return Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
                #[cfg(feature = "sim")]
                Ok(MODEL_MARK) => Self::claim_virtual(system, number),
                _ => Self::claim(system, number),
            };
            match claimed {
                // Its rank lives, or it has been stopped and another program has it now.
                Ok(_) | Err(Error::DspInUse(_)) => Ok(()),
                Err(cause) => Err(cause),
            }
        };
        // Each is tried, whatever becomes of the others.
        (0..CORES).map(stop).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Boots a virtual core with the model's stand-in for an image.
    ///
    /// # Safety
    /// As for [`dsp::boot`].
    #[cfg(feature = "sim")]
    pub unsafe fn start_virtual(&self, image: &dsp::Image) -> Result<(), Error> {
        let Loader::Model(kernel) = &self.loader else {
            return Err(Error::NoDspLoader(self.number));
        };
        self.set_mark(MODEL_MARK)?;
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
                // The kernel loads only from /lib/firmware, where `k2mpi` links to the node's folder.
                let copy = self.mark_path.with_extension("elf");
                let _ = fs::remove_file(&copy);
                fs::copy(image, &copy).map_err(Error::file("copy the DSP image to", &copy))?;
                self.set_mark(&format!("{}\n", read(&folder.join("firmware"))?))?;
                write(&folder.join("firmware"), &format!("k2mpi/dsp{}.elf", self.number))?;
                write(&folder.join("state"), "start")
            }
            Loader::Mpmcl(program) => {
                self.set_mark("\n")?;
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
        let mark = fs::read_to_string(&self.mark_path);
        let former_firmware = mark.map_err(Error::file("read", &self.mark_path))?;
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
        self.set_mark("")
    }

    fn mark_path(system: &System, number: u8) -> PathBuf {
        system.path(&format!("run/k2mpi/dsp{number}"))
    }

    fn set_mark(&self, text: &str) -> Result<(), Error> {
        let written =
            self.mark.set_len(0).and_then(|()| self.mark.write_all_at(text.as_bytes(), 0));
        written.map_err(Error::file("write", &self.mark_path))
    }

    fn is_running(&self) -> Result<bool, Error> {
        Ok(match &self.loader {
            Loader::Remoteproc(folder) => read(&folder.join("state"))? != "offline",
            Loader::Mpmcl(program) => self.mpmcl(program, "status", None)?.contains("running"),
            #[cfg(feature = "sim")]
            Loader::Model(kernel) => dsp::is_running(kernel.soc(), self.number),
        })
    }

    fn mpmcl(
        &self,
        program: &Path,
        verb: &'static str,
        file: Option<&Path>,
    ) -> Result<String, Error> {
        let mut command = Command::new(program);
        command.args([verb, &format!("dsp{}", self.number)]).args(file).stdin(Stdio::null());
        let output = command.output().map_err(Error::file("run", program))?;
        let words = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() && (verb == "status" || words.contains("succeeded")) {
            return Ok(words);
        }
        Err(Error::Mpmcl { verb, core: self.number, words: words.trim().to_owned() })
    }
}

impl Loader {
    /// TI's kernels list a remoteproc too, but only their daemon can load it.
    fn find(system: &System, core: u8) -> Result<Self, Error> {
        let mpmcl = system.path("usr/bin/mpmcl");
        if mpmcl.exists() && system.device(&format!("dsp{core}")).exists() {
            return Ok(Self::Mpmcl(mpmcl));
        }
        // A remoteproc's number need not be its core's, but its name starts with the core's address.
        let name = format!("{:x}.", global_memory(core).0);
        let is_it =
            |folder: &PathBuf| read(&folder.join("name")).is_ok_and(|it| it.starts_with(&name));
        let mut folders = entries(&system.class("remoteproc")).map(|(_, folder)| folder);
        folders.find(is_it).map(Self::Remoteproc).ok_or(Error::NoDspLoader(core))
    }
}

fn read(attribute: &Path) -> Result<String, Error> {
    Ok(fs::read_to_string(attribute).map_err(Error::file("read", attribute))?.trim().to_owned())
}

fn write(attribute: &Path, text: &str) -> Result<(), Error> {
    let file = File::options().write(true).truncate(true).open(attribute);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(Error::file("write", attribute))
}
