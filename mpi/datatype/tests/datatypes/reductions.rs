//! The predefined operations.

use k2mpi_datatype::{Class, Datatype, Op, Reduction};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::bounds::strided;
use crate::buffer;
use crate::external::long_double;

/// `left ∘ right`, computed at every misalignment.
fn reduced<T>(op: Op, datatype: &Datatype, left: &[T], right: &[T]) -> Vec<T>
where
    T: FromBytes + IntoBytes + Immutable,
{
    let reduction = Reduction::new(&op, datatype).unwrap();
    let count = size_of_val(left) / datatype.extent() as usize;
    let results = (0..8).map(|offset| {
        let shifted = |items: &[T]| [&[0; 8][..offset], items.as_bytes()].concat();
        let (mut left, mut right) = (shifted(left), shifted(right));
        let inout = buffer(&mut right[offset..], count, datatype);
        // SAFETY: both are arrays of `datatype`.
        unsafe { reduction.combine(&buffer(&mut left[offset..], count, datatype), &inout, &inout) };
        right.split_off(offset)
    });
    let result = results.reduce(|a, b| (assert_eq!(a, b), a).1).unwrap();
    result.chunks(size_of::<T>()).map(|bytes| T::read_from_bytes(bytes).unwrap()).collect()
}

macro_rules! check {
    ($T:ty, $datatype:ident: $($op:ident $reference:expr),+) => {
        let values = |seed: i64| (0..77).map(move |i| ((i * seed) % 23 * 11 - 99) as $T);
        let (left, right): (Vec<_>, Vec<_>) = values(7).zip(values(10)).unzip();
        $(
            let reference: fn($T, $T) -> $T = $reference;
            let expected: Vec<_> = values(7).zip(values(10)).map(|(a, b)| reference(a, b)).collect();
            assert_eq!(reduced(Op::$op, &Datatype::$datatype, &left, &right), expected);
        )+
    };
}

#[test]
fn integers_wrap_and_keep_their_sign() {
    macro_rules! integers {
        ($($T:ty: $datatype:ident),+) => {$(
            check!($T, $datatype: SUM <$T>::wrapping_add, PROD <$T>::wrapping_mul, MIN Ord::min,
                MAX Ord::max, BAND |a, b| a & b, BOR |a, b| a | b, BXOR |a, b| a ^ b,
                LAND |a, b| (a != 0 && b != 0).into(), LOR |a, b| (a != 0 || b != 0).into(),
                LXOR |a, b| ((a != 0) != (b != 0)).into());
        )+};
    }
    integers!(i8: INT8_T, u8: UINT8_T, i16: SHORT, u16: UINT16_T, i32: INT, u32: UNSIGNED,
        i64: LONG_LONG, u64: UINT64_T, i128: INTEGER16, isize: AINT, std::ffi::c_char: CHAR);
}

#[test]
fn floating_point_is_exact() {
    check!(f32, FLOAT: SUM |a, b| a + b, PROD |a, b| a * b, MIN f32::min, MAX f32::max);
    check!(f64, DOUBLE: SUM |a, b| a + b, PROD |a, b| a * b, MIN f64::min, MAX f64::max);
    // NEON would flush these denormals to zero.
    assert_eq!(reduced(Op::SUM, &Datatype::FLOAT, &[1u32; 40], &[2; 40]), [3; 40]);
    let product = reduced(Op::PROD, &Datatype::C_DOUBLE_COMPLEX, &[1.0, 2.0], &[3.0, 4.0]);
    assert_eq!(product, [-5.0, 10.0]);
}

#[test]
fn formats_that_rust_lacks_are_computed() {
    let (one_and_a_half, minus_two) = (long_double(0x3fff_8000), long_double(0xc000_0000));
    let result = |op| reduced(op, &Datatype::LONG_DOUBLE, &one_and_a_half, &minus_two);
    assert_eq!(result(Op::SUM), long_double(0xbffe_0000));
    assert_eq!(result(Op::PROD), long_double(0xc000_8000));
    assert_eq!((result(Op::MIN), result(Op::MAX)), (minus_two.clone(), one_and_a_half.clone()));
    assert_eq!(reduced(Op::SUM, &Datatype::REAL2, &[0x3c00u16], &[0x4000]), [0x4200]);
}

#[test]
fn a_tie_goes_to_the_lower_index() {
    let (left, right) = ([5, 9, 1, 2, 7, 3], [5, 4, 8, 6, 7, 8]);
    for pair in [Datatype::TWO_INT, Datatype::SHORT_INT] {
        assert_eq!(reduced(Op::MINLOC, &pair, &left, &right), [5, 4, 1, 2, 7, 3]);
        assert_eq!(reduced(Op::MAXLOC, &pair, &left, &right), [5, 4, 8, 6, 7, 3]);
    }
}

#[test]
fn gaps_in_a_derived_type_are_left_alone() {
    let sum = reduced(Op::SUM, &strided(1000, 2, Datatype::INT), &[1; 1999], &[2; 1999]);
    assert!(sum.iter().enumerate().all(|(i, &value)| value == 3 - i as i32 % 2));
}

#[test]
fn an_operation_refuses_a_type_that_it_is_not_defined_on() {
    let error = Reduction::new(&Op::BAND, &Datatype::DOUBLE).err().unwrap();
    assert_eq!(error.class(), Class::Op);
    assert_eq!(
        error.to_string(),
        "MPI_BAND is defined on integer and byte types, not on MPI_DOUBLE"
    );
}
