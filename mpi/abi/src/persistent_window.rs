//! Persistent windows, which outlive their job. A program creates one with info keys on
//! `MPI_Win_allocate`. A later one reopens it with `MPI_Comm_connect`, and then
//! `MPI_Win_create_dynamic` on the resulting intercommunicator.

use alloc::vec::Vec;

use k2mpi_core::osc::Window;
use k2mpi_core::{Comm, Likeness, Result, ensure, error};

use crate::info::Hints;
use crate::sync::Lock;

const NAME: &str = "k2mpi_window_name";
const NODE: &str = "k2mpi_window_node";

/// The info key that gives a window's port name.
pub const PORT: &str = "k2mpi_window_port";

/// The intercommunicators connected to windows. Each holds its window until the program opens that.
static CONNECTIONS: Lock<Vec<(Comm, Option<Window>)>> = Lock::new(Vec::new());

/// The window that `hints` ask for, if they ask for a persistent one.
pub fn allocate(comm: &Comm, size: usize, unit: u64, hints: &Hints) -> Result<Option<Window>> {
    let text = |key| {
        let text = hints.get(key).map(str::from_utf8).transpose();
        text.map_err(|_| error!(InfoValue, "the value of {key} is not text"))
    };
    let (name, node) = (text(NAME)?, text(NODE)?);
    ensure!(name.is_some() || node.is_none(), Info, "the info key {NODE} needs {NAME}");
    name.map(|name| Window::allocate_persistent(comm, (size, unit), (name, node))).transpose()
}

/// Connects to a persistent window, if the root's `port` names one.
pub fn connect<'a>(
    comm: &Comm,
    root: i32,
    port: impl FnOnce() -> Result<&'a str>,
) -> Result<Option<Comm>> {
    let Some((window, connection)) = Window::connect(comm, root, port)? else { return Ok(None) };
    CONNECTIONS.lock().push((connection.clone(), Some(window)));
    Ok(Some(connection))
}

fn is(comm: &Comm, (known, _): &(Comm, Option<Window>)) -> bool {
    comm.compare(known) == Likeness::Identical
}

/// Takes the window that `comm` is connected to, if any.
pub fn take(comm: &Comm) -> Result<Option<Window>> {
    let window = CONNECTIONS.lock().iter_mut().find(|it| is(comm, it)).map(|it| it.1.take());
    let taken = || error!(Comm, "the window of this communicator has been opened already");
    window.map(|window| window.ok_or_else(taken)).transpose()
}

/// Removes a communicator that is being freed. Returns whether it was connected to a window.
pub fn forget(comm: &Comm) -> Result<bool> {
    let connection = CONNECTIONS.lock().extract_if(.., |it| is(comm, it)).next();
    connection
        .map_or(Ok(false), |(_, window)| window.iter().try_for_each(Window::free).map(|()| true))
}
