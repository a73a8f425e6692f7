//! Data representations: files that store data in a different form from memory.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ptr;

use k2mpi_core::buffer::Packed;
use k2mpi_core::datatype::Constructor;
use k2mpi_core::{Buffer, Datatype, Predefined, Result};

/// The program's buffer in an access.
#[derive(Clone)]
pub struct Items {
    /// The address that the program gave.
    pub address: usize,
    /// The memory there.
    pub buffer: Buffer,
    /// The type of its items.
    pub datatype: Datatype,
}

/// A form in which files hold data.
pub trait Representation: Send + Sync {
    /// The `datarep` name that selects it in `MPI_File_set_view`.
    fn name(&self) -> &[u8];

    /// The bytes that a predefined type takes in the file.
    fn size_of(&self, named: Predefined) -> Result<u64>;

    /// Converts all the items to their form in the file.
    fn encode(&self, items: &Items, stored: &mut [u8]) -> Result<()>;

    /// Converts `stored` into the first `len` packed bytes of the items, which are whole
    /// [`Items::unit`]s.
    fn decode(&self, stored: &[u8], items: &Items, len: usize) -> Result<()>;
}

/// The standard's portable representation, under the given name.
pub struct External32(pub &'static [u8]);

impl Representation for External32 {
    fn name(&self) -> &[u8] {
        self.0
    }

    fn size_of(&self, named: Predefined) -> Result<u64> {
        Ok(named.datatype().external_size(1)? as u64)
    }

    fn encode(&self, items: &Items, stored: &mut [u8]) -> Result<()> {
        items.buffer.pack_external(&items.datatype, stored, 0).map(drop)
    }

    fn decode(&self, stored: &[u8], items: &Items, len: usize) -> Result<()> {
        let native = Packed::zeroed(len)?;
        native.buffer().unpack_external(&items.unit(), stored, 0)?;
        native.buffer().copy_to(&items.buffer);
        Ok(())
    }
}

impl Items {
    /// The smallest type that is converted as a whole. A short read ends on a boundary of this
    /// type.
    pub fn unit(&self) -> Datatype {
        self.datatype.uniform().map_or_else(|| self.datatype.clone(), Predefined::datatype)
    }
}

/// `datatype` as it lies in a file. Displacements that count items scale, and those in bytes do not.
pub(crate) fn as_stored(
    datatype: &Datatype,
    representation: Option<&dyn Representation>,
) -> Result<Datatype> {
    let Some(form) = representation else { return Ok(datatype.clone()) };
    // Types nest without limit, so this keeps its own stack. Each is converted once, after its members.
    let key = |datatype: &Datatype| ptr::from_ref(datatype.constructor()).addr();
    let (mut done, mut stack) = (BTreeMap::<_, Datatype>::new(), Vec::from([datatype]));
    while let Some(&next) = stack.last() {
        let height = stack.len();
        stack.extend(
            next.constructor().old_types().iter().filter(|it| !done.contains_key(&key(it))),
        );
        if stack.len() == height {
            stack.pop();
            if !done.contains_key(&key(next)) {
                done.insert(key(next), rebuilt(next, form, |of| done[&key(of)].clone())?);
            }
        }
    }
    Ok(done[&key(datatype)].clone())
}

/// `datatype` in `form`, given how each type that it was made from is `stored`.
fn rebuilt(
    datatype: &Datatype,
    form: &dyn Representation,
    stored: impl Fn(&Datatype) -> Datatype,
) -> Result<Datatype> {
    use Constructor::*;
    let mut constructor = datatype.constructor().clone();
    match &mut constructor {
        Named(_) | FortranReal { .. } | FortranComplex { .. } | FortranInteger { .. } => {
            // The markers of bounds hold no data.
            let Some(named) = datatype.uniform() else { return Ok(datatype.clone()) };
            constructor = Contiguous { count: form.size_of(named)? as i64, of: Datatype::BYTE };
        }
        Struct { types, .. } => *types = types.iter().map(stored).collect(),
        Dup(of)
        | Contiguous { of, .. }
        | Vector { of, .. }
        | Hvector { of, .. }
        | Indexed { of, .. }
        | Hindexed { of, .. }
        | IndexedBlock { of, .. }
        | HindexedBlock { of, .. }
        | Subarray { of, .. }
        | Darray { of, .. }
        | Resized { of, .. } => *of = stored(of),
    }
    Datatype::new(constructor)
}
