//! `MPI_MINLOC` and `MPI_MAXLOC`, on pairs of a value and an index.
//!
//! Most pairs have padding in a program's arrays, and none in the packed form. One loop serves both,
//! so that a program's pairs need not be packed first.

use super::numbers::Binary128;
use super::{Builtin, Kernel};
use crate::Predefined;
use crate::datatype::Number;

/// The first of an array of pairs, and whether they are padded as C's structs are.
pub type Pairs = (*mut u8, bool);

/// Combines so many packed bytes of a left and a right operand into a result.
pub type AnyKernel = unsafe fn([Pairs; 3], bytes: usize);

/// Two ways into the loop for one operation and one kind of pair.
pub struct Kernels {
    pub packed: Kernel,
    /// Like a [`Kernel`], with the left operand, the right one and the result each in either form.
    pub any: AnyKernel,
}

/// The kernels of `op` on pairs of these types.
pub fn select(op: Builtin, value: Predefined, index: Predefined) -> Option<Kernels> {
    use Number::*;
    macro_rules! of {
        ($V:ty, $I:ty) => {
            match op {
                Builtin::MinLoc => kernels::<$V, $I, true>(),
                _ => kernels::<$V, $I, false>(),
            }
        };
    }
    Some(match (value.numbers().0, index.numbers().0) {
        (Signed(2), Signed(4)) => of!(i16, i32),
        (Signed(4), Signed(4)) => of!(i32, i32),
        (Ieee(4), Signed(4)) => of!(f32, i32),
        (Ieee(8), Signed(4)) => of!(f64, i32),
        (Ieee(4), Ieee(4)) => of!(f32, f32),
        (Ieee(8), Ieee(8)) => of!(f64, f64),
        // No `long` or `long double` is so wide on 32 bits, and firmware has no room to spare.
        _ if usize::BITS == 32 => return None,
        (Signed(8), Signed(4)) => of!(i64, i32),
        (Ieee(16), Signed(4)) => of!(Binary128, i32),
        #[cfg(target_arch = "x86_64")]
        (Extended, Signed(4)) => of!(super::numbers::X87, i32),
        _ => return None,
    })
}

fn kernels<V: Copy + PartialOrd, I: Copy + PartialOrd, const MIN: bool>() -> Kernels {
    let packed: Kernel = |left, right, out, bytes| {
        let arrays = [left.cast_mut(), right.cast_mut(), out].map(|first| (first, false));
        // SAFETY: this is a `Kernel`, whose caller vouches for the memory.
        unsafe { locate::<V, I, MIN>(arrays, bytes) }
    };
    Kernels { packed, any: locate::<V, I, MIN> }
}

/// A pair as C lays it out.
#[repr(C)]
struct Padded<V, I>(V, I);

/// The place of one pair in an array.
struct Cursor<V, I> {
    value: *mut V,
    index: *mut I,
    stride: usize,
}

impl<V, I> Cursor<V, I> {
    #[inline(always)]
    fn new((first, is_padded): Pairs) -> Self {
        let (index, stride) = match is_padded {
            true => (core::mem::offset_of!(Padded<V, I>, 1), size_of::<Padded<V, I>>()),
            false => (size_of::<V>(), size_of::<V>() + size_of::<I>()),
        };
        Self { value: first.cast(), index: first.wrapping_add(index).cast(), stride }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.value = self.value.wrapping_byte_add(self.stride);
        self.index = self.index.wrapping_byte_add(self.stride);
    }
}

/// Takes the pair with the lower value if `MIN`, or else the higher. If the values are equal, it
/// takes the pair with the lower index.
///
/// # Safety
/// As for a [`Kernel`]. `bytes` is the packed size of each array.
#[inline(never)]
unsafe fn locate<V: Copy + PartialOrd, I: Copy + PartialOrd, const MIN: bool>(
    [left, right, out]: [Pairs; 3],
    bytes: usize,
) {
    let is_in_place = right.0 == out.0;
    let (mut left, mut right, mut out) =
        (Cursor::<V, I>::new(left), Cursor::<V, I>::new(right), Cursor::<V, I>::new(out));
    for _ in 0..bytes / (size_of::<V>() + size_of::<I>()) {
        // SAFETY: each cursor is at a pair of its array, and no access assumes alignment.
        unsafe {
            let (a, i) = (left.value.read_unaligned(), left.index.read_unaligned());
            let (b, j) = (right.value.read_unaligned(), right.index.read_unaligned());
            let left_wins = (if MIN { a < b } else { a > b }) | ((a == b) & (i < j));
            if left_wins || !is_in_place {
                out.value.write_unaligned(if left_wins { a } else { b });
                out.index.write_unaligned(if left_wins { i } else { j });
            }
        }
        left.advance();
        right.advance();
        out.advance();
    }
}
