//! What setup changes, what it keeps, and what it refuses.

use k2mpi_tests::Sandbox;
use nix::unistd::geteuid;

use super::StockBoards;
use crate::boards::CARTRIDGE;

const RULES: &str = "etc/udev/rules.d/60-k2mpi.rules";
const PARAMETERS: &str = "etc/k2mpi/mca-params.conf";

#[test]
fn a_machine_that_is_no_k2h_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("pc/etc/group", "root:x:0:\n");
    for action in ["", "--apply", "--undo"] {
        let line = format!("OMPI_MCA_k2h_root=pc k2mpi setup {action}");
        assert_eq!(sandbox.run(line).fails_with("is not a K2H, so nothing is changed").stdout, "");
    }
    assert_eq!(sandbox.run("find pc -type f").succeeds().stdout, "pc/etc/group\n");
}

#[test]
fn our_rules_open_only_the_devices_that_no_other_rule_has() {
    let boards = StockBoards::new("sdk");
    boards.write("etc/udev/rules.d/10-site.rules", r#"KERNEL=="edma3", GROUP="dsp""#);
    boards.write("etc/udev/rules.d/99-site.rules", r#"KERNEL=="srio", MODE="0664""#);
    boards.reboot("--node c1n1 --include keystone-uio.dtsi,k2hk-uio.dtsi");
    let modes = |files: &str| {
        boards.as_root(&format!("cd $ROOT/dev; stat -c %a:%g {files}")).succeeds().stdout.clone()
    };
    let theirs = modes("cmem edma3 srio qmss mem");
    assert!(theirs.starts_with("666:") && modes("hyperlink0").starts_with("600:"));

    let report = boards.setup("--apply --user alice").succeeds();
    boards.reboot("--node c1n1");
    assert_eq!(modes("cmem edma3 srio qmss mem"), theirs);
    assert!(modes("hyperlink0").starts_with("660:"));
    if geteuid().is_root() {
        assert_eq!(modes("hyperlink0"), "660:999\n");
        report.prints("Add alice to the group dsp, which has devices that k2mpi needs.");
    }
}

#[test]
fn the_service_does_not_take_opencls_pool_for_want_of_other_memory() {
    let boards = StockBoards::new("sdk");
    boards.setup("--apply").succeeds().prints("k2h_memory = cmem:2").prints("k2mpi-ti.dtsi");
    boards
        .setup("")
        .succeeds()
        .prints("for 1 GiB more DMA memory, also include k2mpi-pool-ti.dtsi");
    let boot = "k2mpi reboot --sim-state rack --node c1n1 --serve";
    boards.as_root(boot).fails_with("no block 2");
}

#[test]
fn the_lsus_of_tis_driver_are_left_to_it() {
    let boards = StockBoards::new("m800");
    boards.write("proc/device-tree/soc/rapidio/compatible", "ti,keystone-rapidio\0");
    let with_lsus_to = |last: char| {
        boards.write("proc/device-tree/soc/rapidio/lsu", &format!("\0\0\0\0\0\0\0{last}"));
        boards.setup("").succeeds()
    };
    assert!(!with_lsus_to('\x00').prints("with its neighbours").stdout.contains("lsu"));
    with_lsus_to('\x03').prints("k2h_lsus = 5-7").prints("k2h_owner_lsu = 4");
    with_lsus_to('\x07').prints("give the node rapidio `lsu = <0 0>`");
}

#[test]
fn tis_driver_must_start_the_ports_that_the_topology_needs() {
    let boards = StockBoards::new("sdk");
    boards.write("proc/device-tree/soc/rapidio/compatible", "ti,keystone-rapidio\0");
    let set = |values: [char; 3]| {
        for (name, value) in ["ports", "path_mode", "baudrate"].into_iter().zip(values) {
            boards
                .write(&format!("proc/device-tree/soc/rapidio/{name}"), &format!("\0\0\0{value}"));
        }
    };
    set(['\x01', '\x04', '\x03']);
    boards.setup("").succeeds().prints("keystone_rio starts only SRIO port 0");
    let step = "give the node rapidio `ports = <3>`, `path-mode = <0>`, `baudrate = <2>`";
    boards.setup("--topology cartridge").succeeds().prints(step);
    set(['\x0F', '\x00', '\x02']);
    assert!(!boards.setup("--topology cartridge").succeeds().stdout.contains("node rapidio"));
}

#[test]
fn another_user_of_mainlines_uio_driver_keeps_it() {
    let boards = StockBoards::new("mainline");
    boards.write("etc/modprobe.d/fpga.conf", "options uio_pdrv_genirq of_id=generic-uio\n");
    let report =
        boards.setup("--apply").succeeds().prints(r#"replace "k2mpi,uio" by "generic-uio""#);
    assert!(!report.stdout.contains("modprobe.d"));
}

#[test]
fn undo_restores_odd_files_and_those_that_were_in_the_way() {
    let boards = StockBoards::new("m800");
    let odd = format!(
        r"cd $ROOT; printf 'caf\351:x:998:a,b' >>etc/group; chmod 664 etc/group; : >etc/.pwd.lock
        echo '# mine' >{RULES}; chmod 600 {RULES}; ln -s /dev/null etc/init/k2mpi.conf"
    );
    boards.as_root(&odd).succeeds();
    let before = boards.snapshot("etc");
    let report = boards.setup("--apply --user alice,dsp --topology cartridge").succeeds();
    report.prints(&format!("replace /{RULES}, and keep it as /{RULES}.before-k2mpi"));
    boards
        .as_root("tail -n 3 $ROOT/etc/group")
        .succeeds()
        .prints("keystone-hpc:x:999:dsp,alice\ncaf\u{fffd}:x:998:a,b\nk2mpi:x:997:alice,dsp");
    assert!(boards.read("etc/gshadow").ends_with("k2mpi:!::alice,dsp\n"));
    boards
        .setup("--apply --topology evm-pair")
        .succeeds()
        .prints("update /etc/k2mpi/topology.json");

    boards.setup("--undo").succeeds().prints(&format!("restore /{RULES}"));
    assert_eq!(boards.snapshot("etc"), before);
    boards.setup("--undo").succeeds().prints("has changed nothing");
}

#[test]
fn edits_made_since_survive_apply_and_undo() {
    let boards = StockBoards::new("m800");
    boards.setup("--apply --user alice").succeeds();
    let edit = format!(
        "cd $ROOT; echo '# mine' | tee -a {RULES} {PARAMETERS} etc/modules
        sed -i 's/^k2mpi:.*/&,dsp/' etc/group; echo later:x:5: >>etc/group"
    );
    boards.as_root(&edit).succeeds();
    let edited = [RULES, PARAMETERS].map(|file| boards.read(file));
    boards.setup("--apply").succeeds().prints("Nothing to change");
    let blocked = boards.setup("--apply --mca k2h_link_timeout 9").succeeds();
    blocked.prints(&format!("lines to /{PARAMETERS}, at its end:\n     k2h_link_timeout = 9\n"));

    let undone = boards.setup("--undo").succeeds().prints(&format!("/{RULES} has been edited"));
    undone.prints("The group k2mpi stays, since it has been given other members: dsp.");
    assert_eq!([RULES, PARAMETERS].map(|file| boards.read(file)), edited);
    assert_eq!(boards.read("etc/modules"), "cmemk\n# mine\n");
    assert!(boards.read("etc/group").ends_with("hpc:x:999:dsp\nk2mpi:x:998:dsp\nlater:x:5:\n"));
}

#[test]
fn a_run_that_fails_midway_can_be_finished_or_undone() {
    let boards = StockBoards::new("sdk");
    boards.write("etc/profile.d", "not a folder");
    let before = boards.snapshot("etc");
    let apply = || boards.as_root(&format!("k2mpi setup {CARTRIDGE} --apply --user alice"));
    apply().fails_with("c1n1: cannot write /etc/profile.d/k2mpi.sh").prints("c1n2, c1n3, c1n4: ");
    boards.as_root(&format!("k2mpi setup {CARTRIDGE} --undo")).succeeds();
    assert_eq!(boards.snapshot("etc"), before);

    apply().exits_with(1);
    boards.as_root("rm $ROOT/etc/profile.d").succeeds();
    apply().succeeds().prints("Changed:\n  path        write /etc/profile.d/k2mpi.sh\nLeft");
}

#[test]
fn a_record_of_format_1_is_undone_and_other_formats_are_refused() {
    let boards = StockBoards::new("mainline");
    let before = boards.snapshot("etc");
    boards
        .as_root("cd $ROOT/etc; echo k2mpi:x:7:alice >>group; mkdir k2mpi; printf x >k2mpi/x")
        .succeeds();
    let record = r#"{"format": 1, "boot_id": null, "changes": [
        {"folder": "/etc/k2mpi"}, {"group": "k2mpi"}, {"member": {"group": "k2mpi", "user": "alice"}},
        {"line": {"path": "/etc/hostname", "line": "never added"}},
        {"file": {"path": "/etc/k2mpi/x", "sha256":
            ["2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"]}}]}"#;
    let file = "etc/k2mpi/setup-record.json";
    for (text, cause) in [(&*record.replace(": 1,", ": 2,"), "version 2"), (&record[..40], "EOF")] {
        boards.write(file, text);
        let unchanged = boards.snapshot("etc");
        for action in ["--apply", "--undo"] {
            boards.setup(action).fails_with(file).says(cause);
        }
        assert_eq!(boards.snapshot("etc"), unchanged);
    }
    boards.write(file, record);
    boards.setup("--undo").succeeds();
    assert_eq!(boards.snapshot("etc"), before);
}

#[test]
fn bad_requests_are_refused_before_anything_changes() {
    let boards = StockBoards::new("sdk");
    let before = boards.snapshot("etc");
    boards.sandbox.write("srio_topology.bin", "\x01\x02");
    boards
        .as_root("sed s/c1n/c2n/g tree/share/k2mpi/topologies/cartridge.json >others.json")
        .succeeds();
    for (options, cause) in [
        ("--user bob", "there is no user bob"),
        ("--user 'alice:0'", "is not a user's name"),
        ("--hyperlink-serdes login", "SerDes table login: line 1"),
        ("--topology missing.json", "missing.json"),
        ("--topology srio_topology.bin", "--apply --topology wiring.json"),
        ("--topology others.json", "its host name, c1n1; rename the board"),
        ("-usr alice", "--user"),
        ("--mca k2h_lsu 3", "the nearest is k2h_lsus"),
        ("--mca k2h_lsus 5-2", "a range such as"),
        ("--undo", "cannot be used with"),
    ] {
        boards.setup(&format!("--apply {options}")).fails_with(cause);
    }
    assert_eq!(boards.snapshot("etc"), before);

    boards.as_root("mkdir outside; ln -s $PWD/outside $ROOT/etc/k2mpi").succeeds();
    boards.setup("--apply").fails_with("/etc/k2mpi leads out of");
    assert_eq!(boards.as_root("ls -A outside").succeeds().stdout, "");
}

#[test]
fn sudo_is_given_the_nodes_root_and_its_user_is_admitted() {
    let boards = StockBoards::new("sdk");
    // Like the real one, it passes no variable on. Unlike it, it gives no rights.
    let sudo = r#"#!/bin/sh
        [ "$1 $4 $5" = "-n --in-sudo ${OMPI_MCA_k2h_sim_state}/root-c1n1/" ] || { echo "sudo: no: $*" >&2; exit 1; }
        shift; exec env -i SUDO_USER=alice "$@""#;
    boards.sandbox.write("bin/sudo", sudo);
    let line =
        "chmod +x bin/sudo; PATH=$PWD/bin:$PATH k2mpi setup -host me@c1n1:4,c1n2 --apply --sudo";
    boards.as_root(line).fails_with("c1n2: sudo: no").prints("add alice to the group k2mpi");
}

#[test]
fn whoever_starts_setup_through_sudo_is_admitted_on_every_host() {
    let boards = StockBoards::new("sdk");
    boards.sandbox.write("login", "unset SUDO_USER; exec sh -c \"$2\"\n");
    boards.sandbox.write("hosts", "c1n1 slots=4\nc1n2\n");
    let plan = boards.as_root("SUDO_USER=alice k2mpi setup -hostfile hosts").succeeds();
    plan.prints("c1n1, c1n2: ").prints("add alice to the group k2mpi");
}

#[test]
fn system_v_init_gets_a_script_and_any_other_a_step_for_a_person() {
    let boards = StockBoards::new("m800");
    boards.as_root("rm $ROOT/sbin/initctl").succeeds();
    boards.setup("").succeeds().prints("an unknown init").prints("/bin/k2mpi provision --serve`");
    boards.write("etc/inittab", "id:5:initdefault:\n");
    boards.setup("--apply").succeeds().prints("with System V init");
    boards.as_root("$ROOT/etc/rc5.d/S90k2mpi").exits_with(2).says("start|stop");
    assert!(boards.read("etc/init.d/k2mpi").contains("/tree/bin:"));
}

#[test]
fn a_setting_of_the_installation_that_would_win_is_named() {
    let boards = StockBoards::new("sdk");
    let site = "k2h_memory = cmem:cma\nk2h_link_timeout = 3\n";
    boards.sandbox.write("site/etc/openmpi-mca-params.conf", site);
    let setup = |seconds| {
        let options = format!("--node c1n1 --apply --mca k2h_link_timeout {seconds}");
        boards.as_root(&format!("OPAL_PREFIX=site k2mpi setup {options}")).succeeds()
    };
    setup(9).prints("site/etc/openmpi-mca-params.conf:2. Its k2h_link_timeout overrides");
    assert!(!setup(3).stdout.contains("Remove the line"));
    assert!(!boards.read(PARAMETERS).contains("k2h_memory"));
}

#[test]
fn a_value_that_looks_like_an_option_stays_as_it_is() {
    let boards = StockBoards::new("sdk");
    for value in ["-vv", "-host"] {
        boards.setup(&format!("-mca plm_rsh_args {value} -apply")).succeeds();
        assert!(boards.read(PARAMETERS).contains(&format!("plm_rsh_args = {value}\n")));
    }
}

#[test]
fn undo_removes_the_link_that_our_rules_make_and_no_other() {
    let boards = StockBoards::new("sdk");
    for (target, stays) in [("/run/k2mpi", false), ("/srv/images", true)] {
        boards.setup("--apply").succeeds();
        let link = format!("cd $ROOT; mkdir -p lib/firmware; ln -s {target} lib/firmware/k2mpi");
        boards.as_root(&link).succeeds();
        boards.setup("--undo").succeeds();
        assert_eq!(boards.sandbox.path("rack/root-c1n1/lib/firmware/k2mpi").is_symlink(), stays);
    }
}
