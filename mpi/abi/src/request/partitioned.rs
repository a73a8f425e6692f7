//! Partitioned sends and receives.

use core::ffi::c_int;

use k2mpi_core::{
    Buffer, Comm, PartitionedReceive, PartitionedSend, Request, Result, ensure, error,
};

use super::{AbiRequest, Kind, Phase};
use crate::errhandler::{CallObject, Failure, Outcome};
use crate::handle::Handle;
use crate::output::Output;
use crate::world;

pub enum Partitioned {
    Send(PartitionedSend),
    /// With the number of its partitions.
    Receive(PartitionedReceive, usize),
}

impl Partitioned {
    pub(super) fn start(&self) -> Request {
        match self {
            Self::Send(send) => send.start(),
            Self::Receive(receive, _) => receive.start(),
        }
    }
}

impl Output<Handle<AbiRequest>> for Partitioned {
    fn into_c(self, call_object: CallObject) -> Result<Handle<AbiRequest>> {
        Kind::Partitioned(self).into_handle(call_object)
    }
}

pub fn send(
    (buffer, partitions): (Buffer, usize),
    to: c_int,
    tag: c_int,
    comm: &Comm,
) -> Result<Partitioned> {
    comm.partitioned_send(buffer, partitions, to, tag).map(Partitioned::Send)
}

pub fn receive(
    (buffer, partitions): (Buffer, usize),
    from: c_int,
    tag: c_int,
    comm: &Comm,
) -> Result<Partitioned> {
    Ok(Partitioned::Receive(comm.partitioned_receive(buffer, from, tag)?, partitions))
}

pub fn ready(partition: c_int, request: Handle<AbiRequest>) -> Outcome {
    mark_ready([partition], request)
}

pub fn ready_range(low: c_int, high: c_int, request: Handle<AbiRequest>) -> Outcome {
    mark_ready(low..=high, request)
}

pub fn ready_list(partitions: &[c_int], request: Handle<AbiRequest>) -> Outcome {
    mark_ready(partitions.iter().copied(), request)
}

fn mark_ready(partitions: impl IntoIterator<Item = c_int>, request: Handle<AbiRequest>) -> Outcome {
    let AbiRequest { kind, comm, .. } = request.get(&"request")?;
    let comm = *comm;
    let result = match kind.as_deref() {
        Some(Kind::Partitioned(Partitioned::Send(send))) => {
            partitions.into_iter().try_for_each(|it| send.mark_ready(it))
        }
        _ => Err(error!(Request, "the request is not from MPI_Psend_init")),
    };
    result.map_err(|error| Failure::on(comm, error))
}

pub fn arrived(request: Handle<AbiRequest>, partition: usize) -> Outcome<bool> {
    if request == Handle::NULL {
        return Ok(true);
    }
    let object = request.get(&"request")?;
    let check = || {
        let Some(&Kind::Partitioned(Partitioned::Receive(_, count))) = object.kind.as_deref()
        else {
            return Err(error!(Request, "the request is not from MPI_Precv_init"));
        };
        ensure!(
            partition < count,
            Arg,
            "there is no partition {partition} in a receive of {count}"
        );
        world::mpi()?.poll().map(|()| object.phase() != Phase::Pending)
    };
    check().map_err(|error| Failure::on(object.comm, error))
}
