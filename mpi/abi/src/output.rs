//! Turns what a body returns into what C expects.

use core::ffi::{c_int, c_void};

use k2mpi_core::Result;

use crate::arg::Integer;
use crate::constants::UNDEFINED;
use crate::errhandler::Origin;
use crate::handle::{Handle, Object, Shared};

/// A result that C receives as a `C`.
pub trait Output<C> {
    /// `origin` is the object that the call was made on. Communicators inherit its error handler,
    /// and requests remember it for theirs.
    fn into_c(self, origin: Origin) -> Result<C>;
}

/// A number that its C type cannot hold, or none, is `MPI_UNDEFINED`.
macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl<C: Integer> Output<C> for $type {
            #[inline]
            fn into_c(self, origin: Origin) -> Result<C> {
                Some(self).into_c(origin)
            }
        }

        impl<C: Integer> Output<C> for Option<$type> {
            #[inline]
            fn into_c(self, _: Origin) -> Result<C> {
                let number = self.and_then(|number| C::narrow(number.try_into().ok()?));
                Ok(number.unwrap_or(C::from_int(UNDEFINED)))
            }
        }
    )*};
}
numbers!(i32 i64 isize u32 u64 usize);

impl Output<c_int> for bool {
    #[inline]
    fn into_c(self, _: Origin) -> Result<c_int> {
        Ok(self.into())
    }
}

impl Output<Self> for *mut c_void {
    fn into_c(self, _: Origin) -> Result<Self> {
        Ok(self)
    }
}

impl<T> Output<Self> for Handle<T> {
    #[inline]
    fn into_c(self, _: Origin) -> Result<Self> {
        Ok(self)
    }
}

impl<T: Object> Output<Handle<T>> for Shared<T> {
    fn into_c(self, _: Origin) -> Result<Handle<T>> {
        Ok(self.into_handle())
    }
}

impl<T: Object, R: Output<Handle<T>>> Output<Handle<T>> for Option<R> {
    #[inline]
    fn into_c(self, origin: Origin) -> Result<Handle<T>> {
        self.map_or(Ok(Handle::NULL), |object| object.into_c(origin))
    }
}
