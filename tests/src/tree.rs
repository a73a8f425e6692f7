//! The folders that tests read: the sources, the installed tree and the download cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, process};

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `PATH:LINE` of the line that has the comment `/* label */`, in a C file of the repository.
#[track_caller]
pub fn labelled_line(source: &str, label: &str) -> String {
    let path = repository().join(source);
    let (text, comment) = (fs::read_to_string(&path).unwrap(), format!("/* {label} */"));
    let index = text.lines().position(|line| line.ends_with(&comment)).expect("the label exists");
    format!("{}:{}", path.display(), index + 1)
}

/// Where `scripts/test` keeps what it downloads, such as MPICH in `mpich/`.
pub fn cache() -> PathBuf {
    let default = || env::home_dir().expect("a home folder").join(".cache/k2mpi");
    env::var_os("K2MPI_CACHE").map_or_else(default, PathBuf::from)
}

/// Where `scripts/test` puts the ARM builds: the trees `armv7/` and `firmware/`, and Rust `programs/`.
pub fn cross() -> PathBuf {
    env::var_os("K2MPI_CROSS").map_or_else(|| repository().join("target/cross"), PathBuf::from)
}

/// Whether the DSPs' kernels are to be built for the C6000 and interpreted, as `scripts/test c6000` asks.
pub fn is_c6000() -> bool {
    env::var_os("K2MPI_C6000").is_some()
}

/// The installed tree under test: `K2MPI_TREE`, or else one built from the sources.
pub fn tree() -> &'static Path {
    static TREE: OnceLock<PathBuf> = OnceLock::new();
    TREE.get_or_init(|| match env::var_os("K2MPI_TREE") {
        Some(tree) => repository().join(tree).canonicalize().expect("K2MPI_TREE names a folder"),
        None => install(),
    })
}

/// Installs once for each run of the tests, although nextest gives every test its own process.
fn install() -> PathBuf {
    let tree = repository().join("target/tree");
    fs::create_dir_all(&tree).unwrap();
    let lock = File::create(tree.with_extension("lock")).unwrap();
    lock.lock().unwrap();

    let stamp = tree.with_extension("run");
    let run = env::var("NEXTEST_RUN_ID").unwrap_or_else(|_| process::id().to_string());
    if !fs::read_to_string(&stamp).is_ok_and(|installed_for| installed_for == run) {
        let mut install = Command::new(repository().join("scripts/install"));
        // Build scripts watch these, so passing on the test's own would rebuild dependencies.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                install.env_remove(name);
            }
        }
        let output = install.args(["--profile", "checked"]).arg(&tree).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::write(&stamp, run).unwrap();
    }
    tree.canonicalize().unwrap()
}
