//! Puts, gets and accumulations. Each body serves the plain call and the one with a request.

use core::ffi::{c_int, c_void};

use k2mpi_core::op::Builtin;
use k2mpi_core::osc::{Access, Place, Window};
use k2mpi_core::{Buffer, Datatype, Op, Reduction, Request, Result, ensure, error};

use crate::arg::BufferArg;
use crate::lenient;
use crate::op::ReduceOp;

/// Whether an access returns a request.
pub trait Form {
    type Token;

    fn issue(self, window: &Window, access: Access<'_>, place: Place<'_>) -> Result<Self::Token>;
}

/// `MPI_Put` and its kin, which complete at a flush or at the end of the epoch.
pub struct Plain;

/// `MPI_Rput` and its kin.
pub struct Requested;

impl Form for Plain {
    type Token = ();

    #[inline(always)]
    fn issue(self, window: &Window, access: Access<'_>, place: Place<'_>) -> Result<()> {
        window.access(access, place)
    }
}

impl Form for Requested {
    type Token = Request;

    fn issue(self, window: &Window, access: Access<'_>, place: Place<'_>) -> Result<Request> {
        window.start_access(access, place)
    }
}

#[inline(always)]
pub fn put<F: Form>(form: F, data: Buffer, place: Place<'_>, window: &Window) -> Result<F::Token> {
    form.issue(window, Access::Put(&data), place)
}

#[inline(always)]
pub fn get<F: Form>(form: F, into: Buffer, place: Place<'_>, window: &Window) -> Result<F::Token> {
    form.issue(window, Access::Get(&into), place)
}

pub fn accumulate<F: Form>(
    form: F,
    operand: Buffer,
    place: Place<'_>,
    op: &ReduceOp,
    window: &Window,
) -> Result<F::Token> {
    let op = builtin(op)?;
    ensure!(op != Builtin::NoOp, Op, "MPI_NO_OP is only for the calls that fetch");
    form.issue(window, Access::Accumulate { op, operand: &operand, old: None }, place)
}

pub fn get_accumulate<F: Form>(
    form: F,
    operand: BufferArg,
    old: Buffer,
    place: Place<'_>,
    op: &ReduceOp,
    window: &Window,
) -> Result<F::Token> {
    let op = builtin(op)?;
    let operand = if op == Builtin::NoOp { Buffer::EMPTY } else { operand.buffer()? };
    form.issue(window, Access::Accumulate { op, operand: &operand, old: Some(&old) }, place)
}

pub unsafe fn fetch_and_op(
    operand: *const c_void,
    old: *mut c_void,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
    op: &ReduceOp,
    window: &Window,
) -> Result<()> {
    let (op, place) = (builtin(op)?, element_at(rank, displacement, datatype)?);
    let operands = usize::from(op != Builtin::NoOp);
    // SAFETY: the program gives one element at each address that is used.
    let operand = unsafe { Buffer::typed(operand.cast_mut().cast(), operands, datatype) }?;
    // SAFETY: likewise.
    let old = unsafe { Buffer::typed(old.cast(), 1, datatype) }?;
    window.access(Access::Accumulate { op, operand: &operand, old: Some(&old) }, place)
}

pub unsafe fn compare_and_swap(
    new: *const c_void,
    expected: *const c_void,
    old: *mut c_void,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
    window: &Window,
) -> Result<()> {
    let place = element_at(rank, displacement, datatype)?;
    let takes = |op: &Op| Reduction::new(op, datatype).is_ok();
    // Open MPI also takes real numbers, and compares their bits.
    let is_exact = takes(&Op::BAND) || takes(&Op::LAND) || takes(&Op::MAX) && lenient::is_on();
    ensure!(is_exact, Type, "datatype is {datatype}, but must be an integer, logical or byte type");
    // SAFETY: the program gives one element at each address.
    let element =
        |address: *const c_void| unsafe { Buffer::typed(address.cast_mut().cast(), 1, datatype) };
    let (expected, new, old) = (&element(expected)?, &element(new)?, &element(old)?);
    window.access(Access::CompareAndSwap { expected, new, old }, place)
}

fn element_at(rank: c_int, displacement: isize, datatype: &Datatype) -> Result<Place<'_>> {
    ensure!(datatype.predefined().is_some(), Type, "datatype must be a predefined one here");
    Ok(Place { rank, displacement: displacement as i64, count: 1, datatype })
}

fn builtin(op: &ReduceOp) -> Result<Builtin> {
    match op {
        ReduceOp::Builtin(Op::Builtin(op)) => Ok(*op),
        _ => Err(error!(Op, "op is the program's own, but must be a predefined one here")),
    }
}
