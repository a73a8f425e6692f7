//! Mutual authentication of a new connection, without sending the job's secret.
//!
//! ```text
//! client                server
//!   |------ Hello ------->|
//!   |<----- Answer -------|
//!   |------ Confirm ----->|
//! ```
//!
//! All three messages have the same layout, and each carries an HMAC-SHA-256 tag over itself and
//! the previous tag. Each end thus sees its own fresh nonce come back under the secret, so a
//! recorded handshake cannot be replayed.

use std::collections::HashMap;

use hmac::{Hmac, Mac};
use sha2::Sha256;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Its last byte is the version of the handshake and of the frames that follow.
const MAGIC: [u8; 7] = *b"k2tcp\0\x02";

/// Identifies a process. Within a job it is the rank.
pub type ProcId = u64;

pub type Tag = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Hello,
    Answer,
    Confirm,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Message {
    body: Body,
    pub tag: Tag,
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

/// A rank's keys for signing and checking messages. A handshake uses the server's secret.
pub struct Credentials {
    me: ProcId,
    key: Hmac<Sha256>,
    /// The keys of processes of other jobs.
    other_keys: HashMap<ProcId, Hmac<Sha256>>,
    nonce: u64,
}

fn key(secret: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret).expect("HMAC takes any key")
}

impl Credentials {
    pub fn new(me: ProcId, secret: &[u8]) -> Self {
        Self { me, key: key(secret), other_keys: HashMap::new(), nonce: 0 }
    }

    pub fn add_key(&mut self, other: ProcId, secret: &[u8]) {
        self.other_keys.insert(other, key(secret));
    }

    /// The message for `step`, which follows the message whose tag was `previous`.
    pub fn write(&mut self, step: Step, to: ProcId, previous: &Tag) -> Message {
        self.nonce += 1;
        let (from, to, nonce) = (self.me.into(), to.into(), self.nonce.into());
        let body = Body { magic: MAGIC, step: step as u8, from, to, nonce };
        Message { body, tag: self.mac(&body, previous).finalize().into_bytes().into() }
    }

    /// The sender of `message`, if it knows the secret and means `step` for this rank.
    pub fn check(&self, message: &Message, step: Step, previous: &Tag) -> Option<ProcId> {
        let Message { body, tag } = message;
        self.mac(body, previous).verify_slice(tag).ok()?;
        let is_expected = body.magic == MAGIC && body.step == step as u8 && body.to == self.me;
        is_expected.then_some(body.from.get())
    }

    fn mac(&self, body: &Body, previous: &Tag) -> Hmac<Sha256> {
        let server = if body.step == Step::Answer as u8 { body.from } else { body.to };
        let key = self.other_keys.get(&server.get()).unwrap_or(&self.key);
        key.clone().chain_update(body.as_bytes()).chain_update(previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_valid_only_for_its_job_rank_and_step() {
        let rank = |rank, secret: &str| Credentials::new(rank, secret.as_bytes());
        let (mut client, mut server, start) = (rank(0, "ours"), rank(1, "ours"), Tag::default());
        let hello = client.write(Step::Hello, 1, &start);
        assert_eq!(server.check(&hello, Step::Hello, &start), Some(0));
        assert_eq!(rank(1, "theirs").check(&hello, Step::Hello, &start), None);
        assert_eq!(rank(2, "ours").check(&hello, Step::Hello, &start), None);
        assert_eq!(server.check(&hello, Step::Confirm, &start), None);

        let answer = server.write(Step::Answer, 0, &hello.tag);
        let confirm = client.write(Step::Confirm, 1, &answer.tag);
        assert_eq!(server.check(&confirm, Step::Confirm, &answer.tag), Some(0));
        let answer_to_a_replay = server.write(Step::Answer, 0, &hello.tag);
        assert_eq!(server.check(&confirm, Step::Confirm, &answer_to_a_replay.tag), None);
    }

    #[test]
    fn a_server_of_another_job_is_authenticated_by_its_own_secret() {
        let (mut client, mut server) =
            (Credentials::new(7, b"mine"), Credentials::new(9, b"yours"));
        let start = Tag::default();
        assert_eq!(server.check(&client.write(Step::Hello, 9, &start), Step::Hello, &start), None);
        client.add_key(9, b"yours");
        let hello = client.write(Step::Hello, 9, &start);
        assert_eq!(server.check(&hello, Step::Hello, &start), Some(7));
        let answer = server.write(Step::Answer, 7, &hello.tag);
        assert_eq!(client.check(&answer, Step::Answer, &hello.tag), Some(9));
    }
}
