//! `--profile-timeline`: every call, in the Trace Event format that Perfetto reads. Calls are
//! written as their batches arrive.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use k2mpi_runtime::control::{ProfileBatch, Span};
use serde_json::json;

use super::OutputFile;

pub struct Timeline {
    file: OutputFile,
    /// When the job started, since 1970.
    start: Duration,
}

impl Timeline {
    pub fn new(mut file: OutputFile, hosts: &[&str]) -> Result<Self> {
        let names = hosts.iter().enumerate().map(|(rank, host)| {
            let name = format!("rank {rank} on {host}");
            json!({"ph": "M", "name": "process_name", "pid": process(rank as u32), "args": {"name": name}})
        });
        let names: Vec<_> = names.map(|event| event.to_string()).collect();
        file.write(|file| write!(file, "{{\"traceEvents\": [\n{}", names.join(",\n")))?;
        Ok(Self { file, start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() })
    }

    pub fn add(&mut self, rank: u32, batch: &ProfileBatch) -> Result<()> {
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        self.file.write(|file| {
            for &Span { routine, thread, times: [called, returned], bytes } in &batch.spans {
                let name = batch.routines.get(routine).map_or("", |it| &it.name);
                let (pid, at) = (process(rank), called.saturating_sub(self.start));
                let (at, took) = (micros(at), micros(returned.saturating_sub(called)));
                let tid = pid + thread * THREAD_STEP;
                write!(file, ",\n{{\"ph\":\"X\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":{tid}")?;
                write!(file, ",\"ts\":{at:.3},\"dur\":{took:.3}")?;
                bytes.map_or(Ok(()), |bytes| write!(file, ",\"args\":{{\"bytes\":{bytes}}}"))?;
                write!(file, "}}")?;
            }
            Ok(())
        })
    }

    pub fn finish(mut self) -> Result<()> {
        self.file.write(|file| writeln!(file, "\n]}}"))
    }
}

/// Spaces the thread IDs out, since Perfetto needs them to be unique even across processes.
const THREAD_STEP: u32 = 100_000;

/// The process ID of `rank` in the trace. Perfetto takes process 0 for the kernel's idle task.
fn process(rank: u32) -> u32 {
    rank + 1
}
