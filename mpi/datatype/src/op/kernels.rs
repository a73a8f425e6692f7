//! The loops behind the predefined reductions. They work on the packed form, at any alignment.

use super::numbers::{Arithmetic, Binary16, Binary128};
#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{Builtin, located};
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
        (BitAnd, CInteger(_) | Integer(_) | Byte) => Some(kernel!(short u8, |a, b| a & b)),
        (BitOr, CInteger(_) | Integer(_) | Byte) => Some(kernel!(short u8, |a, b| a | b)),
        (BitXor, CInteger(_) | Integer(_) | Byte) => Some(kernel!(short u8, |a, b| a ^ b)),
        (MinLoc | MaxLoc, Pair(value, index)) => {
            located::select(op, value, index).map(|kernels| kernels.packed)
        }
        _ => None,
    }
}

/// Applies `combine` to `LANES` elements at a time. Loading them all before storing any lets the
/// compiler use vector instructions although `out` may be one of the inputs.
///
/// # Safety
/// As for a [`Kernel`].
#[inline(always)]
pub(super) unsafe fn zip<T: Copy, const LANES: usize>(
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

/// The kernel that applies `$combine` to each `$T`, in vectors if the type is `short` enough.
macro_rules! kernel {
    (short $T:ty, $combine:expr) => {{
        let kernel: Kernel = |left, right, out, bytes| {
            let operands = (left.cast(), right.cast(), out.cast());
            // SAFETY: this is a `Kernel`, whose caller vouches for the memory.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                if x86::zip_wide::<$T, { 64 / size_of::<$T>() }>(operands, bytes, $combine) {
                    return;
                }
                zip::<$T, { 32 / size_of::<$T>() }>(operands, bytes, $combine)
            }
        };
        kernel
    }};
    (long $T:ty, $combine:expr) => {{
        let kernel: Kernel = |left, right, out, bytes| {
            // SAFETY: this is a `Kernel`, whose caller vouches for the memory.
            unsafe { zip::<$T, 1>((left.cast(), right.cast(), out.cast()), bytes, $combine) }
        };
        kernel
    }};
}
pub(super) use kernel;

fn arithmetic(op: Builtin, number: Number) -> Option<Kernel> {
    use Number::*;
    macro_rules! of {
        ($size:tt $T:ty) => {
            match op {
                Builtin::Sum => kernel!($size $T, <$T>::plus),
                Builtin::Prod => kernel!($size $T, <$T>::times),
                Builtin::Min => kernel!($size $T, |a, b| if a < b { a } else { b }),
                _ => kernel!($size $T, |a, b| if a > b { a } else { b }),
            }
        };
    }
    Some(match number {
        Signed(1) => of!(short i8),
        Signed(2) => of!(short i16),
        Signed(4) => of!(short i32),
        Signed(8) => of!(short i64),
        Signed(16) => of!(long i128),
        Unsigned(1) => of!(short u8),
        Unsigned(2) => of!(short u16),
        Unsigned(4) => of!(short u32),
        Unsigned(8) => of!(short u64),
        Ieee(2) => of!(long Binary16),
        Ieee(4) => of!(short f32),
        Ieee(8) => of!(short f64),
        Ieee(16) => of!(long Binary128),
        #[cfg(target_arch = "x86_64")]
        Extended => x86::extended(op),
        _ => return None,
    })
}

fn complex(op: Builtin, number: Number) -> Option<Kernel> {
    use Number::*;
    if op == Builtin::Sum {
        return arithmetic(op, number);
    }
    macro_rules! of {
        ($T:ty) => {
            kernel!(long [$T; 2], |[a, b], [c, d]| {
                [a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c))]
            })
        };
    }
    Some(match number {
        Ieee(2) => of!(Binary16),
        Ieee(4) => of!(f32),
        Ieee(8) => of!(f64),
        Ieee(16) => of!(Binary128),
        #[cfg(target_arch = "x86_64")]
        Extended => x86::EXTENDED_COMPLEX_PRODUCT,
        _ => return None,
    })
}

fn logical(op: Builtin, number: Number) -> Option<Kernel> {
    macro_rules! of {
        ($size:tt $T:ty) => {
            match op {
                Builtin::And => kernel!($size $T, |a, b| <$T>::from((a != 0) & (b != 0))),
                Builtin::Or => kernel!($size $T, |a, b| <$T>::from((a != 0) | (b != 0))),
                _ => kernel!($size $T, |a, b| <$T>::from((a != 0) ^ (b != 0))),
            }
        };
    }
    Some(match number.size() {
        1 => of!(short u8),
        2 => of!(short u16),
        4 => of!(short u32),
        8 => of!(short u64),
        16 => of!(long u128),
        _ => return None,
    })
}
