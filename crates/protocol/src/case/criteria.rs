//! Acceptance criteria, and what is known of each.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{BlobId, FindingId, Lens};
use crate::words::words;

words! {
    pub enum Level {
        Must = "must",
        Should = "should",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Criterion {
    pub id: String,
    pub level: Level,
    pub text: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Criteria {
    /// As the spec lists them.
    pub listed: Vec<Criterion>,
    /// Where it lists none: a dossier without the diff, from which they are derived.
    pub prose: Option<BlobId>,
    /// The lenses that are told them.
    pub readers: Vec<Lens>,
}

/// A place in head that was checked, and that a lens says meets a criterion.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Support {
    pub path: String,
    pub line: u32,
    /// The test that begins there.
    pub test: Option<String>,
}

words! {
    pub enum Fulfilment {
        Met = "met",
        /// A finding against it stands.
        Unmet = "unmet",
        NoEvidence = "no-evidence",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CriterionReport {
    #[serde(flatten)]
    pub criterion: Criterion,
    /// A model took it from the spec's prose.
    pub derived: bool,
    pub status: Fulfilment,
    /// Where it is met, or else where it is broken.
    pub evidence: Option<Support>,
    /// Those that show it unmet.
    pub findings: Vec<FindingId>,
}
