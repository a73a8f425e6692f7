//! C99's formats for the `printf` and `scanf` families, narrow and wide.
//!
//! Debian builds newlib without them. It then takes no argument for `%zu`, and so misreads all that
//! follow. `mpicc` has the linker wrap the functions at the bottom of both families. The wrappers pass
//! newlib one conversion at a time, in terms that it knows, and do `%a` and `%hhd` themselves.

mod hex_float;
mod print;
mod scan;

use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::slice;

/// `char` or `wchar_t`.
trait Char: Copy + PartialEq + From<u8> + Into<u32> {
    /// The length modifier for a string of them.
    const MODIFIER: &str;

    /// Itself if it is ASCII, and otherwise a byte that means nothing in a format.
    fn ascii(self) -> u8 {
        self.into().min(0x80) as u8
    }
}

impl Char for u8 {
    const MODIFIER: &str = "";
}

impl Char for u32 {
    const MODIFIER: &str = "l";
}

/// A `va_list`: the address of the next argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Arguments(*const u8);

impl Arguments {
    /// # Safety
    /// The next argument must be a `T`, of four or eight bytes.
    unsafe fn take<T>(&mut self) -> T {
        let place = self.0.map_addr(|it| it.next_multiple_of(align_of::<T>())).cast::<T>();
        self.0 = place.wrapping_add(1).cast();
        // SAFETY: the caller's promise.
        unsafe { place.read() }
    }

    /// A list of the fields of `values`, which must be laid out as in C.
    fn of<T>(values: &T) -> Self {
        Self((&raw const *values).cast())
    }
}

/// One of newlib's functions. It takes its `struct _reent`, a `FILE`, a format and the arguments.
type Function<C> = unsafe extern "C" fn(*mut c_void, *mut c_void, *const C, Arguments) -> c_int;

/// Such a function, with its first two arguments.
#[derive(Clone, Copy)]
struct Stream<C>(Function<C>, *mut c_void, *mut c_void);

impl<C: Char> Stream<C> {
    /// # Safety
    /// `arguments` must suit `format`.
    unsafe fn call(self, format: impl IntoIterator<Item = C>, arguments: Arguments) -> c_int {
        let format = Vec::from_iter(format.into_iter().chain([0.into()]));
        // SAFETY: the caller's promise. The first two are those that the wrapper was given.
        unsafe { self.0(self.1, self.2, format.as_ptr(), arguments) }
    }
}

fn chars<C: Char>(text: &str) -> impl Iterator<Item = C> {
    text.bytes().map(C::from)
}

/// # Safety
/// A null must end the string, or it must have `most` characters.
unsafe fn string<'a, C: Char>(start: *const C, most: usize) -> &'a [C] {
    // SAFETY: the caller's promise.
    unsafe {
        let len = (0..most).take_while(|&at| start.add(at).read().into() != 0).count();
        slice::from_raw_parts(start, len)
    }
}

/// The integer type that a length modifier names. `long`, `size_t` and `ptrdiff_t` are as wide as `int`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    Byte,
    Short,
    Int,
    Long,
    LongLong,
}

impl Length {
    /// # Safety
    /// `place` must be an integer of this type.
    unsafe fn store(self, place: *mut c_void, value: i64) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Byte => place.cast::<i8>().write(value as i8),
                Self::Short => place.cast::<i16>().write(value as i16),
                Self::Int | Self::Long => place.cast::<i32>().write(value as i32),
                Self::LongLong => place.cast::<i64>().write(value),
            }
        }
    }
}

/// The part of a format that has not been read.
struct Format<'a, C>(&'a [C]);

impl<'a, C: Char> Format<'a, C> {
    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [C] {
        let len = self.0.iter().take_while(|it| is_wanted(it.ascii())).count();
        self.0.split_off(..len).unwrap_or_default()
    }

    /// Takes the next character, if it is one of `set`.
    fn take(&mut self, set: &str) -> Option<u8> {
        let next = self.0.first()?.ascii();
        set.as_bytes().contains(&next).then(|| self.next())
    }

    /// Takes the next character. It is 0 at the end.
    fn next(&mut self) -> u8 {
        self.0.split_off_first().map_or(0, |it| it.ascii())
    }

    fn number(&mut self) -> Option<c_int> {
        let digits = self.take_while(|it| it.is_ascii_digit()).iter();
        let digits = digits.map(|it| c_int::from(it.ascii() - b'0'));
        digits.reduce(|sum, digit| sum.saturating_mul(10).saturating_add(digit))
    }

    /// `L` counts as `ll`, as in glibc. A `long double` is a `double`.
    fn length(&mut self) -> Length {
        match self.take("hlLqjzt") {
            Some(b'h') if self.take("h").is_some() => Length::Byte,
            Some(b'h') => Length::Short,
            Some(b'l') if self.take("l").is_none() => Length::Long,
            Some(b'l' | b'L' | b'q' | b'j') => Length::LongLong,
            _ => Length::Int,
        }
    }
}

unsafe extern "C" {
    static _impure_ptr: *mut c_void;
}

/// Defines the wrapper of each of newlib's functions. One that lacks `struct _reent` comes after `also`:
/// it shares an object file with the other, so the linker does not wrap its call of that.
macro_rules! wrappers {
    ($($work:path, $char:ty: $name:literal $(also $plain:literal)?;)+) => {$(
        const _: () = {
            type Pointer = *mut c_void;

            unsafe extern "C" {
                #[link_name = concat!("__real_", $name)]
                fn real(state: Pointer, file: Pointer, text: *const $char, rest: Arguments) -> c_int;
            }

            #[unsafe(export_name = concat!("__wrap_", $name))]
            unsafe extern "C" fn wrap(state: Pointer, file: Pointer, text: *const $char, rest: Arguments) -> c_int {
                // SAFETY: the program gives a format, and arguments that suit it.
                unsafe { $work(Stream(real, state, file), Format(string(text, usize::MAX)), rest) }
            }

            $(
                #[unsafe(export_name = concat!("__wrap_", $plain))]
                unsafe extern "C" fn plain(file: Pointer, text: *const $char, rest: Arguments) -> c_int {
                    // SAFETY: as above, with the program's one `struct _reent`.
                    unsafe { wrap(_impure_ptr, file, text, rest) }
                }
            )?
        };
    )+};
}

wrappers! {
    print::print, u8: "_vfprintf_r" also "vfprintf";
    print::print, u8: "_svfprintf_r";
    print::print, u32: "_vfwprintf_r" also "vfwprintf";
    print::print, u32: "_svfwprintf_r";
    scan::scan, u8: "_vfscanf_r" also "vfscanf";
    scan::scan, u8: "__svfscanf_r";
    scan::scan, u8: "__ssvfscanf_r";
    scan::scan, u32: "_vfwscanf_r" also "vfwscanf";
    scan::scan, u32: "__svfwscanf_r";
    scan::scan, u32: "__ssvfwscanf_r";
}
