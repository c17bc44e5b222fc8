//! What a case is opened with: all that the rules know of the change.

mod cast;
mod criteria;
mod event;
mod frozen;
mod history;
mod provenance;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::cast::*;
pub use self::criteria::*;
pub use self::event::*;
pub use self::frozen::*;
pub use self::history::*;
pub use self::provenance::*;
use crate::calibration::{CalibrationJob, RecallRequirement, Score};
use crate::finding::Severity;
use crate::ids::{BlobId, CaseId, Lens, Team};
use crate::money::{Dollars, Usd};
use crate::rails::Rails;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub case: CaseId,
    /// `PROVIDER/NAME`. None for a case of the rails alone, which has no chunks.
    pub model: Option<String>,
    /// Whether the model has a price, so that its dollars can be counted.
    pub priced: bool,
    #[serde(default, skip_serializing_if = "Cast::is_empty")]
    pub cast: Cast,
    pub caps: Caps,
    /// Whether scripts may be run. If not, all evidence is traced.
    pub executable: bool,
    #[serde(rename = "charge")]
    pub request: ReviewRequest,
    /// None for a case of `prosecute run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Those of its repository, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<Score>,
    /// The version of the rules that the case was opened under. A journal only makes sense under its own rules.
    #[serde(default = "first_rules")]
    pub rules: u32,
}

/// The version of the rules for a case that is opened now.
pub const RULES: u32 = 2;

fn first_rules() -> u32 {
    1
}

/// Whose case it is, in a service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    pub team: Team,
    pub repository: String,
    pub change: String,
}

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

crate::words::words! {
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

impl Opening {
    /// Whether every step towards `pass` needs evidence. The first rules killed any claim whose drafts had failed.
    pub fn needs_evidence_to_pass(&self) -> bool {
        self.rules > first_rules()
    }

    /// Whether any of its models has a price.
    pub fn counts_dollars(&self) -> bool {
        self.priced || self.cast.models().iter().any(|model| model.priced)
    }

    /// What a reader should know of a model whose dollars cannot be counted.
    pub fn note_on_unpriced(model: &str) -> String {
        format!("{model} has no price, so only the caps on tokens, passes and time apply to it")
    }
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
        // Other commits and other names may lead to the same trees.
        let mut request = Self { compared: Compared { base: None, head: String::new() }, ..self.clone() };
        request.provenance.base.iter_mut().chain(&mut request.provenance.head).for_each(|side| side.commit = None);
        request.history = History { rounds_max: request.history.rounds_max, ..History::default() };
        let all = crate::versioned::encode(&(&request, stack, env!("CARGO_PKG_VERSION")));
        (request.demand == RecallRequirement::default()).then(|| BlobId::of(&all).to_string())
    }

    pub fn readers<'a>(&'a self, chunk: &'a Chunk) -> impl Iterator<Item = &'a Lens> {
        self.lenses.iter().filter(|lens| !chunk.excused.contains(lens))
    }

    /// Without those that path filters keep from every chunk.
    pub fn lenses_at_work(&self) -> impl Iterator<Item = &Lens> {
        self.lenses
            .iter()
            .filter(|lens| self.chunks.is_empty() || self.chunks.iter().any(|it| !it.excused.contains(lens)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    pub passes: u32,
    /// None only for a model with no price.
    pub usd: Option<Usd>,
    pub tokens: u64,
    pub time_ms: u64,
}

impl Caps {
    pub fn usual(priced: bool) -> Self {
        Self { passes: 8, usd: priced.then_some(Usd::dollars(20)), tokens: 30_000_000, time_ms: 60 * 60 * 1000 }
    }

    pub fn with(self, asked: AskedCaps) -> Self {
        Self {
            passes: asked.passes.unwrap_or(self.passes),
            usd: asked.usd.map(|dollars| dollars.0).or(self.usd),
            tokens: asked.tokens.unwrap_or(self.tokens),
            time_ms: asked.time_ms.unwrap_or(self.time_ms),
        }
    }
}

/// A cap that is left out stays as it is, or takes its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AskedCaps {
    pub passes: Option<u32>,
    #[schema(value_type = Option<f64>)]
    pub usd: Option<Dollars>,
    pub tokens: Option<u64>,
    pub time_ms: Option<u64>,
}

impl AskedCaps {
    pub fn or(self, other: Self) -> Self {
        Self {
            passes: self.passes.or(other.passes),
            usd: self.usd.or(other.usd),
            tokens: self.tokens.or(other.tokens),
            time_ms: self.time_ms.or(other.time_ms),
        }
    }
}

impl From<Caps> for AskedCaps {
    fn from(Caps { passes, usd, tokens, time_ms }: Caps) -> Self {
        Self { passes: Some(passes), usd: usd.map(Dollars), tokens: Some(tokens), time_ms: Some(time_ms) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cap {
    Passes,
    Usd,
    Tokens,
    Time,
    /// The team's, for the day or the month.
    Budget,
    /// Of fixes to the change.
    Rounds,
}

/// Which findings keep the change from passing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Gate {
    pub severity: Severity,
    pub traced: bool,
    #[serde(default)]
    pub undecided: UndecidedPolicy,
}

crate::words::words! {
    /// What follows from a finding that neither a run nor a reading has decided.
    #[derive(Default)]
    pub enum UndecidedPolicy {
        #[default]
        Block = "block",
        Warn = "warn",
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self { severity: Severity::Medium, traced: true, undecided: UndecidedPolicy::Block }
    }
}

/// The two sides, as a person would name them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Compared {
    /// None for a bare diff.
    pub base: Option<String>,
    pub head: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileSummary {
    pub path: String,
    pub old_path: Option<String>,
    pub status: FileStatus,
    /// None for a binary file.
    pub added: Option<usize>,
    pub removed: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<LeftOut>,
}

crate::words::words! {
    pub enum FileStatus {
        Added = "added",
        Modified = "modified",
        Deleted = "deleted",
        Renamed = "renamed",
        Copied = "copied",
        Mode = "mode",
        Binary = "binary",
        Symlink = "symlink",
        Submodule = "submodule",
    }
}

crate::words::words! {
    /// Why no lens reads a file.
    pub enum LeftOut {
        LockFile = "lock-file",
        Vendored = "vendored",
        Generated = "generated",
        Binary = "binary",
        Policy = "policy",
    }
}
