//! The temporary folder in which a test runs its commands.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{Command, Outcome, Running, cache, cross, is_c6000, repository, tree};

/// A temporary folder that is the working folder and `HOME` of the commands run in it.
pub struct Sandbox {
    folder: TempDir,
}

impl Sandbox {
    /// An empty sandbox.
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        let parent = env::temp_dir().canonicalize().unwrap();
        Self { folder: TempDir::with_prefix_in("k2mpi-test-", parent).unwrap() }
    }

    /// A sandbox in which the C file `source` has been [compiled](Self::compile).
    #[track_caller]
    pub fn with(source: &str) -> Self {
        let sandbox = Self::new();
        sandbox.compile(source);
        sandbox
    }

    /// The path of the folder.
    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The absolute path of the file `name`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes the file `name`, and any folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// The text of the file `name`.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The contents of the JSON file `name`.
    #[track_caller]
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Builds a C file of the repository, such as `tests/c/ring.c`, into `./ring`.
    #[track_caller]
    pub fn compile(&self, source: &str) {
        let name = Path::new(source).file_stem().unwrap().display();
        let flags = "-Wall -Wextra -Werror -O1 -g -pthread";
        self.run(format!(r#"mpicc {flags} "$REPOSITORY/{source}" -o {name} -lm"#)).succeeds();
    }

    /// Builds a file of DSP kernels, such as `tests/c/dsp/kernels.c`, into `kernels.dsp` for the model.
    #[track_caller]
    pub fn compile_kernels(&self, source: &str) {
        let flags = "--dsp $SIM -std=c99 -pedantic -Wall -Wextra -Werror -O1";
        self.run(format!(r#"k2mpi cc {flags} "$REPOSITORY/{source}" -o kernels.dsp"#)).succeeds();
    }

    /// Builds a C file for boards, with the `mpicc` of the tree `armv7` or `firmware`. Like the host's
    /// compiler, it fuses no multiplications with additions.
    #[track_caller]
    pub fn cross_compile(&self, target: &str, source: &str) {
        let name = Path::new(source).file_stem().unwrap().display();
        let flags = "-Wall -Wextra -Werror -O1 -ffp-contract=off";
        let line = format!(r#"mpicc {flags} "$REPOSITORY/{source}" -o {name}.{target} -lm"#);
        self.cross_run(target, &line);
    }

    /// Runs `line`, which starts with the name of a tool in `cross/` of the tree for `target`.
    pub fn cross_run(&self, target: &str, line: &str) {
        let line = format!(r#""$CROSS/{target}/cross/"{line}"#);
        self.run_cross_compiler(line);
    }

    /// Runs a line that uses a compiler for boards, which must succeed.
    #[track_caller]
    pub fn run_cross_compiler(&self, line: impl AsRef<str>) {
        let mut command = self.command(line).env("K2MPI_CACHE", cache());
        // zig keeps the C library that it has built there.
        command = command.env("ZIG_GLOBAL_CACHE_DIR", cache().join("zig-cache"));
        if let Some(zig) = env::var_os("ZIG") {
            command = command.env("ZIG", zig);
        }
        command.run().succeeds();
    }

    /// A line for bash (with `pipefail`), not yet started.
    ///
    /// Its environment is only `HOME`, `TMPDIR`, a `PATH` that starts with the tree's `bin`, and
    /// the folders `TREE`, `CROSS` and `REPOSITORY`. `SIM` is `--sim`, for `k2mpi cc --dsp`, unless
    /// [`is_c6000`]. A simple command replaces the shell.
    pub fn command(&self, line: impl AsRef<str>) -> Command {
        let system = env::var_os("PATH").unwrap_or_default();
        let path = [tree().join("bin")].into_iter().chain(env::split_paths(&system));
        let mut shell = process::Command::new("bash");
        shell
            .args(["-o", "pipefail", "-c", line.as_ref()])
            .current_dir(self.root())
            .env_clear()
            .env("PATH", env::join_paths(path).unwrap())
            .env("HOME", self.root())
            .env("TMPDIR", self.root())
            .env("SIM", if is_c6000() { "" } else { "--sim" })
            .env("TREE", tree())
            .env("CROSS", cross())
            .env("REPOSITORY", repository());
        Command::new(line.as_ref(), shell)
    }

    /// Starts a [`Sandbox::command`] in the background, and waits until it has printed `text` at
    /// least `times` times.
    #[track_caller]
    pub fn spawn_until(&self, line: impl AsRef<str>, text: &str, times: usize) -> Running {
        let mut running = self.command(line).spawn();
        running.await_output(text, times);
        running
    }

    /// Runs a [`Sandbox::command`] to its end.
    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> Outcome {
        self.command(line).run()
    }
}
