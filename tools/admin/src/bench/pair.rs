//! Times messages between two ranks.

use std::time::Duration;

use k2mpi_core::Result as MpiResult;
use k2mpi_core::safe::{Call, Communicator, Process, scope};

/// A stream has this many messages in flight, or as many as fit in [`WINDOW_BYTES`].
const WINDOW: usize = 32;
const WINDOW_BYTES: usize = 16 << 20;

pub struct Pair<'a> {
    pub process: &'a Process,
    pub world: Communicator,
    pub peer: usize,
    pub least_time: Duration,
}

impl Pair<'_> {
    /// Half a round trip, in seconds.
    pub fn ping_pong(&self, size: usize) -> MpiResult<f64> {
        self.ping_pong_with(&mut vec![1; size])
    }

    /// The same, for all of `buffer`.
    pub fn ping_pong_with(&self, buffer: &mut [u8]) -> MpiResult<f64> {
        let Self { world, peer, .. } = self;
        let round_trip = self.time(|| {
            if self.is_rank_0() {
                world.send(&buffer[..], *peer, 0)?;
            }
            world.receive(&mut buffer[..], *peer, 0)?;
            if self.is_rank_0() { Ok(()) } else { world.send(&buffer[..], *peer, 0) }
        })?;
        Ok(round_trip / 2.0)
    }

    /// The time per message, in seconds, with a window of messages in flight.
    pub fn stream(&self, size: usize) -> MpiResult<f64> {
        let Self { world, peer, .. } = self;
        let mut buffers = vec![vec![1_u8; size]; (WINDOW_BYTES / size.max(1)).clamp(1, WINDOW)];
        let window = self.time(|| {
            scope(|scope| {
                let start = |call| world.start(scope, call);
                let calls = buffers.iter_mut().map(|buffer| match self.is_rank_0() {
                    true => Call::send(&buffer[..], *peer, 0),
                    false => Call::receive(&mut buffer[..], *peer, 0),
                });
                let requests = calls.map(start).collect::<MpiResult<Vec<_>>>()?;
                requests.into_iter().try_for_each(|request| request.wait().map(drop))
            })?;
            if self.is_rank_0() {
                world.receive(&mut 0_u8, *peer, 1).map(drop)
            } else {
                world.send(&0_u8, *peer, 1)
            }
        })?;
        Ok(window / buffers.len() as f64)
    }

    /// The mean seconds of a `step`, over the first batch that lasts long enough. Batches double,
    /// and the earlier ones are the warm-up.
    pub fn time(&self, mut step: impl FnMut() -> MpiResult<()>) -> MpiResult<f64> {
        let mut steps = 1_u32;
        loop {
            let start = self.process.now();
            (0..steps).try_for_each(|_| step())?;
            let elapsed = self.process.now() - start;
            let mut is_enough =
                u8::from(steps > 1 && elapsed >= self.least_time || steps == 1 << 31);
            if self.is_rank_0() {
                self.world.send(&is_enough, self.peer, 2)?;
            } else {
                self.world.receive(&mut is_enough, self.peer, 2)?;
            }
            if is_enough == 1 {
                return Ok(elapsed.as_secs_f64() / f64::from(steps));
            }
            steps *= 2;
        }
    }

    /// Whether both ranks say yes.
    pub fn agree(&self, is_yes: bool) -> MpiResult<bool> {
        let (own, mut other) = (u8::from(is_yes), 0_u8);
        self.world.send(&own, self.peer, 3)?;
        self.world.receive(&mut other, self.peer, 3)?;
        Ok(own & other == 1)
    }

    pub fn is_rank_0(&self) -> bool {
        self.peer != 0
    }
}
