//! The buffer arguments of collectives. Which are significant depends on the rank, and the others
//! may hold garbage, so nothing is checked until a body asks for a buffer.

use alloc::vec::Vec;
use core::ffi::{c_int, c_void};

use k2mpi_core::coll::{Blocks, Root};
use k2mpi_core::{Buffer, Datatype, PROC_NULL, ROOT, Result, error};

use super::{Array, Integer, Name, count, in_place_not_allowed};
use crate::constants::IN_PLACE;
use crate::datatype::Type;
use crate::fortran::check_copy;
use crate::handle::Handle;

/// A buffer argument that holds one block for each peer.
pub trait Layout {
    /// The blocks on a rank where the argument is not significant.
    const UNUSED: Blocks;

    fn is_in_place(&self) -> bool;

    fn blocks(&self, partners: usize) -> Result<Blocks>;

    fn blocks_if(&self, used: bool, partners: usize) -> Result<Blocks> {
        if used { self.blocks(partners) } else { Ok(Self::UNUSED) }
    }
}

/// A buffer, a count and a datatype, not yet checked.
#[derive(Clone, Copy)]
pub struct BufferArg {
    base: *mut u8,
    count: i64,
    pub datatype: Handle<Type>,
    names: [Name; 3],
}

impl BufferArg {
    #[inline]
    pub fn datatype<'a>(&self) -> Result<&'a Datatype> {
        self.datatype.committed(self.names[2])
    }

    #[inline]
    pub fn buffer(&self) -> Result<Buffer> {
        self.times(1)
    }

    #[inline]
    pub fn buffer_if(&self, used: bool) -> Result<Buffer> {
        if used { self.buffer() } else { Ok(Buffer::EMPTY) }
    }

    /// `None` for `MPI_IN_PLACE`.
    #[inline]
    pub fn or_in_place(&self) -> Result<Option<Buffer>> {
        if self.is_in_place() { Ok(None) } else { self.buffer().map(Some) }
    }

    /// The same address and datatype, with another count.
    pub fn with_count(self, count: i64) -> Self {
        Self { count, ..self }
    }

    /// `blocks` times as many items.
    #[inline]
    pub fn times(&self, blocks: usize) -> Result<Buffer> {
        self.repeated(blocks, count(self.count, self.names[1])?, self.datatype()?)
    }

    #[inline]
    fn repeated(&self, blocks: usize, items: usize, datatype: &Datatype) -> Result<Buffer> {
        if self.is_in_place() {
            return Err(in_place_not_allowed(self.names[0]));
        }
        let items = items.saturating_mul(blocks);
        check_copy(self.base, 0, items, datatype, self.names[0])?;
        // SAFETY: see the parent module. A saturated count is refused, unless the type is empty.
        unsafe { Buffer::typed(self.base, items, datatype) }
    }
}

impl Layout for BufferArg {
    const UNUSED: Blocks = Blocks::Even(Buffer::EMPTY);

    #[inline]
    fn is_in_place(&self) -> bool {
        self.base.addr() == IN_PLACE
    }

    fn blocks(&self, partners: usize) -> Result<Blocks> {
        let items = count(self.count, self.names[1])?;
        self.repeated(partners, items, self.datatype.of_blocks(self.names[2])?).map(Blocks::Even)
    }
}

/// The buffer of a `v` or `w` collective, with a count and a displacement for each peer.
pub struct VectorArg<C, D> {
    base: *mut u8,
    counts: Array<C>,
    displacements: Array<D>,
    types: Types,
    names: &'static [&'static str; 4],
}

enum Types {
    /// `v` form: displacements are in extents of this type.
    One(Handle<Type>),
    /// `w` form: displacements are in bytes.
    Each(Array<Handle<Type>>),
}

impl<C: Integer, D: Integer> Layout for VectorArg<C, D> {
    const UNUSED: Blocks = Blocks::Varied(Vec::new());

    fn is_in_place(&self) -> bool {
        self.base.addr() == IN_PLACE
    }

    fn blocks(&self, partners: usize) -> Result<Blocks> {
        let [buffer_name, counts_name, _, types_name] = self.names;
        if self.is_in_place() {
            return Err(in_place_not_allowed(buffer_name));
        }
        let (counts, displacements) =
            (self.counts.take(partners)?, self.displacements.take(partners)?);
        let (types, unit) = match &self.types {
            Types::One(handle) => {
                (core::slice::from_ref(handle), handle.of_blocks(types_name)?.extent())
            }
            Types::Each(handles) => (handles.take(partners)?, 1),
        };
        let block = |((&items, displacement), handle): ((&C, &D), &Handle<Type>)| {
            let items @ 1.. = count(items, counts_name)? else { return Ok(Buffer::EMPTY) };
            let offset = displacement.widen().wrapping_mul(unit);
            let datatype = handle.of_blocks(types_name)?;
            check_copy(self.base, offset, items, datatype, buffer_name)?;
            // SAFETY: see the parent module.
            unsafe { Buffer::typed(self.base.wrapping_offset(offset as isize), items, datatype) }
        };
        let blocks = counts.iter().zip(displacements).zip(types.iter().cycle()).map(block);
        blocks.collect::<Result<_>>().map(Blocks::Varied)
    }
}

#[inline]
pub unsafe fn send(
    base: *const c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    names: &'static [&'static str; 3],
) -> Result<BufferArg> {
    let base = base.cast_mut().cast();
    Ok(BufferArg { base, count: count.widen(), datatype, names: names.each_ref() })
}
pub use send as recv;

/// The send and receive buffers of a reduction.
#[inline]
pub unsafe fn operands(
    send: *const c_void,
    recv: *mut c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    [send_name, recv_name, count_name, type_name]: &'static [&'static str; 4],
) -> Result<[BufferArg; 2]> {
    Ok([(send.cast_mut(), send_name), (recv, recv_name)].map(|(base, name)| BufferArg {
        base: base.cast(),
        count: count.widen(),
        datatype,
        names: [name, count_name, type_name],
    }))
}

/// The buffers of `MPI_Reduce_scatter`. Its body computes their counts.
pub unsafe fn split_operands<C>(
    send: *const c_void,
    recv: *mut c_void,
    counts: *const C,
    datatype: Handle<Type>,
    names: &'static [&'static str; 4],
) -> Result<([BufferArg; 2], Array<C>)> {
    // SAFETY: see the parent module.
    unsafe { Ok((operands(send, recv, 0, datatype, names)?, Array::new(counts, &names[2]))) }
}

pub unsafe fn sendv<C, D>(
    base: *const c_void,
    counts: *const C,
    displacements: *const D,
    datatype: Handle<Type>,
    names: &'static [&'static str; 4],
) -> Result<VectorArg<C, D>> {
    // SAFETY: see the parent module.
    let (counts, displacements) =
        unsafe { (Array::new(counts, &names[1]), Array::new(displacements, &names[2])) };
    let base = base.cast_mut().cast();
    Ok(VectorArg { base, counts, displacements, types: Types::One(datatype), names })
}
pub use sendv as recvv;

pub unsafe fn sendw<C, D>(
    base: *const c_void,
    counts: *const C,
    displacements: *const D,
    types: *const Handle<Type>,
    names: &'static [&'static str; 4],
) -> Result<VectorArg<C, D>> {
    // SAFETY: see the parent module.
    unsafe {
        let types = Types::Each(Array::new(types, &names[3]));
        Ok(VectorArg { types, ..sendv(base, counts, displacements, Handle::NULL, names)? })
    }
}
pub use {sendw as recvw, sendw as neighbor_sendw, sendw as neighbor_recvw};

#[inline]
pub fn root(root: c_int, name: Name) -> Result<Root> {
    match root {
        0.. => Ok(Root::Rank(root as usize)),
        ROOT => Ok(Root::Caller),
        PROC_NULL => Ok(Root::Sibling),
        _ => Err(error!(Root, "{name} is {root}, but must be a rank, MPI_ROOT or MPI_PROC_NULL")),
    }
}
