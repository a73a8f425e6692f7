//! The snoop test for EDMA. It copies dirty lines onto lines that are dirty or cached, and the CPU
//! must see every one with no cache maintenance.

use core::time::Duration;

use k2mpi_bus::{Bus, Delay, Trusted, block_on, wait_until};
use k2mpi_edma::Transfer;

use super::{Coherence, LINE_BYTES, lines};
use crate::{Resources, Status, map};

/// Far longer than the transfer takes.
const LIMIT: Duration = Duration::from_millis(1);

/// Runs the test on the first channel of `lease`. `None` if there is no channel, or it hangs.
///
/// This blocks, so that lines have no time to be evicted, which would look like snooping.
///
/// # Safety
/// Nobody may be using that channel, and `lease` must come from [`Resources::of`].
pub unsafe fn test_snooping(bus: &impl Bus, lease: &Resources) -> Option<Coherence> {
    // SAFETY: the caller's promise.
    let (edma, channel) = (unsafe { map::edma(bus, lease.queue) }, lease.edma_channels().next()?);
    let [source, target] = Status::new(bus).edma_test_lines();
    edma.claim(&channel);
    for line in lines(source) {
        source.store(bus, line, 0);
        target.store(bus, line, 0);
        source.store_unmaintained(line, 1);
        match line / LINE_BYTES % 2 {
            0 => target.store_unmaintained(line, 2),
            _ => _ = target.load_unmaintained(line),
        }
    }
    let list = [Transfer::contiguous(source.bus(), target.bus(), source.size() as u16)];
    // SAFETY: the status area reserves these lines for this test.
    edma.start(&channel, unsafe { Trusted::new(&list) }).ok()?;
    block_on(Delay(bus), async {
        wait_until(bus, "EDMA", LIMIT, || edma.take_completion(&channel)).await.ok()?;
        let has_arrived = || lines(target).all(|line| target.load_unmaintained(line) == 1);
        Some(Coherence::snooped_if(wait_until(bus, "EDMA", LIMIT, has_arrived).await.is_ok()))
    })
}
