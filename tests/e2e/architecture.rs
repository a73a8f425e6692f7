//! The crates' dependencies, against the table in docs/architecture.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use k2mpi_tests::repository;
use serde_json::Value;

fn cargo(arguments: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(arguments.split(' ')).current_dir(repository()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn matches(pattern: &str, folder: &str) -> bool {
    pattern == folder || pattern.strip_suffix('*').is_some_and(|it| folder.starts_with(it))
}

/// The patterns of the crates that the one in `folder` may depend on. Its row is the first that fits.
fn allowed<'a>(page: &'a str, folder: &str) -> BTreeSet<&'a str> {
    let quoted = |cell: &'a str| cell.split('`').skip(1).step_by(2);
    let mut rows = page.lines().filter(|line| line.starts_with("| `"));
    let row = rows.find(|row| quoted(row.split('|').nth(1).unwrap()).any(|it| matches(it, folder)));
    let row = row.unwrap_or_else(|| panic!("the table lacks {folder}"));
    let direct = quoted(row.split('|').nth(3).unwrap());
    direct.flat_map(|it| allowed(page, it).into_iter().chain([it])).collect()
}

#[test]
fn each_crate_depends_only_on_what_the_table_allows() {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let relative = |path: &Path| path.strip_prefix(repository()).unwrap().display().to_string();
    for workspace in ["Cargo.toml", "firmware/Cargo.toml"] {
        let metadata = cargo(&format!("metadata --no-deps --manifest-path {workspace}"));
        let metadata: Value = serde_json::from_str(&metadata).unwrap();
        for package in metadata["packages"].as_array().unwrap() {
            let manifest = Path::new(package["manifest_path"].as_str().unwrap());
            let folder = relative(manifest.parent().unwrap());
            let mut allowed = allowed(&page, &folder);
            allowed.extend(folder.starts_with("firmware/").then_some("firmware/platform"));
            let dependencies = package["dependencies"].as_array().unwrap().iter();
            for path in
                dependencies.filter(|it| it["kind"] != "dev").flat_map(|it| it["path"].as_str())
            {
                let used = relative(Path::new(path));
                assert!(allowed.iter().any(|it| matches(it, &used)), "{folder} depends on {used}");
            }
        }
    }
}

#[test]
fn optional_parts_are_compiled_only_on_request() {
    for (package, unwanted) in [
        ("k2mpi-abi", &["k2mpi-bus", "k2mpi-k2h"][..]),
        ("k2mpi", &["clap", "k2mpi-topology", "k2mpi-model", "k2mpi-qemu"]),
        ("k2mpi --features sim", &["clap", "k2mpi-qemu"]),
    ] {
        let tree =
            cargo(&format!("tree -e no-dev --prefix none --no-default-features -p {package}"));
        let compiled = BTreeSet::from_iter(tree.lines().flat_map(|line| line.split(' ').next()));
        assert!(compiled.contains("k2mpi-core"));
        unwanted.iter().for_each(|it| assert!(!compiled.contains(it), "{package} compiles {it}"));
    }
}
