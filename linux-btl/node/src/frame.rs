//! Frames: a 32-bit little-endian length, and then a value in postcard's format. The node's files
//! and the launcher's sockets both use them.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The length of a frame's prefix.
const PREFIX: usize = size_of::<u32>();

/// Makes a frame of `message`.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; PREFIX]).expect("a vector always grows");
    let length = (frame.len() - PREFIX) as u32;
    frame[..PREFIX].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Decodes the frame at the start of `bytes`, and also returns the frame's length. Returns `None`
/// while the frame is incomplete.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<Option<(T, usize)>> {
    let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let Some(body) = rest.get(..u32::from_le_bytes(*length) as usize) else { return Ok(None) };
    let garbled = |_| io::Error::new(io::ErrorKind::InvalidData, "a control message is garbled");
    Ok(Some((postcard::from_bytes(body).map_err(garbled)?, PREFIX + body.len())))
}

/// Decodes a file that holds `header` and one frame. Returns `None` if it holds anything else.
pub(crate) fn decode_file<T: DeserializeOwned>(header: &[u8], bytes: &[u8]) -> Option<T> {
    Some(decode(bytes.strip_prefix(header)?).ok()??.0)
}
