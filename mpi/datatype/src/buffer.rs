//! A user's buffer, seen as the stream of bytes that a message carries: its *packed form*.
//!
//! Any range of the packed form can be read or written, with no state kept between calls. So a
//! transport can pack each fragment straight into its own memory.

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::{ptr, slice};

use k2mpi_btl::StridedBuffer;

use crate::copy::{copy, copy_scattered};
use crate::datatype::{Datatype, Predefined, Runs};
use crate::{Result, ensure, error};

/// The size of the bounce buffer, on the stack, for a copy between two non-contiguous buffers.
const BOUNCE_BYTES: usize = 4096;

/// Memory to send from or receive into, addressed by position in its packed form.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The first byte or, if `scattered`, the address that the datatype's displacements count from.
    base: *mut u8,
    len: usize,
    /// The datatype, unless the memory is contiguous and so is its own packed form.
    scattered: Option<Datatype>,
}

// SAFETY: whoever made the buffer lent its memory to the operation, whichever thread runs that.
unsafe impl Send for Buffer {}
// SAFETY: sharing a buffer allows nothing that sending a clone does not.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of no bytes.
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), len: 0, scattered: None };

    /// The `len` bytes at `base`.
    ///
    /// # Safety
    /// Until every operation given this buffer or a clone has completed, the memory must stay valid
    /// and nothing else may write it. If one of them receives, nothing else may read it either.
    #[inline]
    pub const unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self { base, len, scattered: None }
    }

    /// `count` items of `datatype` at `base`, which is null (`MPI_BOTTOM`) if the type's
    /// displacements are addresses. Fails if they could not fit in memory.
    ///
    /// # Safety
    /// As for [`bytes`](Self::bytes), for every byte that the items name.
    #[inline]
    pub unsafe fn typed(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        match datatype.dense_size().and_then(|size| size.checked_mul(count)) {
            Some(len) if len <= isize::MAX as usize && !base.is_null() => {
                Ok(Self { base, len, scattered: None })
            }
            _ => Self::general(base, count, datatype),
        }
    }

    #[inline(never)]
    fn general(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        let len = datatype.packed_size(count)?;
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        let (lowest, _) = datatype.span(count).ok_or_else(|| {
            error!(Count, "{count} items of {datatype} are spread wider than the address space")
        })?;
        ensure!(
            !base.is_null() || (lowest != 0 && datatype.true_lower_bound() != 0),
            Buffer,
            "the buffer is null, but is to hold {count} items of {datatype}"
        );
        // Displacements may lead into any object whose address the program has taken.
        let base = ptr::with_exposed_provenance_mut::<u8>(base.expose_provenance());
        Ok(match datatype.is_contiguous(count) {
            true => Self { base: base.wrapping_offset(lowest as isize), len, scattered: None },
            false => Self { base, len, scattered: Some(datatype.clone()) },
        })
    }

    /// The length of the packed form, in bytes.
    #[inline]
    pub const fn size(&self) -> usize {
        self.len
    }

    /// The first byte, and whether the items have padding, if the memory is a plain array of `element`
    /// or has the packed form.
    pub(crate) fn as_array_of(&self, element: Predefined) -> Option<(*mut u8, bool)> {
        let is_array = self.scattered.as_ref().is_none_or(|it| it.predefined() == Some(element));
        is_array.then_some((self.base, self.scattered.is_some()))
    }

    /// The first byte, if the memory already has the packed form.
    #[inline]
    pub const fn contiguous(&self) -> Option<*mut u8> {
        if self.scattered.is_none() { Some(self.base) } else { None }
    }

    /// Part of the packed form. Panics if `range` runs past the end, or cuts a scattered item.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        let offset = match &self.scattered {
            None => range.start as isize,
            Some(datatype) => {
                let size = datatype.size() as usize;
                assert!(range.start.is_multiple_of(size) && range.end.is_multiple_of(size));
                (datatype.extent() as isize).wrapping_mul((range.start / size) as isize)
            }
        };
        Self { base: self.base.wrapping_offset(offset), len: range.len(), ..self.clone() }
    }

    /// The first `len` bytes of the packed form, which may end within an item. Panics if there are
    /// fewer.
    pub fn prefix(&self, len: usize) -> Self {
        assert!(len <= self.len);
        Self { len, ..self.clone() }
    }

    /// Whether [`slice`](Self::slice) can cut the buffer into `parts` equal parts.
    #[inline]
    pub fn divides_into(&self, parts: usize) -> bool {
        let item = self.scattered.as_ref().map_or(1, |datatype| datatype.size() as usize);
        (self.len / item).is_multiple_of(parts)
    }

    /// Whether the two buffers certainly share memory: both hold data, and they have the same
    /// address and layout.
    #[inline]
    pub fn aliases(&self, other: &Self) -> bool {
        self.is(other) && self.len > 0 && other.len > 0
    }

    /// Whether `other` has the same address and layout.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        self.base == other.base && self.scattered == other.scattered
    }

    /// The bytes, if the memory already has the packed form.
    ///
    /// # Safety
    /// The caller must be the operation that the buffer was lent to.
    #[inline(always)]
    pub unsafe fn as_slice<'a>(&self) -> Option<&'a [u8]> {
        // SAFETY: the constructor was promised the memory.
        self.contiguous()
            .filter(|it| !it.is_null())
            .map(|it| unsafe { slice::from_raw_parts(it, self.len) })
    }

    /// As [`as_slice`](Self::as_slice), for an operation that receives.
    ///
    /// # Safety
    /// The caller must be the receive that the buffer was lent to.
    #[inline(always)]
    pub unsafe fn as_mut_slice<'a>(&self) -> Option<&'a mut [u8]> {
        // SAFETY: likewise, and nothing else uses it meanwhile.
        self.contiguous()
            .filter(|it| !it.is_null())
            .map(|it| unsafe { slice::from_raw_parts_mut(it, self.len) })
    }

    /// The memory as evenly spaced runs, if it has that shape. A DMA engine can follow no other.
    pub fn blocks(&self) -> Option<StridedBuffer> {
        let Some(datatype) = &self.scattered else {
            return Some(StridedBuffer { start: self.base, len: self.len, count: 1, stride: 0 });
        };
        let Runs { offset, len, count, stride } = datatype.as_runs(self.len)?;
        Some(StridedBuffer { start: self.base.wrapping_offset(offset), len, count, stride })
    }

    /// The address that the program gave for this array of `datatype`, as a user's reduction
    /// expects it.
    pub fn origin(&self, datatype: &Datatype) -> *mut u8 {
        let first = if self.scattered.is_some() { 0 } else { datatype.true_lower_bound() };
        self.base.wrapping_offset((first as isize).wrapping_neg())
    }

    /// Fills `packed` with the packed form from `offset` on. Panics if that runs past the end.
    #[inline]
    pub fn read(&self, offset: usize, packed: &mut [u8]) {
        // SAFETY: the slice is writable for its length.
        unsafe { self.transfer::<true>(offset, packed.as_mut_ptr(), packed.len()) }
    }

    /// Stores `packed` as the packed form from `offset` on. Panics if that runs past the end.
    #[inline]
    pub fn write(&self, offset: usize, packed: &[u8]) {
        // SAFETY: the slice is readable for its length, and in this direction it is only read.
        unsafe { self.transfer::<false>(offset, packed.as_ptr().cast_mut(), packed.len()) }
    }

    /// Stores the packed form at the start of `target`'s. Panics if `target` is shorter.
    #[inline]
    pub fn copy_to(&self, target: &Self) {
        assert!(self.len <= target.len);
        match (self.contiguous(), target.contiguous()) {
            // SAFETY: a contiguous buffer is valid for its length, which is at least `self.len`.
            (_, Some(packed)) => unsafe { self.transfer::<true>(0, packed, self.len) },
            // SAFETY: likewise.
            (Some(packed), _) => unsafe { target.transfer::<false>(0, packed, self.len) },
            _ => self.copy_via_bounce(target),
        }
    }

    /// Appends `range` of the packed form to `bytes`.
    pub fn append_to(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        grow(bytes, range.len())?;
        self.read(range.start, &mut bytes[start..]);
        Ok(())
    }

    #[inline(never)]
    fn copy_via_bounce(&self, target: &Self) {
        let mut bounce = MaybeUninit::<[u8; BOUNCE_BYTES]>::uninit();
        for offset in (0..self.len).step_by(BOUNCE_BYTES) {
            let len = BOUNCE_BYTES.min(self.len - offset);
            // SAFETY: the bounce buffer holds `len` bytes, which the first call fills.
            unsafe {
                self.transfer::<true>(offset, bounce.as_mut_ptr().cast(), len);
                target.transfer::<false>(offset, bounce.as_mut_ptr().cast(), len);
            }
        }
    }

    /// Copies `len` bytes of the packed form, from `offset` on, to `packed` if `PACK`, else from it.
    ///
    /// # Safety
    /// `packed` must be valid for `len` bytes in that direction.
    #[inline]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the range lies inside the memory that the constructor was promised.
        unsafe {
            match &self.scattered {
                None => copy::<PACK>(self.base.wrapping_add(offset), packed, len),
                Some(datatype) => copy_scattered::<PACK>(self.base, datatype, offset, packed, len),
            }
        }
    }
}

/// A contiguous buffer that owns its bytes. It must outlive the operations that use it.
pub struct Packed {
    buffer: Buffer,
    bytes: Vec<u8>,
}

impl Packed {
    /// Allocates `size` zero bytes, or fails with `MPI_ERR_NO_MEM`.
    pub fn zeroed(size: usize) -> Result<Self> {
        let mut bytes = zeroed(size)?;
        Ok(Self { buffer: Buffer { base: bytes.as_mut_ptr(), len: size, scattered: None }, bytes })
    }

    /// Packs all of `original` into a new allocation.
    pub fn copy_of(original: &Buffer) -> Result<Self> {
        Self::zeroed(original.size()).inspect(|copy| original.copy_to(&copy.buffer))
    }

    /// The bytes as a [`Buffer`], to send from or receive into.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The bytes, once no receive is writing them.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Allocates `len` zero bytes. Fails with `MPI_ERR_NO_MEM` where `vec!` would end the process.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    grow(&mut bytes, len).map(|()| bytes)
}

/// Appends `more` zero bytes, or fails with `MPI_ERR_NO_MEM`.
pub fn grow(bytes: &mut Vec<u8>, more: usize) -> Result<()> {
    let lacking = |_| error!(NoMem, "there is no memory for a copy of {more} bytes");
    bytes.try_reserve_exact(more).map_err(lacking)?;
    bytes.resize(bytes.len() + more, 0);
    Ok(())
}
