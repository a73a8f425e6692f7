//! Finding and mapping register blocks, through each kind of driver.

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_linux_k2h::{Arena, Driver, MmioBlock, Soc};

use crate::board::{Board, MIB, MSMC};

pub fn open(board: &Board, blocks: impl IntoIterator<Item = MmioBlock>) -> Result<Soc, String> {
    board.u_dma_buf(0x8_1800_0000, 64 * MIB);
    let system = board.system();
    let arena = Arena::take(&system, None).unwrap();
    Soc::open(&system, blocks, arena.location()).map_err(|error| error.to_string())
}

/// The devices of TI's MCSDK, where port 1's registers start in the middle of a page.
fn ti_board() -> Board {
    let board = Board::k2h();
    let port =
        |registers, window, size, serdes| [(registers, 0x100), (window, size), (serdes, 0x2000)];
    board.device("misc", "hyperlink1", &port(0x2140_0100, 0x2800_0000, 128 * MIB, 0x0231_C000));
    board.device("misc", "hyperlink0", &port(0x2140_0000, 0x4000_0000, 256 * MIB, 0x0231_A000));
    board.device("misc", "edma3", &[(0x0270_0000, 0xC_0000)]);
    board.device("misc", "srio", &[(0x0232_C000, 0x2000), (0x0290_0000, 0x3_0000)]);
    board.mpax();
    board.put("sys/class/misc/watchdog/dev", "10:130\n");
    board
}

/// What UIO would make of the device-tree include that we ship.
fn mainline_board() -> Board {
    let board = Board::k2h();
    let base = r#"/dts-v1/; / { #address-cells = <2>; #size-cells = <2>; interrupt-parent = <&gic>;
        gic: gic { interrupt-controller; #interrupt-cells = <3>; #address-cells = <0>; }; };"#;
    board.put("dev/board.dts", [base, include_str!("../../system/k2mpi.dtsi")].concat());
    let run = |tool, arguments: &[&str]| crate::run(&board.path(""), tool, arguments).unwrap();
    run("dtc", &["-o", "board.dtb", "board.dts"]);
    for (number, node) in run("fdtget", &["-l", "board.dtb", "/"]).lines().enumerate() {
        let get =
            |kind, name| run("fdtget", &[kind, "-d", "", "board.dtb", &format!("/{node}"), name]);
        if get("-ts", "compatible") == "k2mpi,uio\n" {
            let cells = get("-tu", "reg");
            let cells: Vec<u64> = cells.split_whitespace().map(|it| it.parse().unwrap()).collect();
            let maps: Vec<_> = cells.chunks(4).map(|map| (map[1], map[3])).collect();
            board.uio(number, get("-ts", "linux,uio-name").trim(), &maps);
        }
    }
    board
}

#[test]
fn our_device_tree_include_offers_every_block() {
    let system = mainline_board().system();
    for block in MmioBlock::of_owner().chain([MmioBlock::DEVICE_STATE, MmioBlock::QUEUES]) {
        assert_eq!(system.find(block).unwrap().driver, Driver::Uio, "{block}");
    }
}

#[test]
fn tis_devices_serve_ranks_and_the_owner_falls_back_on_dev_mem() {
    let board = ti_board();
    let soc = open(&board, MmioBlock::of_client()).unwrap();
    crate::write(&soc, BusAddress(0x2140_0104), 11);
    crate::write(&soc, BusAddress(0x0290_0D00), 12);
    soc.write_window(BusAddress(0x2800_0010), &13_u32.to_ne_bytes()).unwrap();
    assert_eq!(board.word("hyperlink0", 0x104), 11);
    assert_eq!(board.word("srio", 0x1000 + 0xD00), 12);
    assert_eq!(board.word("hyperlink1", 0x1000 + 0x10), 13);

    let refusal = open(&board, MmioBlock::of_owner()).unwrap_err();
    assert_eq!(refusal, "no UIO device offers the power controller at 0x0235_0000");
    board.make("mem", 64 * MIB);
    let soc = open(&board, MmioBlock::of_owner()).unwrap();
    crate::write(&soc, BusAddress(0x0235_0120), 14);
    assert_eq!((board.word("mem", 0x0235_0120), soc.read(BusAddress(0x0235_0120))), (14, 14));
}

#[test]
fn a_map_covers_the_whole_pages_that_it_touches() {
    let board = Board::k2h();
    board.device("misc", "hyperlink1", &[(0x2140_0100, 0x100)]);
    board.uio(0, "everything", &[(0x0200_0000, 16 * MIB)]);
    board.uio(1, "too-small", &[(0x4000_0000, 64 * MIB)]);
    let soc = open(&board, [MmioBlock::HYPERLINK[3], MmioBlock::SRIO[0]]).unwrap();
    crate::write(&soc, BusAddress(0x2140_0004), 21);
    crate::write(&soc, BusAddress(0x0290_0004), 22);
    assert_eq!((board.word("hyperlink1", 4), board.word("uio0", 0x90_0004)), (21, 22));
    assert!(board.system().find(MmioBlock::HYPERLINK[0]).is_err());
}

#[test]
fn dev_mem_is_left_alone_on_any_other_machine() {
    let board = Board::new("ti,k2e-evm ti,k2e ti,keystone", 0x8_0000_0000);
    board.make("mem", 64 * MIB);
    board.device("misc", "mpax", &[MSMC]);
    board.put("sys/class/uio/uio0/maps/map0/addr", "nonsense");
    assert!(!board.system().is_k2h());
    let found = MmioBlock::of_owner().filter(|&block| board.system().find(block).is_ok());
    assert!(found.eq([MmioBlock::MSMC]));
    assert!(Board::k2h().system().is_k2h());
}

#[test]
#[should_panic = "0x0235_0000 are in no block that is mapped"]
fn a_rank_cannot_reach_outside_its_blocks() {
    open(&ti_board(), MmioBlock::SRIO).unwrap().read(BusAddress(0x0235_0000));
}

#[test]
fn the_dsps_registers_are_mapped_later_for_every_clone() {
    let board = ti_board();
    board.make("mem", 64 * MIB);
    let soc = open(&board, MmioBlock::SRIO).unwrap();
    soc.clone().map_later([MmioBlock::DEVICE_STATE]).unwrap();
    crate::write(&soc, BusAddress(0x0262_0240), 7);
    assert_eq!(board.word("mem", 0x0262_0240), 7);
}
