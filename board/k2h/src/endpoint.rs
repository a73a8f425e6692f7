//! A node's requests to an SRIO endpoint, and the registers of an endpoint's *channel*, by which it
//! is told to fill a ring of buffers. docs/endpoints.md has the contract.
//!
//! Each request is waited for on the spot, which takes a round trip. The LSU is a rank's, and is
//! shared with its BTL and perhaps with other ranks.

use core::cell::Cell;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, Delay, DmaMemory, Trusted, block_on, poll_until, wait_for};
use k2mpi_srio::{Command, Destination, Lsu, PORTS, Ticket};
pub use k2mpi_srio::{Failure, Operation};
use serde::{Deserialize, Serialize};

use crate::plan::{NodeId, SrioPlan};
use crate::{Port, Status, map};

/// The bytes of a channel's registers, and of the scratch memory that a [`Connection`] needs.
pub const CHANNEL_BYTES: u32 = 0x40;
/// The distance from one buffer's record to the next.
pub const RECORD_STRIDE: u32 = 64;
/// An endpoint's packets start at multiples of this in a buffer.
pub const PACKET_BYTES: u32 = 256;

const IDENTITY: u32 = u32::from_le_bytes(*b"K2E1");
const SET_UP: u32 = 0x10;
const CREDIT: u32 = 0x30;
const STOP: u32 = 0x38;

/// An LSU that has not moved for this long may have been halted by another user's failure.
const RESTART_PERIOD: Duration = Duration::from_millis(20);
/// How many such periods a command may take. Its own time-out is far shorter.
const RESTARTS: u32 = 500;

/// Why a request was not done, or is not known to have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It was not sent.
    #[error("no SRIO route to it is up")]
    NoRoute,
    /// The LSU gave this code.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// Its result was overwritten, and may have been a failure.
    #[error("another user of the LSU overwrote the request's result")]
    Overwritten,
    /// The LSU has hung.
    #[error("the LSU does not run commands")]
    Stuck,
    /// What is at the address does not identify itself as a channel.
    #[error("no channel is at that address, whose first word is {0:#010x}")]
    NoChannel(u32),
    /// It answers, and has not stopped.
    #[error("the channel does not stop")]
    Running,
}

impl Error {
    /// Whether the endpoint has answered, so that asking again is of no use.
    pub fn is_final(self) -> bool {
        matches!(self, Self::NoChannel(_) | Self::Failed(Failure::ErrorResponse) | Self::Stuck)
    }
}

/// One use of a channel, from its set-up until it has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// The endpoint's SRIO ID.
    pub id: u16,
    /// The address of the channel's registers there.
    pub channel: u32,
    /// Tells this use from any other. It is not 0.
    pub session: u32,
}

/// What a channel is told when a stream begins.
#[derive(Clone, Copy, Debug)]
pub struct SetUp {
    /// The first of the buffers, which lie end to end.
    pub buffers: BusAddress,
    /// The size of each.
    pub bytes: u32,
    /// Their number.
    pub count: u32,
    /// The first of their records.
    pub records: BusAddress,
    /// Whether every packet is to be an NWRITE_R.
    pub is_answered: bool,
}

/// A channel's registers.
#[derive(Clone, Copy, Debug)]
pub struct Channel {
    /// Whether it can do as [`SetUp::is_answered`] asks.
    pub can_be_answered: bool,
    /// The session that may still write, or 0.
    pub current: u32,
    /// The blocks that it has dropped since its set-up.
    pub lost: u32,
    set_up: [u32; 8],
}

/// The way from this node to one endpoint.
pub struct Connection<'a, B> {
    bus: &'a B,
    plan: &'a SrioPlan,
    endpoint: NodeId,
    lsu: u8,
    scratch: DmaMemory<'a>,
}

impl<'a, B: Bus> Connection<'a, B> {
    /// The connection to the endpoint with the SRIO ID `id`, if `plan` has a route to it.
    ///
    /// # Safety
    /// The caller must have a share in `lsu`, and `scratch` to itself: [`CHANNEL_BYTES`] that are
    /// whole cache lines.
    pub unsafe fn new(
        (bus, plan): (&'a B, &'a SrioPlan),
        id: u16,
        lsu: u8,
        scratch: DmaMemory<'a>,
    ) -> Option<Self> {
        let endpoint = plan.routes.iter().find(|route| route.id == id)?.to;
        Some(Self { bus, plan, endpoint, lsu, scratch })
    }

    /// The route that is up, and whether it is one cable.
    pub fn route(&self) -> Result<(Destination, bool), Error> {
        let (status, planned) = (Status::new(self.bus), self.plan.routes_to(self.endpoint));
        let is_up = |port| status.port(Port::Srio(port)).is_up();
        // The owners repair only routes by the endpoint's first cable, so the plan names the others.
        let cable = planned.iter().find(|it| it.hops == 1 && is_up(it.port)).map(|it| it.port);
        let routed = || (0..PORTS).find(|&it| is_up(it) && status.route(self.endpoint, it).is_up());
        let port = cable.or_else(routed).ok_or(Error::NoRoute)?;
        Ok((Destination { port, ..self.plan.destination(&planned[0]) }, cable.is_some()))
    }

    /// Sends a doorbell.
    pub fn ring(&self, info: u16) -> Result<(), Error> {
        // SAFETY: a doorbell touches no memory.
        unsafe { self.run(Operation::Doorbell { info }, 0, BusAddress(0), 0) }
    }

    /// Reads into `local`, or writes it, and maintains the caches.
    ///
    /// # Safety
    /// The caller must own `local`, and for a read all of its cache lines.
    pub unsafe fn transfer(
        &self,
        operation: Operation,
        address: u32,
        local: DmaMemory<'_>,
    ) -> Result<(), Error> {
        self.bus.clean(local);
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.run(operation, address, local.bus(), local.size()) };
        if operation == Operation::Read {
            self.bus.invalidate(local);
        }
        outcome
    }

    unsafe fn run(
        &self,
        operation: Operation,
        remote: u32,
        local: BusAddress,
        bytes: u32,
    ) -> Result<(), Error> {
        let command = Command { operation, to: self.route()?.0, remote, local, bytes };
        let (lsu, status) = (map::srio(self.bus).lsu(self.lsu), Status::new(self.bus));
        let (ticket, failures) = self.await_lsu(&lsu, || {
            let slot = lsu.next_slot()?;
            if slot.holds_failure() && !slot.holds_retry() {
                status.count_lsu_failure(self.lsu);
            }
            let failures = status.lsu_failures(self.lsu);
            // SAFETY: the caller's promise.
            Some((slot.submit(unsafe { Trusted::new(&command) }), failures))
        })?;
        let result = self.await_lsu(&lsu, || result_of(&lsu, ticket))?;
        // Whoever overwrites a failure counts it first, unless it is a doorbell's retry.
        self.bus.order();
        match result {
            Some(Err(failure)) => {
                lsu.restart();
                Err(failure.into())
            }
            None if bytes == 0 => Err(Error::Overwritten),
            _ if status.lsu_failures(self.lsu) != failures => Err(Error::Overwritten),
            _ => Ok(()),
        }
    }

    fn await_lsu<T>(&self, lsu: &Lsu<'_, B>, poll: impl Fn() -> Option<T>) -> Result<T, Error> {
        let found = Cell::new(None);
        let is_found = || poll().map(|it| found.set(Some(it))).is_some();
        for _ in 0..RESTARTS {
            if poll_until(&mut Delay(self.bus), "an LSU", RESTART_PERIOD, &is_found).is_ok() {
                break;
            }
            lsu.restart();
        }
        found.take().ok_or(Error::Stuck)
    }

    /// Reads the registers of the channel at `address`.
    pub fn channel(&self, address: u32) -> Result<Channel, Error> {
        // SAFETY: the promise of `new`'s caller.
        unsafe { self.transfer(Operation::Read, address, self.scratch_part(SET_UP + 32)) }?;
        let words: [u32; 12] =
            core::array::from_fn(|index| self.scratch.load_unmaintained(4 * index as u32));
        let [identity, features, current, lost, set_up @ ..] = words;
        let channel = Channel { can_be_answered: features & 1 != 0, current, lost, set_up };
        if identity == IDENTITY { Ok(channel) } else { Err(Error::NoChannel(identity)) }
    }

    /// Begins a stream, which has no credit yet. Returns false if another is using the channel.
    pub fn set_up(&self, stream: Stream, set_up: &SetUp) -> Result<bool, Error> {
        let SetUp { buffers, bytes, count, records, is_answered } = *set_up;
        let doorbell = k2mpi_srio::wake_info(stream.session as u8);
        let target = (u32::from(doorbell) << 16) | u32::from(self.plan.id);
        let words =
            [stream.session, target, buffers.0, bytes, count, records.0, is_answered.into(), 0];
        self.write(stream.channel + SET_UP, &words)?;
        let channel = self.channel(stream.channel)?;
        Ok(channel.current == stream.session && channel.set_up == words)
    }

    /// Lets the endpoint send the blocks of `stream` whose numbers are below `limit`.
    ///
    /// # Safety
    /// Their buffers and records are the endpoint's, until it has filled them or has stopped.
    pub unsafe fn credit(&self, stream: Stream, limit: u32) -> Result<(), Error> {
        self.write(stream.channel + CREDIT, &[stream.session, limit])
    }

    /// Ends a stream, and waits until the endpoint says that it will write no more.
    pub fn stop(&self, stream: Stream, patience: Duration) -> Result<(), Error> {
        self.repeat(patience, || {
            self.write(stream.channel + STOP, &[stream.session, 0])?;
            let has_stopped = self.channel(stream.channel)?.current != stream.session;
            if has_stopped { Ok(()) } else { Err(Error::Running) }
        })
    }

    /// Repeats `attempt` until it succeeds, fails for good, or has failed for all of `patience`.
    pub fn repeat<T>(
        &self,
        patience: Duration,
        mut attempt: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut last = Error::NoRoute;
        let ended = wait_for(self.bus, "an endpoint", patience, || match attempt() {
            Err(error) if !error.is_final() => {
                last = error;
                self.bus.delay(Duration::from_micros(200));
                None
            }
            outcome => Some(outcome),
        });
        let ended = block_on(Delay(self.bus), ended);
        ended.unwrap_or(Err(last))
    }

    fn write(&self, address: u32, words: &[u32]) -> Result<(), Error> {
        (0..).zip(words).for_each(|(index, &it)| self.scratch.store_unmaintained(4 * index, it));
        let local = self.scratch_part(4 * words.len() as u32);
        // SAFETY: the promise of `new`'s caller.
        unsafe { self.transfer(Operation::AnsweredWrite, address, local) }
    }

    fn scratch_part(&self, bytes: u32) -> DmaMemory<'a> {
        self.scratch.slice(0, bytes).expect("it has room for a channel's registers")
    }
}

/// Once a command has ended, its result, unless that has been overwritten.
fn result_of(lsu: &Lsu<'_, impl Bus>, ticket: Ticket) -> Option<Option<Result<(), Failure>>> {
    lsu.result(ticket).map(Some).or_else(|| {
        // Commands run in order, so this one has ended if a later one has.
        lsu.result(lsu.last_ticket().filter(|&last| last != ticket)?).map(|_| lsu.result(ticket))
    })
}
