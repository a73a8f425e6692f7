//! Data as bytes that the program keeps.

use alloc::vec::Vec;

use super::data::Lend;
use super::{Data, DataMut, Element};
use crate::Result;

/// Appends the bytes that a message of `data` would carry.
pub fn pack<'a>(mut data: impl Data<'a>, packed: &mut Vec<u8>) -> Result<()> {
    let (data, start) = (data.lend()?.one()?, packed.len());
    packed.resize(start + data.size(), 0);
    data.pack(packed, start).map(drop)
}

/// Fills `data` from the start of `packed`, and returns the rest.
pub fn unpack<'a, 'p>(packed: &'p [u8], mut data: impl DataMut<'a>) -> Result<&'p [u8]> {
    data.lend()?.one()?.unpack(packed, 0).map(|end| &packed[end..])
}

/// As [`pack`], in the "external32" form that every MPI on every machine can read.
pub fn pack_external<T: Element>(mut values: &[T], packed: &mut Vec<u8>) -> Result<()> {
    let start = packed.len();
    packed.resize(start + T::datatype().external_size(values.len().saturating_mul(T::ITEMS))?, 0);
    values.lend()?.one()?.pack_external(T::datatype(), packed, start).map(drop)
}

/// As [`unpack`], from "external32".
pub fn unpack_external<'p, T: Element>(packed: &'p [u8], mut values: &mut [T]) -> Result<&'p [u8]> {
    values.lend()?.one()?.unpack_external(T::datatype(), packed, 0).map(|end| &packed[end..])
}
