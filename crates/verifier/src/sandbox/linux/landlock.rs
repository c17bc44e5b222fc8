//! The built-in sandbox. Landlock limits which files a run may use and which processes it may signal. Seccomp denies it
//! sockets.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use serde::{Deserialize, Serialize};

use super::{SYSTEM_DIRECTORIES, seccomp};

/// Under older versions of Landlock, a script could signal any process of its user.
const ABI_NEEDED: ABI = ABI::V6;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// The readable parts of /proc and /sys. The rest of /proc stays closed, because it shows other processes.
const MACHINE_FACTS: [&str; 6] = [
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/loadavg",
    "/proc/filesystems",
    "/sys/devices/system/cpu",
];

/// What a run may use, besides the system's directories.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) readable: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    pub(super) network: bool,
}

/// A ruleset that denies everything that this version of Landlock can deny. Fails if the kernel lacks that version.
fn ruleset_for(abi: ABI) -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?
        .scope(Scope::from_all(abi))
}

impl Confinement {
    /// Confines this process and all its future children.
    pub(super) fn enforce(&self) -> io::Result<()> {
        // From version 9, Landlock also controls which Unix sockets a process may connect to, so seccomp can allow
        // them.
        let guards_sockets = ruleset_for(ABI::V9).is_ok();
        let abi = if guards_sockets { ABI::V9 } else { ABI_NEEDED };
        let ruleset =
            ruleset_for(abi).map_err(|_| io::Error::other("it needs Linux 6.12 or later, with Landlock enabled"))?;
        let read = AccessFs::from_read(abi);
        let all = AccessFs::from_all(abi);
        let restrict = || {
            let system = path_beneath_rules(SYSTEM_DIRECTORIES.iter().chain(&MACHINE_FACTS), read);
            let devices = path_beneath_rules(DEVICES, AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate);
            let given = path_beneath_rules(&self.readable, read).chain(path_beneath_rules(&self.writable, all));
            ruleset
                .create()?
                .add_rules(system.chain(devices).chain(given))?
                .restrict_self()
        };
        restrict().map_err(io::Error::other)?;
        seccomp::enforce_beside_landlock(seccomp::AllowedSockets {
            network: self.network,
            unix: guards_sockets,
        })
    }
}
