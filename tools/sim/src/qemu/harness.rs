//! `cargo test` for firmware. A panic ends a whole job, so each test gets a cluster of its own.
//!
//! `k2mpi_firmware::tests!` lists a program's tests in a section of its ELF file. Given such a
//! program, `mpirun --qemu` takes libtest's arguments, and runs itself once for each test.

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use k2mpi_launch::mpirun::CommandLine;
use k2mpi_launch::{die_with_parent, own_binary, shell};
use libtest_mimic::{Arguments, Trial};
use nix::sys::signal::{SigSet, Signal};

use super::elf::ArmElf;

/// It has the format's version, and then each test's name and options, all ended by NULs.
const SECTION: &str = ".k2mpi_tests";
const FORMAT: &str = "1";

/// With this and a test's name as its arguments, the program is that test.
const RUN: &str = "--run";

/// The list of tests, if `line` asks to run a program's tests.
pub fn list(line: &CommandLine) -> Option<String> {
    let [program] = &line.programs[..] else { return None };
    let is_one_test = program.words.get(1).is_some_and(|word| word == RUN);
    let elf = ArmElf::read(program.words[0].as_ref()).filter(|_| !is_one_test)?;
    elf.section(SECTION).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// Runs and reports the tests of `list` that the program's arguments select.
pub fn main(line: &CommandLine, list: &str, is_debugged: bool) -> Result<ExitCode> {
    let words = &line.programs[0].words;
    let fields = Vec::from_iter(list.split_terminator('\0'));
    ensure!(fields.first() == Some(&FORMAT), "{} is for another release", words[0].display());
    let mut arguments = Arguments::from_iter(words);
    // Each test is several virtual machines.
    arguments.test_threads.get_or_insert(1);
    let is_captured = !arguments.nocapture && !is_debugged;

    let mut trials = Vec::new();
    for &[name, options] in fields[1..].as_chunks().0 {
        let options = shell::split(options).with_context(|| format!("in the options of {name}"))?;
        let mut job = Command::new(own_binary()?);
        job.arg("run").args(line.typed[0].iter().flat_map(|option| &option.words)).args(options);
        job.args([&OsString::from("--"), &words[0]]).args([RUN, name]).stdin(Stdio::null());
        die_with_parent(&mut job, Signal::SIGKILL, SigSet::empty());
        trials.push(Trial::test(name, move || Ok(run(job, is_captured)?)));
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// If the job fails, the error is all that it has said.
fn run(mut job: Command, is_captured: bool) -> Result<()> {
    let (mut reader, writer) = io::pipe()?;
    if is_captured {
        job.stdout(writer.try_clone()?).stderr(writer.try_clone()?);
    }
    let mut child = job.spawn()?;
    drop((job, writer));
    let mut output = Vec::new();
    reader.read_to_end(&mut output)?;
    let status = child.wait()?;
    ensure!(status.success(), "{}the job ended with {status}", String::from_utf8_lossy(&output));
    Ok(())
}
