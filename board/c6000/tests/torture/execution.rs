//! Each program checks its own results, and exits with 0 if they are right.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use k2mpi_c6000::{Cause, Core, Memory, Stop};
use object::{Object, ObjectSegment};

use crate::built;

const L2: u32 = 0x0080_0000;
const L2_BYTES: usize = 768 << 10;
/// These two are as in `tests/c6000/torture.c`.
const HEAP: u32 = 0x8000_0000;
const EXIT_STATUS: u32 = 0xFFFF_FFF0;
const HEAP_BYTES: usize = 16 << 20;
const MOST_CYCLES: u64 = 2_000_000_000;

struct Machine {
    l2: Vec<u8>,
    heap: Vec<u8>,
    status: Option<u64>,
}

impl Machine {
    fn bytes(&mut self, address: u32, count: usize) -> Result<&mut [u8], Cause> {
        let (start, memory) =
            if address < HEAP { (L2, &mut self.l2) } else { (HEAP, &mut self.heap) };
        let rest = memory.get_mut(address.wrapping_sub(start) as usize..);
        rest.and_then(|it| it.get_mut(..count)).ok_or(Cause::NoMemory(address))
    }
}

impl Memory for Machine {
    fn fetch(&mut self, address: u32) -> Result<u32, Cause> {
        Ok(self.load(address, 4)? as u32)
    }

    fn load(&mut self, address: u32, bytes: usize) -> Result<u64, Cause> {
        Ok(self.bytes(address, bytes)?.iter().rfold(0, |value, &it| value << 8 | u64::from(it)))
    }

    fn store(&mut self, address: u32, bytes: usize, value: u64) -> Result<(), Cause> {
        if address == EXIT_STATUS {
            self.status = Some(value);
        }
        self.bytes(address, bytes).map(|it| it.copy_from_slice(&value.to_le_bytes()[..bytes]))
    }
}

/// Returns the cycles that a program took, or why it failed.
fn run(path: &Path) -> Result<u64, String> {
    let bytes = fs::read(path).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    // A loader leaves the rest of L2 as it was.
    let mut machine = Machine { l2: vec![0xA5; L2_BYTES], heap: vec![0; HEAP_BYTES], status: None };
    for segment in elf.segments() {
        let data = segment.data().unwrap();
        machine.bytes(segment.address() as u32, data.len()).unwrap().copy_from_slice(data);
    }
    let mut core = Core::new(0, elf.entry() as u32);
    match (core.run(&mut machine, MOST_CYCLES), machine.status) {
        (_, Some(0)) => Ok(core.cycles()),
        (_, Some(status)) => Err(format!("exit status {status}")),
        (Err(fault), None) => Err(fault.to_string()),
        (Ok(Stop::Idle | Stop::OutOfCycles), None) => Err("it did not end".to_owned()),
    }
}

/// From each excepted program's name to what its failure must say.
fn exceptions() -> BTreeMap<&'static str, &'static str> {
    let lines = include_str!("../../../../tests/c6000/exceptions.txt").lines();
    let rows = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| row.split_once(' ').map(|(name, text)| (name, text.trim())).unwrap()).collect()
}

#[test]
fn every_program_passes_or_fails_for_its_listed_reason() {
    let is_partial = env::var_os("K2MPI_TORTURE_IS_PARTIAL").is_some();
    let unbuilt = built("log").into_iter().map(|log| (Err(fs::read_to_string(&log).unwrap()), log));
    let outcomes = built("elf").into_iter().map(|elf| (run(&elf), elf)).chain(unbuilt);
    let (mut exceptions, mut surprises) = (exceptions(), Vec::new());
    let (mut passed, mut excepted, mut cycles) = (0, 0, 0);
    for (outcome, path) in outcomes {
        let name = path.file_stem().unwrap().to_str().unwrap();
        match (outcome, exceptions.remove(name)) {
            (Ok(_), Some(_)) if !is_partial => {
                surprises.push(format!("{name} is listed, but passes"))
            }
            (Ok(taken), _) => (passed, cycles) = (passed + 1, cycles + taken),
            (Err(cause), Some(listed)) if cause.contains(listed) => excepted += 1,
            (Err(cause), _) => surprises.push(format!("{name}: {cause:.400}")),
        }
    }
    println!("{passed} programs pass, in {cycles} cycles; {excepted} fail as listed");
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    assert!(passed >= if is_partial { 1 } else { 1000 });
    assert!(is_partial || exceptions.is_empty(), "these do not exist: {exceptions:?}");
}
