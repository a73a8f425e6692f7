//! The file that a node boots.
//!
//! ```text
//! U-Boot's legacy header   64 bytes, which U-Boot checks and leaves behind
//! the program              from LOAD_ADDRESS: eight vectors, then FORMAT, then the rest
//! the manifest             in postcard's encoding, where the program's last byte ends
//! ```

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use zerocopy::big_endian::U32;
use zerocopy::{Immutable, IntoBytes};

use crate::{CRC, Manifest, Wiring};

/// Where the program is loaded and entered.
pub const LOAD_ADDRESS: u32 = 0x8000_0000;

/// The room for the program and the manifest together.
pub const MAX_BYTES: usize = 16 << 20;

/// Where U-Boot downloads an image to, clear of the program and of the boot monitor.
const DOWNLOAD_ADDRESS: u32 = 0x8800_0000;

/// U-Boot's `SYS_BOOTM_LEN` on this board: `bootm` refuses more.
const BOOTM_BYTES: usize = 8 << 20;

/// "K2F", and the version of the manifest that a program reads.
pub const FORMAT: u32 = 0x4B32_4603;

/// That of programs whose manifest ends before its [`Manifest::wiring`].
const FORMAT_2: u32 = 0x4B32_4602;

/// The offset of [`FORMAT`] in the program. The next word is the address of the manifest.
const FORMAT_OFFSET: usize = 0x20;

/// A program cannot be made into an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The program lacks k2mpi's start-up code.
    #[error("it was not linked with k2mpi's firmware platform and linker script")]
    NotFirmware,
    /// The program was built with another version of k2mpi.
    #[error("it reads manifests of version {0}, and this k2mpi writes {ours}", ours = FORMAT as u8)]
    Version(u8),
    /// The program and the manifest exceed [`MAX_BYTES`].
    #[error("its image would have {0} bytes, and there is room for {MAX_BYTES}")]
    TooLarge(usize),
}

/// The bytes to load at [`LOAD_ADDRESS`]: `program`, followed by `manifest`.
pub fn payload(program: &[u8], manifest: &Manifest) -> Result<Vec<u8>, Error> {
    let word = |at: usize| Some(u32::from_le_bytes(*program.get(at..)?.first_chunk()?));
    let format = word(FORMAT_OFFSET).filter(|format| format >> 8 == FORMAT >> 8);
    let wiring = match format.ok_or(Error::NotFirmware)? {
        FORMAT => Some(&manifest.wiring),
        FORMAT_2 => None,
        other => return Err(Error::Version(other as u8)),
    };
    let room = program.len()..=MAX_BYTES;
    let place = word(FORMAT_OFFSET + 4).map(|address| address.wrapping_sub(LOAD_ADDRESS) as usize);
    let mut payload = program.to_vec();
    payload.resize(place.filter(|place| room.contains(place)).ok_or(Error::NotFirmware)?, 0);
    let payload = match wiring {
        Some(wiring) => postcard::to_extend(&(manifest, wiring), payload),
        None => postcard::to_extend(manifest, payload),
    };
    let payload = payload.expect("any manifest can be encoded");
    if payload.len() > MAX_BYTES { Err(Error::TooLarge(payload.len())) } else { Ok(payload) }
}

/// Decodes the manifest at the start of `bytes`, if there is one.
pub fn manifest(bytes: &[u8]) -> Option<Manifest> {
    let (manifest, rest) = postcard::take_from_bytes(bytes).ok()?;
    let wiring =
        if rest.is_empty() { Wiring::default() } else { postcard::from_bytes(rest).ok()? };
    Some(Manifest { wiring, ..manifest })
}

/// `struct legacy_img_hdr` of U-Boot's `include/image.h`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: U32,
    header_crc: U32,
    time: U32,
    size: U32,
    load: U32,
    entry: U32,
    data_crc: U32,
    system: u8,
    architecture: u8,
    kind: u8,
    compression: u8,
    name: [u8; 32],
}

/// Wraps a [`payload`] as a stand-alone program for U-Boot's `bootm`. It carries no date, so the
/// same input gives the same file.
pub fn for_u_boot(payload: &[u8], name: &str) -> Vec<u8> {
    let mut header = Header {
        magic: 0x2705_1956.into(),
        header_crc: 0.into(),
        time: 0.into(),
        size: (payload.len() as u32).into(),
        load: LOAD_ADDRESS.into(),
        entry: LOAD_ADDRESS.into(),
        data_crc: CRC.checksum(payload).into(),
        system: 17,      // IH_OS_U_BOOT
        architecture: 2, // IH_ARCH_ARM
        kind: 1,         // IH_TYPE_STANDALONE
        compression: 0,
        name: [0; 32],
    };
    let name = &name.as_bytes()[..name.floor_char_boundary(header.name.len() - 1)];
    header.name[..name.len()].copy_from_slice(name);
    header.header_crc = CRC.checksum(header.as_bytes()).into();
    [header.as_bytes(), payload].concat()
}

/// What to type at U-Boot's prompt to boot `file`, which has at most `bytes` bytes.
///
/// The boot monitor comes first, since only it can give a program the timer's rate, the
/// floating-point unit and coherent caches. `bootm` only checks and copies, and `go` starts the
/// program: the `bootm` of U-Boot 2013.01 would jump to the entry point with its bytes swapped.
pub fn boot_line(file: &str, bytes: usize) -> String {
    let load = if bytes <= BOOTM_BYTES {
        format!("bootm {DOWNLOAD_ADDRESS:#x}")
    } else {
        let payload = DOWNLOAD_ADDRESS + size_of::<Header>() as u32;
        format!("iminfo {DOWNLOAD_ADDRESS:#x} && cp.b {payload:#x} {LOAD_ADDRESS:#x} $filesize")
    };
    format!(
        "setenv autostart no; run get_mon_net run_mon && tftp {DOWNLOAD_ADDRESS:#x} {file} && \
         {load} && go {LOAD_ADDRESS:#x}"
    )
}
