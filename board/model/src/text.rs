//! Strings that fit in the cluster's file.

use std::fmt;

use zerocopy::FromZeros;

/// Up to `N` bytes of UTF-8.
#[derive(FromZeros)]
#[repr(C)]
pub struct Text<const N: usize> {
    len: u32,
    bytes: [u8; N],
}

/// The name of a device.
pub type Name = Text<256>;

impl<const N: usize> Text<N> {
    /// Keeps as much of `text` as fits.
    pub fn set(&mut self, text: &str) {
        let len = text.floor_char_boundary(N);
        self.bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len = len as u32;
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.bytes[..self.len as usize]))
    }
}
