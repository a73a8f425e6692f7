//! Files as people save them, and files that are wrong.

use k2mpi_topology::{Device, Error, LinkKind, NodeId, Topology, limits};

const CLEAN: &str = r#"{
"srio": {"lanes": 1, "gbaud": 5},
"cartridges": [{"name": "c1", "nodes": [
{"name": "c1n1", "srio_id": 16, "connections": [{"port0": "c1n2"}, {"port1": "none"}]},
{"name": "c1n2", "connections": [{"port0": "c1n3"}, {"port1": "c1n1"}]},
{"name": "c1n3", "connections": [{"port1": "c1n2"}], "hostname": "third"}
]}]}
"#;

fn parse(bytes: impl AsRef<[u8]>) -> Result<Topology, Error> {
    Topology::parse("t.json", bytes.as_ref())
}

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(CLEAN.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    })
}

/// Each of `expected` starts one problem, as `LINE:COLUMN: MESSAGE`, and there are no others.
#[track_caller]
fn assert_problems(outcome: Result<Topology, Error>, expected: &[&str]) {
    let Err(Error::Invalid(problems)) = outcome else { panic!("accepted, or refused otherwise") };
    let found: Vec<_> =
        problems.iter().map(|it| format!("{}:{}: {}", it.line, it.column, it.message)).collect();
    let matches = found.iter().zip(expected).all(|(found, start)| found.starts_with(start));
    assert!(matches && found.len() == expected.len(), "{found:#?}");
}

#[test]
fn harmless_variants_mean_the_same() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let with_mark = format!("\u{FEFF}{CLEAN}");
    let mut variants: Vec<Vec<u8>> = vec![
        utf16(&with_mark, u16::to_le_bytes),
        utf16(&with_mark, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        utf16(&format!("// “café”\r\n{CLEAN}"), u16::to_be_bytes),
        [b"// caf\xE9\n", CLEAN.as_bytes(), b"\x1A"].concat(),
    ];
    let texts = [
        with_mark,
        CLEAN.replace('\n', "\r\n"),
        format!("// first\n{CLEAN}").replace('\n', "\r"),
        CLEAN.replace('"', "'"),
        CLEAN.replace(": ", ":\u{A0}"),
        CLEAN.replace("name", "Name").replace("port", "PORT").replace("srio_id", "srioId"),
        CLEAN.replace("},\n", "}, // it's “fine” [\n/* { */ # \"\n"),
        CLEAN.replace("}]", "},]").replace("5}", "5,}"),
        edited(&[("1,", "\"1\","), ("5}", "\" 5.0\"}"), ("16", "\"0x10\"")]),
        edited(&[("\"none\"", "null")]),
        edited(&[("\"none\"", "\"None\"")]),
        edited(&[(", {\"port1\": \"none\"}", "")]),
        edited(&[("\"c1n3\"}, {\"port1\": \"c1n1\"", "\"c1n3:1\", \"port1\": \" c1n1 \"")]),
        edited(&[("\"srio_id\"", "\"module\": null, \"srio_id\"")]),
    ];
    variants.extend(texts.map(String::into_bytes));
    let clean = parse(CLEAN).unwrap();
    assert_eq!((clean.nodes()[0].srio_id, clean.rates().srio_megabaud), (Some(16), 5000));
    for variant in variants {
        let shown = String::from_utf8_lossy(&variant);
        let read = parse(&variant).unwrap_or_else(|error| panic!("{error}\n{shown}"));
        assert_eq!(read.wiring(), clean.wiring(), "{shown}");
    }
}

#[test]
fn each_mistake_gets_its_place_and_cause_and_no_echo() {
    for (old, new, problem) in [
        (r#""third""#, "“third”", "6:66: a curly quote"),
        (r#""third""#, r#""third"#, "6:73: the line ends inside a string"),
        ("16,", "16", "4:31: not JSON: expected comma"),
        (
            "connections",
            "conections",
            r#"4:33: unknown key "conections" in a node; did you mean "connections"?"#,
        ),
        ("cartridges", "cartriges", r#"3:1: unknown key "cartriges""#),
        (
            "port0",
            "prot0",
            r#"4:50: unknown key "prot0" where port0 to port3 belong; did you mean "port0"?"#,
        ),
        (r#""none""#, r#""c1n33""#, r#"4:78: unknown peer "c1n33"; did you mean "c1n3"?"#),
        (
            r#""none""#,
            r#""c1n3""#,
            "4:78: only one end declares this link: srio port 1 of c1n1 names c1n3",
        ),
        (r#""none""#, r#""c1n1""#, "4:78: c1n1 is cabled to itself"),
        (r#""none""#, "true", "4:78: a peer must be"),
        (r#""port1": "none""#, r#""port0": "none""#, "4:69: srio port 0 of c1n1 is repeated"),
        (r#""port1": "none""#, r#""port4": "none""#, "4:69: c1n1 has no srio port 4"),
        (r#""third"}"#, r#""third"}, {"name": "c1n1"}"#, "6:85: the name c1n1 is repeated: line 4"),
        (
            r#""third"}"#,
            r#""third"}, {"name": "c1n4"}"#,
            "6:85: the fabric is disconnected: no links lead from c1n4",
        ),
        (r#""third""#, r#""c1n1""#, "6:66: the hostname c1n1 is the name of another node"),
        (r#""third""#, r#""a,b""#, r#"6:66: the hostname "a,b" may not contain ','"#),
        (r#""hostname": "third""#, r#""srio_id": 16"#, "6:65: the srio_id 16 is repeated: line 4"),
        ("16", "65535", "4:29: srio_id must be a whole number from 0 to 65534"),
        ("16", r#"16, "SRIO_ID": 17"#, r#"4:33: the key "srio_id" is repeated"#),
        ("5}", "6}", "2:31: gbaud must be one of 1.25, 2.5, 3.125, 5, not 6"),
        (r#""srio""#, r#""format": 2, "srio""#, "2:11: the file has format 2"),
    ] {
        assert_problems(parse(edited(&[(old, new)])), &[problem]);
    }
}

#[test]
fn a_problem_is_shown_in_its_line() {
    let error = parse(edited(&[("5}", "6}")])).unwrap_err().to_string();
    let excerpt = format!("2 | \"srio\": {{\"lanes\": 1, \"gbaud\": 6}},\n  | {:30}^", "");
    assert!(error.starts_with("t.json:2:31: gbaud") && error.ends_with(&excerpt), "{error}");
    let binary = parse(b"\x01\0\0\0\x1B[2J").unwrap_err().to_string();
    assert!(binary.starts_with("t.json:1:1: this is not UTF-8") && !binary.contains('\x1B'));
}

#[test]
fn one_run_finds_them_all() {
    let edits = [
        ("\"lanes\": 1", "\"lanes\": 2"),
        ("\"c1\"", "“c1”"),
        ("none", "c9"),
        ("hostname", "host"),
    ];
    let expected = [
        "3:25: a curly quote",
        "4:78: c1n1 has no port 1: with 2 lanes",
        "4:78: unknown peer",
        "5:63: c1n2 has no port 1",
        "6:44: c1n3 has no port 1",
        "6:54: unknown key \"host\"",
    ];
    assert_problems(parse(edited(&edits)), &expected);
}

#[test]
fn a_file_cut_off_anywhere_says_so() {
    for end in 1..CLEAN.trim_end().len() {
        let error = parse(&CLEAN[..end]).unwrap_err().to_string();
        assert!(error.contains("the file is cut off"), "{end}: {error}");
    }
    assert_problems(parse(" \n"), &["1:1: the file is empty"]);
}

#[test]
fn no_slip_of_one_character_makes_it_panic() {
    for at in 0..CLEAN.len() {
        for slip in ["", "\"", "'", "\\", "{", "]", "”", "/*", "#", "é", "\0", "9999999999"] {
            if let Err(error) = parse(format!("{}{slip}{}", &CLEAN[..at], &CLEAN[at + 1..])) {
                assert!(error.to_string().starts_with("t.json:"), "{error}");
            }
        }
    }
}

#[test]
fn limits_are_enforced() {
    assert_problems(parse("[".repeat(1 << 20)), &["1:33: nested deeper than the limit of 32"]);
    assert_problems(
        parse(" ".repeat(limits::FILE_BYTES + 1)),
        &["1:1: the file is over the limit"],
    );
    let nodes: String = (0..=limits::NODES).map(|it| format!("\n{{name: 'n{it}'}},")).collect();
    let crowded = format!("{{cartridges: [{{name: 'c', nodes: [{nodes}]}}]}}");
    assert_problems(parse(crowded), &["4098:1: over the limit of 4096 nodes"]);
}

#[test]
fn parallel_links_follow_named_ports_or_else_warn() {
    for (peer, far_port, warnings) in [("b", 0, 1), ("b:1", 1, 0)] {
        let topology = parse(format!(
            "{{cartridges: [{{name: 'c', nodes: [
                {{name: 'a', connections: [{{port0: '{peer}'}}, {{port1: 'b'}}]}},
                {{name: 'b', connections: [{{port0: 'a'}}, {{port1: 'a'}}]}}]}}]}}"
        ));
        let topology = topology.unwrap();
        let far = topology.far_end(LinkKind::Srio, Device::Node(NodeId(0)).port(0)).unwrap();
        assert_eq!((far.port, topology.warnings().len()), (far_port, warnings));
        assert_eq!(parse(topology.to_json()).unwrap().links(), topology.links());
    }
}

#[test]
fn a_hyperlink_rate_above_tis_advice_is_warned_of() {
    for (gbaud, warnings) in [("6.25", 0), ("10", 1), ("12.5", 1)] {
        let text = format!(
            "{{cartridges: [{{name: 'c', nodes: [{{name: 'a'}}]}}],\nhyperlink: {{gbaud: {gbaud}}}}}"
        );
        let found: Vec<_> =
            parse(text).unwrap().warnings().iter().map(ToString::to_string).collect();
        assert_eq!(found.len(), warnings);
        assert!(found.iter().all(|it| it.contains("2:20: TI advises at most 6.25")), "{found:?}");
    }
}

fn with_hosts(table: &str) -> Result<Topology, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, table).unwrap();
    Topology::load("moonshot-12")?.with_hosts(&file)
}

#[test]
fn srio_hosts_names_the_nodes() {
    let topology =
        with_hosts("\u{FEFF}# rack b\r\n4 2 rack-b\r\n\r\n 07\t1  last # spare\r\n").unwrap();
    assert_eq!(topology.name(topology.find_node("rack-b").unwrap()), "c4n2");
    assert_eq!(topology.name(topology.find_node("last").unwrap()), "c7n1");
    assert_eq!(topology.nodes()[0].hostname, "c1n1");
}

#[test]
fn mistakes_in_srio_hosts_get_their_places() {
    let expected = [
        "2:1: c1n1 is repeated: line 1",
        "3:1: the topology has no node 1 in cartridge 2",
        "4:3: \"x\" is not a node number",
        "5:1: expected 3 words",
        "6:5: the hostname b already means c1n1",
    ];
    assert_problems(with_hosts("1 1 a\n1 1 b\n2 1 c\n1 x d\n1 3\n1 4 b\n"), &expected);
}
