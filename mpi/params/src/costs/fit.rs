//! Finds the costs with which modelled time gives what `k2mpi bench --costs` has measured.

use k2mpi_core::costs::{Costs, LinkCosts};
use serde::{Deserialize, Serialize};

use super::LARGEST;

/// The size of the messages whose times are measured.
pub const SHORT_MESSAGE: usize = 8;

/// A rank's core, in MB/s.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are the costs of the same names")]
pub struct CoreRates {
    pub copy_rate: f64,
    pub checksum_rate: f64,
    pub reduce_rate: f64,
}

/// How two ranks are joined. A `line_rate` is in MB/s, after line coding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum Transport {
    Sm,
    Tcp,
    /// Between neighbours.
    Hyperlink {
        line_rate: u32,
    },
    Srio {
        line_rate: u32,
        links: u32,
    },
}

/// What has been measured between two ranks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PairTimes {
    /// What joins them.
    pub transport: Transport,
    /// A call that sends a short message.
    pub send_ns: f64,
    /// A call that receives one that has come.
    pub receive_ns: f64,
    /// Half its round trip.
    pub one_way_ns: f64,
    /// The MB/s of long messages that the cores need not copy. `None` if there was no such memory.
    pub rate: Option<f64>,
}

/// Costs, some of which have been measured.
pub struct Fit {
    /// All the costs.
    pub costs: Costs,
    /// The names of those that were measured.
    pub measured: Vec<&'static str>,
}

/// Sets a cost to a measured figure, within what a cost file may have.
macro_rules! set {
    ($fit:ident.$name:ident, $value:expr) => {{
        let least = u32::from(stringify!($name).ends_with("_rate"));
        $fit.costs.$name = (f64::round($value) as u32).clamp(least, LARGEST);
        $fit.measured.push(stringify!($name));
    }};
}

impl Fit {
    /// Replaces those of the `given` costs that the measurements settle.
    pub fn new(given: Costs, core: CoreRates, pairs: &[PairTimes]) -> Self {
        let mut fit = Self { costs: given, measured: Vec::new() };
        set!(fit.copy_rate, core.copy_rate);
        set!(fit.checksum_rate, core.checksum_rate);
        set!(fit.reduce_rate, core.reduce_rate);

        let on_fabric =
            pairs.iter().filter(|it| !matches!(it.transport, Transport::Sm | Transport::Tcp));
        let least = |time: fn(&PairTimes) -> f64| on_fabric.clone().map(time).reduce(f64::min);
        if let Some((send, receive)) = least(|it| it.send_ns).zip(least(|it| it.receive_ns)) {
            set!(fit.receive_ns, receive - fit.passes_ns());
            // Only its sum with an engine's set-up can be timed, and that is taken to be the rest.
            if send - fit.passes_ns() < fit.costs.send_ns.into() {
                set!(fit.send_ns, send - fit.passes_ns());
            }
        }
        pairs.iter().for_each(|pair| fit.add(pair));
        fit
    }

    /// The time to copy a short message and to checksum it.
    fn passes_ns(&self) -> f64 {
        at_rate(SHORT_MESSAGE as u32, self.costs.summed_copy_rate())
    }

    fn add(&mut self, pair: &PairTimes) {
        let given = self.costs.clone();
        let bytes = SHORT_MESSAGE as u32 + given.header_bytes;
        let outside_calls = pair.one_way_ns - f64::from(given.send_ns + given.receive_ns);
        let outside_cores = outside_calls - 2.0 * at_rate(SHORT_MESSAGE as u32, given.copy_rate);
        let setup = (pair.send_ns - self.passes_ns() - f64::from(given.send_ns)).max(0.0);
        let on_fabric = outside_calls - 2.0 * self.passes_ns() - setup;
        match pair.transport {
            Transport::Sm => set!(self.sm_latency_ns, outside_cores),
            Transport::Tcp => {
                pair.rate.into_iter().for_each(|rate| set!(self.tcp_rate, rate));
                let on_cables = 2.0 * at_rate(bytes, self.costs.tcp_rate);
                set!(self.tcp_latency_ns, outside_cores - on_cables);
            }
            Transport::Hyperlink { line_rate } => {
                let link = Costs { hyperlink_packet_ns: 0, ..given }
                    .hyperlink((line_rate * 9).div_ceil(4) as u16);
                set!(self.hyperlink_setup_ns, setup);
                set!(self.hyperlink_latency_ns, on_fabric - wire_ns(link, bytes));
                if let Some(time) = least_packet_ns(link, pair.rate, given.hyperlink_packet_ns) {
                    set!(self.hyperlink_packet_ns, time);
                }
            }
            Transport::Srio { line_rate, links } => {
                let link = Costs { srio_packet_ns: 0, ..given }.srio(1, (line_rate * 10) as u16);
                set!(self.srio_setup_ns, setup);
                let in_chips = at_rate(bytes, given.srio_first_packet_rate);
                let rest = on_fabric - in_chips - f64::from(links) * wire_ns(link, bytes);
                if links > 1 {
                    let in_hops = rest - f64::from(given.srio_latency_ns);
                    return set!(self.srio_hop_ns, in_hops / f64::from(links - 1));
                }
                set!(self.srio_latency_ns, rest);
                if let Some(time) = least_packet_ns(link, pair.rate, given.srio_packet_ns) {
                    set!(self.srio_packet_ns, time);
                }
            }
        }
    }
}

fn at_rate(bytes: u32, rate: u32) -> f64 {
    f64::from(bytes) * 1000.0 / f64::from(rate)
}

fn wire_ns(link: LinkCosts, bytes: u32) -> f64 {
    link.wire_ps(bytes) as f64 / 1000.0
}

/// The chips' time for a full packet. A `rate` that is about the line's own shows only that they take
/// no longer, so it cannot raise the `given` figure, which must hold for faster lines too.
fn least_packet_ns(link: LinkCosts, rate: Option<f64>, given: u32) -> Option<f64> {
    let time = f64::from(link.packet_bytes) * 1000.0 / rate?;
    (time > 1.05 * wire_ns(link, link.packet_bytes) || time < given.into()).then_some(time)
}
