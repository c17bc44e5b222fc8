//! The rails: the frozen tests and the gate's configuration, and the commands that run the tests.

mod test_count;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::test_count::*;
use crate::finding::Run;
use crate::words::words;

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
    /// Whether policy blocks a change whose tests gave no result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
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
    /// None where base was not run.
    pub base: Option<Run>,
    /// The verifier's word on the tests, with its reason, which is empty where there is nothing to explain. Without
    /// it, the exit codes of the two runs decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruling: Option<(RailsStatus, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestComparison>,
    /// Of the whole run on head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counts: Option<TestCounts>,
}

/// A suite's tests on head against those on base, by name. A command whose runner we cannot ask counts as one test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TestComparison {
    /// How many tests passed on head. None where the runner did not name its tests.
    pub passed: Option<u32>,
    /// They fail on head, also when run again, and do not fail on base.
    pub red: Vec<String>,
    /// They are frozen and pass on base, and did not run on head.
    pub switched_off: Vec<String>,
    /// They failed in one run and passed in another.
    pub flaky: Vec<String>,
    /// They fail on both sides.
    pub red_on_base: Vec<String>,
    /// They are not frozen, pass on base and did not run on head, and the diff does not remove them.
    pub not_run: Vec<String>,
    /// How many names are left out of these lists, which are bounded.
    pub unlisted: u32,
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
        /// A test that passes on base fails on head, or is frozen and did not run.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestComparison>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counts: Option<TestCounts>,
}
