//! Approvals, the limits of a sandbox, and where it may download from.

use std::num::NonZeroU32;

use bytesize::ByteSize;
use serde::Deserialize;

use crate::bus::approval::Host;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    pub expire_seconds: NonZeroU32,
}

impl Default for Approval {
    fn default() -> Self {
        Self { expire_seconds: const { NonZeroU32::new(24 * 3600).unwrap() } }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub command_seconds: NonZeroU32,
    pub output: ByteSize,
    /// Threads count too.
    pub processes: NonZeroU32,
    pub memory: ByteSize,
    /// Of one draft, with its caches.
    pub disk: ByteSize,
    /// What drafts leave of the disk for the databases.
    pub keep_free: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            command_seconds: const { NonZeroU32::new(1800).unwrap() },
            output: ByteSize::mib(64),
            processes: const { NonZeroU32::new(4096).unwrap() },
            memory: nix::sys::sysinfo::sysinfo().map_or(ByteSize::gib(2), |system| ByteSize(system.ram_total() / 2)),
            disk: ByteSize::gib(32),
            keep_free: ByteSize::gib(1),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    /// Hosts that may be read although their address is private. They need a grant like any other.
    pub private_hosts: Vec<Host>,
}
