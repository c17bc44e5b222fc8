//! The rails: the frozen tests and the gate's configuration, and the commands that run the tests.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Run;
use crate::finding::words;

/// All that is known of the rails before anything is run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rails {
    /// One for each touched project that has tests.
    pub suites: Vec<Suite>,
    /// Frozen paths, and the gate's configuration, that the change edits, deletes or renames.
    pub edited: Vec<String>,
    /// Names exactly those edits. None if there are none.
    pub hash: Option<String>,
    /// Only one whose hash matched.
    pub waiver: Option<Waiver>,
    pub weakened: Vec<Weakening>,
    /// A result for this head that CI handed in. No suite is run then.
    pub external: Option<ExternalResult>,
    /// The time for hollow tests and mutants. With none, they are not looked for.
    pub audit_ms: u64,
    /// How many tests each suite ran before a builder set to work. With fewer, it is red.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub floors: Vec<Floor>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Floor {
    pub suite: Suite,
    pub tests: u32,
    /// The most that may be skipped or let fail, or new tests could make up the number.
    #[serde(default)]
    pub excused: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Suite {
    /// The project's directory; empty for the top of the tree.
    pub project: String,
    pub command: String,
    /// We guessed the command, so its failure on base is no fault of the user's.
    pub detected: bool,
    /// The verifiers that can run the project.
    pub pool: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waiver {
    pub hash: String,
    pub by: String,
    pub why: String,
}

words! {
    pub enum ExternalResult {
        Green = "green",
        Red = "red",
    }
}

words! {
    pub enum WeakeningKind {
        Skip = "skip-added",
        Only = "only-added",
        Assertion = "assertion-removed",
        Test = "test-deleted",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Weakening {
    pub kind: WeakeningKind,
    pub path: String,
    /// In base, for what was removed.
    pub line: u32,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RailsRuns {
    pub head: Run,
    /// Tried only when head is red.
    pub base: Option<Run>,
    /// For tests that are not meant to be green: the verifier's word on them, with its reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruling: Option<(RailsStatus, String)>,
}

/// Leads for test-audit. None of it is a finding.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Audit {
    /// New tests that pass with the change's source reverted.
    pub hollow: Vec<HollowTest>,
    pub survivors: Vec<Mutant>,
    pub mutants_tried: usize,
    /// Tests and mutants for which there was no time.
    pub untried: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HollowTest {
    pub path: String,
    pub line: u32,
    pub name: String,
}

/// One line, as it is and as it was made wrong.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Mutant {
    pub path: String,
    pub line: u32,
    pub original: String,
    pub mutated: String,
}

words! {
    /// From the best to the worst.
    pub enum RailsStatus {
        NotConfigured = "not-configured",
        Green = "green",
        /// Tests that come before their implementation fail for their behaviour.
        RedAsMeant = "red-as-meant",
        /// There is a command, and it gave no result.
        Skipped = "skipped",
        RedOnBase = "red-on-base",
        /// Red on head and green on base.
        Red = "red",
        /// Such tests pass already, or fail before they test anything.
        Unfit = "unfit",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RailsReport {
    /// The worst of the suites'.
    pub status: RailsStatus,
    /// The status was handed in, and not seen by us.
    pub external: bool,
    pub suites: Vec<SuiteReport>,
    pub edited: Vec<String>,
    pub hash: Option<String>,
    pub waiver: Option<Waiver>,
    pub weakened: Vec<Weakening>,
    /// None if it was not made.
    pub audit: Option<Audit>,
}

impl RailsReport {
    /// Whether they alone fail the change.
    pub fn is_breached(&self) -> bool {
        self.status >= RailsStatus::Red || (self.hash.is_some() && self.waiver.is_none())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SuiteReport {
    #[serde(flatten)]
    pub suite: Suite,
    pub status: RailsStatus,
    /// Why it was skipped, or the reason for a ruling.
    pub detail: Option<String>,
    /// On head.
    pub run: Option<Run>,
}
