//! Work for a worker or a verifier, and what comes back.

use serde::{Deserialize, Serialize};

use crate::calibration::{CalibrationOutput, PlantCheck, PlantTask};
use crate::case::{Criterion, Support};
use crate::finding::{Claim, Defence, Draft, Edit, Experiment, Reproduction, Side, Trial};
use crate::ids::{BlobId, CaseId, FindingId, JobId, Lens, Pool};
use crate::rails::{Audit, RailsRuns, Suite};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job<T> {
    pub case: CaseId,
    pub id: JobId,
    /// Counts from 1, and tells a failure of this try from a late report of an earlier one.
    pub attempt: u32,
    /// How the attempt before this one failed, so that this one can do better.
    pub after: Option<FailureKind>,
    #[serde(rename = "subject")]
    pub stored_change: BlobId,
    /// Equal for the cases of one team's repository, which alone may share set-ups and builds.
    pub owner: String,
    /// The verifiers that run this job's scripts.
    pub pool: Pool,
    #[serde(default)]
    pub place: TracePosition,
    pub task: T,
}

/// Where a job stands in its case's trace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TracePosition {
    #[serde(rename = "sitting")]
    pub session: u32,
    /// 0 outside the passes.
    pub pass: u32,
    pub lens: Option<Lens>,
}

/// One fresh model conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub dossier: BlobId,
    pub role: Role,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Review(ReviewBrief),
    Draft(Box<DraftBrief>),
    Defence(Box<DefenceBrief>),
    Plant(Box<PlantTask>),
    /// Derives acceptance criteria from a spec's prose, and may look nothing up.
    Criteria,
}

impl Role {
    /// Whether it has the `run` tool, and so needs a verifier.
    pub fn may_run(&self) -> bool {
        match self {
            Self::Review(brief) => brief.lens.drives_product(),
            Self::Draft(brief) => brief.means != AllowedEvidence::Trace,
            Self::Plant(_) => true,
            Self::Defence(_) | Self::Criteria => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReviewBrief {
    pub pass: u32,
    pub lens: Lens,
    /// `path:line`, and no reasoning. Given only after this lens raised many.
    pub places_raised: Vec<String>,
    /// For test-audit: weakened and hollow tests, and surviving mutants.
    pub leads: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<Criterion>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DraftBrief {
    pub lens: Lens,
    pub claim: Claim,
    /// Other claims at the same place.
    pub neighbours: Vec<Claim>,
    /// Findings already verified at the same place.
    pub verified: Vec<(FindingId, Claim)>,
    pub means: AllowedEvidence,
    /// The draft before this one, and why it failed.
    pub previous: Option<(Reproduction, Trial)>,
}

/// The kinds of evidence that a drafter may offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AllowedEvidence {
    ScriptOrTrace,
    /// A script has failed its trial, and a trace is no way out of that.
    Script,
    Trace,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DefenceBrief {
    pub claim: Claim,
    pub reproduction: Reproduction,
    /// None for traced evidence.
    pub trial: Option<Trial>,
    /// No run has decided the claim, so the defence is asked to refute it by reading the code.
    #[serde(default, rename = "is_reading")]
    pub is_unproven: bool,
}

/// Sandboxed runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Trial(Box<TrialBrief>),
    /// Finds the first of `others` whose fix cures this script, and whose script this fix cures.
    Compare {
        experiment: Box<Experiment>,
        others: Vec<(FindingId, Experiment)>,
        /// Only a verifier of the first release reads this. It asks for one of the two cures, and for these findings
        /// that must be the cure of this script by their fix.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TrialBrief {
    pub path: String,
    pub line: u32,
    pub side: Side,
    pub experiment: Experiment,
    /// No redraft follows.
    pub last_draft: bool,
    /// The script showed the defect on an earlier push.
    #[serde(default)]
    pub is_rerun: bool,
    /// On that push, the script showed the defect in some runs only.
    #[serde(default)]
    pub was_flaky: bool,
    /// The case tells a refutation from a draft that proves nothing. A case under the first rules kills its finding
    /// for either, so it is given a failure in place of the second.
    #[serde(default)]
    pub takes_inconclusive: bool,
}

/// A drafter's `run` tool, which a verifier serves.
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
    Ran(crate::finding::Run),
    /// None where no tripwire can be put into the changed code.
    Reached(Option<bool>),
    /// The edits do not apply, and why.
    BadEdits(String),
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    Review(Vec<Claim>),
    /// A review that also shows criteria, by their ids, to be met.
    Assessment {
        claims: Vec<Claim>,
        met: Vec<(String, Support)>,
    },
    Criteria(Vec<Criterion>),
    Draft(Draft),
    Defence(Defence),
    Trial(Box<Trial>),
    Compare(Option<FindingId>),
    Rails(Box<RailsRuns>),
    Audit(Audit),
    #[serde(rename = "errand")]
    CalibrationJob(CalibrationOutput),
}

/// Why a job has no output. It is our failure, and says nothing about the change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The cause and the remedy.
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}

impl FailureKind {
    /// Whether the next call of the same worker would fare no better.
    pub fn dooms_every_call(self) -> bool {
        matches!(self, Self::OutOfCredit | Self::BadKey | Self::NotFound)
    }
}

crate::words::words! {
    pub enum FailureKind {
        Throttled = "throttled",
        OutOfCredit = "out-of-credit",
        BadKey = "bad-key",
        /// The vendor has no such model or route.
        NotFound = "not-found",
        TooLong = "too-long",
        Refused = "refused",
        CutOff = "cut-off",
        /// The vendor called the request invalid.
        Rejected = "rejected",
        Unavailable = "unavailable",
        /// The model never gave an answer that could be read.
        NoAnswer = "no-answer",
        /// A lens that must drive the product found nothing, and had not driven it.
        Undriven = "undriven",
        /// The case withheld a reservation: it is at a cap, or has stopped calling.
        Withheld = "withheld",
        Sandbox = "sandbox",
        /// The sandbox works, but lacks a toolchain or a dependency.
        Environment = "environment",
        Storage = "storage",
        NotRecorded = "not-recorded",
        /// A dead letter: one process after another died with the job in its hands.
        Lost = "lost",
        Internal = "internal",
    }
}
