//! What a fragment says. Every field is little-endian, and the same on 32 and 64 bits.
//!
//! A short message is one [`Packet::Whole`]. Any other starts with a [`Packet::Head`], and its first
//! `pushed` bytes follow at once. If the head has a token, the receiver answers with
//! [`Control::Accept`] when it has matched the message, and only then is the rest sent: as
//! [`Packet::Data`], or by a put that [`Control::Landed`] follows and [`Control::Confirmed`] answers.
//! A sender that finds that it cannot put after all says [`Control::Declined`], and is accepted anew.

use k2mpi_btl::{MatchHeader, RemoteKey};
use smallvec::SmallVec;
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Envelope, RequestId};

/// The length of the header of a [`Packet::Whole`].
pub const WHOLE_HEADER: usize = size_of::<WholeHeader>();

/// A fragment, parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Whole(Envelope, &'a [u8]),
    Head(Head, &'a [u8]),
    /// The next bytes for a receive; without one, of those pushed behind the latest head.
    Data(Option<RequestId>, &'a [u8]),
    Control(Control),
}

/// The announcement of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub envelope: Envelope,
    pub size: u64,
    pub pushed: u32,
    /// The send, if it waits for an answer.
    pub token: Option<RequestId>,
    /// Whether the sender could put it, given the receive's buffer.
    pub puttable: bool,
}

/// A packet without payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Accept {
        send: RequestId,
        receive: RequestId,
        region: Option<RemoteKey>,
    },
    Landed {
        send: RequestId,
        receive: RequestId,
    },
    Declined {
        send: RequestId,
        receive: RequestId,
    },
    Confirmed(RequestId),
    /// The peer may push this many more bytes.
    Credit(u32),
    Cancel(RequestId),
    Cancelled(RequestId),
}

mod kind {
    pub const WHOLE: u32 = 1;
    pub const HEAD: u32 = 2;
    pub const DATA: u32 = 3;
    pub const ACCEPT: u32 = 4;
    pub const CREDIT: u32 = 5;
    pub const CANCEL: u32 = 6;
    pub const CANCELLED: u32 = 7;
    pub const PUTTABLE_HEAD: u32 = 8;
    pub const LANDED: u32 = 9;
    pub const CONFIRMED: u32 = 10;
    pub const DECLINED: u32 = 11;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct WholeHeader {
    kind: U32,
    context: U32,
    source: I32,
    tag: I32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct HeadHeader {
    start: WholeHeader,
    size: U64,
    pushed: U32,
    token: U32,
}

const NO_TOKEN: u32 = u32::MAX;

fn token(word: U32) -> Option<RequestId> {
    (word != NO_TOKEN).then(|| RequestId(word.get()))
}

fn token_word(token: Option<RequestId>) -> U32 {
    token.map_or(NO_TOKEN, |id| id.0).into()
}

impl WholeHeader {
    #[inline]
    pub fn new(envelope: Envelope) -> Self {
        let Envelope { context, source, tag } = envelope;
        Self {
            kind: kind::WHOLE.into(),
            context: context.into(),
            source: source.into(),
            tag: tag.into(),
        }
    }

    #[inline(always)]
    pub fn label(envelope: Envelope) -> MatchHeader {
        zerocopy::transmute!(Self::new(envelope))
    }

    #[inline]
    fn envelope(&self) -> Envelope {
        Envelope { context: self.context.get(), source: self.source.get(), tag: self.tag.get() }
    }
}

impl Head {
    pub fn header(&self) -> HeadHeader {
        let kind = if self.puttable { kind::PUTTABLE_HEAD } else { kind::HEAD };
        HeadHeader {
            start: WholeHeader { kind: kind.into(), ..WholeHeader::new(self.envelope) },
            size: self.size.into(),
            pushed: self.pushed.into(),
            token: token_word(self.token),
        }
    }
}

pub fn data_header(receive: Option<RequestId>) -> [U32; 2] {
    [kind::DATA.into(), token_word(receive)]
}

impl Control {
    pub fn packet(self) -> SmallVec<[u8; 44]> {
        let words = match self {
            Self::Accept { send, receive, .. } => [kind::ACCEPT, send.0, receive.0],
            Self::Landed { send, receive } => [kind::LANDED, send.0, receive.0],
            Self::Declined { send, receive } => [kind::DECLINED, send.0, receive.0],
            Self::Confirmed(send) => [kind::CONFIRMED, send.0, 0],
            Self::Credit(bytes) => [kind::CREDIT, bytes, 0],
            Self::Cancel(send) => [kind::CANCEL, send.0, 0],
            Self::Cancelled(send) => [kind::CANCELLED, send.0, 0],
        };
        let mut packet = SmallVec::from_slice(words.map(U32::new).as_bytes());
        if let Self::Accept { region: Some(region), .. } = self {
            packet.extend_from_slice(&region);
        }
        packet
    }
}

impl<'a> Packet<'a> {
    /// The parts of a [`Packet::Whole`], without the cost of considering other kinds.
    #[inline]
    pub fn parse_whole(fragment: &'a [u8]) -> Option<(Envelope, &'a [u8])> {
        let (header, payload) = WholeHeader::read_from_prefix(fragment).ok()?;
        (header.kind == kind::WHOLE).then(|| (header.envelope(), payload))
    }

    /// `None` if the fragment is garbled.
    #[inline]
    pub fn parse(fragment: &'a [u8]) -> Option<Self> {
        let ([kind, first], rest) = <[U32; 2]>::read_from_prefix(fragment).ok()?;
        let id = RequestId(first.get());
        Some(match kind.get() {
            kind::WHOLE => Self::parse_whole(fragment).map(|(to, bytes)| Self::Whole(to, bytes))?,
            kind::HEAD | kind::PUTTABLE_HEAD => {
                let (header, payload) = HeadHeader::read_from_prefix(fragment).ok()?;
                let head = Head {
                    envelope: header.start.envelope(),
                    size: header.size.get(),
                    pushed: header.pushed.get(),
                    token: token(header.token),
                    puttable: kind == kind::PUTTABLE_HEAD,
                };
                let pushed = u64::from(head.pushed);
                let can_finish = pushed == head.size || pushed < head.size && head.token.is_some();
                (can_finish && payload.len() as u64 <= pushed)
                    .then_some(Self::Head(head, payload))?
            }
            kind::DATA => Self::Data(token(first), rest),
            kind::ACCEPT => {
                let (receive, region) = U32::read_from_prefix(rest).ok()?;
                let region = if region.is_empty() { None } else { Some(region.try_into().ok()?) };
                Self::Control(Control::Accept {
                    send: id,
                    receive: RequestId(receive.get()),
                    region,
                })
            }
            kind::LANDED => {
                let receive = RequestId(U32::read_from_bytes(rest).ok()?.get());
                Self::Control(Control::Landed { send: id, receive })
            }
            kind::DECLINED => {
                let receive = RequestId(U32::read_from_bytes(rest).ok()?.get());
                Self::Control(Control::Declined { send: id, receive })
            }
            kind::CONFIRMED => Self::Control(Control::Confirmed(id)),
            kind::CREDIT => Self::Control(Control::Credit(first.get())),
            kind::CANCEL => Self::Control(Control::Cancel(id)),
            kind::CANCELLED => Self::Control(Control::Cancelled(id)),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENVELOPE: Envelope = Envelope { context: 8, source: 3, tag: 0x0102 };
    const HEAD: Head = Head {
        envelope: ENVELOPE,
        size: 1 << 32,
        pushed: 2,
        token: Some(RequestId(9)),
        puttable: false,
    };

    #[test]
    fn headers_are_these_bytes() {
        let whole = b"\x01\0\0\0\x08\0\0\0\x03\0\0\0\x02\x01\0\0hi";
        assert_eq!(WholeHeader::new(ENVELOPE).as_bytes(), &whole[..16]);
        assert_eq!(Packet::parse(whole), Some(Packet::Whole(ENVELOPE, b"hi")));

        let head =
            b"\x02\0\0\0\x08\0\0\0\x03\0\0\0\x02\x01\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x09\0\0\0h";
        assert_eq!(HEAD.header().as_bytes(), &head[..32]);
        assert_eq!(Packet::parse(head), Some(Packet::Head(HEAD, b"h")));

        let data = b"\x03\0\0\0\xFF\xFF\xFF\xFFi";
        assert_eq!(data_header(None).as_bytes(), &data[..8]);
        assert_eq!(Packet::parse(data), Some(Packet::Data(None, b"i")));
    }

    #[test]
    fn controls_survive_the_trip() {
        let (send, receive) = (RequestId(1), RequestId(2));
        for control in [
            Control::Accept { send, receive, region: None },
            Control::Accept { send, receive, region: Some([5; 32]) },
            Control::Landed { send, receive },
            Control::Declined { send, receive },
            Control::Confirmed(send),
            Control::Credit(7),
            Control::Cancel(send),
            Control::Cancelled(send),
        ] {
            assert_eq!(Packet::parse(&control.packet()), Some(Packet::Control(control)));
        }
    }

    #[test]
    fn cut_off_unknown_and_inconsistent_fragments_are_garbled() {
        assert_eq!(Packet::parse(&HEAD.header().as_bytes()[..31]), None);
        assert_eq!(Packet::parse(&[99; 16]), None);
        assert_eq!(Packet::parse(Head { token: None, ..HEAD }.header().as_bytes()), None);
        assert_eq!(Packet::parse(Head { size: 1, ..HEAD }.header().as_bytes()), None);
        assert_eq!(Packet::parse(&[HEAD.header().as_bytes(), b"three"].concat()), None);
    }
}
