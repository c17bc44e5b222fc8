//! The result of a case, as `--format json` prints it. Outside scripts rely on these names.

mod decision;
mod progress;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::decision::*;
pub use self::progress::*;
use crate::calibration::{Calibration, CalibrationOutput, Stack};
use crate::case::{AskedCaps, Cap, Compared, CriterionReport, FileSummary, HumanDecision, Lineage, Stage};
use crate::finding::known_word;
use crate::finding::{
    Cause, Defence, Evidence, Excerpt, KillReason, ReasonCode, Replacement, Reproduction, Severity, Side, Status, Trial,
};
use crate::ids::{CaseId, FindingId, JobId, Lens};
use crate::job::FailureKind;
use crate::money::Usd;
use crate::money::as_dollars;
use crate::rails::{RailsReport, RailsStatus};
use crate::words::words;

pub const REPORT_SCHEMA: u32 = 1;

words! {
    pub enum Verdict {
        Pass = "pass",
        Blocked = "blocked",
        Fail = "fail",
        Escalated = "escalated",
    }
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Blocked => 1,
            Self::Fail => 2,
            Self::Escalated => 3,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub schema: u32,
    /// None if the input was refused before a case was opened.
    pub case: Option<CaseId>,
    #[serde(default)]
    pub stage: Stage,
    pub verdict: Verdict,
    pub reason: String,
    /// None in a report of the first release.
    #[serde(default, deserialize_with = "known_word")]
    pub reason_code: Option<ReasonCode>,
    /// The cap that escalated the case.
    pub cap: Option<Cap>,
    /// Those that applied last.
    #[serde(default)]
    pub caps: AskedCaps,
    pub model: Option<String>,
    /// The models that stood in while it was down.
    #[serde(default)]
    pub fallbacks: Vec<Fallback>,
    /// Where more models than one were named, the jobs that were given to each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cast: Vec<Fallback>,
    /// None if no review finished.
    #[serde(default)]
    pub stack: Option<Stack>,
    /// None then too, and for a case of a calibration.
    #[serde(default)]
    pub calibration: Option<Calibration>,
    pub compared: Option<Compared>,
    #[serde(default)]
    pub lineage: Lineage,
    /// Set where a person has let this head through. The verdict stays as it is.
    #[serde(default, rename = "override")]
    pub overridden: Option<HumanDecision>,
    pub passes: Vec<PassReport>,
    pub spend: Spend,
    pub elapsed_ms: u64,
    pub rails: RailsReport,
    pub coverage: Coverage,
    pub findings: Vec<FindingReport>,
    #[serde(default)]
    pub criteria: Vec<CriterionReport>,
    /// Each way in which a job has failed for good.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailureKind>,
    /// One for each of the charge's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "errands")]
    pub calibration_jobs: Vec<CalibrationOutput>,
    pub notes: Vec<String>,
}

impl Report {
    pub fn exit_code(&self) -> u8 {
        if self.overridden.is_some() { 0 } else { self.verdict.exit_code() }
    }

    /// Whether a person has let through the head of that case.
    pub fn lets_through(&self, next: &Lineage) -> bool {
        self.overridden.is_some() && next.head.is_some() && self.lineage.head == next.head
    }

    /// Whether going on with the case could change nothing.
    pub fn is_final(&self) -> bool {
        let is_blocking = |finding: &FindingReport| finding.status == Status::Undecided && finding.gates;
        matches!(self.verdict, Verdict::Pass | Verdict::Fail)
            && self.passes.iter().all(|pass| pass.complete)
            && !self.findings.iter().any(is_blocking)
    }

    /// Whether the verdict may stand for another run on the same inputs. It may not if it could owe anything to a
    /// passing fault or a flaky test.
    pub fn is_reusable(&self) -> bool {
        let could_run = self.stack.as_ref().is_some_and(|stack| stack.executable);
        let is_steady = |suite: &crate::rails::SuiteReport| {
            let has_failures =
                suite.tests.as_ref().is_some_and(|it| !it.flaky.is_empty() || !it.red_on_base.is_empty());
            matches!(suite.status, RailsStatus::Green | RailsStatus::RedAsMeant) && !has_failures
        };
        self.is_final()
            && self.failures.is_empty()
            && self.findings.iter().all(|finding| finding.status != Status::Undecided)
            && (!could_run || self.rails.suites.iter().all(is_steady))
    }

    /// The report of a run that could not begin.
    pub fn refusal(reason: String) -> Self {
        Self {
            schema: REPORT_SCHEMA,
            case: None,
            stage: Stage::default(),
            cast: Vec::new(),
            criteria: Vec::new(),
            verdict: Verdict::Blocked,
            reason,
            reason_code: Some(ReasonCode::Refused),
            cap: None,
            caps: AskedCaps::default(),
            model: None,
            fallbacks: Vec::new(),
            stack: None,
            calibration: None,
            calibration_jobs: Vec::new(),
            failures: Vec::new(),
            compared: None,
            lineage: Lineage::default(),
            overridden: None,
            passes: Vec::new(),
            spend: Spend::default(),
            elapsed_ms: 0,
            rails: RailsReport {
                status: RailsStatus::Skipped,
                external: false,
                suites: Vec::new(),
                edited: Vec::new(),
                hash: None,
                waiver: None,
                weakened: Vec::new(),
                audit: None,
            },
            coverage: Coverage::default(),
            findings: Vec::new(),
            notes: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fallback {
    pub model: String,
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PassReport {
    pub number: u32,
    pub dry: bool,
    /// Whether every job and ruling in it finished.
    pub complete: bool,
    /// New verified findings that gate.
    pub verified: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spend {
    #[serde(with = "as_dollars")]
    #[schema(value_type = f64)]
    pub usd: Usd,
    /// Cached tokens included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_input_tokens: u64,
    pub calls: u64,
    /// Calls whose usage the vendor never told. They are counted at the most that they could have cost.
    pub unknown_calls: u64,
    /// The part of `usd` that stands for those calls.
    #[serde(with = "as_dollars")]
    #[schema(value_type = f64)]
    pub unknown_usd: Usd,
    /// False for a model with no price: `usd` is then 0, whatever was billed.
    pub priced: bool,
}

impl std::ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usd: self.usd + other.usd,
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            calls: self.calls.saturating_add(other.calls),
            unknown_calls: self.unknown_calls.saturating_add(other.unknown_calls),
            unknown_usd: self.unknown_usd + other.unknown_usd,
            priced: self.priced || other.priced,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    pub files: Vec<FileSummary>,
    pub lenses: Vec<Lens>,
    pub chunks: usize,
    pub reviews_finished: usize,
    pub reviews_unfinished: Vec<UnfinishedReview>,
    /// By pass, and then by lens.
    #[serde(default)]
    pub grid: Vec<GridCell>,
}

/// One lens in one pass, over all chunks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GridCell {
    pub pass: u32,
    pub lens: Lens,
    pub is_finished: bool,
    pub claims: usize,
    /// Of the pass's new verified findings that gate, those that this lens raised.
    pub verified: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnfinishedReview {
    pub job: JobId,
    pub pass: u32,
    pub lens: Lens,
    pub paths: Vec<String>,
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FindingReport {
    pub id: FindingId,
    pub path: String,
    pub line: u32,
    pub last_line: u32,
    pub side: Side,
    /// 0 for a finding of an earlier push.
    pub pass: u32,
    pub lenses: Vec<Lens>,
    pub severity: Severity,
    pub claim: String,
    pub trigger: String,
    pub quote: String,
    pub excerpt: Option<Excerpt>,
    /// The ids of the acceptance criteria that it says are unmet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub criteria: Vec<String>,
    pub status: Status,
    /// Whether it keeps the change from passing.
    pub gates: bool,
    /// Set only where the evidence held.
    pub evidence: Option<Evidence>,
    pub flaky: bool,
    pub kill_reason: Option<KillReason>,
    /// Why it was killed, left undecided, dismissed, or taken for fixed.
    pub detail: Option<String>,
    /// Set exactly while it is undecided, as is the remedy.
    #[serde(default, deserialize_with = "known_word")]
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// It is undecided and would gate, and policy only warns of such findings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warns: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissal: Option<HumanDecision>,
    /// The last draft.
    pub reproduction: Option<ReproductionReport>,
    /// What proved it on an earlier push, while this case has not ruled on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_before: Option<Box<Reproduction>>,
    pub defences: Vec<Defence>,
    /// Claims in other words that were found to be this defect.
    pub also_raised: Vec<AlsoRaised>,
    /// Findings that stood their own trials, and became this one since the fix of each cures both.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<MergedFinding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MergedFinding {
    pub script: String,
    pub flaky: bool,
    pub pass: u32,
    pub lenses: Vec<Lens>,
}

impl FindingReport {
    /// A claim that was never drafted is not in the docket yet.
    pub fn can_be_dismissed(&self) -> bool {
        self.status == Status::Verified || (self.status == Status::Undecided && self.reproduction.is_some())
    }

    /// Empty unless its script passed with it, and the finding stands.
    pub fn proven_fix(&self) -> &[Replacement] {
        let trial = self.reproduction.as_ref().and_then(|it| it.trial.as_ref()).filter(|_| self.evidence.is_some());
        trial.map_or(&[], |trial| &trial.replacements)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ReproductionReport {
    #[serde(flatten)]
    pub draft: Reproduction,
    pub trial: Option<Trial>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AlsoRaised {
    pub path: String,
    pub line: u32,
    pub claim: String,
    #[serde(default)]
    pub quote: String,
    #[serde(default)]
    pub trigger: String,
    /// The script that proved this claim, if it had a trial of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reproduction: Option<Box<Reproduction>>,
}

/// What `--dry-run` prints.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plan {
    pub schema: u32,
    pub compared: Compared,
    pub files: Vec<FileSummary>,
    pub chunks: usize,
    pub lenses: Vec<Lens>,
    pub estimate: Estimate,
    pub notes: Vec<String>,
}

/// The cost of two dry passes, and of ruling on one finding. Dollars are None without a price.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Estimate {
    pub reviews: usize,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub usd: Option<f64>,
    pub usd_per_finding: Option<f64>,
}
