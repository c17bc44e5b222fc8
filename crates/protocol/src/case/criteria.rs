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

/// The acceptance criteria of a change, or the means to derive them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Criteria {
    /// The criteria that the spec lists.
    pub listed: Vec<Criterion>,
    /// If the spec lists no criteria, a dossier without the diff from which a model derives them.
    pub prose: Option<BlobId>,
    /// The lenses that are given the criteria.
    pub readers: Vec<Lens>,
}

/// A place in head that, according to a lens, meets a criterion. The place was checked to exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Support {
    pub path: String,
    pub line: u32,
    /// The name of the test that begins at this place.
    pub test: Option<String>,
}

words! {
    pub enum Fulfilment {
        Met = "met",
        /// A finding against the criterion stands.
        Unmet = "unmet",
        NoEvidence = "no-evidence",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CriterionReport {
    #[serde(flatten)]
    pub criterion: Criterion,
    /// Whether a model derived the criterion from the spec's prose.
    pub derived: bool,
    pub status: Fulfilment,
    /// Where the criterion is met, or else where it is broken.
    pub evidence: Option<Support>,
    /// The findings that show the criterion to be unmet.
    pub findings: Vec<FindingId>,
}
