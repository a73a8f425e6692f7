//! Runs binutils' `addr2line`, without allocating.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Write;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::ptr;

use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::pipe2;

use super::module::Module;
use super::{DEPTH, Frame, SYMBOLS_TIMEOUT};

/// For each address, it prints the address, and then two lines for each inlined function: the
/// demangled name, and `FILE:LINE`. What it does not know begins with `??`.
const COMMAND: [&CStr; 3] = [c"addr2line", c"-aCfi", c"-e"];

/// The longest line that is kept whole. The names of C++ templates can be far longer.
const LINE: usize = 512;

/// The stack of a process that has yet to `exec`.
const CHILD_STACK: usize = 24 << 10;

/// Visits the frames of up to [`DEPTH`] `addresses` in `module`. Returns how many of the addresses
/// it has described.
pub fn run(
    module: &Module,
    addresses: &[usize],
    visit: &mut dyn FnMut(&Frame) -> ControlFlow<()>,
) -> ControlFlow<(), usize> {
    let Some(mut output) = start(module, addresses) else { return ControlFlow::Continue(0) };
    let (mut begun, mut described) = (0, 0);
    let (mut first, mut second) = ([0; LINE], [0; LINE]);
    while let Some(function) = read_line(&mut output, &mut first) {
        if function.starts_with("0x") {
            begun += 1;
            continue;
        }
        let Some(line) = read_line(&mut output, &mut second) else { break };
        let Some(&[.., address]) = addresses.get(..begun) else { break };
        let line = line.split(" (discriminator").next();
        let line = line.filter(|it| !it.ends_with(":?") && !it.ends_with(":0"));
        visit(&module.frame(address, Some(function).filter(|&it| it != "??"), line))?;
        described = begun;
    }
    ControlFlow::Continue(described)
}

/// The next line, cut short where `room` or its UTF-8 ends.
fn read_line<'a>(output: &mut File, room: &'a mut [u8]) -> Option<&'a str> {
    let (mut length, mut byte) = (0, [0]);
    loop {
        match output.read(&mut byte) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return None,
            Ok(_) if byte == *b"\n" => break,
            Ok(_) if length == room.len() => {}
            Ok(_) => (room[length], length) = (byte[0], length + 1),
        }
    }
    Some(room[..length].utf8_chunks().next().map_or("", |it| it.valid()))
}

/// Starts `addr2line`, and returns its output.
fn start(module: &Module, addresses: &[usize]) -> Option<File> {
    let mut offsets = [const { heapless::String::<20>::new() }; DEPTH];
    let mut words = heapless::Vec::<*const c_char, { DEPTH + 5 }>::new();
    words.extend(COMMAND.into_iter().chain([module.path()]).map(CStr::as_ptr));
    for (text, address) in offsets.iter_mut().zip(addresses) {
        write!(text, "{:x}\0", address - module.bias).ok()?;
        words.push(text.as_ptr().cast()).ok()?;
    }
    words.push(ptr::null()).ok()?;

    let (output, input) = pipe2(OFlag::O_CLOEXEC).ok()?;
    // SAFETY: these calls change only the new process. `words` is a list of C strings, then null.
    let mut exec = || unsafe {
        libc::dup2(input.as_raw_fd(), libc::STDOUT_FILENO);
        libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), libc::STDERR_FILENO);
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(SYMBOLS_TIMEOUT.as_secs() as u32);
        let _ = SigSet::from(nix::sys::signal::SIGALRM).thread_unblock();
        libc::execvp(words[0], words.as_ptr());
    };
    // The program's handlers must not run in a process that shares its memory.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
    // It is a grandchild, so that its time and memory do not count as the rank's.
    let [mut outer, mut inner] = [[0; CHILD_STACK]; 2];
    if let Some(child) = vfork(&mut outer, &mut || _ = vfork(&mut inner, &mut exec)) {
        // SAFETY: the status is not asked for.
        unsafe { libc::waitpid(child, ptr::null_mut(), 0) };
    }
    let _ = mask.thread_set_mask();
    Some(output.into())
}

/// Runs `work` on `stack` in a new process, and waits until that has called `exec` or ended. Unlike
/// `fork`, this copies no memory and takes none of `malloc`'s locks.
fn vfork(stack: &mut [u8], mut work: &mut dyn FnMut()) -> Option<libc::pid_t> {
    extern "C" fn enter(work: *mut c_void) -> c_int {
        // SAFETY: the caller of `clone` passes this type, and waits meanwhile.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let top = stack.as_mut_ptr_range().end.map_addr(|it| it & !15);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this thread does not run while the child uses its memory.
    let child = unsafe { libc::clone(enter, top.cast(), flags, (&raw mut work).cast()) };
    (child > 0).then_some(child)
}
