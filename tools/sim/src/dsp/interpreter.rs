//! A core that runs the C6000 code which its rank has loaded into its L2 memory.

use std::convert::Infallible;
use std::path::Path;
use std::process::ExitCode;
use std::{array, thread};

use anyhow::{Context, Result};
use k2mpi_c6000::{Cause, Core, Fault, Stop};
use k2mpi_k2h::dsp::DEVICE_STATE;
use k2mpi_model::{Cluster, Dsp, DspRun};
use k2mpi_runtime::dsp::ImageFile;
use object::elf::PF_X;
use object::read::elf::{ElfFile32, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol};

use super::backoff::Backoff;
use super::corepac::{Activity, CorePac, Segments};

/// That of core 0.
const BOOT_ADDRESS: u32 = DEVICE_STATE.0 + 0x40;

/// The linker scripts' name for the end of the variables, which the stack must not reach.
const ZEROED_END: &str = "k2dsp_zeroed_end";

/// More than a round of any of the library's waits.
const SLICE_CYCLES: u64 = 2048;

/// Runs a core until its process is killed. The code is the model's; `image` only tells what is where.
pub fn run(cluster: Cluster, run: DspRun, mut dsp: Dsp, image: &Path) -> Result<ExitCode> {
    let bytes = std::fs::read(image)?;
    let elf = ElfFile32::<LittleEndian>::parse(&*bytes).context("the DSP image is damaged")?;
    let number = run.core as u32;
    let mut core = Core::new(number, dsp.read(BOOT_ADDRESS + 4 * number));
    let mut corepac = CorePac::new(cluster, run, dsp, segments(&elf));

    let Err(Fault { address, cause }) = run_until_fault(&mut core, &mut corepac);
    let mistake = match cause {
        Cause::Memory(mistake) => mistake,
        Cause::StackOverflow(pointer) => format!("overflowed its stack, to {pointer:#X}"),
        cause => format!("stopped: {cause}"),
    };
    corepac
        .dsp
        .raise(&format!("{mistake}, {} (PC {address:#X})", ImageFile::locate(image, address)));
    // `mpirun` is about to end the job.
    loop {
        thread::park();
    }
}

fn segments(elf: &ElfFile32<'_, LittleEndian>) -> Segments {
    let zeroed_end = elf.symbol_by_name(ZEROED_END).map_or(0, |it| it.address() as u32);
    let mut segments = Segments { zeroed_end, ..Segments::default() };
    for header in elf.elf_program_headers().iter().filter(|it| it.p_filesz(LittleEndian) > 0) {
        let start = header.p_paddr(LittleEndian);
        let end = start.saturating_add(header.p_filesz(LittleEndian));
        segments.end = segments.end.max(end);
        if header.p_flags(LittleEndian) & PF_X != 0 {
            let Segments { code, .. } = &mut segments;
            *code =
                if code.end == 0 { start..end } else { code.start.min(start)..code.end.max(end) };
        }
    }
    segments
}

fn run_until_fault(core: &mut Core, corepac: &mut CorePac) -> Result<Infallible, Fault> {
    let mut backoff = Backoff::default();
    loop {
        corepac.activity = Activity::Nothing;
        advance(core, corepac, SLICE_CYCLES)?;
        if corepac.activity == Activity::Polling && is_waiting(core, corepac)? {
            backoff.sleep();
        } else {
            backoff = Backoff::default();
        }
    }
}

/// Runs on, to see whether the core comes back to the same place with the same registers, having
/// changed nothing. A long run of cache operations also only polls, but it does not.
fn is_waiting(core: &mut Core, corepac: &mut CorePac) -> Result<bool, Fault> {
    let registers =
        |core: &Core| -> [u32; 64] { array::from_fn(|n| core.register(n >= 32, n as u32 % 32)) };
    let (pc, before, mut has_left) = (core.pc(), registers(core), false);
    for _ in 0..SLICE_CYCLES {
        advance(core, corepac, 1)?;
        has_left |= core.pc() != pc;
        if has_left && core.pc() == pc && registers(core) == before {
            return Ok(corepac.activity == Activity::Polling);
        }
    }
    Ok(false)
}

/// Runs for at most `cycles`, and delivers any interrupt or exception that ends them.
fn advance(core: &mut Core, corepac: &mut CorePac, cycles: u64) -> Result<(), Fault> {
    match core.run(corepac, cycles) {
        Ok(Stop::OutOfCycles) => {}
        Ok(Stop::Idle) => {
            let address = core.pc() - 4;
            if !corepac.dsp.ipc_interrupt().is_some_and(|number| core.interrupt(number)) {
                return Err(Fault {
                    address,
                    cause: Cause::Other("no interrupt can end its IDLE"),
                });
            }
            corepac.dsp.idle();
            corepac.activity = Activity::Working;
        }
        Err(Fault { address, cause: Cause::NoMemory(_) })
            if corepac.reports_refusals() && core.raise_exception(address) => {}
        Err(fault) => return Err(fault),
    }
    Ok(())
}
