//! A core's accesses to shared memory: through its [`Cache`](super::cache::Cache), and under the
//! rules for its [`Kernel`].

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use super::cache::{LINE_BYTES, around, lines};
use super::host::{Dsp, DspRun};
use super::kernel::{Buffer, Kernel, covers};
use super::memory::LOCAL;
use super::trace::Record;
use super::writers::Write;
use crate::ddr;
use crate::fault::{Checked, Violation, violation};

/// One dirty line in this many is evicted just before it would have been invalidated.
const EVICTION_ODDS: u32 = 4;

/// Within a buffer, one fault opens this much of the protected view.
const CHUNK_BYTES: u32 = 64 << 10;

impl Dsp {
    /// Where a program that was built for the host finds a bus address; null if no memory is there.
    /// Its accesses raise SIGSEGV, until [`Dsp::handle_fault`] has allowed them.
    pub fn pointer(&self, address: u32) -> *mut u8 {
        if LOCAL.contains(&address) {
            return self.local_memory().wrapping_add((address - LOCAL.start) as usize);
        }
        let found = self.locate(address, 1).ok();
        found.and_then(|it| self.cache.pointer(it.start)).unwrap_or(ptr::null_mut())
    }

    /// The bus address of such a pointer. One that is in none of the model's memories, such as a
    /// host-built kernel's stack, counts as the first byte of the core's own.
    pub fn address(&self, pointer: *const u8) -> u32 {
        let in_local = pointer.addr().wrapping_sub(self.local_memory().addr());
        if in_local < LOCAL.len() {
            return LOCAL.start + in_local as u32;
        }
        (self.cache.offset(pointer))
            .and_then(|offset| self.cluster.arenas().address(self.run.node, offset))
            .unwrap_or(LOCAL.start)
    }

    /// Makes ready for a load or a store of up to a line's worth of `bytes` in shared memory. The
    /// pointer is valid for that access. An error says what the program has done wrong, for
    /// [`Dsp::raise`].
    pub fn touch(&mut self, address: u32, bytes: u32, is_store: bool) -> Result<*mut u8, String> {
        let absent = |_| format!("accessed {address:#X}, where no memory is");
        let bytes = self.locate(address, bytes).map_err(absent)?;
        for offset in [bytes.start, bytes.end - 1] {
            self.fill_page(offset);
        }
        if is_store {
            self.check_store(bytes.clone()).map_err(|Violation(mistake)| mistake)?;
            lines(bytes.clone()).for_each(|line| self.cache.mark_stored(line));
        }
        Ok(self.cache.unprotected(bytes.start))
    }

    /// Allows the access that has faulted at `pointer`, and says whether that is in shared memory.
    /// An error is as for [`Dsp::touch`].
    pub fn handle_fault(&mut self, pointer: *const u8) -> Result<bool, String> {
        let Some(offset) = self.cache.offset(pointer) else { return Ok(false) };
        let Some(is_store) = self.cache.is_store_fault(offset) else { return Ok(false) };
        self.touch(self.address(pointer), 1, false)?;
        let (page, chunk) = (self.cache.page(offset), around(offset, CHUNK_BYTES));
        let holds_chunk = |it: &Buffer| covers(&it.bytes, &chunk) && (it.is_written || !is_store);
        let pages = match self.kernel.as_ref().is_some_and(|it| it.buffers.iter().any(holds_chunk))
        {
            true => chunk,
            false => page,
        };
        self.cache.pages(pages.clone()).for_each(|page| self.fill_page(page));
        if is_store {
            self.poison_gaps(&pages);
            self.touch(self.address(pointer), 1, true)?;
            if self.is_own(offset) && self.overlaps_buffer(&pages) {
                self.opened_by_library.push(pages.clone());
            }
        }
        self.cache.open(pages, is_store);
        Ok(true)
    }

    /// The offsets of `bytes` at a bus address.
    pub(super) fn locate(&self, address: u32, bytes: u32) -> Checked<Range<u32>> {
        let start = self.cluster.arenas().locate(self.run.node, address, bytes as usize)?.offset;
        match self.cache.pointer(start) {
            Some(_) => Ok(start..start + bytes),
            None => violation!("a 32-bit host gives the DSPs only the arena and MSMC SRAM"),
        }
    }

    fn is_own(&self, offset: u32) -> bool {
        self.own.iter().any(|it| it.contains(&offset))
    }

    fn overlaps_buffer(&self, bytes: &Range<u32>) -> bool {
        let mut buffers = self.kernel.iter().flat_map(|it| &it.buffers);
        buffers.any(|it| it.bytes.start < bytes.end && bytes.start < it.bytes.end)
    }

    fn check_store(&self, bytes: Range<u32>) -> Checked {
        let kernel = self.kernel.as_ref().filter(|_| !self.is_own(bytes.start));
        kernel.map_or(Ok(()), |kernel| kernel.check_write(bytes))
    }

    /// Poisons what no program can count on in `pages`: the rest of a written buffer's last line,
    /// and lines that the core has never had.
    fn poison_gaps(&mut self, pages: &Range<u32>) {
        let Some(kernel) = self.kernel.as_ref().filter(|it| !it.may_write(pages)) else { return };
        let ends = kernel.buffers.iter().filter(|it| it.is_written).map(|it| it.bytes.end);
        let mut gaps = Vec::from_iter(ends.filter(|it| pages.contains(it) && it % LINE_BYTES != 0));
        for line in lines(pages.clone()) {
            if !self.is_own(line) && !self.cache.is_used(line) {
                gaps.push(line);
            }
        }
        gaps.into_iter().for_each(|gap| self.cache.poison(gap));
    }

    fn fill_page(&mut self, offset: u32) {
        if self.cache.take_invalidation(offset) {
            self.fill(self.cache.page(offset));
        }
    }

    /// A line that another core has written may be a flag, and so counts as a signal from it.
    fn fill(&mut self, bytes: Range<u32>) {
        let (memory, DspRun { node, core, .. }) = (self.cluster.arenas(), self.run);
        let is_ddr = memory.address(node, bytes.start).is_some_and(|it| it >= ddr::START);
        for line in lines(bytes) {
            self.cache.fill(memory, line);
            let write = self.writers.latest(line);
            if write.core != core {
                self.signalled = self.signalled.max(write.time);
            }
            if is_ddr && self.overlaps_buffer(&(line..line + LINE_BYTES)) {
                self.cluster.state.dsp_reads()[node][core].fetch_add(LINE_BYTES.into(), Relaxed);
            }
        }
    }

    /// Lets fresh data into lines that have been invalidated.
    pub(super) fn refresh(&mut self, bytes: Range<u32>) {
        self.cache.invalidate(bytes).into_iter().for_each(|part| self.fill(part));
    }

    /// Writes back the dirty lines among `bytes`, or else discards most of them.
    pub(super) fn clean(&mut self, bytes: Range<u32>, is_write_back: bool) -> Checked {
        // The library writes back what it stores, and the kernel's first store is yet to be seen.
        while let Some(pages) = self.opened_by_library.pop() {
            self.cache.open(pages, false);
        }
        let dirty = self.cache.dirty_lines(bytes);
        if dirty.is_empty() {
            return Ok(());
        }
        self.check_changes(&dirty)?;
        let is_final = self.kernel.as_ref().is_some_and(|it| it.has_arrived);
        // Under the lock, so that nothing lands once the A15 has seen the core in reset.
        self.cluster.clone().operate(|machine| {
            let write =
                Write { time: self.writers.tick(), core: self.run.core, is_copy: false, is_final };
            let is_current = self.is_current(machine);
            for line in dirty {
                let leaves = is_write_back || machine.events.random(EVICTION_ODDS) == 0;
                let kernel = self.kernel.as_ref().filter(|_| is_current && !self.is_own(line));
                kernel.map_or(Ok(()), |it| {
                    it.claim_line(&self.writers, line, write, self.signalled)
                })?;
                if leaves && is_current {
                    self.cache.write_back(machine.arenas, line);
                    machine.nodes[self.run.node].counts.dsp_bytes[self.run.core] +=
                        u64::from(LINE_BYTES);
                }
                self.cache.discard(line);
            }
            Ok(())
        })
    }

    fn check_changes(&mut self, dirty: &[u32]) -> Checked {
        let Some(kernel) = &self.kernel else { return Ok(()) };
        for &line in dirty {
            if !self.is_own(line) {
                let (seen, clean) = self.cache.both(line);
                kernel.check_changes(line, (seen, clean))?;
            }
        }
        Ok(())
    }

    /// Acts on a record of the library's trace.
    pub(super) fn follow(&mut self, record: Record) -> Checked {
        match record {
            Record::Buffer { address, bytes, is_written } => {
                self.next_buffers.push((address, bytes, is_written));
            }
            Record::Begin { serial, place, cores, name } => {
                let core = self.run.core;
                let cores = ((1 << cores.min(8)) - 1_u32) << (core as u32).saturating_sub(place);
                let spans = mem::take(&mut self.next_buffers).into_iter().enumerate();
                let buffers = spans.map(|(index, (address, bytes, is_written))| {
                    match if bytes == 0 { Ok(0..0) } else { self.locate(address, bytes) } {
                        Ok(bytes) => Ok(Buffer { bytes, is_written }),
                        Err(_) => violation!("has buffer {index} at {address:#X}, where no {bytes} bytes of memory are"),
                    }
                });
                let buffers: Checked<_> = buffers.collect();
                // Errors name the kernel from here on.
                let kernel = self.kernel.insert(Kernel::new(name, (core, cores as u8), serial));
                kernel.buffers = buffers?;
                return self.follow(Record::Barrier);
            }
            Record::Barrier => {
                let Some(kernel) = &mut self.kernel else { return Ok(()) };
                self.cluster.operate(|_| kernel.enter_interval(&self.writers));
                self.cache.close();
            }
            Record::Signal => self.signalled = self.writers.tick(),
            Record::Copy { address, row_bytes, rows, stride } => {
                return self.check_copy(address, row_bytes, rows, stride);
            }
            Record::End => {
                let dirty = self.cache.dirty_lines(self.cache.all());
                self.check_changes(&dirty)?;
                self.cache.close();
                self.cache.forget_clean_pages(&dirty);
                self.kernel = None;
                self.own.clear();
                self.scratch_end = 0;
            }
            Record::Invalidation { address, bytes } => {
                if let (Ok(bytes), Some(kernel)) = (self.locate(address, bytes), &mut self.kernel) {
                    kernel.note_invalidation(&bytes, self.signalled);
                }
            }
            Record::Arrival => self.kernel.iter_mut().for_each(|it| it.has_arrived = true),
            Record::Scratch { end } => self.scratch_end = end,
            Record::Own { address, bytes } => {
                let bytes = self.locate(address, bytes)?;
                self.own.push(bytes);
            }
        }
        Ok(())
    }

    /// Checks the rows that EDMA is to write, unless they are outside shared memory.
    fn check_copy(&self, address: u32, row_bytes: u32, rows: u32, stride: u32) -> Checked {
        let (Some(kernel), Ok(first)) = (&self.kernel, self.locate(address, 1)) else {
            return Ok(());
        };
        if self.is_own(first.start) || row_bytes == 0 {
            return Ok(());
        }
        let claim = |write, row: u32| {
            let start = first.start.wrapping_add(row.wrapping_mul(stride));
            let bytes = start..start.saturating_add(row_bytes);
            kernel.check_write(bytes.clone())?;
            lines(bytes)
                .try_for_each(|line| kernel.claim_line(&self.writers, line, write, self.signalled))
        };
        let claimed = self.cluster.operate(|_| {
            let write = Write {
                time: self.writers.tick(),
                core: self.run.core,
                is_copy: true,
                is_final: false,
            };
            (0..rows).try_for_each(|row| claim(write, row))
        });
        claimed.map_err(|Violation(what)| Violation(format!("began an EDMA copy that {what}")))
    }
}
