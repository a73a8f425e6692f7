//! The checks of a real board's devices, permissions and memory.

use k2mpi_fabric::InterruptLine;
use k2mpi_k2h::Tables;
use k2mpi_linux_k2h::{self as hardware, ArenaLocation, Driver, Interrupt, MmioBlock, System};
use k2mpi_params::Params;
use nix::unistd::{AccessFlags, access};

use super::facts;
use super::finding::Finding;
use super::probe::Probe;
use k2mpi_launch::site;

/// Checks that the user can open the devices. No register is accessed.
pub fn check_devices(system: &System, params: &Params, has_service: bool) -> Probe {
    let mut findings = devices(system, has_service);
    let compiled = site::compiled_topology(params);
    findings.extend(compiled.map(|problem| Finding::warn(problem, site::DISCOVER)));
    Probe { findings, facts: facts::of_machine(system), fabric: None }
}

fn devices(system: &System, has_service: bool) -> Vec<Finding> {
    if !system.is_k2h() {
        return vec![Finding::fail(
            "this machine is not a K2H",
            "run this on a board, or give --sim",
        )];
    }
    let check = |block| {
        let region = system.find(block)?;
        let is_for_ranks = MmioBlock::of_client().any(|it| it == block);
        let is_for_root = region.driver == Driver::DevMem;
        // If the service runs, it maps the Owner's blocks, so the user needs only the ranks'
        // blocks.
        if !has_service || is_for_ranks && !is_for_root {
            access(&region.file, AccessFlags::R_OK | AccessFlags::W_OK).map_err(|errno| {
                hardware::Error::File {
                    action: "open",
                    path: region.file.clone(),
                    cause: errno.into(),
                }
            })?;
        }
        Ok(match is_for_root && is_for_ranks {
            true => Finding::warn(
                format_args!("{block}: {region}, so only root's ranks can use it"),
                hardware::Error::NoDevice(block).remedy(),
            ),
            false => Finding::ok(format_args!("{block}: {region}")),
        })
    };
    let explain = |error: hardware::Error| Finding::fail(&error, error.remedy());
    MmioBlock::of_owner().map(|block| check(block).unwrap_or_else(explain)).collect()
}

/// Reports whether the kernel offers the interrupt of each link that is running.
pub fn interrupts(system: &System, tables: &Tables) -> Vec<Finding> {
    let ports = (0..).zip(&tables.hyperlink).filter(|(_, tables)| tables.is_some());
    let lines = ports.map(|(port, _)| InterruptLine::Hyperlink(port));
    let check = |line| match Interrupt::open(system, line) {
        Ok(Some(_)) => Finding::ok(format_args!("the kernel offers the interrupt of {line}")),
        Ok(None) => Finding::warn(
            format_args!("the kernel offers no interrupt for {line}, so waiting ranks poll"),
            "give the peripheral's UIO node its interrupt, as k2mpi's device-tree includes do",
        ),
        Err(error) => Finding::warn(format_args!("{error}, so waiting ranks poll"), error.remedy()),
    };
    lines.chain(tables.srio.iter().map(|_| InterruptLine::Doorbells)).map(check).collect()
}

/// Reports where the DMA memory comes from.
pub fn memory(arena: &ArenaLocation) -> Finding {
    match arena.displaces_opencl() {
        true => Finding::warn(
            format_args!("DMA memory: {arena}, so OpenCL and OpenMP cannot start beside k2mpi"),
            "include k2mpi-ti.dtsi in the device tree, or boot with cma=96M",
        ),
        false => Finding::ok(format_args!("DMA memory: {arena}")),
    }
}

/// Reports how much more there is for programs' buffers. A node needs none, so this never warns.
pub fn pool(arena: &ArenaLocation) -> Finding {
    let remedy = arena.how_to_grow_pool();
    match arena.pool() {
        Ok(pool) => Finding::ok(format_args!("pool of DMA memory: {pool}. For more, {remedy}")),
        Err(why) => Finding::ok(format_args!(
            "no pool of DMA memory, since {why}. So a rank has under 7 MiB for buffers that are \
             sent with no copy. For more, {remedy}"
        )),
    }
}
