//! The request for a review: all that the rules know of the change and its policy.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::calibration::{CalibrationJob, RecallRequirement};
use crate::case::{Compared, Criteria, FileSummary, Gate, History, Provenance};
use crate::ids::{BlobId, Lens};
use crate::rails::Rails;
use crate::words::words;

/// The change and the policy that it is held to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Charge)]
pub struct ReviewRequest {
    /// The trees, the diff and the documents, which only workers and verifiers open.
    #[serde(rename = "subject")]
    pub stored_change: BlobId,
    pub chunks: Vec<Chunk>,
    pub lenses: Vec<Lens>,
    pub gate: Gate,
    pub rails: Rails,
    pub has_spec: bool,
    pub has_contracts: bool,
    pub compared: Compared,
    pub files: Vec<FileSummary>,
    /// What a reader of the report should know about how the input was taken.
    pub notes: Vec<String>,
    /// One for each touched project. Only a service has pools.
    #[serde(default)]
    pub routes: Vec<Route>,
    /// Changed lines to a chunk, at most.
    #[serde(default)]
    pub chunk_lines: usize,
    #[serde(default)]
    pub provenance: Provenance,
    #[serde(default)]
    pub demand: RecallRequirement,
    /// Whether it serves a calibration, so that nobody is paged about it and no manifest vouches for it.
    #[serde(default)]
    pub is_calibration: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "errands")]
    pub calibration_jobs: Vec<CalibrationJob>,
    #[serde(default)]
    pub history: History,
    #[serde(default)]
    pub stage: Stage,
    #[serde(default)]
    pub criteria: Criteria,
    /// The hash of the team's own charters, if it has any.
    #[serde(default)]
    pub charters: Option<String>,
}

words! {
    /// What is on trial. It chooses lenses and kinds of evidence, and no rule of the loop depends on it.
    #[derive(Default)]
    pub enum Stage {
        /// A spec, design or plan, with no diff.
        Spec = "spec",
        /// Tests whose implementation is not written yet.
        Tests = "tests",
        #[default]
        Change = "change",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Route {
    /// The project's directory; empty for the top of the tree.
    pub project: String,
    /// None for the default pool.
    pub pool: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Chunk {
    pub dossier: BlobId,
    /// The files that it holds lines of. Empty for the view of the whole change.
    pub paths: Vec<String>,
    /// The lenses that path filters keep from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excused: Vec<Lens>,
}

impl ReviewRequest {
    /// The hash of all that a verdict depends on, with what `stack` adds. None where a score can go stale.
    pub fn inputs(&self, stack: &impl Serialize) -> Option<String> {
        if self.demand != RecallRequirement::default() {
            return None;
        }
        // Other commits and other names may lead to the same trees.
        let mut request = Self { compared: Compared { base: None, head: String::new() }, ..self.clone() };
        for side in [&mut request.provenance.base, &mut request.provenance.head].into_iter().flatten() {
            side.commit = None;
        }
        request.history = History { rounds_max: request.history.rounds_max, ..History::default() };
        let all = crate::versioned::encode(&(&request, stack, env!("CARGO_PKG_VERSION")));
        Some(BlobId::of(&all).to_string())
    }

    pub fn readers<'a>(&'a self, chunk: &'a Chunk) -> impl Iterator<Item = &'a Lens> {
        self.lenses.iter().filter(|lens| !chunk.excused.contains(lens))
    }

    /// Without those that path filters keep from every chunk.
    pub fn lenses_at_work(&self) -> impl Iterator<Item = &Lens> {
        self.lenses
            .iter()
            .filter(|lens| self.chunks.is_empty() || self.chunks.iter().any(|chunk| !chunk.excused.contains(lens)))
    }
}
