//! The built-in sandbox. Landlock limits which files a run may use. What the kernel's version of Landlock does not
//! guard, seccomp either denies or refers to the supervisor.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use serde::{Deserialize, Serialize};

use super::{SYSTEM_DIRECTORIES, calls, seccomp};

/// The variable that makes the sandbox use an older version of Landlock than the kernel has.
pub(super) const ABI_VARIABLE: &str = "PROSECUTE_LANDLOCK_ABI";
/// The newest version of Landlock whose features the sandbox uses.
const ABI_MAX: u8 = 9;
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
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) readable: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    pub(super) network: bool,
}

/// A version of Landlock's interface. Any version above [`ABI_MAX`] counts as that version.
#[derive(Debug, Clone, Copy)]
pub(super) struct Abi(u8);

impl Abi {
    /// The newest version that the kernel has and that [`ABI_VARIABLE`] permits.
    pub(super) fn in_use() -> io::Result<Self> {
        let newest = match std::env::var_os(ABI_VARIABLE).filter(|value| !value.is_empty()) {
            None => ABI_MAX,
            Some(value) => {
                let number = value.to_str().and_then(|value| value.parse().ok());
                let wrong = || io::Error::other(format!("{ABI_VARIABLE} must be a number from 1 to 255, or be unset"));
                number.filter(|&number| number > 0).ok_or_else(wrong)?
            }
        };
        let mut versions = (1..=newest.min(ABI_MAX)).rev().map(Self);
        versions.find(|abi| abi.ruleset().is_ok()).ok_or_else(|| {
            io::Error::other(
                "it cannot keep a script from this machine's files, because it needs Linux 5.15 or later with \
                 Landlock enabled",
            )
        })
    }

    /// Whether a file may be moved or linked into another directory.
    pub(super) fn allows_moves(self) -> bool {
        self.0 >= 2
    }

    /// Whether seccomp can hold back a thread's signals while the supervisor answers it. That came with Linux 5.19, as
    /// version 2 of Landlock did.
    pub(super) fn can_defer_signals(self) -> bool {
        self.0 >= 2
    }

    pub(super) fn guards_truncation(self) -> bool {
        self.0 >= 3
    }

    pub(super) fn guards_device_requests(self) -> bool {
        self.0 >= 5
    }

    pub(super) fn scopes_signals(self) -> bool {
        self.0 >= 6
    }

    pub(super) fn guards_unix_sockets(self) -> bool {
        self.0 >= 9
    }

    fn for_crate(self) -> ABI {
        ABI::from(i32::from(self.0))
    }

    /// Returns a ruleset that denies every access to files and processes that this version can deny. Fails if the
    /// kernel has an older version.
    fn ruleset(self) -> Result<Ruleset, RulesetError> {
        let ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(self.for_crate()))?;
        if self.scopes_signals() {
            ruleset.scope(Scope::from_all(self.for_crate()))
        } else {
            Ok(ruleset)
        }
    }
}

impl Confinement {
    /// Confines this process and all its future children.
    pub(super) fn enforce(&self) -> io::Result<()> {
        let abi = Abi::in_use()?;
        calls::refer_to_supervisor(self, abi)?;
        self.restrict_files(abi).map_err(io::Error::other)?;
        seccomp::enforce_beside_landlock(abi, self.network)
    }

    fn restrict_files(&self, abi: Abi) -> Result<(), RulesetError> {
        let read = AccessFs::from_read(abi.for_crate());
        let all = AccessFs::from_all(abi.for_crate());
        let read_and_write = all & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate);
        abi.ruleset()?
            .create()?
            .add_rules(path_beneath_rules(SYSTEM_DIRECTORIES, read))?
            .add_rules(path_beneath_rules(MACHINE_FACTS, read))?
            .add_rules(path_beneath_rules(DEVICES, read_and_write))?
            .add_rules(path_beneath_rules(&self.readable, read))?
            .add_rules(path_beneath_rules(&self.writable, all))?
            .restrict_self()?;
        Ok(())
    }
}
