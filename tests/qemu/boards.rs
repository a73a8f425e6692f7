//! Two boards that run Debian's kernel and the ARM tree, and reach the model through `/dev/uio`.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use k2mpi_model::{Cluster, Config, LinkKind, Wiring};
use k2mpi_qemu::{Guest, Machine, UartOutput};
use k2mpi_tests::{Sandbox, cache};

const DEADLINE: Duration = Duration::from_secs(840);

// Where `k2h.dts` and `k2mpi.dtsi` expect things.
const KERNEL: u32 = 0x8000_8000;
const DTB: u32 = 0x8800_0000;
const INITRD: u32 = 0x8810_0000;
const ARENA: u32 = 0x9800_0000;

/// All that a guest has written on its console. It is also shown if the test fails.
#[derive(Clone, Default)]
pub struct Console(Arc<Mutex<Vec<u8>>>);

impl Console {
    pub fn text(&self) -> String {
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

pub fn evm_pair() -> Cluster {
    let mut wiring = Wiring::default();
    let (a, b) = (wiring.node("c1n1"), wiring.node("c1n2"));
    for kind in [LinkKind::Srio, LinkKind::Hyperlink] {
        wiring.link(kind, (a, 0), (b, 0));
    }
    Cluster::new(&wiring, Config { arena_base: ARENA, ..Config::shared(1) }).unwrap()
}

/// Board 1 or 2. Their Ethernet is a pair of sockets in the sandbox.
fn guest(sandbox: &Sandbox, number: usize, options: &[&str]) -> Guest {
    let files = [cache().join("guest/vmlinuz"), sandbox.path("dtb"), sandbox.path("initrd")];
    let files = files.map(|file| fs::read(file).unwrap());
    let [near, far] = [number, 3 - number].map(|end| sandbox.path(&format!("ethernet{end}")));
    let (near, far) = (near.display(), far.display());
    let cable = format!(
        "dgram,id=net,local.type=unix,local.path={near},remote.type=unix,remote.path={far}"
    );
    let card = format!("virtio-net-device,netdev=net,mac=52:54:00:00:00:0{number}");
    let ethernet = ["-netdev", &cable, "-device", &card];
    Guest {
        loads: [KERNEL, DTB, INITRD].into_iter().zip(files).collect(),
        entry: KERNEL,
        arguments: [0, u32::MAX, DTB],
        qemu_options: ethernet.iter().chain(options).map(|&word| word.into()).collect(),
    }
}

/// Compiles a C file of the repository, and puts the program in both boards' root folders.
pub fn install(sandbox: &Sandbox, source: &str) {
    sandbox.cross_compile("armv7", source);
    let name = Path::new(source).file_stem().unwrap().display();
    sandbox.run(format!("mkdir -p root && mv {name}.armv7 root/{name}")).succeeds();
}

/// Boots both with more `options` for QEMU, and returns what the first has said by the end of
/// the shell script `job`, which must succeed.
pub fn run(sandbox: &Sandbox, cluster: &Cluster, job: &str, options: &[&str]) -> String {
    sandbox.write("root/job", job);
    let assemble = sandbox.command(r#""$REPOSITORY/tests/qemu/guest/assemble" "$GUEST""#);
    assemble.env("GUEST", cache().join("guest")).run().succeeds();

    let consoles = [Console::default(), Console::default()];
    let mut machines = [0, 1].map(|node| {
        let cables: [UartOutput; 2] = [Box::new(consoles[node].clone()), Box::new(io::sink())];
        Machine::boot(cluster, node, &guest(sandbox, node + 1, options), cables).unwrap()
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
            assert!(text.ends_with("the job's status is 0\n"));
            return text;
        }
        assert!(start.elapsed() < DEADLINE, "the guests' job has not ended");
    }
}
