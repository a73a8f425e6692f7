//! C layouts, markers, huge types and bad arguments.

use std::ffi::c_long;
use std::mem::offset_of;
use std::ptr;

use k2mpi_datatype::datatype::{Constructor, Order, Slice, Subarray};
use k2mpi_datatype::{Buffer, Class, Datatype};

use crate::buffer;

pub fn record(fields: &[(i64, Datatype)]) -> Datatype {
    let (displacements, types) = fields.iter().cloned().unzip();
    let lengths = vec![1; fields.len()];
    Datatype::new(Constructor::Struct { lengths, displacements, types }).unwrap()
}

pub fn strided(count: i64, stride: i64, of: Datatype) -> Datatype {
    Datatype::new(Constructor::Vector { count, length: 1, stride, of }).unwrap()
}

#[test]
fn a_struct_has_the_extent_that_c_gives_it() {
    #[repr(C)]
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Record(u8, f64, u8);

    let datatype = record(&[
        (0, Datatype::CHAR),
        (offset_of!(Record, 1) as i64, Datatype::DOUBLE),
        (offset_of!(Record, 2) as i64, Datatype::CHAR),
    ]);
    assert_eq!(datatype.extent(), size_of::<Record>() as i64);
    let (mut from, mut to) = ([Record(1, 2.5, 3); 500], [Record(0, 0.0, 0); 500]);
    buffer(&mut from, 500, &datatype).copy_to(&buffer(&mut to, 500, &datatype));
    assert_eq!(from, to);

    let long = Datatype::LONG_DOUBLE.extent();
    let wide = [(0, Datatype::CHAR), (long, Datatype::LONG_DOUBLE), (2 * long, Datatype::CHAR)];
    assert_eq!(record(&wide).extent(), if cfg!(target_arch = "arm") { 24 } else { 48 });
}

#[test]
fn pairs_have_the_layout_of_c_structs() {
    let measures = |pair: Datatype| (pair.size() as usize, pair.extent() as usize);
    assert_eq!(measures(Datatype::SHORT_INT), (6, 8));
    assert_eq!(measures(Datatype::DOUBLE_INT), (12, 16));
    assert_eq!(measures(Datatype::LONG_INT), (size_of::<c_long>() + 4, 2 * size_of::<c_long>()));
    let long_double = if cfg!(target_arch = "arm") { (12, 16) } else { (20, 32) };
    assert_eq!(measures(Datatype::LONG_DOUBLE_INT), long_double);
}

#[test]
fn markers_set_the_bounds_and_stick() {
    let marked = record(&[(-3, Datatype::LB), (0, Datatype::INT), (6, Datatype::UB)]);
    assert_eq!((marked.lower_bound(), marked.extent(), marked.size()), (-3, 9, 4));
    let outer = record(&[(0, marked), (-20, Datatype::INT), (20, Datatype::INT)]);
    assert_eq!((outer.lower_bound(), outer.extent(), outer.true_extent()), (-3, 9, 44));
}

#[test]
fn displacements_may_be_addresses() {
    let (small, large) = (7u8, Box::new(0x0909_0909u32));
    let address = |pointer: *const u8| pointer.expose_provenance() as isize as i64;
    let large = address(ptr::from_ref(&*large).cast());
    let datatype = record(&[(address(&small), Datatype::BYTE), (large, Datatype::UINT32_T)]);
    let mut packed = [0; 5];
    // SAFETY: both variables outlive the read.
    unsafe { Buffer::typed(ptr::null_mut(), 1, &datatype) }.unwrap().read(0, &mut packed);
    assert_eq!(packed, [7, 9, 9, 9, 9]);
}

#[test]
fn huge_types_are_measured_without_being_expanded() {
    let huge = strided(1 << 20, 3, strided(1 << 30, 2, Datatype::INT));
    assert_eq!(huge.size(), 1 << 52);
    assert_eq!(huge.elements_in((1 << 52) - 4), Some((1 << 50) - 1));
    let overflow = Datatype::new(Constructor::Contiguous { count: 1 << 20, of: huge });
    assert_eq!(overflow.unwrap_err().class(), Class::Count);
}

#[test]
fn a_buffer_must_fit_in_memory_and_have_an_address() {
    let refusal = |base, count, datatype: &Datatype| {
        // SAFETY: the buffer is never used.
        unsafe { Buffer::typed(base, count, datatype) }.err().map(|error| error.class())
    };
    let (somewhere, wraps_to_zero) = (ptr::dangling_mut(), usize::MAX / 8 + 1);
    assert_eq!(refusal(somewhere, wraps_to_zero, &Datatype::DOUBLE), Some(Class::Count));
    let sparse = strided(2, 1 << 24, Datatype::BYTE);
    assert_eq!(refusal(somewhere, usize::MAX >> 20, &sparse), Some(Class::Count));
    assert_eq!(refusal(ptr::null_mut(), 1, &Datatype::INT), Some(Class::Buffer));
    assert_eq!(refusal(ptr::null_mut(), 0, &Datatype::INT), None);
}

#[test]
fn errors_give_the_bad_value() {
    let message = |constructor| Datatype::new(constructor).unwrap_err().to_string();
    assert!(message(Constructor::Contiguous { count: -4, of: Datatype::INT }).contains("-4"));
    let axes = vec![Slice { size: 10, start: 8, length: 3 }];
    let shape = Subarray { axes, order: Order::RowMajor };
    assert_eq!(
        message(Constructor::Subarray { shape, of: Datatype::INT }),
        "in dimension 0, 3 elements from index 8 do not lie within the array's 10"
    );
}
