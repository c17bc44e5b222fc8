//! The plan of a review that has not been run, with its estimated cost.

use serde::Serialize;

use crate::case::{Compared, FileSummary};
use crate::ids::Lens;

/// What `--dry-run` prints.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plan {
    pub schema: u32,
    pub compared: Compared,
    pub files: Vec<FileSummary>,
    pub chunks: usize,
    pub lenses: Vec<Lens>,
    pub estimate: Estimate,
    pub notes: Vec<String>,
}

/// The cost of two dry passes, and of ruling on one finding. Dollars are None without a price.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Estimate {
    pub reviews: usize,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub usd: Option<f64>,
    pub usd_per_finding: Option<f64>,
}
