//! The bodies of the HTTP API under `/v1`. Outside programs rely on these names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::calibration::Score;
use crate::case::{AskedCaps, Origin, ReviewRequest};
use crate::fleet::ServedModel;
use crate::ids::{BlobId, CaseId, Pool};
use crate::money::Usd;
use crate::money::as_dollars;
use crate::report::{Spend, Verdict};
use crate::time::Timestamp;
use crate::words::words;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Submission {
    /// The names under which the case is listed and billed.
    pub repository: String,
    pub change: String,
    /// May be left out where the fleet has one model, or the coordinator a default.
    #[serde(default)]
    pub model: Option<String>,
    /// By lens or role (`review`, `draft`, `defence`, `criteria`), other models of the fleet. Several take turns.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cast: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub caps: AskedCaps,
    /// Whether scripts may be run. If not, all evidence is traced.
    pub executable: bool,
    #[serde(rename = "charge")]
    pub request: ReviewRequest,
    /// Every blob that the charge leads to. Each must have been uploaded.
    pub blobs: Vec<BlobId>,
    /// Whether the older open cases of this change are cancelled.
    #[serde(default)]
    pub supersedes: bool,
    /// Whether the change's last case will do, if it passed or failed on the same inputs and the same stack.
    #[serde(default)]
    pub reuses: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BlobList {
    pub blobs: Vec<BlobId>,
}

words! {
    pub enum CaseState {
        Open = "open",
        Closed = "closed",
        /// Retention has removed all but this summary.
        Freed = "freed",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CaseSummary {
    pub case: CaseId,
    #[serde(flatten)]
    pub origin: Origin,
    pub model: Option<String>,
    pub state: CaseState,
    /// None while it is open.
    pub verdict: Option<Verdict>,
    /// Whether a person has let its head through.
    #[serde(default)]
    pub overridden: bool,
    /// Milliseconds since the Unix epoch.
    #[schema(value_type = u64)]
    pub opened_at: Timestamp,
    /// The id of the event at which the case took this state. Follow it from here.
    pub event: u64,
}

/// The answer to a submission or a resumption.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    #[serde(flatten)]
    pub summary: CaseSummary,
    /// Those that apply, with the service's defaults and the team's limit.
    pub caps: AskedCaps,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CaseList {
    /// Newest first.
    pub cases: Vec<CaseSummary>,
    /// Pass this as `before` for the next page. None on the last.
    pub next: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fleet {
    pub models: Vec<ServedModel>,
    pub pools: Vec<Pool>,
    pub coordinators: usize,
    pub workers: usize,
    pub verifiers: usize,
}

words! {
    pub enum Grouping {
        Repository = "repository",
        Team = "team",
        Change = "change",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SpendTable {
    pub schema: u32,
    pub by: Grouping,
    /// The dearest first.
    pub rows: Vec<SpendRow>,
    pub total: SpendTotals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SpendRow {
    pub team: String,
    pub repository: Option<String>,
    pub change: Option<String>,
    #[serde(flatten)]
    pub tab: SpendTotals,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Tab)]
pub struct SpendTotals {
    pub cases: u64,
    #[serde(with = "as_dollars")]
    #[schema(value_type = f64)]
    pub usd: Usd,
    /// The part of `usd` for calls whose usage was never told, counted at their most.
    #[serde(with = "as_dollars")]
    #[schema(value_type = f64)]
    pub unknown_usd: Usd,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub calls: u64,
}

impl SpendTotals {
    /// What one case spent from one closing to a later one.
    pub fn between(before: Spend, after: Spend) -> Self {
        Self {
            cases: 1,
            usd: after.usd.saturating_sub(before.usd),
            unknown_usd: after.unknown_usd.saturating_sub(before.unknown_usd),
            input_tokens: after.input_tokens.saturating_sub(before.input_tokens),
            output_tokens: after.output_tokens.saturating_sub(before.output_tokens),
            calls: after.calls.saturating_sub(before.calls),
        }
    }
}

impl std::ops::Add for SpendTotals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cases: self.cases.saturating_add(other.cases),
            usd: self.usd + other.usd,
            unknown_usd: self.unknown_usd + other.unknown_usd,
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            calls: self.calls.saturating_add(other.calls),
        }
    }
}

/// The body of every answer that is not a success.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// For programs, such as `not-found` or `no-worker`.
    pub code: String,
    /// The cause and the remedy.
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RepositoryScore {
    pub repository: String,
    pub score: Score,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ScoreList {
    /// The last of each stack, newest first.
    pub scores: Vec<Score>,
}
