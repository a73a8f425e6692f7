//! What `--qemu` needs to know of a program before it decides how to run it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use k2mpi_params::limits;
use object::LittleEndian as Le;
use object::elf::{DT_RPATH, DT_RUNPATH, EM_ARM, FileHeader32, PT_INTERP, PT_TLS};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};

/// An ELF file for 32-bit ARM.
pub struct ArmElf(Vec<u8>);

impl ArmElf {
    /// `None` for any other file. Whoever goes on to run that says what is wrong with it.
    pub fn read(path: &Path) -> Option<Self> {
        // A pipe could not be read a second time.
        let elf = Self(limits::read(path.is_file().then_some(path)?, limits::PROGRAM_BYTES).ok()?);
        (elf.header()?.e_machine(Le) == EM_ARM).then_some(elf)
    }

    fn header(&self) -> Option<&FileHeader32<Le>> {
        FileHeader32::parse(&*self.0).ok().filter(|header| header.is_little_endian())
    }

    /// Whether it is for Linux. Such a program has a dynamic loader, or else its C library's
    /// thread-local variables.
    pub fn is_for_linux(&self) -> bool {
        let segments = self.header().and_then(|it| it.program_headers(Le, &*self.0).ok());
        segments.unwrap_or_default().iter().any(|it| [PT_INTERP, PT_TLS].contains(&it.p_type(Le)))
    }

    /// The contents of the section `name`.
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        let sections = self.header()?.sections(Le, &*self.0).ok()?;
        sections.section_by_name(Le, name.as_bytes())?.1.data(Le, &*self.0).ok()
    }

    /// The folders in which it looks for libraries, if it is itself in `origin`.
    pub fn run_paths(&self, origin: &Path) -> Vec<PathBuf> {
        let lists = || {
            let sections = self.header()?.sections(Le, &*self.0).ok()?;
            let (entries, link) = sections.dynamic(Le, &*self.0).ok()??;
            let strings = sections.strings(Le, &*self.0, link).ok()?;
            let paths = entries.iter().filter(|it| [DT_RPATH, DT_RUNPATH].contains(&it.d_tag(Le)));
            Some(Vec::from_iter(paths.filter_map(|it| it.string(Le, strings).ok())))
        };
        let lists = lists().unwrap_or_default().into_iter().map(OsStr::from_bytes);
        let expand = |folder: PathBuf| {
            let rest = ["$ORIGIN", "${ORIGIN}"].iter().find_map(|it| folder.strip_prefix(it).ok());
            rest.map_or_else(|| folder.clone(), |rest| origin.join(rest))
        };
        lists.flat_map(std::env::split_paths).map(expand).collect()
    }
}
