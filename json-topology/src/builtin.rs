//! The topologies that can be named in place of a file.

macro_rules! builtins {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../topologies/", $name, ".json")))),*]
    };
}

/// Each one's name and text, smallest first.
pub(crate) const BUILTINS: [(&str, &str); 9] = builtins![
    "evm-pair",
    "triangle",
    "cartridge",
    "mesh-4",
    "star-8",
    "moonshot-12",
    "ti-format-16",
    "torus-16",
    "moonshot-180"
];
