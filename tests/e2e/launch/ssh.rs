//! Jobs through real ssh servers, each on loopback addresses and with keys of the test's own.

use std::net::{TcpListener, TcpStream};

use k2mpi_tests::{Running, Sandbox, cache, eventually};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use super::{await_no_process, hosts_of, with_actor};

struct SshHosts {
    sandbox: Sandbox,
    /// Two hosts that answer, and one that does not.
    hosts: [String; 3],
    port: u16,
    _server: Running,
}

impl SshHosts {
    /// `server` gives the command that serves a sandbox on two addresses and a port.
    fn new(server: impl Fn(&Sandbox, &str, &str, u16) -> String) -> Self {
        let sandbox = with_actor();
        let [_, _, high, low] = std::process::id().to_be_bytes();
        let hosts = [2, 3, 4].map(|last| format!("127.{high}.{low}.{last}"));
        let port = TcpListener::bind((&*hosts[0], 0)).unwrap().local_addr().unwrap().port();

        // The server sees an account whose home is the sandbox, and as root the empty folder
        // that OpenSSH confines itself to.
        let user = User::from_uid(geteuid()).unwrap().unwrap();
        let (User { name, uid, gid, .. }, home) = (&user, sandbox.root().display());
        let account = format!("{name}:*:{uid}:{gid}::{home}:/bin/sh");
        sandbox.write("passwd", format!("{account}\nsshd:*:65534:65534::/:/bin/false\n"));
        let serve = server(&sandbox, &hosts[0], &hosts[1], port);
        let script = format!(
            "set -e; mount --bind passwd /etc/passwd
             if [ $(id -u) = 0 ]; then mount -t tmpfs -o mode=755 none /var; mkdir /var/empty; fi
             cd /; exec {serve}"
        );
        sandbox.write("serve", script);
        let as_user = if user.uid.is_root() { "" } else { "--map-current-user --keep-caps" };
        let server = sandbox.command(format!("unshare {as_user} --mount sh serve")).spawn();
        eventually("the server listens", || {
            hosts[..2].iter().all(|host| TcpStream::connect((&**host, port)).is_ok())
        });
        Self { sandbox, hosts, port, _server: server }
    }

    fn openssh() -> Self {
        let site = Self::new(|sandbox, a, b, port| {
            let keys =
                "for key in host key unauthorised; do ssh-keygen -q -t ed25519 -N '' -f $key; done";
            sandbox.run(keys).succeeds();
            let home = sandbox.root().display();
            let settings = format!(
                "ListenAddress {a}:{port}\nListenAddress {b}:{port}\nHostKey {home}/host\nPidFile none\n\
                 AuthorizedKeysFile {home}/key.pub\nAuthenticationMethods publickey\nStrictModes no\n"
            );
            sandbox.write("sshd_config", settings);
            format!("{}/openssh/bin/sshd -D -e -f {home}/sshd_config", cache().display())
        });
        let (home, port) = (site.sandbox.root().display(), site.port);
        // A terminal is asked for, as some users' settings do.
        let settings = format!(
            "Port {port}\nIdentitiesOnly yes\nBatchMode yes\nRequestTTY force\n\
             StrictHostKeyChecking no\nUserKnownHostsFile {home}/known_hosts\n"
        );
        site.sandbox.write("ssh_config", settings);
        site.sandbox.write(
            ".openmpi/mca-params.conf",
            format!("plm_rsh_args = -F {home}/ssh_config -i {home}/key"),
        );
        site
    }

    fn dropbear() -> Self {
        let site = Self::new(|sandbox, a, b, port| {
            let keys = "for key in host key; do dropbearkey -t ed25519 -f $key; done";
            let authorise =
                "mkdir -m 700 .ssh && dropbearkey -y -f key | grep ^ssh- >.ssh/authorized_keys";
            sandbox.run(format!("umask 077; chmod 700 . && {keys} && {authorise}")).succeeds();
            let home = sandbox.root().display();
            format!("/usr/sbin/dropbear -F -E -s -r {home}/host -p {a}:{port} -p {b}:{port}")
        });
        let (home, port) = (site.sandbox.root().display(), site.port);
        let agent = format!("plm_rsh_agent = dbclient -y -y -p {port} -i {home}/key");
        site.sandbox.write(".openmpi/mca-params.conf", agent);
        site
    }

    fn runs_jobs_and_leaves_nothing(&self) {
        let (sandbox, [a, b, _]) = (&self.sandbox, &self.hosts);
        for radix in [1, 2] {
            let options =
                format!("-mca btl self,sm,tcp -np 8 -host {a},{b} --mca routed_radix {radix}");
            let job =
                sandbox.run(format!("mpirun {options} ./actor init say swap=100000 finalize"));
            assert_eq!(
                hosts_of(&job.succeeds().quietly()),
                [a, a, a, a, b, b, b, b].map(String::as_str).join(" ")
            );
        }
        let echo = format!("mpirun -host {a} cat <data | cmp data");
        sandbox.run(format!("head -c 3000000 /dev/urandom >data && {echo}")).succeeds();

        let job = sandbox.spawn_until(
            format!("mpirun -host {a},{b} ./actor init ready hang"),
            "ready",
            2,
        );
        job.signal(Signal::SIGKILL);
        await_no_process(sandbox);
    }
}

#[test]
fn openssh_runs_jobs_and_leaves_nothing() {
    SshHosts::openssh().runs_jobs_and_leaves_nothing();
}

#[test]
fn dropbear_runs_jobs_and_leaves_nothing() {
    SshHosts::dropbear().runs_jobs_and_leaves_nothing();
}

#[test]
fn a_dead_host_or_a_refused_login_ends_the_job_with_the_cause() {
    let SshHosts { sandbox, hosts: [a, _, dead], .. } = &SshHosts::openssh();
    let run = |options| sandbox.run(format!("mpirun {options} ./actor init hang")).exits_with(255);
    run(format!("-host localhost,{a},{dead}"))
        .says(&format!("on {dead}: "))
        .says("Connection refused");
    run(format!("-host localhost,{a} --mca plm_rsh_args '-F ssh_config -i unauthorised'"))
        .says("Permission denied");
    await_no_process(sandbox);
}
