//! Raw data that `--report` saves and no check uses: the kernel, the device tree, the parameters
//! and a register dump.

use std::collections::BTreeMap;
use std::fs;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Master;
use k2mpi_k2h::{Port, Status, Tables, map, mpax};
use k2mpi_linux_k2h::{MmioBlock, System};
use k2mpi_params::Settings;
use k2mpi_srio::dumped_port_registers;
use walkdir::{DirEntry, WalkDir};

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

/// A device-tree node is recorded if its path contains one of these.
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
    Facts::from([
        ("kernel".into(), KERNEL_FILES.into_iter().filter_map(read).collect()),
        ("device_tree".into(), device_tree(system)),
        ("devices".into(), MmioBlock::of_owner().chain([MmioBlock::MSMC]).map(device).collect()),
        (
            "parameters".into(),
            parameters.map(|(name, it)| (name.into(), it.text.clone())).collect(),
        ),
    ])
}

/// The properties of the device tree's root and of the [`TREE_NODES`], by path.
fn device_tree(system: &System) -> BTreeMap<String, String> {
    let root = system.path("proc/device-tree");
    let read = |file: DirEntry| {
        let path = file.path().strip_prefix(&root).ok()?;
        let node = path.parent()?.to_string_lossy();
        let is_recorded = node.is_empty() || TREE_NODES.iter().any(|part| node.contains(part));
        let bytes = is_recorded.then(|| fs::read(file.path()))?.ok()?;
        Some((format!("/{}", path.display()), property(&bytes)))
    };
    WalkDir::new(&root).into_iter().flatten().filter_map(read).collect()
}

/// Formats a property as comma-separated strings if it is text, and as hexadecimal cells if not.
fn property(bytes: &[u8]) -> String {
    let strings = bytes.strip_suffix(b"\0").map(|it| Vec::from_iter(it.split(|&byte| byte == 0)));
    let is_text = |it: &&[u8]| !it.is_empty() && it.iter().all(|byte| (b' '..=b'~').contains(byte));
    match strings.filter(|strings| strings.iter().all(is_text)) {
        Some(strings) => String::from_utf8_lossy(&strings.join(&b", "[..])).into_owned(),
        None => Vec::from_iter(bytes.chunks(4).map(hex::encode)).join(" "),
    }
}

/// Dumps the registers of the blocks that `tables` show to be powered. `msmc` reads an MSMC
/// register, if the kernel gives access to those.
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
        read(&name, map::PSC, &[("MDSTAT", peripheral.power.status_offset())]);
        if tables.hyperlink[port].is_some() {
            read(&name, peripheral.registers, &k2mpi_hyperlink::DUMPED_REGISTERS);
        }
    }
    read("SRIO", map::PSC, &[("MDSTAT", map::SRIO.power.status_offset())]);
    if let Some(srio) = &tables.srio {
        read("SRIO", map::SRIO.registers, &k2mpi_srio::DUMPED_REGISTERS);
        for port in srio.ports.iter().map(|event| event.port) {
            let Port::Srio(number) = port else { continue };
            read(&port.to_string(), map::SRIO.registers, &dumped_port_registers(number));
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
