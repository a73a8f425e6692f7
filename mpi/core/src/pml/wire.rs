//! The wire format: the packet in each BTL fragment. [The PML](super) shows the protocols.
//!
//! Every packet starts with a word that gives its kind. Fields are little-endian, and the same on
//! 32 and 64 bits. Packets name requests by their IDs, so only eager messages and RTSs are matched.

use k2mpi_btl::{DataHeader, MatchHeader, RemoteKey};
use smallvec::SmallVec;
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Envelope, RequestId};

/// A parsed fragment, and the message bytes in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// A whole message behind its match header.
    Eager(Envelope, &'a [u8]),
    Rts(Rts, &'a [u8]),
    /// The next bytes for the receive that a CTS named. With no receive, they continue the eager
    /// bytes of the sender's latest RTS.
    Data(Option<RequestId>, &'a [u8]),
    Control(Control),
}

/// Request to send: the header of any message that is not one [`Packet::Eager`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rts {
    pub envelope: Envelope,
    pub size: u64,
    /// How many of the message's first bytes follow without waiting for a CTS.
    pub eager_bytes: u32,
    /// The send that waits for the CTS. `None` for an eager message in several fragments.
    pub send: Option<RequestId>,
    /// How the sender can put the message by RDMA, given a remote key.
    pub put: Option<PutBy>,
}

/// What does a put, and so which BTL must make the remote key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PutBy {
    /// The BTL that joins the two ranks.
    Route,
    /// The same, but only in pieces, from a bounce buffer.
    Bounce,
    /// The BTL with their node's DMA engine.
    NodeDma,
}

/// A matched rendezvous: the ID of its request at each end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub send: RequestId,
    pub receive: RequestId,
}

/// A packet without message bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Clear to send: the receive has matched. With a remote key, the sender is to put by RDMA.
    Cts(Transfer, Option<RemoteKey>),
    /// FIN: the sender has put the whole message. It arrives after those bytes have landed.
    Fin(Transfer),
    /// FIN_ACK: the receiver has the whole message, so the send is complete.
    FinAck(RequestId),
    /// The sender cannot put after all, and wants another CTS with no remote key.
    PutDeclined(Transfer),
    /// A remote key for the message's next piece, and the most bytes that that may have.
    Piece(Transfer, u32, RemoteKey),
    /// The FIN of the oldest piece, which has this many bytes.
    PieceFin(Transfer, u32),
    /// Returns this much credit to the sender.
    Credit(u32),
    /// Asks the receiver to drop a send's RTS. If that is already matched, the CTS is the answer.
    Cancel(RequestId),
    /// The receiver has dropped it.
    CancelAck(RequestId),
}

mod kind {
    pub const EAGER: u32 = 1;
    pub const RTS: u32 = 2;
    pub const DATA: u32 = 3;
    pub const CTS: u32 = 4;
    pub const CREDIT: u32 = 5;
    pub const CANCEL: u32 = 6;
    pub const CANCEL_ACK: u32 = 7;
    pub const RDMA_RTS: u32 = 8;
    pub const FIN: u32 = 9;
    pub const FIN_ACK: u32 = 10;
    pub const PUT_DECLINED: u32 = 11;
    pub const BOUNCE_RTS: u32 = 12;
    pub const PIECE: u32 = 13;
    pub const PIECE_FIN: u32 = 14;
    pub const NODE_DMA_RTS: u32 = 15;
}

/// The fields of a [`MatchHeader`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MatchFields {
    kind: U32,
    context: U32,
    source: I32,
    tag: I32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RtsHeader {
    start: MatchFields,
    size: U64,
    eager_bytes: U32,
    send: U32,
}

const NO_REQUEST: u32 = u32::MAX;

fn decode_id(word: U32) -> Option<RequestId> {
    (word != NO_REQUEST).then(|| RequestId(word.get()))
}

fn encode_id(id: Option<RequestId>) -> U32 {
    id.map_or(NO_REQUEST, |id| id.0).into()
}

impl MatchFields {
    #[inline]
    fn new(kind: u32, Envelope { context, source, tag }: Envelope) -> Self {
        Self { kind: kind.into(), context: context.into(), source: source.into(), tag: tag.into() }
    }

    #[inline]
    fn envelope(&self) -> Envelope {
        Envelope { context: self.context.get(), source: self.source.get(), tag: self.tag.get() }
    }
}

/// The header of a [`Packet::Eager`].
#[inline(always)]
pub fn match_header(envelope: Envelope) -> MatchHeader {
    zerocopy::transmute!(MatchFields::new(kind::EAGER, envelope))
}

/// The header of a [`Packet::Data`].
pub fn data_header(receive: Option<RequestId>) -> DataHeader {
    zerocopy::transmute!([kind::DATA.into(), encode_id(receive)])
}

impl Rts {
    pub fn header(&self) -> RtsHeader {
        let kind = match self.put {
            None => kind::RTS,
            Some(PutBy::Route) => kind::RDMA_RTS,
            Some(PutBy::Bounce) => kind::BOUNCE_RTS,
            Some(PutBy::NodeDma) => kind::NODE_DMA_RTS,
        };
        RtsHeader {
            start: MatchFields::new(kind, self.envelope),
            size: self.size.into(),
            eager_bytes: self.eager_bytes.into(),
            send: encode_id(self.send),
        }
    }

    fn parse(fragment: &[u8]) -> Option<(Self, &[u8])> {
        let (header, payload) = RtsHeader::read_from_prefix(fragment).ok()?;
        let rts = Self {
            envelope: header.start.envelope(),
            size: header.size.get(),
            eager_bytes: header.eager_bytes.get(),
            send: decode_id(header.send),
            put: match header.start.kind.get() {
                kind::RDMA_RTS => Some(PutBy::Route),
                kind::BOUNCE_RTS => Some(PutBy::Bounce),
                kind::NODE_DMA_RTS => Some(PutBy::NodeDma),
                _ => None,
            },
        };
        let eager = u64::from(rts.eager_bytes);
        let can_finish = eager == rts.size || eager < rts.size && rts.send.is_some();
        (can_finish && payload.len() as u64 <= eager).then_some((rts, payload))
    }
}

impl Control {
    /// Three words, and then any length and any remote key.
    pub fn encode(self) -> SmallVec<[u8; 48]> {
        let words = match self {
            Self::Cts(it, _) => [kind::CTS, it.send.0, it.receive.0],
            Self::Fin(it) => [kind::FIN, it.send.0, it.receive.0],
            Self::FinAck(send) => [kind::FIN_ACK, send.0, 0],
            Self::PutDeclined(it) => [kind::PUT_DECLINED, it.send.0, it.receive.0],
            Self::Piece(it, ..) => [kind::PIECE, it.send.0, it.receive.0],
            Self::PieceFin(it, _) => [kind::PIECE_FIN, it.send.0, it.receive.0],
            Self::Credit(bytes) => [kind::CREDIT, bytes, 0],
            Self::Cancel(send) => [kind::CANCEL, send.0, 0],
            Self::CancelAck(send) => [kind::CANCEL_ACK, send.0, 0],
        };
        let mut packet = SmallVec::from_slice(words.map(U32::new).as_bytes());
        if let Self::Piece(_, len, _) | Self::PieceFin(_, len) = self {
            packet.extend_from_slice(&len.to_le_bytes());
        }
        if let Self::Cts(_, Some(rkey)) | Self::Piece(_, _, rkey) = self {
            packet.extend_from_slice(&rkey);
        }
        packet
    }

    fn parse(fragment: &[u8]) -> Option<Self> {
        let ([kind, first, second], rest) = <[U32; 3]>::read_from_prefix(fragment).ok()?;
        let send = RequestId(first.get());
        let transfer = Transfer { send, receive: RequestId(second.get()) };
        Some(match (kind.get(), rest) {
            (kind::CTS, []) => Self::Cts(transfer, None),
            (kind::CTS, rkey) => Self::Cts(transfer, Some(rkey.try_into().ok()?)),
            (kind::FIN, []) => Self::Fin(transfer),
            (kind::FIN_ACK, []) => Self::FinAck(send),
            (kind::PUT_DECLINED, []) => Self::PutDeclined(transfer),
            (kind::PIECE, rest) => {
                let (len, rkey) = U32::read_from_prefix(rest).ok()?;
                Self::Piece(transfer, len.get(), rkey.try_into().ok()?)
            }
            (kind::PIECE_FIN, len) => {
                Self::PieceFin(transfer, U32::read_from_bytes(len).ok()?.get())
            }
            (kind::CREDIT, []) => Self::Credit(first.get()),
            (kind::CANCEL, []) => Self::Cancel(send),
            (kind::CANCEL_ACK, []) => Self::CancelAck(send),
            _ => return None,
        })
    }
}

impl<'a> Packet<'a> {
    /// The parts of a [`Packet::Eager`], without the cost of considering other kinds.
    #[inline]
    pub fn parse_eager(fragment: &'a [u8]) -> Option<(Envelope, &'a [u8])> {
        let (header, payload) = MatchFields::read_from_prefix(fragment).ok()?;
        (header.kind == kind::EAGER).then(|| (header.envelope(), payload))
    }

    /// `None` if the fragment is garbled.
    #[inline]
    pub fn parse(fragment: &'a [u8]) -> Option<Self> {
        let ([kind, receive], rest) = <[U32; 2]>::read_from_prefix(fragment).ok()?;
        match kind.get() {
            kind::EAGER => Self::parse_eager(fragment).map(|(to, bytes)| Self::Eager(to, bytes)),
            kind::RTS | kind::RDMA_RTS | kind::BOUNCE_RTS | kind::NODE_DMA_RTS => {
                Rts::parse(fragment).map(|(it, bytes)| Self::Rts(it, bytes))
            }
            kind::DATA => Some(Self::Data(decode_id(receive), rest)),
            _ => Control::parse(fragment).map(Self::Control),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENVELOPE: Envelope = Envelope { context: 8, source: 3, tag: 0x0102 };
    const SEND: Option<RequestId> = Some(RequestId(9));
    const RTS: Rts =
        Rts { envelope: ENVELOPE, size: 1 << 32, eager_bytes: 2, send: SEND, put: None };

    #[test]
    fn headers_are_these_bytes() {
        let eager = b"\x01\0\0\0\x08\0\0\0\x03\0\0\0\x02\x01\0\0hi";
        assert_eq!(match_header(ENVELOPE), eager[..16]);
        assert_eq!(Packet::parse(eager), Some(Packet::Eager(ENVELOPE, b"hi")));

        let rts =
            b"\x02\0\0\0\x08\0\0\0\x03\0\0\0\x02\x01\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x09\0\0\0h";
        assert_eq!(RTS.header().as_bytes(), &rts[..32]);
        assert_eq!(Packet::parse(rts), Some(Packet::Rts(RTS, b"h")));

        let data = b"\x03\0\0\0\xFF\xFF\xFF\xFFi";
        assert_eq!(data_header(None), data[..8]);
        assert_eq!(Packet::parse(data), Some(Packet::Data(None, b"i")));
    }

    #[test]
    fn control_packets_are_read_back() {
        let send = RequestId(1);
        let transfer = Transfer { send, receive: RequestId(2) };
        for control in [
            Control::Cts(transfer, None),
            Control::Cts(transfer, Some([5; 32])),
            Control::Fin(transfer),
            Control::FinAck(send),
            Control::PutDeclined(transfer),
            Control::Piece(transfer, 3, [5; 32]),
            Control::PieceFin(transfer, 3),
            Control::Credit(7),
            Control::Cancel(send),
            Control::CancelAck(send),
        ] {
            assert_eq!(Packet::parse(&control.encode()), Some(Packet::Control(control)));
        }
    }

    #[test]
    fn cut_off_unknown_and_inconsistent_fragments_are_garbled() {
        assert_eq!(Packet::parse(&RTS.header().as_bytes()[..31]), None);
        assert_eq!(Packet::parse(&[99; 16]), None);
        assert_eq!(Packet::parse(Rts { send: None, ..RTS }.header().as_bytes()), None);
        assert_eq!(Packet::parse(Rts { size: 1, ..RTS }.header().as_bytes()), None);
        assert_eq!(Packet::parse(&[RTS.header().as_bytes(), b"three"].concat()), None);
    }
}
