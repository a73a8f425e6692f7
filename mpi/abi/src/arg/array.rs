//! C arrays, whose length comes from another argument.

use core::slice;

use k2mpi_core::Result;

use super::{Name, non_null};

/// An array to read.
#[derive(Clone, Copy)]
pub struct Array<T>(*const T, Name);

/// An array to fill or change.
pub struct ArrayMut<T>(*mut T, Name);

impl<T> Array<T> {
    /// # Safety
    /// Unless it is null, `first` must lead to as many items as will be taken, for the whole call.
    #[inline]
    pub unsafe fn new(first: *const T, name: Name) -> Self {
        Self(first, name)
    }

    /// The first `len` items. Only an empty array may be null.
    #[inline]
    pub fn take<'a>(self, len: usize) -> Result<&'a [T]> {
        if len == 0 {
            return Ok(&[]);
        }
        // SAFETY: `new` was promised the items.
        Ok(unsafe { slice::from_raw_parts(non_null(self.0.cast_mut(), self.1)?.as_ptr(), len) })
    }
}

impl<T> ArrayMut<T> {
    /// # Safety
    /// As for [`Array::new`].
    #[inline]
    pub unsafe fn new(first: *mut T, name: Name) -> Self {
        Self(first, name)
    }

    /// The first `len` items. Only an empty array may be null.
    #[inline]
    pub fn take<'a>(self, len: usize) -> Result<&'a mut [T]> {
        if len == 0 {
            return Ok(&mut []);
        }
        // SAFETY: `new` was promised the items.
        Ok(unsafe { slice::from_raw_parts_mut(non_null(self.0, self.1)?.as_ptr(), len) })
    }

    /// Like `take`, for an optional array: a null pointer gives an empty slice.
    pub fn unless_null<'a>(self, len: usize) -> &'a mut [T] {
        self.take(len).unwrap_or_default()
    }
}
