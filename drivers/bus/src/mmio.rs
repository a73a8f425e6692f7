//! Loads and stores for a [`Bus`](crate::Bus) over real addresses.
//!
//! Each access makes a `volatile_register` cell of its address, for that one access. The compiler
//! keeps them in order among themselves; only the barriers order them against other memory.

use volatile_register::{RO, WO};

/// Reads a register or a part of a window, in one access of `T`'s width.
///
/// # Safety
/// It must be mapped and aligned.
#[inline]
pub unsafe fn read<T: Copy>(from: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { (*from.cast::<RO<T>>()).read() }
}

/// Writes a register or a part of a window, in one access of `T`'s width.
///
/// # Safety
/// It must be mapped and aligned, and the caller is responsible for the write's side effects.
#[inline]
pub unsafe fn write<T: Copy>(to: *mut T, value: T) {
    // SAFETY: the caller's promise.
    unsafe { (*to.cast::<WO<T>>()).write(value) }
}

/// Waits until every earlier access is complete.
#[inline]
pub fn complete() {
    cfg_select! {
        // SAFETY: a barrier changes nothing.
        target_arch = "arm" => unsafe { core::arch::asm!("dsb sy", options(nostack)) },
        _ => core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst),
    }
}

/// Orders earlier accesses before later ones for every master. A fence does so only for cores.
#[inline]
pub fn order() {
    cfg_select! {
        // SAFETY: a barrier changes nothing.
        target_arch = "arm" => unsafe { core::arch::asm!("dmb sy", options(nostack)) },
        _ => core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst),
    }
}

/// Copies into strongly ordered memory, where `memcpy` would fault: upwards, and always aligned.
///
/// # Safety
/// `to` must be mapped for as many bytes as are given.
#[inline(always)]
pub unsafe fn copy_to(to: *mut u8, bytes: &[u8]) {
    if !(to.addr() | bytes.len()).is_multiple_of(4) {
        // SAFETY: the caller's promise.
        return unsafe { copy_odd_to(to, bytes) };
    }
    let mut to = to.cast::<u32>();
    let mut write_next = |&word| {
        // SAFETY: the words cover exactly the caller's range, and are aligned.
        unsafe { write(to, u32::from_ne_bytes(word)) };
        to = to.wrapping_add(1);
    };
    // Eight at a time, since the loop itself costs as much as a word.
    let (eights, rest) = bytes.as_chunks().0.as_chunks::<8>();
    eights.iter().for_each(|words| words.iter().for_each(&mut write_next));
    rest.iter().for_each(write_next);
}

#[inline(never)]
unsafe fn copy_odd_to(to: *mut u8, bytes: &[u8]) {
    let (head, rest) = bytes.split_at(to.align_offset(4).min(bytes.len()));
    let (words, tail) = rest.as_chunks();
    // SAFETY: the three parts cover exactly the caller's range, and the words are aligned.
    unsafe {
        let (middle, end) = (to.add(head.len()).cast::<u32>(), to.add(bytes.len() - tail.len()));
        (0..).zip(head).for_each(|(at, &byte)| write(to.add(at), byte));
        (0..).zip(words).for_each(|(at, &word)| write(middle.add(at), u32::from_ne_bytes(word)));
        (0..).zip(tail).for_each(|(at, &byte)| write(end.add(at), byte));
    }
}

/// Copies out of such memory, likewise.
///
/// # Safety
/// `from` must be mapped for as many bytes as are wanted.
pub unsafe fn copy_from(from: *const u8, bytes: &mut [u8]) {
    let len = bytes.len();
    let (head, rest) = bytes.split_at_mut(from.align_offset(4).min(len));
    let (words, tail) = rest.as_chunks_mut();
    // SAFETY: as in `copy_to`.
    unsafe {
        let (middle, end) = (from.add(head.len()).cast::<u32>(), from.add(len - tail.len()));
        (0..).zip(head).for_each(|(at, byte)| *byte = read(from.add(at)));
        (0..).zip(words).for_each(|(at, word)| *word = read(middle.add(at)).to_ne_bytes());
        (0..).zip(tail).for_each(|(at, byte)| *byte = read(end.add(at)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_any_alignment_touch_only_their_own_bytes() {
        let pattern: [u8; 48] = core::array::from_fn(|index| index as u8 + 1);
        for (at, len) in (0..8).flat_map(|at| (0..=47).map(move |len| (at, len))) {
            let (mut device, mut expected, mut back) = ([0; 56], [0; 56], [0; 48]);
            expected[at..][..len].copy_from_slice(&pattern[1..][..len]);
            // SAFETY: 7 + 47 bytes fit.
            unsafe {
                copy_to(device.as_mut_ptr().add(at), &pattern[1..][..len]);
                copy_from(device.as_ptr().add(at), &mut back[..len]);
            }
            assert_eq!((device, &back[..len]), (expected, &pattern[1..][..len]));
        }
    }
}
