//! What a job adds to the guests' root folder: the site's files, and the script that runs `mpirun`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use k2mpi_k2h::SerdesTable;
use k2mpi_launch::mpirun::CommandLine;
use k2mpi_launch::shell;
use k2mpi_params::{Origin, Settings};
use k2mpi_topology::Topology;

use super::shares::Shares;
use super::{Board, run_tool};

/// These replace the values in parameter files, which describe the site's real boards. The model's
/// SerDes need no vendor's table, and a guest's time is the host's, however slow that is.
const PARAMETERS: [(&str, &str); 11] = [
    ("k2h_hyperlink_serdes", "/etc/cluster/serdes"),
    ("k2h_link_timeout", "60"),
    ("k2h_memory", "reserved"),
    ("k2h_root", "/"),
    ("k2h_srio_serdes", "/etc/cluster/serdes"),
    ("plm", "rsh"),
    ("plm_base_login_timeout", "0"),
    ("plm_base_silence_timeout", "0"),
    ("plm_rsh_agent", "rsh"),
    ("plm_rsh_args", ""),
    ("topology_file", "/etc/cluster/srio_topology.json"),
];

/// The hosts of a job that names none.
const HOSTFILE: &str = "/etc/cluster/hostfile";

/// All that the files depend on.
pub struct Root<'a> {
    pub line: &'a CommandLine,
    pub settings: &'a Settings,
    pub topology: &'a Topology,
    /// The first runs `mpirun`.
    pub boards: &'a [Board],
    pub shares: &'a Shares,
}

impl Root<'_> {
    /// Writes the files in the empty `folder`, and returns them as an initramfs.
    pub fn archive(&self, folder: &Path) -> Result<Vec<u8>> {
        let lasting = self.boards.iter().filter(|board| !board.is_to_fail);
        let hostfile = lasting.map(|it| format!("{}\n", self.topology.node(it.node).hostname));
        let files: [(_, OsString); _] = [
            ("init", include_str!("guest/init").into()),
            ("bin/rsh", include_str!("guest/rsh").into()),
            ("bin/rshd", include_str!("guest/rshd").into()),
            ("etc/cluster/serdes", SerdesTable::HEADER.into()),
            ("etc/cluster/srio_topology.json", self.topology.to_json().into()),
            (&HOSTFILE[1..], String::from_iter(hostfile).into()),
            ("etc/home/.openmpi/mca-params.conf", self.parameters().into()),
            ("etc/hosts", self.hosts().into()),
            ("etc/job-setup", self.setup()),
            ("etc/job", self.job()),
            ("etc/passwd", "root:x:0:0::/etc/home:/bin/sh\n".into()),
        ];
        for (name, text) in files {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().expect("it is in the folder"))?;
            fs::write(&path, text.as_bytes())?;
            fs::set_permissions(path, PermissionsExt::from_mode(0o755))?;
        }
        run_tool(folder, "find . | cpio --quiet -o -H newc -R 0:0", "cpio")
    }

    fn hosts(&self) -> String {
        self.boards.iter().fold("127.0.0.1 localhost\n".into(), |mut text, board| {
            let node = self.topology.node(board.node);
            _ = writeln!(text, "{} {} {}", board.address(), node.hostname, node.name);
            text
        })
    }

    /// The guests cannot read this machine's parameter files, so they get their values.
    fn parameters(&self) -> String {
        let from_files = self.settings.iter().filter(|it| matches!(it.1.origin, Origin::File(_)));
        let values = from_files.map(|(name, setting)| (name, &*setting.text)).chain(PARAMETERS);
        let lines =
            BTreeMap::from_iter(values).into_iter().map(|(name, it)| format!("{name} = {it}\n"));
        lines.collect()
    }

    /// What `init` reads on every guest.
    fn setup(&self) -> OsString {
        let peers = self.boards[1..].iter().filter(|it| !it.is_to_fail).map(Board::address);
        let mut path = OsString::from(self.shares.tree.join("bin"));
        path.push(":/bin");
        let mut lines = vec![
            export("PATH".as_ref(), &path),
            format!("first={}", self.boards[0].address()).into(),
            format!("peers='{}'", Vec::from_iter(peers).join(" ")).into(),
        ];
        for (index, share) in self.shares.folders.iter().enumerate() {
            // What one guest writes, the others must see at once.
            let access = if share.is_writable { "cache=none" } else { "ro,cache=loose" };
            let mount = format!("mount -t 9p -o trans=virtio,msize=262144,{access} share{index}");
            for command in ["mkdir -p", &mount] {
                lines.push(shell::join(command.split(' ').map(Path::new).chain([&*share.path])));
            }
        }
        lines.join(OsStr::new("\n"))
    }

    /// The user's command, less the options that are this machine's business.
    fn job(&self) -> OsString {
        let CommandLine { job, programs, typed } = self.line;
        let exports = job.shared_exports.iter().chain(programs.iter().flat_map(|it| &it.export));
        let is_wanted = |name: &OsStr| {
            name.as_bytes().starts_with(b"OMPI_")
                || name == "MPIEXEC_TIMEOUT"
                || exports.clone().any(|it| it == name)
        };
        let variables = env::vars_os().filter(|(name, _)| is_wanted(name));
        let names_hosts = programs.iter().any(|it| !it.host.is_empty() || it.hostfile.is_some());

        let mut words = Vec::from_iter(["exec", "/bin/env"].map(OsString::from));
        words.extend(variables.map(|(name, value)| [name, value].join(OsStr::new("="))));
        words.push(self.shares.tree.join("bin/k2mpi").into());
        let hostfile = if names_hosts { "none" } else { HOSTFILE };
        words.extend(["run", "--default-hostfile", hostfile].map(OsString::from));
        for (index, (program, options)) in programs.iter().zip(typed).enumerate() {
            words.extend((index > 0).then(|| ":".into()));
            let kept = options.iter().filter(|option| !is_for_this_machine(&option.name));
            words.extend(kept.flat_map(|option| option.words.clone()));
            words.extend(["--".into(), self.shares.name_of(program)]);
            words.extend(program.words[1..].iter().cloned());
        }
        let enter = shell::join([Path::new("cd"), &self.shares.here]);
        [enter, shell::join(words)].join(OsStr::new(" && "))
    }
}

fn is_for_this_machine(option: &str) -> bool {
    ["sim", "qemu"].iter().any(|it| option.starts_with(it)) || option == "prefix"
}

fn export(name: &OsStr, value: &OsStr) -> OsString {
    shell::join(["export".into(), [name, value].join(OsStr::new("="))])
}
