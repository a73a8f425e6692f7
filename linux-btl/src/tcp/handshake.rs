//! How two ranks prove to each other who they are, without sending the job's secret.
//!
//! The caller sends a hello, the callee an answer, and the caller a proof. All three have the same
//! layout, and each is sealed with HMAC-SHA-256 over itself and the seal before it. Each end thus
//! sees its own fresh nonce come back under the secret, so a recorded handshake is of no use.

use hmac::{Hmac, Mac};
use k2mpi_btl::Peer;
use sha2::Sha256;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Its last byte is the version of the handshake and of the frames that follow.
const MAGIC: [u8; 7] = *b"k2tcp\0\x01";

pub type Seal = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Hello,
    Answer,
    Proof,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Message {
    body: Body,
    pub seal: Seal,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    magic: [u8; 7],
    step: u8,
    from: U32,
    to: U32,
    /// Never used twice by one rank.
    nonce: U64,
}

/// A rank's means to seal and check messages.
pub struct Credentials {
    me: Peer,
    key: Hmac<Sha256>,
    nonce: u64,
}

impl Credentials {
    pub fn new(me: Peer, secret: &[u8]) -> Self {
        Self { me, key: Hmac::new_from_slice(secret).expect("HMAC takes any key"), nonce: 0 }
    }

    /// The message for `step`, which follows the one that had the seal `previous`.
    pub fn write(&mut self, step: Step, to: Peer, previous: &Seal) -> Message {
        self.nonce += 1;
        let (from, to, nonce) = (self.me.0.into(), to.0.into(), self.nonce.into());
        let body = Body { magic: MAGIC, step: step as u8, from, to, nonce };
        Message { body, seal: self.mac(&body, previous).finalize().into_bytes().into() }
    }

    /// The sender of `message`, if it is a rank of this job and means `step` for this rank.
    pub fn check(&self, message: &Message, step: Step, previous: &Seal) -> Option<Peer> {
        let Message { body, seal } = message;
        self.mac(body, previous).verify_slice(seal).ok()?;
        let is_expected = body.magic == MAGIC && body.step == step as u8 && body.to == self.me.0;
        is_expected.then_some(Peer(body.from.get()))
    }

    fn mac(&self, body: &Body, previous: &Seal) -> Hmac<Sha256> {
        self.key.clone().chain_update(body.as_bytes()).chain_update(previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_only_in_its_own_job_place_and_turn() {
        let rank = |rank, secret: &str| Credentials::new(Peer(rank), secret.as_bytes());
        let (mut caller, mut callee, start) = (rank(0, "ours"), rank(1, "ours"), Seal::default());
        let hello = caller.write(Step::Hello, Peer(1), &start);
        assert_eq!(callee.check(&hello, Step::Hello, &start), Some(Peer(0)));
        assert_eq!(rank(1, "theirs").check(&hello, Step::Hello, &start), None);
        assert_eq!(rank(2, "ours").check(&hello, Step::Hello, &start), None);
        assert_eq!(callee.check(&hello, Step::Proof, &start), None);

        let answer = callee.write(Step::Answer, Peer(0), &hello.seal);
        let proof = caller.write(Step::Proof, Peer(1), &answer.seal);
        assert_eq!(callee.check(&proof, Step::Proof, &answer.seal), Some(Peer(0)));
        let answer_to_a_replay = callee.write(Step::Answer, Peer(0), &hello.seal);
        assert_eq!(callee.check(&proof, Step::Proof, &answer_to_a_replay.seal), None);
    }
}
