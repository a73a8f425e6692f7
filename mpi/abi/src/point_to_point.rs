//! Sends, receives and probes.

use core::ffi::c_int;

pub use k2mpi_core::Mode::{Standard, Synchronous};
use k2mpi_core::{Buffer, Comm, Message, Mode, Persistent, Request, Result, Status};

use crate::comm::Communicator;
use crate::constants::MESSAGE_NO_PROC;
use crate::errhandler::{CallObject, Failure, Outcome};
use crate::handle::{Handle, Object, object};
use crate::output::Output;
use crate::request::AbiRequest;
use crate::status::StatusOut;

#[inline(always)]
pub fn send(mode: Mode, buffer: Buffer, to: c_int, tag: c_int, comm: &Comm) -> Result<()> {
    comm.send(&buffer, to, tag, mode)
}

#[inline(always)]
pub fn start_send(
    mode: Mode,
    buffer: Buffer,
    to: c_int,
    tag: c_int,
    comm: &Comm,
) -> Result<Request> {
    comm.start_send(&buffer, to, tag, mode)
}

pub fn persistent_send(
    mode: Mode,
    buffer: Buffer,
    to: c_int,
    tag: c_int,
    comm: &Comm,
) -> Result<Persistent> {
    comm.persistent_send(buffer, to, tag, mode)
}

#[inline(always)]
pub fn receive(
    buffer: Buffer,
    from: c_int,
    tag: c_int,
    comm: &Comm,
    status: StatusOut,
) -> Result<()> {
    status.complete(comm.receive(&buffer, from, tag))
}

#[inline(always)]
pub fn start_receive(buffer: Buffer, from: c_int, tag: c_int, comm: &Comm) -> Result<Request> {
    comm.start_receive(&buffer, from, tag)
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub fn exchange(
    out: Buffer,
    to: c_int,
    out_tag: c_int,
    into: Buffer,
    from: c_int,
    in_tag: c_int,
    comm: &Comm,
    status: StatusOut,
) -> Result<()> {
    status.complete(comm.exchange(&out, (to, out_tag), &into, (from, in_tag)))
}

pub fn start_exchange(
    out: Buffer,
    to: c_int,
    out_tag: c_int,
    into: Buffer,
    from: c_int,
    in_tag: c_int,
    comm: &Comm,
) -> Result<Request> {
    comm.start_exchange(&out, (to, out_tag), Some(&into), (from, in_tag))
}

pub fn replace(
    buffer: Buffer,
    to: c_int,
    out_tag: c_int,
    from: c_int,
    in_tag: c_int,
    comm: &Comm,
    status: StatusOut,
) -> Result<()> {
    status.complete(start_replace(buffer, to, out_tag, from, in_tag, comm)?.wait())
}

pub fn start_replace(
    buffer: Buffer,
    to: c_int,
    out_tag: c_int,
    from: c_int,
    in_tag: c_int,
    comm: &Comm,
) -> Result<Request> {
    comm.start_exchange(&buffer, (to, out_tag), None, (from, in_tag))
}

pub fn probe(from: c_int, tag: c_int, comm: &Comm, status: StatusOut) -> Result<()> {
    comm.probe(from, tag).map(|found| status.set(&found))
}

pub fn try_probe(from: c_int, tag: c_int, comm: &Comm, status: StatusOut) -> Result<bool> {
    Ok(comm.try_probe(from, tag)?.map(|found| status.set(&found)).is_some())
}

/// What an `MPI_Message` stands for.
pub struct MatchedMessage {
    message: Message,
    comm: Handle<Communicator>,
}

impl Object for MatchedMessage {
    object!(MatchedMessage, "message", MESSAGE_NULL, Request);
    const FREQUENT: bool = true;
}

impl MatchedMessage {
    fn into_handle(
        comm: Handle<Communicator>,
        (message, found): (Message, Status),
        status: StatusOut,
    ) -> Result<Handle<Self>> {
        status.set(&found);
        match found == Status::FROM_PROC_NULL {
            true => Ok(Handle::from_value(MESSAGE_NO_PROC)),
            false => Handle::new(Self { message, comm }),
        }
    }

    fn start_receive(handle: &mut Handle<Self>, buffer: &Buffer) -> Outcome<(Request, CallObject)> {
        let Self { message, comm } = match handle.value() {
            MESSAGE_NO_PROC => Self { message: Message::NO_PROC, comm: Handle::NULL },
            _ => handle.take(&"message")?,
        };
        *handle = Handle::NULL;
        let request = message.start_receive(buffer).map_err(|error| Failure::on(comm, error))?;
        Ok((request, CallObject::Comm(comm)))
    }
}

pub fn matched_probe(
    from: c_int,
    tag: c_int,
    comm: Handle<Communicator>,
    status: StatusOut,
) -> Result<Handle<MatchedMessage>> {
    MatchedMessage::into_handle(comm, comm.get(&"comm")?.claim(from, tag)?, status)
}

pub fn try_matched_probe(
    from: c_int,
    tag: c_int,
    comm: Handle<Communicator>,
    status: StatusOut,
) -> Result<(bool, Handle<MatchedMessage>)> {
    match comm.get(&"comm")?.try_claim(from, tag)? {
        Some(found) => Ok((true, MatchedMessage::into_handle(comm, found, status)?)),
        None => Ok((false, Handle::NULL)),
    }
}

pub fn receive_matched(
    buffer: Buffer,
    message: &mut Handle<MatchedMessage>,
    status: StatusOut,
) -> Outcome {
    let (request, call_object) = MatchedMessage::start_receive(message, &buffer)?;
    status.complete(request.wait()).map_err(|error| Failure::on(call_object.comm(), error))
}

pub fn start_receive_matched(
    buffer: Buffer,
    message: &mut Handle<MatchedMessage>,
) -> Outcome<Handle<AbiRequest>> {
    let (request, call_object) = MatchedMessage::start_receive(message, &buffer)?;
    Ok(request.into_c(call_object)?)
}
