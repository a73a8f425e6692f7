//! `--profile-timeline`: every call and kernel, in the Trace Event format that Perfetto reads. Calls are
//! written as their batches arrive.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use k2mpi_core::{ANY_SOURCE, ANY_TAG, PROC_NULL, ROOT};
use k2mpi_runtime::control::{KernelRuns, KernelSpan, ProfileBatch, Span};
use serde_json::{Map, Value, json};

use super::OutputFile;

pub struct Timeline {
    file: OutputFile,
    /// When the job started, since 1970.
    start: Duration,
    /// The thread IDs of the DSP cores that have been given their names.
    cores: BTreeSet<u32>,
}

impl Timeline {
    pub fn new(mut file: OutputFile, hosts: &[&str]) -> Result<Self> {
        let names = hosts.iter().enumerate().map(|(rank, host)| {
            let name = format!("rank {rank} on {host}");
            json!({"ph": "M", "name": "process_name", "pid": process(rank as u32), "args": {"name": name}})
        });
        let names: Vec<_> = names.map(|event| event.to_string()).collect();
        file.write(|file| write!(file, "{{\"traceEvents\": [\n{}", names.join(",\n")))?;
        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self { file, start, cores: BTreeSet::new() })
    }

    pub fn add(&mut self, rank: u32, batch: &ProfileBatch) -> Result<()> {
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        self.file.write(|file| {
            for span in &batch.spans {
                let Span { routine, thread, times: [called, returned], .. } = *span;
                let name = batch.routines.get(routine).map_or("", |it| &it.name);
                let (pid, at) = (process(rank), called.saturating_sub(self.start));
                let (at, took) = (micros(at), micros(returned.saturating_sub(called)));
                let tid = pid + thread * THREAD_STEP;
                write!(file, ",\n{{\"ph\":\"X\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":{tid}")?;
                write!(file, ",\"ts\":{at:.3},\"dur\":{took:.3}")?;
                let arguments = arguments(span, batch);
                if !arguments.is_empty() {
                    write!(file, ",\"args\":{}", Value::Object(arguments))?;
                }
                write!(file, "}}")?;
            }
            for &KernelSpan { kernel, cycles, times: [began, ended] } in &batch.kernel_spans {
                let Some(KernelRuns { core, totals, .. }) = batch.kernels.get(kernel) else { continue };
                let pid = process(rank);
                let tid = pid + (FIRST_DSP_THREAD + u32::from(*core)) * THREAD_STEP;
                if self.cores.insert(tid) {
                    let args = json!({"name": format!("DSP {core}")});
                    let name = json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args});
                    write!(file, ",\n{name}")?;
                }
                let [at, took] = [began.saturating_sub(self.start), ended.saturating_sub(began)];
                let run = json!({
                    "ph": "X", "cat": "kernel", "name": totals.name, "pid": pid, "tid": tid,
                    "ts": micros(at), "dur": micros(took), "args": {"core": core, "cycles": cycles},
                });
                write!(file, ",\n{run}")?;
            }
            Ok(())
        })
    }

    pub fn finish(mut self) -> Result<()> {
        self.file.write(|file| writeln!(file, "\n]}}"))
    }
}

/// What the trace shows of a call's arguments.
fn arguments(span: &Span, batch: &ProfileBatch) -> Map<String, Value> {
    let rank = |rank| match rank {
        ANY_SOURCE => json!("MPI_ANY_SOURCE"),
        PROC_NULL => json!("MPI_PROC_NULL"),
        ROOT => json!("MPI_ROOT"),
        _ => json!(rank),
    };
    let tag = |tag| if tag == ANY_TAG { json!("MPI_ANY_TAG") } else { json!(tag) };
    let numbers = [
        ("bytes", span.bytes.map(Value::from)),
        ("peer", span.peers[0].map(rank)),
        ("tag", span.tags[0].map(tag)),
        ("source", span.peers[1].map(rank)),
        ("recvtag", span.tags[1].map(tag)),
        ("root", span.root.map(rank)),
    ];
    let numbers = numbers.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    let object = span.object.and_then(|index| batch.objects.get(index));
    numbers.chain(object.map(|(kind, name)| (kind.clone(), json!(name)))).collect()
}

/// Spaces the thread IDs out, since Perfetto needs them to be unique even across processes.
const THREAD_STEP: u32 = 100_000;

/// A rank's DSP cores are shown as threads of its process, numbered after any real ones.
const FIRST_DSP_THREAD: u32 = 20_000;

/// The process ID of `rank` in the trace. Perfetto takes process 0 for the kernel's idle task.
fn process(rank: u32) -> u32 {
    rank + 1
}
