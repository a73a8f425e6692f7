//! Runs a request on one node, and writes the report.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result};
use k2mpi_params::Settings;
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::change::{self, Assessment};
use super::plan::{PARAMETERS, Plan};
use super::record::{self, Record};
use super::request::{Action, Request};
use super::root::{Root, is_denied};
use super::steps;

/// The result on one node. It names no host, so identical nodes give equal reports.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The text for stdout, in whole lines.
    pub text: String,
    pub error: Option<String>,
}

impl Report {
    pub fn failure(cause: impl Display) -> Self {
        Self { text: String::new(), error: Some(cause.to_string()) }
    }

    fn line(&mut self, line: impl Display) {
        self.text += &format!("{line}\n");
    }

    fn steps(&mut self, steps: &[String]) {
        self.line(if steps.is_empty() { "Nothing is left for you." } else { "Left for you:" });
        for (step, number) in steps.iter().zip(1..) {
            self.line(format_args!("{number:3}. {}", step.replace('\n', "\n     ")));
        }
    }
}

pub fn serve(request: &Request, root: &Path) -> Report {
    let mut report = Report::default();
    let result = Root::new(root).and_then(|root| match request.action {
        Action::Undo => undo(request, &root, &mut report),
        Action::Print | Action::Apply => set_up(request, &root, &mut report),
    });
    report.error = result.err().map(|error| match is_denied(&error) {
        true => format!("{error:#}; do this as root, or give --sudo"),
        false => format!("{error:#}"),
    });
    report
}

fn detect<'a>(request: &Request, root: &'a Root) -> Result<Board<'a>> {
    let given = request.parameters.iter().map(|(name, value)| (&**name, &**value));
    let board = Board::detect(root, Settings::gather(given)?.params()?.k2h_force);
    board.context("this machine is not a K2H, so nothing is changed")
}

fn set_up(request: &Request, root: &Root, report: &mut Report) -> Result<()> {
    let board = detect(request, root)?;
    let applies = request.action == Action::Apply;
    let _lock = applies.then(|| root.lock().context("cannot change /etc")).transpose()?;
    let mut record = Record::load(root)?;
    let plan = Plan::new(&board, request)?;

    let (mut needed, mut steps) = (Vec::new(), steps::before_reboot(&board, &plan));
    for (topic, change) in &plan.changes {
        match change.assess(root, &record)? {
            Assessment::Needed(what) => needed.push((topic, change, what)),
            // The plan changes the parameter file only if it lacks something. Here the user has
            // edited the file, so must add the lines by hand.
            _ if *topic == PARAMETERS => steps.push(steps::add_parameters(&plan)),
            Assessment::Unneeded => {}
            Assessment::Blocked(why) => steps.push(why),
        }
    }
    report.line(&board);
    report.line(match (needed.is_empty(), applies) {
        (true, _) => "Nothing to change.",
        (false, true) => "Changed:",
        (false, false) => "With --apply, setup would:",
    });
    for (topic, change, what) in needed {
        record.boot_id = Some(board.boot_id());
        if applies {
            change.apply(root, &mut record).with_context(|| format!("cannot {what}"))?;
        }
        report.line(format_args!("  {topic:11} {what}"));
        for line in plan.new_parameters.iter().filter(|_| *topic == PARAMETERS) {
            // Show paths as the node sees them.
            let line = line.replace(&root.join("").display().to_string(), "/");
            report.line(format_args!("  {:13} {line}", ""));
        }
    }
    if !steps.is_empty() || record.boot_id == Some(board.boot_id()) {
        steps.push(steps::reboot(&board));
    }
    steps.extend(steps::after_reboot(&board, &plan));
    report.steps(&steps);
    steps::larger_pool(&board).into_iter().for_each(|note| report.line(note));
    Ok(())
}

fn undo(request: &Request, root: &Root, report: &mut Report) -> Result<()> {
    if !root.has(record::FILE) {
        detect(request, root)?;
        report.line("setup has changed nothing here.");
        return Ok(());
    }
    let _lock = root.lock().context("cannot change /etc")?;
    let (record, mut steps) = (Record::load(root)?, Vec::new());
    report.line("undone:");
    change::undo(root, &record, |assessment| match assessment {
        Assessment::Unneeded => {}
        Assessment::Needed(what) => report.line(format_args!("  {what}")),
        Assessment::Blocked(why) => steps.push(why),
    })?;
    steps.push("Reboot. Until then the service runs, and devices keep their group.".into());
    report.steps(&steps);
    Ok(())
}
