//! Reading and checking the DSP images that `k2mpi cc --dsp` makes.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_k2h::dsp::{Image, LOCAL_MEMORY};
use object::elf::{ELFMAG, EM_TI_C6000, FileHeader32, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, LittleEndian};

use k2mpi_params::limits;

/// The symbol that marks an image for the model. The simulator fills it in as it loads the image.
pub const MODEL_SYMBOL: &std::ffi::CStr = c"k2dsp_machine_2";

/// The part of a core's L2 memory that is not cache. It holds the image, scratch and the stack.
pub const SRAM_BYTES: usize = 768 << 10;

/// The least that an image must leave for the stack, as in `k2dsp.ld`.
const STACK_BYTES: usize = 32 << 10;

/// A DSP image, of one kind or the other.
#[derive(Debug, PartialEq, Eq)]
pub enum ImageFile {
    /// A C6000 program, for real cores.
    C6000(Image),
    /// A library for the host, which stands in for the program on virtual cores.
    Host,
}

impl ImageFile {
    /// Reads an image for real cores.
    pub fn for_boards(path: &Path) -> Result<Image> {
        match Self::read(path)? {
            Self::C6000(image) => Ok(image),
            Self::Host => bail!("{} is for virtual SoCs; build it without --sim", path.display()),
        }
    }

    /// What a virtual core is loaded with: any C6000 code, and the words that tell the `mpirun` with
    /// the process ID `launcher` to run the core.
    #[cfg(feature = "sim")]
    pub fn for_model(path: &Path, launcher: u32) -> Result<Image> {
        let mut image = match Self::read(path)? {
            Self::C6000(image) => image,
            Self::Host => Image { entry: LOCAL_MEMORY.start, segments: Vec::new() },
        };
        let (address, words) = k2mpi_model::Dsp::stand_in(launcher);
        image.segments.push((address, words.into()));
        Ok(image)
    }

    /// The room that the code and variables of a host-built image take.
    pub fn host_bytes(path: &Path) -> Result<usize> {
        host_bytes(&limits::read(path, limits::PROGRAM_BYTES)?)
    }

    /// Describes an address in the code of an image of either kind, by its function and source line
    /// if they are known.
    pub fn locate(path: &Path, address: u32) -> String {
        match crate::stack::describe_in_file(path, address as usize).as_slice() {
            [] => format!("at {address:#X}"),
            frames => format!("in {}", frames.join(", called from ")),
        }
    }

    /// Reads an image of either kind.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&limits::read(path, limits::PROGRAM_BYTES)?);
        read().with_context(|| format!("cannot use the DSP image {}", path.display()))
    }

    fn parse(elf: &[u8]) -> Result<Self> {
        let header = FileHeader32::<LittleEndian>::parse(elf).ok();
        let Some(header) = header.filter(|it| it.e_machine(LittleEndian) == EM_TI_C6000) else {
            let symbol = MODEL_SYMBOL.to_bytes_with_nul();
            let is_ours =
                elf.starts_with(&ELFMAG) && elf.windows(symbol.len()).any(|it| it == symbol);
            ensure!(is_ours, "it was not made by this version's `k2mpi cc --dsp`");
            let (needed, room) = (host_bytes(elf)?, SRAM_BYTES - STACK_BYTES);
            ensure!(
                needed <= room,
                "its code and variables take {} KiB, and a core's L2 memory has room for {}. Pass \
                 large arrays to the kernels as buffers",
                needed.div_ceil(1024),
                room >> 10
            );
            return Ok(Self::Host);
        };
        let mut image = Image { entry: header.e_entry(LittleEndian), segments: Vec::new() };
        ensure!(
            LOCAL_MEMORY.contains(&image.entry) && image.entry.is_multiple_of(1024),
            "its entry point, {:#X}, is not a multiple of 1 KiB in a core's L2 memory",
            image.entry
        );
        for segment in header.program_headers(LittleEndian, elf)? {
            let data = segment.data(LittleEndian, elf).ok().context("it has been cut short")?;
            if segment.p_type(LittleEndian) != PT_LOAD || data.is_empty() {
                continue;
            }
            let start = segment.p_paddr(LittleEndian);
            ensure!(
                LOCAL_MEMORY.contains(&start)
                    && data.len() <= (LOCAL_MEMORY.end - start) as usize
                    && start.is_multiple_of(4),
                "its segment at {start:#X} is not whole words of a core's L2 memory"
            );
            let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &it| word << 8 | u32::from(it));
            image.segments.push((start, data.chunks(4).map(word).collect()));
        }
        Ok(Self::C6000(image))
    }
}

fn host_bytes(elf: &[u8]) -> Result<usize> {
    #[cfg(target_pointer_width = "32")]
    type Header = FileHeader32<Endianness>;
    #[cfg(target_pointer_width = "64")]
    type Header = object::elf::FileHeader64<Endianness>;

    let (header, order) =
        (Header::parse(elf).context("it is for another host")?, Endianness::default());
    let segments =
        header.program_headers(order, elf)?.iter().filter(|it| it.p_type(order) == PT_LOAD);
    let ends = segments.map(|it| it.p_vaddr(order).saturating_add(it.p_memsz(order)));
    Ok(ends.max().unwrap_or(0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An ELF file with one segment, of the five bytes 1 to 5.
    fn elf(entry: u32, start: u32) -> Vec<u8> {
        let identity = [u32::from_le_bytes(ELFMAG), 0x01_0101, 0, 0];
        let header = [2 | u32::from(EM_TI_C6000) << 16, 1, entry, 52, 0, 0, 52 | 32 << 16, 1, 0];
        let segment = [PT_LOAD, 84, start, start, 5, 5, 7, 4];
        let words = identity.into_iter().chain(header).chain(segment);
        words.flat_map(u32::to_le_bytes).chain(1..=5).collect()
    }

    #[test]
    fn an_image_for_real_cores_must_lie_in_their_own_memory() {
        let segments = vec![(0x80_0400, vec![0x0403_0201, 5])];
        let expected = ImageFile::C6000(Image { entry: 0x80_0400, segments });
        assert_eq!(ImageFile::parse(&elf(0x80_0400, 0x80_0400)).unwrap(), expected);
        for (bytes, fault) in [
            (&elf(0x80_0020, 0x80_0000)[..], "its entry point, 0x800020"),
            (&elf(0x80_0000, 0x8F_FFFC), "its segment at 0x8FFFFC"),
            (&elf(0x80_0000, 0x0C00_0000), "its segment at 0xC000000"),
            (&elf(0x80_0000, 0x80_0000)[..86], "cut short"),
            (b"int main;", "not made by"),
        ] {
            let error = ImageFile::parse(bytes).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
