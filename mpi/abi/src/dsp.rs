//! The functions of `mpi-ext-dsp.h`.

use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::NonNull;

use k2mpi_core::{Request, Result, ensure, error};
use k2mpi_dsp::{Action, DspContext, Memory, Offload, Operand};

use crate::arg::{self, Array};
use crate::comm::Communicator;
use crate::datatype::Type;
use crate::entry::run;
use crate::errhandler::CallObject;
use crate::handle::Handle;
use crate::info::Hints;
use crate::memory::ALIGNMENT;
use crate::output::Output;
use crate::request::AbiRequest;
use crate::world;

const MEMORY_KEY: &str = "k2mpi_dsp_memory";
const READ: c_int = 1;
const WRITE: c_int = 2;
const ALL_CORES: c_int = -1;

/// `MPIX_Dsp_buffer`.
#[repr(C)]
struct DspBuffer {
    base: *const u8,
    size: isize,
    access: c_int,
}

/// The kind of DSP memory that `hints` ask for, if any.
pub fn memory(hints: &Hints) -> Result<Option<Memory>> {
    match hints.get(MEMORY_KEY) {
        None => Ok(None),
        Some(b"ddr") => Ok(Some(Memory::Ddr)),
        Some(b"msmc") => Ok(Some(Memory::Msmc)),
        Some(text) => {
            let text = text.escape_ascii();
            Err(error!(InfoValue, "{MEMORY_KEY} is \"{text}\", but must be ddr or msmc"))
        }
    }
}

/// Allocates DSP memory, if the `hints` of `MPI_Alloc_mem` ask for it.
pub fn allocate(size: usize, alignment: usize, hints: &Hints) -> Result<Option<NonNull<u8>>> {
    let Some(memory) = memory(hints)? else { return Ok(None) };
    ensure!(alignment <= ALIGNMENT, InfoValue, "DSP memory is aligned only to {ALIGNMENT}");
    DspContext::allocate(world::mpi()?, size, memory).map(Some)
}

fn operand(&DspBuffer { base, size, access }: &DspBuffer) -> Result<Operand> {
    ensure!(size >= 0, Arg, "a buffer's size is {size}, but must not be negative");
    ensure!(
        matches!(access & !READ, 0 | WRITE) && access != 0,
        Arg,
        "a buffer's access is {access}, but must be MPIX_DSP_READ or MPIX_DSP_WRITE"
    );
    Ok(Operand { start: base, bytes: size as usize, is_written: access & WRITE != 0 })
}

#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_dsp_support() -> c_int {
    world::mpi().is_ok_and(k2mpi_dsp::is_installed).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Dsp_register(base: *mut c_void, size: isize, physical: i64) -> c_int {
    run("MPIX_Dsp_register", CallObject::None, || {
        let start = arg::non_null(base.cast(), &"base")?;
        let bytes = usize::try_from(size).ok().filter(|&bytes| bytes > 0);
        let bytes = bytes.ok_or_else(|| error!(Arg, "size is {size}, but must be positive"))?;
        // SAFETY: the program vouches for the address.
        Ok(unsafe { DspContext::register(world::mpi()?, (start, bytes), physical as u64) }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn MPIX_Dsp_deregister(base: *mut c_void) -> c_int {
    run("MPIX_Dsp_deregister", CallObject::None, || {
        Ok(DspContext::deregister(world::mpi()?, base.cast())?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Dsp_get_cores(count: *mut c_int) -> c_int {
    run("MPIX_Dsp_get_cores", CallObject::None, || {
        let count = arg::non_null(count, &"count")?;
        // SAFETY: the program gave this place for the result.
        unsafe { count.write(DspContext::cores(world::mpi()?)? as c_int) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Dsp_get_traffic(direct: *mut i64, copied: *mut i64) -> c_int {
    run("MPIX_Dsp_get_traffic", CallObject::None, || {
        let (direct, copied) =
            (arg::non_null(direct, &"direct")?, arg::non_null(copied, &"copied")?);
        let traffic = DspContext::traffic(world::mpi()?);
        // SAFETY: the program gave these places for the results.
        unsafe {
            direct.write(traffic.direct as i64);
            copied.write(traffic.copied as i64);
        }
        Ok(())
    })
}

/// The arguments `after_count` and `after`.
type After = (c_int, *const Handle<AbiRequest>);

/// # Safety
/// The array must be as long as its count says.
unsafe fn followers((count, requests): After) -> Result<Vec<Request>> {
    let count = arg::natural(count, &"after_count")?;
    // SAFETY: the caller's promise.
    let requests = unsafe { Array::new(requests, &"after").take(count) }?;
    requests.iter().filter_map(|it| it.follower(&"after").transpose()).collect()
}

/// Runs the C function `name`, which starts an operation on `comm` and returns its request.
///
/// # Safety
/// `request` must be null, or valid for a write.
unsafe fn run_start(
    name: &'static str,
    comm: Handle<Communicator>,
    request: *mut Handle<AbiRequest>,
    start: impl FnOnce(&Communicator) -> Result<Request>,
) -> c_int {
    let call_object = CallObject::Comm(comm);
    run(name, call_object, || {
        let comm = arg::comm(comm, &"comm")?;
        let request = arg::non_null(request, &"request")?;
        let started = start(comm)?.into_c(call_object)?;
        // SAFETY: the caller's promise.
        unsafe { request.write(started) };
        Ok(())
    })
}

/// Defines a function that starts a kernel. Its own parameters come before the kernel's.
macro_rules! offload {
    ($name:ident($($own:ident: $type:ty),*), $after:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($own: $type,)*
            kernel: *const c_char,
            first_core: c_int,
            cores: c_int,
            buffers: *const DspBuffer,
            buffer_count: c_int,
            arguments: *const u8,
            argument_size: c_int,
            comm: Handle<Communicator>,
            request: *mut Handle<AbiRequest>,
        ) -> c_int {
            // SAFETY: the program passes a string, and arrays as long as it says. It leaves the
            // buffers to the kernel until the request ends.
            let start = |comm: &Communicator| unsafe {
                let first = arg::natural(first_core, &"first_core")?;
                let end = match cores {
                    ALL_CORES => DspContext::cores(comm.mpi())?.max(first),
                    _ => first + arg::natural(cores, &"cores")?,
                };
                let buffer_count = arg::natural(buffer_count, &"buffer_count")?;
                let buffers = Array::new(buffers, &"buffers").take(buffer_count)?;
                let argument_size = arg::natural(argument_size, &"argument_size")?;
                let offload = Offload {
                    kernel: String::from_utf8_lossy(arg::text(kernel, &"kernel")?).into(),
                    cores: Some(first..end),
                    operands: buffers.iter().map(operand).collect::<Result<_>>()?,
                    arguments: Array::new(arguments, &"arguments").take(argument_size)?.into(),
                };
                DspContext::offload(comm, &offload, followers($after)?)
            };
            // SAFETY: the program passes a place for the result.
            unsafe { run_start(stringify!($name), comm, request, start) }
        }
    };
}

offload!(MPIX_Dsp_offload(), (0, core::ptr::null()));
offload!(MPIX_Dsp_offload_after(count: c_int, after: *const Handle<AbiRequest>), (count, after));

/// Defines a function that queues a message.
macro_rules! message {
    ($name:ident, $action:path) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            after_count: c_int,
            after: *const Handle<AbiRequest>,
            base: *const c_void,
            count: c_int,
            datatype: Handle<Type>,
            rank: c_int,
            tag: c_int,
            comm: Handle<Communicator>,
            request: *mut Handle<AbiRequest>,
        ) -> c_int {
            // SAFETY: the program passes arrays as long as it says.
            let start = |comm: &Communicator| unsafe {
                let buffer = arg::outgoing(base, count, datatype, &["buf", "count", "datatype"])?;
                let after = followers((after_count, after))?;
                DspContext::queue(comm, $action(buffer, (rank, tag)), after)
            };
            // SAFETY: the program passes a place for the result.
            unsafe { run_start(stringify!($name), comm, request, start) }
        }
    };
}

message!(MPIX_Dsp_isend_after, Action::Send);
message!(MPIX_Dsp_irecv_after, Action::Receive);
