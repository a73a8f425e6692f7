//! Reduction operations.

use alloc::sync::Arc;
use core::ffi::{c_int, c_void};
use core::mem;

use k2mpi_core::op::{Builtin, UserOp};
use k2mpi_core::{Datatype, Op, Reduction, Result, ensure, error};

use crate::arg::{BufferArg, Integer};
use crate::constants::OP_NULL;
use crate::datatype::Type;
use crate::handle::{Handle, Object, object};
use crate::lenient;

/// `MPI_User_function`, or its `_c` form.
type Function<C> = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut C, *mut Handle<Type>);

/// What an `MPI_Op` stands for.
pub enum ReduceOp {
    Builtin(Op),
    User { function: Arc<dyn UserFunction>, commutative: bool },
}

/// The predefined operations, by their handles' distance from `MPI_OP_NULL`.
static PREDEFINED: [Option<ReduceOp>; 32] = {
    let mut operations = [const { None }; _];
    let mut index = 0;
    while index < operations.len() {
        if let Some(builtin) = Builtin::from_handle(OP_NULL + index) {
            mem::forget(operations[index].replace(ReduceOp::Builtin(Op::Builtin(builtin))));
        }
        index += 1;
    }
    operations
};

impl Object for ReduceOp {
    object!(ReduceOp, "operation", OP_NULL, Op);

    #[inline]
    fn predefined(value: usize) -> Option<&'static Self> {
        PREDEFINED.get(value.wrapping_sub(OP_NULL))?.as_ref()
    }
}

impl ReduceOp {
    /// The operation applied to items of the type of `operands`.
    #[inline]
    pub fn on(&self, operands: &BufferArg) -> Result<Reduction> {
        match self {
            Self::Builtin(op) => {
                let datatype = operands.datatype()?;
                Reduction::new(op, datatype).or_else(|error| match lenient::is_on() {
                    true => Reduction::lenient(op, datatype),
                    false => Err(error),
                })
            }
            Self::User { function, commutative } => {
                let (function, handle) = (function.clone(), operands.datatype);
                let op = Op::User(Arc::new(BoundFunction {
                    function,
                    commutative: *commutative,
                    handle,
                }));
                Reduction::new(&op, operands.datatype()?)
            }
        }
    }
}

/// A user's reduction function, with an `int` or an `MPI_Count` length.
pub trait UserFunction: Send + Sync {
    /// # Safety
    /// As for [`UserOp::combine`]. `count` must fit in an `int`.
    unsafe fn call(&self, left: *const u8, right: *mut u8, count: c_int, datatype: Handle<Type>);
}

impl<C: Integer> UserFunction for Function<C> {
    unsafe fn call(
        &self,
        left: *const u8,
        right: *mut u8,
        count: c_int,
        mut datatype: Handle<Type>,
    ) {
        // SAFETY: these are what the standard promises the function.
        unsafe {
            self(left.cast_mut().cast(), right.cast(), &mut C::from_int(count), &mut datatype)
        }
    }
}

/// A user's function, with the datatype handle to pass it during one collective.
struct BoundFunction {
    function: Arc<dyn UserFunction>,
    commutative: bool,
    handle: Handle<Type>,
}

impl UserOp for BoundFunction {
    fn is_commutative(&self) -> bool {
        self.commutative
    }

    unsafe fn combine(&self, left: *const u8, right: *mut u8, count: usize, datatype: &Datatype) {
        const MOST: usize = c_int::MAX as usize;
        // The program may have freed its handle since it started the collective.
        let is_stale = self.handle.find().is_none_or(|known| known.datatype != *datatype);
        let mut temporary =
            is_stale.then(|| Type::handle_of(datatype.clone(), true).ok()).flatten();
        let handle = temporary.unwrap_or(self.handle);
        for first in (0..count).step_by(MOST) {
            let offset = (datatype.extent() as isize).wrapping_mul(first as isize);
            let (left, right) = (left.wrapping_offset(offset), right.wrapping_offset(offset));
            // SAFETY: these are some of the caller's items.
            unsafe { self.function.call(left, right, MOST.min(count - first) as c_int, handle) };
        }
        drop(temporary.as_mut().map(|handle| handle.take(&"datatype")));
    }
}

pub fn create<C: Integer>(
    function: Option<Function<C>>,
    commutative: bool,
) -> Result<Handle<ReduceOp>> {
    let function = Arc::new(function.ok_or_else(|| error!(Arg, "user_fn is a null pointer"))?);
    Handle::new(ReduceOp::User { function, commutative })
}

pub fn free(handle: &mut Handle<ReduceOp>) -> Result<()> {
    handle.take(&"op").map(drop)
}

pub fn is_commutative(operation: &ReduceOp) -> Result<bool> {
    Ok(match operation {
        ReduceOp::Builtin(op) => op.is_commutative(),
        ReduceOp::User { commutative, .. } => *commutative,
    })
}

pub fn reduce_local([input, inout]: [BufferArg; 2], operation: &ReduceOp) -> Result<()> {
    let (reduction, input, inout) = (operation.on(&input)?, input.buffer()?, inout.buffer()?);
    let is_allowed = !input.aliases(&inout) || lenient::is_on();
    ensure!(is_allowed, Buffer, "inbuf and inoutbuf are the same memory");
    // SAFETY: both are arrays of the reduction's datatype.
    unsafe { reduction.combine(&input, &inout, &inout) };
    Ok(())
}
