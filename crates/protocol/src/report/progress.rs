//! A glance at an open case.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::finding::{Severity, Status};
use crate::ids::{FindingId, Lens};
use crate::report::Spend;
use crate::time::Timestamp;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub passes: Vec<PassProgress>,
    pub findings: Vec<FindingProgress>,
    pub spend: Spend,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PassProgress {
    pub number: u32,
    pub lenses: Vec<LensProgress>,
    /// None while reviews or rulings are open.
    pub dry: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LensProgress {
    pub lens: Lens,
    pub chunks: usize,
    pub finished: usize,
    pub failed: usize,
    pub claims: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FindingProgress {
    pub id: FindingId,
    pub path: String,
    pub line: u32,
    pub severity: Severity,
    /// None while it is being ruled on.
    pub status: Option<Status>,
}

/// A case from its opening, or from a resumption, to its verdict.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Session {
    /// From 0.
    pub number: u32,
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    /// When each pass was first and last at work.
    pub passes: BTreeMap<u32, (Timestamp, Timestamp)>,
    pub before: Spend,
    /// The findings that an earlier sitting had ruled on.
    pub settled_before: BTreeSet<FindingId>,
}
