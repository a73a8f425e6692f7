//! The configuration that a board should have, as a list of changes. `node` skips those that are
//! already in place.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k2mpi_params::{NODE_FILE, SITE_FILE, Setting, Settings};
use k2mpi_topology::{NodeId, Topology};

use super::board::{Board, Init, UIO_ID};
use super::change::{Change, Contents};
use super::request::{self, Request};
use super::{accounts, record};
use k2mpi_launch::site::node_of_host;

pub const GROUP: &str = "k2mpi";

/// The group that TI's udev rules give the links and DSPs to, unless they open them to everyone.
const TI_GROUP: &str = "keystone-hpc";

/// k2mpi's CMEM block: the heap that TI meant for MPI, or the block from `k2mpi-ti.dtsi`. As TI
/// ships CMEM, block 0 is OpenCL's and block 1 is MSMC SRAM.
pub const OWN_CMEM_BLOCK: &str = "cmem:2";

pub const PARAMETERS: &str = "parameters";
const MODULES_FILE: &str = "/etc/modules-load.d/k2mpi.conf";
const USUAL_BIN: &str = "/opt/k2mpi/bin";
const HEADER: &str =
    "# Written by `k2mpi setup`, which leaves this file alone once it is edited.\n";

macro_rules! system_file {
    ($name:literal) => {
        include_str!(concat!("../../../../linux-btl/k2h/system/", $name))
    };
}

#[derive(Default)]
pub struct Plan {
    /// Each change, with the topic that it is printed under.
    pub changes: Vec<(&'static str, Change)>,
    /// The users who get access to the links.
    pub users: Vec<String>,
    /// The lines of the node's parameter file that are to change.
    pub new_parameters: Vec<String>,
    /// The topology being installed, and this board's node in it.
    pub node: Option<(Topology, NodeId)>,
    /// The folder of this program.
    pub bin: String,
    /// The settings that the node's parameter file will hold.
    parameters: BTreeMap<String, String>,
    /// The settings of the installation's parameter file, which take precedence.
    site: Settings,
}

impl Plan {
    pub fn new(board: &Board, request: &Request) -> Result<Self> {
        let is_known = |name: &String| accounts::has_user(board.root, name);
        if let Some(name) = request.users.iter().find(|name| !is_known(name)) {
            anyhow::bail!("there is no user {name}");
        }
        let node = node_in_topology(board, request)?;
        let mut users = request.users.clone();
        if users.is_empty() {
            users.extend(request.caller.clone().or_else(request::sudo_user).filter(is_known));
        }
        let site = Settings::of_file(&k2mpi_params::prefix::find()?.join(SITE_FILE))?;
        let bin = bin_folder()?;
        let mut plan = Self { users, node, bin: bin.clone(), site, ..Self::default() };
        plan.groups(board);
        plan.text("udev", "/etc/udev/rules.d/60-k2mpi.rules", system_file!("60-k2mpi.rules"));
        plan.modules(board);
        plan.parameters(board, request)?;
        plan.service(board, &bin);
        // Append to PATH, so that users of TI's mpirun still get that one.
        plan.text("path", "/etc/profile.d/k2mpi.sh", format!("{HEADER}PATH=$PATH:{bin}\n"));
        Ok(plan)
    }

    /// The value that the service will find for a parameter, if it is set.
    pub fn setting(&self, name: &str) -> Option<&str> {
        let text = self.site.get(name).map(|it| &it.text).or(self.parameters.get(name));
        text.map(String::as_str).filter(|text| !text.is_empty())
    }

    /// The installation's settings that keep the node's own from taking effect.
    pub fn overriding_settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let differs = |name: &str, text| self.parameters.get(name).is_some_and(|own| own != text);
        self.site.iter().filter(move |(name, setting)| differs(name, &setting.text))
    }

    pub fn adds_to_group(&self, wanted: &str) -> bool {
        let admits = |it: &Change| matches!(it, Change::Member { group, .. } if group == wanted);
        self.changes.iter().any(|(_, change)| admits(change))
    }

    fn groups(&mut self, board: &Board) {
        let mut groups = Vec::new();
        if !accounts::is_remote_group(board.root, GROUP) {
            self.changes.push(("group", Change::Group(GROUP.into())));
            groups.push(GROUP);
        }
        groups.extend(accounts::group(board.root, TI_GROUP).map(|_| TI_GROUP));
        for (group, user) in groups.iter().flat_map(|it| self.users.iter().map(move |u| (it, u))) {
            let member = Change::Member { group: group.to_string(), user: user.clone() };
            self.changes.push(("group", member));
        }
    }

    fn modules(&mut self, board: &Board) {
        let mut modules = Vec::new();
        if board.uses_mainline_uio() {
            // u-dma-buf is loaded for its node in the device tree.
            modules.push("uio_pdrv_genirq");
            // The module takes one of_id, so ours would displace the site's.
            if board.foreign_uio_id().is_none() {
                let options = format!("{HEADER}options uio_pdrv_genirq of_id={UIO_ID}\n");
                self.text("modules", "/etc/modprobe.d/k2mpi.conf", options);
            }
        } else {
            modules.push("uio_module_drv");
            // The first load of cmemk fixes its pools. So load it only if TI's scripts do not, and
            // only if the device tree defines the pools.
            let is_ours = board.root.text(MODULES_FILE).lines().any(|line| line == "cmemk");
            if board.has_node("ti,cmem") && (is_ours || !board.is_loaded("cmemk")) {
                modules.push("cmemk");
            }
        }
        // The oldest systems read only this file.
        if board.init != Some(Init::Systemd) && board.root.has("/etc/modules") {
            let line = |name: &str| Change::Line { path: "/etc/modules".into(), line: name.into() };
            self.changes.extend(modules.into_iter().map(|name| ("modules", line(name))));
        } else {
            self.text("modules", MODULES_FILE, format!("{HEADER}{}\n", modules.join("\n")));
        }
    }

    fn parameters(&mut self, board: &Board, request: &Request) -> Result<()> {
        let earlier = Settings::of_file(&board.root.join(NODE_FILE))?;
        self.parameters.extend(earlier.iter().map(|(name, it)| (name.into(), it.text.clone())));
        let earlier = self.parameters.clone();
        let mut defaults = Vec::new();
        if !board.uses_mainline_uio() {
            // Without this, the service would fall back on OpenCL's pool.
            defaults.push(("k2h_memory", OWN_CMEM_BLOCK.to_owned()));
        }
        if let Some(free) = board.free_lsus().filter(|free| free.len() >= 2) {
            defaults.push(("k2h_owner_lsu", free.start.to_string()));
            defaults.push(("k2h_lsus", format!("{}-{}", free.start + 1, free.end - 1)));
        }
        defaults.retain(|(name, _)| self.site.get(name).is_none());
        for (name, value) in defaults {
            self.parameters.entry(name.into()).or_insert(value);
        }
        for file in &request.files {
            let path = format!("{}/{}", record::FOLDER, file.name);
            let named = board.root.join(&path).display().to_string();
            self.parameters.insert(file.parameter.clone(), named);
            self.text("data", &path, &file.text);
        }
        self.parameters.extend(request.parameters.clone());
        if self.parameters != earlier {
            let line = |(name, value)| format!("{name} = {value}");
            let text = HEADER.to_owned()
                + &String::from_iter(self.parameters.iter().map(|it| line(it) + "\n"));
            let new = self.parameters.iter().filter(|&(name, it)| earlier.get(name) != Some(it));
            self.new_parameters = new.map(line).collect();
            self.text(PARAMETERS, &format!("/{NODE_FILE}"), text);
        }
        Ok(())
    }

    fn service(&mut self, board: &Board, bin: &str) {
        let adapted = |text: &str| text.replace(USUAL_BIN, bin);
        match board.init {
            Some(Init::Systemd) => {
                let unit = "/etc/systemd/system/k2mpi.service";
                self.text("service", unit, adapted(system_file!("k2mpi.service")));
                let link = "/etc/systemd/system/multi-user.target.wants/k2mpi.service";
                self.file("service", link, Contents::Link(unit.into()));
            }
            Some(Init::Upstart) => {
                self.text("service", "/etc/init/k2mpi.conf", adapted(system_file!("k2mpi.conf")));
            }
            Some(Init::SysV) => {
                let script = Contents::Script(adapted(system_file!("k2mpi.init")));
                self.file("service", "/etc/init.d/k2mpi", script);
                for level in 2..=5 {
                    let link = format!("/etc/rc{level}.d/S90k2mpi");
                    self.file("service", &link, Contents::Link("../init.d/k2mpi".into()));
                }
            }
            None => {}
        }
    }

    fn text(&mut self, topic: &'static str, path: &str, text: impl Into<String>) {
        self.file(topic, path, Contents::Text(text.into()));
    }

    fn file(&mut self, topic: &'static str, path: &str, contents: Contents) {
        self.changes.push((topic, Change::File { path: path.to_owned(), contents }));
    }
}

/// This board's node in the topology being installed. The service looks itself up by host name and
/// cannot start without a match, so a mismatch is refused here.
fn node_in_topology(board: &Board, request: &Request) -> Result<Option<(Topology, NodeId)>> {
    let host = board.root.text("/proc/sys/kernel/hostname");
    let (host, mut files) = (host.trim(), request.files.iter());
    let Some(file) = files.find(|file| file.parameter == "topology_file") else { return Ok(None) };
    let topology = Topology::parse("the topology", file.text.as_bytes())?;
    let node = node_of_host(&topology, host).with_context(|| {
        format!(
            "nothing is changed, since the service would look for this board under its host \
             name, {host}; rename the board, or its node in the topology"
        )
    })?;
    Ok(Some((topology, node)))
}

/// This program's directory. It must need no quoting, since it goes into three kinds of service
/// file and a shell profile.
fn bin_folder() -> Result<String> {
    let program = k2mpi_launch::own_binary()?;
    let folder = program.parent().context("the program is in no folder")?.display().to_string();
    ensure!(
        folder.chars().all(|c| c.is_ascii_alphanumeric() || "/._+-@".contains(c)),
        "a service cannot be started from {folder:?}; install k2mpi under a plainer name"
    );
    Ok(folder)
}
