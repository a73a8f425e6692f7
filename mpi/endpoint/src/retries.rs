//! How long a rank goes on trying to reach an endpoint. Time is counted as the BTLs count it for a
//! peer, so that a ring outlasts any repair that the job's messages do.

use core::time::Duration;

use k2mpi_k2h::endpoint::Error;

/// A request that has failed is not tried again sooner than this.
pub const RETRY_PERIOD: Duration = Duration::from_millis(2);

/// The owners may take this long, beyond the patience, to notice that a link is back.
const RECOVERY: Duration = Duration::from_millis(750);

/// Time under repair is divided by this. It still counts, in case the owners have died.
const REPAIR_ALLOWANCE: u32 = 16;

#[derive(Clone, Copy)]
pub struct Patience {
    pub time: Duration,
    pub is_repairing: bool,
}

/// A run of failed attempts.
#[derive(Default)]
pub struct Retries {
    /// When the last began, and how much time has been counted against the patience.
    failed: Option<(Duration, Duration)>,
}

impl Retries {
    pub fn is_due(&self, now: Duration) -> bool {
        self.failed.is_none_or(|(last, _)| now >= last + RETRY_PERIOD)
    }

    pub fn is_failing(&self) -> bool {
        self.failed.is_some()
    }

    /// Notes an attempt that began at `now`. `None` if it failed, and there is to be another.
    pub fn note<T>(
        &mut self,
        outcome: Result<T, Error>,
        now: Duration,
        patience: Patience,
    ) -> Option<Result<T, Error>> {
        let (last, counted) = self.failed.take().unwrap_or((now, Duration::ZERO));
        let limit = patience.time.saturating_add(RECOVERY);
        // The route may have been up for most of a long gap between attempts.
        let gap = (now - last).min(limit / 8);
        let counted = counted + if patience.is_repairing { gap / REPAIR_ALLOWANCE } else { gap };
        if outcome.as_ref().is_err_and(|it| !it.is_final() && counted < limit) {
            self.failed = Some((now, counted));
            return None;
        }
        Some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a rank gives up, if it tries every `period` ms and a repair takes the first `repair` ms.
    fn gives_up_at(period: usize, repair: u64) -> Option<u64> {
        let mut retries = Retries::default();
        (0..1_000_000).step_by(period).find(|&now| {
            let patience = Patience { time: Duration::from_secs(4), is_repairing: now <= repair };
            retries.note::<()>(Err(Error::NoRoute), Duration::from_millis(now), patience).is_some()
        })
    }

    #[test]
    fn a_repair_or_a_long_gap_counts_for_little() {
        assert_eq!(gives_up_at(10, 0), Some(4_750));
        assert_eq!(gives_up_at(10, 16_000), Some(19_750));
        assert_eq!(gives_up_at(10, u64::MAX), Some(76_000));
        assert_eq!(gives_up_at(60_000, 0), Some(480_000));
    }
}
