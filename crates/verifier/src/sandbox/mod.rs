//! Runs each script in a fresh sandbox. The script has no network, none of the machine's environment and no home, and
//! its changes to the tree are thrown away.

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
mod linux;

use std::path::{Path, PathBuf};
use std::time::Duration;

use prosecute_protocol::finding::{Ending, Run};
use prosecute_protocol::limits::OUTPUT_BYTES_KEPT;
use prosecute_protocol::text::{clip_middle, fold};
use prosecute_repo::mask::mask;
use serde::{Deserialize, Serialize};

#[cfg(not(target_os = "linux"))]
pub(crate) use self::elsewhere::{Sandbox, serve_as_helper};
#[cfg(target_os = "linux")]
pub(crate) use self::linux::{Sandbox, serve_as_helper};
use crate::edits::EditedFile;

/// A placeholder for the path of the tree, for use in a run's files, its environment and the shell text around its
/// script. It is replaced for each run, because Landlock cannot give a directory a fixed name.
pub(crate) const TREE: &str = "/.prosecute-tree";
/// A placeholder, like [`TREE`], for the directory of marks. A mark is a file that a run creates to show that it
/// reached some point.
pub(crate) const MARKS: &str = "/.prosecute-marks";
/// The directory in a run's TMPDIR where test runners leave their results.
pub(crate) const RESULTS: &str = ".prosecute-results";

/// The mechanism that confines a run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxKind {
    Bubblewrap,
    Landlock,
}

/// The resources that one run may use before it is ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RunLimits {
    pub time: Duration,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// Describes one run: its script, the files that it sees, and its limits.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct RunSpec<'a> {
    pub(crate) tree: &'a Path,
    /// If true, the tree keeps what the run writes. This is only for the runs that prepare a tree.
    pub(crate) in_place: bool,
    /// Files that the run sees in addition to the tree's, or in place of them.
    pub(crate) files: &'a [&'a EditedFile],
    /// Paths outside the tree that the run may read.
    pub(crate) readable: &'a [PathBuf],
    /// Directories outside the tree that the run may write.
    pub(crate) writable: &'a [PathBuf],
    pub(crate) environment: &'a [(String, String)],
    /// Shell text that runs before the script.
    pub(crate) before: &'a str,
    /// Shell text that runs after the script. The script's exit code is kept.
    pub(crate) after: &'a str,
    pub(crate) script: &'a str,
    pub(crate) limits: RunLimits,
    /// Whether the run may use the machine's network.
    pub(crate) network: bool,
}

impl<'a> RunSpec<'a> {
    pub(crate) fn new(tree: &'a Path, script: &'a str, limits: RunLimits) -> Self {
        Self {
            tree,
            in_place: false,
            files: &[],
            readable: &[],
            writable: &[],
            environment: &[],
            before: "",
            after: "",
            script,
            limits,
            network: false,
        }
    }
}

/// Everything that was observed of one run.
pub(crate) struct Observed {
    pub(crate) ending: Ending,
    /// Stdout and stderr as one stream. Secrets in it are not masked yet.
    pub(crate) output: String,
    /// The names of the files that the run created in [`MARKS`].
    pub(crate) marks: Vec<String>,
    /// The name and content of each file that the run left in [`RESULTS`].
    pub(crate) results: Vec<(String, String)>,
}

impl Observed {
    pub(crate) fn passed(&self) -> bool {
        self.ending == Ending::Exit(0)
    }

    /// Whether the run created this mark.
    pub(crate) fn has_mark(&self, mark: &str) -> bool {
        self.marks.iter().any(|left| left == mark)
    }

    /// Whether the run exited with an error and printed the symptom.
    pub(crate) fn shows(&self, symptom: &str) -> bool {
        matches!(self.ending, Ending::Exit(code) if code != 0) && self.prints(symptom)
    }

    /// Whether the output contains the symptom. The masked output is searched too, because a drafter knows a secret
    /// only by its mask.
    pub(crate) fn prints(&self, symptom: &str) -> bool {
        let symptom = fold(symptom);
        !symptom.is_empty() && (fold(&self.output).contains(&symptom) || fold(&mask(&self.output)).contains(&symptom))
    }

    /// The form of the run that is stored and shown, with its output masked and shortened.
    pub(crate) fn for_report(&self) -> Run {
        Run {
            ending: self.ending,
            output: clip_middle(mask(&self.output).trim_end(), OUTPUT_BYTES_KEPT),
        }
    }

    /// Says in one line how the run ended and what it printed.
    pub(crate) fn summary(&self) -> String {
        format!("{}: {}", self.ending, clip_middle(&fold(&mask(&self.output)), 500))
    }
}

/// Replaces every occurrence of `from`, which must not be empty.
pub(crate) fn replace_bytes(content: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    let mut rest = content;
    while let Some(at) = rest.windows(from.len().max(1)).position(|window| window == from) {
        replaced.extend([&rest[..at], to].concat());
        rest = &rest[at + from.len()..];
    }
    [&replaced, rest].concat()
}
