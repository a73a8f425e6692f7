//! Plain text, on the UART that U-Boot uses.
//!
//! A rank that is alone on its node writes straight to it. Ranks that share it send whole lines,
//! each of which starts with `[RANK] `.

use alloc::vec::Vec;
use core::cell::Cell;
use core::fmt::{self, Write};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use critical_section::Mutex;

use crate::shared;
use crate::uart::Uart;

/// Whether this core has sent part of a line.
static IS_MID_LINE: AtomicBool = AtomicBool::new(false);

/// This core's rank plus 1, if it shares the console.
static TAG: AtomicU32 = AtomicU32::new(0);

/// The start of the line that such a rank is writing.
static UNSENT: Mutex<Cell<Vec<u8>>> = Mutex::new(Cell::new(Vec::new()));

/// The console. [`println!`](crate::println) writes to it.
#[derive(Clone, Copy, Debug)]
pub struct Console;

impl Console {
    /// Writes bytes, and a carriage return before each line feed.
    pub fn write_bytes(self, mut bytes: &[u8]) {
        let Some(rank) = rank() else { return Line(None).send(bytes) };
        // An interrupt's handler that writes meanwhile finds the buffer empty.
        let mut unsent = exchange_unsent(Vec::new());
        while let Some(end) = bytes.iter().position(|&byte| byte == b'\n') {
            let (line, rest) = bytes.split_at(end + 1);
            shared::node().console.hold(|| {
                Line(Some(rank)).send(&unsent);
                Line(Some(rank)).send(line);
            });
            unsent.clear();
            bytes = rest;
        }
        unsent.extend_from_slice(bytes);
        let interjected = exchange_unsent(unsent);
        if !interjected.is_empty() {
            self.write_bytes(&interjected);
        }
    }
}

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_bytes(text.as_bytes());
        Ok(())
    }
}

fn exchange_unsent(new: Vec<u8>) -> Vec<u8> {
    critical_section::with(|section| UNSENT.borrow(section).replace(new))
}

/// The UART, and the rank with which to start each line.
struct Line(Option<u32>);

impl Line {
    fn send(&self, bytes: &[u8]) {
        for &byte in bytes {
            if let Some(rank) = self.0.filter(|_| !IS_MID_LINE.load(Relaxed)) {
                let _ = write!(Line(None), "[{rank}] ");
            }
            IS_MID_LINE.store(byte != b'\n', Relaxed);
            Uart::CONSOLE.write(if byte == b'\n' { b"\r\n" } else { core::slice::from_ref(&byte) });
        }
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.send(text.as_bytes());
        Ok(())
    }
}

/// From now on, this core shares the console as `rank`.
pub fn share_as(rank: u32) {
    TAG.store(rank + 1, Relaxed);
}

/// This core's rank, if it shares the console.
pub fn rank() -> Option<u32> {
    TAG.load(Relaxed).checked_sub(1)
}

/// Sends the line that the program has not finished, if there is one.
pub fn end_line() {
    let unsent = exchange_unsent(Vec::new()).leak();
    if IS_MID_LINE.load(Relaxed) || !unsent.is_empty() {
        shared::node().console.hold(|| {
            Line(rank()).send(unsent);
            Line(None).send(b"\n");
        });
    }
}

/// Writes a line for the platform. If the UART is in mid-line, that line is ended first.
pub fn announce(line: fmt::Arguments<'_>) {
    let fresh = || if IS_MID_LINE.load(Relaxed) { "\n" } else { "" };
    let _ = shared::node()
        .console
        .hold(|| critical_section::with(|_| writeln!(Line(None), "{}{line}", fresh())));
}

/// Writes a line on the console.
#[macro_export]
macro_rules! println {
    ($($text:tt)*) => {{
        use ::core::fmt::Write as _;
        let _ = ::core::writeln!($crate::Console, $($text)*);
    }};
}
