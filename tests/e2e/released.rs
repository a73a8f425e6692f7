//! What the release showed to users, and what it stored, must work with this tree.
//!
//! The archive's README says how each of its files was made. Beside it are the release's kept
//! cluster and persistent window, which `sim::kept_formats` and `launch::persistent_windows` open.
//! `tests/released` builds its Rust programs.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{SerdesTable, plan_file};
use k2mpi_tests::Sandbox;
use serde_json::Value;

fn release() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(r#"tar -xf "$REPOSITORY/tests/formats/release-16b41b3.tar.gz""#).succeeds();
    sandbox
}

fn json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

/// The path of each leaf, such as `/links/[]/kind`, and whether it is text.
fn fields(value: &Value, path: &str) -> BTreeSet<(String, bool)> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(k, v)| fields(v, &format!("{path}/{k}"))).collect()
        }
        Value::Array(items) => {
            items.iter().flat_map(|v| fields(v, &format!("{path}/[]"))).collect()
        }
        leaf => [(path.to_owned(), leaf.is_string())].into(),
    }
}

#[test]
fn its_c_examples_build_and_run() {
    let sandbox = release();
    for (program, arguments, result) in [
        ("hello", "", "c1n2"),
        ("pingpong", "", "one way, us"),
        ("nbody", "100 2", "checksum"),
        ("stencil", "8 3", "0 cells differ"),
        ("hybrid_allgather", "16", "with 0 errors"),
    ] {
        sandbox.run(format!("mpicc -O1 examples/{program}.c -o app -lm")).succeeds();
        let place = if program == "pingpong" { "-np 2" } else { "--sim evm-pair -np 4" };
        sandbox.run(format!("mpirun {place} ./app {arguments}")).succeeds().prints(result);
    }
    let dsp = "k2mpi cc --dsp --sim examples/dsp/kernels.c -o kernels.dsp
        mpicc examples/dsp/scale.c -o app
        mpirun --sim evm-pair --dsp-image kernels.dsp -np 3 ./app";
    sandbox.run(dsp).succeeds().prints("rank 1 got 0 to 131070");
}

#[test]
fn its_c_names_parameters_and_flags_all_exist() {
    let script = r#"
        cat "$TREE"/include/*.h "$TREE"/share/k2mpi/dsp/k2dsp.h | grep -oE '\w+' >c
        ompi_info --param all --parsable | cut -d: -f5 >parameters
        for kind in c parameters; do grep -vxFf $kind names/$kind; done
        while read -r line; do
            k2mpi ${line% *} --help >help; grep -qwe "${line##* }" help || echo "$line"
        done <names/flags"#;
    assert_eq!(release().run(script).succeeds().stdout, "", "these are gone");
}

#[test]
fn its_topology_gives_the_same_plan_and_its_plans_open() {
    let sandbox = release();
    sandbox.run("k2mpi topo plan stored/topology.json --json | cmp - stored/plan.json").succeeds();
    let file = fs::read(sandbox.path("stored/plan.bin")).unwrap();
    let (entries, listed) = (plan_file::decode(&file).unwrap(), json(&sandbox, "stored/plan.json"));
    assert_eq!(entries.len(), 8);
    for (entry, node) in entries.iter().zip(listed["nodes"].as_array().unwrap()) {
        assert_eq!(entry.name, node["name"]);
        assert_eq!(format!("{:016x}", entry.plan().unwrap().fabric), listed["digest"]);
    }
}

#[test]
fn reports_and_profiles_keep_every_field_that_it_wrote() {
    let sandbox = release();
    let script = "mpicc examples/nbody.c -o nbody -lm
        mpirun --sim stored/topology.json -np 8 --sim-report sim-report.json \
            --profile-json profile.json ./nbody 100 2";
    sandbox.run(script).succeeds();
    for name in ["sim-report.json", "profile.json"] {
        let [old, new] = [&format!("stored/{name}"), name].map(|it| json(&sandbox, it));
        assert_eq!(old["format"], new["format"]);
        let lost = &fields(&old, "") - &fields(&new, "");
        assert!(lost.is_empty(), "{name} has lost {lost:?}");
    }
    let report: k2mpi_model::Report =
        serde_json::from_value(json(&sandbox, "stored/sim-report.json")).unwrap();
    assert_eq!(report.nodes.len(), 8);
}

#[test]
fn its_report_is_drawn() {
    release()
        .run("k2mpi topo draw stored/topology.json --traffic stored/sim-report.json")
        .succeeds()
        .prints("Traffic of sim-report.json: no modelled time");
}

#[test]
fn its_serdes_table_and_firmware_image_open() {
    let sandbox = release();
    sandbox.run("k2mpi serdes stored/serdes.c | cmp - stored/serdes.table").succeeds();
    let table: SerdesTable = sandbox.read("stored/serdes.table").parse().unwrap();
    let image = fs::read(sandbox.path("stored/c1n1.img")).unwrap();
    // U-Boot's header and the program have 64 bytes each.
    let manifest = k2mpi_boot::image::manifest(&image[128..]).unwrap();
    assert_eq!(manifest.board.hyperlink_serdes, Some(table));
    assert_eq!(manifest.ranks, [NodeId(2), NodeId(0)]);
    assert_eq!(manifest.patience, Some(Duration::from_secs(7)));
    assert_eq!(manifest.arguments, ["program.elf", "100"]);
    assert_eq!(k2mpi_boot::image::payload(&[&image[64..128]], &manifest).unwrap(), image[64..]);
}
