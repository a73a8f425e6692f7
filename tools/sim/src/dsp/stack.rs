//! Holds a host-built kernel's stack to the room that it would have in a core's L2 memory: all that
//! its image and its scratch leave. The rest of the thread's stack is made inaccessible.

use std::cell::Cell;
use std::hint::black_box;

use k2mpi_k2h::dsp::LOCAL_MEMORY;
use k2mpi_runtime::dsp::SRAM_BYTES;
use nix::libc;

/// The model's functions run on the same stack, and get this much beyond the kernel's room.
const MODEL_BYTES: usize = 32 << 10;
/// The largest page that a host may have.
const GUARD_BYTES: usize = 64 << 10;
/// The size of the core's thread's stack. The last part is for what comes before [`begin`].
pub const THREAD_BYTES: usize = SRAM_BYTES + MODEL_BYTES + 2 * GUARD_BYTES + (256 << 10);

#[derive(Clone, Copy)]
struct Stack {
    top: usize,
    image_bytes: usize,
    /// How far the stack may grow.
    room: usize,
}

thread_local!(static STACK: Cell<Option<Stack>> = const { Cell::new(None) });

impl Stack {
    /// The start of the page in which a stack of `room` bytes, and the model's part, would end.
    fn limit(self, room: usize) -> usize {
        // SAFETY: the call has no effect.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        (self.top - room - MODEL_BYTES) & !(page_bytes - 1)
    }

    fn bottom(self) -> usize {
        self.limit(SRAM_BYTES + GUARD_BYTES)
    }
}

/// Makes the caller's frame the top of the stack of an image of that size.
pub fn begin(image_bytes: usize) {
    let top = std::ptr::from_ref(black_box(&image_bytes)).addr();
    STACK.set(Some(Stack { top, image_bytes, room: SRAM_BYTES + GUARD_BYTES }));
    follow_scratch(0);
}

/// Moves the guard, if the kernel's scratch now ends at another local address.
pub fn follow_scratch(scratch_end: u32) {
    let Some(stack) = STACK.get() else { return };
    let used = stack.image_bytes.max(scratch_end.saturating_sub(LOCAL_MEMORY.start) as usize);
    let room = SRAM_BYTES.saturating_sub(used);
    if room == stack.room {
        return;
    }
    STACK.set(Some(Stack { room, ..stack }));
    move_guard(stack.limit(stack.room), stack.limit(room));
    probe();
}

fn move_guard(old: usize, new: usize) {
    let access = if new > old { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
    // SAFETY: the pages are this thread's stack. If it is using them, it faults, which is handled.
    unsafe { libc::mprotect(old.min(new) as *mut _, old.abs_diff(new), access) };
}

/// Faults now if the model's part of the stack is not free, and not later inside the model.
#[inline(never)]
pub fn probe() {
    // Rust touches each page of a large frame as it enters.
    black_box(&mut std::mem::MaybeUninit::<[u8; MODEL_BYTES]>::uninit());
}

/// The mistake, if a fault at `address` means that the stack has overflowed. The guard is then
/// removed, so that the stack can be unwound.
pub fn describe_overflow(address: *const u8) -> Option<String> {
    let stack =
        STACK.get().filter(|it| (it.bottom()..it.limit(it.room)).contains(&address.addr()))?;
    move_guard(stack.limit(stack.room), stack.bottom());
    let room = stack.room >> 10;
    Some(format!(
        "overflowed its stack, for which its image and scratch leave {room} KiB of L2 memory"
    ))
}
