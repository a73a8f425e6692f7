//! Typed reductions.

use alloc::sync::Arc;
use core::marker::PhantomData;

use super::data::buffer;
use super::element::whole;
use super::{Element, InPlace, Op};
use crate::op::UserOp;
use crate::{Buffer, Datatype, Reduction, Result, ensure};

/// A reduction of the user's own, on values of `T` (`MPI_Op_create`).
///
/// Its function must be associative, and must not call MPI. If it panics, the process aborts,
/// since other ranks' messages may be on their way into memory that unwinding would free.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let hull = Operator::commutative(|a: [f64; 2], b| [a[0].min(b[0]), a[1].max(b[1])]);
/// let mine = world.rank() as f64;
/// assert_eq!(world.allreduce([mine, mine + 1.0], &hull)?, [0.0, world.size() as f64]);
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Op_create")]
#[derive(Clone)]
pub struct Operator<T>(Reduction, PhantomData<T>);

impl<T: Element> Operator<T> {
    /// An operator whose operands may be swapped.
    pub fn commutative(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::new(function, true)
    }

    /// An operator that does not commute: its left operand always comes from the lower ranks.
    pub fn ordered(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::new(function, false)
    }

    fn new(function: impl Fn(T, T) -> T + Send + Sync + 'static, commutative: bool) -> Self {
        let op = crate::Op::User(Arc::new(Closure { function, commutative, element: PhantomData }));
        let reduction = Reduction::new(&op, &whole::<T>());
        Self(reduction.expect("a user's operation takes any type"), PhantomData)
    }
}

struct Closure<T, F> {
    function: F,
    commutative: bool,
    element: PhantomData<T>,
}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync> UserOp for Closure<T, F> {
    fn is_commutative(&self) -> bool {
        self.commutative
    }

    unsafe fn combine(&self, left: *const u8, right: *mut u8, count: usize, _: &Datatype) {
        /// A panic cannot unwind out of a C function: it aborts there.
        extern "C" fn or_abort(work: &mut impl FnMut()) {
            work();
        }
        let (left, right) = (left.cast::<T>(), right.cast::<T>());
        or_abort(&mut || {
            for i in 0..count {
                // SAFETY: both hold `count` elements. Scratch may be less aligned than a `T`.
                unsafe {
                    let (a, b) = (left.add(i).read_unaligned(), right.add(i).read_unaligned());
                    right.add(i).write_unaligned((self.function)(a, b));
                }
            }
        });
    }
}

/// A way to combine values of `T`: an [`Op`], or a reference to an [`Operator`].
pub trait Combine<T>: Bind<T> {}

pub trait Bind<T> {
    /// The reduction, and how many of its items make a `T`.
    fn bind(self) -> Result<(Reduction, usize)>;
}

impl<T: Element> Bind<T> for Op {
    #[inline]
    fn bind(self) -> Result<(Reduction, usize)> {
        Ok((Reduction::new(&crate::Op::Builtin(self), T::datatype())?, T::ITEMS))
    }
}

impl<T> Bind<T> for &Operator<T> {
    fn bind(self) -> Result<(Reduction, usize)> {
        Ok((self.0.clone(), 1))
    }
}

impl<T: Element> Combine<T> for Op {}
impl<T> Combine<T> for &Operator<T> {}

/// What a rank gives to a reduction: a borrowed slice, array or vector of `T`, or [`InPlace`].
pub trait Operands<'a, T> {
    /// The values, unless they are in place.
    fn values(self) -> Option<&'a [T]>;
}

impl<'a, T, S: AsRef<[T]> + ?Sized> Operands<'a, T> for &'a S {
    fn values(self) -> Option<&'a [T]> {
        Some(self.as_ref())
    }
}

impl<'a, T> Operands<'a, T> for InPlace {
    fn values(self) -> Option<&'a [T]> {
        None
    }
}

/// The arguments that all reductions share, for the untyped layer.
pub(super) struct Bound {
    pub send: Option<Buffer>,
    pub recv: Buffer,
    pub reduction: Reduction,
    /// How many items of the reduction's datatype make one element.
    pub per_element: usize,
}

impl Bound {
    /// Its user must hold both borrows for as long as it uses the buffers.
    #[inline]
    pub fn new<T: Element>(
        send: Option<&[T]>,
        recv: &mut [T],
        op: impl Combine<T>,
    ) -> Result<Self> {
        let (reduction, per_element) = op.bind()?;
        // SAFETY: that many of the reduction's items are one `T`.
        let lend = |values: *const [T]| unsafe {
            buffer(values, values.len().saturating_mul(per_element), reduction.datatype())
        };
        let (send, recv) = (send.map(|send| lend(send)).transpose()?, lend(&raw mut *recv)?);
        Ok(Self { send, recv, reduction, per_element })
    }
}

/// Sets each `right[i]` to `left[i] ∘ right[i]`, with no communication (`MPI_Reduce_local`).
#[doc(alias = "MPI_Reduce_local")]
pub fn reduce_local<T: Element>(left: &[T], right: &mut [T], op: impl Combine<T>) -> Result<()> {
    let (given, room) = (left.len(), right.len());
    ensure!(given == room, Count, "{given} left operands need as many right ones, not {room}");
    let Bound { send, recv, reduction, .. } = Bound::new(Some(left), right, op)?;
    // SAFETY: both are arrays of the reduction's type, and one is borrowed uniquely.
    send.inspect(|left| unsafe { reduction.combine(left, &recv, &recv) });
    Ok(())
}
