//! The loops behind the predefined reductions. They work on the packed form, at any alignment.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Half, Quad, X87DoubleExtended};

use super::Builtin;
use crate::datatype::{Kind, Number};

/// Sets `bytes` bytes at `out` to `left ∘ right`, element by element.
///
/// # Safety
/// All three must be valid for `bytes` bytes. `out` may equal an input, but not overlap it otherwise.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, bytes: usize);

/// The kernel for `op` on elements of `kind`, if the standard defines it.
#[inline]
pub(super) fn select(op: Builtin, kind: Kind) -> Option<Kernel> {
    use Builtin::*;
    use Kind::*;
    match (op, kind) {
        (Sum | Prod | Min | Max, CInteger(number) | Integer(number) | Real(number)) => {
            arithmetic(op, number)
        }
        (Sum | Prod, Complex(number)) => complex(op, number),
        (And | Or | Xor, CInteger(number) | Integer(number) | Logical(number)) => {
            logical(op, number)
        }
        (BitAnd, CInteger(_) | Integer(_) | Byte) => Some(kernel!(u8, |a, b| a & b)),
        (BitOr, CInteger(_) | Integer(_) | Byte) => Some(kernel!(u8, |a, b| a | b)),
        (BitXor, CInteger(_) | Integer(_) | Byte) => Some(kernel!(u8, |a, b| a ^ b)),
        (MinLoc | MaxLoc, Pair(value, index)) => located(op, value.numbers().0, index.numbers().0),
        _ => None,
    }
}

/// Applies `combine` to `LANES` elements at a time. Loading them all before storing any lets the
/// compiler use vector instructions although `out` may be one of the inputs.
#[inline(always)]
unsafe fn zip<T: Copy, const LANES: usize>(
    (left, right, out): (*const T, *const T, *mut T),
    bytes: usize,
    combine: impl Fn(T, T) -> T,
) {
    let count = bytes / size_of::<T>();
    let in_lanes = if LANES > 1 { count - count % LANES } else { 0 };
    // SAFETY: every index is below `count`, and no access assumes alignment.
    unsafe {
        let mut i = 0;
        while i < in_lanes {
            let mut a = left.add(i).cast::<[T; LANES]>().read_unaligned();
            let b = right.add(i).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                a[lane] = combine(a[lane], b[lane]);
            }
            out.add(i).cast::<[T; LANES]>().write_unaligned(a);
            i += LANES;
        }
        for i in in_lanes..count {
            let (a, b) = (left.add(i).read_unaligned(), right.add(i).read_unaligned());
            out.add(i).write_unaligned(combine(a, b));
        }
    }
}

macro_rules! kernel {
    ($T:ty, $combine:expr) => {
        kernel!($T, { if size_of::<$T>() <= 8 { 32 / size_of::<$T>() } else { 1 } }, $combine)
    };
    ($T:ty, $lanes:tt, $combine:expr) => {{
        let kernel: Kernel = |left, right, out, bytes| {
            // SAFETY: this is a `Kernel`, whose caller vouches for the memory.
            unsafe { zip::<$T, $lanes>((left.cast(), right.cast(), out.cast()), bytes, $combine) }
        };
        kernel
    }};
}
use kernel;

/// Evaluates `$body` with `$T` naming the Rust type for `$number`, among the formats listed.
macro_rules! with_type {
    ($number:expr, [$($format:pat => $type:ty),+], |$T:ident| $body:expr) => {
        match $number {
            $($format => { type $T = $type; $body })+
            _ => None,
        }
    };
}

fn arithmetic(op: Builtin, number: Number) -> Option<Kernel> {
    use Number::*;
    with_type!(
        number,
        [
            Signed(1) => i8, Signed(2) => i16, Signed(4) => i32, Signed(8) => i64,
            Signed(16) => i128, Unsigned(1) => u8, Unsigned(2) => u16, Unsigned(4) => u32,
            Unsigned(8) => u64, Ieee(2) => Binary16, Ieee(4) => f32, Ieee(8) => f64,
            Ieee(16) => Binary128, Extended => X87
        ],
        |T| Some(match op {
            Builtin::Sum => kernel!(T, T::plus),
            Builtin::Prod => kernel!(T, T::times),
            Builtin::Min => kernel!(T, |a, b| if a < b { a } else { b }),
            _ => kernel!(T, |a, b| if a > b { a } else { b }),
        })
    )
}

fn complex(op: Builtin, number: Number) -> Option<Kernel> {
    use Number::*;
    if op == Builtin::Sum {
        return arithmetic(op, number);
    }
    with_type!(
        number,
        [Ieee(2) => Binary16, Ieee(4) => f32, Ieee(8) => f64, Ieee(16) => Binary128, Extended => X87],
        |T| Some(kernel!([T; 2], 1, |[a, b], [c, d]| {
            [a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c))]
        }))
    )
}

fn logical(op: Builtin, number: Number) -> Option<Kernel> {
    with_type!(number.size(), [1 => u8, 2 => u16, 4 => u32, 8 => u64, 16 => u128], |T| Some(
        match op {
            Builtin::And => kernel!(T, |a, b| T::from((a != 0) & (b != 0))),
            Builtin::Or => kernel!(T, |a, b| T::from((a != 0) | (b != 0))),
            _ => kernel!(T, |a, b| T::from((a != 0) ^ (b != 0))),
        }
    ))
}

/// A value and its index, in the packed form.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Located<V, I>(V, I);

impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Located<V, I> {
    /// The pair whose value is `better`. If the values are equal, the pair with the lower index.
    fn best(self, other: Self, better: fn(&V, &V) -> bool) -> Self {
        let (Self(a, i), Self(b, j)) = (self, other);
        if better(&a, &b) || (a == b && i < j) { self } else { other }
    }
}

/// The kernel of `MPI_MINLOC` or `MPI_MAXLOC`.
fn located(op: Builtin, value: Number, index: Number) -> Option<Kernel> {
    use Number::*;
    with_type!(
        (value, index),
        [
            (Signed(2), Signed(4)) => Located<i16, i32>, (Signed(4), Signed(4)) => Located<i32, i32>,
            (Signed(8), Signed(4)) => Located<i64, i32>, (Ieee(4), Signed(4)) => Located<f32, i32>,
            (Ieee(8), Signed(4)) => Located<f64, i32>, (Extended, Signed(4)) => Located<X87, i32>,
            (Ieee(16), Signed(4)) => Located<Binary128, i32>,
            (Ieee(4), Ieee(4)) => Located<f32, f32>, (Ieee(8), Ieee(8)) => Located<f64, f64>
        ],
        |T| Some(match op {
            Builtin::MinLoc => kernel!(T, 1, |a, b| a.best(b, PartialOrd::lt)),
            _ => kernel!(T, 1, |a, b| a.best(b, PartialOrd::gt)),
        })
    )
}

/// Arithmetic as C does it on the machines that we know: integers wrap.
trait Arithmetic: Copy {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! arithmetic {
    ($($T:ty),+: |$a:ident, $b:ident| $plus:expr, $minus:expr, $times:expr) => {$(
        impl Arithmetic for $T {
            #[inline]
            fn plus(self, $b: Self) -> Self { let $a = self; $plus }
            #[inline]
            fn minus(self, $b: Self) -> Self { let $a = self; $minus }
            #[inline]
            fn times(self, $b: Self) -> Self { let $a = self; $times }
        }
    )+};
}

arithmetic!(i8, i16, i32, i64, i128, u8, u16, u32, u64:
    |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b));
arithmetic!(f32, f64: |a, b| a + b, a - b, a * b);

/// Defines a format that Rust lacks, computed in software with the same rounding as hardware.
macro_rules! soft_float {
    ($name:ident($bits:ty) as $format:ty) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($bits);

        impl $name {
            fn get(self) -> $format {
                <$format>::from_bits(u128::from(self.0) & (u128::MAX >> (128 - <$format>::BITS)))
            }

            fn rounded(result: rustc_apfloat::StatusAnd<$format>) -> Self {
                Self(result.value.to_bits() as $bits)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.get() == other.get()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
                self.get().partial_cmp(&other.get())
            }
        }

        arithmetic!($name: |a, b| Self::rounded(a.get() + b.get()),
            Self::rounded(a.get() - b.get()), Self::rounded(a.get() * b.get()));
    };
}

soft_float!(Binary16(u16) as Half);
soft_float!(Binary128(u128) as Quad);
soft_float!(X87(u128) as X87DoubleExtended);
