//! Collects a thread's return addresses, with the unwinder that suits the platform.

use std::ffi::c_int;

use nix::libc;

/// Fills the start of `addresses` with the calling thread's return addresses, innermost first. The
/// first call in a process may load the unwinder, and so allocate.
pub fn unwind(addresses: &mut [usize]) -> &mut [usize] {
    #[cfg(target_arch = "arm")]
    if let Some(count) = llvm::unwind(addresses) {
        return &mut addresses[..count];
    }
    // SAFETY: the array has room for that many pointers.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr().cast(), addresses.len() as c_int) };
    &mut addresses[..count as usize]
}

/// LLVM's libunwind, which zig links into the boards' build in place of libgcc's unwinder.
///
/// On ARM, `backtrace` calls each frame's personality routine, and a routine that was linked with
/// the other unwinder crashes. `unw_step` calls none, so it passes through code from either.
#[cfg(target_arch = "arm")]
mod llvm {
    use std::ffi::c_int;

    /// Room for an `unw_context_t` or an `unw_cursor_t`.
    type State = [u64; 128];

    const UNW_REG_IP: c_int = -1;
    const THUMB_BIT: usize = 1;

    /// The functions are null if another linker was used.
    #[repr(C)]
    struct Functions {
        get_context: Option<unsafe extern "C" fn(*mut State) -> c_int>,
        init_local: Option<unsafe extern "C" fn(*mut State, *mut State) -> c_int>,
        step: Option<unsafe extern "C" fn(*mut State) -> c_int>,
        get_register: Option<unsafe extern "C" fn(*mut State, c_int, *mut usize) -> c_int>,
    }

    // A weak reference takes assembly.
    std::arch::global_asm!(
        ".pushsection .data.rel.ro.k2mpi_libunwind, \"aw\"",
        ".weak unw_getcontext, unw_init_local, unw_step, unw_get_reg",
        ".globl k2mpi_libunwind",
        ".hidden k2mpi_libunwind, unw_getcontext, unw_init_local, unw_step, unw_get_reg",
        ".balign 4",
        "k2mpi_libunwind: .word unw_getcontext, unw_init_local, unw_step, unw_get_reg",
        ".popsection",
    );

    unsafe extern "C" {
        #[link_name = "k2mpi_libunwind"]
        safe static FUNCTIONS: Functions;
    }

    /// Returns how many addresses it has stored, if libunwind is there.
    pub fn unwind(addresses: &mut [usize]) -> Option<usize> {
        let (step, get_register) = (FUNCTIONS.step?, FUNCTIONS.get_register?);
        let [mut context, mut cursor]: [State; 2] = [[0; _]; 2];
        // SAFETY: both arrays are large enough, and this frame outlasts the cursor.
        unsafe {
            FUNCTIONS.get_context?(&mut context);
            FUNCTIONS.init_local?(&mut cursor, &mut context);
        }
        let mut previous = 0;
        for (count, address) in addresses.iter_mut().enumerate() {
            let mut next = 0;
            // SAFETY: the cursor has been initialised.
            let has_more = unsafe {
                let has_more = step(&mut cursor) > 0;
                get_register(&mut cursor, UNW_REG_IP, &mut next);
                has_more
            };
            // The last step may still have reached a function that has no unwind table.
            if !has_more && next == previous {
                return Some(count);
            }
            (*address, previous) = (next & !THUMB_BIT, next);
            if !has_more {
                return Some(count + 1);
            }
        }
        Some(addresses.len())
    }
}
