//! The defence's answer to a finding.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Citation {
    pub path: String,
    pub quote: String,
}

/// A case against a finding whose citation was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Objection {
    /// By the spec, a contract or base.
    Intended,
    /// By nothing but the description, or a comment that the change added.
    AuthorSaysIntended,
    Unreachable,
    Unfounded,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Defence {
    /// None if the finding stands, or if the case against it lacks a ground, a reason or a checked citation.
    pub objection: Option<Objection>,
    pub reason: String,
    pub citation: Option<Citation>,
    /// How the change opened a way to an old defect, or was required to remove it.
    pub route: Option<String>,
}
