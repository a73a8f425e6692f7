//! What a rank's kernels and queued messages are doing, in the words of the hang report.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::any::Any;

use k2mpi_core::Mpi;
use k2mpi_core::pml::Engine;

use crate::launch::Launch;
use crate::layout::{FOR_CORES, FOR_MESSAGE};
use crate::queued::Queued;
use crate::{Action, DspContext};

impl DspContext {
    /// A line for each kernel and each message that has yet to start, oldest first. The rank is the
    /// subject of each. This opens no context.
    pub fn report(mpi: Mpi) -> Vec<String> {
        let lines = |this: &Self| {
            let kernels = this.launches.iter().flat_map(|it| this.describe(it));
            let others = this.extension.iter().flat_map(|it| it.0.report());
            kernels.chain(this.messages.iter().filter_map(describe)).chain(others).collect()
        };
        let look = |engine: &mut Engine| {
            engine.with_device(|device, _| {
                Ok(device.as_deref().and_then(|it| (it as &dyn Any).downcast_ref()).map(lines))
            })
        };
        mpi.with_engine(look).ok().flatten().unwrap_or_default()
    }

    fn describe(&self, launch: &Launch) -> Vec<String> {
        let (kernel, cores) = (&launch.kernel, &self.cores[launch.cores.clone()]);
        if !launch.has_begun {
            let cores = core_list(&Vec::from_iter(cores.iter().map(|it| it.number)));
            let cause = behind(launch.dependencies.pending().len());
            return [format!("has queued the kernel {kernel} for {cores}, {cause}")].into();
        }
        let running = cores.iter().filter_map(|core| {
            let run = core.run.as_ref().filter(|it| it.is_running)?;
            Some((core.number, run.waits_for(core.channel.as_ref()?, self.chip.bus())))
        });
        let running = Vec::from_iter(running);
        let line = |(waits_for, state)| {
            let cores = running.iter().filter(|it| it.1 == waits_for).map(|it| it.0);
            let cores = Some(Vec::from_iter(cores)).filter(|it| !it.is_empty())?;
            Some(format!("runs the kernel {kernel} on {}{state}", core_list(&cores)))
        };
        [
            (0, ""),
            (FOR_MESSAGE, ", where it waits for a message"),
            (FOR_CORES, ", where it waits in a barrier"),
        ]
        .into_iter()
        .filter_map(line)
        .collect()
    }
}

fn describe(message: &Queued) -> Option<String> {
    let (what, tag) = match message.action {
        _ if message.started.is_some() => return None,
        Action::Send(_, (_, tag)) => ("send", tag),
        Action::Receive(_, (_, tag)) => ("receive", tag),
        Action::Join => return None,
    };
    let tag = if tag < 0 { "any tag".into() } else { format!("tag {tag}") };
    Some(format!("has queued a {what}, {tag}, {}", behind(message.dependencies.pending().len())))
}

fn behind(requests: usize) -> String {
    match requests {
        0 => "behind an earlier kernel".into(),
        1 => "behind 1 request".into(),
        _ => format!("behind {requests} requests"),
    }
}

/// `DSP 2`, or `DSPs 0,1,5`.
fn core_list(cores: &[u8]) -> String {
    let numbers = Vec::from_iter(cores.iter().map(|it| format!("{it}")));
    format!("DSP{} {}", if cores.len() == 1 { "" } else { "s" }, numbers.join(","))
}
