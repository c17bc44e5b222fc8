//! A verifier's jobs, and the single runs that a verifier makes for a conversation.

use serde::{Deserialize, Serialize};

use crate::calibration::PlantCheck;
use crate::finding::{Edit, Experiment, Run, Side};
use crate::ids::{BlobId, FindingId};
use crate::job::Failure;
use crate::rails::Suite;

/// A job that a verifier does by running code in the sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Trial(Box<TrialBrief>),
    /// Finds the first of `others` whose fix cures this script, and whose script this fix cures.
    Compare {
        experiment: Box<Experiment>,
        others: Vec<(FindingId, Experiment)>,
        /// The dismissed findings among `others`. Only a verifier of the first release uses this list. That verifier is
        /// content with one of the two cures, and for a dismissed finding the cure must be that of this script by that
        /// finding's fix.
        #[serde(default)]
        dismissed: Vec<FindingId>,
    },
    Rails(Suite),
    Plant(Box<PlantCheck>),
    /// Looks for hollow tests and surviving mutants, with suites that are green.
    Audit {
        suites: Vec<Suite>,
        time_ms: u64,
    },
}

/// A draft to try, with the place that its claim accuses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TrialBrief {
    pub path: String,
    pub line: u32,
    pub side: Side,
    pub experiment: Experiment,
    /// Whether no other draft follows if this draft fails.
    pub last_draft: bool,
    /// Whether the script showed the defect on an earlier push.
    #[serde(default)]
    pub is_rerun: bool,
    /// Whether the script showed the defect in only some runs on that earlier push.
    #[serde(default)]
    pub was_flaky: bool,
    /// Whether the case tells a refutation from a draft that proves nothing. A case of the first release would kill the
    /// finding for either, so for that case an inconclusive last draft fails the job.
    #[serde(default)]
    pub takes_inconclusive: bool,
}

/// One call of a conversation's `run` tool, which a verifier serves.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunRequest {
    #[serde(rename = "subject")]
    pub stored_change: BlobId,
    pub side: Side,
    pub edits: Vec<Edit>,
    pub script: String,
    /// Asks only whether the script runs the changed code of head.
    #[serde(default)]
    pub is_traced: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunReply {
    Ran(Run),
    /// Whether the script ran the changed code. None if no tripwire can be put into that code.
    Reached(Option<bool>),
    /// Why the edits do not apply.
    BadEdits(String),
    Failed(Failure),
}
