//! Parsers for `-host` lists and hostfiles.

use std::net::IpAddr;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_params::limits;
use k2mpi_params::text::TextFile;

/// One item of a `-host` list, or one line of a hostfile. A host may appear in several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostEntry {
    /// The name as the remote shell gets it, so perhaps `user@host`.
    pub name: String,
    /// How many ranks the host takes before it is oversubscribed, if the entry says.
    pub slots: Option<u32>,
    /// The most ranks that the host takes, if the entry says.
    pub max_slots: Option<u32>,
}

impl HostEntry {
    /// Reads `HOST` or `HOST:SLOTS`.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, slots) = match text.rsplit_once(':') {
            Some((name, slots)) if text.parse::<IpAddr>().is_err() => (name, Some(count(slots)?)),
            _ => (text, None),
        };
        check_name(name)?;
        Ok(Self { name: name.to_owned(), slots, max_slots: None })
    }
}

/// Refuses a name that is empty or garbled, or that `ssh` would take for an option.
pub(crate) fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "a host's name is missing");
    ensure!(!name.starts_with('-'), "a host's name cannot start with a dash, as {name:?} does");
    let is_odd = |c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER;
    ensure!(!name.contains(is_odd), "{name:?} is not a host's name");
    Ok(())
}

fn count(text: &str) -> Result<u32> {
    text.parse().ok().with_context(|| format!("{text:?} is not a number of slots"))
}

/// Reads the values of `-host`.
pub fn from_options(lists: &[String]) -> Result<Vec<HostEntry>> {
    let read = |list: &String| {
        let names = list.trim_end_matches(',').split(',').map(str::trim);
        names.map(HostEntry::parse).collect::<Result<Vec<_>>>().context(format!("-host {list}"))
    };
    Ok(lists.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
}

/// Reads a hostfile. Each line is `HOST [slots=N] [max_slots=N]`.
pub fn from_file(path: &Path) -> Result<Vec<HostEntry>> {
    let file = TextFile::read(path, limits::HOSTFILE)
        .with_context(|| format!("cannot read the hostfile {}", path.display()))?;
    let lines = file.lines().map(|line| from_line(line.text).context(line.to_string()));
    let hosts = lines.collect::<Result<Vec<_>>>()?;
    ensure!(!hosts.is_empty(), "the hostfile {} names no host", path.display());
    Ok(hosts)
}

fn from_line(line: &str) -> Result<HostEntry> {
    let spaced = line.replace('=', " = ");
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let (name, mut rest) = words.split_first().context("the line is empty")?;
    let is_name = !name.contains([',', ';', '"', '\'', '=']) && rest.first() != Some(&"=");
    ensure!(is_name, "expected `HOST [slots=N] [max_slots=N]`, but found {line:?}");

    let mut host = HostEntry::parse(name)?;
    while !rest.is_empty() {
        let [key, "=", value, others @ ..] = rest else {
            bail!("expected slots=N or max_slots=N, but found {:?}", rest.join(" "));
        };
        rest = others;
        let field = match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => &mut host.slots,
            "max_slots" | "slots_max" | "max_cpu" | "max_count" => &mut host.max_slots,
            "user" | "username" | "user_name" => {
                host.name = format!("{value}@{}", host.name);
                check_name(&host.name)?;
                continue;
            }
            _ => bail!("{key:?} is none of slots, max_slots, user"),
        };
        ensure!(field.replace(count(value)?).is_none(), "{key} is given twice");
    }
    if let Some((slots, max)) = host.slots.zip(host.max_slots) {
        ensure!(slots <= max, "slots={slots} is more than max_slots={max}");
    }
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
