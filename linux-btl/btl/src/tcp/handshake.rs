//! How two ranks prove to each other who they are, without sending the job's secret.
//!
//! The caller sends a hello, the callee an answer, and the caller a proof. All three have the same
//! layout, and each is sealed with HMAC-SHA-256 over itself and the seal before it. Each end thus
//! sees its own fresh nonce come back under the secret, so a recorded handshake is of no use.

use std::collections::HashMap;

use hmac::{Hmac, Mac};
use sha2::Sha256;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Its last byte is the version of the handshake and of the frames that follow.
const MAGIC: [u8; 7] = *b"k2tcp\0\x02";

/// Who calls or is called: within a job, a rank.
pub type Badge = u64;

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
    from: U64,
    to: U64,
    /// Never used twice by one rank.
    nonce: U64,
}

/// A rank's means to seal and check messages. A call goes by the secret of the one who is called.
pub struct Credentials {
    me: Badge,
    key: Hmac<Sha256>,
    /// Of those whose secret is not this rank's.
    other_keys: HashMap<Badge, Hmac<Sha256>>,
    nonce: u64,
}

fn key(secret: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret).expect("HMAC takes any key")
}

impl Credentials {
    pub fn new(me: Badge, secret: &[u8]) -> Self {
        Self { me, key: key(secret), other_keys: HashMap::new(), nonce: 0 }
    }

    pub fn learn(&mut self, other: Badge, secret: &[u8]) {
        self.other_keys.insert(other, key(secret));
    }

    /// The message for `step`, which follows the one that had the seal `previous`.
    pub fn write(&mut self, step: Step, to: Badge, previous: &Seal) -> Message {
        self.nonce += 1;
        let (from, to, nonce) = (self.me.into(), to.into(), self.nonce.into());
        let body = Body { magic: MAGIC, step: step as u8, from, to, nonce };
        Message { body, seal: self.mac(&body, previous).finalize().into_bytes().into() }
    }

    /// The sender of `message`, if it knows the secret and means `step` for this rank.
    pub fn check(&self, message: &Message, step: Step, previous: &Seal) -> Option<Badge> {
        let Message { body, seal } = message;
        self.mac(body, previous).verify_slice(seal).ok()?;
        let is_expected = body.magic == MAGIC && body.step == step as u8 && body.to == self.me;
        is_expected.then_some(body.from.get())
    }

    fn mac(&self, body: &Body, previous: &Seal) -> Hmac<Sha256> {
        let callee = if body.step == Step::Answer as u8 { body.from } else { body.to };
        let key = self.other_keys.get(&callee.get()).unwrap_or(&self.key);
        key.clone().chain_update(body.as_bytes()).chain_update(previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_only_in_its_own_job_place_and_turn() {
        let rank = |rank, secret: &str| Credentials::new(rank, secret.as_bytes());
        let (mut caller, mut callee, start) = (rank(0, "ours"), rank(1, "ours"), Seal::default());
        let hello = caller.write(Step::Hello, 1, &start);
        assert_eq!(callee.check(&hello, Step::Hello, &start), Some(0));
        assert_eq!(rank(1, "theirs").check(&hello, Step::Hello, &start), None);
        assert_eq!(rank(2, "ours").check(&hello, Step::Hello, &start), None);
        assert_eq!(callee.check(&hello, Step::Proof, &start), None);

        let answer = callee.write(Step::Answer, 0, &hello.seal);
        let proof = caller.write(Step::Proof, 1, &answer.seal);
        assert_eq!(callee.check(&proof, Step::Proof, &answer.seal), Some(0));
        let answer_to_a_replay = callee.write(Step::Answer, 0, &hello.seal);
        assert_eq!(callee.check(&proof, Step::Proof, &answer_to_a_replay.seal), None);
    }

    #[test]
    fn a_process_of_another_job_is_called_by_its_own_secret() {
        let (mut caller, mut callee) =
            (Credentials::new(7, b"mine"), Credentials::new(9, b"yours"));
        let start = Seal::default();
        assert_eq!(callee.check(&caller.write(Step::Hello, 9, &start), Step::Hello, &start), None);
        caller.learn(9, b"yours");
        let hello = caller.write(Step::Hello, 9, &start);
        assert_eq!(callee.check(&hello, Step::Hello, &start), Some(7));
        let answer = callee.write(Step::Answer, 7, &hello.seal);
        assert_eq!(caller.check(&answer, Step::Answer, &hello.seal), Some(9));
    }
}
