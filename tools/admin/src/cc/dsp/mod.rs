//! `k2mpi cc --dsp`: kernels and the DSP library, compiled into an image. Users give GCC's options,
//! whichever compiler is to run.

mod cl6x;
mod gcc;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Language;

pub const HELP: &str = "\
Compile DSP kernels, and link them with the DSP library into an image for mpirun's --dsp-image

Usage: k2mpi cc --dsp [--sim] [OPTIONS] FILE... -o IMAGE

Each FILE is C, an object or an archive. One of them lists the kernels with K2DSP_KERNELS.

Options:
  --sim       Build for this host, to run quickly under mpirun's --sim or --qemu
  -c          Compile to an object, and link nothing
  -L FOLDER   Look for libraries there
  -l NAME     Link libNAME.a, NAME.ae66 or NAME.lib, such as -ldsplib
  -lc         Use the compiler's C library. With --sim that is the host's, which no core has
  -show       Print the command, and run nothing
  -O, -I, -D and the compiler's other options are passed on

Compilers:
  tic6x-elf-gcc  The default. scripts/c6000 in k2mpi's sources builds it, and prints the folder to
                 put in PATH
  cl6x           TI's, which makes faster code. Install version 8 of TI's C6000 code generation
                 tools, and set K2MPI_DSP_CC=cl6x, or to its whole path
  cc             With --sim. OMPI_CC names another

K2MPI_DSP_CFLAGS holds more options for the first two. The manual is dsp.md, in share/doc/k2mpi.
";

const FOR_BOARDS: Language = Language {
    name: "DSP",
    default_compiler: "tic6x-elf-gcc",
    compiler_variable: "K2MPI_DSP_CC",
    flags_variable: "K2MPI_DSP_CFLAGS",
    more_flags: |_, _, _| Vec::new(),
};

/// What to do when there is no compiler for real cores.
const REMEDY: &str = "\n\
    To try kernels on virtual SoCs, add --sim, which needs only this host's C compiler.\n\
    For boards, run scripts/c6000 in k2mpi's sources, and put the folder that it prints in PATH.\n\
    Or install TI's C6000 code generation tools, and set K2MPI_DSP_CC=cl6x";

/// What an image is built from, and for.
pub struct Image {
    /// Whether it is for the model's cores, and so built for the host.
    is_virtual: bool,
    /// Whether the user has asked for the compiler's C library in place of ours.
    has_libc: bool,
    /// The directory of the DSP library's sources.
    library: PathBuf,
}

impl Image {
    /// Takes the options that are ours out of `words`, and spells the libraries as GCC does. Returns
    /// `None`, and changes nothing, without `--dsp`.
    pub fn chosen_by(words: &mut Vec<OsString>, prefix: &Path) -> Option<Self> {
        fn take(words: &mut Vec<OsString>, option: &str) -> bool {
            words.extract_if(.., |word| word == option).count() > 0
        }
        take(words, "--dsp").then(|| {
            join_values(words);
            // Whichever C library is used has the mathematical functions too.
            take(words, "-lm");
            let (is_virtual, has_libc) = (take(words, "--sim"), take(words, "-lc"));
            name_libraries(words);
            Self { is_virtual, has_libc, library: prefix.join("share/k2mpi/dsp") }
        })
    }

    pub fn language(&self) -> &'static Language {
        if self.is_virtual { &super::C } else { &FOR_BOARDS }
    }

    /// What to add to the message for a compiler that cannot be run.
    pub fn remedy(&self) -> &'static str {
        if self.is_virtual { "" } else { REMEDY }
    }

    /// Whether `compiler` is TI's, whose options are not GCC's.
    pub fn is_for_cl6x(&self, compiler: &[OsString]) -> bool {
        let is_cl6x = |word| Path::new(word).file_stem().is_some_and(|it| it == "cl6x");
        !self.is_virtual && compiler.iter().any(is_cl6x)
    }

    /// The library's sources: every one in its directory that suits these cores, and those of our C
    /// library if `with_libc`.
    fn sources(&self, with_libc: bool) -> Result<Vec<PathBuf>> {
        let mut sources = Vec::new();
        for folder in [self.library.clone()].into_iter().chain(with_libc.then(|| self.libc())) {
            let missing = || format!("cannot read the DSP library in {}", folder.display());
            for entry in fs::read_dir(&folder).with_context(missing)? {
                sources.push(entry.with_context(missing)?.path());
            }
        }
        sources.retain(|path| match path.extension().and_then(OsStr::to_str) {
            Some("c") => !(self.is_virtual && path.ends_with("bare.c")),
            Some("s") => !self.is_virtual,
            _ => false,
        });
        sources.sort();
        Ok(sources)
    }

    fn libc(&self) -> PathBuf {
        self.library.join("libc")
    }
}

/// What follows `option` in `word`.
fn value_of<'a>(word: &'a OsStr, option: &str) -> Option<&'a OsStr> {
    word.as_bytes().strip_prefix(option.as_bytes()).map(OsStr::from_bytes)
}

/// Joins each option that has its value in the next word, as `-L lib` has, with that value.
fn join_values(words: &mut Vec<OsString>) {
    let mut given = std::mem::take(words).into_iter();
    while let Some(mut word) = given.next() {
        if ["-l", "-L", "-I", "-D", "-U"].iter().any(|it| word == *it) {
            word.push(given.next().unwrap_or_default());
        }
        words.push(word);
    }
}

/// TI's libraries are not called `libNAME.a`. Each `-l` that means one gets its file's name.
fn name_libraries(words: &mut [OsString]) {
    let folders =
        Vec::from_iter(words.iter().filter_map(|it| value_of(it, "-L")).map(PathBuf::from));
    for word in words {
        let Some(name) = value_of(word, "-l").and_then(OsStr::to_str) else { continue };
        let files =
            [format!("lib{name}.a"), format!("{name}.ae66"), format!("{name}.lib"), name.into()];
        let found = folders.iter().find_map(|it| files.iter().find(|file| it.join(file).is_file()));
        if let Some(file) = found.filter(|&it| *it != files[0]) {
            *word = format!("-l:{file}").into();
        }
    }
}
