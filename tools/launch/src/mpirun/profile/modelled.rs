//! A job's modelled time, as the profile shows it. The simulator works it out.

use std::fmt::{self, Display};

use serde::Serialize;

/// How long a job on virtual SoCs would take on K2Hs, and what bounds that.
#[derive(Clone, Debug, Serialize)]
pub struct ModelledTime {
    /// From the end of `MPI_Init` until the last rank reaches `MPI_Finalize`.
    pub seconds: f64,
    /// The link that was longest in use, if any was used.
    pub busiest_link: Option<LinkLoad>,
    /// The rank whose core was longest in use.
    pub busiest_rank: RankLoad,
    /// How many waits were for something that no rank of the job did. They were cut short.
    pub unmatched_waits: u64,
}

/// The use of one direction of a link.
#[derive(Clone, Debug, Serialize)]
pub struct LinkLoad {
    /// The link, in words.
    pub name: String,
    /// For how long it was in use.
    pub busy_seconds: f64,
}

/// The use of a rank's core.
#[derive(Clone, Debug, Serialize)]
pub struct RankLoad {
    /// The rank.
    pub rank: u32,
    /// Copies and checksums.
    pub copying_seconds: f64,
    /// Reductions.
    pub reducing_seconds: f64,
    /// The work for each fragment, whatever its length.
    pub overhead_seconds: f64,
    /// The program's own work.
    pub computing_seconds: f64,
}

impl Display for ModelledTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent =
            |part: f64| if self.seconds > 0.0 { part * 100.0 / self.seconds } else { 0.0 };
        let (link, load) = (self.busiest_link.as_ref(), &self.busiest_rank);
        let works = [
            ("copying", load.copying_seconds),
            ("reducing", load.reducing_seconds),
            ("overhead", load.overhead_seconds),
            ("computing", load.computing_seconds),
        ];
        let of_rank = percent(works.iter().map(|it| it.1).sum());
        let of_link = percent(link.map_or(0.0, |it| it.busy_seconds));
        let (work, _) = works.into_iter().fold(works[0], |a, b| if b.1 > a.1 { b } else { a });

        write!(f, "modelled time on K2Hs: {:.9} s, bound by ", self.seconds)?;
        match link {
            _ if of_rank.max(of_link) < 50.0 => write!(f, "latency and waiting for other ranks")?,
            Some(link) if of_link >= of_rank => write!(f, "{}", link.name)?,
            _ => write!(f, "rank {}'s {work}", load.rank)?,
        }
        if let Some(link) = link {
            write!(f, "\nbusiest link: {of_link:5.1}%  {}", link.name)?;
        }
        let works = works.map(|(name, seconds)| format!("{name} {:.1}%", percent(seconds)));
        write!(f, "\nbusiest rank: {of_rank:5.1}%  rank {}: {}", load.rank, works.join(", "))?;
        match self.unmatched_waits {
            0 => Ok(()),
            count => write!(f, "\n{count} waits were for nothing that this job's ranks did"),
        }
    }
}
