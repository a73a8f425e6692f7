//! Link cuts (`--sim-cut`): when a link breaks, and when it comes back.

use std::time::Duration;

use zerocopy::FromZeros;

use crate::event_queue::{Task, Unit};
use crate::machine::Machine;
use crate::{Behaviour, LinkKind};

/// The most cuts that can be pending on one link.
pub const PLANNED_CUTS: usize = 8;

/// A Hyperlink treats a break shorter than this, in nanoseconds, as bit errors and not as the loss
/// of its link. No source gives this time: it is an assumption that `docs/hardware.md` lists.
const SHORTEST_DROP: u64 = 500_000;

/// The end time of a cut that lasts until it is mended.
const NEVER: u64 = 0;

/// The links of one kind between two devices.
#[derive(Clone, Copy, Debug)]
pub struct Cables<'a> {
    /// Their kind.
    pub kind: LinkKind,
    /// The name of each device, and its port if only the link there is meant.
    pub ends: [(&'a str, Option<u8>); 2],
}

impl<'a> Cables<'a> {
    /// All links of `kind` between `a` and `b`.
    pub fn between(kind: LinkKind, a: &'a str, b: &'a str) -> Self {
        Self { kind, ends: [(a, None), (b, None)] }
    }
}

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Planned {
    /// How many more bytes the link carries before the cut; 0 if this slot is free.
    bytes: u64,
    /// In nanoseconds, or [`NEVER`].
    lasts: u64,
}

/// One link's cuts.
#[derive(FromZeros)]
#[repr(C)]
pub struct Cuts {
    planned: [Planned; PLANNED_CUTS],
    /// When the current cut began, and when it ends.
    began: u64,
    pub ends: u64,
    /// How many have begun.
    pub count: u64,
    /// For each sending side: whether the current cut has dropped a Hyperlink request.
    pub has_lost: [bool; 2],
}

impl Machine<'_> {
    /// Breaks a link once it has carried `bytes` more. False if too many cuts wait already.
    pub fn plan_cut(&mut self, link: usize, bytes: u64, lasts: Option<Duration>) -> bool {
        let lasts = lasts.map_or(NEVER, |time| time.as_nanos().clamp(1, 1 << 62) as u64);
        if bytes == 0 {
            self.begin_cut(link, lasts);
            return true;
        }
        let free = self.links[link].cuts.planned.iter_mut().find(|it| it.bytes == 0);
        free.map(|place| *place = Planned { bytes, lasts }).is_some()
    }

    /// Counts `bytes` just carried against a link's planned cuts, and begins those that fall due.
    pub fn count_towards_cuts(&mut self, link: usize, bytes: u64) {
        for index in 0..PLANNED_CUTS {
            let planned = &mut self.links[link].cuts.planned[index];
            let (is_due, lasts) = ((1..=bytes).contains(&planned.bytes), planned.lasts);
            planned.bytes = planned.bytes.saturating_sub(bytes);
            if is_due {
                self.begin_cut(link, lasts);
            }
        }
    }

    fn begin_cut(&mut self, link: usize, lasts: u64) {
        let this = &mut self.links[link];
        let ends = if lasts == NEVER { NEVER } else { self.now + lasts };
        if !this.is_cut {
            (this.cuts.began, this.cuts.ends) = (self.now, ends);
        } else if ends == NEVER || this.cuts.ends != NEVER && ends > this.cuts.ends {
            this.cuts.ends = ends;
        }
        this.cuts.count += 1;
        (this.is_cut, this.is_up) = (true, false);
        self.schedule_end_of_cut(link);
    }

    pub fn schedule_end_of_cut(&mut self, link: usize) {
        let (task, ends) = (Task::new(Unit::Cut, link, 0), self.links[link].cuts.ends);
        self.events.remove(task);
        if ends != NEVER {
            self.events.insert(task, ends);
        }
    }

    /// Ends a link's current cut, and cancels the planned ones.
    pub fn mend(&mut self, link: usize) {
        self.links[link].cuts.planned.zero();
        self.end_cut(link);
    }

    /// Lets the link train again.
    pub fn end_cut(&mut self, link: usize) {
        let this = &mut self.links[link];
        (this.is_cut, this.cuts.ends) = (false, NEVER);
        let (ends, has_lost) = (this.ends, std::mem::take(&mut this.cuts.has_lost));
        let is_brief = self.now.saturating_sub(this.cuts.began) < SHORTEST_DROP;
        if is_brief || self.behaviours.has(Behaviour::EccOnDrop) {
            for side in (0..2).filter(|&side| has_lost[side]) {
                ends[1 - side].node_port().inspect(|&at| self.stop_receiver(at, Some(ends[side])));
            }
        }
        self.schedule_end_of_cut(link);
        self.retrain(link);
    }
}
