//! What this machine keeps of a case, whichever host runs it.

use std::sync::Arc;

use prosecute_protocol::blob::BlobStore;
use prosecute_protocol::case::FrozenTests;
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::report::{Report, Spend};

use crate::error::HostError;
use crate::host::NewCase;
use crate::label::CaseLabel;

/// The state directory. With these records, `show`, `replay` and `resume` work alike after `run` and after `submit`.
pub trait CaseRecords {
    /// Returns the store for the trees and dossiers of new cases.
    fn blobs(&self) -> Result<Arc<dyn BlobStore>, HostError>;

    /// Records that the service at `server` has the case.
    fn record_submission(&self, case: &CaseId, server: &str, submitted: &NewCase) -> Result<(), HostError>;

    /// Keeps a copy of the case's report, or with None forgets it. Does nothing for a case that has no record here.
    fn keep_report(&self, case: &CaseId, report: Option<&Report>) -> Result<(), HostError>;

    /// Returns what a builder's earlier rounds had spent before this case. That counts against the caps of this case.
    fn spent_before(&self, case: &CaseId) -> Spend;

    /// Records that a builder is about to work on the head of this case.
    fn freeze_tests(&self, case: &CaseId, tests: &FrozenTests) -> Result<(), HostError>;

    /// Returns the tests that were frozen when the case was opened, or for a builder that came after it.
    fn frozen_tests(&self, case: &CaseId) -> Result<Option<FrozenTests>, HostError>;

    /// Returns the report of this machine's last review of the change, if that review ran on a host other than
    /// `server`.
    fn last_review_elsewhere(&self, label: &CaseLabel, server: Option<&str>) -> Result<Option<Report>, HostError>;
}
