//! A program's ordinary messages, started on its behalf by something that holds the engine.

use super::Comm;
use super::point_to_point::{Inbound, Outbound};
use crate::pml::{Engine, Mode, RequestId};
use crate::{Buffer, Result};

impl Comm {
    /// Starts a send. `None` means that it is already complete.
    pub fn send_with(
        &self,
        engine: &mut Engine,
        buffer: &Buffer,
        (to, tag): (i32, i32),
    ) -> Result<Option<RequestId>> {
        let Some(Outbound { to, envelope }) = self.outbound(to, tag)? else { return Ok(None) };
        engine.send(to, envelope, buffer, Mode::Standard)
    }

    /// Starts a receive. `None` means that it is from nobody.
    pub fn receive_with(
        &self,
        engine: &mut Engine,
        buffer: &Buffer,
        (from, tag): (i32, i32),
    ) -> Result<Option<RequestId>> {
        let start = |Inbound { from, pattern }| engine.receive(from, pattern, buffer);
        self.inbound(from, tag)?.map(start).transpose()
    }
}
