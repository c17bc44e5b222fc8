//! The bubblewrap command line.

use std::env::split_paths;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::VerifierError;

pub(super) const STARTED: &str = "started";
const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SYSTEM_DIRECTORIES: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// Named one by one, since /etc also holds keys and passwords.
const SYSTEM_SETTINGS: &str = "alternatives group hosts ld.so.cache ld.so.conf ld.so.conf.d localtime mime.types \
                               nsswitch.conf os-release passwd protocols services ssl/certs ssl/openssl.cnf";
const ENVIRONMENT: [(&str, &str); 6] = [
    ("PATH", SEARCH_PATH),
    ("HOME", "/tmp"),
    ("TMPDIR", "/tmp"),
    ("LANG", "C.UTF-8"),
    ("TZ", "UTC"),
    ("NO_COLOR", "1"),
];
/// In blocks of 512 bytes: a gibibyte.
const FILE_BLOCKS_MAX: u64 = 2 * 1024 * 1024;

pub(super) struct Bubblewrap {
    program: PathBuf,
    /// Overlays need bubblewrap 0.10 and Linux 5.11. Without them each run copies the tree.
    has_overlays: bool,
}

impl Bubblewrap {
    pub(super) fn find(search_path: Option<&OsStr>) -> Result<Self, VerifierError> {
        // A relative entry would let the repository under review supply the sandbox.
        let directories = split_paths(search_path.unwrap_or(SEARCH_PATH.as_ref())).filter(|it| it.is_absolute());
        let program = directories.map(|directory| directory.join("bwrap")).find(|program| program.is_file());
        Ok(Self { program: program.ok_or(VerifierError::NoBubblewrap)?, has_overlays: true })
    }

    pub(super) fn do_without_overlays(&mut self) {
        self.has_overlays = false;
    }

    pub(super) fn command(&self, tree: &Path, layer: &Path, script: &Path, out: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // Cleared here and not by --clearenv, or the sandbox's first process would still show it in /proc.
        command.env_clear().envs(ENVIRONMENT).current_dir("/");
        command.args(["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]);
        command.args(["--die-with-parent", "--new-session", "--hostname", "localhost"]);
        for directory in SYSTEM_DIRECTORIES {
            match fs::read_link(directory) {
                Ok(target) => command.arg("--symlink").arg(target).arg(directory),
                Err(_) => command.args(["--ro-bind-try", directory, directory]),
            };
        }
        for setting in SYSTEM_SETTINGS.split_whitespace().map(|name| format!("/etc/{name}")) {
            command.args(["--ro-bind-try", &setting, &setting]);
        }
        command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
        command.arg("--ro-bind").arg(script).arg("/run/prosecute/script");
        command.arg("--bind").arg(out).arg("/run/prosecute/out");
        let fill = if self.has_overlays {
            command.arg("--overlay-src").arg(tree).arg("--overlay-src").arg(layer).args(["--tmp-overlay", "/tree"]);
            ""
        } else {
            command.arg("--ro-bind").arg(tree).arg("/run/prosecute/tree");
            command.arg("--ro-bind").arg(layer).arg("/run/prosecute/layer").args(["--tmpfs", "/tree"]);
            "cp -RPp /run/prosecute/tree/. /run/prosecute/layer/. . && "
        };
        let start = format!(
            "{fill}ulimit -c 0 && ulimit -f {FILE_BLOCKS_MAX} && : >/run/prosecute/out/{STARTED} && exec sh /run/prosecute/script"
        );
        command.args(["--chdir", "/tree", "/bin/sh", "-c", &start]);
        command
    }
}
