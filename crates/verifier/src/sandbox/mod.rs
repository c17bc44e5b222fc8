//! A fresh sandbox for each run: no network, no environment, no home, and a tree whose changes are thrown away.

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

/// Landlock cannot give a directory a fixed name. So these stand for the tree, and for the directory where a run leaves
/// its marks, in the files, the environment and the start of a run.
pub(crate) const TREE: &str = "/.prosecute-tree";
pub(crate) const MARKS: &str = "/.prosecute-marks";
/// The directory in a run's TMPDIR where test runners leave their results.
pub(crate) const RESULTS: &str = ".prosecute-results";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Bubblewrap,
    Landlock,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub time: Duration,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Setting<'a> {
    pub(crate) tree: &'a Path,
    /// The tree keeps what is written to it. Only for preparing one.
    pub(crate) in_place: bool,
    /// Laid over the tree.
    pub(crate) files: &'a [&'a EditedFile],
    pub(crate) readable: &'a [PathBuf],
    pub(crate) writable: &'a [PathBuf],
    pub(crate) environment: &'a [(String, String)],
    /// Shell text around the script.
    pub(crate) before: &'a str,
    pub(crate) after: &'a str,
    pub(crate) script: &'a str,
    pub(crate) limits: Limits,
    pub(crate) network: bool,
}

impl<'a> Setting<'a> {
    pub(crate) fn new(tree: &'a Path, script: &'a str, limits: Limits) -> Self {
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

/// All that one run did.
pub(crate) struct Observed {
    pub(crate) ending: Ending,
    pub(crate) output: String,
    /// The names that it left in [`MARKS`].
    pub(crate) marks: Vec<String>,
    /// The files that it left in [`RESULTS`], by name.
    pub(crate) results: Vec<(String, String)>,
}

impl Observed {
    pub(crate) fn passed(&self) -> bool {
        self.ending == Ending::Exit(0)
    }

    pub(crate) fn left(&self, mark: &str) -> bool {
        self.marks.iter().any(|left| left == mark)
    }

    /// Whether it failed, and printed the symptom. A drafter knows a secret only by its mask.
    pub(crate) fn shows(&self, symptom: &str) -> bool {
        matches!(self.ending, Ending::Exit(code) if code != 0) && self.prints(symptom)
    }

    pub(crate) fn prints(&self, symptom: &str) -> bool {
        let symptom = fold(symptom);
        !symptom.is_empty() && (fold(&self.output).contains(&symptom) || fold(&mask(&self.output)).contains(&symptom))
    }

    pub(crate) fn kept(&self) -> Run {
        Run { ending: self.ending, output: clip_middle(mask(&self.output).trim_end(), OUTPUT_BYTES_KEPT) }
    }

    /// How it ended, in one line.
    pub(crate) fn gist(&self) -> String {
        format!("{}: {}", self.ending, clip_middle(&fold(&mask(&self.output)), 500))
    }
}

pub(crate) fn replace_bytes(content: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let (mut replaced, mut rest) = (Vec::new(), content);
    while let Some(at) = rest.windows(from.len().max(1)).position(|window| window == from) {
        replaced.extend([&rest[..at], to].concat());
        rest = &rest[at + from.len()..];
    }
    [&replaced, rest].concat()
}
