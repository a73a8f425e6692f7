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
        let values = |seed: i64| (0..333).map(move |i| ((i * seed) % 23 * 11 - 99) as $T);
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
fn formats_that_rust_lacks_have_their_order() {
    let rising = [0xffff_0000, 0xc000_0000, 0xbfff_8000, 0, 0x3fff_0000, 0x3fff_8000, 0x7fff_0000];
    for (low, high) in rising.iter().flat_map(|&a| rising.map(|b| (a, b))) {
        let place = |number| rising.iter().position(|&it| it == number);
        let expected = if place(low) < place(high) { high } else { low };
        let [low, high, expected] = [low, high, expected].map(long_double);
        assert_eq!(reduced(Op::MAX, &Datatype::LONG_DOUBLE, &low, &high), expected);
    }
    // A NaN is neither more nor less than anything, and the two zeros are equal.
    let (left, right) = ([0x7e00u16, 0x3c00, 0x8000, 0xfc00], [0x3c00, 0x7e00, 0, 0xbc00]);
    assert_eq!(reduced(Op::MIN, &Datatype::REAL2, &left, &right), [0x3c00, 0x7e00, 0, 0xfc00]);
}

#[test]
fn complex_long_doubles_multiply() {
    let complex = |parts: [u32; 2]| parts.map(long_double).concat().repeat(3);
    // (1 + 2i)(3 + 4i) = -5 + 10i
    let (left, right) = (complex([0x3fff_0000, 0x4000_0000]), complex([0x4000_8000, 0x4001_0000]));
    let product = reduced(Op::PROD, &Datatype::C_LONG_DOUBLE_COMPLEX, &left, &right);
    assert_eq!(product, complex([0xc001_4000, 0x4002_4000]));
}

#[test]
fn pairs_combine_alike_whether_each_operand_is_packed_or_not() {
    let short = |value: u8| i16::from(value).as_bytes().to_vec();
    let long = |value: u8| std::ffi::c_long::from(value).as_bytes().to_vec();
    let double = |value: u8| f64::from(value).as_bytes().to_vec();
    let extended = |value: u8| long_double(0x3fff_0000 + (u32::from(value) << 16));
    let kinds: [(_, &dyn Fn(u8) -> Vec<u8>); 4] = [
        (Datatype::SHORT_INT, &short),
        (Datatype::LONG_INT, &long),
        (Datatype::DOUBLE_INT, &double),
        (Datatype::LONG_DOUBLE_INT, &extended),
    ];
    let left = [(5, 9), (1, 2), (7, 3), (4, 4)];
    let right = [(5, 4), (8, 6), (7, 8), (3, 0)];
    let lowest = [(5, 4), (1, 2), (7, 3), (3, 0)];
    let highest = [(5, 4), (8, 6), (7, 3), (4, 4)];
    for ((datatype, value), padding) in
        kinds.iter().flat_map(|kind| (0..8).map(move |it| (kind, it)))
    {
        // The memory of operand `index`, which bit `index` of `padding` says how to lay out.
        let operand = |pairs: [(u8, i32); 4], index: u32| {
            let packed = pairs.map(|(it, at)| [value(it), at.as_bytes().into()].concat()).concat();
            let mut memory = vec![0xee; 128];
            let buffer = match padding >> index & 1 {
                0 => buffer(&mut memory, packed.len(), &Datatype::BYTE),
                _ => buffer(&mut memory, pairs.len(), datatype),
            };
            buffer.write(0, &packed);
            (memory, buffer)
        };
        for (op, expected) in [(Op::MINLOC, lowest), (Op::MAXLOC, highest)] {
            let (a, b, out) = (operand(left, 0), operand(right, 1), operand([(0, 0); 4], 2));
            // SAFETY: all three are arrays of the pair, and their memory is still there.
            unsafe { Reduction::new(&op, datatype).unwrap().combine(&a.1, &b.1, &out.1) };
            assert_eq!(out.0, operand(expected, 2).0, "{op:?} of {datatype}");
        }
    }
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
