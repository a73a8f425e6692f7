//! The functions of `mpi-ext-endpoint.h`.

use alloc::string::String;
use core::ffi::{c_char, c_int};

use k2mpi_core::{Class, Result, ensure, error};
use k2mpi_dsp::Memory;
use k2mpi_endpoint::{Action, EndpointId, Endpoints, RingId, RingShape};

use crate::comm::Communicator;
use crate::entry::run;
use crate::errhandler::CallObject;
use crate::handle::{Handle, Object, Table};
use crate::info::Info;
use crate::output::Output;
use crate::request::AbiRequest;
use crate::{arg, dsp, world};

/// An endpoint or a ring, and the communicator that takes its errors.
struct Opened<Id> {
    id: Id,
    comm: Handle<Communicator>,
}

type Endpoint = Handle<Opened<EndpointId>>;
type Ring = Handle<Opened<RingId>>;

macro_rules! opened {
    ($id:ty, $noun:literal, $null:literal) => {
        impl Object for Opened<$id> {
            const NOUN: &str = $noun;
            const NULL: (usize, &str) = (0, $null);
            const CLASS: Class = Class::Arg;

            fn table() -> &'static Table<Self> {
                static TABLE: Table<Opened<$id>> = Table::new();
                &TABLE
            }
        }
    };
}
opened!(EndpointId, "handle of an endpoint", "MPIX_ENDPOINT_NULL");
opened!(RingId, "handle of a ring", "MPIX_RING_NULL");

fn call_object<Id: 'static>(handle: Handle<Opened<Id>>) -> CallObject
where
    Opened<Id>: Object,
{
    handle.find().map_or(CallObject::None, |it| CallObject::Comm(it.comm))
}

fn address(value: i64, name: &str) -> Result<u32> {
    value.try_into().map_err(|_| error!(Arg, "{name} is {value:#x}, but must have 32 bits"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Endpoint_open(
    name: *const c_char,
    comm: Handle<Communicator>,
    endpoint: *mut Endpoint,
) -> c_int {
    // SAFETY: the program passes a string, and a place for the result.
    run("MPIX_Endpoint_open", CallObject::Comm(comm), || unsafe {
        let (mpi, endpoint) =
            (arg::comm(comm, &"comm")?.mpi(), arg::non_null(endpoint, &"endpoint")?);
        let id = Endpoints::open(mpi, &String::from_utf8_lossy(arg::text(name, &"name")?))?;
        endpoint.write(Handle::new(Opened { id, comm })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Endpoint_close(endpoint: *mut Endpoint) -> c_int {
    // SAFETY: the program passes the place of its handle.
    run("MPIX_Endpoint_close", CallObject::None, || unsafe {
        arg::non_null(endpoint, &"endpoint")?.as_mut().take(&"endpoint")?;
        Ok(())
    })
}

/// # Safety
/// The action's bytes must be left to the request, and `request` be a place for its handle.
unsafe fn start(
    name: &'static str,
    endpoint: Endpoint,
    request: *mut Handle<AbiRequest>,
    action: impl FnOnce() -> Result<Action>,
) -> c_int {
    // SAFETY: the caller's promise.
    run(name, call_object(endpoint), || unsafe {
        let (id, request) = (endpoint.get(&"endpoint")?.id, arg::non_null(request, &"request")?);
        let started = Endpoints::start(world::mpi()?, id, action()?)?;
        request.write(started.into_c(call_object(endpoint))?);
        Ok(())
    })
}

/// Defines a function that moves bytes.
macro_rules! transfer {
    ($name:ident, $action:ident, $field:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            endpoint: Endpoint,
            at: i64,
            $field: *mut u8,
            size: isize,
            request: *mut Handle<AbiRequest>,
        ) -> c_int {
            let action = || {
                ensure!(size >= 0, Count, "size is {size}, but must not be negative");
                ensure!(size == 0 || !$field.is_null(), Buffer, "buf is NULL");
                Ok(Action::$action {
                    address: address(at, "address")?,
                    $field,
                    bytes: size as usize,
                })
            };
            // SAFETY: the program leaves the buffer to the request, and passes a place for that.
            unsafe { start(stringify!($name), endpoint, request, action) }
        }
    };
}
transfer!(MPIX_Endpoint_write, Write, data);
transfer!(MPIX_Endpoint_swrite, StreamingWrite, data);
transfer!(MPIX_Endpoint_read, Read, room);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Endpoint_doorbell(
    endpoint: Endpoint,
    info: c_int,
    request: *mut Handle<AbiRequest>,
) -> c_int {
    let too_wide = |_| error!(Arg, "info is {info}, but must be from 0 to 65535");
    let action = || Ok(Action::Doorbell { info: info.try_into().map_err(too_wide)? });
    // SAFETY: the program passes a place for the request.
    unsafe { start("MPIX_Endpoint_doorbell", endpoint, request, action) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Ring_open(
    endpoint: Endpoint,
    channel: i64,
    count: c_int,
    size: isize,
    info: Handle<Info>,
    ring: *mut Ring,
) -> c_int {
    run("MPIX_Ring_open", call_object(endpoint), || {
        let (&Opened { id, comm }, ring) =
            (endpoint.get(&"endpoint")?, arg::non_null(ring, &"ring")?);
        let shape = RingShape {
            channel: address(channel, "channel")?,
            buffers: arg::count(count, &"count")?,
            bytes: arg::count(size, &"size")?,
            memory: dsp::memory(&arg::info(info, &"info")?)?.unwrap_or(Memory::Ddr),
        };
        let id = Endpoints::open_ring(world::mpi()?, id, &shape)?;
        // SAFETY: the program gave this place for the result.
        unsafe { ring.write(Handle::new(Opened { id, comm })?) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Ring_next(
    ring: Ring,
    bufptr: *mut *mut u8,
    request: *mut Handle<AbiRequest>,
) -> c_int {
    // SAFETY: the program gave these places for the results.
    run("MPIX_Ring_next", call_object(ring), || unsafe {
        let (bufptr, request) =
            (arg::non_null(bufptr, &"bufptr")?, arg::non_null(request, &"request")?);
        let (buffer, started) = Endpoints::next(world::mpi()?, ring.get(&"ring")?.id)?;
        bufptr.write(buffer.as_ptr());
        request.write(started.into_c(call_object(ring))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn MPIX_Ring_release(ring: Ring, buf: *const u8) -> c_int {
    run("MPIX_Ring_release", call_object(ring), || {
        Ok(Endpoints::release(world::mpi()?, ring.get(&"ring")?.id, buf)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Ring_get_counts(ring: Ring, received: *mut i64, lost: *mut i64) -> c_int {
    // SAFETY: the program gave these places for the results.
    run("MPIX_Ring_get_counts", call_object(ring), || unsafe {
        let (received, lost) =
            (arg::non_null(received, &"received")?, arg::non_null(lost, &"lost")?);
        let counts = Endpoints::counts(world::mpi()?, ring.get(&"ring")?.id)?;
        received.write(counts.received as i64);
        lost.write(counts.lost as i64);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Ring_close(ring: *mut Ring) -> c_int {
    // SAFETY: the program passes the place of its handle.
    let ring = unsafe { ring.as_mut() };
    run("MPIX_Ring_close", ring.as_deref().map_or(CallObject::None, |&it| call_object(it)), || {
        let ring = ring.ok_or_else(|| error!(Arg, "ring is NULL"))?;
        Endpoints::close_ring(world::mpi()?, ring.get(&"ring")?.id)?;
        ring.take(&"ring")?;
        Ok(())
    })
}
