//! The folders of this machine that the guests see, by 9p and at the same paths.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k2mpi_launch::mpirun::{CommandLine, ProgramOptions};

use crate::qemu::elf::ArmElf;

/// Where the packages put the boards' tree.
const USUAL_TREE: &str = "/opt/k2mpi";

/// A share must not hide these, or a part of them.
const GUESTS_OWN: [&str; 7] = ["/bin", "/dev", "/etc", "/lib", "/proc", "/run", "/sys"];

pub struct Shares {
    /// The installation for ARM Linux.
    pub tree: PathBuf,
    /// `mpirun`'s working folder.
    pub here: PathBuf,
    /// Each comes before those that lie inside it.
    pub folders: Vec<Share>,
}

pub struct Share {
    pub path: PathBuf,
    pub is_writable: bool,
}

/// A program's file, and its contents if it is for ARM.
pub fn find(program: &ProgramOptions) -> Option<(PathBuf, ArmElf)> {
    let name = program.words.first()?;
    let places = program.wdir.iter().map(|folder| folder.join(name)).chain([name.into()]);
    places
        .filter_map(|it| it.canonicalize().ok())
        .find_map(|it| Some((it.clone(), ArmElf::read(&it)?)))
}

impl Shares {
    /// The working folders, writable, and read-only those of the tree, the programs and their
    /// libraries.
    pub fn of(line: &CommandLine) -> Result<Self> {
        let here = std::env::current_dir().context("cannot find the working folder")?;
        let (mut writable, mut readable, mut libraries) = (vec![here.clone()], vec![], vec![]);
        for program in &line.programs {
            writable.extend(program.wdir.iter().filter_map(|it| it.canonicalize().ok()));
            let Some((file, elf)) = find(program) else { continue };
            ensure!(elf.is_for_linux(), "{} is firmware, and the job is for Linux", file.display());
            let folder = file.parent().expect("it is a file").to_owned();
            libraries.extend(elf.run_paths(&folder).iter().filter_map(|it| it.canonicalize().ok()));
            readable.push(folder);
        }
        for file in line.job.output_files() {
            // Anywhere else it would be written to a guest's RAM, and lost.
            let folder = here.join(file).parent().map(Path::to_owned).unwrap_or_default();
            let is_shared = |folder: &Path| writable.iter().any(|it| folder.starts_with(it));
            ensure!(
                is_shared(&folder) && folder.canonicalize().ok().is_none_or(|it| is_shared(&it)),
                "the guests cannot write {}; put it in the working folder",
                file.display()
            );
        }
        let tree = find_tree(line, &libraries)?;
        readable
            .extend(libraries.into_iter().filter(|it| !is_guests_own(it)).chain([tree.clone()]));

        let mut folders = Vec::<Share>::new();
        for (mut paths, is_writable) in [(writable, true), (readable, false)] {
            paths.sort();
            for path in paths {
                if is_guests_own(&path) {
                    bail!("the guests have their own {}; use another folder", path.display());
                } else if !folders.iter().any(|it| path.starts_with(&it.path)) {
                    folders.push(Share { path, is_writable });
                }
            }
        }
        folders.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { tree, here, folders })
    }

    /// The word by which a guest finds `program`. As typed, it may lead through a symbolic link or a
    /// folder that the guest lacks.
    pub fn name_of(&self, program: &ProgramOptions) -> OsString {
        let typed = &program.words[0];
        let file = find(program).map(|it| it.0).filter(|file| *file != self.here.join(typed));
        file.map_or_else(|| typed.clone(), PathBuf::into_os_string)
    }
}

fn is_guests_own(folder: &Path) -> bool {
    let is_shared_memory = folder.starts_with("/dev/shm");
    folder == Path::new("/")
        || GUESTS_OWN.iter().any(|it| folder.starts_with(it)) && !is_shared_memory
}

/// The tree that `--prefix` names, or else the one that the programs were linked with.
fn find_tree(line: &CommandLine, libraries: &[PathBuf]) -> Result<PathBuf> {
    const REMEDY: &str = "`scripts/install --target armv7 DIR` builds one";
    let is_tree = |folder: &&Path| ArmElf::read(&folder.join("bin/k2mpi")).is_some();
    let tree = match line.programs.iter().find_map(|program| program.prefix.as_deref()) {
        Some(named) => Some(named).filter(is_tree).with_context(|| {
            format!(
                "--prefix {}: that is no tree of k2mpi for ARM Linux; {REMEDY}",
                named.display()
            )
        })?,
        None => {
            let linked = libraries.iter().filter_map(|folder| folder.parent());
            linked.chain([USUAL_TREE.as_ref()]).find(is_tree).with_context(|| {
                format!(
                    "the guests need k2mpi for ARM Linux: name its tree with --prefix; {REMEDY}"
                )
            })?
        }
    };
    Ok(tree.canonicalize()?)
}
