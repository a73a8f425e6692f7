//! The manual steps that setup prints, for what it cannot do itself. Each is printed only while it
//! is still needed.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use k2mpi_linux_k2h::{Driver, MmioBlock};
use k2mpi_params::{NODE_FILE, Setting};
use k2mpi_topology::LinkKind;

use super::accounts;
use super::board::{Board, Kernel, UIO_ID};
use super::plan::{GROUP, OWN_CMEM_BLOCK, Plan};

/// The steps that take effect at a boot.
pub fn before_reboot(board: &Board, plan: &Plan) -> Vec<String> {
    let mut steps =
        if board.uses_mainline_uio() { mainline_uio(board, plan) } else { ti_uio(board, plan) };
    if board.free_lsus().is_some_and(|free| free.len() < 2) {
        let step = "In the device tree, give the node rapidio `lsu = <0 0>`. k2mpi needs two of the\n\
                    eight load/store units, and takes none of keystone_rio's.";
        steps.push(step.into());
    }
    steps.extend(srio_driver(board, plan));
    for (name, Setting { origin, .. }) in plan.overriding_settings() {
        steps.push(format!("Remove the line {origin}. Its {name} overrides the board's."));
    }
    if board.init.is_none() {
        let bin = &plan.bin;
        steps.push(format!("Have each boot run `{bin}/k2mpi provision --serve`, as root:{GROUP}."));
    }
    steps
}

/// `keystone_rio` starts only the ports that its node names, with the lanes and the rate given there.
fn srio_driver(board: &Board, plan: &Plan) -> Option<String> {
    let ports = board.srio_driver_setting("ports")?;
    let Some((topology, node)) = &plan.node else {
        let step = "keystone_rio starts only SRIO port 0. If others are cabled, set `ports`, `path-mode`\n\
                    and `baudrate` in the device tree's node rapidio, before you find the wiring.";
        return (ports == 1 && plan.setting("topology_file").is_none()).then(|| step.into());
    };
    let rates = topology.rates();
    let cabled: u32 = topology.cabled(LinkKind::Srio, *node).map(|(port, _)| 1 << port).sum();
    let path_mode = match rates.srio_lanes {
        4 => 4,
        2 => 3,
        _ => 0,
    };
    let baudrate = [1250, 2500, 3125, 5000].iter().position(|&rate| rate == rates.srio_megabaud)?;
    let wanted =
        [("ports", ports | cabled), ("path-mode", path_mode), ("baudrate", baudrate as u32)];
    let wrong =
        wanted.iter().filter(|&&(name, value)| board.srio_driver_setting(name) != Some(value));
    let settings =
        Vec::from_iter(wrong.map(|(name, value)| format!("`{name} = <{value}>`"))).join(", ");
    (cabled != 0 && !settings.is_empty()).then(|| {
        format!("In the device tree, give the node rapidio {settings}, as the topology needs.")
    })
}

fn mainline_uio(board: &Board, plan: &Plan) -> Vec<String> {
    let mut steps = Vec::new();
    if !board.has_module("uio_pdrv_genirq") {
        let step = "Build the module uio_pdrv_genirq: CONFIG_UIO=m and CONFIG_UIO_PDRV_GENIRQ=m, which\n\
                    keystone_defconfig lacks.";
        steps.push(step.into());
    }
    let has_nodes = board.status("k2mpi-edma") == Some(true);
    if !board.has_module("u-dma-buf") && (!has_nodes || board.has_node("ikwzm,u-dma-buf")) {
        let step = "Build the module u-dma-buf, from github.com/ikwzm/udmabuf. Or do without, several\n\
                    times more slowly, by taking k2mpi-reserved.dtsi for k2mpi.dtsi.";
        steps.push(step.into());
    }
    if !has_nodes {
        steps.push(include(plan, "k2mpi.dtsi", "the links' registers, and DMA memory"));
    }
    match board.foreign_uio_id() {
        Some(id) if !has_nodes || board.has_node(UIO_ID) => steps.push(format!(
            "In that file, replace \"{UIO_ID}\" by \"{id}\", which uio_pdrv_genirq already serves."
        )),
        None if board.is_built_in("uio_pdrv_genirq") => {
            let word = format!("uio_pdrv_genirq.of_id={UIO_ID}");
            let is_given = board.root.text("/proc/cmdline").contains(&word);
            steps.extend((!is_given).then(|| format!("Add {word} to the kernel's command line.")));
        }
        _ => {}
    }
    steps
}

fn ti_uio(board: &Board, plan: &Plan) -> Vec<String> {
    let lacks = |node: &str| board.status(node) != Some(true);
    let absent = ["uio_module_drv", "cmemk"].into_iter().filter(|name| !board.has_module(name));
    let mut steps = Vec::from_iter(absent.map(|name| format!("Install TI's module {name}.")));
    let lacks_ti_nodes = ["hyperlink0", "hyperlink1", "edma3"].into_iter().any(lacks);
    let lacks_memory =
        plan.setting("k2h_memory") == Some(OWN_CMEM_BLOCK) && !board.has_third_cmem_block();
    if board.kernel == Kernel::Sdk {
        if lacks_ti_nodes || lacks("srio") {
            let step = "Add TI's UIO nodes to the device tree: build the SDK's kernel with\n\
                        ENABLE_TI_UIO_DEVICES=1, which includes keystone-uio.dtsi and k2hk-uio.dtsi.";
            steps.push(step.into());
        }
        if lacks("k2mpi-control") || lacks_memory {
            let gives = "a CMEM block apart from OpenCL's, and the power controller";
            steps.push(include(plan, "k2mpi-ti.dtsi", gives));
        }
        return steps;
    }
    if lacks_ti_nodes {
        steps.push("Enable TI's nodes hyperlink0, hyperlink1 and edma3 in the device tree.".into());
    }
    let is_off = |clock| board.status(clock) == Some(false);
    if lacks("k2mpi-control")
        || ["clksrio", "clkhyperlink0", "clkhyperlink1"].into_iter().any(is_off)
    {
        let gives = "the links' clocks, SRIO's registers, and the power controller";
        steps.push(include(plan, "k2mpi-mcsdk.dtsi", gives));
    }
    if lacks_memory {
        let step = "Load cmemk with a block 2 (phys_start_2, phys_end_2) that has 68 MiB of heap. Or boot\n\
                    with cma=96M, and apply with `--mca k2h_memory cmem:cma`.";
        steps.push(step.into());
    }
    steps
}

fn include(plan: &Plan, file: &str, gives: &str) -> String {
    let folder = format!("{}/share/k2mpi/system", plan.bin.trim_end_matches("/bin"));
    format!(
        "End the board's .dts with `#include \"{file}\"`, and install the new .dtb.\n\
         The file is in {folder}.\nIt gives {gives}."
    )
}

/// How to give the node a pool of DMA memory, unless it has a large one. Jobs run without.
pub fn larger_pool(board: &Board) -> Option<String> {
    let include = match board.kernel {
        _ if board.status("k2mpi-pool").is_some() => return None,
        _ if board.uses_mainline_uio() && board.has_reserved_arena() => "k2mpi-pool-reserved.dtsi",
        _ if board.uses_mainline_uio() => "k2mpi-pool.dtsi",
        Kernel::Mcsdk if board.third_cmem_block_bytes() > Some(256 << 20) => return None,
        Kernel::Mcsdk => {
            let note = "Optional: for more DMA memory, load cmemk with a larger block 2 (phys_end_2),\n\
                        and a smaller block 0 (phys_start, pools).";
            return Some(note.into());
        }
        Kernel::Sdk | Kernel::Mainline => "k2mpi-pool-ti.dtsi",
    };
    Some(format!("Optional: for 1 GiB more DMA memory, also include {include}."))
}

/// For a parameter file that somebody has edited, and that setup therefore leaves alone.
pub fn add_parameters(plan: &Plan) -> String {
    format!("Add these lines to /{NODE_FILE}, at its end:\n{}", plan.new_parameters.join("\n"))
}

pub fn reboot(board: &Board) -> String {
    match board.has_srio_driver() {
        true => "Reboot, with its neighbours: keystone_rio waits only seconds for a link.".into(),
        false => "Reboot.".into(),
    }
}

/// The steps that need another run of setup, or the rebooted board.
pub fn after_reboot(board: &Board, plan: &Plan) -> Vec<String> {
    let mut steps = Vec::new();
    let has_members = accounts::group(board.root, GROUP).is_some_and(|it| !it.members.is_empty());
    if accounts::is_remote_group(board.root, GROUP) {
        let each = |user| format!("Add {user} to the group {GROUP}, in your directory service.");
        steps.extend(plan.users.iter().map(each));
    } else if plan.users.is_empty() && !has_members {
        let step = "Apply with `--user NAME`, for each who is to use the links. They can then read and\n\
                    write all memory, so name only those whom you would trust with root.";
        steps.push(step.into());
    }
    steps.extend(closed_devices(board, plan));
    if plan.setting("k2h_hyperlink_serdes").is_none() {
        let mut step =
            "For Hyperlink, apply with `--hyperlink-serdes FILE`: the table for your clock and\n\
                        rate, from ti/csl/src/ip/serdes_sb/V0 in TI's PDK."
                .to_owned();
        if board.root.has("/usr/bin/mpmcl") {
            step += " Or after each boot run\n`mpmcl transport arm-remote-hyplnk-N open` for ports 0 and 1.";
        }
        steps.push(step);
    }
    if plan.setting("k2h_srio_serdes").is_none() && !board.has_srio_driver() {
        let step = "For SRIO, apply with `--srio-serdes FILE`, a table of TI's PDK: no kernel driver\n\
                    starts its links.";
        steps.push(step.into());
    }
    if plan.setting("topology_file").is_none() && !board.root.has("/etc/cluster/srio_topology.json")
    {
        let step = "For SRIO, find the wiring with `k2mpi topo discover -host A,B,... >FILE`, and apply\n\
                    with `--topology FILE`.";
        steps.push(step.into());
    }
    steps
}

/// Steps for devices that the site's udev rules give to a group which the new users are not in.
fn closed_devices(board: &Board, plan: &Plan) -> BTreeSet<String> {
    let regions = MmioBlock::of_owner().filter_map(|block| board.system.find(block).ok());
    let files = regions.filter(|region| region.driver != Driver::DevMem).map(|region| region.file);
    let groups = accounts::groups(board.root);
    let mut steps = BTreeSet::new();
    for file in files.chain([board.system.device("cmem")]) {
        // Look only at group-only devices. Our own rules open those that are root's alone.
        let Some(metadata) = file.metadata().ok().filter(|it| it.mode() & 0o66 == 0o60) else {
            continue;
        };
        let Some(group) = groups.iter().find(|group| group.id == metadata.gid()) else { continue };
        let is_out =
            |user: &&String| !group.members.contains(user) && !plan.adds_to_group(&group.name);
        for user in plan.users.iter().filter(is_out) {
            let name = &group.name;
            steps.insert(format!(
                "Add {user} to the group {name}, which has devices that k2mpi needs."
            ));
        }
    }
    steps
}
