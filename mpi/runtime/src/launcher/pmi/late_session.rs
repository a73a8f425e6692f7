//! Keeping the connection to the PMI server for a session that is opened after `MPI_Finalize`.
//!
//! Such a session needs every rank, and a fence would wait for ever for one that has exited. A put
//! shows only after a fence. So each rank tells the server's name service, which answers at once,
//! whether it opens a session or exits.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::time::Duration;
use std::{io, process, slice, thread};

use nix::libc;

use super::finalizer::Finalizer;
use super::wire::PmiClient;

const OPENS_SESSION: &str = "session";
const EXITS: &str = "exit";

/// The pause between two questions about a rank that has yet to do either.
const POLL_PERIOD: Duration = Duration::from_millis(50);

struct Connection {
    wire: PmiClient,
    finalizer: Finalizer,
    rank: u32,
    /// A forked child has a copy of the connection, and must not use it.
    process: u32,
}

static KEPT: Mutex<Option<Connection>> = Mutex::new(None);

/// This runs after the program's exit handlers and destructors, which may still open a session.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        let kept = crate::lock(&KEPT).take_if(|it| it.process == process::id());
        if let Some(Connection { mut wire, finalizer, rank, .. }) = kept {
            let _ = wire.publish_name(&name(rank), EXITS);
            let _ = finalizer.cancel().and_then(|()| wire.finalize());
        }
    }
    at_exit
};

fn name(rank: u32) -> String {
    format!("k2mpi-finalized-{rank}")
}

/// Keeps the connection until this process ends, or until [`resume`].
pub fn keep(wire: &PmiClient, rank: u32) -> io::Result<()> {
    let (wire, finalizer) = (wire.try_clone()?, wire.finalize_at_exit()?);
    *crate::lock(&KEPT) = Some(Connection { wire, finalizer, rank, process: process::id() });
    Ok(())
}

/// Returns the connection, once all the job's `ranks` have asked for theirs.
pub fn resume(ranks: u32) -> io::Result<PmiClient> {
    let mut kept = crate::lock(&KEPT);
    let Some(Connection { wire, rank, .. }) = &mut *kept else {
        return Err(io::Error::other(
            "MPI_Finalize has closed the connection to the launcher; to open a session after it, \
             load the code that calls MPI_Session_init before it",
        ));
    };
    // A server may have no name service.
    if wire.publish_name(&name(*rank), OPENS_SESSION).is_ok() {
        (0..ranks).try_for_each(|other| await_session(wire, other))?;
    }
    let Connection { wire, finalizer, .. } = kept.take().expect("it was there");
    finalizer.cancel().map(|()| wire)
}

fn await_session(wire: &mut PmiClient, rank: u32) -> io::Result<()> {
    loop {
        match wire.look_up_name(&name(rank))?.as_deref() {
            None => thread::sleep(POLL_PERIOD),
            Some(OPENS_SESSION) => return Ok(()),
            Some(_) => {
                return Err(io::Error::other(format!(
                    "a session after MPI_Finalize needs every rank, but rank {rank} has exited"
                )));
            }
        }
    }
}

/// Whether the program, or a library other than this one, has `MPI_Session_init` among its dynamic
/// symbols, in any language's spelling.
pub fn is_possible() -> bool {
    // SAFETY: the callback takes no data.
    unsafe { libc::dl_iterate_phdr(Some(names_session_init), std::ptr::null_mut()) != 0 }
}

unsafe extern "C" fn names_session_init(
    info: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut c_void,
) -> c_int {
    const NAME: &[u8] = b"MPI_Session_init";
    // SAFETY: the loader describes a module, which stays loaded during this call.
    let names = unsafe { foreign_symbol_names(&*info) }.unwrap_or_default();
    let is_name =
        |text: &[u8]| text.get(..NAME.len()).is_some_and(|it| it.eq_ignore_ascii_case(NAME));
    let mut names = names.split(|&byte| byte == 0);
    names.any(|it| is_name(it) || it.get(1..).is_some_and(is_name)).into()
}

/// The dynamic string table of a module other than this one.
///
/// # Safety
/// `module` must be the loader's description.
unsafe fn foreign_symbol_names(module: &libc::dl_phdr_info) -> Option<&[u8]> {
    use object::elf::{DT_NULL, DT_STRSZ, DT_STRTAB};
    let bias = module.dlpi_addr as usize;
    // SAFETY: the module has that many headers.
    let headers = unsafe { slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) };
    let dynamic = bias + headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?.p_vaddr as usize;
    if crate::stack::own_range().contains(&dynamic) {
        return None;
    }
    // SAFETY: the section is pairs of a tag and a value, up to the null tag.
    let entries = (0..).map(|index| unsafe { (dynamic as *const [usize; 2]).add(index).read() });
    let entries = entries.take_while(|it| it[0] != DT_NULL as usize);
    let value = |tag| Some(entries.clone().find(|it| it[0] == tag)?[1]);
    let (start, len) = (value(DT_STRTAB as usize)?, value(DT_STRSZ as usize)?);
    // The loader adds the bias, unless the section is read-only, as the vDSO's is.
    let start = if start < bias { start + bias } else { start };
    // SAFETY: the table is loaded with its module.
    Some(unsafe { slice::from_raw_parts(start as *const u8, len) })
}
