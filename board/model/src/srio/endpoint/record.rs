//! The record of what an endpoint is sent: a text file with a line for each request.
//!
//! Requests land in whichever process runs the model at the time, so each line is appended by the
//! file's name, under the machine's lock.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use zerocopy::FromZeros;

use crate::text::Text;
use crate::{Cluster, Device, Error};

const HEADER: &str = "k2mpi-endpoint-record 1\n";

#[derive(FromZeros)]
#[repr(C)]
pub struct Recorder {
    /// Empty if nothing is recorded.
    path: Text<4096>,
    /// The process that asked. In a kept cluster, the record ends with it.
    process: u32,
    /// Why a line is missing, if one is.
    failure: Text<256>,
}

impl Recorder {
    pub fn add(&mut self, line: fmt::Arguments<'_>) {
        if self.path.is_empty() || !Path::new(&format!("/proc/{}", self.process)).exists() {
            return;
        }
        let file = File::options().append(true).open(self.path.to_string());
        if let Err(cause) = file.and_then(|mut it| it.write_all(format!("{line}\n").as_bytes())) {
            self.failure.set(&cause.to_string());
        }
    }
}

pub fn hex(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")))
}

impl Cluster {
    /// Replaces the file at `path` by a record of what the named endpoint is sent from now on.
    pub fn start_record(&self, endpoint: &str, path: &Path) -> Result<(), Error> {
        let failed = |cause| Error::Record { path: path.to_owned(), cause };
        self.with_recorder(endpoint, |recorder| {
            let absolute = std::path::absolute(path).map_err(failed)?;
            let name = absolute.to_str().ok_or_else(|| io::Error::other("the name is not UTF-8"));
            let name = name.map_err(failed)?;
            std::fs::write(name, HEADER).map_err(failed)?;
            recorder.path.set(name);
            recorder.failure.set("");
            recorder.process = std::process::id();
            Ok(())
        })
    }

    /// Ends that record. It fails if a line could not be written.
    pub fn end_record(&self, endpoint: &str) -> Result<(), Error> {
        self.settle();
        self.with_recorder(endpoint, |recorder| {
            let path = recorder.path.to_string().into();
            recorder.path.set("");
            if recorder.failure.is_empty() {
                return Ok(());
            }
            Err(Error::Record { path, cause: io::Error::other(recorder.failure.to_string()) })
        })
    }

    fn with_recorder(
        &self,
        endpoint: &str,
        work: impl FnOnce(&mut Recorder) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.operate(|machine| match machine.find_device(endpoint) {
            Ok(Device::Endpoint(at)) => work(&mut machine.endpoints[at].recorder),
            _ => Err(Error::NoEndpoint(endpoint.to_owned())),
        })
    }
}
