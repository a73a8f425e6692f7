//! From TI's `cslr_srio.h` and its `keystone_rio` driver.

use arbitrary_int::{u2, u3, u4, u6, u20};
use bitbybit::bitfield;
use k2mpi_bus::{Register, values};

pub const PCR: Register<PeripheralControl> = Register::at(0x0004);
pub const PER_SET_CNTL: Register<Settings> = Register::at(0x0014);
pub const GBL_EN: Register = Register::at(0x0024);
pub const LSU_SETUP0: Register = Register::at(0x0DE0);
pub const LSU_SETUP1: Register = Register::at(0x0DE4);
pub const DEV_ID: Register = Register::at(0xB000);
pub const BASE_ID: Register<BaseId> = Register::at(0xB060);
pub const COMPONENT_TAG: Register = Register::at(0xB06C);
pub const SP_LT_CTL: Register = Register::at(0xB120);
pub const SP_RT_CTL: Register = Register::at(0xB124);
pub const SP_GEN_CTL: Register<GeneralControl> = Register::at(0xB13C);
pub const ERR_EN: Register = Register::at(0xC00C);
pub const PLM_SP_PATH_CTL: Register<PathControl> = Register::at(0x1_B0B0);
pub const EM_DEV_PW_EN: Register = Register::at(0x1_B934);
pub const PRESCALAR_SRV_CLK: Register = Register::at(0x1_BD30);
pub const LOCAL_ERR_EN: Register = Register::at(0x1_BD4C);

/// The names and offsets of the registers for a diagnostic dump. Reading them has no side effect.
pub const DUMPED_REGISTERS: [(&str, u32); 10] = [
    ("PCR", PCR.offset()),
    ("PER_SET_CNTL", PER_SET_CNTL.offset()),
    ("LSU_SETUP0", LSU_SETUP0.offset()),
    ("LSU_SETUP1", LSU_SETUP1.offset()),
    ("DEV_ID", DEV_ID.offset()),
    ("BASE_ID", BASE_ID.offset()),
    ("SP_LT_CTL", SP_LT_CTL.offset()),
    ("SP_RT_CTL", SP_RT_CTL.offset()),
    ("PLM_SP_PATH_CTL", PLM_SP_PATH_CTL.offset()),
    ("PRESCALAR_SRV_CLK", PRESCALAR_SRV_CLK.offset()),
];

/// Like [`DUMPED_REGISTERS`], for one port.
pub const fn dumped_port_registers(port: u8) -> [(&'static str, u32); 4] {
    [
        ("ACKID_STAT", ackid_stat(port).offset()),
        ("CTL2", sp_ctl2(port).offset()),
        ("ERR_STAT", err_stat(port).offset()),
        ("CTL", sp_ctl(port).offset()),
    ]
}

/// Registers, LSUs, inbound DirectIO, the two message units and the four ports.
pub const BLOCKS: core::ops::Range<u8> = 0..9;
pub const LSU_BLOCK: u8 = 1;

pub const fn blk_en(block: u8) -> Register {
    Register::nth(0x002C, 8, block)
}

pub const fn blk_en_stat(block: u8) -> Register {
    Register::nth(0x0030, 8, block)
}

pub const fn pf_16b_cntl(entry: u8) -> Register<WideBounds> {
    Register::nth(0x00E0, 8, entry)
}

pub const fn pf_8b_cntl(entry: u8) -> Register<NarrowBounds> {
    Register::nth(0x00E4, 8, entry)
}

pub const fn lm_req(port: u8) -> Register {
    Register::nth(0xB140, 0x20, port)
}

pub const fn lm_resp(port: u8) -> Register<LinkResponse> {
    Register::nth(0xB144, 0x20, port)
}

pub const fn ackid_stat(port: u8) -> Register<AckIds> {
    Register::nth(0xB148, 0x20, port)
}

pub const fn sp_ctl2(port: u8) -> Register<RateControl> {
    Register::nth(0xB154, 0x20, port)
}

pub const fn err_stat(port: u8) -> Register<PortStatus> {
    Register::nth(0xB158, 0x20, port)
}

pub const fn sp_ctl(port: u8) -> Register<PortControl> {
    Register::nth(0xB15C, 0x20, port)
}

pub const fn sp_rate_en(port: u8) -> Register {
    Register::nth(0xC044, 0x40, port)
}

pub const fn plm_sp_int_enable(port: u8) -> Register {
    Register::nth(0x1_B094, 0x80, port)
}

pub const fn plm_sp_all_int_en(port: u8) -> Register {
    Register::nth(0x1_B0A0, 0x80, port)
}

pub const fn plm_sp_discovery_timer(port: u8) -> Register {
    Register::nth(0x1_B0B4, 0x80, port)
}

pub const fn plm_sp_silence_timer(port: u8) -> Register {
    Register::nth(0x1_B0B8, 0x80, port)
}

pub const fn plm_sp_vmin_exp(port: u8) -> Register {
    Register::nth(0x1_B0BC, 0x80, port)
}

pub const fn plm_sp_long_cs_tx1(port: u8) -> Register {
    Register::nth(0x1_B0E0, 0x80, port)
}

pub const fn tlm_sp_control(port: u8) -> Register<Admission> {
    Register::nth(0x1_B380, 0x80, port)
}

pub const fn brr_ctl(port: u8, entry: u8) -> Register {
    Register::nth(0x1_B3A0 + 0x80 * port as u32, 0x10, entry)
}

pub const fn brr_pattern_match(port: u8, entry: u8) -> Register<Pattern> {
    Register::nth(0x1_B3A4 + 0x80 * port as u32, 0x10, entry)
}

pub const fn lsu(unit: u8) -> u32 {
    0x0D00 + 0x1C * unit as u32
}

// In an LSU.
pub const REMOTE_HIGH: Register = Register::at(0x00);
pub const REMOTE_LOW: Register = Register::at(0x04);
pub const LOCAL: Register = Register::at(0x08);
pub const COUNT: Register<Count> = Register::at(0x0C);
pub const ADDRESSING: Register<Addressing> = Register::at(0x10);
/// Writing it submits the command.
pub const PACKET: Register<Packet> = Register::at(0x14);
/// Reading it takes the lock, if that is free.
pub const LOCK: Register<Lock> = Register::at(0x18);
pub const CONTROL: Register<LsuControl> = Register::at(0x18);

/// A completion code, in bits 3:1 of a result. Bit 0 is its context.
pub const CODE: u32 = 0xE;

/// The register that holds one of the 48 results, which have four bits each.
pub const fn lsu_stat(result: u8) -> Register {
    Register::nth(0x0DE8, 4, result / 8)
}

/// Where a unit's results start, whatever the split of the shadow slots.
pub const fn first_result(unit: u8) -> u8 {
    // An array by value would be built on the stack for each command.
    const FIRST_RESULTS: &[u8; 8] = &[0, 9, 15, 20, 24, 33, 39, 44];
    FIRST_RESULTS[unit as usize % 8]
}

/// What TI's Linux driver writes when it forwards: responses keep their requests' priority.
pub const FORWARDING_SETTINGS: Settings = Settings::new_with_raw_value(0x0029_C100);
/// An enabled base routing register that also takes maintenance packets.
pub const BRR_LOCAL: u32 = 0x8400_0000;
pub const INPUT_STATUS: u32 = 4;
/// Packet-not-accepted and an input-status request in one control symbol.
pub const NOT_ACCEPTED_AND_INPUT_STATUS: u32 = 0x2003_F044;
/// The bits of `ERR_STAT` that clear when 1 is written.
pub const PORT_HISTORY: u32 = 0x0712_0214;

#[bitfield(u32)]
pub struct PeripheralControl {
    #[bit(2, rw)]
    enabled: bool,
}

#[bitfield(u32)]
pub struct Settings {
    /// The logical layer takes every packet, so that none is forwarded.
    #[bit(27, rw)]
    consume_all: bool,
    #[bit(24, rw)]
    boot_complete: bool,
    /// TI's driver sets these two when it forwards. The second has no published name.
    #[bit(21, w)]
    no_promotion: bool,
    #[bit(8, w)]
    bit_8: bool,
}

#[bitfield(u32)]
pub struct BaseId {
    #[bits(16..=23, rw)]
    narrow: u8,
    #[bits(0..=15, rw)]
    wide: u16,
}

#[bitfield(u32)]
pub struct GeneralControl {
    #[bit(30, w)]
    master_enable: bool,
    #[bit(29, w)]
    discovered: bool,
}

#[bitfield(u32)]
pub struct PathControl {
    #[bits(8..=10, w)]
    lanes: u3,
    #[bits(0..=2, rw)]
    mode: u3,
}

#[bitfield(u32)]
pub struct WideBounds {
    #[bits(16..=31, rw)]
    upper: u16,
    #[bits(0..=15, rw)]
    lower: u16,
}

#[bitfield(u32)]
pub struct NarrowBounds {
    /// For both sizes of ID.
    #[bits(16..=17, rw)]
    port: u2,
    #[bits(8..=15, rw)]
    upper: u8,
    #[bits(0..=7, rw)]
    lower: u8,
}

#[bitfield(u32)]
pub struct LinkResponse {
    /// Reading clears it.
    #[bit(31, r)]
    valid: bool,
    #[bits(5..=10, r)]
    expected_ack_id: u6,
}

#[bitfield(u32)]
pub struct AckIds {
    #[bit(31, w)]
    drop_outstanding: bool,
    #[bits(8..=13, rw)]
    outstanding: u6,
    #[bits(0..=5, rw)]
    outbound: u6,
}

#[bitfield(u32)]
pub struct RateControl {
    /// 5, 3.125, 2.5 and 1.25 Gbaud.
    #[bit(18, rw, stride = 2)]
    enable: [bool; 4],
}

#[bitfield(u32)]
pub struct PortStatus {
    #[bit(1, r)]
    ok: bool,
    #[bit(2, r)]
    error: bool,
    #[bit(8, r)]
    input_stopped: bool,
    #[bit(16, r)]
    output_stopped: bool,
}

#[bitfield(u32)]
pub struct PortControl {
    #[bit(23, w)]
    disable: bool,
    #[bit(22, w)]
    output: bool,
    #[bit(21, w)]
    input: bool,
}

#[bitfield(u32)]
pub struct Admission {
    #[bit(21, rw)]
    foreign_ids: bool,
    #[bit(20, w)]
    all_maintenance: bool,
}

#[bitfield(u32)]
pub struct Pattern {
    #[bits(16..=31, w)]
    id: u16,
    #[bits(0..=15, w)]
    mask: u16,
}

#[bitfield(u32)]
pub struct Count {
    /// Sends a doorbell after the data.
    #[bit(31, w)]
    rings: bool,
    /// Zero means 1 MiB.
    #[bits(0..=19, w)]
    bytes: u20,
}

#[bitfield(u32)]
pub struct Addressing {
    #[bits(16..=31, w)]
    destination: u16,
    #[bit(10, w)]
    wide_id: bool,
    #[bits(8..=9, w)]
    port: u2,
}

#[bitfield(u32)]
pub struct Packet {
    #[bits(16..=31, w)]
    doorbell: u16,
    #[bits(8..=15, w)]
    hop_count: u8,
    /// FTYPE and TTYPE.
    #[bits(0..=7, w)]
    kind: u8,
}

#[bitfield(u32)]
pub struct Lock {
    #[bit(31, r)]
    busy: bool,
    #[bit(30, r)]
    full: bool,
    #[bit(4, r)]
    context: bool,
    #[bits(0..=3, r)]
    slot: u4,
}

#[bitfield(u32)]
pub struct LsuControl {
    #[bits(28..=31, w)]
    privilege: u4,
    #[bit(27, w)]
    drop_lock: bool,
    #[bit(1, w)]
    restart: bool,
    #[bit(0, w)]
    flush: bool,
}

values!(PeripheralControl, Settings, BaseId, GeneralControl, PathControl, WideBounds, NarrowBounds);
values!(LinkResponse, AckIds, RateControl, PortStatus, PortControl, Admission, Pattern);
values!(Count, Addressing, Packet, Lock, LsuControl);
