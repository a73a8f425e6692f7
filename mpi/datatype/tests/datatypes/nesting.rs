//! Types that nest far more deeply than a stack could follow.

use k2mpi_datatype::datatype::{Sequence, Tiling};
use k2mpi_datatype::{Buffer, Datatype};

use crate::bounds::record;

const FIELDS: usize = 20_000;

/// Field `i` is at 8 i, and is a short if `i` is odd and else an int. Each was added to those before.
fn appended() -> Datatype {
    (1..FIELDS as i64).fold(Datatype::INT, |before, i| {
        record(&[(0, before), (8 * i, if i % 2 == 1 { Datatype::SHORT } else { Datatype::INT })])
    })
}

fn check_every_operation() {
    let datatype = appended();
    let mut fields: Vec<u64> = (0..FIELDS as u64).collect();
    // SAFETY: there is a word for each field, and the buffer is used only here.
    let buffer = unsafe { Buffer::typed(fields.as_mut_ptr().cast(), 1, &datatype) }.unwrap();
    let field = |i: u32| i.to_le_bytes()[..if i % 2 == 1 { 2 } else { 4 }].to_vec();

    let expected: Vec<u8> = (0..FIELDS as u32).flat_map(field).collect();
    let mut packed = vec![0; buffer.size()];
    (0..).step_by(997).zip(packed.chunks_mut(997)).for_each(|(at, piece)| buffer.read(at, piece));
    assert!(packed == expected);

    let external: Vec<u8> = (0..FIELDS as u32).flat_map(|i| field(i).into_iter().rev()).collect();
    assert_eq!(buffer.pack_external(&datatype, &mut packed, 0), Ok(external.len()));
    assert!(packed == external);

    assert_eq!((datatype.elements_in(10), datatype.bytes_in(3)), (Some(3), Some(10)));
    assert_eq!(datatype.sequence(), Sequence::Disjoint);
    assert!(format!("{:?}", datatype.constructor()).len() < 1000);
    let tiling = Tiling::new(&datatype, 0);
    drop((buffer, datatype));
    assert_eq!(tiling.offset(4), 8);
    let offsets = tiling.stripes(0..expected.len() as u64).map(|stripe| stripe.offset);
    assert!(offsets.eq((0..FIELDS as u64).map(|i| 8 * i)));
}

#[test]
fn no_operation_takes_stack_in_proportion_to_the_depth() {
    let thread = std::thread::Builder::new().stack_size(64 << 10).spawn(check_every_operation);
    thread.unwrap().join().unwrap();
}
