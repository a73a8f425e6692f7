//! What the owners share. Each keeps a copy in its status area, and merges its neighbours' into it.
//!
//! Every word only grows, and a merge takes the greater, so all copies converge whatever the order
//! of the merges. The low two bits of a word are its value, and the rest count its changes.

use alloc::vec;
use alloc::vec::Vec;

use crate::plan::SrioMap;

// Places in the words. A word for each link follows, then each node's role, then its progress.
const CHECKSUM: usize = 0;
const VERSION: usize = 1;
const DECISION: usize = 2;
const COUNTERS: usize = DECISION + 6;

/// The versions go round within this many bits, and leave out 0.
pub const VERSION_BITS: u32 = 14;

/// One direction of a cable, as the device that sends by it finds it. Later is worse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// It works, or nobody has looked.
    Up,
    /// It works again, but not yet for long enough to be trusted.
    Held,
    /// It has never worked, and nobody expects it to, as when the far node has not been started.
    Idle,
    Dead,
}

/// What a node does in a repair.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Unknown,
    /// It has no owner, so its table cannot be changed, and new routes avoid it.
    Absent,
    /// It only forwards.
    Helper,
    /// It may have ranks, so it needs routes to all other members.
    Member,
}

/// How far a node has got in changing to the routes of an epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Paused,
    Withdrawn,
    SwitchesSet,
    Installed,
    /// Nobody waits for this one, so it is not shared.
    Resumed,
}

/// A leader's latest word on the routes. Of two, the greater stands.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Decision {
    /// Names the routes: a count, then the leader that chose them, then two clear bits. The first
    /// plan's is 0.
    pub epoch: u32,
    /// Counts the decisions, some of which leave the routes as they are.
    pub serial: u32,
    /// The digests that the leader's view had.
    pub inputs: u32,
    pub failures: u32,
    /// The length and the digest of the routes in the status area.
    pub routing_words: u32,
    pub routing_digest: u32,
}

impl Decision {
    /// The epoch that `leader` starts after this one.
    pub fn next_epoch(self, leader: u16) -> u32 {
        (((self.epoch >> 14) + 1) << 14) | (u32::from(leader) << 2)
    }
}

pub struct State {
    pub words: Vec<u32>,
    roles: usize,
    progress: usize,
    /// Part of the checksum, so that the owners of other plans are ignored.
    fabric: u32,
    /// Whether it has changed since [`Self::seal`].
    pub is_dirty: bool,
}

impl State {
    pub fn new(map: &SrioMap, fabric: u64) -> Self {
        let roles = COUNTERS + map.links.len();
        let progress = roles + map.nodes();
        let words = vec![0; progress + map.nodes()];
        Self { words, roles, progress, fabric: fabric as u32, is_dirty: false }
    }

    pub fn link_word(&self, link: usize) -> u32 {
        self.words[COUNTERS + link]
    }

    pub fn link(&self, link: usize) -> Link {
        [Link::Up, Link::Held, Link::Idle, Link::Dead][self.link_word(link) as usize % 4]
    }

    pub fn set_link(&mut self, link: usize, value: Link) {
        self.set(COUNTERS + link, value as u32);
    }

    /// The role of a node, or `None` for an endpoint or a switch.
    pub fn role(&self, device: u16) -> Option<Role> {
        let word = self.words[self.roles..self.progress].get(usize::from(device))?;
        Some([Role::Unknown, Role::Absent, Role::Helper, Role::Member][*word as usize % 4])
    }

    pub fn set_role(&mut self, node: u16, role: Role) {
        self.set(self.roles + usize::from(node), role as u32);
    }

    /// The words of the links and the roles, which are all that a view depends on.
    pub fn facts(&self) -> &[u32] {
        &self.words[COUNTERS..self.progress]
    }

    /// Whether `node` has taken `step` in the present epoch.
    pub fn has_taken(&self, node: usize, step: Step) -> bool {
        let (word, epoch) = (self.words[self.progress + node], self.decision().epoch);
        (epoch | step as u32..=epoch | Step::Installed as u32).contains(&word)
    }

    pub fn note_step(&mut self, node: u16, step: Step) {
        let word = self.decision().epoch | step.min(Step::Installed) as u32;
        self.raise(self.progress + usize::from(node), word);
    }

    pub fn decision(&self) -> Decision {
        decision_in(&self.words)
    }

    pub fn decide(&mut self, it: Decision) {
        let words =
            [it.epoch, it.serial, it.inputs, it.failures, it.routing_words, it.routing_digest];
        self.words[DECISION..COUNTERS].copy_from_slice(&words);
        self.is_dirty = true;
    }

    /// 0 until something has gone wrong.
    pub fn version(&self) -> u32 {
        self.words[VERSION]
    }

    /// Gives the words a new version, and their checksum.
    pub fn seal(&mut self, is_active: bool) {
        let next = self.version() % ((1 << VERSION_BITS) - 1) + 1;
        self.words[VERSION] = if is_active { next } else { 0 };
        self.words[CHECKSUM] = self.checksum(&self.words);
        self.is_dirty = false;
    }

    /// The decision in another copy, unless that is torn, or is of another fabric.
    pub fn check(&self, words: &[u32]) -> Option<Decision> {
        (words[CHECKSUM] == self.checksum(words)).then(|| decision_in(words))
    }

    /// Merges all of another copy but its decision.
    pub fn merge(&mut self, words: &[u32]) {
        (COUNTERS..words.len()).for_each(|place| self.raise(place, words[place]));
    }

    fn checksum(&self, words: &[u32]) -> u32 {
        digest(&words[VERSION..]) ^ self.fabric
    }

    fn set(&mut self, place: usize, value: u32) {
        if self.words[place] % 4 != value {
            self.raise(place, (self.words[place] | 3) + 1 + value);
        }
    }

    fn raise(&mut self, place: usize, word: u32) {
        self.is_dirty |= word > self.words[place];
        self.words[place] = self.words[place].max(word);
    }
}

fn decision_in(words: &[u32]) -> Decision {
    let &[epoch, serial, inputs, failures, routing_words, routing_digest] =
        words[DECISION..].first_chunk().expect("every copy has a decision");
    Decision { epoch, serial, inputs, failures, routing_words, routing_digest }
}

/// The links that the copy in `words` has as dead, of a map with `links` of them.
pub fn dead_links(words: impl Fn(usize) -> u32, links: usize) -> impl Iterator<Item = usize> {
    (0..links)
        .filter(move |link| words(VERSION) != 0 && words(COUNTERS + link) % 4 == Link::Dead as u32)
}

pub fn digest(words: &[u32]) -> u32 {
    words.iter().fold(1, |digest, &word| mix(digest, word))
}

/// Adds a word to a digest.
pub fn mix(digest: u32, word: u32) -> u32 {
    (digest ^ word).wrapping_mul(0x9E37_79B1).rotate_left(15)
}
