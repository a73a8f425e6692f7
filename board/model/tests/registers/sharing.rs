//! One cluster in several processes.

use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Cluster, Config, LinkKind};

use crate::rig::*;

/// Tells a copy of this program to write to the cluster on its standard input until it is killed.
const WRITER: &str = "K2MPI_MODEL_TEST_WRITER";

#[test]
fn the_cluster_survives_writers_that_are_killed() {
    if std::env::var_os(WRITER).is_some() {
        let file = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
        let soc = Cluster::inherit(file).unwrap().soc(0);
        let (bytes, deadline) = (vec![1; 1 << 20], Instant::now() + Duration::from_secs(60));
        // Nearly all of this loop runs under the lock.
        while Instant::now() < deadline {
            soc.write_window(BusAddress(SEGMENT_2), &bytes).unwrap();
        }
        return;
    }
    let cluster = Cluster::new(&line(LinkKind::Hyperlink, 2), Config::shared(1)).unwrap();
    let [a, b] = hyperlink_pair(&cluster);
    for round in 2..12 {
        let mut writer = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "sharing::the_cluster_survives_writers_that_are_killed"])
            .env(WRITER, "1")
            .stdin(cluster.as_fd().try_clone_to_owned().unwrap())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while b.load(MAPPED, 1) != [1] {
            assert_eq!(writer.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(1));
        }
        writer.kill().unwrap();
        writer.wait().unwrap();
        a.0.write_window(BusAddress(SEGMENT_2), &[round; 20_000]).unwrap();
        cluster.settle();
        assert!(b.load(MAPPED, 20_000) == [round; 20_000]);
    }
    assert_eq!(cluster.take_fault(), None);
}

#[test]
fn a_kept_cluster_holds_its_state_and_little_else() {
    let directory = tempfile::tempdir().unwrap();
    let (path, wiring) = (directory.path().join("cluster"), line(LinkKind::Hyperlink, 16));
    let [a, _] = hyperlink_pair(&Cluster::create(&path, &wiring, Config::shared(1)).unwrap());
    a.0.write_window(BusAddress(SEGMENT_2), b"kept").unwrap();
    drop(a);
    assert!(Cluster::create(&path, &wiring, Config::shared(1)).is_err(), "it is never replaced");

    let cluster = Cluster::open(&path).unwrap();
    cluster.settle();
    assert_eq!(Chip(cluster.soc(1)).load(MAPPED, 4), b"kept");
    let file = path.metadata().unwrap();
    assert!(file.blocks() * 512 < file.len() / 10, "the file is sparse");
}

#[test]
fn other_files_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cluster");
    let refusal = || Cluster::open(&path).err().unwrap().to_string();
    assert!(refusal().contains("No such file"));
    drop(Cluster::create(&path, &line(LinkKind::Srio, 2), Config::shared(1)).unwrap());
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    const CLOCK: u64 = 44;
    file.write_all_at(&[9], CLOCK).unwrap();
    assert!(refusal().contains("does not hold a virtual cluster"));
    file.write_all_at(&[0], CLOCK).unwrap();
    assert!(Cluster::open(&path).is_ok());
    file.set_len(1 << 20).unwrap();
    assert!(refusal().contains("does not hold a virtual cluster"));
    std::fs::write(&path, vec![7; 1 << 20]).unwrap();
    assert!(refusal().contains("does not hold a virtual cluster"));
}
