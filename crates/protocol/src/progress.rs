//! A glance at an open case.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{FindingId, Lens, Severity, Spend, Status};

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
