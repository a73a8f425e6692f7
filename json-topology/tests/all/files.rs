//! Plan files, and the cache that is made of them.

use std::fs;

use k2mpi_k2h::plan_file::{self, PlanFileError};
use k2mpi_topology::{Effort, Plan, PlanOptions, Topology, generate};

const QUICK: PlanOptions = PlanOptions { effort: Effort::Low, nodes: None };

fn file_of(name: &str) -> (Plan, Vec<u8>) {
    let plan = Plan::new(&Topology::load(name).unwrap(), &QUICK).unwrap();
    let file = plan.to_bytes();
    (plan, file)
}

#[test]
fn a_board_finds_its_share_by_hostname() {
    let (plan, file) = file_of("evm-pair");
    let entries = plan_file::decode(&file).unwrap();
    let entry = entries.iter().find(|entry| entry.hostname == "k2hnode2").unwrap();
    assert_eq!((entry.name, &entry.plan().unwrap()), ("c1n2", &plan.nodes()[1]));
}

/// If this fails, the layout has changed, and the file's version must go up with it.
#[test]
fn version_1_keeps_its_layout() {
    let (_, file) = file_of("evm-pair");
    let hash = u64::from_le_bytes(file[12..20].try_into().unwrap());
    assert_eq!((&file[..12], hash), (&b"k2mpiPLN\x01\0\0\0"[..], 0xAAD2_7DB3_18DA_2353));
}

#[test]
fn no_damage_goes_unnoticed() {
    let (_, file) = file_of("star-8");
    for at in 0..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 2;
        let expected = match at {
            0..8 => PlanFileError::Foreign,
            8..12 => PlanFileError::Version(1 ^ 2 << (8 * (at - 8))),
            _ => PlanFileError::Damaged,
        };
        assert_eq!(plan_file::decode(&damaged).unwrap_err(), expected);
        assert!(plan_file::decode(&file[..at]).is_err());
    }
}

#[test]
fn a_file_fits_only_its_own_fabric() {
    let (plan, file) = file_of("torus-16");
    assert_eq!(Plan::from_bytes(plan.topology(), &QUICK, &file).unwrap().nodes(), plan.nodes());
    assert!(Plan::from_bytes(&Topology::load("ti-format-16").unwrap(), &QUICK, &file).is_err());
}

#[test]
fn the_cache_is_used_and_never_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let topology = generate::torus(5, 5).unwrap();
    let cached = |folder, options| Plan::cached_in(folder, &topology, options).unwrap().digest();
    let files = || fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()).collect::<Vec<_>>();
    let fresh = Plan::new(&topology, &QUICK).unwrap();
    assert_eq!(cached(folder.path(), &QUICK), fresh.digest());
    let [path] = &files()[..] else { panic!("one plan makes one file") };

    for rubbish in [&b""[..], &fresh.to_bytes()[..100], &file_of("torus-16").1] {
        fs::write(path, rubbish).unwrap();
        assert_eq!(cached(folder.path(), &QUICK), fresh.digest());
        assert_eq!(fs::read(path).unwrap(), fresh.to_bytes());
    }
    // No folder can be made inside a file.
    assert_eq!(
        Plan::cached_in(&path.join("x"), &topology, &QUICK).unwrap().digest(),
        fresh.digest()
    );

    let thorough = PlanOptions::default();
    let better = cached(folder.path(), &thorough);
    assert_ne!(better, fresh.digest());
    fs::copy(files().iter().find(|other| *other != path).unwrap(), path).unwrap();
    assert_eq!(cached(folder.path(), &QUICK), better, "a sound file is taken as it is");
}
