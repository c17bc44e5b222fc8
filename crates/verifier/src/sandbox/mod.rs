//! A fresh sandbox for each run: no network, no environment, no home, and a tree whose changes are thrown away.

mod bubblewrap;
mod process;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Duration;

use prosecute_protocol::limits::OUTPUT_BYTES_KEPT;
use prosecute_protocol::text::{clip, clip_middle, fold};
use prosecute_protocol::{Ending, Run};
use prosecute_repo::mask::mask;

use self::bubblewrap::Bubblewrap;
use crate::VerifierError;
use crate::edits::EditedFile;
use crate::scratch::{Scratch, write_entry};

/// Where a tripwire leaves its mark, as a script sees it.
pub(crate) const MARK_PATH: &str = "/run/prosecute/out/mark";
const PROBE_TIME_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Sandbox(Bubblewrap);

pub(crate) struct Setting<'a> {
    pub(crate) tree: &'a Path,
    /// Laid over the tree.
    pub(crate) files: &'a [EditedFile],
    pub(crate) script: &'a str,
    pub(crate) time: Duration,
}

/// All that one run did.
pub(crate) struct Observed {
    pub(crate) ending: Ending,
    pub(crate) output: String,
    pub(crate) left_mark: bool,
}

impl Observed {
    pub(crate) fn passed(&self) -> bool {
        self.ending == Ending::Exit(0)
    }

    /// Whether it failed, and printed the symptom. A drafter knows a secret only by its mask.
    pub(crate) fn shows(&self, symptom: &str) -> bool {
        let symptom = fold(symptom);
        matches!(self.ending, Ending::Exit(code) if code != 0)
            && !symptom.is_empty()
            && (fold(&self.output).contains(&symptom) || fold(&mask(&self.output)).contains(&symptom))
    }

    pub(crate) fn kept(&self) -> Run {
        Run { ending: self.ending, output: clip_middle(mask(&self.output).trim_end(), OUTPUT_BYTES_KEPT) }
    }
}

impl Sandbox {
    pub(crate) fn find(search_path: Option<&OsStr>, scratch: &Scratch) -> Result<Self, VerifierError> {
        let mut sandbox = Self(Bubblewrap::find(search_path)?);
        let empty = scratch.temporary()?;
        let probe = Setting { tree: empty.path(), files: &[], script: "true", time: PROBE_TIME_MAX };
        if sandbox.run(scratch, &probe).is_err() {
            sandbox.0.do_without_overlays();
            sandbox.run(scratch, &probe)?;
        }
        Ok(sandbox)
    }

    pub(crate) fn run(&self, scratch: &Scratch, setting: &Setting) -> Result<Observed, VerifierError> {
        let run = scratch.temporary()?;
        let (layer, out, script) = (run.path().join("layer"), run.path().join("out"), run.path().join("script"));
        fs::create_dir(&layer)?;
        fs::create_dir(&out)?;
        fs::write(&script, format!("{}\n", setting.script))?;
        for file in setting.files {
            write_entry(&layer, &file.path, file.kind, &file.content)?;
        }
        let command = self.0.command(setting.tree, &layer, &script, &out);
        let (ending, output) =
            process::supervise(command, setting.time).map_err(|cause| VerifierError::Sandbox(cause.to_string()))?;
        let output = String::from_utf8_lossy(&output).into_owned();
        let has = |name| out.join(name).symlink_metadata().is_ok();
        // Bubblewrap's own failures have exit codes like a script's, so the script's start is what tells them apart.
        if !has(bubblewrap::STARTED) {
            return Err(VerifierError::Sandbox(format!("{ending}: {}", clip(&fold(&output), 300))));
        }
        Ok(Observed { ending, output, left_mark: has("mark") })
    }
}
