//! What only the report has: the kernel, the device tree, the parameters and some registers.

use std::collections::BTreeMap;
use std::fs;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Master;
use k2mpi_k2h::{Port, Status, Tables, map, mpax};
use k2mpi_linux_k2h::{MmioBlock, System};
use k2mpi_params::Settings;

/// Values by name, under headings.
pub type Facts = BTreeMap<String, BTreeMap<String, String>>;

const KERNEL_FILES: [(&str, &str); 6] = [
    ("release", "proc/sys/kernel/osrelease"),
    ("version", "proc/version"),
    ("command_line", "proc/cmdline"),
    ("modules", "proc/modules"),
    ("memory_map", "proc/iomem"),
    ("distribution", "etc/os-release"),
];

/// A node of the device tree is recorded if its path has one of these.
const TREE_NODES: [&str; 10] = [
    "memory",
    "cmem",
    "dma-buf",
    "udmabuf",
    "k2mpi",
    "hyperlink",
    "srio",
    "rapidio",
    "mpax",
    "edma",
];

/// None has a side effect when it is read.
const HYPERLINK_REGISTERS: [(&str, u32); 7] = [
    ("REV", 0x00),
    ("CTL", 0x04),
    ("STS", 0x08),
    ("TX_SEL_CTL", 0x1C),
    ("RX_SEL_CTL", 0x2C),
    ("PWR", 0x44),
    ("SERDES_CTL_STS1", 0x70),
];
const SRIO_REGISTERS: [(&str, u32); 10] = [
    ("PCR", 0x0004),
    ("PER_SET_CNTL", 0x0014),
    ("LSU_SETUP0", 0x0DE0),
    ("LSU_SETUP1", 0x0DE4),
    ("DEV_ID", 0xB000),
    ("BASE_ID", 0xB060),
    ("SP_LT_CTL", 0xB120),
    ("SP_RT_CTL", 0xB124),
    ("PLM_SP_PATH_CTL", 0x1_B0B0),
    ("PRESCALAR_SRV_CLK", 0x1_BD30),
];
const SRIO_PORT_REGISTERS: [(&str, u32); 4] =
    [("ACKID_STAT", 0xB148), ("CTL2", 0xB154), ("ERR_STAT", 0xB158), ("CTL", 0xB15C)];

pub fn of_machine(system: &System) -> Facts {
    let read = |(name, file): (&str, &str)| {
        Some((name.to_owned(), fs::read_to_string(system.path(file)).ok()?.trim_end().to_owned()))
    };
    let device = |block: MmioBlock| {
        let found = system.find(block).map_or_else(|it| it.to_string(), |it| it.to_string());
        (block.to_string(), found)
    };
    let settings = Settings::gather([]);
    let parameters = settings.iter().flat_map(Settings::iter);
    let mut tree = BTreeMap::new();
    read_tree(system, "", &mut tree);
    Facts::from([
        ("kernel".into(), KERNEL_FILES.into_iter().filter_map(read).collect()),
        ("device_tree".into(), tree),
        ("devices".into(), MmioBlock::of_owner().chain([MmioBlock::MSMC]).map(device).collect()),
        (
            "parameters".into(),
            parameters.map(|(name, it)| (name.into(), it.text.clone())).collect(),
        ),
    ])
}

/// Records the properties of the root, and of the nodes that matter from `node` down.
fn read_tree(system: &System, node: &str, properties: &mut BTreeMap<String, String>) {
    let matters = node.is_empty() || TREE_NODES.iter().any(|part| node.contains(part));
    let entries = fs::read_dir(system.path(&format!("proc/device-tree{node}")));
    for entry in entries.into_iter().flatten().flatten() {
        let path = format!("{node}/{}", entry.file_name().display());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            read_tree(system, &path, properties);
        } else if matters && let Ok(bytes) = fs::read(entry.path()) {
            properties.insert(path, property(&bytes));
        }
    }
}

/// Strings with commas between them, or else cells in hexadecimal.
fn property(bytes: &[u8]) -> String {
    let strings = bytes.strip_suffix(b"\0").map(|it| Vec::from_iter(it.split(|&byte| byte == 0)));
    let is_text = |it: &&[u8]| !it.is_empty() && it.iter().all(|byte| (b' '..=b'~').contains(byte));
    match strings.filter(|strings| strings.iter().all(is_text)) {
        Some(strings) => String::from_utf8_lossy(&strings.join(&b", "[..])).into_owned(),
        None => Vec::from_iter(bytes.chunks(4).map(hex::encode)).join(" "),
    }
}

/// `tables` say which blocks are powered. `msmc` reads the MSMC's registers, if they can be.
pub fn of_hardware(
    bus: &impl Bus,
    tables: &Tables,
    msmc: Option<impl Fn(BusAddress) -> u32>,
) -> Facts {
    let mut values = Vec::new();
    let mut read = |block: &str, base: BusAddress, registers: &[(&str, u32)]| {
        values.extend(
            registers.iter().map(|(name, at)| (format!("{block} {name}"), bus.read(base + *at))),
        );
    };
    for (port, peripheral) in (0..).zip(map::HYPERLINK) {
        let name = format!("Hyperlink {port}");
        read(&name, map::PSC, &[("MDSTAT", 0x800 + 4 * u32::from(peripheral.power.lpsc))]);
        if tables.hyperlink[port].is_some() {
            read(&name, peripheral.registers, &HYPERLINK_REGISTERS);
        }
    }
    read("SRIO", map::PSC, &[("MDSTAT", 0x800 + 4 * u32::from(map::SRIO.power.lpsc))]);
    if let Some(srio) = &tables.srio {
        read("SRIO", map::SRIO.registers, &SRIO_REGISTERS);
        for port in srio.ports.iter().map(|event| event.port) {
            let Port::Srio(number) = port else { continue };
            read(
                &port.to_string(),
                map::SRIO.registers + 0x20 * u32::from(number),
                &SRIO_PORT_REGISTERS,
            );
        }
    }
    if let Some(read) = msmc {
        for (master, segment) in Master::ALL.into_iter().flat_map(|it| (0..8).map(move |n| (it, n)))
        {
            let low = mpax::segment_register(master, segment);
            values.push((format!("{master} SES_MPAXL {segment}"), read(low)));
            values.push((format!("{master} SES_MPAXH {segment}"), read(low + 4)));
        }
    }
    let mut state = BTreeMap::from([("tables".to_owned(), tables.to_string())]);
    if tables.stamp.is_some() {
        let changes =
            |port| (format!("{port}, changes"), Status::new(bus).port(port).0.to_string());
        state.extend(Port::all().map(changes));
    }
    let registers = values.into_iter().map(|(name, value)| (name, format!("{value:#010x}")));
    Facts::from([("registers".into(), registers.collect()), ("state".into(), state)])
}
