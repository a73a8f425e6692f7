//! `ompi_info`: this installation, and its parameters with their values and origins.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use k2mpi_params::{
    Declaration, IGNORED, OPTIONS, SYNONYMS, Settings, TABLE, Transports, is_ignored,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Show this installation of k2mpi and its MCA parameters. Options take one dash or two.
#[derive(Parser)]
#[command(name = "ompi_info", no_binary_name = true, args_override_self = true)]
struct Options {
    /// Show parameters: all, those of a framework (btl all), or those of a component (btl tcp)
    #[arg(long, alias = "params", num_args = 1..=2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,
    /// Show the installation and every parameter
    #[arg(long, short)]
    all: bool,
    /// Show the architecture
    #[arg(long)]
    arch: bool,
    /// Show what this build has
    #[arg(long, short)]
    config: bool,
    /// Show a folder: prefix, bindir, libdir, incdir, mandir, pkglibdir, sysconfdir, or all
    #[arg(long, value_name = "NAME")]
    path: Vec<String>,
    /// Show the version; with any component, and full, major, minor or release, that part of it
    #[arg(long, short = 'V', num_args = 0..=2, value_names = ["COMPONENT", "PART"])]
    version: Option<Vec<String>>,
    /// Open MPI shows the host that built it. k2mpi does not record that.
    #[arg(long, hide = true)]
    hostname: bool,
    /// Print fields with colons between, for scripts
    #[arg(long, alias = "parseable")]
    parsable: bool,
    /// Set a parameter, as for mpirun
    #[arg(long, alias = "gmca", num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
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
    /// Open MPI's switches for what is always so here.
    #[arg(long, aliases = ["pretty-print", "internal", "selected-only"], hide = true)]
    pretty: bool,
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
    if options.version.as_ref().is_some_and(Vec::is_empty) && !options.parsable {
        return Ok(format!("ompi_info (k2mpi) {VERSION}\n"));
    }
    let line = |(label, key, value): Fact| match options.parsable {
        true => format!("{key}:{value}\n"),
        false => format!("{label:>14}: {value}\n"),
    };
    let mut text = String::from_iter(facts(options)?.into_iter().map(line));
    if options.all || !options.param.is_empty() {
        let show = if options.parsable { parsable } else { readable };
        text.extend(
            select(&options.param)?.into_iter().map(|parameter| show(parameter, &settings)),
        );
    }
    Ok(text)
}

/// A line about the installation: its label, its key for `--parsable`, and its value.
type Fact = (String, String, String);

fn fact(label: &str, key: &str, value: &str) -> Fact {
    (label.into(), key.into(), value.into())
}

/// The facts that the options ask for. With no option, that is a summary.
fn facts(options: &Options) -> Result<Vec<Fact>> {
    let arch = fact("Architecture", "config:arch", std::env::consts::ARCH);
    let config = [
        arch.clone(),
        fact("Library", "library", "libmpi_abi.so.1"),
        fact("Thread support", "option:threads", "posix (MPI_THREAD_MULTIPLE: yes)"),
        fact("Virtual K2H", "option:sim", if cfg!(feature = "sim") { "yes" } else { "no" }),
    ];
    let mut facts = Vec::from_iter(options.version.as_deref().map(version).transpose()?);
    for name in &options.path {
        facts.extend(folders(name)?);
    }
    facts.extend(options.hostname.then(|| fact("Configure host", "config:host", "not recorded")));
    facts.extend((options.arch && !options.config).then_some(arch));
    facts.extend(config.iter().filter(|_| options.config).cloned());
    if options.all || facts.is_empty() && options.param.is_empty() {
        facts = vec![version(&[])?, fact("MPI API", "mpi-api:version:full", "5.0")];
        facts.extend(folders(if options.all { "all" } else { "prefix" })?);
        facts.extend(config);
        facts.extend(Transports::ALL.map(|name| fact("MCA btl", "mca:btl", name)));
    }
    Ok(facts)
}

/// `words` are a component and a part of the version. Every component has k2mpi's own version.
fn version(words: &[String]) -> Result<Fact> {
    let part = words.get(1).map_or("full", String::as_str);
    let value = match part {
        "full" | "all" => VERSION,
        "major" => env!("CARGO_PKG_VERSION_MAJOR"),
        "minor" => env!("CARGO_PKG_VERSION_MINOR"),
        "release" => env!("CARGO_PKG_VERSION_PATCH"),
        _ => bail!("{part:?} is none of full, major, minor, release"),
    };
    Ok(fact("k2mpi", &format!("k2mpi:version:{part}"), value))
}

/// The folder that Open MPI calls `name`, or all of them.
fn folders(name: &str) -> Result<Vec<Fact>> {
    const FOLDERS: [(&str, &str); 7] = [
        ("prefix", ""),
        ("bindir", "/bin"),
        ("libdir", "/lib"),
        ("incdir", "/include"),
        ("mandir", "/share/man"),
        ("pkglibdir", "/lib"),
        ("sysconfdir", "/etc"),
    ];
    let prefix = k2mpi_params::prefix::find().context("cannot find k2mpi")?;
    let folder = |&(name, folder): &(&str, &str)| {
        let label = name[..1].to_uppercase() + &name[1..];
        (label, format!("path:{name}"), format!("{}{folder}", prefix.display()))
    };
    let found =
        Vec::from_iter(FOLDERS.iter().filter(|it| [it.0, "all"].contains(&name)).map(folder));
    ensure!(!found.is_empty(), "{name:?} is none of {}, all", FOLDERS.map(|it| it.0).join(", "));
    Ok(found)
}

fn declarations() -> impl Iterator<Item = &'static Declaration> {
    TABLE.iter().chain(OPTIONS.iter().map(|option| &option.declaration))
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
    let is_in = |parameter: &Declaration, component: &str| {
        let is_tuned = component == "tuned" && parameter.name.ends_with("_algorithm");
        let second_word = parameter.name.split('_').nth(1);
        is_tuned || owner(parameter).1 == component || second_word == Some(component)
    };
    let is_wanted = |parameter: &&Declaration| {
        framework.is_none_or(|it| it == owner(parameter).0)
            && component.is_none_or(|it| is_in(parameter, it))
    };
    let selected: Vec<_> = declarations().filter(is_wanted).collect();
    let is_transport =
        framework == Some("btl") && component.is_some_and(|it| Transports::ALL.contains(&it));
    // A framework or a component that only Open MPI has is no mistake.
    let is_foreign = framework.is_some_and(|it| {
        is_ignored(it)
            || component.is_some_and(|component| is_ignored(&format!("{it}_{component}_")))
    });
    ensure!(
        is_transport || is_foreign || !selected.is_empty(),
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
         `ompi_info --markdown` writes this page. [Running jobs](running.md#parameters) says how to set them.\n\
         [Bare metal](firmware.md#parameters) has only some.\n\n\
         | Name | Type | Default | Meaning |\n|---|---|---|---|\n",
    );
    for Declaration { name, kind, default, help } in TABLE {
        let (default, help) = (code(default), help.replace('~', "\\~"));
        page += &format!("| `{name}` | {kind} | {default} | {help} |\n");
    }
    page += "\nA time is in seconds, unless `ms` or `us` follows it. A size is in bytes, unless `k`, `m` or `g` does.\n\
        A list has commas between its items.\n\n\
        ## Defaults for mpirun's options\n\n\
        A parameter whose option ends in `=` gives that option's value. The others are booleans. [Running jobs](running.md#parameters) says which source wins.\n\n\
        | Name | Option |\n|---|---|\n";
    for parameter in OPTIONS {
        page += &format!("| `{}` | `{}` |\n", parameter.declaration.name, parameter.option);
    }
    let ignored: Vec<_> = IGNORED.split(' ').map(code).collect();
    let synonyms: Vec<_> =
        SYNONYMS.iter().map(|(old, new)| format!("`{old}` for `{new}`")).collect();
    let _ = write!(
        page,
        "\n## Open MPI's other names\n\nOlder names: {}.\n\nAccepted, with no effect: {}.\n",
        synonyms.join(", "),
        ignored.join(", ")
    );
    page
}
