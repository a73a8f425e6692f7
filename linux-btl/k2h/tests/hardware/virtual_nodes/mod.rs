//! On virtual nodes, with the stand-ins for their kernels.

mod caches;
mod cmem;
mod includes;
mod kernels;
mod pool;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use k2mpi_bus::{Bus, DmaMemory};
use k2mpi_kernel::{Kernel, State, arena_base};
use k2mpi_linux_k2h::{Arena, MmioBlock, Soc, System};
use k2mpi_model::{Cluster, Config, Generation, OnFault, Wiring};
use tempfile::TempDir;

pub struct Node {
    pub kernel: Kernel,
    _folder: TempDir,
}

impl Node {
    pub fn new(generation: Generation, state: State) -> Self {
        Self::with_arena_at(arena_base(generation), generation, state)
    }

    pub fn with_arena_at(arena_base: u32, generation: Generation, state: State) -> Self {
        let mut wiring = Wiring::default();
        wiring.node("a");
        let config =
            Config { generation, arena_base, on_fault: OnFault::Panic, ..Config::shared(1) };
        let cluster = Cluster::new(&wiring, config).unwrap();
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let kernel = Kernel::open_or_install(folder.path(), &cluster, 0, "a", state).unwrap();
        Self { kernel, _folder: folder }
    }

    pub fn system(&self) -> System {
        System::of_virtual_node(self.kernel.clone())
    }

    pub fn put(&self, path: &str, text: &str) {
        fs::write(self.kernel.root().join(path), text).unwrap();
    }

    /// `source` is as for `k2h_memory`.
    pub fn take(&self, source: Option<&str>) -> Result<Arena, String> {
        let source = source.map(|text| text.parse().unwrap());
        Arena::take(&self.system(), source.as_ref()).map_err(|error| error.to_string())
    }

    pub fn open_as_owner(&self) -> Soc {
        Soc::open(&self.system(), MmioBlock::of_owner(), self.take(None).unwrap().location())
            .unwrap()
    }

    /// The same bytes as `memory`, as masters that do not snoop see them.
    pub fn behind_caches(&self, memory: DmaMemory) -> DmaMemory<'_> {
        self.kernel.soc().uncached(memory)
    }

    /// Checks that cleaning and invalidating are needed, and are enough, in some of `memory`.
    pub fn assert_maintains(&self, soc: &Soc, memory: DmaMemory) {
        let behind = self.behind_caches(memory);
        for (at, len) in [(0, 4), (252, 8), (1028, 3000)] {
            let (part, words) = (memory.slice(at, len).unwrap(), || (at..at + len).step_by(4));
            words().for_each(|word| memory.store_unmaintained(word, word + 1));
            assert!(words().all(|word| behind.load_unmaintained(word) != word + 1));
            soc.clean(part);
            assert!(words().all(|word| behind.load_unmaintained(word) == word + 1));

            words().for_each(|word| behind.store_unmaintained(word, !word));
            assert!(words().all(|word| memory.load_unmaintained(word) == word + 1));
            soc.invalidate(part);
            assert!(words().all(|word| memory.load_unmaintained(word) == !word));
        }
    }
}
