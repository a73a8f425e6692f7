//! The drivers that map registers: Linux's `uio_pdrv_genirq`, and TI's `uio_module_drv`.

use std::ops::Range;
use std::time::Duration;
use std::{fs, io};

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::Generation;
use nix::errno::Errno;

use crate::boards::CLOCKS;
use crate::file::Driver;
use crate::tree::Node;
use crate::{Kernel, PAGE};

const PSC: BusAddress = BusAddress(0x0235_0000);

impl Kernel {
    /// Without `of_id` the driver binds to nothing.
    pub(crate) fn probe_uio(&self, tree: &Node, of_id: Option<&String>) -> io::Result<()> {
        for node in of_id.map_or(Vec::new(), |compatible| tree.compatible_with(compatible)) {
            let name = node.text("linux,uio-name").unwrap_or(&node.name);
            self.list_maps(&self.add_uio(name, node, node.reg())?, &node.reg())?;
        }
        Ok(())
    }

    pub(crate) fn probe_ti_uio(&self, tree: &Node) -> io::Result<()> {
        for node in tree.compatible_with("ti,uio-module-drv") {
            match tree.follow(node, "clocks") {
                Some(clock) if !clock.is_enabled() => continue,
                Some(clock) if !self.0.is_already_running => self.enable_clock(&clock.name),
                _ => {}
            }
            let range =
                |&[start, size]: &[u32; 2]| start.into()..u64::from(start) + u64::from(size);
            let maps: Vec<_> = node.cells("mem").as_chunks().0.iter().map(range).collect();
            if self.generation() == Generation::M800 {
                self.add_device("misc", &node.name, &Driver::MapsByAddress(maps))?;
            } else {
                let driver = Driver::MapsByIndex(maps.clone());
                self.list_maps(&self.add_device("misc", &node.name, &driver)?, &maps)?;
            }
            // This one is only for the interrupt.
            if node.has("interrupts") {
                self.add_uio(&node.name, node, Vec::new())?;
            }
        }
        Ok(())
    }

    fn add_uio(&self, name: &str, node: &Node, maps: Vec<Range<u64>>) -> io::Result<String> {
        let number = fs::read_dir(self.path("sys/class/uio")).map_or(0, Iterator::count);
        let driver = match node.cells("interrupts").get(1) {
            Some(&spi) => Driver::Uio { maps, spi },
            None => Driver::MapsByIndex(maps),
        };
        let folder = self.add_device("uio", &format!("uio{number}"), &driver)?;
        self.append(&format!("{folder}/name"), name)?;
        Ok(folder)
    }

    fn list_maps(&self, device: &str, maps: &[Range<u64>]) -> io::Result<()> {
        for (index, map) in maps.iter().enumerate() {
            for (name, value) in [("addr", map.start), ("size", map.end - map.start)] {
                let file = format!("{device}/maps/map{index}/{name}");
                self.append(&file, &format!("{value:#018x}"))?;
            }
        }
        Ok(())
    }

    /// Powers a peripheral, as Linux's clock driver does. Nothing else in it is set.
    fn enable_clock(&self, name: &str) {
        let Some(&(_, domain, module)) = CLOCKS.iter().find(|clock| clock.0 == name) else {
            return;
        };
        let soc = self.soc();
        let (pdctl, mdctl) = (PSC + (0x300 + 4 * domain), PSC + (0xA00 + 4 * module));
        let (ptcmd, ptstat) = (PSC + 0x120, PSC + 0x128);
        let settle = || {
            while soc.read(ptstat) & 1 << domain != 0 {
                soc.delay(Duration::from_micros(5));
            }
        };
        settle();
        soc.write(pdctl, soc.read(pdctl) | 1);
        soc.write(mdctl, soc.read(mdctl) & !0x1F | 3);
        soc.write(ptcmd, 1 << domain);
        settle();
    }
}

/// The physical address that `mmap` gives where the offset is a map's index, in pages.
pub fn by_index(maps: &[Range<u64>], offset: u64, len: u64) -> Result<u64, Errno> {
    let map = pages(maps.get((offset / PAGE) as usize).ok_or(Errno::EINVAL)?);
    (len <= map.end - map.start).then_some(map.start).ok_or(Errno::EINVAL)
}

/// The same where the offset is the address itself.
pub fn by_address(maps: &[Range<u64>], offset: u64, len: u64) -> Result<u64, Errno> {
    let holds = |map: Range<u64>| map.start <= offset && offset + len <= map.end;
    maps.iter().map(pages).any(holds).then_some(offset).ok_or(Errno::EINVAL)
}

fn pages(map: &Range<u64>) -> Range<u64> {
    map.start - map.start % PAGE..map.end.next_multiple_of(PAGE)
}
