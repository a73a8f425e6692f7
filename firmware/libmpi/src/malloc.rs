//! newlib's `malloc` and its kin, on the platform's heap.
//!
//! newlib's own allocator needs addresses that only rise, which ranks that share a node's DDR cannot
//! have. Its public functions call these, whose first argument is the thread's state.

use alloc::alloc::{Layout, dealloc};
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::newlib::{ENOMEM, refuse};

/// The bytes of all the blocks that the program has.
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// What lies just before a block. The allocation starts `align` bytes before the block.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    bytes: usize,
    align: usize,
}

impl Header {
    /// # Safety
    /// `block` must have come from these functions, and not have been freed.
    unsafe fn of(block: *mut u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { block.cast::<Self>().sub(1).read() }
    }

    fn layout(self) -> Option<Layout> {
        Layout::from_size_align(self.bytes.checked_add(self.align)?, self.align).ok()
    }
}

fn allocate(bytes: usize, align: usize) -> Option<*mut u8> {
    let align = align.max(size_of::<Header>()).checked_next_power_of_two()?;
    let header = Header { bytes, align };
    // SAFETY: the size leaves room for the header.
    unsafe {
        let block = k2mpi_firmware::allocate_for_c(header.layout()?)?.add(align);
        block.cast().sub(1).write(header);
        IN_USE.fetch_add(bytes, Relaxed);
        Some(block.as_ptr())
    }
}

fn or_null(block: Option<*mut u8>) -> *mut u8 {
    block.unwrap_or_else(|| {
        refuse(ENOMEM);
        ptr::null_mut()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn _malloc_r(_: *mut c_void, bytes: usize) -> *mut u8 {
    or_null(allocate(bytes, 1))
}

#[unsafe(no_mangle)]
extern "C" fn _memalign_r(_: *mut c_void, align: usize, bytes: usize) -> *mut u8 {
    or_null(allocate(bytes, align))
}

#[unsafe(no_mangle)]
extern "C" fn _calloc_r(_: *mut c_void, count: usize, each: usize) -> *mut u8 {
    let block = count.checked_mul(each).and_then(|bytes| allocate(bytes, 1));
    // SAFETY: the block has that many bytes.
    or_null(block.inspect(|block| unsafe { block.write_bytes(0, count * each) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _free_r(_: *mut c_void, block: *mut u8) {
    if !block.is_null() {
        // SAFETY: C's rule for `free`.
        unsafe {
            let header = Header::of(block);
            let layout = header.layout().expect("free() was given a block that malloc() made");
            IN_USE.fetch_sub(header.bytes, Relaxed);
            dealloc(block.sub(header.align), layout);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _realloc_r(state: *mut c_void, block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        return _malloc_r(state, bytes);
    }
    // SAFETY: C's rule for `realloc`.
    let room = unsafe { Header::of(block) }.bytes;
    if (room / 2..=room).contains(&bytes) {
        return block;
    }
    // With some to spare, a block that grows in small steps is seldom copied.
    let roomy = (bytes > room).then(|| allocate(bytes.max(room + room / 4), 1)).flatten();
    let Some(new) = roomy.or_else(|| allocate(bytes, 1)) else {
        return or_null((bytes < room).then_some(block));
    };
    // SAFETY: both blocks have that many bytes, and the old one is the caller's to give up.
    unsafe {
        new.copy_from_nonoverlapping(block, bytes.min(room));
        _free_r(state, block);
    }
    new
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _malloc_usable_size_r(_: *mut c_void, block: *mut u8) -> usize {
    // SAFETY: the rule for `malloc_usable_size`.
    if block.is_null() { 0 } else { unsafe { Header::of(block) }.bytes }
}

/// `struct mallinfo`. Only `arena` and `uordblks`, the first and the eighth, have a meaning here.
#[repr(C)]
struct Statistics([usize; 10]);

#[unsafe(no_mangle)]
extern "C" fn _mallinfo_r(_: *mut c_void) -> Statistics {
    let used = IN_USE.load(Relaxed);
    Statistics([used, 0, 0, 0, 0, 0, 0, used, 0, 0])
}

#[unsafe(no_mangle)]
extern "C" fn _malloc_stats_r(_: *mut c_void) {
    k2mpi_firmware::println!("in use bytes = {}", IN_USE.load(Relaxed));
}

/// The heap has no options.
#[unsafe(no_mangle)]
extern "C" fn _mallopt_r(_: *mut c_void, _: c_int, _: c_int) -> c_int {
    0
}

/// The heap has already given back all that it can.
#[unsafe(no_mangle)]
extern "C" fn _malloc_trim_r(_: *mut c_void, _: usize) -> c_int {
    0
}
