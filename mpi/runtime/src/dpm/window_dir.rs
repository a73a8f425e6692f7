//! The directory of a node's persistent windows: a file for each, which only its user can reach.
//!
//! A new file has no name (`O_TMPFILE`) until it is complete, so a creation that is cut short
//! leaves nothing behind. The job that is using a window holds a lock on its file.
//!
//! Linux 3.10 lacks `O_TMPFILE`. There a new file gets a hidden name, and the files of killed
//! creations are removed when windows are next made or listed.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_core::{BackingFile, Class, NodeMemory, WindowRegion};
use k2mpi_linux::{SharedMemory, preallocate};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc;
use nix::unistd::{geteuid, linkat};
use tempfile::{NamedTempFile, TempPath};

use super::window_file::Layout;
use k2mpi_params::Params;

/// Where windows are made unless the user says otherwise. systemd empties `/dev/shm` of a user's
/// files at logout.
const DEFAULT_DIRECTORY: &str = "/tmp";

/// Windows here are found too, but no new ones are made.
const FORMER_DIRECTORY: &str = "/dev/shm";

/// A file's permissions. The sticky bit keeps systemd-tmpfiles from removing it for its age.
const MODE: u32 = 0o1600;

/// Starts the hidden name of a new file. No window's name starts with a dot.
const UNFINISHED: &str = ".new-";

/// Where one user's windows are on one node.
#[derive(Clone, Debug)]
pub struct WindowDir {
    /// The user's folder on this machine.
    root: PathBuf,
    /// Where the windows are: `root`, or for a virtual node a folder in it.
    folder: PathBuf,
    /// The same in [`FORMER_DIRECTORY`], unless the user has chosen a directory.
    former: Option<Box<Self>>,
}

/// A window's file, mapped.
pub struct MappedWindow {
    memory: SharedMemory,
    regions: Vec<WindowRegion>,
    /// The path that a new window gets when it is published.
    destination: Option<PathBuf>,
    hidden_name: Option<TempPath>,
}

impl WindowDir {
    /// The directory of this machine, or of a `virtual_node` on it. Nothing is created yet.
    pub fn new(params: &Params, virtual_node: Option<&str>) -> Self {
        let under = |directory: &Path, former| {
            let root = directory.join(format!("k2mpi-windows-{}", geteuid()));
            let folder = virtual_node.map_or(root.clone(), |node| root.join(format!("@{node}")));
            Self { root, folder, former }
        };
        match &params.osc_persistent_directory {
            Some(chosen) => under(chosen, None),
            None => {
                let former = under(FORMER_DIRECTORY.as_ref(), None);
                under(DEFAULT_DIRECTORY.as_ref(), Some(former.into()))
            }
        }
    }

    /// The names of its windows, and the names of the virtual nodes that have directories within
    /// it.
    pub fn contents(&self) -> Result<(Vec<String>, Vec<String>)> {
        let mut names = BTreeSet::new();
        for dir in self.places() {
            if dir.exists()? {
                dir.remove_unfinished()?;
                for entry in fs::read_dir(&dir.folder)? {
                    names.insert(entry?.file_name().display().to_string());
                }
            }
        }
        let nodes = names.iter().filter_map(|it| Some(it.strip_prefix('@')?.to_owned())).collect();
        Ok((names.into_iter().filter(|name| !name.starts_with(['@', '.'])).collect(), nodes))
    }

    /// Makes a zeroed window with regions of these sizes and units. It has yet to be published.
    pub fn create(&self, name: &str, shapes: &[(u64, u64)]) -> Result<MappedWindow> {
        let path = self.path(name)?;
        for folder in [&self.root, &self.folder] {
            let made = DirBuilder::new().mode(0o700).recursive(true).create(folder);
            made.with_context(|| format!("cannot make {}", folder.display()))?;
            self.exists()?;
        }
        ensure!(self.locate(name)?.is_none(), EXISTS);
        let layout = Layout::new(shapes).context("it is too large for this machine")?;
        let no_room = || format!("cannot get {} bytes in {}", layout.bytes, self.folder.display());
        let (mut file, hidden_name) = self.new_file().with_context(no_room)?;
        preallocate(&file, layout.bytes).with_context(no_room)?;
        file.write_all(&layout.header()).with_context(no_room)?;
        let (memory, regions) = (SharedMemory::open(file.into())?, layout.regions);
        Ok(MappedWindow { memory, regions, destination: Some(path), hidden_name })
    }

    /// An empty file, locked, and its hidden name if it must have one.
    fn new_file(&self) -> Result<(File, Option<TempPath>)> {
        let _folder_lock = self.remove_unfinished()?;
        let mut options = File::options();
        options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
        let (file, name) = match options.open(&self.folder) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EISDIR | libc::EOPNOTSUPP)) => {
                let (file, name) =
                    NamedTempFile::with_prefix_in(UNFINISHED, &self.folder)?.into_parts();
                (file, Some(name))
            }
            file => (file?, None),
        };
        // Some file systems have no such bit, and no need of it.
        let _ = file.set_permissions(Permissions::from_mode(MODE));
        file.lock()?;
        Ok((file, name))
    }

    /// Removes the hidden files of creators that have died, and returns the lock on the folder.
    /// Create and lock a new file under that lock, or another process could take it for abandoned.
    fn remove_unfinished(&self) -> Result<File> {
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let is_abandoned = || File::open(entry.path()).is_ok_and(|it| it.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) && is_abandoned() {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(folder)
    }

    /// Opens a window that no job is using.
    pub fn open(&self, name: &str) -> Result<MappedWindow> {
        let (file, path) = self.claim(name)?;
        let Layout { regions, bytes } = Layout::read(&file)?;
        // A copy of the file may have holes, and a store to one on a full disk would be a SIGBUS.
        preallocate(&file, bytes)
            .with_context(|| format!("cannot get {bytes} bytes for {}", path.display()))?;
        let memory = SharedMemory::open(file.into())?;
        Ok(MappedWindow { memory, regions, destination: None, hidden_name: None })
    }

    /// Reads the regions of a window, which may be in use.
    pub fn describe(&self, name: &str) -> Result<Vec<WindowRegion>> {
        Ok(Layout::read(&self.find(name)?.0)?.regions)
    }

    /// Deletes a window that no job is using, whatever its version.
    pub fn remove(&self, name: &str) -> Result<()> {
        let (_claim, path) = self.claim(name)?;
        Ok(fs::remove_file(path)?)
    }

    /// Opens and locks a window's file.
    fn claim(&self, name: &str) -> Result<(File, PathBuf)> {
        let (file, path) = self.find(name)?;
        match file.try_lock() {
            Ok(()) => ensure!(file.metadata()?.nlink() > 0, ABSENT),
            Err(TryLockError::WouldBlock) => bail!("a job is using it"),
            Err(TryLockError::Error(error)) => bail!(error),
        }
        Ok((file, path))
    }

    fn find(&self, name: &str) -> Result<(File, PathBuf)> {
        let path = self.locate(name)?.context(ABSENT)?;
        let file = File::options().read(true).write(true).open(&path)?;
        ensure!(file.metadata()?.uid() == geteuid().as_raw(), "it belongs to another user");
        Ok((file, path))
    }

    /// The path of a window, if there is one of that name.
    fn locate(&self, name: &str) -> Result<Option<PathBuf>> {
        for dir in self.places() {
            let path = dir.path(name)?;
            if dir.exists()? && path.exists() {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Where windows are looked for, in order.
    fn places(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.former.as_deref())
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        ensure!(
            is_plain && (1..=200).contains(&name.len()) && !name.starts_with(['.', '-']),
            "a name has 1 to 200 letters, digits, dots, dashes and underscores, and starts with no \
             dot or dash"
        );
        Ok(self.folder.join(name))
    }

    /// Whether the folder exists. Fails if others can enter it, since anyone may have made it
    /// first.
    fn exists(&self) -> Result<bool> {
        let root = match self.root.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            root => root?,
        };
        let is_private =
            root.is_dir() && root.uid() == geteuid().as_raw() && root.mode() & 0o77 == 0;
        ensure!(is_private, "{} is not a folder of this user's alone", self.root.display());
        Ok(self.folder.exists())
    }
}

const EXISTS: &str = "it exists already; `k2mpi windows remove` deletes it";
const ABSENT: &str = "this user has no such window there; `k2mpi windows` lists them";

// SAFETY: it owns its mapping, which starts a page.
unsafe impl NodeMemory for MappedWindow {
    fn start(&self) -> NonNull<u8> {
        self.memory.start()
    }

    fn name(&self) -> [u32; 2] {
        self.memory.name()
    }

    fn release_name(&mut self) {
        self.memory.close();
    }
}

impl BackingFile for MappedWindow {
    fn regions(&self) -> &[WindowRegion] {
        &self.regions
    }

    fn publish(&self) -> k2mpi_core::Result<()> {
        let Some(path) = &self.destination else { return Ok(()) };
        let nameless = format!("/proc/self/fd/{}", self.memory.name()[1]);
        let linked = linkat(AT_FDCWD, &*nameless, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW);
        if let Some(name) = &self.hidden_name {
            let _ = fs::remove_file(name);
        }
        let cause = |errno: Errno| if errno == Errno::EEXIST { EXISTS } else { errno.desc() };
        linked.map_err(cause).map_err(super::because(Class::Other, "cannot make the window"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dir() -> (tempfile::TempDir, WindowDir) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("windows");
        (folder, WindowDir { folder: root.clone(), root, former: None })
    }

    #[track_caller]
    fn refuses<T>(result: Result<T>, cause: &str) {
        let error = format!("{:#}", result.err().expect("a refusal"));
        assert!(error.contains(cause), "{error}");
    }

    #[test]
    fn a_window_that_is_never_published_leaves_nothing() {
        let (_folder, dir) = dir();
        let [first, second] = [(); 2].map(|()| dir.create("w", &[(100, 1)]).unwrap());
        assert_eq!(dir.contents().unwrap(), Default::default());
        first.publish().unwrap();
        assert!(second.publish().unwrap_err().to_string().contains("exists already"));
        refuses(dir.remove("w"), "a job is using it");
    }

    #[test]
    fn a_window_stays_locked_without_its_descriptor() {
        let (_folder, dir) = dir();
        let mut window = dir.create("w", &[(3, 8)]).unwrap();
        window.publish().unwrap();
        window.release_name();
        refuses(dir.open("w"), "a job is using it");
        drop(window);
        fs::write(dir.path("w").unwrap(), "damaged").unwrap();
        refuses(dir.open("w"), "damaged");
        dir.remove("w").unwrap();
    }

    #[test]
    fn a_folder_that_others_can_enter_and_a_name_that_leads_out_are_refused() {
        let (_folder, dir) = dir();
        refuses(dir.create("../w", &[(1, 1)]), "a name has");
        refuses(dir.create("w", &[(u64::MAX, 1)]), "too large");
        fs::set_permissions(&dir.root, fs::Permissions::from_mode(0o755)).unwrap();
        refuses(dir.create("w", &[(1, 1)]), "this user's alone");
        refuses(dir.open("w"), "this user's alone");
    }
}
