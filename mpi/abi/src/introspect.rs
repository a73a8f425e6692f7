//! The names and states of the program's objects, for error messages, hang reports and profiles.

use alloc::string::String;
use alloc::vec::Vec;

use k2mpi_core::pending::{CommState, Label};

use crate::comm::Communicator;
use crate::errhandler::CallObject;
use crate::file::File;
use crate::handle::{Handle, Object};
use crate::window::Window;
use crate::{attribute, world};

impl CallObject {
    /// The label of a valid communicator, window or file.
    pub fn label(self) -> Option<Label> {
        match self {
            Self::Comm(handle) => handle.find().map(|comm| comm_label(handle, comm)),
            Self::Win(handle) => handle.find().map(|window| window_label(handle, window)),
            Self::File(handle) => handle.find().map(file_label),
            _ => None,
        }
    }
}

fn label<T: Object>(name: &[u8], number: u32) -> Label {
    Label { kind: T::NOUN, name: String::from_utf8_lossy(name).into(), number }
}

fn comm_label(handle: Handle<Communicator>, comm: &Communicator) -> Label {
    label::<Communicator>(&attribute::name_of(handle), comm.number())
}

fn window_label(handle: Handle<Window>, window: &Window) -> Label {
    label::<Window>(&attribute::name_of(handle), window.number())
}

fn file_label(file: &File) -> Label {
    label::<File>(&file.name, file.comm().number())
}

/// Every communicator, window and file that the program has, but for those that it had left unfreed
/// before a second rank started. Their context IDs are in use again.
pub fn objects() -> Vec<(Label, CommState)> {
    let is_current = |mpi| world::started() == Some(mpi);
    let describe = |handle, comm: &Communicator| {
        is_current(comm.mpi()).then(|| (comm_label(handle, comm), comm.state()))
    };
    let predefined = [Handle::WORLD, Handle::SELF].into_iter();
    let mut all: Vec<_> = predefined.filter_map(|it| describe(it, it.find()?)).collect();
    Communicator::table().for_each(|handle, comm| all.extend(describe(handle, comm)));
    Window::table().for_each(|handle, it| {
        all.extend(is_current(it.mpi()).then(|| (window_label(handle, it), it.state())));
    });
    File::table().for_each(|_, it| {
        all.extend(is_current(it.comm().mpi()).then(|| (file_label(it), it.comm().state())));
    });
    all
}
