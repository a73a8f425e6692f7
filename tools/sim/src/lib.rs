//! Virtual clusters for `mpirun` and the `k2mpi` tools: `--sim`, `--sim-state` and `--qemu`.
//!
//! A virtual cluster is the register-level model (`k2mpi-model`), wired as a topology says. The
//! model lives in shared memory, which every process of a job maps. A cluster lasts for one
//! command, or is *kept* in the folder that `--sim-state` names so that several commands share it.
//!
//! | File | Job |
//! |---|---|
//! | `lib.rs`, `cut.rs`, `failure.rs` | [`Options`], which make or open a [`Simulation`], cut its links and fail its devices |
//! | `job.rs`, `scratch.rs` | [`JobOptions`], which plug a cluster into `mpirun`. Agents and ranks then run as on boards |
//! | `sim_driver.rs` | The thread that advances the model during a job |
//! | `time/` | Modelled time: replays the ranks' traces over the plan's routes |
//! | `dsp/` | A host process for each virtual DSP core |
//! | `qemu/` | `mpirun --qemu`: firmware or Linux, in one QEMU for each node |
//! | `boards.rs` | [`Boards`], by which a tool reaches all the nodes from one process |
//! | `reboot.rs` | `k2mpi reboot` |

mod boards;
mod cut;
pub mod dsp;
mod endpoints;
mod failure;
mod job;
mod qemu;
pub mod reboot;
mod scratch;
mod sim_driver;
mod time;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use k2mpi_k2h::{Board, SerdesTable};
use k2mpi_kernel::State;
use k2mpi_linux_k2h::System;
use k2mpi_model::{Behaviour, Cluster, Config, Generation, Kernel, Soc};
use k2mpi_node::{ClusterDir, LockFile, MODEL, TOPOLOGY};
use k2mpi_params::Params;
use k2mpi_topology::{Device, LinkKind, NodeId, Topology};

use self::cut::{Cut, Mend};
use self::failure::Failure;
pub use self::job::JobOptions;
pub use self::qemu::linux::fetch_kernel;
pub use boards::Boards;

/// The options of every command that can work on virtual SoCs.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Virtual SoCs")]
#[group(skip)]
#[command(group(ArgGroup::new("virtual").args(["sim", "sim_state"]).multiple(true)))]
pub struct Options {
    /// Use virtual SoCs, wired as in a topology file or a built-in topology
    #[arg(long, value_name = "FILE")]
    sim: Option<PathBuf>,
    /// Keep the virtual cluster in DIR, for several commands to share; the first needs --sim too
    #[arg(long, value_name = "DIR")]
    sim_state: Option<PathBuf>,
    /// Whose U-Boot, kernel and drivers the virtual nodes have: m800, sdk (the default) or mainline
    #[arg(long, value_name = "BOARD", requires = "virtual")]
    sim_board: Option<Generation>,
    /// Make the kept cluster's nodes as boards are shipped, with nothing set up for k2mpi
    #[arg(long, requires_all = ["sim", "sim_state"])]
    sim_stock: bool,
    /// Seed the model's delays and reordering
    #[arg(long, value_name = "N", requires = "virtual")]
    sim_seed: Option<u64>,
    /// Cut the srio or hyperlink link between A and B, now or once it has carried BYTES, for good
    /// or for TIME
    #[arg(long, value_name = "KIND,A[:PORT],B[:PORT][,BYTES[,TIME]]", requires = "virtual")]
    sim_cut: Vec<Cut>,
    /// Have a node or switch that runs no rank be dead from the start, or die after SECONDS
    #[arg(long, value_name = "NODE[,SECONDS]", requires = "virtual")]
    sim_fail: Vec<Failure>,
    /// Take the other side of a hardware behaviour that no source confirms
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "virtual")]
    sim_behaviour: Vec<Behaviour>,
    /// Mend a link that an earlier command cut, or a node or switch that it failed
    #[arg(long, value_name = "KIND,A[:PORT],B[:PORT]|NODE", requires = "sim_state")]
    sim_mend: Vec<Mend>,
    /// Whether the nodes run in QEMU, where no stand-in for a kernel sets anything up.
    #[arg(skip)]
    is_qemu: bool,
    /// Where such nodes have their arena, if not where firmware does.
    #[arg(skip)]
    arena_base: Option<u32>,
}

/// An open virtual cluster.
#[derive(Clone)]
pub struct Simulation {
    /// Its wiring.
    pub topology: Topology,
    /// The model of its hardware.
    pub cluster: Cluster,
    board: Board,
    lock_files: Vec<LockFile>,
    /// A kept cluster's topology file, used as a lock. A tool that provisions nodes holds it
    /// exclusively, and a starting job shares it. Such a tool does not record the nodes'
    /// configuration in their lock files, so a job's agents must not attach meanwhile.
    start_up_lock: Option<Arc<File>>,
}

impl Options {
    /// Whether the cluster outlasts the command.
    pub fn is_kept(&self) -> bool {
        self.sim_state.is_some()
    }

    /// The state in which a new cluster's kernels leave the SRIO peripheral.
    fn kernel(&self, topology: &Topology) -> Kernel {
        let rates = topology.rates();
        if self.is_qemu || self.sim_stock {
            Kernel::None
        } else {
            Kernel::Configured { lanes: rates.srio_lanes, megabaud: rates.srio_megabaud }
        }
    }

    /// The cluster that the options describe, with its links cut and its devices failing; `None` if
    /// they ask for none.
    pub fn simulation(&self, params: &Params) -> Result<Option<Simulation>> {
        let simulation = self.simulation_for_job(params)?;
        if let Some(Simulation { topology, cluster, .. }) = &simulation {
            self.sim_fail.iter().try_for_each(|failure| failure.apply(cluster, topology))?;
        }
        Ok(simulation)
    }

    /// The same, but it is left to the job to apply `--sim-fail`, once it has placed its ranks.
    fn simulation_for_job(&self, params: &Params) -> Result<Option<Simulation>> {
        let topology = self.sim.as_ref().map(Topology::load).transpose()?;
        let mut config = Config {
            generation: self.sim_board.unwrap_or_default(),
            behaviours: self.sim_behaviour.iter().copied().collect(),
            ..Config::shared(0)
        };
        config.arena_base = match self.is_qemu {
            true => self.arena_base.unwrap_or(config.arena_base),
            false => k2mpi_kernel::arena_base(config.generation),
        };
        let simulation = match (topology, &self.sim_state) {
            (None, None) => return Ok(None),
            (Some(topology), None) => {
                let kernel = self.kernel(&topology);
                Simulation::new(topology, config, kernel, params)?
            }
            (topology, Some(folder)) => {
                Simulation::kept(folder, topology, config, self, board(params)?)
                    .with_context(|| format!("--sim-state {}", folder.display()))?
            }
        };
        let Simulation { topology, cluster, .. } = &simulation;
        if let Some(board) = self.sim_board.filter(|&board| board != cluster.generation()) {
            bail!("--sim-board {board}: the kept cluster is of {} boards", cluster.generation());
        }
        if let Some(other) =
            self.sim_behaviour.iter().find(|&&it| !cluster.config().behaviours.has(it))
        {
            bail!("--sim-behaviour {other}: the kept cluster was made without it");
        }
        if let Some(seed) = self.sim_seed {
            cluster.reseed(seed);
        }
        self.sim_fail.iter().try_for_each(|failure| failure.device(topology).map(drop))?;
        for mend in &self.sim_mend {
            mend.apply(cluster, topology).context("--sim-mend")?;
        }
        for cut in &self.sim_cut {
            cut.apply(cluster, topology).context("--sim-cut")?;
        }
        Ok(Some(simulation))
    }
}

impl Simulation {
    /// A cluster that lasts as long as the command.
    pub fn new(
        topology: Topology,
        config: Config,
        kernel: Kernel,
        params: &Params,
    ) -> Result<Self> {
        let cluster = Cluster::new(&wiring(&topology, kernel), config)?;
        Self::unshared(topology, cluster, board(params)?)
    }

    /// A cluster that no other command can be using, so that its nodes' lock files are private.
    fn unshared(topology: Topology, cluster: Cluster, board: Board) -> Result<Self> {
        let lock_files = vec![LockFile::private()?; topology.nodes().len()];
        Ok(Self { topology, cluster, board, lock_files, start_up_lock: None })
    }

    /// Opens the kept cluster in `folder`, and first creates it from `given` if there is none.
    fn kept(
        folder: &Path,
        given: Option<Topology>,
        config: Config,
        options: &Options,
        board: Board,
    ) -> Result<Self> {
        let is_stock = options.sim_stock;
        let (topology_file, model) = (folder.join(TOPOLOGY), folder.join(MODEL));
        ensure!(
            given.is_some() || model.exists(),
            "it holds no virtual cluster; give --sim to make one"
        );
        fs::create_dir_all(folder)?;
        // Of several commands that start together, one makes the cluster.
        let creation_lock = File::open(folder)?;
        creation_lock.lock()?;
        ensure!(
            !is_stock || !model.exists(),
            "it has a virtual cluster; --sim-stock makes a new one"
        );
        let topology = match given {
            Some(topology) if !model.exists() => {
                let is_ours = fs::read_to_string(&topology_file)
                    .map_or(true, |text| text == topology.to_json());
                ensure!(is_ours, "it has no virtual cluster, and its {TOPOLOGY} is another file");
                fs::write(&topology_file, topology.to_json())?;
                Cluster::create(&model, &wiring(&topology, options.kernel(&topology)), config)?;
                topology
            }
            given => {
                let kept = Topology::load(&topology_file)?;
                match given {
                    Some(given) if given.wiring() != kept.wiring() => {
                        bail!("its virtual cluster is not wired as {}", given.origin())
                    }
                    given => given.unwrap_or(kept),
                }
            }
        };
        let kept = ClusterDir::open(folder)?;
        let cluster = kept.cluster.clone();
        ensure!(
            cluster.report().nodes.len() == topology.nodes().len(),
            "its {TOPOLOGY} has been changed"
        );
        if is_stock {
            // As on a board, only the modes of the nodes' device files are to keep users from the
            // hardware.
            fs::set_permissions(&model, Permissions::from_mode(0o666))?;
            topology.node_ids().try_for_each(|node| kept.kernel(node, State::Stock).map(drop))?;
            return Self::unshared(topology, cluster, board);
        }
        let lock_file = |node| {
            let system = System::of_virtual_node(kept.kernel(node, State::SetUp)?);
            LockFile::open(&system)
        };
        let lock_files = topology.node_ids().map(lock_file).collect::<Result<_>>()?;
        let start_up_lock = Some(File::open(topology_file)?.into());
        Ok(Self { topology, cluster, board, lock_files, start_up_lock })
    }

    /// Waits for the tools that are provisioning nodes, and holds others off while a job starts.
    fn exclude_tools(&self) -> Result<()> {
        Ok(self.start_up_lock.iter().try_for_each(|file| file.lock_shared())?)
    }

    /// Undoes [`Self::exclude_tools`].
    fn admit_tools(&self) {
        // If this fails, the tools merely wait until the job ends.
        let _ = self.start_up_lock.iter().try_for_each(|file| file.unlock());
    }
}

impl Boards for Simulation {
    type Bus = Soc;

    fn bus(&self, node: NodeId) -> Soc {
        self.cluster.soc(node.0.into())
    }

    fn settings(&self) -> Board {
        self.board.clone()
    }

    fn lock_file(&self, node: NodeId) -> LockFile {
        self.lock_files[usize::from(node.0)].clone()
    }

    fn exclude_starting_jobs(&self) -> Result<()> {
        Ok(self.start_up_lock.iter().try_for_each(|file| file.lock())?)
    }

    fn check(&self, nodes: &[NodeId]) -> Result<()> {
        let fault = self.cluster.take_fault_among(nodes.iter().map(|node| node.0.into()));
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }
}

/// The hardware settings in `params`, with the SerDes tables and link timing replaced by the
/// model's.
fn board(params: &Params) -> Result<Board> {
    let params = Params { k2h_hyperlink_serdes: None, k2h_srio_serdes: None, ..params.clone() };
    // The model's links need no settings, train within microseconds, and never flap.
    Ok(Board {
        hyperlink_serdes: Some(SerdesTable::default()),
        srio_serdes: Some(SerdesTable::default()),
        link_timeout: Duration::from_millis(500),
        link_settling: Duration::ZERO,
        ..k2mpi_node::board_settings(&params)?
    })
}

/// Translates a topology into the model's own description of its cables.
fn wiring(topology: &Topology, kernel: Kernel) -> k2mpi_model::Wiring {
    let mut wiring = k2mpi_model::Wiring::default();
    wiring.kernel = kernel;
    let nodes: Vec<_> = topology.nodes().iter().map(|node| wiring.node(&node.name)).collect();
    let endpoints: Vec<_> = topology
        .endpoints()
        .iter()
        .map(|it| wiring.endpoint(&it.name, it.srio_id, it.ports))
        .collect();
    let switches: Vec<_> =
        topology.switches().iter().map(|it| wiring.switch(&it.name, it.ports)).collect();
    for link in topology.links() {
        let [a, b] = link.ends.map(|end| match end.device {
            Device::Node(node) => (nodes[usize::from(node.0)], end.port),
            Device::Endpoint(endpoint) => (endpoints[usize::from(endpoint.0)], end.port),
            Device::Switch(switch) => (switches[usize::from(switch.0)], end.port),
        });
        let kind = match link.kind {
            LinkKind::Srio => k2mpi_model::LinkKind::Srio,
            LinkKind::Hyperlink => k2mpi_model::LinkKind::Hyperlink,
        };
        wiring.link(kind, a, b);
    }
    wiring
}
