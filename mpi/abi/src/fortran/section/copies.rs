//! Contiguous copies of sections, for collectives and for packed buffers.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::ptr;

use k2mpi_core::Result;
use k2mpi_core::buffer::zeroed;

use super::Section;
use super::bounds::Bounds;
use crate::constants::SUCCESS;
use crate::handle::Handle;
use crate::request::{AbiRequest, Staging};
use crate::sync::Lock;

struct SectionCopy {
    section: Section,
    /// It is dropped first, so that no other memory at that address is taken for this copy.
    _bounds: Bounds,
    /// What the call reads and writes.
    bytes: Vec<u8>,
    /// What `bytes` held before the call, or nothing if the call only reads. Only the bytes that
    /// differ are copied back, because the program may change those that the call does not receive.
    before: Vec<u8>,
}

// SAFETY: the program lent the section to the operation, whichever thread completes that.
unsafe impl Send for SectionCopy {}

impl SectionCopy {
    /// Each run's position in the copy, and its address in the section.
    fn runs(section: &Section) -> impl Iterator<Item = (usize, *mut u8)> {
        let address =
            |at| section.base.cast::<u8>().wrapping_offset(section.displacement(at) as isize);
        (0..section.size()).step_by(section.run as usize).map(move |at| (at as usize, address(at)))
    }

    fn copy_in(&mut self) {
        for (position, address) in Self::runs(&self.section) {
            // SAFETY: the descriptor vouches for the run, and the copy has the section's size.
            unsafe {
                ptr::copy(address, self.bytes.as_mut_ptr().add(position), self.section.run as usize)
            };
        }
        let len = self.before.len();
        self.before.copy_from_slice(&self.bytes[..len]);
    }

    fn copy_out(&mut self) {
        if self.before.is_empty() {
            return;
        }
        for (position, address) in Self::runs(&self.section) {
            let run = position..position + self.section.run as usize;
            let pairs = self.bytes[run.clone()].iter().zip(&mut self.before[run]);
            for (index, (&new, old)) in pairs.enumerate().filter(|(_, (new, old))| **new != **old) {
                // SAFETY: the descriptor vouches for the run.
                unsafe { address.add(index).write(new) };
                *old = new;
            }
        }
    }
}

/// The copies of one call's buffers.
#[derive(Default)]
pub struct Copies(Lock<Vec<SectionCopy>>);

impl Copies {
    /// Returns the section if it is contiguous, and otherwise a copy.
    pub fn add(&self, section: Section, is_written: bool) -> Result<Section> {
        if section.is_contiguous() {
            return Ok(section);
        }
        let size = section.size() as usize;
        let (bytes, before) = (zeroed(size)?, zeroed(if is_written { size } else { 0 })?);
        let mut copy = SectionCopy { section, _bounds: Bounds::of(&bytes), bytes, before };
        copy.copy_in();
        let contiguous = Section::contiguous(copy.bytes.as_mut_ptr().cast());
        self.0.lock().push(copy);
        Ok(contiguous)
    }

    /// Leaves the copies to the request of a call that has returned `code`.
    ///
    /// # Safety
    /// If the call has succeeded, `request` must be its result.
    pub unsafe fn pass_to(self, request: *mut Handle<AbiRequest>, code: c_int) {
        if code == SUCCESS {
            // SAFETY: the program gets the handle only when the Fortran routine returns.
            unsafe { (*request).stage(Box::new(self)) };
        }
    }
}

impl Staging for Copies {
    fn copy_in(&self) {
        self.0.lock().iter_mut().for_each(SectionCopy::copy_in);
    }

    fn copy_out(&self) {
        self.0.lock().iter_mut().for_each(SectionCopy::copy_out);
    }
}
