//! Creating and freeing windows, and their attributes, hints and error handlers.

pub mod access;
pub mod epoch;

use core::ffi::{c_int, c_void};
use core::ops::Deref;
use core::ptr;

use k2mpi_core::osc::{self as window, Flavor, Part};
use k2mpi_core::{Comm, Result, ensure, error};

use crate::arg::Integer;
use crate::attribute;
use crate::constants::{
    WIN_BASE, WIN_CREATE_FLAVOR, WIN_DISP_UNIT, WIN_FLAVOR_ALLOCATE, WIN_FLAVOR_CREATE,
    WIN_FLAVOR_DYNAMIC, WIN_FLAVOR_SHARED, WIN_MODEL, WIN_SIZE, WIN_UNIFIED,
};
use crate::environment::MEMORY_KINDS;
use crate::errhandler::{Errhandler, Outcome};
use crate::handle::{Handle, Object, SharedHandle, object};
use crate::info::Hints;
use crate::persistent_window;
use crate::sync::Lock;

/// The info keys that a window accepts, with their defaults.
const DEFAULT_HINTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];

/// What an `MPI_Win` stands for.
pub struct Window {
    window: window::Window,
    errhandler: Lock<SharedHandle<Errhandler>>,
    hints: Lock<Hints>,
    // The program reads its predefined attributes through pointers to these.
    size: isize,
    unit: c_int,
    flavor: c_int,
}

impl Object for Window {
    object!(Window, "window", WIN_NULL, Win);
}

impl Deref for Window {
    type Target = window::Window;

    #[inline]
    fn deref(&self) -> &window::Window {
        &self.window
    }
}

impl Window {
    fn into_handle(window: window::Window, hints: Hints) -> Result<Handle<Self>> {
        let (part, flavor) = (window.own_part(), window.flavor());
        let new = Self {
            window,
            errhandler: Lock::new(SharedHandle::FATAL),
            hints: Lock::new(DEFAULT_HINTS.into_iter().chain([MEMORY_KINDS]).collect()),
            size: part.size as isize,
            unit: part.unit.try_into().unwrap_or(c_int::MAX),
            flavor: match flavor {
                Flavor::Created => WIN_FLAVOR_CREATE,
                Flavor::Allocated => WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => WIN_FLAVOR_SHARED,
                Flavor::Dynamic => WIN_FLAVOR_DYNAMIC,
            },
        };
        new.port().into_iter().for_each(|port| new.hints.lock().set(persistent_window::PORT, port));
        set_info(&new, hints)?;
        Handle::new(new)
    }

    /// The local address of a rank's part. An empty part has one only if the parts are contiguous.
    fn address_of(&self, part: Part) -> *mut c_void {
        let is_noncontiguous = || self.hints.lock().get("alloc_shared_noncontig") == Some(b"true");
        part.base.filter(|_| part.size > 0 || !is_noncontiguous()).unwrap_or_default().cast()
    }

    /// The value of the predefined attribute `key`, if it is one.
    pub fn attribute(&self, key: c_int) -> Option<*mut c_void> {
        let pointer = |value: &c_int| ptr::from_ref(value).cast_mut().cast();
        Some(match key {
            WIN_BASE => self.address_of(self.own_part()),
            WIN_SIZE => ptr::from_ref(&self.size).cast_mut().cast(),
            WIN_DISP_UNIT => pointer(&self.unit),
            WIN_CREATE_FLAVOR => pointer(&self.flavor),
            WIN_MODEL => pointer(&WIN_UNIFIED),
            _ => return None,
        })
    }
}

fn size(size: isize) -> Result<usize> {
    size.try_into().map_err(|_| error!(Size, "size is {size}, but must not be negative"))
}

fn unit(unit: impl Integer) -> Result<u64> {
    let unit = unit.widen();
    ensure!(unit > 0, Disp, "disp_unit is {unit}, but must be at least 1");
    Ok(unit as u64)
}

pub unsafe fn create(
    base: *mut c_void,
    bytes: isize,
    disp_unit: impl Integer,
    hints: Hints,
    comm: &Comm,
) -> Result<Handle<Window>> {
    ensure!(!base.is_null() || bytes <= 0, Arg, "base is a null pointer, but size is {bytes}");
    // SAFETY: the standard makes the program keep the memory, and keep to the epochs.
    let window =
        unsafe { window::Window::create(comm, base.cast(), size(bytes)?, unit(disp_unit)?) };
    Window::into_handle(window?, hints)
}

/// `MPI_Win_allocate` or `MPI_Win_allocate_shared`.
pub enum Sharing {
    Private,
    Node,
}
pub use Sharing::{Node, Private};

pub fn allocate(
    sharing: Sharing,
    bytes: isize,
    disp_unit: impl Integer,
    hints: Hints,
    comm: &Comm,
) -> Result<(*mut c_void, Handle<Window>)> {
    let (size, unit) = (size(bytes)?, unit(disp_unit)?);
    let window = match sharing {
        Private => match persistent_window::allocate(comm, size, unit, &hints)? {
            Some(persistent) => persistent,
            None => window::Window::allocate(comm, size, unit)?,
        },
        Node => window::Window::allocate_shared(comm, size, unit)?,
    };
    let handle = Window::into_handle(window, hints)?;
    let window = handle.get(&"win")?;
    Ok((window.address_of(window.own_part()), handle))
}

pub fn dynamic(hints: Hints, comm: &Comm) -> Result<Handle<Window>> {
    let window =
        persistent_window::take(comm)?.map_or_else(|| window::Window::dynamic(comm), Ok)?;
    Window::into_handle(window, hints)
}

/// A part that this rank does not map counts as empty, unless the window is persistent.
pub fn shared_query(window: &Window, rank: c_int) -> Result<(u64, u64, *mut c_void)> {
    ensure!(window.flavor() != Flavor::Dynamic, RmaFlavor, "a dynamic window shares no memory");
    let part = window.part(rank)?;
    let size = if part.base.is_some() || window.port().is_some() { part.size } else { 0 };
    Ok((size, part.unit, window.address_of(part)))
}

pub unsafe fn attach(window: &Window, base: *mut c_void, bytes: isize) -> Result<()> {
    // SAFETY: as in `create`.
    unsafe { window.attach(base.cast(), size(bytes)?) }
}

pub fn detach(window: &Window, base: *const c_void) -> Result<()> {
    window.detach(base.cast())
}

pub fn free(handle: &mut Handle<Window>) -> Outcome {
    handle.get(&"win")?;
    attribute::clear(*handle)?;
    handle.get(&"win")?.free()?;
    Ok(handle.take(&"win").map(drop)?)
}

pub fn info(window: &Window) -> Result<Hints> {
    Ok(window.hints.lock().clone())
}

pub fn set_info(window: &Window, hints: Hints) -> Result<()> {
    for (key, value) in DEFAULT_HINTS.iter().filter_map(|(key, _)| Some((key, hints.get(key)?))) {
        window.hints.lock().set(key, value);
    }
    hints.get("no_locks").inspect(|&hint| window.expect_locks(hint != b"true"));
    Ok(())
}

pub fn errhandler(window: &Window) -> Result<SharedHandle<Errhandler>> {
    Ok(window.errhandler.lock().clone())
}

pub fn set_errhandler(window: &Window, errhandler: SharedHandle<Errhandler>) -> Result<()> {
    *window.errhandler.lock() = errhandler.for_window()?;
    Ok(())
}
