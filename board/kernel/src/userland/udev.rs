//! A stand-in for udev, which runs the rules for the `add` event of each device as udev's manual
//! describes.
//!
//! Rules apply in the order of their files' names, so the last setting of a device's group and mode
//! wins. Programs run after those have been set. A rule that is not understood stops the boot, so
//! that no rule seems to work merely because it was skipped.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::fs::chown;
use std::process::Command;

use nix::libc;

use crate::Kernel;
use crate::root::lines;

/// What a rule may run. They are this machine's own, with each path moved under the node's root.
const PROGRAMS: [&str; 6] = ["chgrp", "chmod", "find", "install", "ln", "mkdir"];

/// `KEY OPERATOR "VALUE"`.
struct Term {
    key: String,
    operator: String,
    value: String,
}

#[derive(Default)]
struct Outcome {
    /// `GROUP` and `MODE`, each with whether it is final.
    settings: BTreeMap<String, (String, bool)>,
    programs: Vec<String>,
}

impl Kernel {
    pub(super) fn run_udev(&self) -> io::Result<()> {
        let rules = self.rules()?;
        for (subsystem, _) in self.entries("sys/class") {
            for (name, _) in self.entries(&format!("sys/class/{subsystem}")) {
                let Outcome { settings, programs } = self.evaluate(&rules, &subsystem, &name)?;
                let (file, get) = (format!("dev/{name}"), |key| settings.get(key).map(|it| &it.0));
                // udev only logs an unknown group, or one that it may not give.
                if let Some(group) = get("GROUP").and_then(|name| self.group_id(name)) {
                    let _ = chown(self.path(&file), None, Some(group));
                    self.set_mode(&file, 0o660)?;
                }
                if let Some(mode) = get("MODE") {
                    self.set_mode(&file, u32::from_str_radix(mode, 8).map_err(|_| refusal(mode))?)?;
                }
                for program in programs {
                    let program = program.replace("$devnode", &format!("/{file}"));
                    self.run(&program.replace("%S%p", &format!("/sys/class/{subsystem}/{name}")))?;
                }
            }
        }
        Ok(())
    }

    fn rules(&self) -> io::Result<Vec<Vec<Term>>> {
        // A file in `etc` hides one of the same name in `lib`.
        let files = ["lib/udev/rules.d", "etc/udev/rules.d"].into_iter().flat_map(|folder| {
            self.entries(folder).map(move |(name, _)| (name.clone(), format!("{folder}/{name}")))
        });
        let files = BTreeMap::from_iter(files.filter(|(name, _)| name.ends_with(".rules")));
        let rules = files.values().flat_map(|file| lines(&self.read(file).replace("\\\n", "")));
        rules.map(|rule| parse(&rule).ok_or_else(|| refusal(&rule))).collect()
    }

    fn evaluate(&self, rules: &[Vec<Term>], subsystem: &str, name: &str) -> io::Result<Outcome> {
        let property = |key: &str| match (key, key.strip_prefix("ATTR{")) {
            ("ACTION", _) => Ok("add".to_owned()),
            ("KERNEL", _) => Ok(name.to_owned()),
            ("SUBSYSTEM", _) => Ok(subsystem.to_owned()),
            (_, Some(attribute)) => {
                let file =
                    format!("sys/class/{subsystem}/{name}/{}", attribute.trim_end_matches('}'));
                Ok(self.read(&file).trim_end().to_owned())
            }
            _ => Err(refusal(key)),
        };
        let (mut outcome, mut awaited_label) = (Outcome::default(), None);
        'rules: for rule in rules {
            let has_label = |label| rule.iter().any(|it| it.key == "LABEL" && it.value == label);
            if awaited_label.is_some_and(|label: &str| !has_label(label)) {
                continue;
            }
            awaited_label = None;
            let (tests, assignments): (Vec<_>, _) =
                rule.iter().partition(|term| matches!(&*term.operator, "==" | "!="));
            for Term { key, operator, value } in tests {
                if matches(value, &property(key)?) != (operator == "==") {
                    continue 'rules;
                }
            }
            for Term { key, operator, value } in assignments {
                match (&**key, &**operator) {
                    ("GROUP" | "MODE", "=" | ":=") => {
                        if !outcome.settings.get(key).is_some_and(|&(_, is_final)| is_final) {
                            outcome.settings.insert(key.clone(), (value.clone(), operator == ":="));
                        }
                    }
                    ("RUN", "+=") => outcome.programs.push(value.clone()),
                    ("GOTO", "=") => awaited_label = Some(value),
                    ("LABEL", "=") => {}
                    _ => return Err(refusal(&format!("{key}{operator}"))),
                }
            }
        }
        Ok(outcome)
    }

    fn run(&self, line: &str) -> io::Result<()> {
        let mut words = Vec::<OsString>::new();
        for word in line.split_whitespace() {
            let previous = words.last().map(|it| it.to_string_lossy().into_owned());
            let is_plain = !word.contains(['$', '%', '\'']) && !word.contains("..");
            words.push(match (previous.as_deref(), word.strip_prefix('/')) {
                _ if !is_plain => return Err(refusal(line)),
                (None | Some("-exec"), path) => {
                    let name = path.and_then(|path| path.rsplit('/').next());
                    name.filter(|name| PROGRAMS.contains(name)).ok_or_else(|| refusal(line))?.into()
                }
                (Some("chgrp" | "-g"), _) => match self.group_id(word) {
                    Some(id) => id.to_string().into(),
                    None => return Ok(()),
                },
                (_, Some(path)) => self.path(path.trim_start_matches('/')).into(),
                _ => word.into(),
            });
        }
        let (program, arguments) = words.split_first().ok_or_else(|| refusal(line))?;
        // udev only logs a program's failure.
        Command::new(program).args(arguments).current_dir(self.root()).status().map(drop)
    }
}

fn parse(rule: &str) -> Option<Vec<Term>> {
    let pieces = Vec::from_iter(rule.split('"'));
    let (terms, [""]) = pieces.as_chunks() else { return None };
    let term = |&[head, value]: &[&str; 2]| {
        let head = head.trim_matches([',', ' ', '\t']);
        let (key, operator) = head.split_at(head.find(['=', '!', '+', ':'])?);
        Some(Term { key: key.trim().into(), operator: operator.into(), value: value.into() })
    };
    terms.iter().map(term).collect()
}

/// Whether `text` fits one of the shell patterns that `|` separates.
fn matches(patterns: &str, text: &str) -> bool {
    patterns.split('|').any(|pattern| {
        let (Ok(pattern), Ok(text)) = (CString::new(pattern), CString::new(text)) else {
            return false;
        };
        // SAFETY: both are C strings.
        unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
    })
}

fn refusal(what: &str) -> io::Error {
    io::Error::other(format!("the stand-in for udev does not understand {what}"))
}
