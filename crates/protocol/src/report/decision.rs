//! What waits for a person, as `decisions --format json` prints it. Outside scripts rely on these names.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{CaseId, FindingId};
use crate::report::Verdict;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DecisionList {
    pub schema: u32,
    /// The pending decisions, newest first.
    pub decisions: Vec<PendingDecision>,
}

/// The last case of a change, if that case was escalated or left a finding undecided.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Decision)]
pub struct PendingDecision {
    pub case: CaseId,
    pub repository: String,
    pub change: String,
    pub verdict: Verdict,
    pub reason: String,
    /// The first few undecided findings that could gate.
    pub undecided: Vec<UndecidedFinding>,
    pub choices: Vec<Choice>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UndecidedFinding {
    pub id: FindingId,
    pub path: String,
    pub line: u32,
    pub claim: String,
}

/// One thing that a person can do about a pending decision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Choice {
    pub action: String,
    pub description: String,
    /// The command that carries the choice out. Null if prosecute has no command for it.
    pub command: Option<String>,
}
