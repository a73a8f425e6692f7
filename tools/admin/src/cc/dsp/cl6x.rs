//! TI's `cl6x`, driven with GCC's options.
//!
//! Its command line has the compiler's options and sources, then `--run_linker`, then the linker's.
//! The spellings are from TI's guides to the compiler and the linker, SPRUI04 and SPRUI03.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Image, value_of};
use crate::cc::flag;

/// The files that are the linker's.
const LINKED: [&str; 7] = ["o", "obj", "oe66", "a", "ae66", "lib", "cmd"];

/// A user's words, in `cl6x`'s spelling.
#[derive(Default)]
struct Words {
    compiler: Vec<OsString>,
    sources: Vec<OsString>,
    /// They must come before the libraries.
    search_paths: Vec<OsString>,
    linker: Vec<OsString>,
    output: Option<OsString>,
    /// The option that stops short of linking, if there is one.
    stop: Option<&'static str>,
}

impl Words {
    fn translate(given: Vec<OsString>) -> Result<Self> {
        let (mut this, mut given) = (Self::default(), given.into_iter());
        while let Some(word) = given.next() {
            let renamed = |gcc, ti| value_of(&word, gcc).map(|it| flag(ti, Path::new(it)));
            let preprocessor =
                [("-I", "--include_path="), ("-D", "--define="), ("-U", "--undefine=")];
            let text = word.to_string_lossy();
            match &*text {
                "-o" => this.output = Some(given.next().context("-o needs the name of a file")?),
                "-c" => this.stop = Some("--compile_only"),
                "-S" => this.stop = Some("--skip_assembler"),
                "-E" => this.stop = Some("--preproc_only"),
                "-z" | "--run_linker" => this.linker.extend(given.by_ref()),
                "-Werror" => this.compiler.push("--emit_warnings_as_errors".into()),
                "-O" | "-Os" | "-Og" => this.compiler.push("-O2".into()),
                "-Ofast" => this.compiler.push("-O3".into()),
                "-std=c11" | "-std=gnu11" | "-std=c17" | "-std=gnu17" => {
                    this.compiler.push("--c11".into())
                }
                "-std=c99" | "-std=gnu99" | "-pedantic" => {}
                _ if text.starts_with("-Wl,") => {
                    let parts = word.as_bytes().split(|&it| it == b',').skip(1);
                    this.linker.extend(parts.map(|it| OsStr::from_bytes(it).into()));
                }
                // Its warnings are on already.
                _ if text.starts_with("-W") => {}
                _ if text.starts_with("-o") => this.output = value_of(&word, "-o").map(Into::into),
                _ if text.starts_with("-L") => {
                    this.search_paths.extend(renamed("-L", "--search_path="))
                }
                _ if text.starts_with("-l:") => this.linker.extend(renamed("-l:", "--library=")),
                // It may name a file that the linker finds by itself, through C6X_C_DIR.
                _ if text.starts_with("-l") && is_linked(&word) => {
                    this.linker.extend(renamed("-l", "--library="));
                }
                _ if text.starts_with("-l") => {
                    this.linker.push(format!("--library=lib{}.a", &text[2..]).into())
                }
                _ if text.starts_with('-') => {
                    let known = preprocessor.into_iter().find_map(|(gcc, ti)| renamed(gcc, ti));
                    this.compiler.push(known.unwrap_or_else(|| word.clone()));
                }
                _ if is_linked(&word) => this.linker.push(word.clone()),
                _ => this.sources.push(source(Path::new(&word))),
            }
        }
        Ok(this)
    }
}

fn is_linked(file: &OsStr) -> bool {
    Path::new(file).extension().is_some_and(|extension| LINKED.iter().any(|it| extension == *it))
}

fn source(path: &Path) -> OsString {
    flag(if path.extension().is_some_and(|it| it == "s") { "--asm_file=" } else { "" }, path)
}

/// The folder above the compiler's `bin`. It does not look there for its headers and libraries
/// unless it is told to.
fn installation(compiler: &[OsString]) -> Option<PathBuf> {
    let name =
        compiler.iter().map(Path::new).find(|it| it.file_stem().is_some_and(|it| it == "cl6x"))?;
    let program = match name.components().count() {
        1 => env::split_paths(&env::var_os("PATH")?)
            .map(|it| it.join(name))
            .find(|it| it.is_file())?,
        _ => name.into(),
    };
    Some(program.canonicalize().ok()?.parent()?.parent()?.into())
        .filter(|root: &PathBuf| root.join("lib/libc.a").exists())
}

impl Image {
    /// The commands that do what GCC would with `words`. They leave objects in `objects`.
    pub fn cl6x_commands(
        &self,
        compiler: &[OsString],
        words: Vec<OsString>,
        objects: &Path,
    ) -> Result<Vec<Vec<OsString>>> {
        let Words { compiler: options, sources, search_paths, linker, output, stop } =
            Words::translate(words)?;
        if sources.is_empty() && linker.is_empty() {
            return Ok(vec![[compiler, &options].concat()]);
        }
        let root = installation(compiler);
        let of_root = |option, folder| root.iter().map(move |it| flag(option, &it.join(folder)));
        let start =
            [compiler, &["-mv6600", "--abi=eabi", "--c99", "-O2"].map(OsString::from)].concat();
        let includes = [flag("--include_path=", &self.library)].into_iter();
        let includes = Vec::from_iter(includes.chain(of_root("--include_path=", "include")));
        let mut last = [&start[..], &options, &includes].concat();
        let output = output.map(|it| flag("--output_file=", Path::new(&it)));
        if let Some(stop) = stop {
            last.extend(
                [stop.into(), "--obj_extension=.o".into()].into_iter().chain(output).chain(sources),
            );
            return Ok(vec![last]);
        }

        last.extend([flag("--obj_directory=", objects)].into_iter().chain(sources));
        last.extend(["--run_linker", "--ram_model", "--reread_libs"].map(OsString::from));
        last.extend(output.into_iter().chain(search_paths).chain(of_root("--search_path=", "lib")));
        // An object is named after its source, and a user's may be called as one of the library's is.
        let mut commands = Vec::new();
        for path in self.sources(false)? {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            let object = objects.join(format!("k2dsp-{name}.obj"));
            let rest = ["--compile_only".into(), flag("--output_file=", &object), source(&path)];
            commands.push([&start[..], &includes, &rest].concat());
            last.push(object.into());
        }
        last.extend(linker);
        last.extend([self.library.join("k2dsp.cmd").into(), "--library=libc.a".into()]);
        commands.push(last);
        Ok(commands)
    }
}
