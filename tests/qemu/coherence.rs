//! Firmware whose page tables or cache maintenance have been spoilt, in the binary itself.

use std::{fs, thread};

use k2mpi_tests::{Sandbox, cross};

use crate::firmware::mpirun;

/// Without cache maintenance a message can still arrive, after seconds, since it is sent again and
/// again while lines are evicted at random. No job is that lucky for so many rounds.
const LONG_EXCHANGE: &str = "exchange 20000 40";

/// The masters that have failed their snoop tests, according to a job's log.
fn maintained(log: &str) -> Vec<&'static str> {
    let is_named = |master: &&str| log.contains(&format!("{master} does not snoop"));
    ["EDMA", "SRIO", "Hyperlink"].into_iter().filter(is_named).collect()
}

#[derive(Clone, Copy, Debug)]
enum Change {
    InnerShareable,
    NoClean,
    NoInvalidate,
}

impl Change {
    /// What becomes of a word of the program, if it is one to change.
    fn apply(self, word: u32) -> Option<u32> {
        const NOP: u32 = 0xE320_F000;
        let is_operation = |crm: u32| word & 0xFFFF_0FFF == 0xEE07_0F30 | crm;
        match self {
            // The low word of the descriptor of cached data.
            Self::InnerShareable => (word == 0x605).then_some(0x705),
            Self::NoClean => is_operation(10).then_some(NOP),
            Self::NoInvalidate => is_operation(14).then_some(NOP),
        }
    }
}

/// A sandbox whose `exchange` has `changes`.
fn sandbox_with(changes: &[Change]) -> Sandbox {
    let mut program = fs::read(cross().join("programs/examples/exchange")).unwrap();
    for change in changes {
        let changed = program.as_chunks_mut().0.iter_mut().filter_map(|word| {
            change.apply(u32::from_le_bytes(*word)).map(|new| *word = new.to_le_bytes())
        });
        assert_ne!(changed.count(), 0, "{change:?}");
    }
    let sandbox = Sandbox::new();
    sandbox.write("exchange", program);
    sandbox
}

#[test]
fn only_the_masters_that_do_not_snoop_have_the_caches_maintained() {
    let sandbox = sandbox_with(&[]);
    for (board, expected) in [("m800", &["Hyperlink"][..]), ("sdk", &[]), ("mainline", &[])] {
        let job = mpirun(&sandbox, &format!("evm-pair --sim-board {board} exchange 20000 2"));
        let log = &job.succeeds().stderr;
        assert_eq!(maintained(log), expected, "{board}: {log}");
    }
}

#[test]
fn inner_shareable_memory_fails_the_snoop_tests_and_is_maintained() {
    let sandbox = sandbox_with(&[Change::InnerShareable]);
    for (btl, masters) in [("hlink", &["EDMA", "Hyperlink"][..]), ("srio", &["SRIO"])] {
        let job = mpirun(&sandbox, &format!("evm-pair --mca btl {btl} {LONG_EXCHANGE}"));
        let log = &job.succeeds().stderr;
        assert_eq!(maintained(log), masters, "{btl}: {log}");
    }
}

#[test]
fn outer_shareable_memory_needs_no_maintenance() {
    let sandbox = sandbox_with(&[Change::NoClean, Change::NoInvalidate]);
    mpirun(&sandbox, "evm-pair exchange 20000 2").succeeds();
}

/// With sound caches, the job takes a fraction of its time limit.
#[test]
fn inner_shareable_memory_fails_without_either_kind_of_maintenance() {
    use Change::{InnerShareable, NoClean, NoInvalidate};
    thread::scope(|scope| {
        for changes in [
            &[InnerShareable, NoClean, NoInvalidate][..],
            &[InnerShareable, NoClean],
            &[InnerShareable, NoInvalidate],
        ] {
            scope.spawn(|| {
                let job = format!("mpirun --timeout 10 --qemu evm-pair {LONG_EXCHANGE}");
                let job = sandbox_with(changes).run(&job);
                assert!(job.status != 0 && job.stdout.is_empty(), "{job}");
            });
        }
    });
}
