//! The policy on which findings keep a change from passing.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::finding::Severity;
use crate::words::words;

/// Which findings keep the change from passing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Gate {
    /// The lowest severity that gates.
    pub severity: Severity,
    /// Whether a finding gates if its evidence is only a trace of quotes.
    pub traced: bool,
    #[serde(default)]
    pub undecided: UndecidedPolicy,
}

words! {
    /// What follows from a finding that neither a run nor a defence has decided.
    #[derive(Default)]
    pub enum UndecidedPolicy {
        #[default]
        Block = "block",
        Warn = "warn",
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            severity: Severity::Medium,
            traced: true,
            undecided: UndecidedPolicy::Block,
        }
    }
}
