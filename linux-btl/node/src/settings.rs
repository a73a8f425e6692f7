//! From the `k2h_` parameters to the board's settings.

use std::path::Path;

use anyhow::{Context, Result};
use k2mpi_k2h::{Board, Resources, SHARES, SerdesTable};
use k2mpi_linux_k2h::System;

use k2mpi_params::{Params, limits};

/// Lists the devices of this machine or, under `k2h_sim_state`, of the virtual node named `host`.
#[cfg_attr(not(feature = "sim"), expect(unused_variables))]
pub fn open_system(params: &Params, host: &str) -> Result<System> {
    #[cfg(feature = "sim")]
    if let Some(folder) = &params.k2h_sim_state {
        let cluster = crate::ClusterDir::open(folder)
            .with_context(|| format!("k2h_sim_state {}", folder.display()))?;
        let system = System::of_virtual_node(cluster.kernel_of_host(host)?);
        return Ok(system.declared_k2h(params.k2h_force));
    }
    anyhow::ensure!(
        params.k2h_sim_state.is_none(),
        "this program is built for boards, and cannot reach virtual SoCs. For ARM Linux, run it \
         with `mpirun --qemu`; or do without the links, with `--mca btl self,sm,tcp`"
    );
    Ok(System::under(&params.k2h_root).declared_k2h(params.k2h_force))
}

/// Collects and checks the board's settings, and reads its SerDes tables.
pub fn board_settings(params: &Params) -> Result<Board> {
    let board = Board {
        hyperlink_serdes: params.k2h_hyperlink_serdes.as_deref().map(table).transpose()?,
        srio_serdes: params.k2h_srio_serdes.as_deref().map(table).transpose()?,
        edma_controller: params.k2h_edma_controller,
        edma_queue: params.k2h_edma_queue,
        edma_channels: params.k2h_edma_channels.clone(),
        edma_sets: params.k2h_edma_sets.clone(),
        lsus: params.k2h_lsus.clone(),
        owner_lsu: params.k2h_owner_lsu,
        link_timeout: params.k2h_link_timeout,
        ..Board::default()
    };
    Resources::of(0..SHARES, &board).context("the k2h_edma and k2h_lsu parameters do not suit")?;
    Ok(board)
}

fn table(path: &Path) -> Result<SerdesTable> {
    let read =
        || anyhow::Ok(String::from_utf8(limits::read(path, limits::SERDES_BYTES)?)?.parse()?);
    read().with_context(|| format!("cannot use the SerDes table {}", path.display()))
}
