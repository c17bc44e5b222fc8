//! The built-in sandbox. Landlock says which files a run may use and whom it may signal; seccomp takes its sockets.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use serde::{Deserialize, Serialize};

use super::{SYSTEM_DIRECTORIES, seccomp};

/// Before this one, a script could signal any process of its user.
const ABI_NEEDED: ABI = ABI::V6;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// Not the rest of /proc, which shows other processes.
const MACHINE_FACTS: [&str; 6] =
    ["/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/filesystems", "/sys/devices/system/cpu"];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) readable: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    pub(super) network: bool,
}

fn handling(abi: ABI) -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?
        .scope(Scope::from_all(abi))
}

impl Confinement {
    pub(super) fn enforce(&self) -> io::Result<()> {
        // From this one on, Landlock also says which Unix sockets may be connected to.
        let guards_sockets = handling(ABI::V9).is_ok();
        let abi = if guards_sockets { ABI::V9 } else { ABI_NEEDED };
        let ruleset =
            handling(abi).map_err(|_| io::Error::other("it needs Linux 6.12 or later, with Landlock enabled"))?;
        let (read, all) = (AccessFs::from_read(abi), AccessFs::from_all(abi));
        let restrict = || {
            let system = path_beneath_rules(SYSTEM_DIRECTORIES.iter().chain(&MACHINE_FACTS), read);
            let devices = path_beneath_rules(DEVICES, AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate);
            let given = path_beneath_rules(&self.readable, read).chain(path_beneath_rules(&self.writable, all));
            ruleset.create()?.add_rules(system.chain(devices).chain(given))?.restrict_self()
        };
        restrict().map_err(io::Error::other)?;
        seccomp::enforce_beside_landlock(self.network, guards_sockets)
    }
}
