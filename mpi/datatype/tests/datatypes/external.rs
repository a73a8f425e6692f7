//! Packing, and the external32 representation.

use std::ffi::c_long;

use k2mpi_datatype::{Class, Datatype, Predefined};

use crate::bounds::record;
use crate::buffer;

/// The `long double` read from the binary128 with the given top 16 and next 16 bits.
pub fn long_double(high: u32) -> Vec<u8> {
    let mut native = vec![0u8; Datatype::LONG_DOUBLE.size() as usize];
    let external = (u128::from(high) << 96).to_be_bytes();
    let datatype = Datatype::LONG_DOUBLE;
    buffer(&mut native, 1, &datatype).unpack_external(&datatype, &external, 0).unwrap();
    native
}

fn exported<T>(items: &mut [T], datatype: &Datatype) -> Vec<u8> {
    let mut packed = vec![0; datatype.external_size(1).unwrap()];
    assert_eq!(
        buffer(items, 1, datatype).pack_external(datatype, &mut packed, 0),
        Ok(packed.len())
    );
    packed
}

#[test]
fn external32_is_big_endian_with_fixed_sizes() {
    assert_eq!(exported(&mut [-2 as c_long], &Datatype::LONG), [0xff, 0xff, 0xff, 0xfe]);
    assert_eq!(exported(&mut [-2isize], &Datatype::AINT), (-2i64).to_be_bytes());
    assert_eq!(exported(&mut [1f32, -2.0], &Datatype::COMPLEX), [0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0]);
    let mixed = record(&[(4, Datatype::WCHAR), (0, Datatype::SHORT)]);
    assert_eq!(exported(&mut [0x0102u32, 0x0304], &mixed), [3, 4, 1, 2]);
}

#[test]
fn long_double_travels_as_binary128() {
    let x87 = (0xc000_a000_0000_0000_0000u128).to_le_bytes().to_vec();
    let native = if cfg!(target_arch = "arm") { (-2.5f64).to_le_bytes().to_vec() } else { x87 };
    assert_eq!(long_double(0xc000_4000), native);
}

#[test]
fn every_predefined_type_survives_external32() {
    for datatype in Predefined::ALL.iter().map(|named| named.datatype()) {
        // Short enough a fraction for any floating-point format to hold, and negative.
        let mut external = vec![0; datatype.external_size(1).unwrap()];
        external.iter_mut().zip([0xff, 0xff, 0x80]).for_each(|(byte, value)| *byte = value);
        if (datatype.size(), external.len()) == (4, 8) {
            // An address on a 32-bit machine.
            external = (-0x8000i64).to_be_bytes().into();
        }
        let mut native = [0u8; 32];
        buffer(&mut native, 1, &datatype).unpack_external(&datatype, &external, 0).unwrap();
        assert_eq!(exported(&mut native, &datatype), external, "{datatype}");
    }
}

#[test]
fn packing_stays_within_the_packed_buffer() {
    let (mut values, mut packed) = ([1u32, 2], [0; 10]);
    let values = buffer(&mut values, 2, &Datatype::UINT32_T);
    assert_eq!(values.pack(&mut packed, 2), Ok(10));
    assert_eq!(values.pack(&mut packed, 3).unwrap_err().class(), Class::Truncate);
    assert_eq!(values.unpack(&packed, 11).unwrap_err().class(), Class::Arg);
    assert_eq!(packed, [0, 0, 1, 0, 0, 0, 2, 0, 0, 0]);
}
