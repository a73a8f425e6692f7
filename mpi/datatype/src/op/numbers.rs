//! Arithmetic and order on each format of number.

use core::cmp::Ordering;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Half, Quad};

/// Arithmetic as C does it on the machines that we know: integers wrap.
pub trait Arithmetic: Copy {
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

/// Defines a format that Rust lacks, and its order. It has a sign at bit `$sign`, and a magnitude
/// below that which is `$infinity` for an infinity, and more for a NaN.
macro_rules! float {
    ($name:ident($bits:ty), $sign:literal, $infinity:expr) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($bits);

        impl $name {
            /// An integer that has the number's order, unless it is a NaN.
            #[inline]
            fn rank(self) -> Option<i128> {
                let magnitude = (self.0 & ((1 << $sign) - 1)) as i128;
                let is_negative = self.0 >> $sign & 1 == 1;
                (magnitude <= $infinity).then(|| if is_negative { -magnitude } else { magnitude })
            }
        }

        impl PartialEq for $name {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other) == Some(Ordering::Equal)
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.rank()?.cmp(&other.rank()?))
            }
        }
    };
}

float!(Binary16(u16), 15, 0x7c00);
float!(Binary128(u128), 127, 0x7fff << 112);
#[cfg(target_arch = "x86_64")]
float!(X87(u128), 79, 0xffff << 63);

/// Computes a format in software, with the same rounding as hardware.
macro_rules! soft_arithmetic {
    ($name:ident($bits:ty) as $format:ty) => {
        impl $name {
            fn get(self) -> $format {
                <$format>::from_bits(self.0.into())
            }

            fn rounded(result: rustc_apfloat::StatusAnd<$format>) -> Self {
                Self(result.value.to_bits() as $bits)
            }
        }

        arithmetic!($name: |a, b| Self::rounded(a.get() + b.get()),
            Self::rounded(a.get() - b.get()), Self::rounded(a.get() * b.get()));
    };
}

soft_arithmetic!(Binary16(u16) as Half);
soft_arithmetic!(Binary128(u128) as Quad);
