//! What `calibrate --format json` prints. Outside scripts rely on these names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calibration::{Flaw, Plant, PlantSource, Recall, Stack};
use crate::case::Compared;
use crate::finding::{Evidence, Severity};
use crate::ids::{CaseId, FindingId, Lens};
use crate::report::{Spend, Verdict};
use crate::words::words;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub schema: u32,
    /// With the exit codes of a case: `fail` is a recall below the least that was asked for.
    pub verdict: Verdict,
    pub reason: String,
    pub compared: Compared,
    /// The commits of the diff, where it is between commits.
    pub base: Option<String>,
    pub head: Option<String>,
    pub seed: u64,
    /// None if nothing was scored.
    pub stack: Option<Stack>,
    /// Whether it is kept as the score of its stack.
    pub is_score: bool,
    #[serde(flatten)]
    pub overall: Recall,
    pub categories: BTreeMap<String, Recall>,
    pub sources: BTreeMap<PlantSource, Recall>,
    /// What each would have caught alone.
    pub lenses: BTreeMap<Lens, Recall>,
    /// By the end of the first pass, of the second, and so on.
    pub passes: Vec<Recall>,
    /// Valid plants that turn the project's tests red.
    pub caught_by_tests: usize,
    /// On the plants that those tests miss.
    pub beyond_tests: Recall,
    /// How many plants had each outcome.
    pub outcomes: BTreeMap<Outcome, usize>,
    pub plants: Vec<ScoredPlant>,
    /// Those that do not count.
    pub apart: Vec<FlawedPlant>,
    /// None if no plant was prosecuted.
    pub unplanted: Option<Unplanted>,
    /// Of all, the making of plants included.
    pub spend: Spend,
    /// Of the planted cases that were scored.
    pub usd_per_catch: Option<f64>,
    pub comparison: Option<Comparison>,
    pub notes: Vec<String>,
}

words! {
    pub enum Outcome {
        /// A verified finding's script fails with it, and passes with it alone undone.
        Caught = "caught",
        /// A finding that rests on quotes lies at its place. That is no catch.
        Traced = "traced",
        /// A claim at its place was killed, or was verified as something else.
        Killed = "killed",
        NeverRaised = "never-raised",
        /// Our own failure or a cap left it open. It is no part of any total.
        Spoiled = "spoiled",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScoredPlant {
    pub id: String,
    #[serde(flatten)]
    pub plant: Plant,
    /// None where the project has no green tests.
    pub caught_by_tests: Option<bool>,
    pub outcome: Outcome,
    pub detail: Option<String>,
    pub case: Option<CaseId>,
    pub finding: Option<FindingId>,
    /// Of a catch: the first pass that raised it, and all lenses that did.
    pub pass: Option<u32>,
    pub lenses: Vec<Lens>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FlawedPlant {
    #[serde(flatten)]
    pub plant: Plant,
    pub flaw: Flaw,
    pub detail: String,
}

/// The same diff with no plant in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unplanted {
    pub case: Option<CaseId>,
    /// Why it did not finish.
    pub spoiled: Option<String>,
    /// Each is a false positive, or a real bug.
    pub verified: Vec<Suspect>,
    pub killed: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub id: FindingId,
    pub path: String,
    pub line: u32,
    pub severity: Severity,
    pub evidence: Option<Evidence>,
    pub claim: String,
}

/// With another measurement, on the plants that both scored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub other_stack: Option<Stack>,
    pub this: Recall,
    pub other: Recall,
    pub only_this: u32,
    pub only_other: u32,
    /// McNemar's exact test, two-sided.
    pub p: f64,
    pub beyond_noise: bool,
}
