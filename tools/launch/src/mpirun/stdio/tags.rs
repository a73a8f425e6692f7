//! The text that `--tag-output` and `--timestamp-output` put before each line, in Open MPI's form.

use std::mem::MaybeUninit;
use std::ptr;

use nix::libc;

use crate::mpirun::options::IoOptions;
use crate::tree::Stream;

#[derive(Clone, Copy)]
pub struct Tags {
    /// The job's number, if a tag names the job and the rank.
    job: Option<u32>,
    has_time: bool,
}

impl Tags {
    /// `None` if lines are not to be tagged.
    pub fn new(options: &IoOptions) -> Option<Self> {
        let job = options.tag_output.then_some(options.job_number);
        let has_time = options.timestamp_output;
        (job.is_some() || has_time).then_some(Self { job, has_time })
    }

    /// The tag of a line that arrives now.
    pub fn text(self, rank: u32, stream: Stream) -> String {
        let time = self.has_time.then(local_time).unwrap_or_default();
        let place = self.job.map(|job| format!("[{job},{rank}]")).unwrap_or_default();
        format!("{time}{place}<{}>:", name_of(stream))
    }
}

pub fn name_of(stream: Stream) -> &'static str {
    if stream == Stream::Stdout { "stdout" } else { "stderr" }
}

/// The time as `ctime` gives it.
fn local_time() -> String {
    let (mut fields, mut text) = (MaybeUninit::zeroed(), [0u8; 64]);
    // SAFETY: `fields` is valid even if left as zeros, and `strftime` is told the size of `text`.
    let length = unsafe {
        libc::localtime_r(&libc::time(ptr::null_mut()), fields.as_mut_ptr());
        let format = c"%a %b %e %T %Y".as_ptr();
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format, fields.as_ptr())
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}
