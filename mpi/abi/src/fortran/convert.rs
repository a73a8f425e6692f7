//! Turns Fortran's arguments, which all come by reference, into C's.
//!
//! Every function here relies on the caller's having passed what the standard asks for.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::{mem, ptr, slice};

use smallvec::SmallVec;

use crate::arg::Integer;
use crate::comm::Communicator;
use crate::constants::MAX_LIBRARY_VERSION_STRING;
use crate::entry::SENTINELS;
use crate::handle::{self, Handle};

type Argument = *mut c_void;

/// A common block, as aligned as any compiler wants one.
#[repr(C, align(64))]
struct Common<T>(T);

/// `MPI_IN_PLACE` and its kin. Only their addresses matter.
#[unsafe(export_name = "k2mpi_sentinels_")]
static mut SENTINEL_BLOCK: Common<[c_int; SENTINELS.len()]> = Common([0; _]);

/// `MPI_ARGV_NULL` and `MPI_ARGVS_NULL`, likewise.
#[unsafe(export_name = "k2mpi_no_arguments_")]
static mut NO_ARGUMENTS: Common<[u8; 2]> = Common([0; _]);

/// The address itself, or the C constant that it stands for.
#[inline]
pub fn pointer<T>(argument: Argument) -> *mut T {
    let word =
        argument.addr().wrapping_sub((&raw const SENTINEL_BLOCK).addr()) / size_of::<c_int>();
    SENTINELS.get(word).map_or(argument.cast(), |&constant| ptr::without_provenance_mut(constant))
}

#[inline]
pub unsafe fn value<T>(argument: Argument) -> T {
    // SAFETY: see the module.
    unsafe { argument.cast::<T>().read_unaligned() }
}

#[inline]
pub unsafe fn handle<T>(argument: Argument) -> Handle<T> {
    // SAFETY: see the module.
    handle::from_int(unsafe { value(argument) })
}

/// The length of an array. The C function refuses one that is negative.
#[inline]
pub unsafe fn len<C: Integer>(argument: Argument) -> usize {
    // SAFETY: see the module.
    unsafe { value::<C>(argument) }.widen().try_into().unwrap_or(0)
}

/// Stores `ierror`, which is null where `mpi_f08` lets the program leave it out.
#[inline]
pub unsafe fn set_error(ierror: *mut c_int, code: c_int) {
    // SAFETY: see the module.
    if let Some(ierror) = unsafe { ierror.as_mut() } {
        *ierror = code;
    }
}

/// `len` at the root, and 0 elsewhere.
pub unsafe fn at_root(root: Argument, comm: Argument, len: usize) -> usize {
    // SAFETY: see the module.
    let (root, comm) = unsafe { (value::<c_int>(root), handle::<Communicator>(comm)) };
    if comm.find().is_some_and(|comm| comm.rank() == root) { len } else { 0 }
}

/// `F` is a pointer, or an `Option` of a function.
pub unsafe fn procedure<F>(argument: Argument) -> F {
    const { assert!(size_of::<F>() == size_of::<Argument>()) };
    // SAFETY: see the module.
    unsafe { mem::transmute_copy(&argument) }
}

/// A C array made from an array of `INTEGER`. The call's changes are copied back on drop.
pub struct ConvertedArray<T: Copy> {
    original: *mut c_int,
    items: SmallVec<[T; 8]>,
    /// Returns `None` for an item that the call has not set.
    to_fortran: fn(T) -> Option<c_int>,
}

impl<T: Copy> ConvertedArray<T> {
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.items.as_mut_ptr()
    }
}

impl<T: Copy> Drop for ConvertedArray<T> {
    #[inline]
    fn drop(&mut self) {
        for (index, &item) in self.items.iter().enumerate() {
            // SAFETY: the original is as long. A constant may be read-only, but then has not changed.
            unsafe {
                let place = self.original.add(index);
                if let Some(new) = (self.to_fortran)(item).filter(|&new| new != *place) {
                    *place = new;
                }
            }
        }
    }
}

#[inline]
pub unsafe fn handles<T>(argument: Argument, len: usize) -> ConvertedArray<Handle<T>> {
    let original = argument.cast::<c_int>();
    // SAFETY: see the module.
    let items = (0..len).map(|index| unsafe { handle(original.add(index).cast()) }).collect();
    ConvertedArray { original, items, to_fortran: |it| Some(handle::to_int(it)) }
}

/// Output indices, which Fortran counts from 1.
pub unsafe fn indices(argument: Argument, len: usize) -> ConvertedArray<c_int> {
    const UNSET: c_int = c_int::MIN;
    let to_fortran = |index| (index != UNSET).then(|| index + c_int::from(index >= 0));
    ConvertedArray { original: argument.cast(), items: SmallVec::from_elem(UNSET, len), to_fortran }
}

/// A string's buffer length. C counts the terminator, and Fortran does not.
pub unsafe fn room(argument: Argument) -> ConvertedArray<c_int> {
    // SAFETY: see the module.
    let room: c_int = unsafe { value(argument) };
    let items = SmallVec::from_elem(room.saturating_add((room > 0).into()), 1);
    ConvertedArray {
        original: argument.cast(),
        items,
        to_fortran: |it| Some(it - c_int::from(it > 0)),
    }
}

/// A string without its padding. It ends early at a null character.
pub unsafe fn text(argument: Argument, length: usize, keeps_leading_blanks: bool) -> CString {
    if length == 0 {
        return CString::default();
    }
    // SAFETY: see the module.
    let all = unsafe { slice::from_raw_parts(argument.cast(), length) };
    let text = all.split(|&byte: &u8| byte == 0).next().unwrap_or_default().trim_ascii_end();
    CString::new(if keeps_leading_blanks { text } else { text.trim_ascii_start() })
        .unwrap_or_default()
}

/// A C buffer for any string that a call returns. On drop, the string is copied back, padded with
/// blanks.
pub struct NewText {
    original: *mut u8,
    length: usize,
    room: Vec<u8>,
}

impl NewText {
    pub unsafe fn new(argument: Argument, length: usize) -> Self {
        let room = alloc::vec![b' '; MAX_LIBRARY_VERSION_STRING as usize];
        Self { original: argument.cast(), length, room }
    }

    pub fn as_mut_ptr(&mut self) -> *mut c_char {
        self.room.as_mut_ptr().cast()
    }
}

impl Drop for NewText {
    fn drop(&mut self) {
        let Ok(text) = CStr::from_bytes_until_nul(&self.room) else { return };
        let padded = text.to_bytes().iter().chain(core::iter::repeat(&b' '));
        for (index, &byte) in padded.take(self.length).enumerate() {
            // SAFETY: `new` was promised that many.
            unsafe { self.original.add(index).write(byte) };
        }
    }
}

/// Lists of strings as C has them, each with a null pointer at its end.
pub struct Words {
    _strings: Vec<Vec<CString>>,
    pointers: Vec<Vec<*mut c_char>>,
    lists: Vec<*mut *mut c_char>,
}

impl Words {
    /// One list of `count` strings.
    pub unsafe fn row(argument: Argument, length: usize, count: usize) -> Self {
        // SAFETY: see the module.
        let word = |index| unsafe { text(argument.byte_add(index * length), length, false) };
        Self::new([(0..count).map(word).collect()].into())
    }

    /// `count` lists that are stored side by side, each ending at a blank string.
    pub unsafe fn columns(argument: Argument, length: usize, count: usize) -> Self {
        let is_absent = argument.addr().wrapping_sub((&raw const NO_ARGUMENTS).addr()) < 2;
        // SAFETY: see the module.
        let word = |index| unsafe { text(argument.byte_add(index * length), length, false) };
        let list =
            |first| (first..).step_by(count).map(word).take_while(|it| !it.is_empty()).collect();
        Self::new((0..if is_absent { 0 } else { count }).map(list).collect())
    }

    fn new(strings: Vec<Vec<CString>>) -> Self {
        let pointers = |list: &Vec<CString>| {
            list.iter().map(|it| it.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
        };
        Self {
            pointers: strings.iter().map(pointers).collect(),
            _strings: strings,
            lists: Vec::new(),
        }
    }

    /// The first, or null.
    pub fn list(&mut self) -> *mut *mut c_char {
        self.pointers.first_mut().map_or(ptr::null_mut(), Vec::as_mut_ptr)
    }

    /// All of them, or null.
    pub fn lists(&mut self) -> *mut *mut *mut c_char {
        self.lists = self.pointers.iter_mut().map(Vec::as_mut_ptr).collect();
        if self.lists.is_empty() { ptr::null_mut() } else { self.lists.as_mut_ptr() }
    }
}
