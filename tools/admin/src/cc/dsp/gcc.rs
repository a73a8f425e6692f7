//! The options for GCC: `tic6x-elf-gcc` for real cores, or the host's for the model.

use std::ffi::OsString;

use anyhow::Result;

use super::Image;
use crate::cc::flag;

fn words(text: &str) -> impl Iterator<Item = OsString> {
    text.split(' ').map(OsString::from)
}

impl Image {
    /// The options that come before the user's, which can so override them.
    pub fn default_flags(&self, links: bool) -> Vec<OsString> {
        // Debugging information gives a crash its source line, and is not loaded into a core.
        let flags = match (self.is_virtual, links) {
            // For the C674x, GCC would otherwise divide by an inexact reciprocal.
            (false, _) => "-g -O2 -fno-reciprocal-math",
            (true, false) => "-g",
            // A real core cannot load a shared library.
            (true, true) => "-g -Wl,-Bstatic",
        };
        words(flags).collect()
    }

    pub fn compile_flags(&self) -> Vec<OsString> {
        let flags = match self.is_virtual {
            // The C674x is the newest core that GCC supports, and a C66x runs its code.
            false => "-march=c674x -ffreestanding -ffunction-sections -fdata-sections",
            // As on a C66x, `char` is signed, there is no fused multiply-add, and nothing calls the
            // host's C library to check for overflows. A large frame must not jump the stack's guard.
            true => {
                "-DK2DSP_MODEL -fPIC -ffreestanding -fsigned-char -ffp-contract=off \
                 -fno-stack-protector -U_FORTIFY_SOURCE -fstack-clash-protection"
            }
        };
        let libc = (!self.has_libc).then(|| flag("-I", &self.libc()));
        words(flags).chain([flag("-I", &self.library)]).chain(libc).collect()
    }

    pub fn link_flags(&self) -> Result<Vec<OsString>> {
        let mut flags =
            Vec::from_iter(self.sources(!self.has_libc)?.into_iter().map(OsString::from));
        // The list of kernels may be in an archive, which is searched before the library asks for it.
        flags.extend(words("-nostdlib -Wl,-u,k2dsp_kernels"));
        match self.is_virtual {
            false => flags
                .extend(["-Wl,--gc-sections".into(), flag("-T", &self.library.join("k2dsp.ld"))]),
            // A call that a real core lacks must fail to link here too. `-Bsymbolic` keeps a kernel's
            // name from binding to a function of that name in the process that loads the image.
            true => flags.extend(words("-shared -Wl,-z,defs,-Bsymbolic,-Bdynamic")),
        }
        flags.extend(words(if self.has_libc { "-lm -lc -lgcc" } else { "-lgcc" }));
        Ok(flags)
    }
}
