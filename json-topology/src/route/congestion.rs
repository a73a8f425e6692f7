//! Prices for the channels that follow their loads slowly.
//!
//! When all requests choose at once, prices that followed at once would only send the crowd from
//! one channel to the next.

use super::traffic::HOP;

/// No channel costs more than this.
const HIGHEST_PRICE: i64 = 5 * HOP;

pub(super) struct CongestionPrices {
    /// By channel.
    pub prices: Vec<i64>,
    /// The price of congestion goes with this power of the load.
    power: u32,
    /// What congestion costs in all, in percent of what the hops cost.
    percent: i64,
}

impl CongestionPrices {
    pub fn new(channels: usize, power: u32, percent: i64) -> Self {
        Self { prices: vec![HOP; channels], power, percent }
    }

    /// Moves each price a little towards what its load calls for. The steeper the curve, the less.
    pub fn follow(&mut self, loads: &[u32]) {
        let busiest = i64::from(loads.iter().copied().max().unwrap_or(0)).max(1);
        let shape =
            |load: u32| (0..self.power).fold(1 << 16, |value, _| value * i64::from(load) / busiest);
        let hops: i64 = loads.iter().map(|&load| i64::from(load)).sum();
        let total: i64 = loads.iter().map(|&load| i64::from(load) * shape(load)).sum();
        let height = hops * self.percent * HOP / 100 / (total >> 16).max(1);
        for (price, &load) in self.prices.iter_mut().zip(loads) {
            let due = HOP + ((shape(load) * height) >> 16);
            let change = (due - *price).div_euclid(i64::from(self.power) + 4);
            *price = (*price + change).min(HIGHEST_PRICE);
        }
    }
}
