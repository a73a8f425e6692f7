//! The gateway's side.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use super::WINDOW;
use super::trunk::{Kind, Piece, Trunk, cost, garbled};
use crate::{Btl, Fragment, LinkError, Peer};

/// The most pieces taken from one BTL before they are passed on.
const BATCH: usize = 16;

/// What passes pieces from trunk to trunk.
pub struct Gateway {
    btls: Vec<Box<dyn Btl>>,
    /// By rank, with the place of its BTL.
    trunks: BTreeMap<Peer, (usize, Trunk)>,
    /// What has left for a receiver and its sender has not been told of, by sender and receiver.
    owed: BTreeMap<(Peer, Peer), u32>,
}

impl Gateway {
    /// Each of `trunks` comes with the place in `btls` of the one that it runs over.
    pub fn new(btls: Vec<Box<dyn Btl>>, trunks: impl IntoIterator<Item = (usize, Trunk)>) -> Self {
        let trunks = trunks.into_iter().map(|(btl, trunk)| (trunk.to, (btl, trunk))).collect();
        Self { btls, trunks, owed: BTreeMap::new() }
    }

    /// Does what can be done without waiting, and says whether there was anything.
    pub fn progress(&mut self) -> Result<bool, LinkError> {
        Ok(self.take_in()? | self.pass_on()?)
    }

    /// How long it may sleep before some transport needs it.
    pub fn sleep_limit(&self) -> Option<Duration> {
        self.btls.iter().filter_map(|btl| btl.sleep_limit()).min()
    }

    fn take_in(&mut self) -> Result<bool, LinkError> {
        let mut busy = false;
        for btl in &mut self.btls {
            for _ in 0..BATCH {
                let Some(Fragment { from, bytes }) = btl.peek()? else { break };
                let piece = Piece::parse(bytes).filter(|piece| piece.kind != Kind::Credit);
                let Piece { far, kind, bytes } = piece.ok_or_else(|| garbled(from))?;
                let (_, onward) = self.trunks.get_mut(&far).ok_or_else(|| garbled(from))?;
                onward.push(Piece { far: from, kind, bytes: bytes.to_vec() });
                btl.release()?;
                busy = true;
            }
        }
        Ok(busy)
    }

    fn pass_on(&mut self) -> Result<bool, LinkError> {
        let (mut busy, mut credits) = (false, Vec::new());
        for (&receiver, (btl, trunk)) in &mut self.trunks {
            while let Some(Piece { far, kind, bytes }) = trunk.send_next(&mut *self.btls[*btl])? {
                let owed = self.owed.entry((far, receiver)).or_default();
                *owed += cost(kind, bytes.len());
                if *owed >= WINDOW / 4 {
                    let bytes = core::mem::take(owed).to_le_bytes().into();
                    credits.push((far, Piece { far: receiver, kind: Kind::Credit, bytes }));
                }
                busy = true;
            }
        }
        for (sender, credit) in credits {
            self.trunks.get_mut(&sender).ok_or_else(|| garbled(sender))?.1.push(credit);
        }
        Ok(busy)
    }
}
