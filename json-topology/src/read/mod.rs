//! Reading files as people write them, and saying all that is wrong with one in a single run.
//!
//! A topology passes through [`source`] (bytes to text), [`syntax`] (text to a tree),
//! [`declared`] (the tree to what each device says of itself) and [`resolve`] (matching up the
//! ends of links). Each stage notes problems in the source and goes on with what it has.

mod declared;
mod hosts;
mod resolve;
mod sim_report;
mod source;
mod syntax;
mod values;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub(crate) use hosts::read as hosts;
pub(crate) use sim_report::read as sim_report;
use source::SourceFile;

use crate::{Error, Topology, limits};

/// A file's bytes, or just enough of them to show that it is too long.
pub(crate) fn file(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::Unreadable { path: path.display().to_string(), cause })?;
    Ok(bytes)
}

pub(crate) fn topology(origin: &str, bytes: &[u8]) -> Result<Topology, Error> {
    let source = SourceFile::decode(origin, bytes)?;
    let topology = syntax::prepare(&source).and_then(|text| {
        let tree = syntax::parse(&source, &text)?;
        Some(resolve::resolve(&source, declared::read(&source, &tree)?))
    });
    match topology {
        Some(topology) if source.is_clean() => Ok(topology),
        _ => Err(source.into_error()),
    }
}
