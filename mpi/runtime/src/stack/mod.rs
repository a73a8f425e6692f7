//! Call stacks, for crashes, fatal errors, hang reports and profiles.
//!
//! The toolchain's unwinder finds the addresses, and binutils' `addr2line` gives the functions and lines. A
//! signal handler uses both, perhaps after the program has corrupted its heap. So nothing in this
//! module allocates, and `addr2line` runs in a process of its own.

mod addr2line;
mod module;
mod unwinder;

use std::fmt::{self, Display};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use module::Module;
pub use unwinder::unwind;

/// The most return addresses in a stack. The outer ones are left out.
pub const DEPTH: usize = 48;

/// How long `addr2line` may take over one file.
pub const SYMBOLS_TIMEOUT: Duration = Duration::from_secs(10);

/// The addresses of the file that holds k2mpi.
pub fn own_range() -> &'static Range<usize> {
    static RANGE: OnceLock<Range<usize>> = OnceLock::new();
    RANGE.get_or_init(|| Module::containing((&raw const RANGE).addr()).map_or(0..0, |it| it.range))
}

/// Unwinds into `room`, and returns the addresses of the calls that led into this library.
pub fn callers(room: &mut [usize]) -> &[usize] {
    let (addresses, library) = (unwind(room), own_range());
    let inside = addresses.iter().take_while(|it| library.contains(it)).count();
    // A return address may already belong to the next line.
    addresses.iter_mut().for_each(|it| *it = it.saturating_sub(1));
    &addresses[inside..]
}

/// Describes the calls that led into this library, innermost first.
pub fn describe_callers() -> Vec<String> {
    let mut frames = Vec::new();
    resolve_to_main(callers(&mut [0; DEPTH]), |frame| frames.push(frame.to_string()));
    frames
}

/// The frames of this thread's stack that are in the same module as `address`, innermost first, at
/// the addresses that its file has. The first is taken to be where a signal interrupted it.
pub fn frames_in_module_of(address: usize) -> Vec<usize> {
    let Some(Module { range, bias, .. }) = Module::containing(address) else { return Vec::new() };
    let mut room = [0; DEPTH];
    let frames = unwind(&mut room).iter().filter(|it| range.contains(it)).enumerate();
    // A return address may already belong to the next line.
    frames.map(|(depth, it)| it - bias - depth.min(1)).collect()
}

/// Describes an address in a program that need not be loaded, with any function that was inlined
/// there first.
pub fn describe_in_file(file: &Path, address: usize) -> Vec<String> {
    let mut frames = Vec::new();
    let mut visit = |frame: &Frame| {
        frames.extend(frame.function.map(|_| frame.to_string()));
        ControlFlow::Continue(())
    };
    let _ = Module::of_file(file).map(|module| addr2line::run(&module, &[address], &mut visit));
    frames
}

/// One function's place in a stack. An address has several if functions were inlined.
pub struct Frame<'a> {
    /// The address.
    pub address: usize,
    function: Option<&'a str>,
    /// `FILE:LINE`.
    line: Option<&'a str>,
    /// The executable or library, and the address as that file has it.
    module: Option<(&'a str, usize)>,
}

impl Frame<'_> {
    /// The frame of an address of which nothing else is known.
    pub fn bare(address: usize) -> Self {
        Self { address, function: None, line: None, module: None }
    }

    /// Whether it is one of the C++ bindings, which are compiled into the program.
    pub fn is_binding(&self) -> bool {
        self.function.is_some_and(|it| it.trim_start_matches('P').starts_with("MPI::"))
    }
}

impl Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.unwrap_or("??"))?;
        match (self.line, self.module) {
            (Some(line), _) => write!(f, " at {line}"),
            (None, Some((path, offset))) => write!(f, " in {path}+{offset:#x}"),
            (None, None) => write!(f, " at address {:#x}", self.address),
        }
    }
}

/// Visits the frames of a stack. It stops at `main`, above which is only the C library's start-up.
pub fn resolve_to_main(addresses: &[usize], mut visit: impl FnMut(&Frame)) {
    let _ = resolve(addresses, &mut |frame| {
        visit(frame);
        match frame.function {
            Some("main") => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    });
}

/// Visits the frames of each address, in order. Every address has at least one.
pub fn resolve(
    addresses: &[usize],
    visit: &mut dyn FnMut(&Frame) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let mut rest = addresses;
    while let [address, ..] = *rest {
        let Some(module) = Module::containing(address) else {
            visit(&Frame::bare(address))?;
            rest = &rest[1..];
            continue;
        };
        let in_module = rest.iter().take(DEPTH).take_while(|it| module.range.contains(it)).count();
        let described = addr2line::run(&module, &rest[..in_module], visit)?;
        // `addr2line` is missing, or has failed.
        for &address in &rest[described..in_module] {
            visit(&module.frame(address, module::exported_name(address), None))?;
        }
        rest = &rest[in_module..];
    }
    ControlFlow::Continue(())
}
