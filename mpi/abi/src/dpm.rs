//! Dynamic processes: spawn, connect and accept, ports, and name publishing.
//!
//! Arguments that are significant only at the root arrive here unchecked, since other ranks may
//! pass garbage.

use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use k2mpi_core::{Comm, ConnectMode, Mpi, Result, SpawnCommand, ensure, error};

use crate::arg::{self, Array, ArrayMut, Name, NewText};
use crate::comm::Communicator;
use crate::constants::{COMM_NULL, ERR_SPAWN, MAX_PORT_NAME, SUCCESS};
use crate::handle::Handle;
use crate::info::{Hints, Info};
use crate::{attribute, persistent_window, world};

type Argv = *mut *mut c_char;

/// The handle that `MPI_Comm_get_parent` gives, until it is freed.
static PARENT: AtomicUsize = AtomicUsize::new(COMM_NULL);

pub fn publish_parent(mpi: Mpi) -> Result<()> {
    if let Some(comm) = mpi.take_parent() {
        let parent = Communicator::adopt(comm, None, Handle::NULL, Hints::new())?;
        attribute::set_name(parent, b"MPI_COMM_PARENT")?;
        PARENT.store(parent.value(), Relaxed);
    }
    Ok(())
}

pub fn parent() -> Result<Handle<Communicator>> {
    Ok(Handle::from_value(PARENT.load(Relaxed)))
}

/// Notes that a communicator, which may have been the parent, has been freed.
pub fn forget(comm: Handle<Communicator>) {
    let _ = PARENT.compare_exchange(comm.value(), COMM_NULL, Relaxed, Relaxed);
}

pub unsafe fn spawn(
    command: *const c_char,
    argv: Argv,
    maxprocs: c_int,
    info: Handle<Info>,
    root: c_int,
    comm: &Comm,
    errcodes: ArrayMut<c_int>,
) -> Result<Comm> {
    // SAFETY: the root's arguments are as the standard describes them.
    let program = || unsafe { spawn_command(command, argv, maxprocs, info) };
    start(comm, root, errcodes, || Ok([program()?].into()))
}

#[expect(clippy::too_many_arguments)]
pub unsafe fn spawn_multiple(
    count: c_int,
    commands: Argv,
    argvs: ArrayMut<Argv>,
    maxprocs: Array<c_int>,
    infos: Array<Handle<Info>>,
    root: c_int,
    comm: &Comm,
    errcodes: ArrayMut<c_int>,
) -> Result<Comm> {
    start(comm, root, errcodes, || {
        ensure!(count > 0, Arg, "count is {count}, but must be at least 1");
        let count = count as usize;
        // SAFETY: the root's arguments are as the standard describes them.
        let commands = unsafe { Array::new(commands, &"commands") }.take(count)?;
        let (maxprocs, infos) = (maxprocs.take(count)?, infos.take(count)?);
        let argvs = argvs.unless_null(count);
        let argv = |index| argvs.get(index).copied().unwrap_or_default();
        // SAFETY: likewise.
        (0..count)
            .map(|it| unsafe { spawn_command(commands[it], argv(it), maxprocs[it], infos[it]) })
            .collect()
    })
}

unsafe fn spawn_command(
    command: *const c_char,
    argv: Argv,
    maxprocs: c_int,
    info: Handle<Info>,
) -> Result<SpawnCommand> {
    ensure!(maxprocs >= 0, Arg, "maxprocs is {maxprocs}, but must not be negative");
    // SAFETY: the caller passes a string, and no list or one that ends in a null pointer.
    let words = unsafe {
        let arguments = (0..).map_while(|it| (!argv.is_null()).then(|| argv.add(it).read()));
        let arguments = arguments.take_while(|it| !it.is_null()).map(|it| arg::text(it, &"argv"));
        [arg::text(command, &"command")].into_iter().chain(arguments).map(|it| it.map(Vec::from))
    };
    let hints = arg::info(info, &"info")?.into_entries();
    Ok(SpawnCommand { argv: words.collect::<Result<_>>()?, count: maxprocs as u32, hints })
}

/// Spawns `programs`, and fills in `errcodes`. After a failure, only the root knows how many codes
/// there are.
fn start(
    comm: &Comm,
    root: c_int,
    errcodes: ArrayMut<c_int>,
    programs: impl FnOnce() -> Result<Vec<SpawnCommand>>,
) -> Result<Comm> {
    let mut wanted = 0;
    let children = comm.connect_accept(root, || {
        let programs = programs()?;
        wanted = programs.iter().map(|it| it.count as usize).fold(0, usize::saturating_add);
        Ok(ConnectMode::Spawn(programs))
    });
    match children.as_ref().ok().and_then(Comm::remote_group) {
        Some(group) => errcodes.unless_null(group.size() as usize).fill(SUCCESS),
        None => errcodes.unless_null(wanted).fill(ERR_SPAWN),
    }
    children
}

fn port(name: &[u8]) -> Result<&str> {
    let fits = name.len() < MAX_PORT_NAME as usize;
    let text = str::from_utf8(name).ok().filter(|_| fits);
    text.ok_or_else(|| error!(Port, "\"{}\" is not the name of a port", name.escape_ascii()))
}

fn write_port_name(name: String, room: NewText) -> Result<()> {
    room.write(name, MAX_PORT_NAME as usize).map(drop)
}

pub fn open_port(room: NewText) -> Result<()> {
    write_port_name(world::mpi()?.dpm()?.open_port()?, room)
}

pub fn close_port(name: &[u8]) -> Result<()> {
    world::mpi()?.dpm()?.close_port(port(name)?)
}

const PORT_NAME: Name = &"port_name";

pub unsafe fn accept(
    name: *const c_char,
    info: Handle<Info>,
    root: c_int,
    comm: &Comm,
) -> Result<Comm> {
    comm.connect_accept(root, || {
        arg::info(info, &"info")?;
        // SAFETY: the root passes a string.
        Ok(ConnectMode::Accept(port(unsafe { arg::text(name, PORT_NAME) }?)?))
    })
}

pub unsafe fn connect(
    name: *const c_char,
    info: Handle<Info>,
    root: c_int,
    comm: &Comm,
) -> Result<Comm> {
    // SAFETY: the root passes a string.
    let name = || port(unsafe { arg::text(name, PORT_NAME) }?);
    if let Some(window) = persistent_window::connect(comm, root, name)? {
        return Ok(window);
    }
    comm.connect_accept(root, || {
        let timeout = arg::info(info, &"info")?.get("timeout").map(seconds).transpose()?;
        Ok(ConnectMode::Connect(name()?, timeout))
    })
}

fn seconds(value: &[u8]) -> Result<Duration> {
    let number = str::from_utf8(value.trim_ascii()).ok().and_then(|it| it.parse().ok());
    let bad = || error!(InfoValue, "timeout is \"{}\", not whole seconds", value.escape_ascii());
    number.map(Duration::from_secs).ok_or_else(bad)
}

pub fn join(socket: c_int) -> Result<Handle<Communicator>> {
    let comm = world::mpi()?.self_comm().connect_accept(0, || Ok(ConnectMode::Socket(socket)))?;
    Communicator::adopt(comm, None, Handle::NULL, Hints::new())
}

pub fn publish(service: &[u8], name: &[u8]) -> Result<()> {
    let mpi = world::mpi()?;
    mpi.dpm()?.publish(mpi, service, port(name)?)
}

pub fn unpublish(service: &[u8], name: &[u8]) -> Result<()> {
    let mpi = world::mpi()?;
    mpi.dpm()?.unpublish(mpi, service, port(name)?)
}

pub fn look_up(service: &[u8], room: NewText) -> Result<()> {
    let mpi = world::mpi()?;
    write_port_name(mpi.dpm()?.look_up(mpi, service)?, room)
}
