//! Accesses through a Hyperlink window: translation on the way out, segments on the way in.

use k2mpi_bus::{BusAddress, BusError};
use zerocopy::FromZeros;

use super::{Hyperlink, RX_SEL_CTL, SERIAL_STOP, TX_SEL_CTL};
use crate::bits::{Access, field};
use crate::fault::{Checked, Context, violation};
use crate::flow::{BURST_BYTES, Request, RequestHeader};
use crate::link::{NodePort, Payload};
use crate::machine::Machine;
use crate::msmc::SystemMaster;
use crate::serdes::Phy;
use crate::{Behaviour, DmaAddress, LinkKind};

/// The base and size of each port's window.
const WINDOWS: [(u32, u32); 2] = [(0x4000_0000, 256 << 20), (0x2800_0000, 128 << 20)];

/// Where port 0's registers start. Port 1's follow them.
const REGISTERS: u32 = 0x2140_0000;

/// The A15's privilege ID, which EDMA transfers that it sets up carry too.
const PRIVILEGE_ID: u32 = 8;

/// How long, in nanoseconds, all of a node's software may take to learn that a link is down.
const GRACE: u64 = 1_000_000_000;

/// The bus master that makes an access. Each master's writes are a flow of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum Master {
    Cpu,
    TransferController(usize),
}

/// The result of an access through a window: a violation, a bus error, or success.
pub type BusResult = Checked<Result<(), BusError>>;

/// A master's access to an address in a port's window.
#[derive(Clone, Copy)]
pub struct Window {
    at: NodePort,
    master: Master,
    address: u32,
}

impl Window {
    /// `None` unless one window holds all `len` bytes at `address`.
    pub fn holding(node: usize, master: Master, address: u32, len: usize) -> Option<Self> {
        let holds = |&(base, size): &(u32, u32)| {
            u64::from(address.wrapping_sub(base)) + len as u64 <= u64::from(size)
        };
        Some(Self { at: NodePort { node, port: WINDOWS.iter().position(holds)? }, master, address })
    }

    fn error(self) -> BusError {
        BusError(BusAddress(self.address))
    }
}

impl Hyperlink {
    /// The address on the wire for a local bus address.
    fn egress(&self, address: u32) -> Checked<u32> {
        let control = self.register(TX_SEL_CTL);
        let kept_bits = 17 + field(control, 3, 0);
        let masked = field(address, kept_bits - 1, 0);
        match field(control, 11, 8) {
            0 => Ok(masked),
            overlay if 16 + overlay < kept_bits => {
                violation!("TX_SEL_CTL lays the privilege ID over address bits")
            }
            overlay => Ok(masked | PRIVILEGE_ID << (16 + overlay)),
        }
    }

    /// The local bus address for `len` bytes at an address on the wire.
    fn ingress(&self, wire: u32, len: usize) -> Checked<u32> {
        let (index, offset) = match field(self.register(RX_SEL_CTL), 3, 0) {
            0 => (0, wire),
            select => (wire >> (16 + select) & 63, field(wire, 15 + select, 0)),
        };
        let segment = self.segments[index as usize];
        let size = match field(segment, 4, 0) {
            ..8 => violation!("RX_SEG_VAL of segment {index} maps nothing"),
            length => 2u64 << length,
        };
        if u64::from(offset) + len as u64 > size {
            violation!("{len} bytes at offset {offset:#X} overrun RX_SEG_VAL of segment {index}");
        }
        Ok((segment & 0xFFFF_0000).wrapping_add(offset))
    }
}

impl Machine<'_> {
    /// Posts a write of `len` bytes. `fill` supplies each burst, given its offset in the whole.
    pub fn write_window(
        &mut self,
        to: Window,
        len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> BusResult {
        let Some(mut request) = self.leave_by_window(to)? else {
            let is_silent =
                to.master == Master::Cpu && self.behaviours.has(Behaviour::SilentWriteErrors);
            return Ok(if is_silent { Ok(()) } else { Err(to.error()) });
        };
        for done in (0..len).step_by(BURST_BYTES) {
            self.post(request, BURST_BYTES.min(len - done), |burst| fill(done, burst));
            request.header.address = request.header.address.wrapping_add(BURST_BYTES as u32);
        }
        Ok(Ok(()))
    }

    /// Reads the peer's memory, behind the same master's earlier writes.
    ///
    /// A load that is refused ends in an asynchronous abort, which Linux may swallow. The CPU's read
    /// then seems to succeed, as does one whose link dies before its last word.
    pub fn read_window(&mut self, from: Window, bytes: &mut [u8]) -> BusResult {
        let result = self.read_remote(from, bytes)?;
        if from.master != Master::Cpu || !self.nodes[from.at.node].linux.is_running {
            return Ok(result);
        }
        let served = match result {
            Ok(()) if self.live_hyperlink(from.at).is_some() => return Ok(result),
            Ok(()) => bytes.len().saturating_sub(4),
            Err(_) if self.events.random(4) == 0 => return Ok(result),
            Err(_) => 0,
        };
        self.fill_with_junk(&mut bytes[served..]);
        Ok(Ok(()))
    }

    fn read_remote(&mut self, from: Window, bytes: &mut [u8]) -> BusResult {
        let Some(request) = self.leave_by_window(from)? else {
            return Ok(Err(from.error()));
        };
        self.flush_before(request);
        let source = self.arrive_by_hyperlink(request, Payload::Read(bytes.len()), None)?;
        Ok(source
            .map(|source| self.arenas.read(SystemMaster::Hyperlink, source, bytes))
            .ok_or(from.error()))
    }

    /// The request that an access becomes, or `None` if the port refuses it with a bus error.
    fn leave_by_window(
        &mut self,
        Window { at, master, address }: Window,
    ) -> Checked<Option<Request>> {
        let mut leave = || {
            self.nodes[at.node].psc.require(Phy::hyperlink(at.port))?;
            if self.hyperlink(at).control(SERIAL_STOP) {
                return Ok(None);
            }
            self.require_usable_link(at)?;
            let header = RequestHeader {
                is_streaming: false,
                address: self.hyperlink(at).egress(address)?,
                kind: LinkKind::Hyperlink,
                port: at.port as u8,
                source: match master {
                    Master::Cpu => 0,
                    Master::TransferController(index) => 1 + index as u8 % 7,
                },
                ..RequestHeader::new_zeroed()
            };
            Ok(Some(Request { node: at.node, header }))
        };
        leave().during(format_args!("Hyperlink {} window at {}", at.port, BusAddress(address)))
    }

    /// An access over a dead link may stall a real master for good. That is a fault, unless the
    /// software cannot have known yet.
    pub(super) fn require_usable_link(&mut self, at: NodePort) -> Checked {
        let Hyperlink { was_up, reported_down, .. } = *self.hyperlink(at);
        if self.observe_link(at) {
            Ok(())
        } else if !self.nodes[at.node].serdes[at.port].is_locked {
            violation!("its SerDes is off")
        } else if !was_up {
            violation!("STS has never shown its link up")
        } else if reported_down != 0 && self.now > reported_down + GRACE {
            violation!("STS has reported its link down")
        } else {
            Ok(())
        }
    }

    /// The peer's memory that a request reaches, or `None` if the link loses the request. If it
    /// writes one `word`, that may go to the peer's Hyperlink registers instead.
    pub fn arrive_by_hyperlink(
        &mut self,
        request: Request,
        payload: Payload,
        word: Option<u32>,
    ) -> Checked<Option<DmaAddress>> {
        let at = NodePort { node: request.node, port: request.header.port.into() };
        let Some(peer) = self.cross_hyperlink(at, payload) else { return Ok(None) };
        let address = self.hyperlink(peer).ingress(request.header.address, payload.len());
        let target = address.and_then(|address| match (address.wrapping_sub(REGISTERS), word) {
            (offset @ ..0x200, Some(word)) if offset.is_multiple_of(4) => {
                let owner = NodePort { node: peer.node, port: offset as usize / 0x100 };
                self.hyperlink_access(owner, offset % 0x100, Access::Write(word)).map(|_| None)
            }
            _ => self.arenas.locate(peer.node, address, payload.len()).map(Some),
        });
        let (port, peer_port, name) = (at.port, peer.port, &self.nodes[peer.node].name);
        let action = format_args!("access through Hyperlink {port} to port {peer_port} of {name}");
        target.during(action)
    }
}
