//! Builds the lineage that a case starts with, before any earlier case of the same change has been looked up.

use prosecute_protocol::case::{Lineage, Provenance};
use prosecute_protocol::text::digest;

/// Returns the lineage of a change's first case.
pub(crate) fn first_lineage(provenance: &Provenance) -> Lineage {
    let documents = provenance.spec.iter().chain(&provenance.contracts);
    Lineage {
        earlier: None,
        round: 0,
        head: provenance.head.as_ref().map(|head| head.tree.clone()),
        diff: provenance.diff.clone(),
        documents_hash: digest(documents.map(|document| document.sha256.as_str())),
        frozen_tests: None,
        spent_before: None,
    }
}
