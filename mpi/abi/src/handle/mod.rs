//! Handles: small numbers for the predefined objects, and places in a [`Table`] for the rest.

mod table;

use core::ffi::c_int;
use core::marker::PhantomData;
use core::mem;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use k2mpi_core::{Class, Error, Result, error};
pub use table::Table;

use crate::arg::Name;

/// A kind of object that C knows by handles.
pub trait Object: Sized + Sync + 'static {
    /// What messages call it.
    const NOUN: &str;
    /// The value and the name of its null handle.
    const NULL: (usize, &str);
    /// The class of error for a bad handle.
    const CLASS: Class;
    /// Whether every message may make one, so that its table must not lock without need.
    const FREQUENT: bool = false;

    fn table() -> &'static Table<Self>;

    /// The object that the standard names by the handle `value`.
    #[inline]
    fn predefined(_value: usize) -> Option<&'static Self> {
        None
    }

    /// Why `value` may be no handle at this moment, though it is at others.
    fn unavailable(_value: usize) -> Option<Error> {
        None
    }
}

/// Implements the required items of [`Object`].
macro_rules! object {
    ($type:ty, $noun:literal, $null:ident, $class:ident) => {
        const NOUN: &str = $noun;
        const NULL: (usize, &str) = ($crate::constants::$null, concat!("MPI_", stringify!($null)));
        const CLASS: k2mpi_core::Class = k2mpi_core::Class::$class;

        #[inline]
        fn table() -> &'static $crate::handle::Table<Self> {
            static TABLE: $crate::handle::Table<$type> = $crate::handle::Table::new();
            &TABLE
        }
    };
}
pub(crate) use object;

/// What C passes for a `T`. It may be any number at all.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub const fn from_value(value: usize) -> Self {
        Self(value, PhantomData)
    }

    pub const fn value(self) -> usize {
        self.0
    }
}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self::from_value(T::NULL.0);

    /// Hands `object` over to C.
    #[inline]
    pub fn new(object: T) -> Result<Self> {
        let full =
            || error!(NoMem, "no room for another {}; the limit is {}", T::NOUN, table::CAPACITY);
        T::table().insert(object).map(Self::from_value).ok_or_else(full)
    }

    /// Like [`new`](Self::new), if a slot is at hand and `start` then gives what `make` needs.
    #[inline(always)]
    pub fn try_new<S>(
        start: impl FnOnce() -> Option<S>,
        make: impl FnOnce(S) -> T,
    ) -> Option<Self> {
        T::table().refill(start, make).map(Self::from_value)
    }

    /// The object. It lasts until the program frees it, so do not keep it across a user's callback.
    #[inline]
    pub fn get<'a>(self, name: Name) -> Result<&'a T> {
        self.find().ok_or_else(|| self.invalid(name))
    }

    /// As [`get`](Self::get), without a reason.
    #[inline]
    pub fn find<'a>(self) -> Option<&'a T> {
        // SAFETY: the slot is full, and the standard forbids freeing an object during its use.
        T::predefined(self.0)
            .or_else(|| T::table().find(self.0).map(|slot| unsafe { &*slot.object() }))
    }

    /// Fails unless the program may free the object.
    pub fn check_freeable(self, name: Name) -> Result<()> {
        T::table().find(self.0).map(drop).ok_or_else(|| self.invalid(name))
    }

    /// Takes the object back from C, and leaves the null handle.
    #[inline]
    pub fn take(&mut self, name: Name) -> Result<T> {
        let object = T::table().remove(self.0).ok_or_else(|| self.invalid(name))?;
        *self = Self::NULL;
        Ok(object)
    }

    #[cold]
    fn invalid(self, name: Name) -> Error {
        let (value, noun) = (self.0, T::NOUN);
        let new = |message| Error::new(T::CLASS, message);
        if self == Self::NULL {
            new(format_args!("{name} is {}, but must be a valid {noun}", T::NULL.1))
        } else if T::predefined(value).is_some() {
            new(format_args!(
                "{name} is a predefined {noun}, but must be one that the program made"
            ))
        } else if let Some(error) = T::unavailable(value) {
            error
        } else {
            new(format_args!("{name} is {value:#x}, which has been freed or never was a {noun}"))
        }
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

pub fn to_int<T>(handle: Handle<T>) -> c_int {
    handle.0 as c_int
}

pub fn from_int<T>(value: c_int) -> Handle<T> {
    Handle::from_value(value as usize)
}

/// One of several owners of an object, whose handle stays valid until the last has gone.
pub struct Shared<T: Object>(Handle<T>);

impl<T: Object> Shared<T> {
    /// Owns a predefined object, which needs no count.
    pub const fn predefined(value: usize) -> Self {
        Self(Handle::from_value(value))
    }

    /// Becomes one more owner.
    pub fn new(handle: Handle<T>, name: Name) -> Result<Self> {
        handle.get(name)?;
        Ok(Self::add_owner(handle))
    }

    /// Takes over the share that C had, and leaves the null handle.
    pub fn take(handle: &mut Handle<T>, name: Name) -> Result<Self> {
        handle.get(name)?;
        Ok(Self(mem::replace(handle, Handle::NULL)))
    }

    /// Hands this share over to C.
    pub fn into_handle(self) -> Handle<T> {
        mem::ManuallyDrop::new(self).0
    }

    pub fn handle(&self) -> Handle<T> {
        self.0
    }

    fn add_owner(handle: Handle<T>) -> Self {
        if let Some(slot) = T::table().find(handle.0) {
            slot.owners.fetch_add(1, Relaxed);
        }
        Self(handle)
    }
}

impl<T: Object> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self::add_owner(self.0)
    }
}

impl<T: Object> Drop for Shared<T> {
    fn drop(&mut self) {
        if T::table().find(self.0.0).is_some_and(|slot| slot.owners.fetch_sub(1, AcqRel) == 1) {
            T::table().remove(self.0.0);
        }
    }
}
