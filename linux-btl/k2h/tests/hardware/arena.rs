//! Taking the arena from u-dma-buf or a reserved region, and diagnosing its coherence.

use std::fs;
use std::os::unix::fs::FileExt;

use k2mpi_bus::{Bus, BusAddress, PhysicalAddress};
use k2mpi_k2h::mpax::Master;
use k2mpi_linux_k2h::{Arena, ArenaSource, Coherence, Soc};

use crate::board::{Board, MIB};

const HIGH: u64 = 0x8_1800_0000;

fn take(board: &Board) -> Result<Arena, String> {
    Arena::take(&board.system(), None).map_err(|error| error.to_string())
}

fn coherence(board: &Board) -> Coherence {
    let arena = take(board).unwrap();
    let coherence = arena.location().coherence(&board.system()).unwrap();
    assert_eq!(arena.location().is_cached(), coherence != Coherence::NeverCached);
    coherence
}

fn with_u_dma_buf(board: Board, start: u64, size: u64) -> Board {
    board.mpax();
    board.u_dma_buf(start, size);
    board
}

#[test]
fn u_dma_buf_may_give_either_kind_of_address() {
    for given in [HIGH, 0x9800_0000] {
        let board = with_u_dma_buf(Board::k2h(), given, 64 * MIB);
        let arena = take(&board).unwrap();
        assert_eq!(arena.location().physical(), PhysicalAddress(HIGH));
        assert_eq!(coherence(&board), Coherence::Allowed);
        let soc = Soc::open(&board.system(), [], arena.location()).unwrap();
        assert_eq!(crate::arena_of(&soc).bus(), BusAddress(0x9800_0000));
    }
}

#[test]
fn a_misaligned_buffer_is_used_from_its_first_aligned_byte() {
    let board = with_u_dma_buf(Board::k2h(), HIGH - MIB, 65 * MIB);
    let soc = Soc::open(&board.system(), [], take(&board).unwrap().location()).unwrap();
    crate::arena_of(&soc).store(&soc, 8, 77);
    assert_eq!(crate::arena_of(&soc).bus(), BusAddress(0x9800_0000));
    assert_eq!(board.word("k2mpi-arena", MIB + 8), 77);
    // The offset in the high word, and in the low one 16 bytes, to the device, now.
    let command = fs::read(board.root().join("sys/class/u-dma-buf/k2mpi-arena/sync_for_device"));
    assert_eq!(command.unwrap(), b"0x0010000000000015");
}

#[test]
fn memory_that_does_not_suit_is_refused_with_the_reason() {
    let refusal = |start, size| take(&with_u_dma_buf(Board::k2h(), start, size)).unwrap_err();
    assert!(refusal(HIGH - MIB, 64 * MIB).contains("is 64 MiB at 0x8_17F0_0000; it must hold"));
    assert!(refusal(0x8_8000_0000, 64 * MIB).contains("first 2 GiB"));
    assert!(refusal(0x8_7E00_0000, 64 * MIB).contains("first 2 GiB"));

    let board = Board::k2h();
    assert!(take(&board).unwrap_err().contains("no u-dma-buf named k2mpi-arena, no UIO device"));
    board.make("cmem", 0);
    assert!(take(&board).unwrap_err().contains("cannot list the blocks of"));
    let named = Arena::take(&board.system(), Some(&"u-dma-buf:other".parse().unwrap()));
    assert!(named.unwrap_err().to_string().ends_with("no u-dma-buf named other"));
}

#[test]
fn sources_are_spelled_with_an_optional_detail() {
    assert_eq!("cmem".parse(), Ok(ArenaSource::Cmem(None)));
    assert_eq!("cmem:2".parse(), Ok(ArenaSource::Cmem(Some(2))));
    assert_eq!("cmem:cma".parse(), Ok(ArenaSource::Cmem(Some(-1))));
    assert_eq!("reserved".parse(), Ok(ArenaSource::Reserved("k2mpi-arena".into())));
    for bad in ["", "cmem:x", "cmem:-2", "reserved:", "u-dma-buf:../mem", "heap"] {
        assert!(bad.parse::<ArenaSource>().is_err(), "{bad}");
    }
}

#[test]
fn a_reserved_region_must_really_be_kept_from_linux() {
    let board = Board::k2h();
    board.uio(0, "k2mpi-arena", &[(HIGH, 64 * MIB)]);
    board.range("reserved-memory", "half@0", HIGH, 32 * MIB);
    assert!(take(&board).unwrap_err().contains("is Linux's own"));
    board.range("reserved-memory", "k2mpi@0", HIGH, 64 * MIB);
    assert_eq!(coherence(&board), Coherence::NeverCached);

    // U-Boot's mem_reserve leaves the region out of the memory node instead.
    let board = Board::k2h();
    board.range("", "memory@80000000", 0x8_0000_0000, 256 * MIB);
    board.uio(0, "k2mpi-arena", &[(HIGH, 64 * MIB)]);
    assert_eq!(coherence(&board), Coherence::NeverCached);
}

#[test]
fn coherence_is_read_from_the_segment_that_wins() {
    let board = with_u_dma_buf(Board::k2h(), HIGH, 64 * MIB);
    board.segment(14, 0, 0x8000_00BF, 0x8000_009E);
    assert_eq!(coherence(&board), Coherence::NotSnooped(Master::Hyperlink));
    board.segment(14, 3, 0x8180_003F, 0x9800_0019);
    assert_eq!(coherence(&board), Coherence::Allowed);
    // One page at the arena's end.
    board.segment(9, 7, 0x81BF_FF3F, 0x9BFF_F08B);
    assert_eq!(coherence(&board), Coherence::NotSnooped(Master::Srio));

    let low = with_u_dma_buf(Board::new("ti,k2hk", 0x8000_0000), 0x9800_0000, 64 * MIB);
    assert_eq!(coherence(&low), Coherence::Alias);
    let blind = Board::k2h();
    blind.u_dma_buf(HIGH, 64 * MIB);
    assert_eq!(coherence(&blind), Coherence::Unknown);
}

#[test]
fn dma_that_would_land_elsewhere_or_be_denied_is_an_error() {
    for low in [0x9000_003F, 0x8180_0024] {
        let board = with_u_dma_buf(Board::k2h(), HIGH, 64 * MIB);
        board.segment(8, 1, low, 0x9800_0019);
        assert!(take(&board).unwrap_err().contains("MPAX does not let EDMA reach"));
    }
}

#[test]
fn in_reserved_memory_only_cache_maintenance_moves_bytes() {
    let board = Board::k2h();
    board.uio(0, "k2mpi-arena", &[(HIGH, 64 * MIB)]);
    board.range("reserved-memory", "k2mpi@0", HIGH, 64 * MIB);
    let soc = Soc::open(&board.system(), [], take(&board).unwrap().location()).unwrap();
    let part = |at, len| crate::arena_of(&soc).slice(at, len).unwrap();

    // SAFETY: the bytes lie in the arena.
    unsafe { part(0, 8).cpu().write_bytes(0xAB, 8) };
    assert_eq!(board.word("uio0", 0), 0);
    soc.clean(part(1, 2));
    assert_eq!(board.word("uio0", 0), 0x00AB_AB00);

    board.open("uio0").write_all_at(&[1, 2, 3, 4], 4).unwrap();
    soc.invalidate(part(5, 3));
    // SAFETY: as above.
    assert_eq!(unsafe { part(4, 4).cpu().cast::<[u8; 4]>().read() }, [0xAB, 2, 3, 4]);
}

#[test]
fn the_pool_is_the_rest_of_a_larger_buffer_unless_mpax_treats_that_differently() {
    let board = with_u_dma_buf(Board::k2h(), HIGH, 200 * MIB);
    let pool = || {
        let arena = take(&board).unwrap().with_pool(&board.system(), usize::MAX);
        arena.location().pool().map_or_else(str::to_owned, ToString::to_string)
    };
    assert_eq!(pool(), "136 MiB at 0x8_1C00_0000, from the u-dma-buf k2mpi-arena");
    // One page, first unshared and then sent elsewhere.
    board.segment(14, 3, 0x8200_10BF, 0xA001_008B);
    assert_eq!(pool(), "MPAX lets Hyperlink snoop only one of it and the arena");
    board.segment(14, 3, 0x8300_10BF, 0xA001_000B);
    assert!(pool().ends_with("through bus address 0xA001_0000"));
}

#[test]
fn a_part_of_a_reserved_pool_takes_only_its_own_address_space() {
    let board = Board::k2h();
    for (number, name, start, size) in [(0, "arena", HIGH, 64), (1, "pool", 0x8_3C00_0000, 1024)] {
        board.uio(number, &format!("k2mpi-{name}"), &[(start, size * MIB)]);
        board.range("reserved-memory", name, start, size * MIB);
    }
    board.make("uio1", 1024 * MIB);
    let arena = take(&board).unwrap().with_pool(&board.system(), usize::MAX);
    let soc = Soc::open(&board.system(), [], arena.location()).unwrap();
    // UIO maps only from the start, so these would otherwise take 1.7 GiB. They lie no further in,
    // because qemu-arm, unlike Linux, does not reuse the gaps that they leave.
    let firsts = (100..116).map(|at| 0xBC00_0000 + (at << 20));
    let parts = Vec::from_iter(firsts.map(|it| soc.map_pool(it..it + (1 << 20)).unwrap()));
    parts[1].memory().store(&soc, 8, 77);
    assert_eq!(board.word("uio1", 101 * MIB + 8), 77);

    let (maps, device) = (fs::read_to_string("/proc/self/maps").unwrap(), board.path("uio1"));
    let bytes = maps.lines().filter(|it| it.ends_with(device.to_str().unwrap())).map(|line| {
        let mut bounds = line.split([' ', '-']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let start = bounds.next().unwrap();
        bounds.next().unwrap() - start
    });
    assert_eq!(bytes.sum::<u64>(), 16 * MIB);
}
