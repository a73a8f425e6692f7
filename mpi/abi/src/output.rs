//! Turns what a body returns into what C expects.

use core::ffi::{c_int, c_void};

use k2mpi_core::Result;

use crate::arg::Integer;
use crate::constants::UNDEFINED;
use crate::errhandler::CallObject;
use crate::handle::{Handle, Object, SharedHandle};

/// A result that C receives as a `C`.
pub trait Output<C> {
    /// `call_object` is the object that the call was made on. A new communicator inherits its error
    /// handler, and a request remembers it to report errors to.
    fn into_c(self, call_object: CallObject) -> Result<C>;
}

/// `None`, or a number too large for its C type, becomes `MPI_UNDEFINED`.
macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl<C: Integer> Output<C> for $type {
            #[inline]
            fn into_c(self, call_object: CallObject) -> Result<C> {
                Some(self).into_c(call_object)
            }
        }

        impl<C: Integer> Output<C> for Option<$type> {
            #[inline]
            fn into_c(self, _: CallObject) -> Result<C> {
                let number = self.and_then(|number| C::narrow(number.try_into().ok()?));
                Ok(number.unwrap_or(C::from_int(UNDEFINED)))
            }
        }
    )*};
}
numbers!(i32 i64 isize u32 u64 usize);

impl Output<c_int> for bool {
    #[inline]
    fn into_c(self, _: CallObject) -> Result<c_int> {
        Ok(self.into())
    }
}

impl Output<Self> for *mut c_void {
    fn into_c(self, _: CallObject) -> Result<Self> {
        Ok(self)
    }
}

impl<T> Output<Self> for Handle<T> {
    #[inline]
    fn into_c(self, _: CallObject) -> Result<Self> {
        Ok(self)
    }
}

impl<T: Object> Output<Handle<T>> for SharedHandle<T> {
    fn into_c(self, _: CallObject) -> Result<Handle<T>> {
        Ok(self.into_handle())
    }
}

impl<T: Object, R: Output<Handle<T>>> Output<Handle<T>> for Option<R> {
    #[inline]
    fn into_c(self, call_object: CallObject) -> Result<Handle<T>> {
        self.map_or(Ok(Handle::NULL), |object| object.into_c(call_object))
    }
}
