//! Reproductions, the runs that try them, and defences.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::finding::known_word;
use crate::finding::{Cause, Evidence, KillReason};
use crate::ids::FindingId;
use crate::words::words;

/// Replaces the one occurrence of `find` in a file. An empty `find` creates the file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Edit {
    pub path: String,
    pub find: String,
    pub replace: String,
}

words! {
    /// Where a script's idea of the right behaviour comes from. The old behaviour alone is no source.
    pub enum Expectation {
        Spec = "spec",
        Contract = "contract",
        Caller = "caller",
        Test = "test",
        Documentation = "documentation",
        Crash = "crash",
    }
}

/// A script that fails while the defect is there, and the edits that show what it depends on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Experiment {
    /// POSIX sh, run from the tree's root. Empty if the drafter could write none.
    pub script: String,
    pub symptom: String,
    /// Beside a mutant, a faithful implementation, for tests that came before any.
    pub fix: Vec<Edit>,
    /// For a claim about tests: a wrong implementation, which the script exposes and the tests do not.
    pub mutant: Vec<Edit>,
    /// The tests that stay green with the mutant. The rails command overrides it.
    pub tests: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TraceStep {
    pub path: String,
    pub line: u32,
    pub quote: String,
    pub note: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reproduction {
    #[serde(flatten)]
    pub experiment: Experiment,
    /// Quotes that were each found. Not empty exactly when the evidence is traced.
    pub trace: Vec<TraceStep>,
    pub expectation: Option<Expectation>,
    /// The drafter's own account: the source of the expectation, or why it wrote no script.
    pub basis: String,
    /// What the drafter says that the sandbox lacks, if that is why it could not try the claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cannot_run: Option<String>,
}

impl Reproduction {
    pub fn evidence(&self) -> Evidence {
        if !self.trace.is_empty() {
            Evidence::Traced
        } else if self.experiment.mutant.is_empty() {
            Evidence::Executed
        } else {
            Evidence::Mutant
        }
    }
}

/// A drafter's answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    /// Other claims at the place that describe the same defect.
    pub covers: Vec<FindingId>,
    pub outcome: DraftOutcome,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DraftOutcome {
    Reproduction(Box<Reproduction>),
    /// The claim restates a finding that is already verified at the place.
    SameAs(FindingId),
    /// A trace that does not hold as written.
    Rejected(Rejection),
}

/// Why a draft does not prove its claim.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rejection {
    pub reason: KillReason,
    pub detail: String,
    /// A run has shown the claim to be false. Without that, the draft proves nothing either way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refutes: bool,
    /// Why the draft proves nothing.
    #[serde(default, deserialize_with = "known_word", skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// A remedy that is more exact than the usual one for the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Rejection {
    pub fn refutation(reason: KillReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), refutes: true, cause: None, remedy: None }
    }

    pub fn inconclusive(cause: Cause, detail: impl Into<String>) -> Self {
        let reason = match cause {
            Cause::ReadsSource => KillReason::ReadsSource,
            Cause::InvalidDraft | Cause::FailsOnBothSides => KillReason::NoValidReproduction,
            _ => KillReason::NotReproduced,
        };
        Self { reason, detail: detail.into(), refutes: false, cause: Some(cause), remedy: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exit(i32),
    TimedOut,
    TooMuchOutput,
    TooMuchMemory,
    TooMuchDisk,
    TooManyProcesses,
}

impl std::fmt::Display for Ending {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exit(code) => write!(formatter, "exit {code}"),
            Self::TimedOut => formatter.write_str("stopped at the time limit"),
            Self::TooMuchOutput => formatter.write_str("stopped at the output limit"),
            Self::TooMuchMemory => formatter.write_str("stopped at the memory limit"),
            Self::TooMuchDisk => formatter.write_str("stopped at the disk limit"),
            Self::TooManyProcesses => formatter.write_str("stopped at the process limit"),
        }
    }
}

/// One run in a fresh sandbox. Its output is stdout and stderr together, with secrets masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub ending: Ending,
    pub output: String,
}

impl Run {
    pub fn passed(&self) -> bool {
        self.ending == Ending::Exit(0)
    }
}

/// The runs on one side of a trial.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Tally)]
pub struct SideRuns {
    pub runs: u32,
    /// On the accused side, the runs that showed the symptom. On the control side, those that passed.
    pub as_required: u32,
    /// The run that best explains the outcome.
    pub sample: Run,
}

words! {
    pub enum Tripwire {
        Fired = "fired",
        /// We do not parse the language, or the script only loads the code, or the code does not build with the mark.
        Skipped = "skipped",
    }
}

/// What the verifier saw. No model takes part.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    /// None if the defect was reproduced.
    pub rejection: Option<Rejection>,
    /// Head, or head with the mutant.
    pub accused: Option<SideRuns>,
    /// Head with the fix; base where there is no fix; plain head for a mutant.
    pub control: Option<SideRuns>,
    pub flaky: bool,
    pub tripwire: Option<Tripwire>,
    /// The code does not work with any comment added, so a decoy could not show whether the script reads the source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub decoy_skipped: bool,
    /// The symptom shows on base too, and the same fix cures it there; or a stored script fails alike on both.
    pub on_base: bool,
    /// The script that showed the defect on an earlier push passes, or the tests now catch its mutant.
    #[serde(default)]
    pub cured: bool,
    /// A stored script stands by an earlier trial: it still shows its symptom, or a builder has broken it. No control was run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// The project's tests with the fix or the mutant applied, where there is a command for them.
    pub tests: Option<Run>,
    /// The fix, in whole lines of head. Empty if it has none, or if a secret lies in or by those lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<Replacement>,
}

/// Each line has its own line end, if it has one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Replacement {
    pub path: String,
    pub is_new_file: bool,
    /// The first that is removed, or the one before which lines are added.
    pub line: u32,
    pub before: Vec<String>,
    pub removed: Vec<String>,
    pub added: Vec<String>,
    pub after: Vec<String>,
}

impl Replacement {
    /// A suggestion must stand on a line. Returns its first, how many it replaces, and what it puts there.
    pub fn with_an_old_line(&self) -> Option<(u32, usize, Vec<String>)> {
        match (self.removed.len(), self.before.last(), self.after.first()) {
            (0, Some(before), _) => {
                Some((self.line.saturating_sub(1), 1, [std::slice::from_ref(before), &self.added].concat()))
            }
            (0, None, after) => Some((self.line, 1, [&self.added, std::slice::from_ref(after?)].concat())),
            (removed, ..) => Some((self.line, removed, self.added.clone())),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Citation {
    pub path: String,
    pub quote: String,
}

/// A case against a finding whose citation was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Objection {
    /// By the spec, a contract or base.
    Intended,
    /// By nothing but the description, or a comment that the change added.
    AuthorSaysIntended,
    Unreachable,
    Unfounded,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Defence {
    /// None if the finding stands, or if the case against it lacks a ground, a reason or a checked citation.
    pub objection: Option<Objection>,
    pub reason: String,
    pub citation: Option<Citation>,
    /// How the change opened a way to an old defect, or was required to remove it.
    pub route: Option<String>,
}
