//! The snoop test for Hyperlink. Only a neighbour can make an access arrive, so its owner takes
//! part.
//!
//! ```text
//! this node                                  the neighbour
//! dirties some lines, and keeps them dirty
//! request = token  ----------------------->
//!                  <-----------------------  a word of each line = token
//!                  <-----------------------  answer = token
//! must see the token in every line, with no maintenance
//! ```
//!
//! All these words lie in the two port pages, which each port maps only for the other.

use core::time::Duration;

use k2mpi_bus::{Bus, DmaMemory, PhysicalAddress, wait_until};

use super::{Coherence, LINE_BYTES, Master};
use crate::bring_up::hyperlink::{check, port_page_window};
use crate::discover::hyperlink_neighbour;
use crate::{Board, Status, map, mpax};

// Offsets in a port's page. A request of 0 is none.
const REQUEST: u32 = 0x100;
const ANSWER: u32 = 0x140;
const FIRST_LINE: u32 = 0x200;
const LINES: u32 = 16;

/// The word of each line that the CPU writes.
const MARK: u32 = 4;

const ROUNDS: u32 = 2;

/// The time allowed for the lines to arrive, in case the answer has overtaken them.
const ARRIVAL: Duration = Duration::from_millis(10);

/// Runs the test. `None` if the neighbour on `port` does not answer, or the other port finishes
/// first.
pub async fn test_snooping(bus: &impl Bus, board: &Board, port: u8) -> Option<Coherence> {
    let (status, page) = (Status::new(bus), Status::new(bus).port_page(port));
    // A neighbour with no owner never answers. That must not make this port late.
    let limit = board.link_timeout / 2;
    let mut outcome = Some(Coherence::Snooped);
    for _ in 0..ROUNDS {
        let token = page.load(bus, ANSWER).wrapping_add(1).max(1);
        lines().for_each(|line| page.store(bus, line, !token));
        let (mut polls, mut is_sent) = (0, false);
        let is_answered = || {
            polls += 1;
            lines().for_each(|line| page.store_unmaintained(line + MARK, polls));
            is_sent = is_sent || send(bus, port, [REQUEST], token);
            page.load(bus, ANSWER) == token || status.coherence(Master::Hyperlink).is_some()
        };
        let waited = wait_until(bus, "an answer", limit, is_answered).await;
        if waited.is_err() || status.coherence(Master::Hyperlink).is_some() {
            outcome = None;
            break;
        }
        if !sees(bus, page, token).await {
            outcome = Some(Coherence::Maintained);
            break;
        }
    }
    send(bus, port, [REQUEST], 0);
    outcome.map(|found| Coherence::snooped_if(found == Coherence::Snooped && can_snoop(bus)))
}

/// A busy node can evict every line between two polls, and so pass a round by chance. A pass
/// therefore counts only if MPAX allows snooping, and EDMA's test has shown that the CPU's mapping
/// does.
fn can_snoop(bus: &impl Bus) -> bool {
    let arena = crate::arena::address(bus);
    let read = |register| bus.read(register);
    Status::new(bus).coherence(Master::Edma) == Some(Coherence::Snooped)
        && mpax::is_shared(
            &read,
            Master::Hyperlink,
            arena,
            PhysicalAddress(arena.0.into()),
            crate::plan::ARENA_BYTES,
        ) == Ok(true)
}

/// Answers a request from the neighbour on `port`, and returns whether there was one. `last` is the
/// request that was answered before.
pub fn answer(bus: &impl Bus, port: u8, last: &mut u32) -> bool {
    let token = Status::new(bus).port_page(port).load(bus, REQUEST);
    let is_answered =
        token != 0 && token != *last && send(bus, port, lines().chain([ANSWER]), token);
    if is_answered || token == 0 {
        *last = token;
    }
    is_answered
}

async fn sees(bus: &impl Bus, page: DmaMemory<'_>, token: u32) -> bool {
    let has_arrived = || lines().all(|line| page.load_unmaintained(line) == token);
    // Not `wait_until`: where nothing snoops, its minimum number of polls would delay the port.
    has_arrived() || {
        k2mpi_bus::pause(bus, ARRIVAL).await;
        has_arrived()
    }
}

/// Writes words of the neighbour's port page, if the link is up and the neighbour maps one.
fn send(bus: &impl Bus, port: u8, offsets: impl IntoIterator<Item = u32>, word: u32) -> bool {
    let write =
        |offset| bus.write_window(port_page_window(port) + offset, &word.to_le_bytes()).is_ok();
    check(bus, port).is_ok()
        && map::hyperlink(bus, port).last_segment_of_peer().is_some()
        && hyperlink_neighbour(bus, port).is_some()
        && offsets.into_iter().all(write)
}

fn lines() -> impl Iterator<Item = u32> {
    (0..LINES).map(|index| FIRST_LINE + index * LINE_BYTES)
}
