//! The format of a persistent window's file: a header, and then the regions.
//!
//! The header is the magic, the version and the number of regions as 32-bit words, each region's
//! size and unit as 64-bit ones, and zeros up to the first region. Its last four bytes are the
//! CRC-32 of the rest. Version 1 has no such checksum, and is otherwise the same. All is
//! little-endian.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use crc::{CRC_32_ISO_HDLC, Crc};
use k2mpi_core::WindowRegion;

const MAGIC: &[u8; 8] = b"k2mpiwin";
const VERSION: u32 = 2;
const FIXED_BYTES: usize = 16;
const ENTRY_BYTES: usize = 16;
const CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// As many as a job can have ranks. It keeps a damaged count from filling memory.
const MOST_REGIONS: usize = 1 << 20;

/// No two regions share a pair of cache lines.
const ALIGNMENT: usize = 128;

const DAMAGED: &str = "its file is damaged";

/// Where a file's regions lie.
pub struct Layout {
    pub regions: Vec<WindowRegion>,
    /// The length of the file.
    pub bytes: u64,
}

impl Layout {
    /// Lays out a new file, with regions of these sizes and units. `None` if it could not be
    /// mapped.
    pub fn new(shapes: &[(u64, u64)]) -> Option<Self> {
        Self::after(header_bytes(shapes.len(), size_of::<u32>()), shapes)
    }

    fn after(header_bytes: usize, shapes: &[(u64, u64)]) -> Option<Self> {
        let mut end = header_bytes as u64;
        let place = |&(size, unit): &(u64, u64)| {
            let offset = end.checked_next_multiple_of(ALIGNMENT as u64)?;
            end = offset.checked_add(size)?;
            Some(WindowRegion { offset, size, unit })
        };
        let regions = shapes.iter().map(place).collect::<Option<_>>()?;
        isize::try_from(end).ok().map(|_| Self { regions, bytes: end })
    }

    /// The header of a new file.
    pub fn header(&self) -> Vec<u8> {
        let count = self.regions.len();
        let mut header =
            [&MAGIC[..], &VERSION.to_le_bytes(), &(count as u32).to_le_bytes()].concat();
        let table = self.regions.iter().flat_map(|it| [it.size, it.unit]);
        header.extend(table.flat_map(u64::to_le_bytes));
        header.resize(header_bytes(count, size_of::<u32>()) - size_of::<u32>(), 0);
        header.extend(CHECKSUM.checksum(&header).to_le_bytes());
        header
    }

    /// Reads and checks the header of a file of either version.
    pub fn read(file: &File) -> Result<Self> {
        let mut header = vec![0; FIXED_BYTES];
        file.read_exact_at(&mut header, 0).context(DAMAGED)?;
        let words = header.strip_prefix(MAGIC).context(DAMAGED)?.as_chunks().0;
        let [version, count] = [0, 1].map(|index| u32::from_le_bytes(words[index]));
        ensure!(
            (1..=VERSION).contains(&version),
            "its format is version {version}, and this k2mpi reads 1 to {VERSION}"
        );
        let (count, checksum_bytes) =
            (count as usize, if version == 1 { 0 } else { size_of::<u32>() });
        ensure!((1..=MOST_REGIONS).contains(&count), DAMAGED);
        header.resize(header_bytes(count, checksum_bytes), 0);
        file.read_exact_at(&mut header, 0).context(DAMAGED)?;

        let (covered, checksum) = header.split_at(header.len() - checksum_bytes);
        let is_whole = version == 1 || checksum == CHECKSUM.checksum(covered).to_le_bytes();
        let (table, padding) = covered[FIXED_BYTES..].split_at(count * ENTRY_BYTES);
        ensure!(is_whole && padding.iter().all(|&byte| byte == 0), DAMAGED);

        let entries = table.as_chunks().0.as_chunks::<2>().0.iter();
        let shapes: Vec<_> = entries.map(|entry| entry.map(u64::from_le_bytes).into()).collect();
        let layout = Self::after(header.len(), &shapes).context(DAMAGED)?;
        let has_units = layout.regions.iter().all(|region| region.unit > 0);
        ensure!(layout.bytes == file.metadata()?.len() && has_units, DAMAGED);
        Ok(layout)
    }
}

fn header_bytes(regions: usize, checksum_bytes: usize) -> usize {
    (FIXED_BYTES + regions * ENTRY_BYTES + checksum_bytes).next_multiple_of(ALIGNMENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(header: &[u8], bytes: u64) -> Result<Vec<WindowRegion>> {
        let file = tempfile::tempfile()?;
        file.set_len(bytes).and_then(|()| file.write_all_at(header, 0))?;
        Ok(Layout::read(&file)?.regions)
    }

    #[test]
    fn a_header_is_these_bytes() {
        let header = Layout::new(&[(3, 8)]).unwrap().header();
        let start = b"k2mpiwin\x02\0\0\0\x01\0\0\0\x03\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0";
        assert_eq!(header, [&start[..], &[0; 92], &0x70478b83_u32.to_le_bytes()].concat());
        assert_eq!(read(&header, 131).unwrap(), [WindowRegion { offset: 128, size: 3, unit: 8 }]);
        assert!(read(&header, 130).is_err());
    }

    #[test]
    fn damage_to_any_byte_of_a_header_is_refused() {
        // The table of seven regions leaves no room for the checksum before the next boundary.
        for count in [1, 7] {
            let layout = Layout::new(&vec![(400, 4); count]).unwrap();
            assert_eq!(read(&layout.header(), layout.bytes).unwrap(), layout.regions);
            for at in 0..layout.header().len() {
                for bits in [1, 3, 12, 0x80] {
                    let mut header = layout.header();
                    header[at] ^= bits;
                    assert!(read(&header, layout.bytes).is_err(), "byte {at} of {count} regions");
                }
            }
        }
    }
}
