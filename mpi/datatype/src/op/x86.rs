//! What only x86-64 has: wider vectors on some of its CPUs, and the x87's format for `long double`.

use core::arch::asm;

use super::Builtin;
use super::kernels::{Kernel, kernel, zip};
use super::numbers::X87;

/// Shorter operands gain too little from wide vectors to pay for the choice.
const LEAST_WIDE_BYTES: usize = 256;

cpufeatures::new!(has_avx2, "avx2");
cpufeatures::new!(has_avx512, "avx512f", "avx512bw", "avx512dq");

type Operands<T> = (*const T, *const T, *mut T);

/// Runs [`zip`] in this CPU's wide vectors if that pays, and returns whether it did.
///
/// # Safety
/// As for [`zip`].
#[inline(always)]
pub unsafe fn zip_wide<T: Copy, const LANES: usize>(
    operands: Operands<T>,
    bytes: usize,
    combine: impl Fn(T, T) -> T,
) -> bool {
    #[target_feature(enable = "avx2")]
    fn with_avx2(work: impl FnOnce()) {
        work();
    }
    #[target_feature(enable = "avx512f,avx512bw,avx512dq")]
    fn with_avx512(work: impl FnOnce()) {
        work();
    }
    // SAFETY: the CPU has the features, and the caller vouches for the memory.
    unsafe {
        match bytes {
            ..LEAST_WIDE_BYTES => return false,
            _ if has_avx512::get() => with_avx512(|| zip::<T, LANES>(operands, bytes, combine)),
            _ if has_avx2::get() => with_avx2(|| zip::<T, LANES>(operands, bytes, combine)),
            _ => return false,
        }
    }
    true
}

/// The kernel that runs `$code` on each element of `$numbers` numbers. The code finds its operands
/// at `{a}` and `{b}`, stores its result at `{out}`, and leaves the x87's stack empty.
macro_rules! x87_kernel {
    ($numbers:literal: $($code:literal),+) => {
        |left, right, out, bytes| {
            const SIZE: usize = $numbers * size_of::<X87>();
            for at in (0..bytes / SIZE).map(|index| index * SIZE) {
                // SAFETY: this is a `Kernel`, whose caller vouches for the memory.
                unsafe {
                    asm!(
                        $($code),+,
                        a = in(reg) left.add(at), b = in(reg) right.add(at), out = in(reg) out.add(at),
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                        options(nostack),
                    );
                    // Clear the padding, so that every rank's result has the same bytes.
                    for number in 0..$numbers {
                        out.add(at + number * size_of::<X87>() + 10).write_bytes(0, 6);
                    }
                }
            }
        }
    };
}

/// The kernel of an arithmetic `op` on `long double`.
pub fn extended(op: Builtin) -> Kernel {
    match op {
        Builtin::Sum => {
            x87_kernel!(1: "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", "faddp", "fstp tbyte ptr [{out}]")
        }
        Builtin::Prod => {
            x87_kernel!(1: "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", "fmulp", "fstp tbyte ptr [{out}]")
        }
        Builtin::Min => kernel!(long X87, |a, b| if a < b { a } else { b }),
        _ => kernel!(long X87, |a, b| if a > b { a } else { b }),
    }
}

/// (p + qi)(r + si). The comments show the stack, with its top on the right.
pub const EXTENDED_COMPLEX_PRODUCT: Kernel = x87_kernel!(2:
    "fld tbyte ptr [{a}]",
    "fld tbyte ptr [{a} + 16]",
    "fld tbyte ptr [{b}]",
    "fld tbyte ptr [{b} + 16]",    // p q r s
    "fld st(3)",
    "fmul st, st(2)",              // p q r s pr
    "fld st(3)",
    "fmul st, st(2)",              // p q r s pr qs
    "fsubp st(1), st",
    "fstp tbyte ptr [{out}]",      // p q r s
    "fmulp st(3), st",             // ps q r
    "fmulp st(1), st",             // ps qr
    "faddp st(1), st",
    "fstp tbyte ptr [{out} + 16]"
);
