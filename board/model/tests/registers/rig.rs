//! Minimal drivers that bring blocks up and inspect memory.

use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Cluster, Config, LinkKind, OnFault, Soc, Wiring};

pub const ARENA: u32 = 0xB000_0000;
pub const HYPERLINK: [u32; 2] = [0x2140_0000, 0x2140_0100];
pub const WINDOW: [u32; 2] = [0x4000_0000, 0x2800_0000];
pub const SRIO: u32 = 0x0290_0000;

pub const NREAD: u32 = 0x24;
pub const NWRITE: u32 = 0x54;
pub const NWRITE_R: u32 = 0x55;

/// Nodes "n0", "n1", ... in a line: port 0 of each meets port 1 of the next.
pub fn line(kind: LinkKind, count: usize) -> Wiring {
    let mut wiring = Wiring::default();
    let nodes: Vec<_> = (0..count).map(|n| wiring.node(&format!("n{n}"))).collect();
    nodes.windows(2).for_each(|pair| wiring.link(kind, (pair[0], 0), (pair[1], 1)));
    wiring
}

/// A cluster on a virtual clock, whose faults wait to be taken.
pub fn stepped(wiring: &Wiring, seed: u64) -> Cluster {
    Cluster::new(wiring, Config { on_fault: OnFault::Record, ..Config::stepped(seed) }).unwrap()
}

/// Asserts that `node` has faulted with all of `words` in the cause.
#[track_caller]
pub fn assert_fault(cluster: &Cluster, node: &str, words: &[&str]) {
    cluster.settle();
    let fault = cluster.take_fault().expect("a fault");
    assert_eq!(fault.node, node);
    assert!(words.iter().all(|word| fault.cause.contains(word)), "{fault}");
}

/// Bytes that are never zero and do not repeat at any power of two.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|n| (n % 251 + 1) as u8).collect()
}

pub struct Chip(pub Soc);

impl Chip {
    pub fn get(&self, register: u32) -> u32 {
        self.0.read(BusAddress(register))
    }

    /// Writes a register behind a barrier, as Linux's `writel` does.
    pub fn set(&self, register: u32, value: u32) {
        self.0.barrier();
        self.0.write(BusAddress(register), value);
    }

    #[track_caller]
    pub fn await_bits(&self, register: u32, mask: u32, value: u32) {
        let deadline = self.0.now() + Duration::from_secs(5);
        while self.get(register) & mask != value {
            assert!(self.0.now() < deadline, "{register:#X} & {mask:#X} never became {value:#X}");
            self.0.delay(Duration::from_micros(20));
        }
    }

    pub fn load(&self, offset: u32, len: usize) -> Vec<u8> {
        let memory = self.0.arena().slice(offset, len as u32).unwrap();
        // SAFETY: the slice lies in the arena, and nothing lands in it during the copy.
        unsafe { std::slice::from_raw_parts(memory.cpu().as_ptr(), len) }.to_vec()
    }

    pub fn store(&self, offset: u32, bytes: &[u8]) {
        let memory = self.0.arena().slice(offset, bytes.len() as u32).unwrap();
        // SAFETY: the slice lies in the arena.
        unsafe { memory.cpu().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
    }

    /// Some of the arena, as an uncached mapping shows it.
    #[expect(clippy::mut_from_ref, reason = "the memory is the model's")]
    pub fn past_the_caches(&self, offset: u32, len: usize) -> &mut [u8] {
        let memory = self.0.uncached(self.0.arena().slice(offset, len as u32).unwrap());
        // SAFETY: the slice lies in the arena, and the tests drop it before anything lands there.
        unsafe { std::slice::from_raw_parts_mut(memory.cpu().as_ptr(), len) }
    }

    pub fn power(&self, domain: u32, module: u32) {
        self.set(0x0235_0300 + 4 * domain, 1);
        self.set(0x0235_0A00 + 4 * module, 3);
        self.set(0x0235_0120, 1 << domain);
        self.await_bits(0x0235_0128, 1 << domain, 0);
    }

    pub fn start_serdes(&self, base: u32, lane_control: u32) {
        (0..4).for_each(|lane| self.set(base + 0x1FE0 + 4 * lane, lane_control));
        self.set(base + 0x1FF4, 0xE000_0000);
        self.await_bits(base + 0x1FF4, 0x1000_0F00, 0x1000_0F00);
    }

    /// Uses TI's translation: 4 MiB segments, and the privilege ID in the top four bits.
    pub fn start_hyperlink(&self, port: usize) {
        let (domain, module, serdes) = [(5, 12, 0x0231_A000), (28, 49, 0x0231_C000)][port];
        self.power(domain, module);
        self.start_serdes(serdes, 0xF0C0_F030);
        self.set(HYPERLINK[port] + 0x1C, 0xC0A);
        self.set(HYPERLINK[port] + 0x2C, 0xC06);
    }

    pub fn map_segment(&self, port: usize, index: u32, value: u32) {
        self.set(HYPERLINK[port] + 0x38, index);
        self.set(HYPERLINK[port] + 0x3C, value);
    }

    /// Four ports of one lane at 3.125 Gbaud, all of which admit foreign IDs.
    pub fn start_srio(&self, id: u32) {
        self.power(4, 11);
        self.start_serdes(0x0232_C000, 0xF4C0_F4F0);
        self.set(SRIO + 0xB060, (id & 0xFF) << 16 | id);
        self.set(SRIO + 0xB13C, 1 << 30);
        for port in 0..4 {
            self.set(SRIO + 0xB154 + 0x20 * port, 1 << 20);
            self.set(SRIO + 0xB15C + 0x20 * port, 0x0060_0000);
            self.set(SRIO + 0x1_B380 + 0x80 * port, 0x0020_9000);
        }
        self.set(SRIO + 0x14, 0x0129_C100);
        self.set(SRIO + 0x04, 5);
    }

    /// Writes LSU_SETUP0 and LSU_SETUP1, which needs the LSUs disabled.
    pub fn set_up_lsus(&self, split: u32, time_out: u32) {
        self.set(SRIO + 0x34, 0);
        self.await_bits(SRIO + 0x38, 1, 0);
        self.set(SRIO + 0xDE0, split);
        self.set(SRIO + 0xDE4, time_out);
        self.set(SRIO + 0x34, 1);
        self.await_bits(SRIO + 0x38, 1, 1);
    }

    pub fn forward(&self, entry: u32, lo: u32, hi: u32, port: u32) {
        self.set(SRIO + 0xE0 + 8 * entry, hi << 16 | lo);
        self.set(SRIO + 0xE4 + 8 * entry, port << 16 | (hi & 0xFF) << 8 | lo & 0xFF);
    }

    /// Gives an LSU the values of REG1 to REG5, and returns what REG6 showed.
    pub fn submit(&self, lsu: u32, registers: [u32; 5]) -> u32 {
        let base = SRIO + 0xD00 + 0x1C * lsu;
        let ticket = self.get(base + 0x18);
        assert_eq!(ticket >> 30, 0, "LSU {lsu} is busy or full");
        self.set(base, 0);
        (1..).zip(registers).for_each(|(n, value)| self.set(base + 4 * n, value));
        ticket
    }

    /// Runs a command to its end, and returns its completion code.
    pub fn command(&self, lsu: u32, registers: [u32; 5]) -> u32 {
        let ticket = self.submit(lsu, registers);
        let nibble = [0, 9, 15, 20, 24, 33, 39, 44][lsu as usize] + (ticket & 0xF);
        let (status, shift) = (SRIO + 0xDE8 + 4 * (nibble / 8), 4 * (nibble % 8));
        self.await_bits(status, 1 << shift, (ticket >> 4 & 1) << shift);
        let code = self.get(status) >> (shift + 1) & 7;
        if code != 0 {
            self.set(SRIO + 0xD18 + 0x1C * lsu, 2);
        }
        code
    }

    /// A maintenance read, or with a value a write. `target` is REG4.
    pub fn maintain(&self, target: u32, hops: u32, offset: u32, value: Option<u32>) -> Option<u32> {
        const WORD: u32 = 0x10_0000;
        self.store(WORD, &value.unwrap_or(0).to_be_bytes());
        let operation = hops << 8 | 0x80 | u32::from(value.is_some());
        let code = self.command(7, [offset, ARENA + WORD, 4, target, operation]);
        (code == 0).then(|| u32::from_be_bytes(self.load(WORD, 4).try_into().unwrap()))
    }
}

/// Two nodes with a live Hyperlink. Segment 2 of each leads to the second 4 MiB of its arena.
pub fn hyperlink_pair(cluster: &Cluster) -> [Chip; 2] {
    let chips = [0, 1].map(|node| Chip(cluster.soc(node)));
    for (port, chip) in chips.iter().enumerate() {
        chip.start_hyperlink(port);
        chip.map_segment(port, 2, (ARENA + MAPPED) | 21);
    }
    for (port, chip) in chips.iter().enumerate() {
        chip.await_bits(HYPERLINK[port] + 8, 1, 1);
    }
    chips
}

/// A new cluster of two such nodes.
pub fn pair(seed: u64) -> (Cluster, [Chip; 2]) {
    let cluster = stepped(&line(LinkKind::Hyperlink, 2), seed);
    let chips = hyperlink_pair(&cluster);
    (cluster, chips)
}

/// Where `hyperlink_pair` maps segment 2, and where the first node sees it.
pub const MAPPED: u32 = 4 << 20;
pub const SEGMENT_2: u32 = 0x4080_0000;
