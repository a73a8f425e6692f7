//! What a program can ask about the library, the machine and the job.

use alloc::format;
use alloc::string::ToString;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::Result;

use crate::arg::NewText;
use crate::constants::{
    ABI_SUBVERSION, ABI_VERSION, ANY_SOURCE, APPNUM, HOST, IO, LASTUSEDCODE,
    MAX_LIBRARY_VERSION_STRING, MAX_PROCESSOR_NAME, PROC_NULL, SUBVERSION, TAG_UB, UNIVERSE_SIZE,
    VERSION,
};
use crate::errhandler::codes;
use crate::info::Hints;
use crate::platform::PLATFORM;
use crate::world;

/// The info entry that lists the kinds of memory that MPI can use.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

/// The entries of `MPI_INFO_ENV`, so far as they are known yet.
pub fn hints() -> Hints {
    let mut hints: Hints = (PLATFORM.describe)().into_iter().collect();
    if let Ok(mpi) = world::mpi() {
        hints.set("maxprocs", mpi.identity().size.to_string());
        hints.set("host", &mpi.identity().node);
        hints.set("msa_module_id", mpi.identity().module.to_string());
        hints.set("thread_level", world::LEVELS[mpi.threads() as usize].2);
    }
    hints
}

/// The address of the value of a communicator's predefined attribute.
pub fn attribute(key: c_int) -> Result<*mut c_void> {
    static VALUES: [AtomicI32; (UNIVERSE_SIZE - TAG_UB + 1) as usize] =
        [const { AtomicI32::new(0) }; _];
    let mpi = world::mpi()?;
    let identity = mpi.identity();
    let value = &VALUES[(key - TAG_UB) as usize];
    match key {
        TAG_UB => value.store(c_int::MAX, Relaxed),
        IO => value.store(ANY_SOURCE, Relaxed),
        HOST => value.store(PROC_NULL, Relaxed),
        APPNUM => value.store(identity.program as c_int, Relaxed),
        UNIVERSE_SIZE => {
            let slots = mpi.dpm().map_or(0, |it| it.universe_size());
            value.store(slots.max(identity.size).try_into().unwrap_or(c_int::MAX), Relaxed)
        }
        LASTUSEDCODE => return Ok(codes::LAST_CLASS.as_ptr().cast()),
        // `MPI_WTIME_IS_GLOBAL` stays 0.
        _ => {}
    }
    Ok(value.as_ptr().cast())
}

pub fn version() -> Result<(c_int, c_int)> {
    Ok((VERSION, SUBVERSION))
}

pub fn abi_version() -> Result<(c_int, c_int)> {
    Ok((ABI_VERSION, ABI_SUBVERSION))
}

pub fn library_version(text: NewText) -> Result<usize> {
    let release = env!("CARGO_PKG_VERSION");
    let version = format!(
        "k2mpi {release}: MPI {VERSION}.{SUBVERSION}, standard ABI {ABI_VERSION}.{ABI_SUBVERSION}"
    );
    text.write(version, MAX_LIBRARY_VERSION_STRING as usize)
}

pub fn abi_info() -> Result<Hints> {
    let sizes =
        [("mpi_aint_size", size_of::<isize>()), ("mpi_count_size", 8), ("mpi_offset_size", 8)];
    Ok(sizes.into_iter().map(|(key, size)| (key, size.to_string())).collect())
}

pub fn processor_name(name: NewText) -> Result<usize> {
    name.write(&world::mpi()?.identity().node, MAX_PROCESSOR_NAME as usize)
}

pub fn time() -> f64 {
    (PLATFORM.now)().as_secs_f64()
}

/// The smallest step that the clock is seen to take.
pub fn tick() -> f64 {
    let step = |_| {
        let start = (PLATFORM.now)();
        core::iter::repeat_with(PLATFORM.now).find(|&now| now > start).map(|now| now - start)
    };
    static TICK: spin::once::Once<f64, crate::sync::Yield> = spin::once::Once::new();
    *TICK.call_once(|| (0..16).filter_map(step).min().unwrap_or_default().as_secs_f64())
}

/// `MPI_Pcontrol`. It does nothing unless the rank is profiled.
pub fn profile_control(level: c_int) -> Result<()> {
    set_profile_level(level);
    Ok(())
}

/// Fortran's `MPI_PCONTROL`, which has no error code.
pub fn set_profile_level(level: c_int) {
    crate::timing::set_level(level);
}
