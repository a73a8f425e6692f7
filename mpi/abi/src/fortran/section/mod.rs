//! The array sections that `mpi_f08` takes as buffers, such as `a(1:n:2, :)`.
//!
//! By the standard, a call sees a section as if its elements had been copied side by side. A buffer
//! with its own count and datatype gets a new datatype that picks the same bytes from the section,
//! so nothing is copied (`datatype`). The buffers of a collective share datatypes, or have a
//! displacement for each peer, so there the copy is really made (`copies`).

mod bounds;
mod copies;
mod datatype;

use core::ffi::{c_int, c_void};
use core::slice;

use k2mpi_core::{Result, ensure};
use smallvec::SmallVec;

use super::convert;
use crate::arg::Name;
pub use bounds::check_copy;
pub use copies::Copies;
pub use datatype::{items, partitions};

/// The start of Fortran 2018's `CFI_cdesc_t`, which a `BIND(C)` procedure gets.
#[repr(C)]
struct CfiDescriptor {
    base: *mut c_void,
    element_size: usize,
    version: c_int,
    rank: u8,
    /// For each dimension: its lower bound, its extent, and its stride in bytes.
    dimensions: [[isize; 3]; 0],
}

/// The start of the descriptor that other procedures get from gfortran, since version 8.
#[repr(C)]
struct GfortranDescriptor {
    base: *mut c_void,
    offset: isize,
    element_size: usize,
    version: c_int,
    rank: u8,
    /// The unit of the strides, in bytes. It exceeds the size of an element in a pointer to
    /// components, such as `p => particles%id`, and in a `CLASS` array of an extended type.
    span: isize,
    /// For each dimension: its stride, its lower bound, and its upper bound.
    dimensions: [[isize; 3]; 0],
}

/// One of the nested loops that visit a section's runs.
#[derive(Clone, Copy)]
struct Loop {
    count: i64,
    /// In bytes. It may be negative.
    stride: i64,
}

/// The memory of a buffer argument: runs of bytes, at the steps of nested loops.
pub struct Section {
    base: *mut c_void,
    /// The bytes in a run.
    run: i64,
    /// The innermost comes first. A contiguous section has none.
    loops: SmallVec<[Loop; 2]>,
}

impl Section {
    /// # Safety
    /// `descriptor` must be a `CFI_cdesc_t`.
    pub unsafe fn from_cfi(descriptor: *mut c_void) -> Self {
        let whole = descriptor.cast::<CfiDescriptor>();
        // SAFETY: the descriptor has as many dimensions as its rank.
        let (it, dimensions) = unsafe {
            let first = (&raw const (*whole).dimensions).cast::<[isize; 3]>();
            (&*whole, slice::from_raw_parts(first, (*whole).rank.into()))
        };
        let loops = dimensions.iter().map(|&[_, extent, stride]| (extent, stride));
        Self::new(it.base, it.element_size, loops)
    }

    /// # Safety
    /// `descriptor` must be gfortran's own.
    pub unsafe fn from_gfortran(descriptor: *mut c_void) -> Self {
        let whole = descriptor.cast::<GfortranDescriptor>();
        // SAFETY: the descriptor has as many dimensions as its rank.
        let (it, dimensions) = unsafe {
            let first = (&raw const (*whole).dimensions).cast::<[isize; 3]>();
            (&*whole, slice::from_raw_parts(first, (*whole).rank.into()))
        };
        let in_bytes = |&[stride, lower, upper]: &[isize; 3]| {
            (upper.wrapping_sub(lower).wrapping_add(1), stride.wrapping_mul(it.span))
        };
        Self::new(it.base, it.element_size, dimensions.iter().map(in_bytes))
    }

    /// Merges the dimensions, each an extent and a stride, that continue each other.
    fn new(
        base: *mut c_void,
        element_size: usize,
        dimensions: impl Iterator<Item = (isize, isize)>,
    ) -> Self {
        let mut section = Self::contiguous(convert::pointer(base));
        section.run = element_size as i64;
        for (count, stride) in dimensions.map(|(count, stride)| (count as i64, stride as i64)) {
            match section.loops.last_mut() {
                // The array is empty, or it has an assumed size and so is contiguous.
                _ if count <= 0 || element_size == 0 => return Self::contiguous(section.base),
                _ if count == 1 => {}
                None if stride == section.run => section.run *= count,
                Some(inner) if stride == inner.count * inner.stride => inner.count *= count,
                _ => section.loops.push(Loop { count, stride }),
            }
        }
        section
    }

    fn contiguous(base: *mut c_void) -> Self {
        Self { base, run: 0, loops: SmallVec::new() }
    }

    /// The first element's address, or the C constant that it stands for.
    pub fn base(&self) -> *mut c_void {
        self.base
    }

    pub fn is_contiguous(&self) -> bool {
        self.loops.is_empty()
    }

    /// For memory that the program hands over whole, such as a window's.
    pub fn check_contiguous(&self, name: Name) -> Result<()> {
        ensure!(
            self.is_contiguous(),
            Buffer,
            "{name} is an array section with gaps, but must be contiguous"
        );
        Ok(())
    }

    /// The bytes that the innermost `depth` loops visit.
    fn size_within(&self, depth: usize) -> i64 {
        self.loops[..depth].iter().fold(self.run, |size, it| size * it.count)
    }

    fn size(&self) -> i64 {
        self.size_within(self.loops.len())
    }

    /// The distance from the first element to the byte that a copy would have at `position`.
    fn displacement(&self, position: i64) -> i64 {
        let (mut runs, mut displacement) = (position / self.run, position % self.run);
        for Loop { count, stride } in &self.loops {
            displacement += runs % count * stride;
            runs /= count;
        }
        displacement
    }
}
