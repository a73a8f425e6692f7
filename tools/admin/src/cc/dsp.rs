//! `k2mpi cc --dsp`: kernels and the DSP library, compiled into an image.

use std::ffi::OsString;
use std::path::Path;

use super::{Language, flag};

const FOR_BOARDS: Language = Language {
    name: "DSP",
    default_compiler: "tic6x-elf-gcc",
    compiler_variable: "K2MPI_DSP_CC",
    flags_variable: "K2MPI_DSP_CFLAGS",
    more_flags: |_, _, _| Vec::new(),
};

/// The files of the library that both kinds of image have.
const SOURCES: [&str; 11] = [
    "runtime.c",
    "port.c",
    "channel.c",
    "message.c",
    "barrier.c",
    "copy.c",
    "print.c",
    "format.c",
    "libc/stdio.c",
    "libc/string.c",
    "libc/math.c",
];

/// Which cores an image is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    Real,
    Virtual,
}

impl Cores {
    /// Removes `--dsp` and `--sim` from `words`. Returns `None`, and removes nothing, without
    /// `--dsp`.
    pub fn chosen_by(words: &mut Vec<OsString>) -> Option<Self> {
        let mut take = |option: &str| words.extract_if(.., |word| word == option).count() > 0;
        take("--dsp").then(|| if take("--sim") { Self::Virtual } else { Self::Real })
    }

    pub fn language(self) -> &'static Language {
        if self == Self::Real { &FOR_BOARDS } else { &super::C }
    }

    /// `library` is the directory of the DSP library's sources.
    pub fn compile_flags(self, library: &Path) -> Vec<OsString> {
        let flags: &[&str] = match self {
            // The C674x is the newest core that GCC supports, and a C66x runs its code.
            Self::Real => &["-march=c674x", "-ffreestanding"],
            // Match the C66x: `char` is signed, and there is no fused multiply-add.
            Self::Virtual => {
                &["-DK2DSP_MODEL", "-ffreestanding", "-fPIC", "-fsigned-char", "-ffp-contract=off"]
            }
        };
        flags
            .iter()
            .map(OsString::from)
            .chain([flag("-I", library), flag("-I", &library.join("libc"))])
            .collect()
    }

    pub fn link_flags(self, library: &Path) -> Vec<OsString> {
        let file = |name: &str| library.join(name).into_os_string();
        let rest = match self {
            Self::Real => vec![
                file("bare.c"),
                file("start.s"),
                "-nostdlib".into(),
                "-T".into(),
                file("k2dsp.ld"),
                "-lgcc".into(),
            ],
            // `-Bsymbolic` keeps a kernel's name from binding to a libc function of that name.
            Self::Virtual => ["-shared", "-Wl,-z,defs,-Bsymbolic"].map(OsString::from).into(),
        };
        [SOURCES.map(file).into(), rest].concat()
    }
}
