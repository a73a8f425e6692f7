//! C strings. They stay bytes, since the standard names no encoding.

use core::ffi::{CStr, c_char, c_int};

use k2mpi_core::{Class, Error, Result};

use super::{Array, ArrayMut, Name, natural, non_null};

/// The caller's buffer for a string that the call returns.
pub struct NewText(ArrayMut<u8>);

impl NewText {
    /// Stores as much of `text` as `room` bytes hold with a terminator, and returns its length.
    pub fn write(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let Some(most) = room.checked_sub(1) else { return Ok(0) };
        let text = text.as_ref();
        let len = text.len().min(most);
        let bytes = self.0.take(len + 1)?;
        bytes[..len].copy_from_slice(&text[..len]);
        bytes[len] = 0;
        Ok(len)
    }

    /// Stores what fits in `*room` bytes, and sets `*room` to the size that all of `text` needs.
    pub fn write_sized(self, text: &[u8], room: &mut c_int, name: Name) -> Result<()> {
        self.write(text, natural(*room, name)?)?;
        *room = text.len() as c_int + 1;
        Ok(())
    }
}

pub unsafe fn text<'a>(first: *const c_char, name: Name) -> Result<&'a [u8]> {
    // SAFETY: the caller passes a string that ends.
    Ok(unsafe { CStr::from_ptr(non_null(first.cast_mut(), name)?.as_ptr()) }.to_bytes())
}

/// Fails with `class` unless the length of `text` is from `least` to `most`.
pub fn check_length(
    name: &str,
    text: &[u8],
    [least, most]: [c_int; 2],
    class: Class,
) -> Result<()> {
    let len = text.len();
    let message = format_args!("{name} has {len} characters, but must have {least} to {most}");
    let fits = (least as usize..=most as usize).contains(&len);
    fits.then_some(()).ok_or_else(|| Error::new(class, message))
}

pub unsafe fn new_text(first: *mut c_char, name: Name) -> Result<NewText> {
    // SAFETY: the caller has as much room as the standard asks for.
    Ok(NewText(unsafe { ArrayMut::new(first.cast(), name) }))
}

/// An `MPI_T` output string: a buffer and its length. Either may be null.
pub struct ToolText<'a>(Option<NewText>, Option<&'a mut c_int>);

impl ToolText<'_> {
    /// Stores what fits, and sets the length to the bytes stored. With no buffer, sets it to the
    /// bytes needed.
    pub fn write(self, text: impl AsRef<[u8]>) -> Result<()> {
        let Self(room, Some(len)) = self else { return Ok(()) };
        let written = match room.filter(|_| *len > 0) {
            Some(room) => room.write(&text, *len as usize)?,
            None => text.as_ref().len(),
        };
        *len = written as c_int + 1;
        Ok(())
    }
}

pub unsafe fn name<'a>(
    first: *mut c_char,
    len: *mut c_int,
    names: &'static [&'static str; 2],
) -> Result<ToolText<'a>> {
    // SAFETY: the caller has as much room as it says, if it says.
    unsafe { Ok(ToolText((!first.is_null()).then_some(new_text(first, &names[0])?), len.as_mut())) }
}
pub use name as desc;

/// An array of strings, such as `argv`.
pub struct Texts(Array<*mut c_char>, Name);

impl Texts {
    pub fn take<'a>(self, len: usize) -> Result<alloc::vec::Vec<&'a [u8]>> {
        // SAFETY: `texts` was promised that each is a string.
        self.0.take(len)?.iter().map(|&first| unsafe { text(first, self.1) }).collect()
    }
}

pub unsafe fn texts(first: *mut *mut c_char, name: Name) -> Result<Texts> {
    // SAFETY: the caller passes as many strings as it says.
    Ok(Texts(unsafe { Array::new(first, name) }, name))
}
