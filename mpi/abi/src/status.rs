//! `MPI_Status`, and the functions that read and write one.

use core::ffi::c_int;

use k2mpi_core::{Completion, Datatype, Result, error};

use crate::constants::{ANY_SOURCE, ANY_TAG, SUCCESS};

/// A status as C sees it.
#[derive(Clone)]
#[repr(C)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    error: c_int,
    /// The packed size, low half first: a status is aligned only to 4 bytes.
    bytes: [u32; 2],
    cancelled: c_int,
    unused: [c_int; 2],
}

impl Status {
    pub const EMPTY: Self = Self {
        source: ANY_SOURCE,
        tag: ANY_TAG,
        error: SUCCESS,
        bytes: [0; 2],
        cancelled: 0,
        unused: [0; 2],
    };

    fn bytes(&self) -> u64 {
        u64::from(self.bytes[1]) << 32 | u64::from(self.bytes[0])
    }

    #[inline]
    fn set_bytes(&mut self, bytes: u64) {
        self.bytes = [bytes as u32, (bytes >> 32) as u32];
    }
}

/// An output status, or `MPI_STATUS_IGNORE`. As the standard requires, only calls on several
/// requests set the error field.
pub struct StatusOut<'a>(pub Option<&'a mut Status>);

impl StatusOut<'_> {
    #[inline]
    pub fn set(self, found: &k2mpi_core::Status) {
        if let Some(status) = self.0 {
            (status.source, status.tag, status.cancelled) =
                (found.source, found.tag, found.cancelled.into());
            status.set_bytes(found.size);
        }
    }

    /// Stores the status, even of a truncated receive, and returns the error.
    #[inline]
    pub fn complete(self, completion: Completion) -> Result<()> {
        self.set(&completion.status);
        completion.error.map_or(Ok(()), Err)
    }

    pub fn copy(self, filled: Status) {
        if let Some(status) = self.0 {
            *status = Status { error: status.error, ..filled };
        }
    }

    pub fn set_empty(self) {
        if let Some(status) = self.0 {
            *status = Status::EMPTY;
        }
    }

    pub fn set_error(self, code: c_int) {
        if let Some(status) = self.0 {
            status.error = code;
        }
    }
}

/// An output array of statuses, or `MPI_STATUSES_IGNORE`.
pub struct StatusesOut(*mut Status);

impl StatusesOut {
    /// # Safety
    /// Unless it is null, `first` must lead to a status for every slot that will be asked for.
    #[inline]
    pub unsafe fn new(first: *mut Status) -> Self {
        Self(first)
    }

    #[inline]
    pub fn at(&mut self, slot: usize) -> StatusOut<'_> {
        // SAFETY: `new` was promised it.
        StatusOut((!self.0.is_null()).then(|| unsafe { &mut *self.0.add(slot) }))
    }
}

pub fn count(status: &Status, datatype: &Datatype) -> Result<Option<u64>> {
    Ok(datatype.count_in(status.bytes()))
}

pub fn elements(status: &Status, datatype: &Datatype) -> Result<Option<u64>> {
    Ok(datatype.elements_in(status.bytes()))
}

pub fn set_elements(status: &mut Status, datatype: &Datatype, count: usize) -> Result<()> {
    let too_many = || error!(Count, "count is {count}, more elements than {datatype} can have");
    status.set_bytes(datatype.bytes_in(count as u64).ok_or_else(too_many)?);
    Ok(())
}

pub fn cancelled(status: &Status) -> Result<bool> {
    Ok(status.cancelled != 0)
}

pub fn set_cancelled(status: &mut Status, cancelled: bool) -> Result<()> {
    status.cancelled = cancelled.into();
    Ok(())
}

macro_rules! public_fields {
    ($($field:ident $set:ident),*) => {$(
        pub fn $field(status: &Status) -> Result<c_int> {
            Ok(status.$field)
        }

        pub fn $set(status: &mut Status, value: c_int) -> Result<()> {
            status.$field = value;
            Ok(())
        }
    )*};
}
public_fields!(source set_source, tag set_tag, error set_error);
