//! Adding extents to the lease table, and removing them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::IdleMarks;
use super::placement::{choose, gaps};
use crate::NodeSession;
use crate::jobs::Jobs;

impl NodeSession {
    pub(super) fn idle_marks(&self) -> io::Result<Arc<IdleMarks>> {
        if let Some(marks) = self.idle_marks.get() {
            return Ok(marks.clone());
        }
        let marks = IdleMarks::open(&crate::run_dir::path(self.attachment.bus.system()))?;
        Ok(self.idle_marks.get_or_init(|| marks.into()).clone())
    }

    /// The bus addresses of the node's pool, which may be none.
    pub(crate) fn pool(&self) -> Range<u32> {
        self.config.arena.pool().map_or(0..0, |pool| pool.bus())
    }

    /// Lists a new extent of `len` bytes with the lease of `shares`, if the pool has room.
    pub(super) fn grant_extent(
        &self,
        shares: &Range<u8>,
        len: u32,
    ) -> io::Result<Option<Range<u32>>> {
        let (lock_file, marks) = (&self.attachment.lock_file, self.idle_marks()?);
        let grant = || {
            lock_file.update_jobs(|jobs| {
                let Some(extent) = self.make_room(jobs, &marks, len) else { return Ok(None) };
                // A rank that died may have left its mark here.
                marks.clear(&extent);
                let lease = jobs.leases_mut().find(|lease| lease.shares == *shares);
                let deleted = || io::Error::other("the node's lease table has been deleted");
                lease.ok_or_else(deleted)?.extents.push(extent.clone());
                Ok::<_, io::Error>(Some(extent))
            })
        };
        let extent = match grant()? {
            None => self.reclaim().and_then(|()| grant())?,
            extent => extent,
        };
        self.await_last_writes().map(|()| extent)
    }

    /// Finds a place for `len` bytes. If it must, it takes idle extents from their ranks.
    fn make_room(&self, jobs: &mut Jobs, marks: &IdleMarks, len: u32) -> Option<Range<u32>> {
        loop {
            if let Some(free) = choose(&gaps(&self.pool(), jobs.extents()), len) {
                return Some(free);
            }
            let in_use = jobs.extents().filter(|extent| !marks.is_marked(extent));
            let wanted = choose(&gaps(&self.pool(), in_use), len)?;
            // An extent's rank may take it back first. The next round then looks elsewhere.
            let is_taken = |it: &mut Range<u32>| {
                it.start < wanted.end && wanted.start < it.end && marks.clear(it)
            };
            for lease in jobs.leases_mut() {
                lease.extents.extract_if(.., is_taken).for_each(|extent| self.retire(extent));
            }
        }
    }

    /// Frees an extent of the lease of `shares`. If that fails, it merely lasts as long as the lease.
    pub(super) fn release_extent(&self, shares: &Range<u8>, extent: &Range<u32>) {
        // Outside the mutex, since cleaning a large extent takes long.
        self.retire(extent.clone());
        _ = self.attachment.lock_file.update_jobs(|jobs| {
            let lease = jobs.leases_mut().find(|lease| lease.shares == *shares);
            lease.into_iter().for_each(|lease| lease.extents.retain(|it| it != extent));
            self.idle_marks().map(|marks| marks.note_release())
        });
    }

    fn retire(&self, extent: Range<u32>) {
        // This fails only for an extent that nobody could map, and so nobody has written.
        _ = self.attachment.bus.clean_pool(extent.clone());
        self.attachment.bus.discard_pool(extent);
    }

    /// Frees the extents of the jobs that have ended everywhere. The node's mutex must be held.
    pub(crate) fn release_extents_of_ended(&self, jobs: &mut Jobs) {
        let ended = jobs.entries.iter_mut().filter(|entry| entry.has_ended_everywhere());
        for lease in ended.flat_map(|entry| &mut entry.leases) {
            for extent in lease.extents.drain(..) {
                self.attachment.bus.discard_pool(extent);
                self.idle_marks().iter().for_each(|marks| marks.note_release());
            }
        }
    }
}
