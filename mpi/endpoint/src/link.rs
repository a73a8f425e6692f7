//! What a rank needs to reach one endpoint, and how long it goes on trying.

use alloc::format;
use alloc::string::String;
use core::fmt::Display;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError};
use k2mpi_core::{Error, Runtime, error};
use k2mpi_dsp::{Chip, SrioAccess};
use k2mpi_k2h::endpoint::{self, Connection, Operation, Stream};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Reach, Status};

use crate::DmaMemory;
use crate::retries::{Patience, RETRY_PERIOD, Retries};

const FIRST_REMINDER: Duration = Duration::from_secs(5);

/// An endpoint to which the node's plan has a route.
pub struct Link {
    pub name: String,
    pub id: u16,
    /// Its number in the plan.
    pub node: NodeId,
    pub srio: SrioAccess,
    /// For its channels' registers.
    pub scratch: DmaMemory,
}

impl Link {
    /// Lends `work` the connection.
    pub fn connect<T>(&self, chip: &dyn Chip, work: impl FnOnce(&Connection<AnyBus>) -> T) -> T {
        let (bus, SrioAccess { plan, lsu, .. }) = (AnyBus(chip.bus()), &self.srio);
        // SAFETY: the LSU is the rank's, and the scratch memory is this link's.
        let connection = unsafe { Connection::new((&bus, plan), self.id, *lsu, self.scratch) };
        work(&connection.expect("it has a route"))
    }

    /// How long it may be cut off, and whether the owners are now repairing the route to it.
    pub fn patience(&self, chip: &dyn Chip) -> Patience {
        let reach = Status::new(&AnyBus(chip.bus())).reach(self.node);
        Patience { time: self.srio.patience, is_repairing: reach == Reach::Repairing }
    }

    /// Repeats `attempt` until it succeeds, fails for good, or has used up the patience.
    pub fn repeat<T>(
        &self,
        chip: &dyn Chip,
        attempt: impl Fn(&Connection<AnyBus>) -> Result<T, endpoint::Error>,
    ) -> Result<T, endpoint::Error> {
        let mut retries = Retries::default();
        loop {
            let (now, outcome) = (chip.bus().now(), self.connect(chip, &attempt));
            if let Some(outcome) = retries.note(outcome, now, self.patience(chip)) {
                return outcome;
            }
            chip.bus().delay(RETRY_PERIOD);
        }
    }

    /// Ends a stream, and waits until the endpoint says that it will write no more.
    pub fn stop(&self, chip: &dyn Chip, stream: Stream) -> Result<(), endpoint::Error> {
        self.repeat(chip, |connection| connection.stop(stream, RETRY_PERIOD))
    }

    /// Waits until the endpoint answers, however long that takes, and says so now and then.
    pub fn await_answer(&self, chip: &dyn Chip, runtime: &dyn Runtime) {
        let word = self.scratch.slice(0, 4).expect("it has room for a word");
        let ask = |connection: &Connection<AnyBus>| {
            // SAFETY: the scratch memory is this link's, and whole lines.
            unsafe { connection.transfer(Operation::MaintenanceRead { hops: u8::MAX }, 0, word) }
        };
        let mut time = FIRST_REMINDER;
        // An error response is an answer too.
        while let Err(cause) = self.connect(chip, |it| it.repeat(time, || ask(it)))
            && !cause.is_final()
        {
            runtime.warn(&format!("still waiting for the endpoint {}: {cause}", self.name));
            time = time.saturating_mul(2);
        }
    }

    /// The error of a rank that has tried `to` do something with the endpoint.
    pub fn error(&self, to: impl Display, cause: impl Display) -> Error {
        error!(Other, "cannot {to} the endpoint {}: {cause}", self.name)
    }
}

/// The chip's bus, as a type that the drivers can be made for.
pub struct AnyBus<'a>(&'a dyn Bus);

// SAFETY: it is the bus that it borrows.
unsafe impl Bus for AnyBus<'_> {
    fn read(&self, register: BusAddress) -> u32 {
        self.0.read(register)
    }

    unsafe fn write(&self, register: BusAddress, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write(register, value) }
    }

    unsafe fn write_run(&self, first: BusAddress, values: &[u32]) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write_run(first, values) }
    }

    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        self.0.write_window(to, bytes)
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        self.0.read_window(from, bytes)
    }

    unsafe fn arena(&self) -> k2mpi_bus::DmaMemory<'_> {
        // SAFETY: the caller's promise.
        unsafe { self.0.arena() }
    }

    unsafe fn load_relaxed(&self, offset: u32) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.load_relaxed(offset) }
    }

    fn barrier(&self) {
        self.0.barrier();
    }

    fn order(&self) {
        self.0.order();
    }

    fn clean(&self, memory: k2mpi_bus::DmaMemory<'_>) {
        self.0.clean(memory);
    }

    fn invalidate(&self, memory: k2mpi_bus::DmaMemory<'_>) {
        self.0.invalidate(memory);
    }

    fn has_arena_copy(&self) -> bool {
        self.0.has_arena_copy()
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn delay(&self, time: Duration) {
        self.0.delay(time);
    }
}
