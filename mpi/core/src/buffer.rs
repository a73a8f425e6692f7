//! A user's buffer, seen as the stream of bytes that a message carries.

use core::ptr;

/// Memory to send from or receive into, addressed by position in its packed form.
#[derive(Clone, Debug)]
pub struct Buffer {
    base: *mut u8,
    len: usize,
}

// SAFETY: whoever made the buffer lent its memory to the operation, whichever thread runs that.
unsafe impl Send for Buffer {}

impl Buffer {
    /// A buffer of no bytes.
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), len: 0 };

    /// The `len` bytes at `base`.
    ///
    /// # Safety
    /// Until every operation given this buffer or a clone has completed, the memory must stay valid
    /// and nothing else may write it. If one of them receives, nothing else may read it either.
    #[inline]
    pub const unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self { base, len }
    }

    /// The length of the packed form, in bytes.
    #[inline]
    pub const fn size(&self) -> usize {
        self.len
    }

    /// The first byte, if the memory already has the packed form.
    #[inline]
    pub const fn contiguous(&self) -> Option<*mut u8> {
        Some(self.base)
    }

    /// Fills `packed` with the packed form from `offset` on. Panics if that runs past the end.
    #[inline]
    pub fn read(&self, offset: usize, packed: &mut [u8]) {
        assert!(offset <= self.len && packed.len() <= self.len - offset);
        // SAFETY: the range lies inside the memory that the constructor was promised.
        unsafe { ptr::copy(self.base.wrapping_add(offset), packed.as_mut_ptr(), packed.len()) }
    }

    /// Stores `packed` as the packed form from `offset` on. Panics if that runs past the end.
    #[inline]
    pub fn write(&self, offset: usize, packed: &[u8]) {
        assert!(offset <= self.len && packed.len() <= self.len - offset);
        // SAFETY: as in `read`.
        unsafe { ptr::copy(packed.as_ptr(), self.base.wrapping_add(offset), packed.len()) }
    }
}
