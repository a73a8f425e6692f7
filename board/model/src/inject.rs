//! Hardware faults that a test can inject. Unlike a [`Fault`](crate::Fault), none is caused by
//! software.

use zerocopy::FromZeros;

use crate::flow::Flow;
use crate::link::NodePort;
use crate::machine::Machine;
use crate::{Device, Error, LinkKind};

/// A hardware fault in one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InjectedFault {
    /// Errors stop an SRIO port's output, and its partner's input. Packets are lost until software
    /// recovers it, although it still shows `PORT_OK`.
    StoppedPort(u8),
    /// A Hyperlink port corrects a single bit error.
    CorrectedEcc(u8),
    /// A Hyperlink port has a double bit error, and receives nothing until it is reset.
    UncorrectableEcc(u8),
    /// A Hyperlink port's receivers work, but never show that they have adapted to the signal.
    UnadaptedReceivers(u8),
    /// The next EDMA request moves nothing, records a bus error, and completes.
    EdmaBusError,
    /// The next LSU command sends nothing, and times out.
    LsuTimeout,
    /// Every block loses power, and all that it held. Memory keeps its contents, and a kernel starts
    /// its drivers again at once. A dead node lives again.
    Reboot,
}

impl Machine<'_> {
    pub fn inject(&mut self, node: usize, fault: InjectedFault) -> Result<(), Error> {
        use InjectedFault::*;
        let device = self.name(Device::Node(node)).to_string();
        let exists = |kind, port: u8, count| match port < count {
            true => Ok(usize::from(port)),
            false => Err(Error::Port { device, kind, port }),
        };
        match fault {
            StoppedPort(port) => self.stop_port(node, exists(LinkKind::Srio, port, 4)?),
            CorrectedEcc(port) => {
                self.nodes[node].hyperlink[exists(LinkKind::Hyperlink, port, 2)?].correct_error();
            }
            UncorrectableEcc(port) => {
                let at = NodePort { node, port: exists(LinkKind::Hyperlink, port, 2)? };
                self.stop_receiver(at, self.live_hyperlink(at).map(|side| self.far_end(side)));
            }
            UnadaptedReceivers(port) => {
                self.nodes[node].serdes[exists(LinkKind::Hyperlink, port, 2)?].never_adapts = true;
            }
            EdmaBusError => self.nodes[node].edma.fails_next = true,
            LsuTimeout => self.nodes[node].srio.fails_next = true,
            Reboot if self.is_dead(Device::Node(node)) => self.revive(Device::Node(node)),
            Reboot => self.reboot(node),
        }
        Ok(())
    }

    pub fn reboot(&mut self, node: usize) {
        let this = &mut self.nodes[node];
        this.psc.zero();
        this.serdes.zero();
        this.edma.zero();
        this.hyperlink.zero();
        this.srio.reset();
        this.flows.iter_mut().for_each(Flow::clear);
        this.dsps.lose_power();
        self.l2.lose_power(node);
        self.arenas.cache(node).overrides.lose_power();
        self.record_node_table(node);
        self.follow_dsp_resets(node);
        self.retrain_node(node);
        self.probe_keystone_rio(node);
    }
}
