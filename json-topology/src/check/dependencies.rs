//! The graph of channel dependencies. A channel is one direction of a link, named by the port that
//! sends; it depends on another if a packet that holds it may wait for that one.

use super::Hop;
use crate::{End, LinkKind, Topology};

pub(super) struct Dependencies<'a> {
    topology: &'a Topology,
    /// The number of each device's port 0, by the device's position.
    first_channel: Vec<usize>,
    channels: Vec<Channel>,
}

struct Channel {
    end: End,
    load: u64,
    waits_for: Vec<usize>,
}

impl<'a> Dependencies<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let (mut first_channel, mut channels) = (Vec::new(), Vec::new());
        for device in topology.devices() {
            first_channel.push(channels.len());
            let last = topology.cabled(LinkKind::Srio, device).last().map_or(0, |(port, _)| port);
            let idle = |port| Channel { end: device.port(port), load: 0, waits_for: Vec::new() };
            channels.extend((0..=last).map(idle));
        }
        Self { topology, first_channel, channels }
    }

    pub fn add(&mut self, path: &[Hop]) {
        let mut held: Option<usize> = None;
        for &Hop { from, .. } in path {
            let next =
                self.first_channel[self.topology.position(from.device)] + usize::from(from.port);
            self.channels[next].load += 1;
            if let Some(held) = held.replace(next)
                && !self.channels[held].waits_for.contains(&next)
            {
                self.channels[held].waits_for.push(next);
            }
        }
    }

    /// The paths that use each cabled port.
    pub fn loads(&self) -> impl Iterator<Item = (End, u64)> {
        let loads = self.channels.iter().map(|channel| (channel.end, channel.load));
        loads.filter(|&(end, _)| self.topology.far_end(LinkKind::Srio, end).is_some())
    }

    /// Some channels that wait for each other in a circle, found by a depth-first search.
    pub fn cycle(&self) -> Option<Vec<End>> {
        let mut entered = vec![false; self.channels.len()];
        let mut cleared = entered.clone();
        for start in 0..self.channels.len() {
            entered[start] = true;
            let mut trail = vec![(start, self.channels[start].waits_for.iter())];
            while let Some((channel, unexplored)) = trail.last_mut() {
                match unexplored.find(|&&next| !cleared[next]) {
                    Some(&next) if entered[next] => {
                        let circle = trail.iter().skip_while(|(channel, _)| *channel != next);
                        return Some(circle.map(|(it, _)| self.channels[*it].end).collect());
                    }
                    Some(&next) => {
                        entered[next] = true;
                        trail.push((next, self.channels[next].waits_for.iter()));
                    }
                    None => {
                        cleared[*channel] = true;
                        trail.pop();
                    }
                }
            }
        }
        None
    }
}
