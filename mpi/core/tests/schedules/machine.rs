//! Runs the schedules of all ranks on one thread, under the worst conditions that MPI allows: no
//! send is buffered, and ranks advance in a seeded random order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k2mpi_core::Buffer;
use k2mpi_core::coll::{Fingerprint, Member, Schedule, Step};

/// A rank's group, and its rank there.
pub type Id = (usize, usize);

pub fn contents(buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.size()];
    buffer.read(0, &mut bytes);
    bytes
}

/// The unmatched sends and receives from one rank to another. A send keeps its data as it was when
/// it started. Each has the index of its step.
#[derive(Default)]
struct Link<'a> {
    sends: VecDeque<(&'a Buffer, Vec<u8>, Fingerprint, usize)>,
    /// With each, whether a check of the size follows, so that the message may be shorter.
    receives: VecDeque<(&'a Buffer, Fingerprint, bool, usize)>,
}

/// Runs every rank but `absent` until none can move, and returns those that finished.
pub fn run(schedules: &BTreeMap<Id, Schedule>, absent: Option<Id>, seed: u32) -> Vec<Id> {
    let mut rng = k2mpi_conformance::Rng::new(seed.into());
    let mut links = BTreeMap::<(Id, Id), Link>::new();
    let mut open = BTreeSet::<(Id, usize)>::new();
    let mut steps: BTreeMap<_, _> = schedules.iter().map(|(&id, own)| (id, own.steps())).collect();
    let mut ready: Vec<Id> = schedules.keys().copied().filter(|&id| Some(id) != absent).collect();
    let (mut waiting, mut finished) = (Vec::new(), Vec::new());
    while !ready.is_empty() {
        let turn = rng.below(ready.len());
        let me = ready[turn];
        let unfinished = open.range((me, 0)..(me, usize::MAX)).next().is_some();
        let (step, index) = (steps[&me].first(), schedules[&me].steps().len() - steps[&me].len());
        let is_blocked = match step {
            Some(Step::Wait) => unfinished,
            Some(&Step::Await(earlier)) => open.contains(&(me, earlier)),
            _ => false,
        };
        if step.is_none() || is_blocked {
            assert!(step.is_some() || !unfinished, "{me:?} ended within a round");
            if unfinished { &mut waiting } else { &mut finished }.push(ready.swap_remove(turn));
            continue;
        }
        steps.insert(me, &steps[&me][1..]);
        let id = |member| match member {
            Member::Local(rank) => (me.0, rank),
            Member::Remote(rank) => (1 - me.0, rank),
        };
        let pair = match step {
            Some(Step::Send(to, data, mark)) => {
                let link = links.entry((me, id(*to))).or_default();
                link.sends.push_back((data, contents(data), *mark, index));
                (me, id(*to))
            }
            Some(Step::Recv(from, into, mark)) => {
                into.write(0, &vec![0xdd; into.size()]);
                let is_checked = matches!(steps[&me].get(1), Some(Step::CheckSize));
                let link = links.entry((id(*from), me)).or_default();
                link.receives.push_back((into, *mark, is_checked, index));
                (id(*from), me)
            }
            Some(Step::Compute(compute)) => {
                // SAFETY: it is this schedule's step.
                unsafe { schedules[&me].compute(compute) };
                continue;
            }
            _ => continue,
        };
        open.insert((me, index));
        let Link { sends, receives } = links.entry(pair).or_default();
        if let (Some((data, original, sent, send)), Some((into, wanted, is_checked, receive))) =
            (sends.front(), receives.front())
        {
            assert!(contents(data) == *original, "{pair:?}: the data changed during its send");
            let size = match original[..] {
                [a, b, c, d, e, f, g, h, _] if *is_checked && pair.0.0 == pair.1.0 => {
                    u64::from_le_bytes([a, b, c, d, e, f, g, h]) as usize
                }
                _ => data.size(),
            };
            assert_eq!((size, sent), (into.size(), wanted), "{pair:?}");
            into.write(0, original);
            open.remove(&(pair.0, *send));
            open.remove(&(pair.1, *receive));
            sends.pop_front();
            receives.pop_front();
            ready.extend(waiting.extract_if(.., |id| [pair.0, pair.1].contains(id)));
        }
    }
    finished
}
