//! `k2mpi setup`, on virtual boards as they are shipped. Every command is given a node's root
//! folder, so nothing of this machine is ever in its reach.

mod changes;
mod first_job;

use k2mpi_tests::{Command, Outcome, Running, Sandbox};
use nix::unistd::geteuid;

/// A cartridge of stock boards. Commands run as if on `c1n1`, whose root folder is `$ROOT`.
struct StockBoards {
    sandbox: Sandbox,
}

impl StockBoards {
    fn new(board: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("login", "exec sh -c \"$2\"\n");
        sandbox.write("table", "k2mpi-serdes 1\n");
        // Another user may have no way into the checkout, and so gets a copy of the tree.
        let prepare = format!(
            r#"chmod 755 . && umask 022 && (cp -al "$TREE" tree || cp -af "$TREE/." tree) 2>/dev/null &&
            mkdir -m 777 home &&
            k2mpi provision --sim cartridge --sim-state rack --sim-board {board} --sim-stock --show"#
        );
        sandbox.run(prepare).succeeds();
        Self { sandbox }
    }

    fn command(&self, line: &str) -> Command {
        let at = |name| self.sandbox.path(name);
        (self.sandbox.command(format!("PATH=$PWD/tree/bin:$PATH; umask 022; {line}")))
            .env("ROOT", at("rack/root-c1n1"))
            .env("OMPI_MCA_k2h_root", at("rack/root-c1n1"))
            .env("OMPI_MCA_k2h_sim_state", at("rack"))
            .env("OMPI_MCA_plm_rsh_agent", format!("sh {}", at("login").display()))
    }

    fn as_root(&self, line: &str) -> Outcome {
        self.command(line).run()
    }

    /// Runs `line` with the numbers and groups that `user` has on the node. Unless the tests
    /// themselves run as root, there is only one user to be.
    fn as_user(&self, user: &str, line: &str) -> Outcome {
        let fields = |file: &str| {
            let split = |line: &str| Vec::from_iter(line.split(':').map(str::to_owned));
            Vec::from_iter(self.read(file).lines().map(split))
        };
        let id = fields("etc/passwd").into_iter().find(|it| it[0] == user).unwrap().remove(2);
        let joined =
            fields("etc/group").into_iter().filter(|it| it[3].split(',').any(|it| it == user));
        let groups = String::from_iter(joined.map(|it| format!(",{}", it[2])));
        let drop = match geteuid().is_root() {
            true => format!("setpriv --reuid {id} --regid {id} --groups {id}{groups}"),
            false => String::new(),
        };
        let line = self.command(&format!(r#"exec {drop} bash -c "$LINE""#)).env("LINE", line);
        line.env("HOME", self.sandbox.path("home")).env("TMPDIR", self.sandbox.path("home")).run()
    }

    /// Runs setup on `c1n1` alone.
    fn setup(&self, options: &str) -> Outcome {
        self.as_root(&format!("k2mpi setup --node c1n1 {options}"))
    }

    fn read(&self, file: &str) -> String {
        self.sandbox.read(&format!("rack/root-c1n1/{file}"))
    }

    fn write(&self, file: &str, text: &str) {
        self.sandbox.write(&format!("rack/root-c1n1/{file}"), text);
    }

    fn reboot(&self, options: &str) {
        self.as_root(&format!("k2mpi reboot --sim-state rack {options}")).succeeds().quietly();
    }

    /// Reboots, and waits until so many ports are up.
    fn boot_with_services(&self, ports: usize) -> Running {
        let mut init = self.command("exec k2mpi reboot --sim-state rack --serve 2>&1").spawn();
        init.await_output("is up", ports);
        init
    }

    /// The name, kind, mode, owner and contents of all that is in these folders of every node.
    fn snapshot(&self, folders: &str) -> String {
        let folders = String::from_iter(folders.split(' ').map(|it| format!(" rack/root-*/{it}")));
        let list = format!(
            "(find {folders} -printf '%p %y %m %U:%G %l\n' && find {folders} -type f -exec md5sum {{}} +) | sort"
        );
        self.as_root(&list).succeeds().stdout.clone()
    }
}
