//! `mpicc`, `mpicxx` and `mpifort`: the system's compiler, with our header and library added.

mod dsp;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};

use k2mpi_launch::shell;

/// The differences between the wrappers.
pub struct Language {
    name: &'static str,
    default_compiler: &'static str,
    compiler_variable: &'static str,
    flags_variable: &'static str,
    /// Extra compile flags, given the compiler, the user's arguments and our include directory.
    more_flags: fn(&[OsString], &[OsString], &Path) -> Vec<OsString>,
}

/// The language of `mpicc`.
pub const C: Language = Language {
    name: "C",
    default_compiler: "cc",
    compiler_variable: "OMPI_CC",
    flags_variable: "OMPI_CFLAGS",
    more_flags: |_, _, _| Vec::new(),
};

/// The language of `mpicxx`.
pub const CXX: Language = Language {
    name: "C++",
    default_compiler: "c++",
    compiler_variable: "OMPI_CXX",
    flags_variable: "OMPI_CXXFLAGS",
    more_flags: |_, _, _| Vec::new(),
};

/// The language of `mpifort`.
pub const FORTRAN: Language = Language {
    name: "Fortran",
    default_compiler: "gfortran",
    compiler_variable: "OMPI_FC",
    flags_variable: "OMPI_FCFLAGS",
    more_flags: crate::fortran::flags,
};

const LIBRARY: &str = "mpi_abi";

/// Options with which a compiler stops short of linking.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// Runs the compiler, or with `-show` or a `--showme` form prints what it would be given.
pub fn main(language: &Language, mut words: Vec<OsString>) -> Result<ExitCode> {
    let prefix = k2mpi_params::prefix::find().context("cannot tell where k2mpi is installed")?;
    let dsp = dsp::Image::chosen_by(&mut words, &prefix);
    if dsp.is_some() && (words.is_empty() || words.iter().any(|it| it == "--help" || it == "-h")) {
        io::stdout().write_all(dsp::HELP.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let language = dsp.as_ref().map_or(language, |image| image.language());
    let wrapper =
        Wrapper { language, include: prefix.join("include"), lib: prefix.join("lib"), dsp };

    let query = words.iter().find_map(as_query).map(str::to_owned);
    words.retain(|word| as_query(word).is_none());
    if let Some(query) = query {
        let line = wrapper.answer(&query, words)?;
        io::stdout().write_all(&[line.as_bytes(), b"\n"].concat())?;
        return Ok(ExitCode::SUCCESS);
    }

    ensure!(
        wrapper.dsp.is_some() || wrapper.include.join("mpi.h").exists(),
        "{} has no mpi.h, and `cargo install` cannot bring it or the C library: get them from a \
         package of k2mpi, or run `scripts/install PREFIX` in a clone",
        wrapper.include.display()
    );

    if let Some(image) = wrapper.cl6x_image() {
        let objects = tempfile::tempdir().context("cannot make a folder for objects")?;
        for command in
            image.cl6x_commands(&wrapper.compiler(), wrapper.with_flags(words), objects.path())?
        {
            let status = Command::new(&command[0]).args(&command[1..]).status();
            let status = status.map_err(|error| wrapper.cannot_run(&command[0], error))?;
            if !status.success() {
                return Ok(ExitCode::from(status.code().map_or(1, |code| code as u8)));
            }
        }
        return Ok(ExitCode::SUCCESS);
    }

    // With nothing but options (`-v`, `--version`), our library would be taken for the input.
    let has_input = words.iter().any(|word| word == "-" || !word.as_bytes().starts_with(b"-"));
    let command = wrapper.command(words, has_input)?;
    let error = Command::new(&command[0]).args(&command[1..]).exec();
    Err(wrapper.cannot_run(&command[0], error))
}

/// If `word` is `-show` or a `--showme` option, returns what it asks for: `""` means the whole
/// command.
fn as_query(word: &OsString) -> Option<&str> {
    let option = word.to_str()?.strip_prefix('-')?;
    match option.strip_prefix('-').unwrap_or(option) {
        "show" | "showme" => Some(""),
        option => option.strip_prefix("showme:"),
    }
}

struct Wrapper<'a> {
    language: &'a Language,
    include: PathBuf,
    lib: PathBuf,
    dsp: Option<dsp::Image>,
}

impl Wrapper<'_> {
    fn answer(&self, query: &str, words: Vec<OsString>) -> Result<OsString> {
        if let Some(image) = self.cl6x_image() {
            ensure!(!matches!(query, "compile" | "link"), "cl6x takes several commands: use -show");
            if query.is_empty() {
                let commands = image.cl6x_commands(
                    &self.compiler(),
                    self.with_flags(words),
                    Path::new("."),
                )?;
                return Ok(
                    Vec::from_iter(commands.into_iter().map(shell::join)).join(" &&\n".as_ref())
                );
            }
        }
        Ok(match query {
            "" => shell::join(self.command(words, true)?),
            "command" => shell::join(self.compiler()),
            "compile" => shell::join(self.compile_flags(&words)),
            "link" => shell::join(self.link_flags()?),
            "incdirs" => shell::quote(&self.include),
            "libdirs" => shell::quote(&self.lib),
            "libs" => LIBRARY.into(),
            "version" => {
                format!("k2mpi {} (Language: {})", env!("CARGO_PKG_VERSION"), self.language.name)
                    .into()
            }
            _ => bail!(
                "--showme:{query} is none of command, compile, link, incdirs, libdirs, libs, version"
            ),
        })
    }

    /// The DSP image, if TI's compiler is to build it.
    fn cl6x_image(&self) -> Option<&dsp::Image> {
        self.dsp.as_ref().filter(|image| image.is_for_cl6x(&self.compiler()))
    }

    /// `words`, and the options that the environment adds.
    fn with_flags(&self, words: Vec<OsString>) -> Vec<OsString> {
        [env_words(self.language.flags_variable), words].concat()
    }

    fn cannot_run(&self, compiler: &OsString, error: io::Error) -> anyhow::Error {
        let Language { name, compiler_variable, .. } = self.language;
        let remedy = self.dsp.as_ref().map_or("", dsp::Image::remedy);
        anyhow!(
            "cannot run the {name} compiler {compiler:?}: {error}; {compiler_variable} names another{remedy}"
        )
    }

    fn command(&self, words: Vec<OsString>, has_input: bool) -> Result<Vec<OsString>> {
        let links = has_input && !words.iter().any(|word| NO_LINK.iter().any(|flag| word == flag));
        let link_flags = if links { self.link_flags()? } else { Vec::new() };
        let compile_flags = self.compile_flags(&words);
        // The user's folders are searched before ours, and libraries must follow what needs them.
        let defaults = self.dsp.as_ref().map(|it| it.default_flags(links)).unwrap_or_default();
        Ok([self.compiler(), defaults, words, compile_flags, link_flags].concat())
    }

    fn compiler(&self) -> Vec<OsString> {
        let chosen = env_words(self.language.compiler_variable);
        if chosen.is_empty() { vec![self.language.default_compiler.into()] } else { chosen }
    }

    fn compile_flags(&self, words: &[OsString]) -> Vec<OsString> {
        let ours = match &self.dsp {
            Some(image) => image.compile_flags(),
            // On ARM, compilers leave out the tables that a crash's stack is unwound by.
            None if cfg!(target_arch = "arm") => {
                vec![flag("-I", &self.include), "-funwind-tables".into()]
            }
            None => vec![flag("-I", &self.include)],
        };
        let added = [env_words("OMPI_CPPFLAGS"), env_words(self.language.flags_variable)].concat();
        let words = [words, &added].concat();
        // These come first, so that Fortran modules made for this compiler hide the installed ones.
        let more = (self.language.more_flags)(&self.compiler(), &words, &self.include);
        [more, ours, added].concat()
    }

    fn link_flags(&self) -> Result<Vec<OsString>> {
        if let Some(image) = &self.dsp {
            return image.link_flags();
        }
        // `-Wl,` splits its text at commas. Build tools read that form best, so it is the usual one.
        let run_path = if self.lib.as_os_str().as_bytes().contains(&b',') {
            vec!["-Xlinker".into(), flag("-rpath=", &self.lib)]
        } else {
            vec![flag("-Wl,-rpath,", &self.lib)]
        };
        // With DT_RUNPATH, LD_LIBRARY_PATH can override the run path and select another MPI
        // library.
        let library = vec!["-Wl,--enable-new-dtags".into(), format!("-l{LIBRARY}").into()];
        let folder = vec![flag("-L", &self.lib)];
        Ok([folder, env_words("OMPI_LDFLAGS"), run_path, library, env_words("OMPI_LIBS")].concat())
    }
}

fn flag(option: &str, path: &Path) -> OsString {
    let mut flag = OsString::from(option);
    flag.push(path);
    flag
}

fn env_words(variable: &str) -> Vec<OsString> {
    let value = env::var_os(variable).unwrap_or_default();
    let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.map(|word| std::ffi::OsStr::from_bytes(word).to_owned()).collect()
}
