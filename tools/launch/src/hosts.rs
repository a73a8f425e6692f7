//! Parsers for `-host` lists and hostfiles.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_params::limits;
use k2mpi_params::text::TextFile;

/// The most processors that Linux's usual affinity mask holds.
pub(crate) const MOST_CORES: u32 = 1024;

/// One item of a `-host` list, or one line of a hostfile. A host may appear in several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostEntry {
    /// The name as the remote shell gets it, so perhaps `user@host`.
    pub name: String,
    /// What the name means, if it starts with `+`.
    pub(crate) relative: Option<Relative>,
    /// How many ranks the host takes before it is oversubscribed, if the entry says.
    pub slots: Option<u32>,
    /// The most ranks that the host takes, if the entry says.
    pub max_slots: Option<u32>,
    /// The host's sockets, if the entry says.
    pub(crate) sockets: Option<u32>,
    /// The cores of each socket, if the entry says.
    pub(crate) cores: Option<u32>,
}

/// A reference to hosts by their place in the allocation (Open MPI's relative indexing).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relative {
    /// `+nI`: the host with this index, from 0.
    Index(usize),
    /// `+e:N`: this many hosts that are not in use. Plain `+e` is all of them.
    Empty(Option<usize>),
}

impl FromStr for Relative {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let number = |prefix| lower.strip_prefix(prefix)?.parse().ok();
        let empty = (lower == "+e").then_some(None).or(number("+e:").map(Some));
        let relative = number("+n").map(Self::Index).or(empty.map(Self::Empty));
        relative.with_context(|| format!("{text:?} is none of +nINDEX, +e:COUNT, +e"))
    }
}

impl HostEntry {
    /// Reads `HOST`, `HOST:SLOTS` or a [`Relative`] name.
    fn parse(text: &str) -> Result<Self> {
        let is_whole = text.parse::<IpAddr>().is_ok() || text.parse::<Relative>().is_ok();
        let (name, slots) = match text.rsplit_once(':') {
            Some((name, slots)) if !is_whole => (name, Some(count(slots, "slots")?)),
            _ => (text, None),
        };
        let relative = name.starts_with('+').then(|| name.parse()).transpose()?;
        if relative.is_none() {
            check_name(name)?;
        }
        Ok(Self { name: name.to_owned(), relative, slots, ..Self::default() })
    }
}

/// Refuses a name that is empty or garbled, or that `ssh` would take for an option.
pub(crate) fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "a host's name is missing");
    ensure!(!name.starts_with('-'), "a host's name cannot start with a dash, as {name:?} does");
    let is_odd = |c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER;
    let is_name = !name.contains(is_odd) && !name.starts_with(['+', '^', '!']);
    ensure!(is_name, "{name:?} is not a host's name");
    Ok(())
}

/// `name` without its `user@`.
pub(crate) fn without_user(name: &str) -> &str {
    name.rsplit('@').next().unwrap_or(name)
}

fn count(text: &str, things: &str) -> Result<u32> {
    text.parse().ok().with_context(|| format!("{text:?} is not a number of {things}"))
}

/// A hostfile, or the values of `-host`.
#[derive(Clone, Default)]
pub(crate) struct HostList {
    pub entries: Vec<HostEntry>,
    /// The hosts that a `^` leaves out.
    pub excluded: Vec<HostEntry>,
}

impl HostList {
    /// Reads the values of `-host`. A `^` at the start of one applies to all its hosts, as in an
    /// MCA parameter.
    pub fn from_options(values: &[String]) -> Result<Self> {
        let mut list = Self::default();
        for value in values {
            for item in value.trim_end_matches(',').split(',').map(str::trim) {
                let entry = HostEntry::parse(item.strip_prefix('^').unwrap_or(item));
                let is_excluded = value.starts_with('^') || item.starts_with('^');
                let added = entry.and_then(|entry| list.add(entry, is_excluded));
                added.with_context(|| format!("-host {value}"))?;
            }
        }
        Ok(list)
    }

    /// Reads a hostfile, which may name no host.
    pub fn read(path: &Path) -> Result<Self> {
        let file = TextFile::read(path, limits::HOSTFILE)
            .and_then(TextFile::without_c_comments)
            .with_context(|| format!("cannot read the hostfile {}", path.display()))?;
        let mut list = Self::default();
        for line in file.lines() {
            let entry = from_line(line.text.strip_prefix('^').unwrap_or(line.text));
            let added = entry.and_then(|entry| list.add(entry, line.text.starts_with('^')));
            added.with_context(|| line.to_string())?;
        }
        Ok(list)
    }

    /// Reads a hostfile that must name a host.
    pub fn from_file(path: &Path) -> Result<Self> {
        let list = Self::read(path)?;
        ensure!(!list.is_empty(), "the hostfile {} names no host", path.display());
        Ok(list)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.excluded.is_empty()
    }

    /// Whether it has a `+e`, so that its hosts depend on where earlier programs run.
    pub fn wants_empty_hosts(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.relative, Some(Relative::Empty(_))))
    }

    fn add(&mut self, entry: HostEntry, is_excluded: bool) -> Result<()> {
        let is_empty_hosts = matches!(entry.relative, Some(Relative::Empty(_)));
        ensure!(!(is_excluded && is_empty_hosts), "^ cannot leave out {}", entry.name);
        (if is_excluded { &mut self.excluded } else { &mut self.entries }).push(entry);
        Ok(())
    }

    /// The hosts, for a command that has no allocation to refer to.
    fn absolute(self) -> Result<Vec<HostEntry>> {
        let Self { mut entries, excluded } = self;
        if let Some(entry) = entries.iter().chain(&excluded).find(|it| it.relative.is_some()) {
            bail!("{} has a meaning only for mpirun; give the host's name", entry.name);
        }
        let excluded: HashSet<_> = excluded.iter().map(|it| without_user(&it.name)).collect();
        entries.retain(|entry| !excluded.contains(without_user(&entry.name)));
        ensure!(excluded.is_empty() || !entries.is_empty(), "^ leaves no host");
        Ok(entries)
    }
}

/// The hosts that the values of `-host` name.
pub fn from_options(values: &[String]) -> Result<Vec<HostEntry>> {
    HostList::from_options(values)?.absolute()
}

/// The hosts that a hostfile names.
pub fn from_file(path: &Path) -> Result<Vec<HostEntry>> {
    HostList::from_file(path)?.absolute()
}

/// Reads `HOST [KEY=VALUE]...`.
fn from_line(line: &str) -> Result<HostEntry> {
    let spaced = line.replace('=', " = ");
    let words: Vec<&str> = spaced.split_whitespace().collect();
    // A rankfile may serve as a hostfile. Each of its lines is a slot.
    if let ["rank", _, "=", name, ..] = words[..] {
        return HostEntry::parse(name);
    }
    let (name, mut rest) = words.split_first().context("a host's name is missing")?;
    let is_name = !name.contains([',', ';', '"', '\'', '=']) && rest.first() != Some(&"=");
    ensure!(is_name, "expected `HOST [slots=N] [max_slots=N]`, but found {line:?}");

    let (mut host, mut boards) = (HostEntry::parse(name)?, None);
    while !rest.is_empty() {
        let [key, "=", value, others @ ..] = rest else {
            bail!("expected slots=N or max_slots=N, but found {:?}", rest.join(" "));
        };
        rest = others;
        let (field, things) = match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => (&mut host.slots, "slots"),
            "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
                (&mut host.max_slots, "slots")
            }
            "boards" => (&mut boards, "boards"),
            "sockets" | "sockets_per_board" => (&mut host.sockets, "sockets"),
            "cores" | "cores_per_socket" => (&mut host.cores, "cores"),
            "user" | "username" | "user_name" => {
                ensure!(host.relative.is_none(), "{name} cannot have a user of its own");
                host.name = format!("{value}@{}", host.name);
                check_name(&host.name)?;
                continue;
            }
            _ => bail!("{key:?} is none of slots, max_slots, user, sockets, cores"),
        };
        ensure!(field.replace(count(value, things)?).is_none(), "{key} is given twice");
    }
    if let Some((slots, max)) = host.slots.zip(host.max_slots) {
        ensure!(slots <= max, "slots={slots} is more than max_slots={max}");
    }
    host.sockets = boards.into_iter().chain(host.sockets).reduce(u32::saturating_mul);
    let cores = host.sockets.into_iter().chain(host.cores).fold(1, u32::saturating_mul);
    ensure!((1..=MOST_CORES).contains(&cores), "a host has from 1 to {MOST_CORES} cores");
    Ok(host)
}

/// Recognises the names and addresses of this machine.
pub(crate) struct ThisHost {
    pub name: String,
    /// This machine's IPv4 addresses. They are fetched only if a host is given by address.
    addresses: OnceLock<Vec<IpAddr>>,
}

impl ThisHost {
    pub fn new() -> Result<Self> {
        Ok(Self { name: crate::site::this_host()?, addresses: OnceLock::new() })
    }

    /// Whether `name` is this machine. This avoids DNS, which may be slow or absent. An alias that
    /// is not recognised still works, through `ssh`.
    pub fn is(&self, name: &str) -> bool {
        if let Ok(address) = name.parse::<IpAddr>() {
            let own = self.addresses.get_or_init(|| {
                let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
                interfaces
                    .filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip().into()))
                    .collect()
            });
            return own.contains(&address) || address == std::net::Ipv6Addr::LOCALHOST;
        }
        let short = self.name.split('.').next().unwrap_or_default();
        ["localhost", &self.name, short].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}
