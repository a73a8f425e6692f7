//! A bare-metal program, from its ELF file to the bytes that are loaded.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k2mpi_boot::image::{self, LOAD_ADDRESS, MAX_BYTES};
use k2mpi_params::limits;
use object::LittleEndian;
use object::elf::{EM_ARM, FileHeader32, PT_LOAD, SHT_SYMTAB};
use object::read::elf::{FileHeader, ProgramHeader};

/// The start of the symbol at each such path, as `replaceable!` in `k2mpi-abi` names it.
const TIMED_PATH: &[u8] = b"k2mpi_timed.";

/// `nop`, in the ARM instruction set.
const NO_OPERATION: u32 = 0xE320_F000;

/// A program that is linked with k2mpi's firmware platform.
pub struct Program {
    /// Its ELF file.
    pub path: PathBuf,
    /// Its loadable segments, laid out from the load address.
    pub bytes: Vec<u8>,
    /// Its `argv`, with the program's name first.
    pub arguments: Vec<String>,
}

impl Program {
    /// Reads the ELF file at `path`. `arguments` does not include the program's name.
    pub fn read(path: &Path, mut arguments: Vec<String>) -> Result<Self> {
        let elf = limits::read(path, limits::PROGRAM_BYTES)
            .with_context(|| format!("cannot read {}", path.display()))?;
        arguments.insert(0, path.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let mut program = Self { path: path.to_owned(), bytes: Vec::new(), arguments };
        program.bytes = flatten(&elf).with_context(|| program.error_context())?;
        Ok(program)
    }

    /// Has each of the C library's functions take the path that times it. Each starts with a jump past
    /// that path, so that a program which is not profiled pays nothing.
    pub fn time_calls(&mut self) -> Result<()> {
        let elf = limits::read(&self.path, limits::PROGRAM_BYTES)?;
        let sections = FileHeader32::<LittleEndian>::parse(&*elf)?.sections(LittleEndian, &*elf)?;
        let symbols = sections.symbols(LittleEndian, &*elf, SHT_SYMTAB)?;
        ensure!(
            !symbols.is_empty(),
            "{} is stripped, so it cannot be profiled",
            self.path.display()
        );
        for symbol in symbols.iter() {
            if symbols.symbol_name(LittleEndian, symbol)?.starts_with(TIMED_PATH) {
                let jump = symbol.st_value.get(LittleEndian).wrapping_sub(LOAD_ADDRESS + 4);
                let jump = self.bytes.get_mut(jump as usize..).and_then(|it| it.first_chunk_mut());
                *jump.ok_or(image::Error::NotFirmware)? = NO_OPERATION.to_le_bytes();
            }
        }
        Ok(())
    }

    pub(super) fn error_context(&self) -> String {
        format!("{} cannot be booted", self.path.display())
    }
}

/// Lays out the loadable segments, as `objcopy -O binary` does.
fn flatten(elf: &[u8]) -> Result<Vec<u8>> {
    let header = FileHeader32::<LittleEndian>::parse(elf).ok();
    let header = header
        .filter(|header| header.is_little_endian() && header.e_machine(LittleEndian) == EM_ARM)
        .context("it is not an ELF file for 32-bit ARM")?;
    let mut bytes = Vec::new();
    for segment in header.program_headers(LittleEndian, elf)? {
        let data = segment.data(LittleEndian, elf).ok().context("it has been cut short")?;
        if segment.p_type(LittleEndian) != PT_LOAD || data.is_empty() {
            continue;
        }
        let start = segment.p_paddr(LittleEndian).wrapping_sub(LOAD_ADDRESS) as usize;
        let end = start.saturating_add(data.len());
        ensure!(end <= MAX_BYTES, image::Error::NotFirmware);
        bytes.resize(bytes.len().max(end), 0);
        bytes[start..end].copy_from_slice(data);
    }
    Ok(bytes)
}
