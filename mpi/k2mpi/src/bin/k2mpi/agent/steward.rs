//! The agent on a board: it owns the node for the job unless a service does, and says how the ports
//! are.

use std::time::Instant;

use anyhow::Result;
use k2mpi::board::{Premises, Residence, Role};
use k2mpi::mca::Settings;
use k2mpi_k2h::Port;

use crate::lookout::Outlook;
use crate::tree::{Duty, Ports};

pub struct Steward {
    residence: Residence,
    uses_hyperlink: bool,
    told: Option<Ports>,
    next_poll: Instant,
}

impl Steward {
    /// `None` if the machine is no board.
    pub fn begin(duty: &Duty, host: &str) -> Result<Option<Self>> {
        let given = duty.parameters.iter().map(|(name, value)| (&**name, &**value));
        let params = Settings::gather(given)?.params()?;
        let Some(premises) = Premises::open(&params, host, Role::Deputy)? else { return Ok(None) };
        Ok(Some(Self {
            residence: premises.move_in(duty.assignment.clone(), &params, host)?,
            uses_hyperlink: params.btl.allows("hlink"),
            told: None,
            next_poll: Instant::now(),
        }))
    }

    pub fn next_poll(&self) -> Instant {
        self.next_poll
    }

    /// Does what is due, and says how the ports are if that is news.
    pub fn poll(&mut self) -> Result<Option<Ports>> {
        if Instant::now() < self.next_poll {
            return Ok(None);
        }
        self.residence.poll()?;
        self.next_poll = Instant::now() + self.residence.pause();
        let status = self.residence.tenancy.status();
        let states: Vec<_> = Port::all().map(|port| status.port(port).0).collect();
        if self.told.as_ref().is_some_and(|told| told.states == states) {
            return Ok(None);
        }
        self.told = Some(Ports {
            node: self.residence.record.assignment.plan.node,
            states,
            probed: self.residence.probe(self.uses_hyperlink),
            time_to_settle: self.residence.record.time_to_settle(),
        });
        Ok(self.told.clone())
    }

    pub fn publish(&self, outlook: &Outlook) {
        outlook
            .publish(self.residence.record.assignment.plan.node, &self.residence.tenancy.status());
    }
}
