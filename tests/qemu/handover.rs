//! From U-Boot's prompt to the firmware's first line.

use std::fs;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use k2mpi_model::{Cluster, Config, Generation, Wiring};
use k2mpi_qemu::{Attachments, Error, Handover, Machine, Mode, UBoot};
use k2mpi_tests::{Outcome, Sandbox, eventually, repository};

use crate::firmware::{TEMPLATE, mpirun};

/// It leaves the boot monitor out, and has `bootm` start the program.
const WITHOUT_MONITOR: &str =
    "setenv autostart no; tftp 0x88000000 NODE.img; setenv autostart yes; bootm 0x88000000";

const GREETING: &str = "c1n1 is rank 0 of 1";

/// Makes `c1n1.img`, and gives the line that `k2mpi image` says to type.
fn boot_line(sandbox: &Sandbox, program: &str) -> String {
    let made = sandbox.run(format!("k2mpi image evm-pair -n 1 {program}")).succeeds();
    made.stdout.lines().last().unwrap().trim().into()
}

fn boot(sandbox: &Sandbox, board: Generation, line: &str, program: &str) -> Outcome {
    mpirun(sandbox, &format!("evm-pair -np 1 --sim-board {board} --qemu-boot '{line}' {program}"))
}

#[test]
fn the_manuals_line_boots_every_board() {
    let sandbox = Sandbox::new();
    let line = boot_line(&sandbox, TEMPLATE);
    let manual = fs::read_to_string(repository().join("docs/firmware.md")).unwrap();
    assert!(manual.contains(&line), "the manual lacks: {line}");
    for board in Generation::ALL {
        boot(&sandbox, board, &line, TEMPLATE).succeeds().prints(GREETING);
    }
}

#[test]
fn the_oldest_bootm_jumps_to_a_swapped_entry_point() {
    for line in [WITHOUT_MONITOR.into(), format!("run get_mon_net run_mon; {WITHOUT_MONITOR}")] {
        boot(&Sandbox::new(), Generation::M800, &line, TEMPLATE).fails_with("at pc 0x00000080");
    }
}

#[test]
fn without_the_monitor_a_node_says_what_to_type_and_that_boots_it() {
    let sandbox = Sandbox::new();
    for board in [Generation::Sdk, Generation::Mainline] {
        let refused = boot(&sandbox, board, WITHOUT_MONITOR, TEMPLATE);
        let refused = refused.fails_with("no boot monitor").says("U-Boot is back at its prompt");
        let advice = refused.stderr.lines().find_map(|line| line.strip_prefix("c1n1: type: "));
        let line = format!("{WITHOUT_MONITOR}; {}", advice.unwrap());
        boot(&sandbox, board, &line, TEMPLATE).succeeds().prints(GREETING);
    }
}

#[test]
fn an_image_that_is_too_large_for_bootm_gets_a_line_that_boots_it() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/large_table.c");
    let (program, board) = ("large_table.firmware", Generation::Sdk);
    boot(&sandbox, board, &boot_line(&sandbox, TEMPLATE), program).fails_with("SYS_BOOTM_LEN");
    boot(&sandbox, board, &boot_line(&sandbox, program), program).succeeds().prints("1 and 2");
}

/// All that a node has written on its console.
#[derive(Clone, Default)]
struct Console(Arc<Mutex<Vec<u8>>>);

impl Console {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).replace('\r', "")
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a node has said when it halts or is back at the prompt, and whether it is back.
fn console(u_boot: UBoot) -> (String, bool) {
    let mut wiring = Wiring::default();
    wiring.node("c1n1");
    let cluster = Cluster::new(&wiring, Config::shared(1)).unwrap();
    let console = Console::default();
    let cables = [Box::new(console.clone()) as _, Box::new(io::sink()) as _];
    let mut machine = Machine::power_on(&cluster, 0, u_boot, Attachments::new(cables)).unwrap();
    let mut is_back = false;
    eventually("the node stops", || {
        match machine.check() {
            Err(Error::Prompt(_)) => is_back = true,
            other => other.unwrap(),
        }
        is_back || console.text().ends_with("halted with status 1\n")
    });
    (console.text(), is_back)
}

#[test]
fn each_thing_that_the_monitor_must_set_is_checked() {
    let (sandbox, good) = (Sandbox::new(), Handover::FROM_MONITOR);
    let line = boot_line(&sandbox, TEMPLATE);
    let files = [("NODE.img".into(), fs::read(sandbox.path("c1n1.img")).unwrap())];
    let u_boot = UBoot::new(Generation::Sdk, line.clone(), files.into());
    for (with_monitor, cause) in [
        (Handover { mode: Mode::User, ..good }, "User mode"),
        (Handover { has_vfp: false, ..good }, "VFP (NSACR)"),
        (Handover { is_smp: false, ..good }, "ACTLR.SMP"),
        (Handover { timer_hz: 0, ..good }, "CNTFRQ"),
        (Handover { timer_hz: 0xA5A5_A5A5, ..good }, "CNTFRQ"),
        (Handover { mode: Mode::Hyp, timer_hz: 0, ..good }, "CNTFRQ"),
    ] {
        let mut u_boot = u_boot.clone();
        u_boot.with_monitor = with_monitor;
        let (text, is_back) = console(u_boot);
        assert!(text.lines().next().unwrap().contains(cause), "{text}");
        assert_eq!(is_back, with_monitor.mode == Mode::Supervisor, "{text}");
        let remedy = if is_back { "type: setenv".into() } else { format!("and type: {line}") };
        assert!(text.contains(&remedy), "{text}");
    }
}
