//! Every MCA parameter. An entry here is all that a new one needs: its comment is its help, in
//! `ompi_info` and in `docs/parameters.md`.

use std::num::NonZeroU32;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use k2mpi_core::coll::Family::*;
use k2mpi_k2h::dsp::{Memory, Signal};
use k2mpi_linux::tcp::InterfacePattern;
use k2mpi_linux_k2h::ArenaSource;

use crate::collectives::Forced;
use crate::components::{Coll, Components, Plm, Ras, Rmaps, Transports};
use crate::costs::Cost;
use crate::value::{PmiVersion, Value};
use crate::{Declaration, Error, Settings};

macro_rules! parameters {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:literal;)+) => {
        /// The value of every parameter.
        #[derive(Clone, Debug)]
        pub struct Params {
            $($(#[doc = $help])+ pub $name: $type,)+
        }

        impl Params {
            pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
                Ok(Self { $($name: settings.value(stringify!($name), $default)?,)+ })
            }
        }

        /// The declaration of every parameter.
        pub const TABLE: &[Declaration] = &[$(Declaration {
            name: stringify!($name),
            kind: <$type>::KIND,
            default: $default,
            help: concat!($($help),+).trim_ascii(),
        },)+];
    };
}

parameters! {
    /// The transports that a job may use, from self, sm, hlink, srio and tcp. A leading ^ rules the
    /// listed ones out instead. Empty allows all. Each pair of ranks takes the fastest that joins it.
    btl: Transports = "";
    /// Above 0, each rank prints the transport that it uses for each peer, and why.
    btl_base_verbose: u32 = "0";
    /// The shortest message that DMA moves from buffer to buffer, when both are from MPI_Alloc_mem
    /// and it is not sent eagerly. Empty takes it from the costs, which by default give 6k.
    btl_fabric_direct_threshold: Option<usize> = "";
    /// The longest message that hlink and srio send before its receive is known to be posted.
    btl_fabric_eager_limit: usize = "16k";
    /// The longest piece of a message on hlink and srio, from 256 to 60k.
    btl_fabric_fragment_size: usize = "32k";
    /// The most SRIO peers that each get a full ring. With more, each gets a small one and borrows
    /// from the pool.
    btl_fabric_full_rings: u32 = "32";
    /// How long a peer may be cut off before the calls that need it fail.
    btl_fabric_patience: Duration = "4";
    /// The full rings, in each direction, that peers with a small one can borrow.
    btl_fabric_pool_rings: u16 = "8";
    /// The size of a full ring: a power of two from 2k to 2m. It is halved until a rank's rings fit.
    btl_fabric_ring_size: usize = "128k";
    /// Whether a long message is spread over every way to its peer, or takes only the widest.
    btl_fabric_stripe: bool = "1";
    /// The shortest fragment that EDMA carries over Hyperlink. The CPU copies shorter ones.
    btl_hlink_dma_threshold: usize = "4k";
    /// Whether a write to a sleeping rank over Hyperlink interrupts its node. Otherwise the rank polls.
    btl_hlink_interrupts: bool = "1";
    /// The most EDMA transfers that a rank has in flight. With 0 the CPU copies everything.
    btl_hlink_pipeline_depth: u16 = "8";
    /// The folder whose file system backs a node's shared memory. Empty for plain memory.
    btl_sm_backing_directory: Option<PathBuf> = "";
    /// The shortest message that the kernel copies straight between the ranks of a node, where it
    /// lets them attach to each other. 0 for none. Empty for 1m on Intel's processors, or else 0.
    btl_sm_direct_threshold: Option<usize> = "";
    /// Whether a write to a sleeping SRIO neighbour rings a doorbell on its node. Otherwise the rank polls.
    btl_srio_doorbells: bool = "1";
    /// Whether ranks on boards send over SRIO through /dev/rio_mport, and not by driving an LSU.
    /// That is slower, but needs no access to the SRIO registers.
    btl_srio_mport: bool = "0";
    /// The only interfaces that tcp uses, by name (eth0) or subnet (10.1.0.0/16).
    btl_tcp_if_include: Vec<InterfacePattern> = "";
    /// Interfaces that tcp leaves alone, by name or subnet.
    btl_tcp_if_exclude: Vec<InterfacePattern> = "";
    /// The lowest port that tcp listens on, for firewalls. With 0 the kernel chooses.
    btl_tcp_port_min_v4: u16 = "0";
    /// How many ports, from btl_tcp_port_min_v4 upwards, tcp may try.
    btl_tcp_port_range_v4: u16 = "1024";
    /// How long tcp waits for an address to accept a connection before it tries the next.
    btl_tcp_connect_timeout: Duration = "10";

    /// The components that serve collectives, from sm, hierarch and tuned, listed as for btl. The
    /// flat algorithms of tuned always serve what the others do not.
    coll: Components<Coll> = "";
    /// The algorithm for MPI_Allgather(v): ring, recursive_doubling, bruck or multi_tree. For this
    /// and those below, empty leaves the choice to k2mpi, as does a call that the named algorithm
    /// cannot serve.
    coll_allgather_algorithm: Option<Forced<{ Allgather as usize }>> = "";
    /// The algorithm for MPI_Allreduce: recursive_doubling, tree, recursive_halving, ring,
    /// latency_tree or multi_tree.
    coll_allreduce_algorithm: Option<Forced<{ Allreduce as usize }>> = "";
    /// The algorithm for MPI_Alltoall(v, w): linear, bruck or pairwise.
    coll_alltoall_algorithm: Option<Forced<{ Alltoall as usize }>> = "";
    /// The algorithm for MPI_Barrier: bruck or tree.
    coll_barrier_algorithm: Option<Forced<{ Barrier as usize }>> = "";
    /// Above 0, rank 0 of each communicator says which algorithm runs each distinct call, and why.
    coll_base_verbose: u32 = "0";
    /// The algorithm for MPI_Bcast: linear, tree, scatter_allgather, pipeline, latency_tree or
    /// multi_tree.
    coll_bcast_algorithm: Option<Forced<{ Bcast as usize }>> = "";
    /// The algorithm for MPI_Gather: linear or tree.
    coll_gather_algorithm: Option<Forced<{ Gather as usize }>> = "";
    /// The priority of the collectives that nest by node and module. They are used if it is above
    /// coll_tuned_priority.
    coll_hierarch_priority: u32 = "40";
    /// The algorithm for MPI_Reduce: tree, recursive_halving, latency_tree or multi_tree.
    coll_reduce_algorithm: Option<Forced<{ Reduce as usize }>> = "";
    /// The algorithm for MPI_Reduce_scatter(_block): ring, tree or multi_tree.
    coll_reduce_scatter_algorithm: Option<Forced<{ ReduceScatter as usize }>> = "";
    /// The algorithm for MPI_Scan and MPI_Exscan: linear or recursive_doubling.
    coll_scan_algorithm: Option<Forced<{ Scan as usize }>> = "";
    /// The algorithm for MPI_Scatter: linear or tree.
    coll_scatter_algorithm: Option<Forced<{ Scatter as usize }>> = "";
    /// The most communicators of a rank whose collectives have shared memory, at 136k a rank each.
    /// Further ones send messages.
    coll_sm_communicators: u32 = "32";
    /// The priority of the collectives that work in a node's shared memory. They are used if it is
    /// above coll_tuned_priority.
    coll_sm_priority: u32 = "50";
    /// The priority of the flat algorithms, which serve whatever no other component does.
    coll_tuned_priority: u32 = "30";
    /// Whether Open MPI's coll_tuned_bcast_algorithm and its kin set coll_bcast_algorithm and its
    /// kin. They take Open MPI's numbers and names.
    coll_tuned_use_dynamic_rules: bool = "1";

    /// How long MPI_Comm_connect waits to be accepted, unless its info key timeout says otherwise.
    dpm_connect_timeout: Duration = "180";
    /// The folder of published names, on the host of mpirun. Jobs that share it find each other.
    dpm_name_directory: PathBuf = "~/.k2mpi/names";
    /// Whether a job can meet and spawn jobs on other machines, and so listens on the network when it
    /// does. Empty for yes if it was given any host but this one.
    dpm_network: Option<bool> = "";

    /// How many gateways each pair of ranks with no transport in common is to have to choose from, if
    /// the topology has nodes that reach both. 0 turns gateways off.
    gateway_count: u32 = "1";
    /// The nodes that each run a gateway. Empty to choose them by the topology, where tcp is ruled out.
    gateway_nodes: Vec<String> = "";

    /// Where the rings between a rank and its DSPs are: ddr or msmc.
    dsp_channel_memory: Memory = "ddr";
    /// The DSP cores that the ranks of a node share out.
    dsp_cores: Range<u8> = "0-7";
    /// The program for the DSPs, from `k2mpi cc --dsp`. mpirun's --dsp-image sets it.
    dsp_image: Option<PathBuf> = "";
    /// The CMEM block whose heap is MSMC SRAM, on boards that run Linux.
    dsp_msmc_block: u8 = "1";
    /// How a DSP learns that it has work: poll (shared memory), ipc (its interrupt's flags) or queue
    /// (a Navigator hardware queue).
    dsp_signal: Signal = "ipc";
    /// How long a kernel may go without returning, passing a message or calling k2dsp_alive before
    /// it counts as hung. 0 waits for ever.
    dsp_timeout: Duration = "0";
    /// The EDMA channel controller, 0 to 4. Like every k2h parameter, it is read by the first
    /// process to use a board, and holds for all until the last has gone.
    k2h_edma_controller: u8 = "0";
    /// Its queue.
    k2h_edma_queue: u8 = "0";
    /// Its channels that ranks may lease.
    k2h_edma_channels: Range<u8> = "0-63";
    /// Its PaRAM sets that go with them, at least three for each.
    k2h_edma_sets: Range<u16> = "0-511";
    /// Whether to take the machine for a K2H although its device tree does not say that it is one.
    /// Root may then map the K2H's addresses through /dev/mem, which would crash any other SoC.
    k2h_force: bool = "0";
    /// The rate of a Hyperlink lane where there is no topology file to give it.
    k2h_hyperlink_megabaud: u16 = "6250";
    /// The SerDes table with which to start Hyperlink. Empty to use only links that are already up.
    k2h_hyperlink_serdes: Option<PathBuf> = "";
    /// Whether mpirun also logs in to the boards that only forward or relay for the job, to set
    /// them up and route round failures. Empty to do so except under Slurm.
    k2h_launch_helpers: Option<bool> = "";
    /// How long a link may take to come up before a job starts without it.
    k2h_link_timeout: Duration = "2";
    /// The SRIO load/store units that ranks may lease. TI's kernel driver has unit 0.
    k2h_lsus: Range<u8> = "2-7";
    /// Where the 64 MiB arena of DMA memory comes from: u-dma-buf, reserved or cmem, each perhaps with :NAME
    /// (for cmem, :BLOCK or :cma). Empty for the first of those that the board has.
    k2h_memory: Option<ArenaSource> = "";
    /// The unit for maintenance packets.
    k2h_owner_lsu: u8 = "1";
    /// The most DMA memory that a node takes as its pool, beyond its 64 MiB arena. 0 for no pool.
    k2h_pool_limit: usize = "2g";
    /// The folder under which the board's dev, sys, proc, run and etc are.
    k2h_root: PathBuf = "/";
    /// A kept virtual cluster (--sim-state), whose node of each host's name stands in for that
    /// host's SoC. It is for rehearsing the service and jobs on boards.
    k2h_sim_state: Option<PathBuf> = "";
    /// The SerDes table with which to start SRIO. Empty to use it only if it is already running.
    k2h_srio_serdes: Option<PathBuf> = "";

    /// The parameter files, with colons or commas between; an earlier one wins. Empty for
    /// ~/.openmpi/mca-params.conf and then the installation's etc/openmpi-mca-params.conf.
    mca_base_param_files: String = "";
    /// More parameter files, which win over those. mpirun's -am sets it.
    mca_base_param_file_prefix: String = "";
    /// The folders in which to look for those, before the working folder.
    mca_base_param_file_path: String = "";

    /// Figures that replace those in the table of costs, as name=value. They win over mpi_costs_file.
    mpi_costs: Vec<Cost> = "";
    /// A file of such figures, as k2mpi bench --costs writes.
    mpi_costs_file: Option<PathBuf> = "";
    /// The most that one rank takes of its node's pool of DMA memory.
    mpi_dma_pool_limit: usize = "2g";
    /// How long a waiting rank polls before it sleeps. Empty for 1ms, or 50us when ranks outnumber
    /// cores.
    mpi_spin_time: Option<Duration> = "";
    /// Whether to refuse the erroneous calls that Open MPI lets pass, such as a gather whose send
    /// buffer is the root's own block. With 0 they do what they plainly mean.
    mpi_strict: bool = "0";
    /// Whether a waiting rank yields its core between polls. Empty to do so when ranks outnumber
    /// cores.
    mpi_yield_when_idle: Option<bool> = "";

    /// The number of the rank's module. Empty for the one that mpirun finds in the topology, or else 0.
    msa_module_id: Option<u32> = "";

    /// How long ranks have between the signal that ends a job and SIGKILL.
    odls_base_sigkill_timeout: Duration = "1";

    /// How long a rank may stay outside MPI before a thread moves its messages and serves its windows.
    /// With 0 there is no such thread, and they wait for its next call.
    osc_deputy_period: Duration = "5ms";

    /// The folder, on each node, under which persistent windows are kept. Empty for /tmp, with
    /// /dev/shm searched too.
    osc_persistent_directory: Option<PathBuf> = "";

    /// How mpirun reaches other hosts: rsh or slurm, listed as for btl. If both are allowed, slurm
    /// inside an allocation, unless plm_rsh_agent is set.
    plm: Components<Plm> = "";
    /// The remote shell, with any arguments. Of several with colons between, the first that is
    /// installed. Empty for ssh : dbclient : rsh.
    plm_rsh_agent: Option<String> = "";
    /// More arguments for the remote shell.
    plm_rsh_args: String = "";
    /// Log in to every host from mpirun's own, for sites where nodes cannot log in to each other.
    plm_rsh_no_tree_spawn: bool = "0";
    /// How long a host has to answer a login. 0 waits for ever.
    plm_base_login_timeout: Duration = "20";
    /// How long a host may stay silent during a job before it counts as dead. Its agent speaks every
    /// second, whatever the ranks do. 0 waits for ever.
    plm_base_silence_timeout: Duration = "30";

    /// The bytes of unexpected messages that a rank holds for all its peers together. A sender that
    /// has used its share waits for receives to be posted.
    pml_unexpected_limit: usize = "32m";

    /// The protocol to ask of srun or MPICH's mpiexec: 1 or 2. A launcher that lacks 2 gets 1.
    pmi_version: PmiVersion = "2";

    /// Have the progress thread run alongside the program with no delay, and advance everything: users'
    /// reductions and files too. Every MPI call then pays for locks.
    progress_thread: bool = "0";

    /// With ^slurm, mpirun ignores the Slurm allocation that it runs in.
    ras: Components<Ras> = "";

    /// With seq, each line of the hostfile places one rank.
    rmaps: Components<Rmaps> = "";

    /// How many hosts mpirun, and each agent below it, logs in to.
    routed_radix: NonZeroU32 = "32";

    /// How many times as long an A15 takes for the program's own computing as this machine does. With
    /// 0, that computing counts as nothing in modelled time.
    sim_compute_scale: f64 = "0";
    /// Whether SRIO doorbells cross forwarders on virtual SoCs, so that hundreds of ranks can sleep and
    /// share a few cores. With 0, ranks wake as on boards.
    sim_wake_ranks: bool = "1";

    /// Whether the reorder argument of MPI_Cart_create and its kin may move ranks, to put neighbours
    /// close together.
    topo_reorder: bool = "0";

    /// The wiring of the boards. Empty for /etc/cluster/srio_topology.json, if that exists.
    topology_file: Option<PathBuf> = "";
}

/// The parameters in which a job's programs may differ. For any other, ranks must agree, or `mpirun`
/// and the agents act on one value.
pub(crate) const PER_PROGRAM: &[&str] = &[
    "btl",
    "btl_base_verbose",
    "btl_tcp_connect_timeout",
    "btl_tcp_if_exclude",
    "btl_tcp_if_include",
    "btl_tcp_port_min_v4",
    "btl_tcp_port_range_v4",
    "coll_base_verbose",
    "dpm_connect_timeout",
    "dsp_timeout",
    "mpi_spin_time",
    "mpi_yield_when_idle",
    "msa_module_id",
    "osc_deputy_period",
    "progress_thread",
];

/// Older names, and the parameters that they stand for.
pub const SYNONYMS: &[(&str, &str)] = &[
    ("mca_param_files", "mca_base_param_files"),
    ("opal_paffinity_alone", "mpi_paffinity_alone"),
    ("orte_display_devel_alloc", "orte_display_alloc"),
    ("orte_process_binding", "hwloc_base_binding_policy"),
    ("orte_rankfile", "rmaps_rank_file_path"),
    ("orte_report_bindings", "hwloc_base_report_bindings"),
    ("orte_rsh_agent", "plm_rsh_agent"),
    ("pls_rsh_agent", "plm_rsh_agent"),
    ("ras_base_display_alloc", "orte_display_alloc"),
    ("rmaps_base_cpus_per_rank", "rmaps_base_cpus_per_proc"),
    ("rmaps_base_display_diffable_map", "rmaps_base_display_map"),
    ("rmaps_base_display_topo_with_map", "rmaps_base_display_devel_map"),
    ("rmaps_base_n_pernode", "rmaps_ppr_n_pernode"),
    ("rmaps_base_n_persocket", "rmaps_ppr_n_persocket"),
    ("rmaps_base_pernode", "rmaps_ppr_pernode"),
    ("rmaps_base_schedule_policy", "rmaps_base_mapping_policy"),
    ("rmaps_base_slot_list", "hwloc_base_slot_list"),
];
