//! Datatypes, packing and reductions, against plain references.

mod bounds;
mod external;
mod nesting;
mod reductions;
mod reference;

use k2mpi_datatype::{Buffer, Datatype};

/// All of `items` as `count` items of `datatype`. Each test drops the result before the memory.
fn buffer<T>(items: &mut [T], count: usize, datatype: &Datatype) -> Buffer {
    assert!(count as i64 * datatype.extent() <= size_of_val(items) as i64);
    // SAFETY: the items fit, and the tests use the memory on one thread.
    unsafe { Buffer::typed(items.as_mut_ptr().cast(), count, datatype) }.unwrap()
}
