//! The processors that `mpirun` expects a host to have, since it maps ranks before any agent runs.

use super::{Cpus, Processors, Unit};

/// Sockets of equal size. Each core has one hardware thread and its own L1 cache.
pub struct Uniform {
    cpus: Cpus,
    cores_per_socket: usize,
}

impl Uniform {
    pub fn new(sockets: u32, cores_per_socket: u32) -> Self {
        let cores_per_socket = cores_per_socket as usize;
        Self { cpus: (0..sockets as usize * cores_per_socket).collect(), cores_per_socket }
    }
}

impl Processors for Uniform {
    fn allowed(&self) -> &Cpus {
        &self.cpus
    }

    fn siblings(&self, cpu: usize, unit: Unit) -> Option<Cpus> {
        let first = cpu - cpu % self.cores_per_socket;
        let spans_socket =
            matches!(unit, Unit::L2Cache | Unit::L3Cache | Unit::Numa | Unit::Socket);
        spans_socket.then(|| (first..first + self.cores_per_socket).collect())
    }
}
