//! Attributes as Fortran has them: integers, of the width of an address or, in MPI-1, of an `INTEGER`.

use alloc::sync::Arc;
use core::ffi::{c_int, c_void};

use k2mpi_core::Result;

use super::convert::procedure;
use crate::attribute::{self, AttrValue, Cached, Callbacks};
use crate::constants::{SUCCESS, WIN_BASE, WIN_SIZE};
use crate::errhandler::{Failure, Outcome};
use crate::handle::{self, Handle};

/// One of the two widths. Widening keeps the sign, and narrowing the low bits.
pub trait Number: Copy + Default + Sync + 'static {
    fn from_stored(value: usize) -> Self;
    fn to_stored(self) -> usize;

    fn store(self) -> AttrValue {
        AttrValue { number: self.to_stored(), cell: Some(Arc::new(self.to_stored())) }
    }
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            fn from_stored(value: usize) -> Self {
                value as Self
            }

            fn to_stored(self) -> usize {
                self as usize
            }
        }
    )*};
}
numbers!(c_int isize);

type Procedure = *mut c_void;
type Int = *mut c_int;
type CopyFn<N> = unsafe extern "C" fn(Int, Int, *mut N, *mut N, *mut N, Int, Int);
type DeleteFn<N> = unsafe extern "C" fn(Int, Int, *mut N, *mut N, Int);

struct Subroutines<N> {
    copy: CopyFn<N>,
    delete: DeleteFn<N>,
    state: N,
}

impl<T, N: Number> Callbacks<T> for Subroutines<N> {
    fn copy(
        &self,
        object: Handle<T>,
        mut key: c_int,
        old: &AttrValue,
    ) -> Outcome<Option<AttrValue>> {
        let (mut object, mut wanted, mut code) = (handle::to_int(object), 0, SUCCESS);
        let (mut state, mut old, mut new) = (self.state, N::from_stored(old.number), N::default());
        // SAFETY: the program gave this subroutine for this purpose.
        unsafe {
            (self.copy)(
                &mut object,
                &mut key,
                &mut state,
                &mut old,
                &mut new,
                &mut wanted,
                &mut code,
            )
        };
        Failure::check_callback(code, "an attribute's copy function")?;
        Ok((wanted != 0).then(|| new.store()))
    }

    fn delete(&self, object: Handle<T>, mut key: c_int, value: &AttrValue) -> c_int {
        let (mut object, mut code) = (handle::to_int(object), SUCCESS);
        let (mut state, mut value) = (self.state, N::from_stored(value.number));
        // SAFETY: the program gave this subroutine for this purpose.
        unsafe { (self.delete)(&mut object, &mut key, &mut value, &mut state, &mut code) };
        code
    }
}

pub unsafe fn create_key<T: Cached, N: Number>(
    copy: Procedure,
    delete: Procedure,
    state: N,
) -> Result<c_int> {
    // SAFETY: the program gives subroutines of these kinds.
    let (copy, delete) = unsafe { (procedure(copy), procedure(delete)) };
    attribute::add_key::<T>(Subroutines { copy, delete, state })
}

pub fn set<T: Cached>(object: Handle<T>, key: c_int, value: impl Number) -> Outcome {
    attribute::store(object, key, value.store())
}

/// Where C gets the address of a predefined attribute's value, Fortran gets the value.
pub fn get<T: Cached, N: Number>(object: Handle<T>, key: c_int, value: &mut N) -> Result<bool> {
    let found = match object.get(&T::NOUN)?.predefined_attribute(key).transpose()? {
        Some(base) if key == WIN_BASE => Some(base.addr()),
        // SAFETY: this one is an `MPI_Aint`.
        Some(size) if key == WIN_SIZE => Some(unsafe { *size.cast() }),
        // SAFETY: and the others are each an `int`.
        Some(other) => Some(unsafe { *other.cast::<c_int>() }.to_stored()),
        None => attribute::stored(object, key)?.map(|it| it.number),
    };
    Ok(found.map(|found| *value = N::from_stored(found)).is_some())
}

/// Defines the callbacks that the standard names.
macro_rules! predefined {
    ($($number:ty: $no_copy:ident $copy:ident $no_delete:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $no_copy(
            _: Int, _: Int, _: Int, _: Int, _: Int, wanted: &mut c_int, code: &mut c_int,
        ) {
            (*wanted, *code) = (0, SUCCESS);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $copy(
            _: Int, _: Int, _: Int, old: &$number, new: &mut $number, wanted: &mut c_int, code: &mut c_int,
        ) {
            (*new, *wanted, *code) = (*old, 1, SUCCESS);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $no_delete(_: Int, _: Int, _: Int, _: Int, code: &mut c_int) {
            *code = SUCCESS;
        }
    )*};
}

predefined! {
    c_int: mpi_null_copy_fn_ mpi_dup_fn_ mpi_null_delete_fn_;
    isize: mpi_comm_null_copy_fn_ mpi_comm_dup_fn_ mpi_comm_null_delete_fn_;
    isize: mpi_type_null_copy_fn_ mpi_type_dup_fn_ mpi_type_null_delete_fn_;
    isize: mpi_win_null_copy_fn_ mpi_win_dup_fn_ mpi_win_null_delete_fn_;
}
