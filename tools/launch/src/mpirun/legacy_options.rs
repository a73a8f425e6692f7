//! Open MPI's options that k2mpi has no use for, and those that it cannot honour.

use clap::Args;

/// Options that ask for what k2mpi always does, or that tune what it does not have.
#[derive(Args)]
pub struct Accepted {
    #[arg(long, short = 'q', hide = true)]
    #[arg(aliases = [
        "allow-run-as-root", "d", "debug-daemons", "debug-daemons-file", "debug-devel",
        "disable-recovery", "do-not-resolve", "enable-recovery", "hetero", "hetero-apps",
        "hetero-nodes", "leave-session-attached", "noprefix", "novm", "use-regexp",
        "wait-for-server",
    ])]
    quiet: bool,
    #[arg(long, hide = true, value_name = "VALUE")]
    #[arg(aliases = ["max-restarts", "server-wait-time"])]
    ompi_server: Option<String>,
    #[arg(long, hide = true, alias = "cf", value_name = "FILE")]
    cartofile: Option<String>,
}

impl Accepted {
    /// A warning if an option is given from which the user may expect an effect.
    pub fn warning(&self) -> Option<String> {
        let advice = "give each host sockets=N cores=N in a hostfile, and bind with --bind-to";
        Some(format!("ignoring the cartography file {}; {advice}", self.cartofile.as_ref()?))
    }
}

/// Options that cannot be honoured, with spaces between, and what to do instead.
const REFUSED: [(&str, &str); 7] = [
    (
        "debug debugger tv",
        "k2mpi has no MPIR interface for parallel debuggers; run each rank under its own, as in \
         `mpirun -xterm -1 gdb ./app`",
    ),
    ("output-proctable", "use --display-map for the host of each rank"),
    ("report-events", "use --verbose, or --profile-timeline FILE"),
    ("staged", "all ranks start together; use --oversubscribe"),
    (
        "crdebug sstore-load",
        "k2mpi has no checkpoints; a program can keep its data in a persistent window",
    ),
    ("num-boards num-sockets num-cores", "give each host sockets=N cores=N in a hostfile"),
    ("stride", "use --cpus-per-proc N, or a rankfile"),
];

/// What to do instead of giving the option `name`, if k2mpi cannot honour it.
pub fn advice(name: &str) -> Option<&'static str> {
    let found = REFUSED.iter().find(|(names, _)| names.split(' ').any(|it| it == name));
    found.map(|&(_, advice)| advice)
}
