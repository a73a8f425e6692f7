//! Reduction operations: the predefined ones, and the user's own.
//!
//! An [`Op`] is an `MPI_Op`. [`Reduction::new`] checks it against a datatype and picks its loop
//! once, so that a collective can combine buffers with no further checks.

mod kernels;
mod located;
mod numbers;
#[cfg(target_arch = "x86_64")]
mod x86;

use alloc::sync::Arc;
use core::fmt;

pub use kernels::Kernel;

use crate::datatype::Kind;
use crate::{Buffer, Datatype, Predefined, Result, ensure, error};

/// The size of the bounce buffers into which non-contiguous operands are packed for a kernel.
const BOUNCE_BYTES: usize = 1024;

macro_rules! builtins {
    ($($(#[$doc:meta])* $variant:ident $constant:ident $name:literal $handle:literal;)*) => {
        /// An operation that the standard names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Builtin { $($(#[$doc])* $variant,)* }

        impl Builtin {
            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The value of its handle in the standard ABI.
            pub const fn handle(self) -> usize {
                match self { $(Self::$variant => $handle,)* }
            }

            /// The operation whose handle has this value in the standard ABI.
            #[inline]
            pub const fn from_handle(handle: usize) -> Option<Self> {
                match handle { $($handle => Some(Self::$variant),)* _ => None }
            }
        }

        impl Op { $($(#[$doc])* pub const $constant: Self = Self::Builtin(Builtin::$variant);)* }
    };
}

builtins! {
    /** The sum. Integers wrap. */                   Sum     SUM     "MPI_SUM"     0x21;
    /** The minimum. */                              Min     MIN     "MPI_MIN"     0x22;
    /** The maximum. */                              Max     MAX     "MPI_MAX"     0x23;
    /** The product. Integers wrap. */               Prod    PROD    "MPI_PROD"    0x24;
    /** Bitwise and. */                              BitAnd  BAND    "MPI_BAND"    0x28;
    /** Bitwise or. */                               BitOr   BOR     "MPI_BOR"     0x29;
    /** Bitwise exclusive or. */                     BitXor  BXOR    "MPI_BXOR"    0x2a;
    /** Logical and. */                              And     LAND    "MPI_LAND"    0x30;
    /** Logical or. */                               Or      LOR     "MPI_LOR"     0x31;
    /** Logical exclusive or. */                     Xor     LXOR    "MPI_LXOR"    0x32;
    /** The minimum, with its lowest index. */       MinLoc  MINLOC  "MPI_MINLOC"  0x38;
    /** The maximum, with its lowest index. */       MaxLoc  MAXLOC  "MPI_MAXLOC"  0x39;
    /** The new value; for one-sided calls only. */  Replace REPLACE "MPI_REPLACE" 0x3c;
    /** The old value; for one-sided calls only. */  NoOp    NO_OP   "MPI_NO_OP"   0x3d;
}

/// An associative operation on two values of one type: an `MPI_Op`.
#[derive(Clone)]
pub enum Op {
    /// One of the standard's.
    Builtin(Builtin),
    /// The user's own.
    User(Arc<dyn UserOp>),
}

/// A reduction that the user supplies. It may run on any thread that calls MPI.
pub trait UserOp: Send + Sync {
    /// Whether the operands may be swapped. If not, they are combined in rank order.
    fn is_commutative(&self) -> bool;

    /// Sets `right[i]` to `left[i] ∘ right[i]` for `count` items of `datatype`.
    ///
    /// # Safety
    /// Both addresses must hold such items, of a type that the operation was meant for.
    unsafe fn combine(&self, left: *const u8, right: *mut u8, count: usize, datatype: &Datatype);
}

impl Builtin {
    /// Its loop for packed elements of a type, if the standard defines it on those for collectives.
    #[inline(never)]
    pub fn kernel(self, element: Predefined) -> Option<Kernel> {
        kernels::select(self, element.kind())
    }
}

impl Op {
    /// Whether the operands may be swapped.
    pub fn is_commutative(&self) -> bool {
        match self {
            Self::Builtin(builtin) => !matches!(builtin, Builtin::Replace | Builtin::NoOp),
            Self::User(user) => user.is_commutative(),
        }
    }

    /// See [`Reduction::code`].
    #[inline]
    fn code(&self, datatype: &Datatype) -> u16 {
        use Builtin::*;
        let op = match self {
            Self::Builtin(op) => *op,
            Self::User(user) => return NoOp as u16 + 1 + u16::from(user.is_commutative()),
        };
        let format = datatype.uniform().map_or(0, Predefined::format);
        let significant = match op {
            BitAnd | BitOr | BitXor => 0,
            Min | Max | MinLoc | MaxLoc => format,
            _ => format & !Predefined::UNSIGNED,
        };
        op as u16 | u16::from(significant) << 4
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Builtin(builtin) => builtin.name(),
            Self::User(_) => "a user's operation",
        })
    }
}

/// An operation, checked against the datatype that it is to combine.
#[derive(Clone)]
pub struct Reduction {
    datatype: Datatype,
    method: Method,
    code: u16,
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a reduction of {}", self.datatype)
    }
}

#[derive(Clone)]
enum Method {
    /// A predefined loop, the packed size of one element, and for pairs a loop that takes padding too.
    Kernel(Kernel, usize, Option<located::AnyKernel>),
    User(Arc<dyn UserOp>),
}

impl Reduction {
    /// Fails unless `op` is defined on `datatype`. A predefined operation takes the types that the
    /// standard lists for it, and derived types whose data is all of one of those.
    #[inline]
    pub fn new(op: &Op, datatype: &Datatype) -> Result<Self> {
        Self::by_kind(op, datatype, Predefined::kind)
    }

    /// Like [`Reduction::new`], but also takes the types that Open MPI treats as integers:
    /// `MPI_BYTE`, and the logicals of 1, 2 and 8 bytes.
    #[inline(never)]
    pub fn lenient(op: &Op, datatype: &Datatype) -> Result<Self> {
        use Predefined::{Byte, Logical1, Logical2, Logical8};
        Self::by_kind(op, datatype, |element| match element {
            Byte | Logical1 | Logical2 | Logical8 => Kind::CInteger(element.numbers().0),
            _ => element.kind(),
        })
    }

    #[inline]
    fn by_kind(op: &Op, datatype: &Datatype, kind: impl Fn(Predefined) -> Kind) -> Result<Self> {
        let method = match op {
            Op::User(user) => Method::User(user.clone()),
            Op::Builtin(builtin) => Self::kernel(*builtin, datatype, kind)?,
        };
        Ok(Self { datatype: datatype.clone(), method, code: op.code(datatype) })
    }

    #[inline]
    fn kernel(
        op: Builtin,
        datatype: &Datatype,
        kind: impl Fn(Predefined) -> Kind,
    ) -> Result<Method> {
        let name = op.name();
        ensure!(
            !matches!(op, Builtin::Replace | Builtin::NoOp),
            Op,
            "{name} is only for one-sided accumulation"
        );
        let Some(element) = datatype.uniform() else {
            ensure!(datatype.size() == 0, Op, "{name} needs data of one type, not a mixture");
            return Ok(Method::Kernel(|_, _, _, _| {}, 1, None));
        };
        let kernel = kernels::select(op, kind(element)).ok_or_else(|| {
            let allowed = match op {
                Builtin::Sum | Builtin::Prod => "integer, floating-point and complex",
                Builtin::Min | Builtin::Max => "integer and floating-point",
                Builtin::And | Builtin::Or | Builtin::Xor => "integer and logical",
                Builtin::MinLoc | Builtin::MaxLoc => "pair",
                _ => "integer and byte",
            };
            error!(Op, "{name} is defined on {allowed} types, not on {}", element.name())
        })?;
        // It is chosen here, so that a program links only the loops of the reductions that it names.
        let for_pairs = match (op, element.kind()) {
            (Builtin::MinLoc | Builtin::MaxLoc, Kind::Pair(value, index)) => {
                located::select(op, value, index).map(|kernels| kernels.any)
            }
            _ => None,
        };
        Ok(Method::Kernel(kernel, element.datatype().size() as usize, for_pairs))
    }

    /// The type of the operands.
    #[inline]
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// Whether the operands may be swapped.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match &self.method {
            Method::Kernel(..) => true,
            Method::User(user) => user.is_commutative(),
        }
    }

    /// Whether the result may depend on the order in which operands are combined.
    pub fn may_round(&self) -> bool {
        let kind = self.datatype.uniform().map(Predefined::kind);
        matches!(self.method, Method::User(_))
            || matches!(kind, Some(Kind::Real(_) | Kind::Complex(_) | Kind::Pair(..)))
    }

    /// Sets `out` to `left ∘ right`. Panics unless all three have one size.
    ///
    /// # Safety
    /// Each must be an array of [`datatype`](Self::datatype). `out` may be `right`; or `left`,
    /// and then `right` may be overwritten too. It must not otherwise overlap an operand.
    #[inline]
    pub unsafe fn combine(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let bytes = out.size();
        assert!(left.size() == bytes && right.size() == bytes);
        match (&self.method, left.contiguous(), right.contiguous(), out.contiguous()) {
            // SAFETY: each is valid for `bytes` bytes, and they overlap only as a kernel allows.
            (Method::Kernel(kernel, ..), Some(a), Some(b), Some(out)) => unsafe {
                kernel(a, b, out, bytes);
            },
            (&Method::Kernel(kernel, element, for_pairs), ..) => {
                let buffers = [left, right, out];
                // SAFETY: passed on to the caller.
                if unsafe { combine_pairs(for_pairs, &self.datatype, buffers) }.is_none() {
                    via_bounce(kernel, element, buffers);
                }
            }
            (Method::User(_), ..) if bytes == 0 => {}
            (Method::User(user), ..) => {
                // The user's function can only replace its right operand.
                let (datatype, result) = (&self.datatype, if out.is(left) { right } else { out });
                if !result.is(right) {
                    right.copy_to(result);
                }
                let count = bytes / datatype.size() as usize;
                // SAFETY: the caller vouches for the type.
                unsafe {
                    user.combine(left.origin(datatype), result.origin(datatype), count, datatype)
                };
                if !result.is(out) {
                    result.copy_to(out);
                }
            }
        }
    }

    /// A cache key: two predefined reductions have the same only if they do the same to packed
    /// operands. `None` for a user's operation.
    #[inline]
    pub fn kernel_identity(&self) -> Option<[usize; 3]> {
        let Method::Kernel(kernel, ..) = self.method else { return None };
        Some([kernel as usize, self.datatype.size() as usize, self.code.into()])
    }

    /// Eleven bits by which ranks check that they gave the same reduction. They differ for
    /// predefined reductions that give different results, even between different CPUs. For a user's
    /// function they tell only whether it commutes.
    #[inline]
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The kernel of a predefined reduction, and the packed size of the elements that it combines.
    #[inline]
    pub fn packed(&self) -> Option<(Kernel, usize)> {
        let Method::Kernel(kernel, element, _) = self.method else { return None };
        Some((kernel, element))
    }

    /// Whether this is a user's function, which needs its operands laid out as the datatype says.
    #[inline]
    pub fn is_user_defined(&self) -> bool {
        matches!(self.method, Method::User(_))
    }
}

/// Combines the operands where they are, if they are plain arrays of pairs, packed or not.
///
/// # Safety
/// As for [`Reduction::combine`].
#[inline(never)]
unsafe fn combine_pairs(
    kernel: Option<located::AnyKernel>,
    datatype: &Datatype,
    buffers: [&Buffer; 3],
) -> Option<()> {
    let (kernel, pair) = (kernel?, datatype.uniform()?);
    let [left, right, out] = buffers.map(|buffer| buffer.as_array_of(pair));
    // SAFETY: each holds that many packed bytes, and they overlap only as a kernel allows.
    unsafe { kernel([left?, right?, out?], buffers[0].size()) };
    Some(())
}

/// Runs `kernel` on scattered operands, a whole number of elements at a time.
#[inline(never)]
fn via_bounce(kernel: Kernel, element: usize, [left, right, out]: [&Buffer; 3]) {
    let (mut a, mut b) = ([0; BOUNCE_BYTES], [0; BOUNCE_BYTES]);
    let step = BOUNCE_BYTES - BOUNCE_BYTES % element;
    for offset in (0..out.size()).step_by(step) {
        let len = step.min(out.size() - offset);
        left.read(offset, &mut a[..len]);
        right.read(offset, &mut b[..len]);
        let result = b.as_mut_ptr();
        // SAFETY: both arrays hold `len` bytes.
        unsafe { kernel(a.as_ptr(), result, result, len) };
        out.write(offset, &b[..len]);
    }
}
