//! What a node's Linux kernel does to the hardware by itself.

use zerocopy::FromZeros;

use crate::Generation;
use crate::machine::Machine;
use crate::srio::DeviceTreeNode;

/// What the nodes run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kernel {
    /// Nothing, as under firmware: every block starts powered down.
    #[default]
    None,
    /// The generation's Linux with TI's device tree. Its SRIO driver, if it has one, starts only
    /// port 0, with four lanes at 5 Gbaud.
    Stock,
    /// The same with a device tree that suits the cables, so that the driver starts all their ports.
    Configured {
        /// The lanes of each SRIO port: 1, 2 or 4.
        lanes: u8,
        /// Their rate.
        megabaud: u16,
    },
}

/// A node's kernel.
#[derive(FromZeros)]
#[repr(C)]
pub struct Linux {
    pub is_running: bool,
    pub rapidio: DeviceTreeNode,
}

impl Machine<'_> {
    /// Boots a node whose links have been connected.
    pub fn boot(&mut self, node: usize, kernel: Kernel) {
        let this = &mut self.nodes[node];
        let rapidio = match kernel {
            Kernel::None => return,
            _ if self.arenas.generation == Generation::Mainline => DeviceTreeNode::new_zeroed(),
            Kernel::Stock => DeviceTreeNode::STOCK,
            Kernel::Configured { lanes, megabaud } => {
                DeviceTreeNode::for_cables(this.srio_links, lanes, megabaud)
            }
        };
        this.linux = Linux { is_running: true, rapidio };
        self.probe_keystone_rio(node);
    }

    /// The garbage that a failed load leaves in its registers when the kernel ignores the abort.
    pub fn fill_with_junk(&mut self, bytes: &mut [u8]) {
        match self.events.random(4) {
            0 => bytes.fill(0),
            1 => bytes.fill(0xFF),
            _ => bytes.fill_with(|| self.events.random(256) as u8),
        }
    }
}
