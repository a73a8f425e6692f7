//! Floating point. It is IEEE 754's, rounding to nearest, with two exceptions: a subnormal operand
//! or result becomes zero, and a result that is no number has every bit but the sign set.

/// An operand in single precision.
pub fn single(bits: i64) -> f32 {
    let value = f32::from_bits(bits as u32);
    if value.is_subnormal() { 0_f32.copysign(value) } else { value }
}

/// An operand in double precision.
pub fn double(bits: i64) -> f64 {
    let value = f64::from_bits(bits as u64);
    if value.is_subnormal() { 0_f64.copysign(value) } else { value }
}

/// An operand in single precision, widened.
pub fn widen(bits: i64) -> f64 {
    single(bits).into()
}

/// A result in single precision.
pub fn sp(value: f32) -> i64 {
    if value.is_nan() { i32::MAX.into() } else { single(value.to_bits().into()).to_bits().into() }
}

/// A result in double precision.
pub fn dp(value: f64) -> i64 {
    if value.is_nan() { i64::MAX } else { double(value.to_bits() as i64).to_bits() as i64 }
}

/// Truncates to a word. What does not fit becomes the largest of its sign.
pub fn integer(value: f64) -> i64 {
    let value = if value.is_nan() { f64::INFINITY.copysign(value) } else { value };
    (value as i32).into()
}

/// Keeps only the eight bits of mantissa that RCPSP, RSQRSP and their doubles promise.
pub fn estimate(exact: f64) -> f64 {
    f64::from_bits(exact.to_bits() & !0 << 44)
}
