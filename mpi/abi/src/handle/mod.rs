//! MPI handles. A predefined object has the small constant that the ABI gives it; any other has an
//! index into its kind's [`Table`].

mod table;

use core::ffi::c_int;
use core::marker::PhantomData;
use core::mem;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use k2mpi_core::{Class, Error, Result, error};
pub use table::Table;

use crate::arg::Name;

/// A kind of object that C refers to by handles.
pub trait Object: Sized + Sync + 'static {
    /// Its name in error messages.
    const NOUN: &str;
    /// The value and the name of its null handle.
    const NULL: (usize, &str);
    /// The class of error for a bad handle.
    const CLASS: Class;
    /// Whether one may be created for every message. Its table then locks only under
    /// `MPI_THREAD_MULTIPLE`.
    const FREQUENT: bool = false;

    fn table() -> &'static Table<Self>;

    /// The object that the standard names by the handle `value`.
    #[inline]
    fn predefined(_value: usize) -> Option<&'static Self> {
        None
    }

    /// A specific error for a `value` that is valid only at other times, such as `MPI_COMM_WORLD`
    /// before `MPI_Init`.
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

/// The C handle of a `T`. It comes from the program, so it may hold any value.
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

    /// Stores `object` and returns its new handle.
    #[inline]
    pub fn new(object: T) -> Result<Self> {
        let full =
            || error!(NoMem, "no room for another {}; the limit is {}", T::NOUN, table::CAPACITY);
        T::table().insert(object).map(Self::from_value).ok_or_else(full)
    }

    /// The fast path's [`new`](Self::new). If a slot is free, calls `start`, and builds the object
    /// from its result with `make`.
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

    /// Like [`get`](Self::get), without building an error.
    #[inline]
    pub fn find<'a>(self) -> Option<&'a T> {
        // SAFETY: the slot is full, and the standard forbids freeing an object during its use.
        T::predefined(self.0)
            .or_else(|| T::table().find(self.0).map(|slot| unsafe { &*slot.object() }))
    }

    /// The object, to change.
    ///
    /// # Safety
    /// Nothing else may use the handle meanwhile.
    pub unsafe fn find_mut<'a>(self) -> Option<&'a mut T> {
        // SAFETY: the slot is full, and the caller has it alone.
        T::table().find(self.0).map(|slot| unsafe { &mut *slot.object() })
    }

    /// Fails unless the program may free the object.
    pub fn check_freeable(self, name: Name) -> Result<()> {
        T::table().find(self.0).map(drop).ok_or_else(|| self.invalid(name))
    }

    /// Removes the object from its table, and sets the handle to null.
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

/// A counted reference to an object. The handle stays valid until the last reference is dropped.
pub struct SharedHandle<T: Object>(Handle<T>);

impl<T: Object> SharedHandle<T> {
    /// A reference to a predefined object, which is not counted.
    pub const fn predefined(value: usize) -> Self {
        Self(Handle::from_value(value))
    }

    /// Adds a reference to the object of `handle`.
    pub fn new(handle: Handle<T>, name: Name) -> Result<Self> {
        handle.get(name)?;
        Ok(Self::add_owner(handle))
    }

    /// Takes over the program's reference, and sets its handle to null.
    pub fn take(handle: &mut Handle<T>, name: Name) -> Result<Self> {
        handle.get(name)?;
        Ok(Self(mem::replace(handle, Handle::NULL)))
    }

    /// Gives this reference to the program.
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

impl<T: Object> Clone for SharedHandle<T> {
    fn clone(&self) -> Self {
        Self::add_owner(self.0)
    }
}

impl<T: Object> Drop for SharedHandle<T> {
    fn drop(&mut self) {
        if T::table().find(self.0.0).is_some_and(|slot| slot.owners.fetch_sub(1, AcqRel) == 1) {
            T::table().remove(self.0.0);
        }
    }
}
