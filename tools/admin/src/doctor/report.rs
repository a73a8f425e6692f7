//! The JSON file that `--report` writes.

use serde::Serialize;
use serde_json::{Value, json};

use super::facts::Facts;
use super::finding::Finding;

const FORMAT: u32 = 1;

/// The findings on one host, or on one route between two hosts.
#[derive(Serialize)]
pub struct Section {
    pub name: String,
    pub findings: Vec<Finding>,
    #[serde(flatten)]
    pub facts: Facts,
}

pub fn contents(hosts: &[Section], paths: &[Section], is_virtual: bool) -> Value {
    json!({
        "format": FORMAT,
        "k2mpi": env!("CARGO_PKG_VERSION"),
        "virtual": is_virtual,
        "hosts": hosts,
        "paths": paths,
    })
}
