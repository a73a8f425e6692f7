//! Two boards that run Debian's kernel and the ARM tree, and reach the model through `/dev/uio`.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use k2mpi_model::{Cluster, Config, LinkKind, Wiring};
use k2mpi_qemu::{Cable, Guest, Machine};
use k2mpi_tests::{Sandbox, cache};

const DEADLINE: Duration = Duration::from_secs(280);

// Where `k2h.dts` and `k2mpi.dtsi` expect things.
const KERNEL: u32 = 0x8000_8000;
const DTB: u32 = 0x8800_0000;
const INITRD: u32 = 0x8810_0000;
const ARENA: u32 = 0x9800_0000;

const JOB: &str = "
k2mpi provision --all
k2mpi doctor
for btl in hlink srio; do
    mpirun -host k2hnode1:2,k2hnode2:2 --mca btl self,sm,$btl /nbody 200 5
    mpirun -host k2hnode1:2,k2hnode2:2 --mca btl self,sm,$btl /all_pairs 131072
done
";

/// All that a guest has written on its console. It is also shown if the test fails.
#[derive(Clone, Default)]
struct Console(Arc<Mutex<Vec<u8>>>);

impl Console {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).replace('\r', "")
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(bytes)?;
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn evm_pair() -> Cluster {
    let mut wiring = Wiring::default();
    let (a, b) = (wiring.node("c1n1"), wiring.node("c1n2"));
    for kind in [LinkKind::Srio, LinkKind::Hyperlink] {
        wiring.link(kind, (a, 0), (b, 0));
    }
    Cluster::new(&wiring, Config { arena_base: ARENA, ..Config::shared(1) }).unwrap()
}

/// Board 1 or 2. Their Ethernet is a pair of sockets in the sandbox.
fn guest(sandbox: &Sandbox, number: usize) -> Guest {
    let files = [cache().join("guest/vmlinuz"), sandbox.path("dtb"), sandbox.path("initrd")];
    let [near, far] = [number, 3 - number].map(|end| sandbox.path(&format!("ethernet{end}")));
    let (near, far) = (near.display(), far.display());
    Guest {
        loads: [KERNEL, DTB, INITRD]
            .into_iter()
            .zip(files.map(|it| fs::read(it).unwrap()))
            .collect(),
        entry: KERNEL,
        arguments: [0, u32::MAX, DTB],
        qemu_options: vec![
            "-netdev".into(),
            format!(
                "dgram,id=net,local.type=unix,local.path={near},remote.type=unix,remote.path={far}"
            ),
            "-device".into(),
            format!("virtio-net-device,netdev=net,mac=52:54:00:00:00:0{number}"),
        ],
    }
}

/// Boots both, and returns what the first has said by the end of its job.
fn run(sandbox: &Sandbox, cluster: &Cluster) -> String {
    let consoles = [Console::default(), Console::default()];
    let mut machines = [0, 1].map(|node| {
        let cables: [Cable; 2] = [Box::new(consoles[node].clone()), Box::new(io::sink())];
        Machine::boot(cluster, node, &guest(sandbox, node + 1), cables).unwrap()
    });
    let start = Instant::now();
    loop {
        for _ in 0..200 {
            cluster.run_due();
            thread::sleep(Duration::from_micros(500));
        }
        machines.iter_mut().for_each(|machine| machine.check().unwrap());
        let text = consoles[0].text();
        if text.contains("the job's status is") && text.ends_with('\n') {
            return text;
        }
        assert!(start.elapsed() < DEADLINE, "the guests' job has not ended");
    }
}

#[test]
fn two_boards_are_checked_provisioned_and_run_jobs_over_hlink_and_srio() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/nbody.c");
    let expected = sandbox.run("./nbody 200 5").succeeds();
    sandbox.write("root/job", JOB);
    for (source, name) in [("examples/nbody.c", "nbody"), ("tests/c/all_pairs.c", "all_pairs")] {
        sandbox.cross_compile("armv7", source);
        fs::rename(sandbox.path(&format!("{name}.armv7")), sandbox.path(&format!("root/{name}")))
            .unwrap();
    }
    let assemble = sandbox.command(r#""$REPOSITORY/tests/qemu/guest/assemble" "$GUEST""#);
    assemble.env("GUEST", cache().join("guest")).run().succeeds();

    let cluster = evm_pair();
    let console = run(&sandbox, &cluster);
    assert!(console.ends_with("the job's status is 0\n"));
    assert_eq!(console.matches("2 of 2 ports up").count(), 2);
    assert_eq!(console.matches(&expected.stdout).count(), 2);

    let report = cluster.report();
    assert!(report.links.iter().all(|link| link.write_bytes > 4 * 131_072), "{report:?}");
    assert!(report.nodes.iter().all(|node| node.edma_bytes > 4 * 131_072), "{report:?}");
}
