//! The tests cannot build the Docker image or the Yocto layer, so they check them against the tree.

use std::fs;

use k2mpi_tests::{Sandbox, repository, tree};

fn read(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
}

/// The word after each `start` in `text`.
fn words_after<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let words = text.split(start).skip(1).filter_map(|rest| rest.split_whitespace().next());
    let words = Vec::from_iter(words);
    assert!(!words.is_empty(), "there is no {start:?}");
    words
}

#[test]
fn a_tree_whose_links_were_copied_as_files_runs_a_job() {
    let copy = format!("cp -aL '{}' copy", tree().display());
    let job = "copy/bin/mpirun -np 1 sh -c 'readlink /proc/$PPID/exe'";
    Sandbox::new().run(format!("{copy} && {job}")).succeeds().prints("copy/bin/k2mpi\n");
}

#[test]
fn crosss_image_has_the_linker_that_the_tests_use() {
    let (image, script) = (read("scripts/cross/Dockerfile"), read("scripts/lib/arm.sh"));
    assert_eq!(words_after(&image, "ziglang=="), words_after(&script, "ziglang=="));
    let linker = read(&format!("scripts/cross/{}", words_after(&image, "COPY ")[0]));
    assert_eq!(words_after(&linker, "-target "), ["arm-linux-gnueabihf.2.19"]);
}

#[test]
fn the_yocto_recipe_is_of_this_version_and_names_files_that_there_are() {
    let folder = "packaging/meta-k2mpi/recipes-connectivity/k2mpi";
    let recipe = read(&format!("{folder}/k2mpi_{}.bb", env!("CARGO_PKG_VERSION")));
    for file in words_after(&recipe, "$from/") {
        assert!(tree().join("share/k2mpi/system").join(file).exists(), "{file}");
    }
    for licence in words_after(&recipe, "file://share/doc/k2mpi/") {
        let (file, sum) = licence.split_once(";md5=").unwrap();
        Sandbox::new().run(format!(r#"md5sum "$REPOSITORY/{file}""#)).succeeds().prints(sum);
    }
}
