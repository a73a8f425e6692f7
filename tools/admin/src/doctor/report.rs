//! `--report`: all that was found, in one file.

use serde::Serialize;
use serde_json::{Value, json};

use super::facts::Facts;
use super::finding::Finding;

const FORMAT: u32 = 1;

/// A host, or a way between two.
#[derive(Serialize)]
pub struct Subject {
    pub name: String,
    pub findings: Vec<Finding>,
    #[serde(flatten)]
    pub facts: Facts,
}

pub fn contents(hosts: &[Subject], paths: &[Subject], is_virtual: bool) -> Value {
    json!({
        "format": FORMAT,
        "k2mpi": env!("CARGO_PKG_VERSION"),
        "virtual": is_virtual,
        "hosts": hosts,
        "paths": paths,
    })
}
