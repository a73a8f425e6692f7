//! Starting DSPs through a stand-in for remoteproc, and one for mpmcl.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};

use k2mpi_linux_k2h::{DspCore, Soc};

use crate::board::Board;

/// It is DSP 3, whatever its number.
const REMOTEPROC: &str = "sys/class/remoteproc/remoteproc0";

const MPMCL: &str = r#"#!/bin/sh
cd "${0%/*}/../.." || exit
echo "$1 $2${3:+ $(cat "$3")}" >>log
case $1 in
status) echo "$2 is in $(cat state) state" ;;
load) if [ -s "$3" ]; then echo "load succeeded"; else echo "load failed (error: -104)"; fi ;;
run) echo running >state && echo "run succeeded" ;;
reset) echo reset >state && echo "reset succeeded" ;;
esac
"#;

fn text(board: &Board, path: &str) -> String {
    fs::read_to_string(board.root().join(path)).unwrap()
}

fn board() -> Board {
    let board = Board::k2h();
    board.put("run/k2mpi/ledger", "");
    board.put("image", "kernels");
    board.put(&format!("{REMOTEPROC}/name"), "13800000.dsp\n");
    board.put(&format!("{REMOTEPROC}/firmware"), "keystone-dsp3-fw\n");
    set_state(&board, "offline");
    board
}

fn soc(board: &Board) -> Soc {
    crate::devices::open(board, []).unwrap()
}

fn set_state(board: &Board, state: &str) {
    board.put(&format!("{REMOTEPROC}/state"), format!("{state}\n"));
}

fn attributes(board: &Board) -> [String; 2] {
    ["state", "firmware"].map(|name| text(board, &format!("{REMOTEPROC}/{name}")).trim().into())
}

fn refusal(board: &Board, core: u8) -> String {
    DspCore::claim(&soc(board), core).unwrap_err().to_string()
}

#[test]
fn remoteproc_runs_a_copy_of_the_image_and_gets_its_own_firmware_back() {
    let board = board();
    let core = DspCore::claim(&soc(&board), 3).unwrap();
    start(&core, &board).unwrap();
    assert_eq!(attributes(&board), ["start", "k2mpi/dsp3.elf"]);
    assert_eq!(text(&board, "run/k2mpi/dsp3.elf"), "kernels");
    set_state(&board, "running");
    core.stop().unwrap();
    assert_eq!(attributes(&board), ["stop", "keystone-dsp3-fw"]);
}

#[test]
fn a_core_in_use_is_left_alone() {
    let board = board();
    assert_eq!(refusal(&board, 0), "neither remoteproc nor mpmcl offers DSP 0");
    set_state(&board, "running");
    assert_eq!(refusal(&board, 3), "another program is using DSP 3");
    DspCore::stop_orphans(&soc(&board)).unwrap();
    assert_eq!(attributes(&board), ["running", "keystone-dsp3-fw"]);
}

fn start(core: &DspCore, board: &Board) -> Result<(), k2mpi_linux_k2h::Error> {
    // SAFETY: the loaders here are files and scripts, which run nothing.
    unsafe { core.start(&board.root().join("image")) }
}

#[test]
fn a_core_is_stopped_for_a_rank_only_once_that_rank_is_gone() {
    let board = board();
    let core = DspCore::claim(&soc(&board), 3).unwrap();
    start(&core, &board).unwrap();
    set_state(&board, "running");
    assert_eq!(refusal(&board, 3), "another program is using DSP 3");
    DspCore::stop_orphans(&soc(&board)).unwrap();
    assert_eq!(attributes(&board), ["running", "k2mpi/dsp3.elf"]);
    drop(core);
    DspCore::stop_orphans(&soc(&board)).unwrap();
    assert_eq!(attributes(&board), ["stop", "keystone-dsp3-fw"]);
}

#[test]
fn an_orphans_copies_are_cut_short_but_other_softwares_are_not() {
    // On controller 2: DRAEH of region 3, and the options of core 3's first set.
    const GRANT: u64 = 0x4_035C;
    const OPTIONS: u64 = 0x4_4000 + 32 * 264;
    for (grant, left) in [(0xFF00_0000_u32, [0, 0]), (0xFFFF_0000, [0xFFFF_0000, 1 << 22])] {
        let board = board();
        board.uio(0, "edma", &[(0x0270_0000, 0xC_0000)]);
        let core = DspCore::claim(&soc(&board), 3).unwrap();
        assert!(core.has_edma());
        start(&core, &board).unwrap();
        for (offset, word) in [(GRANT, grant), (OPTIONS, 1 << 22)] {
            board.open("uio0").write_all_at(&word.to_ne_bytes(), offset).unwrap();
        }
        drop(core);
        DspCore::stop_orphans(&soc(&board)).unwrap();
        assert_eq!([GRANT, OPTIONS].map(|offset| board.word("uio0", offset)), left);
    }
}

#[test]
fn mpmcl_resets_loads_and_runs_and_its_errors_are_passed_on() {
    let board = board();
    board.put("dev/dsp3", "");
    board.put("state", "idle");
    board.put("usr/bin/mpmcl", MPMCL);
    fs::set_permissions(board.root().join("usr/bin/mpmcl"), Permissions::from_mode(0o755)).unwrap();

    let core = DspCore::claim(&soc(&board), 3).unwrap();
    start(&core, &board).unwrap();
    core.stop().unwrap();
    let expected = "status dsp3\nreset dsp3\nload dsp3 kernels\nrun dsp3\nreset dsp3\n";
    assert_eq!(text(&board, "log"), expected);

    board.put("image", "");
    let error = start(&core, &board).unwrap_err();
    assert_eq!(error.to_string(), "`mpmcl load dsp3` failed: load failed (error: -104)");
}
