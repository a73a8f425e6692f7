//! Devices that die (`--sim-fail`).
//!
//! A dead device answers nothing, forwards nothing and sends nothing. No source says what its
//! neighbours' SRIO ports then show, so by default they show nothing: the links stay trained, and
//! swallow packets. Its Hyperlinks drop, since their flow control needs both ends.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::event_queue::{Task, Unit};
use crate::link::Attachment;
use crate::machine::Machine;
use crate::{Behaviour, Device, Error, LinkKind};

const ALIVE: u64 = 0;
const DEAD: u64 = 1;

/// One device's state: [`ALIVE`], [`DEAD`], or the time at which it will die, in nanoseconds.
/// It changes under the machine's lock, and can be read without it.
#[repr(transparent)]
pub struct Failure(AtomicU64);

impl Failure {
    pub fn has_happened(&self) -> bool {
        self.0.load(Ordering::Relaxed) == DEAD
    }

    /// When it is to happen, if that is planned.
    pub fn due(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Relaxed)).filter(|&time| time > DEAD)
    }

    fn set(&self, state: u64) {
        self.0.store(state, Ordering::Relaxed);
    }
}

impl Machine<'_> {
    /// Where `device` comes among the nodes, then the switches, and then the endpoints.
    pub fn position(&self, device: Device) -> usize {
        match device {
            Device::Node(node) => node,
            Device::Switch(switch) => self.nodes.len() + switch,
            Device::Endpoint(endpoint) => self.nodes.len() + self.switches.len() + endpoint,
        }
    }

    pub fn device_at(&self, position: usize) -> Device {
        let Some(rest) = position.checked_sub(self.nodes.len()) else {
            return Device::Node(position);
        };
        rest.checked_sub(self.switches.len()).map_or(Device::Switch(rest), Device::Endpoint)
    }

    pub fn find_device(&self, name: &str) -> Result<Device, Error> {
        let mut devices = (0..self.failures.len()).map(|position| self.device_at(position));
        devices.find(|&it| self.name(it).to_string() == name).ok_or(Error::NoDevice(name.into()))
    }

    pub fn is_dead(&self, device: Device) -> bool {
        self.failures[self.position(device)].has_happened()
    }

    /// Whether a link of `kind` cannot train, since `device` is dead.
    pub fn holds_link_down(&self, device: Device, kind: LinkKind) -> bool {
        self.is_dead(device)
            && (kind == LinkKind::Hyperlink || self.behaviours.has(Behaviour::PowerLoss))
    }

    /// Has `device` die `after` so long, unless it dies sooner.
    pub fn plan_failure(&mut self, device: Device, after: Duration) {
        let (position, due) = (self.position(device), after.as_nanos().min(1 << 62) as u64);
        let failure = &self.failures[position];
        if after.is_zero() {
            self.fail(position);
        } else if !failure.has_happened() {
            failure.set((self.now + due).min(failure.due().unwrap_or(u64::MAX)));
        }
        self.schedule_failure(position);
    }

    pub fn schedule_failure(&mut self, position: usize) {
        let task = Task::new(Unit::Failure, position, 0);
        self.events.remove(task);
        if let Some(due) = self.failures[position].due() {
            self.events.insert(task, due);
        }
    }

    pub fn fail(&mut self, position: usize) {
        self.failures[position].set(DEAD);
        self.retrain_device(self.device_at(position));
    }

    /// Cancels the planned failure of `device`. If it is dead, it starts as after a loss of power.
    pub fn revive(&mut self, device: Device) {
        let (position, was_dead) = (self.position(device), self.is_dead(device));
        self.failures[position].set(ALIVE);
        self.schedule_failure(position);
        if was_dead {
            match device {
                Device::Node(node) => self.reboot(node),
                Device::Switch(switch) => self.reset_switch(switch),
                Device::Endpoint(endpoint) => self.endpoints[endpoint].reset(),
            }
            self.retrain_device(device);
        }
    }

    fn retrain_device(&mut self, device: Device) {
        match device {
            Device::Node(node) => self.retrain_node(node),
            Device::Switch(_) | Device::Endpoint(_) => {
                let attachments = self.srio_attachments(device).to_vec();
                for side in attachments.into_iter().filter_map(Attachment::side) {
                    self.retrain(side.link);
                }
            }
        }
    }
}
