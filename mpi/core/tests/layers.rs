//! Holds the crate's imports to the layers that `src/lib.rs` describes.

use std::fs;
use std::path::{Path, PathBuf};

/// The crate's top-level modules, lowest layer first. Each may import its own layer and those below.
const LAYERS: [&str; 8] = [
    "config costs group idle lock pending profile runtime status sync topology tuning",
    "pml",
    "comm",
    "coll",
    "construct init",
    "dpm",
    "osc",
    "safe",
];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.split(' ').any(|it| it == module))
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|it| sources(&it.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// A file's text, less its comments, which may link to any layer.
fn code(path: &Path) -> String {
    fs::read_to_string(path).unwrap().lines().flat_map(|line| line.split("//").next()).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// The first segment of the path that `text` starts with, or of each path in a `{..}` list.
fn first_segments(text: &str) -> Vec<&str> {
    let (mut depth, mut starts) = (0, vec![0]);
    for (at, byte) in text.bytes().enumerate() {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        match (depth, byte) {
            (0, _) => break,
            (1, b',') if !text[at + 1..].trim_start().starts_with('}') => starts.push(at),
            _ => {}
        }
    }
    starts.into_iter().flat_map(|at| words(&text[at..]).next()).collect()
}

#[test]
fn no_import_points_to_a_higher_layer() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code(&src.join("lib.rs"));
    // A name at the crate's root belongs to the module that it is re-exported from.
    let home = |name: &str| {
        let mut exports = root.split("use ").skip(1).flat_map(|it| it.split(';').next());
        let export = exports.find(|it| words(it).any(|word| word == name));
        layer_of(name).or_else(|| layer_of(words(export?).next()?))
    };
    assert_eq!((home("Comm"), home("window")), (layer_of("comm"), layer_of("osc")));

    let mut upward = Vec::new();
    for path in sources(&src).iter().filter(|it| !it.ends_with("src/lib.rs")) {
        let file = path.strip_prefix(&src).unwrap().to_str().unwrap();
        let modules: Vec<_> = words(file).filter(|it| !["mod", "rs"].contains(it)).collect();
        let own = layer_of(modules[0]).unwrap_or_else(|| panic!("{file} is in no layer"));
        let code = code(path).replace(&"super::".repeat(modules.len()), "crate::");
        let names = code.split("crate::").skip(1).flat_map(first_segments);
        upward.extend(names.filter(|it| home(it) > Some(own)).map(|it| format!("{file}: {it}")));
    }
    assert!(upward.is_empty(), "these imports point up: {upward:#?}");
}
