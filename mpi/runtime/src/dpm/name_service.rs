//! The name service behind `MPI_Publish_name`: a file for each name, in a folder that only its
//! owner can enter.
//!
//! A name counts while its publisher holds a lock on the file. The kernel drops the lock however
//! the publisher ends, so the names of a job that crashed are not found, and can be published
//! again.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::control::{Query, RpcResult};
use k2mpi_params::Params;

/// A file's first line. The port follows.
const FORMAT: &str = "k2mpi name 1\n";

/// The folder, and the names that this process holds in it.
pub struct NameService {
    folder: PathBuf,
    held: HashMap<PathBuf, (File, String)>,
}

impl NameService {
    /// Uses the folder `dpm_name_directory`, which is created on the first query.
    pub fn new(params: &Params) -> Self {
        Self { folder: params.dpm_name_directory.clone(), held: HashMap::new() }
    }

    /// Performs `query`. A look-up returns the port, and the others an empty string.
    pub fn answer(&mut self, service: &[u8], query: Query) -> RpcResult {
        let path = self.folder.join(hex::encode(&Sha256::digest(service)[..16]));
        let answer = self.lock_folder().and_then(|_lock| match query {
            Query::Publish(port) => self.publish(path, port),
            Query::Unpublish(port) => self.unpublish(path, &port),
            Query::LookUp => look_up(path)?.ok_or_else(|| io::Error::other("it is not published")),
        });
        answer.map_err(|error| match error.kind() {
            ErrorKind::Other => error.to_string(),
            _ => format!("cannot use {} (dpm_name_directory): {error}", self.folder.display()),
        })
    }

    /// Keeps other processes out of the folder, until the file is dropped.
    fn lock_folder(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let file = File::create(self.folder.join("turn"))?;
        file.lock().map(|()| file)
    }

    fn publish(&mut self, path: PathBuf, port: String) -> io::Result<String> {
        if look_up(path.clone())?.is_some() {
            return Err(io::Error::other("it is published already"));
        }
        // Only the owner may read it, even in a folder that others can enter.
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(format!("{FORMAT}{port}").as_bytes())?;
        file.as_file().lock()?;
        self.held.insert(path.clone(), (file.persist(path)?, port));
        Ok(String::new())
    }

    fn unpublish(&mut self, path: PathBuf, port: &str) -> io::Result<String> {
        if self.held.get(&path).is_none_or(|(_, published)| published != port) {
            return Err(io::Error::other("this job has not published it with that port"));
        }
        fs::remove_file(&path)?;
        self.held.remove(&path);
        Ok(String::new())
    }

    /// Unpublishes every name that this process holds.
    pub fn clear(&mut self) {
        let _lock = (!self.held.is_empty()).then(|| self.lock_folder());
        for (path, _lock) in self.held.drain() {
            // If this fails, the file stays but is unlocked, and so does not count.
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for NameService {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Reads a published port. Removes the file if its publisher has gone.
fn look_up(path: PathBuf) -> io::Result<Option<String>> {
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => fs::remove_file(path).map(|()| None),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => match io::read_to_string(file)?.strip_prefix(FORMAT) {
            Some(port) => Ok(Some(port.to_owned())),
            None => Err(io::Error::other("another version of k2mpi has published it")),
        },
    }
}
