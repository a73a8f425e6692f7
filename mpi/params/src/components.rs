//! The parameters that select among a framework's components, such as `btl self,sm` and
//! `plm ^slurm`.

use std::marker::PhantomData;

use crate::Value;

/// A kind of component.
pub trait Framework {
    /// The components that k2mpi has.
    const OWN: &'static [&'static str];
    /// Components that only Open MPI has, with spaces between. A list may name them to no effect.
    const ABSENT: &'static str;
    /// Other names, each with the one of [`Self::OWN`] that it stands for.
    const ALIASES: &'static [(&'static str, &'static str)] = &[];
}

/// The transports.
#[derive(Clone, Debug)]
pub struct Btl;

impl Framework for Btl {
    const OWN: &'static [&'static str] = &Transports::ALL;
    const ABSENT: &'static str = "elan gm ib mvapi mx ofi ofud openib portals portals4 scif sctp smcuda uct udapl ugni usnic";
    const ALIASES: &'static [(&'static str, &'static str)] = &[("vader", "sm")];
}

/// The collectives. `tuned` stands for the flat algorithms, which cannot be ruled out.
#[derive(Clone, Debug)]
pub struct Coll;

impl Framework for Coll {
    const OWN: &'static [&'static str] = &["sm", "hierarch", "tuned"];
    const ABSENT: &'static str = "adapt cuda fca han hcoll ml portals4 sync ucc";
    const ALIASES: &'static [(&'static str, &'static str)] =
        &[("basic", "tuned"), ("inter", "tuned"), ("libnbc", "tuned"), ("self", "tuned")];
}

/// The ways in which `mpirun` reaches other hosts.
#[derive(Clone, Debug)]
pub struct Plm;

impl Framework for Plm {
    const OWN: &'static [&'static str] = &["rsh", "slurm"];
    const ABSENT: &'static str = "alps lsf tm xgrid";
    const ALIASES: &'static [(&'static str, &'static str)] = &[("isolated", "rsh"), ("ssh", "rsh")];
}

/// The resource managers whose allocations `mpirun` reads.
#[derive(Clone, Debug)]
pub struct Ras;

impl Framework for Ras {
    const OWN: &'static [&'static str] = &["slurm"];
    const ABSENT: &'static str = "alps gridengine loadleveler lsf simulator tm";
}

/// The mappers. Options choose all but `seq`.
#[derive(Clone, Debug)]
pub struct Rmaps;

impl Framework for Rmaps {
    const OWN: &'static [&'static str] = &["round_robin", "seq", "rank_file", "ppr"];
    const ABSENT: &'static str = "lama load_balance mindist resilient staged topo";
}

/// The components of the framework `F` that a job may use: those listed, all but those after a `^`,
/// or all.
#[derive(Clone, Debug)]
pub struct Components<F> {
    listed: Vec<&'static str>,
    excludes: bool,
    framework: PhantomData<F>,
}

impl<F> Components<F> {
    /// Whether the job may use the component `name`.
    pub fn allows(&self, name: &str) -> bool {
        self.listed.contains(&name) != self.excludes
    }

    /// Whether the user asked for the component `name` by name.
    pub fn names(&self, name: &str) -> bool {
        !self.excludes && self.allows(name)
    }
}

impl<F: Framework> Value for Components<F> {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        let names = Vec::<String>::parse(text.strip_prefix('^').unwrap_or(text))?;
        let excludes = text.starts_with('^') || names.is_empty();
        let choices = || F::OWN.join(", ");
        let own = |name: &String| {
            if name.starts_with('^') {
                return Err("a ^ can only start the whole list".to_owned());
            }
            let mut known = F::OWN.iter().map(|&own| (own, own)).chain(F::ALIASES.iter().copied());
            let found = known.find(|(known, _)| known == name);
            found.map(|(_, own)| own).ok_or_else(|| format!("{name:?} is none of {}", choices()))
        };
        let present = names.iter().filter(|name| F::ABSENT.split(' ').all(|it| it != *name));
        let listed = present.map(own).collect::<Result<Vec<_>, _>>()?;
        if listed.is_empty() && !excludes {
            return Err(format!("only Open MPI has that; choose from {}", choices()));
        }
        Ok(Self { listed, excludes, framework: PhantomData })
    }
}

/// The value of `btl`.
pub type Transports = Components<Btl>;

impl Transports {
    /// Every transport, the fastest first.
    pub const ALL: [&'static str; 5] = ["self", "sm", "hlink", "srio", "tcp"];

    /// The value of `btl` that allows whatever any of `lists` does. It asks for transports by name
    /// only if they all do.
    pub fn union(lists: &[Self]) -> String {
        let (allowed, others): (Vec<_>, Vec<_>) =
            Self::ALL.into_iter().partition(|name| lists.iter().any(|list| list.allows(name)));
        match lists.iter().any(|list| list.excludes) {
            true if others.is_empty() => String::new(),
            true => format!("^{}", others.join(",")),
            false => allowed.join(","),
        }
    }

    /// Whether `hlink` or `srio` may be used.
    pub fn allows_fabric(&self) -> bool {
        self.allows("hlink") || self.allows("srio")
    }

    /// Whether the user asked for `hlink` or `srio` by name, so that a failure to open it is an
    /// error.
    pub fn names_fabric(&self) -> bool {
        self.names("hlink") || self.names("srio")
    }
}

impl Components<Plm> {
    /// Whether `srun` starts the agents. `by_default` decides if both ways are allowed.
    pub fn uses_slurm(&self, by_default: bool) -> bool {
        self.allows("slurm") && (by_default || !self.allows("rsh"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(text: &str) -> Vec<&str> {
        let transports = Transports::parse(text).unwrap();
        Transports::ALL.into_iter().filter(|name| transports.allows(name)).collect()
    }

    #[test]
    fn transports_are_listed_or_ruled_out() {
        assert_eq!(allowed(""), Transports::ALL);
        assert_eq!(allowed("tcp, vader,self"), ["self", "sm", "tcp"]);
        assert_eq!(allowed("openib,sm,self"), ["self", "sm"]);
        assert_eq!(allowed("^sm,openib,tcp"), ["self", "hlink", "srio"]);
        assert_eq!(allowed("^mx"), Transports::ALL);
        assert!(Transports::parse("self,^sm").unwrap_err().contains("whole list"));
        assert!(Transports::parse("hlnk").unwrap_err().contains("\"hlnk\" is none of"));
        assert!(Transports::parse("^hlnk").unwrap_err().contains("\"hlnk\" is none of"));
    }
}
