//! The node monitor: the Owner's periodic work.
//!
//! Each round polls the ports, which brings them up or recovers them ([`k2mpi_k2h::Node::poll`],
//! shared with bare metal), and then the routes ([`k2mpi_k2h::reroute`]). Every few seconds a round also audits the route tables, and reclaims
//! dead jobs' leases. The monitor has no thread: the resident service and `mpirun`'s agent call
//! [`NodeSession::poll`] from their event loops, and wait until [`Schedule::next_poll`].

use std::time::{Duration, Instant};

use k2mpi_k2h::Event;

use crate::{Error, NodeSession};

/// The bounds of the pause between rounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// While a port is down, the pause is the time since the last change, divided by this. So a link
/// that is coming up is polled often, and a link whose far end is silent costs little.
const BACK_OFF: u32 = 8;

/// The pause during a repair, each step of which goes from neighbour to neighbour.
const REPAIR_PAUSE: Duration = Duration::from_millis(4);

/// The time between audits, which read all the tables back.
const AUDIT_PERIOD: Duration = Duration::from_secs(2);

/// When the monitor's work is due.
pub struct Schedule {
    /// When the next round is due.
    pub next_poll: Instant,
    /// Multiplies every pause. It is 1 on a board.
    pub slowdown: u32,
    /// Until when to poll as during a repair, since one is known to be on its way here.
    pub hurries_until: Instant,
    is_repairing: bool,
    next_port_poll: Instant,
    next_audit: Instant,
    last_change: Instant,
}

impl Schedule {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self {
            next_poll: now,
            hurries_until: now,
            is_repairing: false,
            next_port_poll: now,
            next_audit: now + AUDIT_PERIOD,
            last_change: now,
            slowdown: 1,
        }
    }

    /// Makes a whole round due at once.
    pub fn poll_now(&mut self) {
        (self.next_poll, self.next_port_poll) = (Instant::now(), Instant::now());
    }
}

impl NodeSession {
    /// Runs a round of the node monitor, and returns the ports that changed. Returns `None` if no
    /// round is due. While another process is the Owner, the round leaves the ports to it.
    pub fn poll(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if Instant::now() < self.schedule.next_poll {
            return Ok(None);
        }
        // During a repair, most rounds are for the routes alone.
        let are_ports_due =
            !self.schedule.is_repairing || Instant::now() >= self.schedule.next_port_poll;
        let events = if are_ports_due { self.poll_ports()? } else { Vec::new() };
        let is_busy = self.attachment.poll_routes()?;
        let (schedule, now) = (&mut self.schedule, Instant::now());
        schedule.is_repairing = is_busy || now < schedule.hurries_until;
        schedule.next_poll = match schedule.is_repairing {
            true => schedule.next_port_poll.min(now + REPAIR_PAUSE * schedule.slowdown),
            false => schedule.next_port_poll,
        };
        Ok(Some(events))
    }

    fn poll_ports(&mut self) -> Result<Vec<Event>, Error> {
        let mut events = self.attachment.poll_ports()?;
        if Instant::now() >= self.schedule.next_audit {
            self.schedule.next_audit = Instant::now() + AUDIT_PERIOD;
            events.extend(self.attachment.audit()?);
            // A failure must not stop the monitor. The next job to start reports it.
            _ = self.reclaim();
        }
        if !events.is_empty() {
            self.schedule.last_change = Instant::now();
        }
        let pause = match self.attachment.owned() {
            Some(node) if node.is_busy() => SHORTEST_PAUSE,
            Some(node) if !node.all_ports_up() => self.schedule.last_change.elapsed() / BACK_OFF,
            _ => LONGEST_PAUSE,
        };
        let pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE) * self.schedule.slowdown;
        self.schedule.next_port_poll = Instant::now() + pause;
        Ok(events)
    }

    /// If this process is the Owner, runs the monitor until every port is up or has timed out.
    pub fn await_ports(&mut self) -> Result<(), Error> {
        while self.attachment.owned().is_some_and(|node| !node.is_settled()) {
            std::thread::sleep(self.schedule.next_poll.saturating_duration_since(Instant::now()));
            self.poll()?;
        }
        Ok(())
    }
}
