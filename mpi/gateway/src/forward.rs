//! The gateway process: it receives segments on one trunk and queues them on another.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use crate::WINDOW;
use crate::trunk::{Kind, Segment, Trunk, cost, garbled};
use k2mpi_btl::{Btl, Fragment, LinkError, Peer};

/// The most segments received from one BTL before they are forwarded.
const BATCH: usize = 16;

/// Forwards segments from trunk to trunk.
pub struct Gateway {
    btls: Vec<Box<dyn Btl>>,
    /// Each rank's trunk, with the index of its BTL.
    trunks: BTreeMap<Peer, (usize, Trunk)>,
    /// The credit not yet returned, by sender and receiver.
    owed: BTreeMap<(Peer, Peer), u32>,
}

impl Gateway {
    /// Each of `trunks` comes with the index in `btls` of the BTL that it runs over.
    pub fn new(btls: Vec<Box<dyn Btl>>, trunks: impl IntoIterator<Item = (usize, Trunk)>) -> Self {
        let trunks = trunks.into_iter().map(|(btl, trunk)| (trunk.to, (btl, trunk))).collect();
        Self { btls, trunks, owed: BTreeMap::new() }
    }

    /// Receives and forwards what it can without blocking. Returns whether anything moved.
    pub fn progress(&mut self) -> Result<bool, LinkError> {
        Ok(self.receive()? | self.forward()?)
    }

    /// How long the process may sleep before some BTL must be polled.
    pub fn sleep_limit(&mut self) -> Option<Duration> {
        self.btls.iter_mut().filter_map(|btl| btl.sleep_limit()).min()
    }

    fn receive(&mut self) -> Result<bool, LinkError> {
        let mut busy = false;
        for btl in &mut self.btls {
            for _ in 0..BATCH {
                let Some(Fragment { from, bytes }) = btl.peek(&mut ())? else { break };
                let segment = Segment::parse(bytes).filter(|segment| segment.kind != Kind::Credit);
                let Segment { remote, kind, bytes } = segment.ok_or_else(|| garbled(from))?;
                let (_, onward) = self.trunks.get_mut(&remote).ok_or_else(|| garbled(from))?;
                onward.push(Segment { remote: from, kind, bytes: bytes.to_vec() });
                btl.release()?;
                busy = true;
            }
        }
        Ok(busy)
    }

    fn forward(&mut self) -> Result<bool, LinkError> {
        let (mut busy, mut credits) = (false, Vec::new());
        for (&receiver, (btl, trunk)) in &mut self.trunks {
            while let Some(Segment { remote, kind, bytes }) =
                trunk.send_next(&mut *self.btls[*btl])?
            {
                let owed = self.owed.entry((remote, receiver)).or_default();
                *owed += cost(kind, bytes.len());
                if *owed >= WINDOW / 4 {
                    let bytes = core::mem::take(owed).to_le_bytes().into();
                    credits.push((remote, Segment { remote: receiver, kind: Kind::Credit, bytes }));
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
