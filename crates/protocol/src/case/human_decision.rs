//! A person's decision to dismiss a finding or to override a verdict.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::case::Event;
use crate::ids::FindingId;

/// A person's word, for the record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Sanction)]
pub struct HumanDecision {
    pub by: String,
    pub why: String,
    /// RFC 3339.
    pub at: String,
}

pub const DECISION_BYTES_MAX: usize = 1000;

/// The body of a dismissal or an override.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Word)]
pub struct DecisionRequest {
    /// As the holder of the team's token says.
    pub by: String,
    pub why: String,
}

impl DecisionRequest {
    pub fn is_fit(text: &str) -> bool {
        !text.trim().is_empty() && text.len() <= DECISION_BYTES_MAX
    }

    /// It dismisses the finding; or with none, overrides the verdict.
    pub fn event(self, finding: Option<FindingId>, at: String) -> Event {
        let decision = HumanDecision { by: self.by, why: self.why, at };
        match finding {
            Some(finding) => Event::Dismissed { finding, decision },
            None => Event::Overridden(decision),
        }
    }
}

impl std::fmt::Display for HumanDecision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "by {}: {}", self.by, self.why)
    }
}
