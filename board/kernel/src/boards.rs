//! What each generation's software is, and its device tree as far as k2mpi could notice.
//!
//! From the MCSDK kernel's `k2hk.dtsi`, meta-ti's `cmem.dtsi`, `k2hk-uio.dtsi` and
//! `keystone-uio.dtsi`, and Linux's `keystone-k2hk-evm.dts`.

use k2mpi_model::Generation::{self, M800, Mainline, Sdk};

use crate::tree::Node;

pub const MIB: u64 = 1 << 20;

/// What to add to a bus address of DDR to get its physical address.
pub const DDR_OFFSET: u64 = 0x7_8000_0000;

/// Where k2mpi's device-tree includes reserve memory, and how much.
pub const RESERVATION: u64 = 0x8_1800_0000;
const RESERVED_BYTES: u64 = 64 * MIB;

/// Where the includes for a pool reserve that, and how much.
const POOL_RESERVATION: u64 = 0x8_3C00_0000;
const POOL_BYTES: u64 = 1024 * MIB;

/// Where `k2mpi-pool-ti.dtsi` moves CMEM's block 0 to.
const MOVED_SDK_POOL: u64 = 0x8_2200_0000;

/// The SDK's CMEM block 0, which is one pool of one buffer.
pub const SDK_POOL: u64 = 0x8_3000_0000;
const SDK_POOL_END: u64 = SDK_POOL + 384 * MIB;

/// The m800's kernel is too old for CMEM to read the device tree. Block 0 is one pool of one buffer,
/// block 1 is in MSMC SRAM, and block 2 is a heap of 112 MiB.
pub const M800_CMEM: &str = "phys_start=0x829000000 phys_end=0x880000000 pools=1x1459617792 \
    phys_start_1=0x0c100000 phys_end_1=0x0c580000 phys_start_2=0x822000000 phys_end_2=0x829000000";

/// What a user changes there in order to move 976 MiB from block 0 to block 2.
pub const M800_LARGER_HEAP: &str =
    "phys_start=0x866000000 pools=1x436207616 phys_end_2=0x866000000";

/// The clocks of the links, each with its power domain and module.
pub const CLOCKS: [(&str, u32, u32); 3] =
    [("clkhyperlink0", 5, 12), ("clkhyperlink1", 28, 49), ("clksrio", 4, 11)];

// Handles by which nodes refer to each other. A clock's is its place in `CLOCKS`, plus 1.
const POOL_HANDLE: u32 = 11;
const SRAM_HANDLE: u32 = 12;
const RESERVATION_HANDLE: u32 = 13;
const POOL_RESERVATION_HANDLE: u32 = 14;

/// The bus address at which a node that is [set up](crate::State::SetUp) gives k2mpi its DMA memory.
pub fn arena_base(generation: Generation) -> u32 {
    match generation {
        M800 => 0xA200_0000,
        Sdk | Mainline => (RESERVATION - DDR_OFFSET) as u32,
    }
}

pub fn release(generation: Generation) -> &'static str {
    match generation {
        M800 => "3.13.0-43-keystone",
        Sdk => "4.19.94",
        Mainline => "6.12.0",
    }
}

/// Builds a node's device tree.
pub struct DeviceTrees {
    pub generation: Generation,
    /// Where k2mpi's includes reserve memory.
    pub reservation: u64,
}

impl DeviceTrees {
    /// The board's device tree as shipped.
    pub fn stock(&self) -> Node {
        let compatible = match self.generation {
            M800 => "ti,keystone-evm",
            Sdk | Mainline => "ti,k2hk-evm ti,k2hk ti,keystone",
        };
        let memory = match self.generation {
            // U-Boot's `mem_reserve` has cut CMEM's part off the first 2 GiB.
            M800 => Node::new("memory")
                .with_reg(&[(0x8_0000_0000, 512 * MIB), (0x8_8000_0000, 6144 * MIB)]),
            Sdk | Mainline => Node::new("memory@80000000").with_reg(&[(0x8_0000_0000, 2048 * MIB)]),
        };
        let root = Node::new("").with_text("compatible", compatible).with_wide_addresses();
        let mut root =
            root.with_children([memory, self.soc([self.clocks(self.generation != M800)])]);
        match self.generation {
            M800 => root.merge(self.in_soc(self.hyperlinks().into_iter().chain(self.ti_common()))),
            Sdk => root.merge(self.sdk_cmem()),
            Mainline => {}
        }
        root
    }

    /// What the file called `name` adds, if it is one that this generation's kernel can take.
    pub fn include(&self, name: &str) -> Option<Node> {
        Some(match (name, self.generation) {
            ("k2hk-uio.dtsi", M800 | Sdk) => {
                let srio = [0x0232_C000, 0x2000, 0x0290_0000, 0x4_0000, 0x0232_C000, 0x2000];
                let srio = ti_uio("srio", &srio).with_cells("clocks", &[3]);
                let srio = srio.with_cells("interrupts", &[0, 154, 0xF01]);
                self.in_soc(self.hyperlinks().into_iter().chain([srio, self.clocks(true)]))
            }
            ("keystone-uio.dtsi", M800 | Sdk) => self.in_soc(self.ti_common()),
            ("k2mpi-mcsdk.dtsi", M800) => {
                let srio = ti_uio("k2mpi-srio", &[0x0290_0000, 0x4_0000, 0x0232_C000, 0x2000]);
                self.in_soc([self.clocks(true)]).with_children([
                    srio.with_cells("clocks", &[3]).with_cells("interrupts", &[0, 154, 1]),
                    ti_uio("k2mpi-control", &[0x0235_0000, 0x1000]),
                    ti_uio("k2mpi-dsp", &[0x0262_0000, 0x1000]),
                ])
            }
            ("k2mpi-ti.dtsi", Sdk) => self.k2mpi_on_ti(),
            ("k2mpi.dtsi", Sdk | Mainline) => self.k2mpi(true),
            ("k2mpi-reserved.dtsi", Sdk | Mainline) => self.k2mpi(false),
            ("k2mpi-pool-ti.dtsi", Sdk) => self.pool_on_ti(),
            ("k2mpi-pool.dtsi", Mainline) => {
                let buffer = u_dma_buf("k2mpi-pool", POOL_BYTES, POOL_RESERVATION_HANDLE);
                Node::new("").with_children([pool_memory("reusable"), buffer])
            }
            ("k2mpi-pool-reserved.dtsi", Mainline) => Node::new("").with_children([
                pool_memory("no-map"),
                uio("pool", &[(POOL_RESERVATION, POOL_BYTES)]),
            ]),
            _ => return None,
        })
    }

    fn soc(&self, children: impl IntoIterator<Item = Node>) -> Node {
        Node::new(if self.generation == Mainline { "soc@0" } else { "soc" }).with_children(children)
    }

    fn in_soc(&self, children: impl IntoIterator<Item = Node>) -> Node {
        Node::new("").with_children([self.soc(children)])
    }

    fn clocks(&self, enabled: bool) -> Node {
        let clock = |(handle, (name, ..)): (u32, (&str, _, _))| {
            let status = if enabled { "okay" } else { "disabled" };
            Node::new(name).with_text("status", status).with_cells("phandle", &[handle])
        };
        Node::new("clocks").with_children((1..).zip(CLOCKS).map(clock))
    }

    fn hyperlinks(&self) -> [Node; 2] {
        [(0, 0x4000_0000, 256 << 20), (1, 0x2800_0000, 128 << 20)].map(|(port, window, bytes)| {
            let (registers, size) = match self.generation {
                M800 => (0x2140_0000 + 0x100 * port, 0x100),
                Sdk | Mainline => (0x2140_0000, 0x1000),
            };
            let serdes = 0x0231_A000 + 0x2000 * port;
            ti_uio(&format!("hyperlink{port}"), &[registers, size, window, bytes, serdes, 0x2000])
                .with_cells("clocks", &[1 + port])
                .with_cells("interrupts", &[0, 387 + port, 0x101])
        })
    }

    fn ti_common(&self) -> [Node; 3] {
        [
            ti_uio("mpax", &[0x0BC0_0000, 0xA00]),
            ti_uio("edma3", &[0x0270_0000, 0xC_0000]),
            ti_uio("qmss", &[0x02A0_0000, 0x10_0000, 0x23A0_0000, 0x20_0000]),
        ]
    }

    /// Where CMEM's block 0 starts. A cluster migrated from format 2 has its arena at the usual
    /// place, so there the block starts later.
    fn sdk_pool_start(&self) -> u64 {
        SDK_POOL + if self.reservation == SDK_POOL { RESERVED_BYTES } else { 0 }
    }

    fn pool_on_ti(&self) -> Node {
        let is_migrated = self.reservation == SDK_POOL;
        let bytes = if is_migrated { SDK_POOL - MOVED_SDK_POOL } else { SDK_POOL_END - SDK_POOL };
        let moved = region("cmem_block_mem", self.sdk_pool_start(), 0, POOL_HANDLE);
        let blocks = [
            cmem_block(0, POOL_HANDLE).with_cells("cmem-buf-pools", &[1, 0, bytes as u32]),
            cmem_block(3, POOL_RESERVATION_HANDLE),
        ];
        Node::new("").with_children([
            pool_memory("no-map").with_children([moved.with_reg(&[(MOVED_SDK_POOL, bytes)])]),
            Node::new("cmem").with_children(blocks),
        ])
    }

    fn sdk_cmem(&self) -> Node {
        let start = self.sdk_pool_start();
        let regions = [
            region("cmem_block_mem", start, SDK_POOL_END - start, POOL_HANDLE),
            region("cmem_block_mem", 0x0C10_0000, 0x48_0000, SRAM_HANDLE),
        ];
        let blocks = [
            cmem_block(0, POOL_HANDLE)
                .with_cells("cmem-buf-pools", &[1, 0, (SDK_POOL_END - start) as u32]),
            cmem_block(1, SRAM_HANDLE),
        ];
        let cmem = Node::new("cmem").with_text("compatible", "ti,cmem").with_children(blocks);
        Node::new("").with_children([reserved(regions.map(|it| it.with_text("no-map", ""))), cmem])
    }

    fn k2mpi_memory(&self, flag: &str) -> Node {
        let region = region("k2mpi", self.reservation, RESERVED_BYTES, RESERVATION_HANDLE);
        reserved([region.with_text(flag, "")])
    }

    fn k2mpi_on_ti(&self) -> Node {
        let pool = [1, 0, RESERVED_BYTES as u32];
        let block = cmem_block(2, RESERVATION_HANDLE).with_cells("cmem-buf-pools", &pool);
        Node::new("").with_children([
            self.k2mpi_memory("no-map"),
            Node::new("cmem").with_children([block]),
            ti_uio("k2mpi-control", &[0x0235_0000, 0x1000]),
            ti_uio("k2mpi-dsp", &[0x0262_0000, 0x1000]),
        ])
    }

    fn k2mpi(&self, with_u_dma_buf: bool) -> Node {
        let (memory, arena) = if with_u_dma_buf {
            let arena = u_dma_buf("k2mpi-arena", RESERVED_BYTES, RESERVATION_HANDLE);
            (self.k2mpi_memory("reusable"), arena)
        } else {
            (self.k2mpi_memory("no-map"), uio("arena", &[(self.reservation, RESERVED_BYTES)]))
        };
        let port_0 = [(0x4000_0000, 128 * MIB), (0x2140_0000, 0x1000), (0x0231_A000, 0x2000)];
        Node::new("").with_children([
            memory,
            arena,
            uio("hyperlink0", &port_0).with_cells("interrupts", &[0, 387, 1]),
            uio("hyperlink1", &[(0x2800_0000, 128 * MIB), (0x0231_C000, 0x2000)])
                .with_cells("interrupts", &[0, 388, 1]),
            uio("srio", &[(0x0290_0000, 0x4_0000), (0x0232_C000, 0x2000)])
                .with_cells("interrupts", &[0, 154, 1]),
            uio("edma", &[(0x0270_0000, 0xC_0000)]),
            uio("dsp", &[(0x0262_0000, 0x1000), (0x02A0_0000, 0xA_0000)]),
            uio("control", &[(0x0235_0000, 0x1000), (0x0BC0_0000, 0x1000)]),
        ])
    }
}

fn uio(name: &str, reg: &[(u64, u64)]) -> Node {
    Node::new(format!("k2mpi-{name}@{:x}", reg[0].0))
        .with_text("compatible", "k2mpi,uio")
        .with_text("linux,uio-name", &format!("k2mpi-{name}"))
        .with_reg(reg)
}

fn u_dma_buf(name: &str, bytes: u64, region: u32) -> Node {
    Node::new(name)
        .with_text("compatible", "ikwzm,u-dma-buf")
        .with_text("device-name", name)
        .with_cells("size", &[bytes as u32])
        .with_cells("memory-region", &[region])
}

fn pool_memory(flag: &str) -> Node {
    let region = region("k2mpi-pool", POOL_RESERVATION, POOL_BYTES, POOL_RESERVATION_HANDLE);
    reserved([region.with_text(flag, "")])
}

fn ti_uio(name: &str, mem: &[u32]) -> Node {
    Node::new(name).with_text("compatible", "ti,uio-module-drv").with_cells("mem", mem)
}

fn reserved(regions: impl IntoIterator<Item = Node>) -> Node {
    Node::new("reserved-memory").with_wide_addresses().with_children(regions)
}

fn region(name: &str, start: u64, size: u64, handle: u32) -> Node {
    let node = Node::new(format!("{name}@{start:x}"));
    node.with_reg(&[(start, size)]).with_cells("phandle", &[handle])
}

fn cmem_block(number: u32, region: u32) -> Node {
    let node = Node::new(format!("cmem_block@{number}"));
    node.with_cells("reg", &[number]).with_cells("memory-region", &[region])
}
