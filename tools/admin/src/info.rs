//! `ompi_info`: this installation, and its parameters with their values and origins.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use k2mpi_params::{Declaration, IGNORED, SYNONYMS, Settings, TABLE, Transports};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Show this installation of k2mpi and its MCA parameters. Options take one dash or two.
#[derive(Parser)]
#[command(name = "ompi_info", no_binary_name = true)]
#[command(version = concat!("(k2mpi) ", env!("CARGO_PKG_VERSION")))]
struct Options {
    /// Show parameters: all, those of a framework (btl all), or those of a component (btl tcp)
    #[arg(long, alias = "params", num_args = 1..=2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,
    /// Show the installation and every parameter
    #[arg(long, short)]
    all: bool,
    /// Print fields with colons between, for scripts
    #[arg(long, alias = "parseable")]
    parsable: bool,
    /// Set a parameter, as for mpirun
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,
    /// List the MPI functions that return MPI_ERR_UNSUPPORTED_OPERATION
    #[arg(long)]
    missing: bool,
    /// Print the manual's page on parameters
    #[arg(long, hide = true)]
    markdown: bool,
    /// Open MPI hides parameters below a level. All are shown here.
    #[arg(long, short, hide = true)]
    level: Option<u8>,
}

/// Runs `ompi_info` with the arguments `words`.
pub fn main(words: &[OsString]) -> Result<ExitCode> {
    let options: Options = crate::dashes::parse(words)?;
    let text = if options.missing {
        k2mpi_spec::missing().iter().flat_map(|name| [name, "\n"]).collect()
    } else if options.markdown {
        markdown()
    } else {
        report(&options)?
    };
    crate::print(text).map(|()| ExitCode::SUCCESS)
}

fn report(options: &Options) -> Result<String> {
    let settings = Settings::gather(crate::mca_pairs(&options.mca))?;
    settings.params()?;
    for warning in settings.warnings() {
        eprintln!("ompi_info: {warning}");
    }
    let mut text = String::new();
    if options.all || options.param.is_empty() {
        text += &installation(options.parsable)?;
    }
    if options.all || !options.param.is_empty() {
        let show = if options.parsable { parsable } else { readable };
        text.extend(
            select(&options.param)?.into_iter().map(|parameter| show(parameter, &settings)),
        );
    }
    Ok(text)
}

fn installation(is_parsable: bool) -> Result<String> {
    let prefix = k2mpi_params::prefix::find()?;
    let facts = [
        ("k2mpi", "k2mpi:version:full", VERSION),
        ("MPI API", "mpi-api:version:full", "5.0"),
        ("Prefix", "path:prefix", &prefix.to_string_lossy()),
        ("Architecture", "config:arch", std::env::consts::ARCH),
        ("Library", "library", "libmpi_abi.so.1"),
        ("Virtual K2H", "option:sim", if cfg!(feature = "sim") { "yes" } else { "no" }),
    ];
    let transports = Transports::ALL.map(|name| ("MCA btl", "mca:btl", name));
    let line = |(label, key, value): (&str, &str, &str)| match is_parsable {
        true => format!("{key}:{value}\n"),
        false => format!("{label:>13}: {value}\n"),
    };
    Ok(facts.into_iter().chain(transports).map(line).collect())
}

/// A parameter's framework and component. `base` stands for the framework as a whole.
fn owner(parameter: &Declaration) -> (&'static str, &'static str) {
    let mut parts = parameter.name.split('_');
    let framework = parts.next().unwrap_or_default();
    let component = parts.next().filter(|part| Transports::ALL.contains(part) || *part == "rsh");
    (framework, component.unwrap_or("base"))
}

fn select(words: &[String]) -> Result<Vec<&'static Declaration>> {
    let word = |index: usize| words.get(index).map(String::as_str).filter(|word| *word != "all");
    let (framework, component) = (word(0), word(1));
    let is_wanted = |parameter: &&Declaration| {
        let owner = owner(parameter);
        framework.is_none_or(|it| it == owner.0) && component.is_none_or(|it| it == owner.1)
    };
    let selected: Vec<_> = TABLE.iter().filter(is_wanted).collect();
    let is_transport =
        framework == Some("btl") && component.is_some_and(|it| Transports::ALL.contains(&it));
    ensure!(
        is_transport || !selected.is_empty(),
        "no parameter belongs to {}; `ompi_info --param all` lists them all",
        words.join(" ")
    );
    Ok(selected)
}

fn value_and_origin<'a>(parameter: &Declaration, settings: &'a Settings) -> (&'a str, String) {
    let setting = settings.get(parameter.name);
    setting.map_or((parameter.default, "default".into()), |it| (&it.text, it.origin.to_string()))
}

fn readable(parameter: &Declaration, settings: &Settings) -> String {
    const WIDTH: usize = 92;
    let (value, origin) = value_and_origin(parameter, settings);
    let mut text = format!("{} = {value:?} ({}, from: {origin})", parameter.name, parameter.kind);
    let mut column = WIDTH;
    for word in parameter.help.split(' ') {
        if column + word.len() >= WIDTH {
            text += "\n   ";
            column = 0;
        }
        column += word.len() + 1;
        let _ = write!(text, " {word}");
    }
    text + "\n"
}

fn parsable(parameter: &Declaration, settings: &Settings) -> String {
    let (value, origin) = value_and_origin(parameter, settings);
    let (framework, component) = owner(parameter);
    let Declaration { name, kind, default, help } = *parameter;
    let fields = [
        ("value", value),
        ("source", &origin),
        ("default", default),
        ("type", kind),
        ("help", help),
    ];
    fields
        .map(|(field, text)| format!("mca:{framework}:{component}:param:{name}:{field}:{text}\n"))
        .concat()
}

fn markdown() -> String {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let mut page = String::from(
        "# MCA parameters\n\n\
         `ompi_info --markdown` writes this page. [Running jobs](running.md#parameters) says how to set them.\n\n\
         | Name | Type | Default | Meaning |\n|---|---|---|---|\n",
    );
    for Declaration { name, kind, default, help } in TABLE {
        let (default, help) = (code(default), help.replace('~', "\\~"));
        page += &format!("| `{name}` | {kind} | {default} | {help} |\n");
    }
    let ignored: Vec<_> = IGNORED.iter().map(|name| code(name)).collect();
    let synonyms: Vec<_> =
        SYNONYMS.iter().map(|(old, new)| format!("`{old}` for `{new}`")).collect();
    let _ = write!(
        page,
        "\nA time is in seconds, unless `ms` or `us` follows it. A size is in bytes, unless `k`, `m` or `g` does.\n\
         A list has commas between its items.\n\n\
         Accepted from TI's Open MPI, with no effect: {}.\n\nOlder names: {}.\n",
        ignored.join(", "),
        synonyms.join(", ")
    );
    page
}
