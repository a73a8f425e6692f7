//! Every row of docs/moving.md. The heading of a table's last column says how its rows are checked.

use std::fs;

use k2mpi_tests::{Sandbox, repository};

use super::mapping::map;
use super::pretend_hosts;

/// One way of writing a row's example, and the row's last cell.
struct Case {
    form: String,
    result: String,
}

/// The rows, as cells, of every table whose last column's heading starts with `heading`.
fn rows(heading: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(repository().join("docs/moving.md")).unwrap();
    let cells =
        |line: &str| line.trim_matches(['|', ' ']).split(" | ").map(str::to_owned).collect();
    let tables = page.split("\n\n").filter(|block| block.starts_with('|'));
    let tables = tables.map(|table| table.lines().map(cells).collect::<Vec<Vec<String>>>());
    let wanted = tables.filter(|table| table[0].last().unwrap().starts_with(heading));
    wanted.flat_map(|table| table.into_iter().skip(2)).collect()
}

fn code_in(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

fn cases(heading: &str) -> Vec<Case> {
    let of_row = |row: Vec<String>| {
        let case = |form: &str| Case { form: form.into(), result: row.last().unwrap().clone() };
        Vec::from_iter(code_in(&row[0]).map(case))
    };
    let cases = Vec::from_iter(rows(heading).into_iter().flat_map(of_row));
    assert!(!cases.is_empty(), "no table has a column {heading:?}");
    cases
}

/// A sandbox with the page's files, whose hosts are all this machine.
fn with_files() -> Sandbox {
    let sandbox = Sandbox::new();
    for row in rows("Lines") {
        let lines = code_in(&row[1]).flat_map(|line| [line, "\n"]);
        sandbox.write(row[0].trim_matches('`'), String::from_iter(lines));
    }
    pretend_hosts(&sandbox, "");
    sandbox
}

#[test]
fn no_table_goes_unchecked() {
    let headings =
        ["With k2mpi", "Lines", "Hosts of", "Cores of", "Shows", "Accepted", "The message"];
    assert_eq!(headings.map(|it| rows(it).len()).iter().sum::<usize>(), rows("").len());
}

#[test]
fn ranks_get_the_hosts_that_it_says() {
    let sandbox = with_files();
    for Case { form, result } in cases("Hosts of") {
        assert_eq!(map(&sandbox, &form), result, "{form}");
    }
}

#[test]
fn ranks_get_the_cores_that_it_says() {
    let sandbox = with_files();
    for Case { form, result } in cases("Cores of") {
        let start = "mpirun -hostfile server --do-not-launch --report-bindings";
        let report = sandbox.run(format!("{start} {form} true")).succeeds();
        let cores = |line| str::split_once(line, "CPU ")?.1.split(':').next();
        let cores = report.stderr.lines().map(|line| cores(line).unwrap_or("all"));
        assert_eq!(Vec::from_iter(cores).join(" "), result, "{form}");
    }
}

/// Stands in for xterm, whose window is then standard output.
const XTERM: &str = r#"#!/bin/sh
    while [ "$1" != -e ]; do shift; done
    shift; TERM=xterm exec "$@""#;

/// Stands in for an installation in the folder above its own.
const K2MPI: &str = r#"#!/bin/sh
    OPAL_PREFIX=${0%/bin/k2mpi} exec TREE/bin/k2mpi "$@""#;

#[test]
fn commands_show_what_it_says() {
    let sandbox = with_files();
    sandbox.compile("examples/hello.c");
    sandbox.compile("tests/c/failing_child.c");
    sandbox.write("bin/xterm", XTERM);
    for prefix in ["pc", "arm"] {
        let tree = k2mpi_tests::tree().display().to_string();
        sandbox.write(&format!("{prefix}/bin/k2mpi"), K2MPI.replace("TREE", &tree));
    }
    sandbox.run("chmod +x bin/xterm {pc,arm}/bin/k2mpi").succeeds();
    for Case { form, result } in cases("Shows") {
        let status = result.rsplit_once(", with status ").map_or(0, |it| it.1.parse().unwrap());
        let job = sandbox.run(format!("PATH=~/bin:$PATH; exec 2>&1; {form}")).exits_with(status);
        assert!(code_in(&result).next().is_some(), "{form} is to show nothing");
        code_in(&result).fold(job, |job, text| job.prints(text));
    }
    assert_eq!(fs::read_dir(sandbox.path("scratch")).unwrap().count(), 0);
}

#[test]
fn what_it_calls_accepted_changes_nothing() {
    let (sandbox, rows) = (Sandbox::new(), rows("Accepted"));
    assert!(!rows.is_empty());
    for form in rows.iter().flat_map(|row| code_in(&row[1])) {
        let job = sandbox.run(format!("mpirun -np 1 {form} echo ran")).succeeds().quietly();
        assert_eq!(job.stdout, "ran\n", "{form}");
    }
}

#[test]
fn what_it_calls_refused_says_what_to_use() {
    let sandbox = Sandbox::new();
    for Case { form, result } in cases("The message") {
        let advice = code_in(&result).next().unwrap();
        assert_eq!(sandbox.run(format!("mpirun {form} echo ran")).fails_with(advice).stdout, "");
    }
}
