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

    /// Adds a path that counts as `load` pairs.
    pub fn add(&mut self, path: &[Hop], load: u64) {
        let mut held: Option<usize> = None;
        for &Hop { from, .. } in path {
            let next =
                self.first_channel[self.topology.position(from.device)] + usize::from(from.port);
            self.channels[next].load += load;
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

    /// Some channels that wait for each other in a circle.
    pub fn cycle(&self) -> Option<Vec<End>> {
        let circle = cycle(self.channels.len(), |it| self.channels[it].waits_for.iter().copied())?;
        Some(circle.into_iter().map(|channel| self.channels[channel].end).collect())
    }
}

/// A cycle in a directed graph of `count` vertices, found by a depth-first search.
pub(super) fn cycle<I: Iterator<Item = usize>>(
    count: usize,
    successors: impl Fn(usize) -> I,
) -> Option<Vec<usize>> {
    let mut entered = vec![false; count];
    let mut cleared = entered.clone();
    let mut trail = Vec::new();
    for start in 0..count {
        entered[start] = true;
        trail.push((start, successors(start)));
        while let Some((vertex, unexplored)) = trail.last_mut() {
            match unexplored.find(|&next| !cleared[next]) {
                Some(next) if entered[next] => {
                    let vertices = trail.iter().map(|(vertex, _)| *vertex);
                    return Some(vertices.skip_while(|&vertex| vertex != next).collect());
                }
                Some(next) => {
                    entered[next] = true;
                    trail.push((next, successors(next)));
                }
                None => {
                    cleared[*vertex] = true;
                    trail.pop();
                }
            }
        }
    }
    None
}
