//! `exchange BYTES ROUNDS`: every pair of ranks swaps checked messages, and each rank says how
//! often it has used the heap meanwhile. Then all add up what they have received, in a window at rank 0.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec;

use k2mpi_firmware::{Call, Op, Result, allocations, fail, println};

/// More messages than can ever arrive here before their receives.
const UNEXPECTED: i32 = 64;

k2mpi_firmware::entry!(run);

fn run() -> Result<()> {
    let mut numbers = k2mpi_firmware::arguments().iter().skip(1).map(|word| word.parse::<usize>());
    let (Some(Ok(bytes)), Some(Ok(rounds)), None) =
        (numbers.next(), numbers.next(), numbers.next())
    else {
        fail(2, "usage: exchange BYTES ROUNDS")
    };

    let process = k2mpi_firmware::init()?;
    let world = process.world();
    let (rank, size) = (world.rank(), world.size());
    let (mut sent, mut received) = (vec![0; bytes], vec![0; bytes]);
    // The queue of unexpected messages grows as it needs to, and never shrinks.
    (0..UNEXPECTED).try_for_each(|tag| world.send(&0_u8, rank, tag))?;
    (0..UNEXPECTED).rev().try_for_each(|tag| world.receive(&mut 0_u8, rank, tag).map(drop))?;

    let before = allocations();
    for round in 0..rounds {
        let pattern = |sender: usize| {
            (0..bytes).map(move |at| (at + at / 251 + 7 * round + 31 * sender) as u8)
        };
        sent.iter_mut().zip(pattern(rank)).for_each(|(byte, value)| *byte = value);
        for distance in 1..size {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            world.run(Call::exchange(&sent[..], to, &mut received[..], from, 0))?;
            if !received.iter().copied().eq(pattern(from)) {
                fail(1, format_args!("round {round} from rank {from} arrived damaged"));
            }
        }
    }
    println!(
        "rank {rank}: {rounds} rounds of {bytes} bytes, {} allocations",
        allocations() - before
    );

    let mut total = world.window::<u64>(1)?;
    let own = (rounds * (size - 1)) as u64 * bytes as u64;
    total.fence(|epoch| epoch.accumulate(&own, Op::Sum, (0, 0)))?;
    let mut sum = 0;
    total.fence(|epoch| epoch.get(&mut sum, (0, 0)))?;
    if sum != own * size as u64 {
        fail(1, format_args!("the window holds {sum} bytes, and each rank has added {own}"));
    }
    total.free()?;
    process.finalize()
}
