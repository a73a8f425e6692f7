//! `scanf`, a directive at a time.

use alloc::format;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::ptr;

use super::{Arguments, Char, Format, Length, Stream, chars};

const EOF: c_int = -1;

const DECIMAL: &str = "0123456789";
const HEXADECIMAL: &str = "0123456789abcdefABCDEF";

unsafe extern "C" {
    fn strtod(text: *const u8, end: *mut *const u8) -> f64;
    fn strtof(text: *const u8, end: *mut *const u8) -> f32;
}

/// Why a directive has failed.
enum Failure {
    EndOfInput,
    Mismatch,
}

struct Scanner<C> {
    stream: Stream<C>,
    /// The characters that have been read, and the items that have been assigned.
    read: usize,
    assigned: c_int,
}

/// Returns the number of items assigned, or `EOF`.
///
/// # Safety
/// `arguments` must suit `format`.
pub unsafe fn scan<C: Char>(
    stream: Stream<C>,
    mut format: Format<C>,
    mut arguments: Arguments,
) -> c_int {
    let mut scanner = Scanner { stream, read: 0, assigned: 0 };
    while !format.0.is_empty() {
        // SAFETY: the text has no conversion, and the caller's promise covers the next.
        let outcome = unsafe {
            match format.take_while(|it| it != b'%') {
                [] => scanner.convert(&mut format, &mut arguments),
                text => scanner.run(text.iter().copied(), None),
            }
        };
        match outcome {
            Err(Failure::EndOfInput) if scanner.assigned == 0 => return EOF,
            Err(_) => break,
            Ok(()) => {}
        }
    }
    scanner.assigned
}

impl<C: Char> Scanner<C> {
    /// Has newlib carry out `directive`.
    ///
    /// # Safety
    /// If that assigns, `place` must suit it. Otherwise there must be none.
    unsafe fn run(
        &mut self,
        directive: impl Iterator<Item = C>,
        place: Option<*mut c_void>,
    ) -> Result<(), Failure> {
        let mut count: c_int = -1;
        let for_count = (&raw mut count).cast();
        let places = [place.unwrap_or(for_count), for_count];
        // SAFETY: the caller's promise.
        let result =
            unsafe { self.stream.call(directive.chain(chars("%n")), Arguments::of(&places)) };
        let failure = if result == EOF { Failure::EndOfInput } else { Failure::Mismatch };
        self.read += usize::try_from(count).map_err(|_| failure)?;
        Ok(())
    }

    /// Carries out the conversion whose `%` is next.
    ///
    /// # Safety
    /// That of [`scan`].
    unsafe fn convert(
        &mut self,
        format: &mut Format<C>,
        arguments: &mut Arguments,
    ) -> Result<(), Failure> {
        format.next();
        let (assigns, width) = (format.take("*").is_none(), format.number().unwrap_or(0));
        let (length, from_letter, letter) = (format.length(), format.0, format.next());
        let start = format!("%{}{width}", if assigns { "" } else { "*" });
        // SAFETY: the caller's promise gives the argument the type that is stored here.
        unsafe {
            let place = (assigns && letter != b'%').then(|| arguments.take::<*mut c_void>());
            match letter {
                b'%' => return self.run(chars(" %%"), None),
                b'n' => {
                    place.inspect(|&place| length.store(place, self.read as i64));
                    return Ok(());
                }
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
                    let (directive, mut value) =
                        (format!("{start}ll{}", char::from(letter)), 0_i64);
                    self.run(chars(&directive), assigns.then_some((&raw mut value).cast()))?;
                    place.inspect(|&place| length.store(place, value));
                }
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                    let (text, mut end) = (self.read_float(width)?, ptr::null());
                    let value = strtod(text.as_ptr(), &mut end);
                    if end == text.as_ptr() {
                        return Err(Failure::Mismatch);
                    }
                    place.inspect(|place| match length {
                        Length::Long | Length::LongLong => place.cast::<f64>().write(value),
                        _ => place.cast::<f32>().write(strtof(text.as_ptr(), ptr::null_mut())),
                    });
                }
                b'c' | b's' | b'p' | b'[' => {
                    if letter == b'[' {
                        let _ = (format.take("^"), format.take("]"));
                        let _ = (format.take_while(|it| it != b']'), format.next());
                    }
                    let rest = &from_letter[..from_letter.len() - format.0.len()];
                    let wide = chars(if length == Length::Long { "l" } else { "" });
                    self.run(chars(&start).chain(wide).chain(rest.iter().copied()), place)?;
                }
                _ => return Err(Failure::Mismatch),
            }
        }
        self.assigned += c_int::from(assigns);
        Ok(())
    }

    /// Reads as much as could be a number for `strtod`, up to `width` unless that is 0, and ends it
    /// with a null. newlib's own conversion knows no hexadecimal.
    fn read_float(&mut self, width: c_int) -> Result<Vec<u8>, Failure> {
        // SAFETY: it has no conversion.
        unsafe { self.run(chars(" "), None) }?;
        let (mut text, mut is_at_end) = (Vec::new(), false);
        let mut take = |set: &str| {
            let (directive, mut room) = (format!("%1{}[{set}]", C::MODIFIER), [C::from(0); 2]);
            if is_at_end || width > 0 && text.len() == width as usize {
                return false;
            }
            // SAFETY: there is room for a character and a null.
            let outcome = unsafe { self.run(chars(&directive), Some(room.as_mut_ptr().cast())) };
            is_at_end = matches!(outcome, Err(Failure::EndOfInput));
            outcome.map(|()| text.push(room[0].ascii())).is_ok()
        };
        take("-+");
        if take("iI") {
            let _ = ["nN", "fF", "iI", "nN", "iI", "tT", "yY"].into_iter().all(&mut take);
        } else if take("nN") {
            let _ = take("aA") && take("nN");
        } else {
            let mut has_digits = take("0");
            let (digits, exponent) =
                if has_digits && take("xX") { (HEXADECIMAL, "pP") } else { (DECIMAL, "eE") };
            for is_fraction in [false, true] {
                let is_there = !is_fraction || take(".");
                while is_there && take(digits) {
                    has_digits = true;
                }
            }
            if has_digits && take(exponent) {
                take("-+");
                while take(DECIMAL) {}
            }
        }
        if text.is_empty() && is_at_end {
            return Err(Failure::EndOfInput);
        }
        text.push(0);
        Ok(text)
    }
}
