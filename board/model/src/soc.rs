//! A virtual K2H as its own software sees it.

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};

use crate::Cluster;
use crate::bits::Access;
use crate::fault::{Checked, Violation};
use crate::hyperlink::{Master, Window};
use crate::machine::Machine;

/// One node of a [`Cluster`]. Clones are the same node.
#[derive(Clone)]
pub struct Soc {
    cluster: Cluster,
    node: usize,
    arena: DmaMemory,
}

impl Soc {
    pub(crate) fn new(cluster: Cluster, node: usize, arena: DmaMemory) -> Self {
        Self { cluster, node, arena }
    }

    /// The SRAM that its cores share.
    pub fn msmc(&self) -> DmaMemory {
        self.cluster.arenas().msmc_of(self.node)
    }

    /// Makes an access through a window. One that faults fails as a bus error would.
    fn through_window(
        &self,
        address: BusAddress,
        len: usize,
        access: impl FnOnce(&mut Machine<'_>, Window) -> Checked<Result<(), BusError>>,
    ) -> Result<(), BusError> {
        self.cluster.operate(|machine| {
            Window::holding(address.0, len)
                .ok_or_else(|| {
                    Violation(format!("{len} bytes at {address} lie in no Hyperlink window"))
                })
                .and_then(|window| access(machine, window))
                .unwrap_or_else(|violation| {
                    machine.raise(self.node, violation);
                    Err(BusError(address))
                })
        })
    }
}

impl Bus for Soc {
    fn read(&self, register: BusAddress) -> u32 {
        self.cluster.operate(|machine| machine.access(self.node, register, Access::Read))
    }

    fn write(&self, register: BusAddress, value: u32) {
        self.cluster.operate(|machine| machine.access(self.node, register, Access::Write(value)));
    }

    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        self.through_window(to, bytes.len(), |machine, window| {
            let fill =
                |done, burst: &mut [u8]| burst.copy_from_slice(&bytes[done..][..burst.len()]);
            machine.write_window(self.node, Master::Cpu, window, bytes.len(), fill)
        })
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        self.through_window(from, bytes.len(), |machine, window| {
            machine.read_window(self.node, Master::Cpu, window, bytes)
        })
    }

    fn arena(&self) -> DmaMemory {
        self.arena
    }

    #[inline]
    fn barrier(&self) {
        fence(Ordering::SeqCst);
        self.cluster.run_due();
    }

    #[inline]
    fn clean(&self, _: DmaMemory) {
        fence(Ordering::Release);
    }

    #[inline]
    fn invalidate(&self, _: DmaMemory) {
        self.cluster.run_due();
        fence(Ordering::Acquire);
    }

    fn is_coherent(&self) -> bool {
        true
    }

    fn now(&self) -> Duration {
        self.cluster.run_due();
        self.cluster.now()
    }

    fn delay(&self, time: Duration) {
        self.cluster.wait(time);
    }
}
