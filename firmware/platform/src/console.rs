//! Plain text, on the UART that U-Boot uses.

use core::fmt::{self, Display, Write};
use core::sync::atomic::{AtomicBool, Ordering};

use crate::uart::Uart;

static IS_MID_LINE: AtomicBool = AtomicBool::new(false);

/// The console. [`println!`](crate::println) writes to it.
#[derive(Clone, Copy, Debug)]
pub struct Console;

impl Console {
    /// Writes bytes, and a carriage return before each line feed.
    pub fn write_bytes(self, bytes: &[u8]) {
        for &byte in bytes {
            IS_MID_LINE.store(byte != b'\n', Ordering::Relaxed);
            Uart::CONSOLE.write(if byte == b'\n' { b"\r\n" } else { core::slice::from_ref(&byte) });
        }
    }
}

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_bytes(text.as_bytes());
        Ok(())
    }
}

/// Writes a line for the platform. If the program is in mid-line, that line is ended first.
pub fn announce(line: impl Display) {
    critical_section::with(|_| {
        let fresh = if IS_MID_LINE.load(Ordering::Relaxed) { "\n" } else { "" };
        crate::println!("{fresh}{line}");
    });
}

/// Writes a line on the console.
#[macro_export]
macro_rules! println {
    ($($text:tt)*) => {{
        use ::core::fmt::Write as _;
        let _ = ::core::writeln!($crate::Console, $($text)*);
    }};
}
