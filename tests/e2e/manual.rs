//! The manual, against the tree that it describes.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use k2mpi_tests::{Sandbox, repository};

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|it| it.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| repository().join(name))).collect()
}

fn anchors(text: &str) -> Vec<String> {
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", page.display());
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            assert!(anchor.is_empty() || has_anchor(), "{} links to {link}", page.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    for page in pages().iter().filter_map(|page| page.strip_prefix(repository()).ok()) {
        let name = page.to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("({name})")), "{name}");
    }
}

/// Creates the files that the pages assume: the checkout, and the reader's own programs.
const READERS_FOLDER: &str = r#"
    ln -s "$REPOSITORY"/{examples,tests} .
    mpicc examples/hello.c -o app
    for name in program master worker; do cp app $name; done
    echo 'use mpi; call MPI_Init(i); call MPI_Finalize(i); end' >app.f90
    echo 'localhost slots=16' >hosts
"#;

#[test]
fn the_commands_of_each_page_run() {
    let mut pages_run = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let script: String = blocks.collect();
        if !script.is_empty() {
            let sandbox = Sandbox::new();
            sandbox.run(READERS_FOLDER).succeeds();
            let command = sandbox.command(format!("set -e\n{script}"));
            command.deadline(Duration::from_secs(120)).run().succeeds();
            pages_run += 1;
        }
    }
    assert!(pages_run >= 10, "only {pages_run} pages have commands");
}
