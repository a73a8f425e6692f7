//! `printf`, a conversion at a time.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};

use super::hex_float::hex_float;
use super::{Arguments, Char, Format, Length, Stream, chars, string};
use crate::newlib::{__errno, EINVAL, refuse};

const EILSEQ: c_int = 138;

/// The arguments of `%*.*` and a letter.
#[repr(C)]
struct Field<T> {
    width: c_int,
    /// Negative for none.
    precision: c_int,
    value: T,
}

struct Conversion<C> {
    stream: Stream<C>,
    flags: String,
    width: c_int,
    precision: c_int,
}

/// Returns the number of characters written, or -1.
///
/// # Safety
/// `arguments` must suit `format`.
pub unsafe fn print<C: Char>(
    stream: Stream<C>,
    mut format: Format<C>,
    mut arguments: Arguments,
) -> c_int {
    let mut total: c_int = 0;
    loop {
        let text = format.take_while(|it| it != b'%');
        // SAFETY: the text has no conversion, and the caller's promise covers the next.
        let written = unsafe {
            match text {
                [] if format.take("%").is_some() => {
                    convert(stream, &mut format, &mut arguments, total)
                }
                _ => stream.call(text.iter().copied(), arguments),
            }
        };
        total = total.wrapping_add(written);
        if written < 0 || total < 0 {
            return -1;
        }
        if format.0.is_empty() {
            return total;
        }
    }
}

/// Prints the conversion whose `%` has just been read, after `total` characters.
///
/// # Safety
/// That of [`print`].
unsafe fn convert<C: Char>(
    stream: Stream<C>,
    format: &mut Format<C>,
    arguments: &mut Arguments,
    total: c_int,
) -> c_int {
    // The C locale does not group digits.
    let flags = format.take_while(|it| b"-+ #0'".contains(&it)).iter();
    let flags = flags.map(|it| char::from(it.ascii())).filter(|&it| it != '\'').collect();
    // SAFETY: the caller's promise gives each argument the type that is taken here.
    unsafe {
        let mut number = |format: &mut Format<C>| match format.take("*") {
            Some(_) => arguments.take(),
            None => format.number().unwrap_or(0),
        };
        let width = number(format);
        let precision = format.take(".").map_or(-1, |_| number(format).max(-1));
        let field = Conversion { stream, flags, width, precision };
        match (format.length(), format.next()) {
            (length, b'n') => {
                length.store(arguments.take(), total.into());
                0
            }
            (length, letter @ (b'd' | b'i' | b'o' | b'u' | b'x' | b'X')) => match length {
                Length::LongLong => field.print("ll", letter, arguments.take::<i64>()),
                Length::Short => field.print("h", letter, arguments.take::<c_int>()),
                Length::Byte if b"di".contains(&letter) => {
                    field.print("", letter, c_int::from(arguments.take::<c_int>() as i8))
                }
                Length::Byte => field.print("", letter, arguments.take::<c_int>() & 0xFF),
                _ => field.print("", letter, arguments.take::<c_int>()),
            },
            (_, letter @ (b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G')) => {
                field.print_float(letter, arguments.take())
            }
            (Length::Long, b's') if C::MODIFIER.is_empty() => field.narrow(arguments.take()),
            (Length::Long, letter @ (b'c' | b's')) => {
                field.print("l", letter, arguments.take::<usize>())
            }
            (_, letter @ (b'c' | b's' | b'p')) => {
                field.print("", letter, arguments.take::<usize>())
            }
            (_, b'%') => field.print("", b'%', 0),
            (_, b'm') => field.print("", b's', strerror(*__errno())),
            // To go on would misread the arguments that follow.
            _ => refuse(EINVAL),
        }
    }
}

unsafe extern "C" {
    fn strerror(error: c_int) -> *const c_void;
}

impl<C: Char> Conversion<C> {
    /// # Safety
    /// `value` must suit `length` and `letter`.
    unsafe fn print<T>(&self, length: &str, letter: u8, value: T) -> c_int {
        let format = format!("%{}*.*{length}{}", self.flags, char::from(letter));
        let field = Field { width: self.width, precision: self.precision, value };
        // SAFETY: the caller's promise.
        unsafe { self.stream.call(chars(&format), Arguments::of(&field)) }
    }

    fn print_float(self, letter: u8, value: f64) -> c_int {
        let letter = match letter {
            b'a' | b'A' if value.is_finite() => {
                let precision = usize::try_from(self.precision).ok();
                let zeros = self.flags.contains('0') && !self.flags.contains('-');
                let width = usize::try_from(self.width).ok().filter(|_| zeros).unwrap_or(0);
                let mut text = hex_float(value, &self.flags, width, precision);
                if letter == b'A' {
                    text.make_ascii_uppercase();
                }
                return self.print_bytes(text.into_bytes());
            }
            b'F' if value.is_finite() => b'f',
            // These spell infinity and NaN in the same case.
            b'a' => b'e',
            b'A' | b'F' => b'E',
            other => other,
        };
        // SAFETY: each of those letters takes a double.
        unsafe { self.print("", letter, value) }
    }

    /// Prints a wide string as bytes, which the C locale can do only for ASCII.
    ///
    /// # Safety
    /// It must be null, or suit `%ls`.
    unsafe fn narrow(self, wide: *const u32) -> c_int {
        if wide.is_null() {
            return self.print_bytes("(null)".into());
        }
        // SAFETY: the caller's promise. A precision of -1 becomes the largest.
        let wide = unsafe { string(wide, self.precision as usize) };
        let bytes = Vec::from_iter(wide.iter().map(|it| it.ascii()));
        if bytes.is_ascii() { self.print_bytes(bytes) } else { refuse(EILSEQ) }
    }

    /// Prints all of `text`, with spaces up to the width.
    fn print_bytes(mut self, mut text: Vec<u8>) -> c_int {
        self.flags.retain(|it| it == '-');
        self.precision = -1;
        text.push(0);
        // SAFETY: that is a string.
        unsafe { self.print("", b's', text.as_ptr()) }
    }
}
