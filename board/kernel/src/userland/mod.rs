//! What runs above a node's kernel, as far as it decides who may use the hardware.
//!
//! | [`Generation`](k2mpi_model::Generation) | System | TI's udev rules |
//! |---|---|---|
//! | `M800` | Ubuntu 14.04, with Upstart | `/dev/cmem` for all; the other devices for `keystone-hpc` |
//! | `Sdk` | Arago, with systemd | `/dev/cmem` for all |
//! | `Mainline` | Debian, with systemd | None |
//!
//! Each has the users `alice`, who has no rights, and `dsp`, who runs OpenCL programs. The numbers
//! in its `etc/passwd` and `etc/group` are used as they are on this machine's files.

mod init;
mod udev;

use std::{fs, io};

pub use init::Service;
use k2mpi_model::Generation::{M800, Mainline};
use nix::unistd::{getegid, geteuid};

use crate::Kernel;

const TI_RULES: &str = "etc/udev/rules.d/20-tci6636k2h.rules";

/// No source shows TI's own rules. These are the strictest that fit its guide to the m800, where a
/// user must join this group.
const M800_RULES: &str = r#"KERNEL=="uio*|dsp*|rio_mport*", GROUP="keystone-hpc", MODE="0660"
KERNEL=="hyperlink?|srio|edma3|mpax|qmss", GROUP="keystone-hpc", MODE="0660""#;

const USERS: &str = "root:x:0:0:root:/root:/bin/sh
dsp:x:61000:61000::/home/dsp:/bin/sh
alice:x:61001:61001::/home/alice:/bin/sh";

impl Kernel {
    pub(crate) fn install_userland(&self) -> io::Result<()> {
        let generation = self.generation();
        let mut groups = vec![("root", 0, ""), ("dsp", 61000, ""), ("alice", 61001, "")];
        if generation != Mainline {
            self.append(TI_RULES, r#"KERNEL=="cmem", MODE="0666""#)?;
        }
        if generation == M800 {
            groups.push(("keystone-hpc", 999, "dsp"));
            self.append(TI_RULES, M800_RULES)?;
            self.append("sbin/initctl", "")?;
            fs::create_dir_all(self.path("etc/init"))?;
        } else {
            fs::create_dir_all(self.path("etc/systemd/system/multi-user.target.wants"))?;
        }
        self.append("etc/passwd", USERS)?;
        for (name, id, members) in groups {
            self.append("etc/group", &format!("{name}:x:{id}:{members}"))?;
            self.append("etc/gshadow", &format!("{name}:*::{members}"))?;
        }
        self.set_mode("etc/gshadow", 0o640)
    }

    /// The part of a boot that follows the loading of modules, up to the [services](Self::services).
    pub(crate) fn start_userland(&self) -> io::Result<()> {
        if self.generation() != M800 {
            fs::create_dir_all(self.path("run/systemd/system"))?;
        }
        self.run_udev()
    }

    /// The number on this machine of one of the node's groups. Only root can act for others, so
    /// for any other user all groups are that user's own.
    fn group_id(&self, name: &str) -> Option<u32> {
        let of_line = |line: &str| {
            line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok()
        };
        let id = self.read("etc/group").lines().find_map(of_line)?;
        Some(if geteuid().is_root() { id } else { getegid().as_raw() })
    }
}
