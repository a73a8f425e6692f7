//! `%a`, as glibc prints it.

use alloc::format;
use alloc::string::String;

/// The hexadecimal digits of a double's fraction.
const DIGITS: usize = 13;

/// A finite `value` with `precision` digits after the point, or else as many as it needs. Zeros after
/// the `0x` fill it up to `width`.
pub fn hex_float(value: f64, flags: &str, width: usize, precision: Option<usize>) -> String {
    let (biased, fraction) = (value.abs().to_bits() >> 52, value.to_bits() & ((1 << 52) - 1));
    let exponent = if value == 0.0 { 0 } else { biased.max(1) as i32 - 1023 };
    let mantissa = u64::from(biased != 0) << 52 | fraction;
    let needed = DIGITS.saturating_sub(fraction.trailing_zeros() as usize / 4);
    let precision = precision.unwrap_or(needed);

    let kept = precision.min(DIGITS);
    let unit = 1 << (4 * (DIGITS - kept));
    let (below, twice_rest) = (mantissa / unit, mantissa % unit * 2);
    // To the nearest, and in a tie to the even one.
    let rounded = below + u64::from(twice_rest + below % 2 > unit);
    let mut digits = format!("{rounded:0len$x}{}", "0".repeat(precision - kept), len = kept + 1);
    if precision > 0 || flags.contains('#') {
        digits.insert(1, '.');
    }

    let plus = ["+", " "].into_iter().find(|it| flags.contains(it)).unwrap_or("");
    let sign = if value.is_sign_negative() { "-" } else { plus };
    let rest = format!("{digits}p{exponent:+}");
    let zeros = "0".repeat(width.saturating_sub(sign.len() + 2 + rest.len()));
    format!("{sign}0x{zeros}{rest}")
}
