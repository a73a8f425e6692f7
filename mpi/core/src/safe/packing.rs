//! Data as bytes that the program keeps.

use alloc::vec::Vec;

use super::data::Lend;
use super::{Data, DataMut, Element};
use crate::Result;

/// Appends to `packed` the bytes that a message of `data` would carry (`MPI_Pack`).
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let mut bytes = Vec::new();
/// pack(&2u32, &mut bytes)?;
/// pack(&[0.5f64, 1.5], &mut bytes)?;
/// world.broadcast(&mut bytes, 0)?;
///
/// let mut count = 0u32;
/// let rest = unpack(&bytes, &mut count)?;
/// let mut values = vec![0f64; count as usize];
/// unpack(rest, &mut values)?;
/// assert_eq!(values, [0.5, 1.5]);
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Pack")]
pub fn pack<'a>(mut data: impl Data<'a>, packed: &mut Vec<u8>) -> Result<()> {
    let (data, start) = (data.lend()?.one()?, packed.len());
    packed.resize(start + data.size(), 0);
    data.pack(packed, start).map(drop)
}

/// Fills `data` from the start of `packed`, and returns the rest of `packed` (`MPI_Unpack`).
#[doc(alias = "MPI_Unpack")]
pub fn unpack<'a, 'p>(packed: &'p [u8], mut data: impl DataMut<'a>) -> Result<&'p [u8]> {
    data.lend()?.one()?.unpack(packed, 0).map(|end| &packed[end..])
}

/// As [`pack`], in the "external32" form that every MPI on every machine can read
/// (`MPI_Pack_external`).
#[doc(alias = "MPI_Pack_external")]
pub fn pack_external<T: Element>(mut values: &[T], packed: &mut Vec<u8>) -> Result<()> {
    let start = packed.len();
    packed.resize(start + T::datatype().external_size(values.len().saturating_mul(T::ITEMS))?, 0);
    values.lend()?.one()?.pack_external(T::datatype(), packed, start).map(drop)
}

/// As [`unpack`], from "external32" (`MPI_Unpack_external`).
#[doc(alias = "MPI_Unpack_external")]
pub fn unpack_external<'p, T: Element>(packed: &'p [u8], mut values: &mut [T]) -> Result<&'p [u8]> {
    values.lend()?.one()?.unpack_external(T::datatype(), packed, 0).map(|end| &packed[end..])
}
