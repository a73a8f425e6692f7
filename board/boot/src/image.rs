//! The file that a node boots.
//!
//! ```text
//! U-Boot's legacy header   64 bytes, which U-Boot checks and leaves behind
//! core 0's program         from LOAD_ADDRESS: eight vectors, three words, the Layout, the rest
//! the manifest             in postcard's encoding, where the program's last byte ends
//! each other program       of the node's cores, likewise with the manifest
//! ```

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use zerocopy::big_endian::U32;
use zerocopy::{Immutable, IntoBytes};

use crate::decoder::decode;
use crate::layout::{CORES, DATA, Layout, Needs};
use crate::{CRC, Manifest, Refusal, Settings};

/// Where the program is loaded and entered.
pub const LOAD_ADDRESS: u32 = 0x8000_0000;

/// The room for a node's programs and their manifests together.
pub const MAX_BYTES: usize = 16 << 20;

/// Where U-Boot downloads an image to, clear of the program and of the boot monitor.
const DOWNLOAD_ADDRESS: u32 = 0x8800_0000;

/// U-Boot's `SYS_BOOTM_LEN` on this board: `bootm` refuses more.
const BOOTM_BYTES: usize = 8 << 20;

/// "K2F", and the version of the manifest that a program reads.
pub const FORMAT: u32 = 0x4B32_4603;

/// That of programs whose manifest ends before its [`Manifest::wiring`], and that have no [`Layout`].
const FORMAT_2: u32 = 0x4B32_4602;

/// The offset of [`FORMAT`] in the program. The next words are the address of the manifest, and the
/// end of the program's static data.
const FORMAT_OFFSET: usize = 0x20;
const LAYOUT_OFFSET: usize = 0x2C;

/// A program cannot be made into an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The program lacks k2mpi's start-up code.
    #[error("it was not linked with k2mpi's firmware platform and linker script")]
    NotFirmware,
    /// The program was built with another version of k2mpi.
    #[error("it reads manifests of version {0}, and this k2mpi writes {ours}", ours = FORMAT as u8)]
    Version(u8),
    /// The program is of format 2, and the job has [`Settings`] for it.
    #[error(
        "it is from an older k2mpi, which cannot take these parameters or be profiled; relink it"
    )]
    NoSettings,
    /// The program and the manifest exceed [`MAX_BYTES`].
    #[error("its image would have {0} bytes, and there is room for {MAX_BYTES}")]
    TooLarge(usize),
    /// The ranks' static data and stacks do not fit below the arena.
    #[error(
        "the static data and stacks of one node's ranks exceed {} MiB; allocate large arrays instead",
        DATA.len() >> 20
    )]
    TooMuchData,
    /// The program is of format 2, and the job needs more.
    #[error("it can only be a job's one program, with one rank a node; link it with this k2mpi")]
    OneRankANode,
}

/// The bytes to load at [`LOAD_ADDRESS`] on a node whose cores run `programs`, of which there are
/// from one to [`CORES`].
pub fn payload(programs: &[&[u8]], manifest: &Manifest) -> Result<Vec<u8>, Error> {
    assert!((1..=CORES).contains(&programs.len()));
    let mut payload = Vec::new();
    let mut needs = Vec::<Needs>::new();
    for (core, &program) in programs.iter().enumerate() {
        if let Some(earlier) = programs[..core].iter().position(|&it| it == program) {
            needs.push(needs[earlier]);
            continue;
        }
        let part = with_manifest(program, manifest)?;
        if word(program, FORMAT_OFFSET)? == FORMAT_2 {
            let is_simple = programs.len() == 1 && manifest.later_programs.is_empty();
            return if is_simple { within_limit(part) } else { Err(Error::OneRankANode) };
        }
        payload.resize(payload.len().next_multiple_of(size_of::<u64>()), 0);
        let (offset, bytes) = (payload.len() as u32, part.len() as u32);
        needs.push(Needs { offset, bytes, data_end: word(program, FORMAT_OFFSET + 8)? });
        payload.extend(part);
        payload = within_limit(payload)?;
    }
    let layout = Layout::new(&needs).ok_or(Error::TooMuchData)?;
    for program in needs {
        let room = payload[program.offset as usize..].get_mut(LAYOUT_OFFSET..);
        room.and_then(|room| layout.write_to_prefix(room).ok()).ok_or(Error::NotFirmware)?;
    }
    Ok(payload)
}

/// `program`, followed by `manifest` in the format that it reads.
fn with_manifest(program: &[u8], manifest: &Manifest) -> Result<Vec<u8>, Error> {
    let format = word(program, FORMAT_OFFSET)?;
    let place = word(program, FORMAT_OFFSET + 4)?.wrapping_sub(LOAD_ADDRESS) as usize;
    if format >> 8 != FORMAT >> 8 || !(program.len()..=MAX_BYTES).contains(&place) {
        return Err(Error::NotFirmware);
    }
    let mut bytes = program.to_vec();
    bytes.resize(place, 0);
    let bytes = match format {
        FORMAT => {
            let Manifest { wiring, later_programs, settings, .. } = manifest;
            postcard::to_extend(&(manifest, wiring, later_programs, settings), bytes)
        }
        FORMAT_2 if manifest.settings != Settings::default() => return Err(Error::NoSettings),
        FORMAT_2 => postcard::to_extend(manifest, bytes),
        other => return Err(Error::Version(other as u8)),
    };
    Ok(bytes.expect("any manifest can be encoded"))
}

fn word(program: &[u8], offset: usize) -> Result<u32, Error> {
    let bytes = program.get(offset..).and_then(<[u8]>::first_chunk);
    bytes.copied().map(u32::from_le_bytes).ok_or(Error::NotFirmware)
}

fn within_limit(payload: Vec<u8>) -> Result<Vec<u8>, Error> {
    if payload.len() > MAX_BYTES { Err(Error::TooLarge(payload.len())) } else { Ok(payload) }
}

/// Decodes the manifest at the start of `bytes`, if there is one.
pub fn manifest(bytes: &[u8]) -> Option<Manifest> {
    let (mut manifest, rest): (Manifest, _) = postcard::take_from_bytes(bytes).ok()?;
    if !rest.is_empty() {
        (manifest.wiring, manifest.later_programs, manifest.settings) =
            postcard::from_bytes(rest).ok()?;
    }
    Some(manifest)
}

/// The same in far less code, for firmware, whose manifest is of the present format.
pub fn manifest_or<R: Refusal>(bytes: &[u8]) -> Manifest {
    let (manifest, wiring, later_programs, settings) = decode::<_, R>(bytes);
    Manifest { wiring, later_programs, settings, ..manifest }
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
