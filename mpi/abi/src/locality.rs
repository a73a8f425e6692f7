//! `MPI_Comm_split_type`, and the hardware that it can split by.

use core::ffi::c_int;

use k2mpi_core::{Comm, Result, error};

use crate::constants::{
    COMM_TYPE_HW_GUIDED, COMM_TYPE_HW_UNGUIDED, COMM_TYPE_RESOURCE_GUIDED, COMM_TYPE_SHARED,
    INFO_NULL, UNDEFINED,
};
use crate::handle::Handle;
use crate::info::{self, Hints, Info};
use crate::session;

/// `MPIX_COMM_TYPE_MODULE`, as in `mpi-ext.h`.
const COMM_TYPE_MODULE: c_int = 0x4B01;

const RESOURCE_KEY: &str = "mpi_hw_resource_type";

/// The resources that a rank cannot migrate out of, from the largest to the smallest.
const RESOURCES: [(&str, Resource); 4] = [
    ("k2mpi://module", Resource::Module),
    ("k2mpi://node", Resource::Node),
    ("hwloc://Machine", Resource::Node),
    ("mpi_shared_memory", Resource::Node),
];

#[derive(Clone, Copy)]
enum Resource {
    Module,
    Node,
}

impl Resource {
    fn split(self, comm: &Comm, key: c_int) -> Result<Option<Comm>> {
        match self {
            Self::Module => comm.split_by_module(key),
            Self::Node => comm.split_by_node(true, key),
        }
    }

    /// Whether the ranks of `comm` span more than one instance of this resource.
    fn divides(self, comm: &Comm) -> bool {
        let (mpi, me) = (comm.mpi(), comm.mpi().me());
        let groups = [comm.group()].into_iter().chain(comm.remote_group());
        groups.flat_map(|group| group.members()).any(|&peer| match self {
            Self::Module => mpi.module_of(peer) != mpi.module_of(me),
            Self::Node => mpi.node_of(peer) != mpi.node_of(me),
        })
    }
}

pub fn split_type(
    comm: &Comm,
    kind: c_int,
    key: c_int,
    info: Handle<Info>,
) -> Result<Option<Comm>> {
    let info = Some(info).filter(|info| info.value() != INFO_NULL);
    let hints = info.map_or(Ok(Hints::new()), info::dup)?;
    let resource = match (kind, hints.get("mpi_pset_name")) {
        (UNDEFINED, _) => None,
        (COMM_TYPE_SHARED, _) => Some(Resource::Node),
        (COMM_TYPE_MODULE, _) => Some(Resource::Module),
        (COMM_TYPE_RESOURCE_GUIDED, Some(name)) => {
            let set = session::process_set(comm.mpi(), name).ok();
            // Each job numbers its own ranks from 0, and `comm` may hold several jobs.
            let job = comm.mpi().runtime().job_id() as u32;
            let colour = set.map(|set| job.wrapping_add(set.members()[0].0) as c_int & c_int::MAX);
            return comm.split(colour, key);
        }
        (COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED, _) => {
            let named =
                RESOURCES.iter().find(|it| hints.get(RESOURCE_KEY) == Some(it.0.as_bytes()));
            named.map(|&(_, resource)| resource)
        }
        // Split by the largest resource that gives a strict subset, and name it in `info`.
        (COMM_TYPE_HW_UNGUIDED, _) => {
            let largest = RESOURCES.iter().find(|(_, resource)| resource.divides(comm));
            if let Some((info, (name, _))) = info.zip(largest) {
                info::set(info, RESOURCE_KEY.as_bytes(), name.as_bytes())?;
            }
            largest.map(|&(_, resource)| resource)
        }
        _ => {
            let allowed = "MPI_UNDEFINED, an MPI_COMM_TYPE_ value or MPIX_COMM_TYPE_MODULE";
            return Err(error!(Arg, "split_type is {kind}, but must be {allowed}"));
        }
    };
    resource.map_or_else(|| comm.split(None, key), |resource| resource.split(comm, key))
}

pub fn hardware() -> Result<Hints> {
    Ok(RESOURCES.iter().map(|(name, _)| (name, "true")).collect())
}
