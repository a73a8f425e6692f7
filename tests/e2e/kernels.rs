//! Jobs and `doctor` on each generation's kernel, as it is shipped and once it is set up.

use k2mpi_model::Generation;

use crate::boards::TestCluster;

const PAIR: &str = "--topology evm-pair -host c1n1:2,c1n2:2";

fn run_jobs(site: &TestCluster, options: &str) {
    site.compile("tests/c/all_pairs.c");
    for btl in ["hlink", "srio"] {
        let line = format!("mpirun {PAIR} {options} --mca btl self,sm,{btl} ./all_pairs 70001");
        site.run(line).succeeds().quietly();
    }
    assert_eq!(site.cluster.take_fault(), None);
}

fn doctor(site: &TestCluster) -> String {
    site.run("k2mpi doctor --node c1n1").stdout
}

#[test]
fn jobs_run_on_every_kernel_that_is_set_up() {
    let sources = ["CMEM (the heap of block 2)", "CMEM (k2mpi's own block 2)", "the u-dma-buf"];
    for (generation, source) in Generation::ALL.into_iter().zip(sources) {
        let site = TestCluster::new(&format!("evm-pair --sim-board {generation}"));
        run_jobs(&site, "");
        let report = doctor(&site);
        assert!(report.contains(source) && !report.contains("only root's ranks"), "{report}");
        assert!(report.contains("pool of DMA memory: 1024 MiB at"), "{report}");
        assert!(!report.contains("dev/mem"), "{report}");
    }
}

#[test]
fn root_can_run_jobs_on_tis_kernels_as_they_are_shipped() {
    for (generation, displaces_opencl) in [("m800", false), ("sdk", true)] {
        let site = TestCluster::new(&format!("evm-pair --sim-board {generation} --sim-stock"));
        let report = doctor(&site);
        assert!(report.contains("only root's ranks"), "{report}");
        assert_eq!(report.contains("OpenCL and OpenMP cannot start"), displaces_opencl, "{report}");
        run_jobs(&site, "");
    }
}

#[test]
fn mainline_as_it_is_shipped_has_no_dma_memory() {
    let site = TestCluster::new("evm-pair --sim-board mainline --sim-stock");
    site.run("k2mpi doctor --node c1n1").exits_with(1).prints("there is no DMA memory");
    let again = "k2mpi provision --sim evm-pair --sim-state state --sim-stock --show";
    site.run(again).fails_with("--sim-stock makes a new one");
}

#[test]
fn neighbours_need_not_have_the_same_source_of_memory() {
    let site = TestCluster::new("evm-pair --sim-board m800");
    let root = "state/root-c1n2";
    site.write(&format!("{root}/boot/cmdline"), "cma=96M cmemk.phys_end_2=0x823000000");
    let state = site.path("state");
    k2mpi_kernel::Kernel::open(&state, &site.cluster, 1, "c1n2").unwrap().boot().unwrap();
    run_jobs(&site, "");
    let report = site.run("k2mpi doctor --node c1n2").stdout;
    assert!(report.contains("0x0_9240_0000, from CMEM (the CMA area)"), "{report}");
    assert!(report.contains("32-bit alias"), "{report}");
}

#[test]
fn reserved_memory_serves_where_there_is_no_u_dma_buf() {
    let site = TestCluster::new("evm-pair --sim-board mainline");
    for (position, name) in ["c1n1", "c1n2"].into_iter().enumerate() {
        let dts = format!("state/root-{name}/boot/board.dts");
        site.write(&dts, "#include \"k2mpi-reserved.dtsi\"\n");
        let state = site.path("state");
        k2mpi_kernel::Kernel::open(&state, &site.cluster, position, name).unwrap().boot().unwrap();
    }
    run_jobs(&site, "");
    assert!(doctor(&site).contains("UIO maps a reserved region uncached"));
}
