use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::{Bus, BusAddress};

/// A view of contiguous memory that both the CPU and the SoC's other masters can address.
///
/// Like a `&[AtomicU32]`, it borrows from the memory's owner, and any copy of it may read and write.
/// It hands out pointers, never references, because its bytes change behind the compiler's back.
/// Whoever makes a reference from such a pointer must hold every view of those bytes.
///
/// It cannot outlive its mapping:
///
/// ```compile_fail,E0515
/// # use k2mpi_bus::{Bus, DmaMemory};
/// fn dangling(bus: impl Bus + 'static) -> DmaMemory<'static> {
///     unsafe { bus.arena() }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DmaMemory<'a> {
    cpu: NonNull<u8>,
    bus: BusAddress,
    len: u32,
    owner: PhantomData<&'a [AtomicU32]>,
}

// SAFETY: its own accesses are atomic, and whoever dereferences its pointer is responsible for
// that.
unsafe impl Send for DmaMemory<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for DmaMemory<'_> {}

impl DmaMemory<'_> {
    /// Names `len` bytes by both of their addresses.
    ///
    /// # Safety
    /// `cpu` and `bus` must address the same `len` bytes, which must stay mapped for the view's
    /// lifetime. No reference may cover a byte while a view reads, writes or invalidates it.
    pub const unsafe fn new(cpu: NonNull<u8>, bus: BusAddress, len: u32) -> Self {
        Self { cpu, bus, len, owner: PhantomData }
    }

    /// The same view with no lifetime, for a value that holds both the view and its owner.
    ///
    /// # Safety
    /// Neither it nor a part of it may be used once the owner has been dropped.
    pub const unsafe fn detach(self) -> DmaMemory<'static> {
        DmaMemory { cpu: self.cpu, bus: self.bus, len: self.len, owner: PhantomData }
    }

    /// Where the CPU finds the first byte.
    pub const fn cpu(self) -> NonNull<u8> {
        self.cpu
    }

    /// Where other masters find the first byte.
    pub const fn bus(self) -> BusAddress {
        self.bus
    }

    /// The size in bytes.
    pub const fn size(self) -> u32 {
        self.len
    }

    /// The `len` bytes at `offset`, or `None` if they do not all lie inside.
    #[inline]
    pub fn slice(self, offset: u32, len: u32) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self {
            // SAFETY: `offset` lies inside the mapping.
            cpu: unsafe { self.cpu.add(offset as usize) },
            bus: self.bus + offset,
            len,
            owner: PhantomData,
        })
    }

    /// The offset of the CPU address `byte`, if that lies inside.
    pub fn offset_of(self, byte: *const u8) -> Option<u32> {
        let offset = byte.addr().checked_sub(self.cpu.addr().get())?;
        u32::try_from(offset).ok().filter(|&offset| offset < self.len)
    }

    /// The `len` bytes at a bus address, or `None` if they do not all lie inside.
    pub fn at(self, address: BusAddress, len: u32) -> Option<Self> {
        self.slice(address.0.checked_sub(self.bus.0)?, len)
    }

    /// Reads the word at `offset` as its last writer left it, whichever master that was.
    ///
    /// # Panics
    /// If the word is misaligned or does not lie inside; and so for the next three.
    #[inline]
    pub fn load(self, bus: &(impl Bus + ?Sized), offset: u32) -> u32 {
        bus.invalidate(self.word(offset));
        self.load_unmaintained(offset)
    }

    /// Writes the word at `offset`, for every master to see.
    pub fn store(self, bus: &(impl Bus + ?Sized), offset: u32, value: u32) {
        self.store_unmaintained(offset, value);
        bus.clean(self.word(offset));
    }

    /// Reads the word at `offset` as the caches have it.
    #[inline]
    pub fn load_unmaintained(self, offset: u32) -> u32 {
        self.word(offset).as_atomic().load(Ordering::Acquire)
    }

    /// Writes the word at `offset`, and leaves its line dirty.
    #[inline]
    pub fn store_unmaintained(self, offset: u32, value: u32) {
        self.word(offset).as_atomic().store(value, Ordering::Release);
    }

    #[inline]
    fn word(self, offset: u32) -> Self {
        self.slice(offset, 4).expect("the word lies inside")
    }

    #[inline]
    fn as_atomic(&self) -> &AtomicU32 {
        let word = self.cpu.cast::<AtomicU32>();
        assert!(self.len == 4 && word.is_aligned());
        // SAFETY: the word is mapped and aligned, and an atomic may change at any time.
        unsafe { word.as_ref() }
    }
}
