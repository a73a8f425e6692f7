//! `k2mpi topo`.

use k2mpi_tests::Sandbox;
use serde_json::{Value, json};

fn json_of(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.run(command).succeeds().quietly().stdout).unwrap()
}

#[test]
fn each_new_shape_passes_its_check_and_no_file_is_overwritten() {
    let s = Sandbox::new();
    for (shape, pairs) in
        [("ring 5", 20), ("torus 3x4", 132), ("star 6", 30), ("moonshot --slots 1-2,4", 132)]
    {
        s.run(format!("k2mpi topo new {shape} > t.json && k2mpi topo check t.json"))
            .succeeds()
            .prints(&format!("{pairs} of {pairs} ordered pairs"));
    }
    s.run("k2mpi topo check t.json").succeeds().prints("4 forwarders  c1n1, c1n2, c2n2, c4n1");
    let before = s.read("t.json");
    s.run("k2mpi topo new ring -o t.json").fails_with("cannot create t.json");
    s.run("k2mpi topo plan t.json --json -o ./t.json").fails_with("will not overwrite");
    assert_eq!(s.read("t.json"), before);
}

#[test]
fn a_plan_for_some_nodes_lists_them_and_their_forwarders() {
    let plan = json_of(&Sandbox::new(), "k2mpi topo plan moonshot-12 --nodes c1n1,c7n1 --json");
    let nodes = plan["nodes"].as_array().unwrap();
    assert_eq!(plan["format"], 1);
    assert_eq!(
        nodes.iter().map(|node| &node["name"]).collect::<Vec<_>>(),
        ["c1n1", "c4n1", "c7n1"]
    );
    assert_eq!(nodes[0]["srio"]["send"], json!({"c7n1": 2}));
    let id = nodes[2]["srio"]["id"].as_u64();
    let mut table = nodes[1]["srio"]["forward"].as_array().unwrap().iter();
    assert!(table.any(|it| it["lo"].as_u64() <= id && id <= it["hi"].as_u64() && it["port"] == 2));
}

#[test]
fn a_walk_shows_both_interconnects_and_avoids_dead_links() {
    Sandbox::new()
        .run("k2mpi topo walk cartridge --without srio,c1n1,c1n2")
        .succeeds()
        .prints("c1n1 -> c1n2  srio: 3 hops: c1n1 c1n4 c1n3 c1n2")
        .prints("c1n1 -> c1n3  hyperlink: port 1, window 0x28000000, segments 0-1, relay c1n4")
        .prints("8 adjacent, 4 by a relay, 0 out of reach");
}

#[test]
fn a_drawing_has_every_link_with_its_load() {
    let s = Sandbox::new();
    s.run("k2mpi topo draw moonshot-12 -o t.svg").succeeds().quietly();
    let svg = s.read("t.svg");
    assert_eq!(
        (svg.matches("<title>srio: ").count(), svg.matches("<title>hyperlink: ").count()),
        (14, 12)
    );
    assert!(svg.contains("srio: c1n1 port 2 to c4n1 port 3; 32 pairs, 32 back"));
}

#[test]
fn a_jobs_traffic_is_drawn_on_its_own_wiring_only() {
    let s = Sandbox::new();
    s.run(
        r#"mpicc "$REPOSITORY/examples/nbody.c" -o nbody -lm
        mpirun --sim cartridge -np 4 --sim-report r.json ./nbody 100 2"#,
    )
    .succeeds();
    let text = s.read("r.json");
    let report: Value = serde_json::from_str(&text).unwrap();
    let rows = report["links"].as_array().unwrap();
    let most = rows.iter().filter_map(|row| row["write_bytes"].as_u64()).max().unwrap();
    let draw = "k2mpi topo draw cartridge --traffic r.json";
    let svg = s.run(format!("{draw} --scale 64k")).succeeds().quietly().stdout.clone();
    let bytes = svg.split("</title>").filter_map(|it| it.rsplit_once("; ")?.1.split_once(" bytes"));
    let bytes: Vec<u64> = bytes.map(|it| it.0.parse().unwrap()).collect();
    assert_eq!(bytes.len(), rows.len());
    assert!(most > 0 && bytes.iter().any(|&it| it >= most) && svg.contains(">48K<"));

    s.run("k2mpi topo draw mesh-4 --traffic r.json").fails_with("another wiring than mesh-4");
    s.run(format!("{draw} --scale 0")).fails_with("more than 0 bytes");
    s.run(format!("{draw} --without c1n1")).fails_with("cannot be used with");
    s.run(format!("{draw} -o ./r.json")).fails_with("will not overwrite");
    assert_eq!(s.read("r.json"), text);
}

#[test]
fn the_schema_describes_the_format() {
    let schema = json_of(&Sandbox::new(), "k2mpi topo schema");
    assert_eq!(schema["required"], json!(["cartridges"]));
    assert_eq!(schema["$defs"]["Srio"]["properties"]["lanes"]["enum"], json!([1, 2, 4]));
}

#[test]
fn bad_input_gets_its_cause() {
    let s = Sandbox::new();
    s.write("t.json", "{\"cartridges\": [\n  {\"name\": \"c1\", \"node\": []}]}");
    s.run("k2mpi topo check t.json").fails_with("t.json:2:18: unknown key \"node\"");
    s.run("k2mpi topo check torus16").fails_with("did you mean \"torus-16\"?");
    s.run("k2mpi topo plan mesh-4 --nodes c1n1,c9").fails_with("no node called \"c9\"");
    s.run("k2mpi topo check cartridge --without srio,c1n1,c1n3").fails_with("no srio link joins");
}
