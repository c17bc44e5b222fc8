//! Where a change stands before anything is known of its earlier cases.

use prosecute_protocol::case::{Lineage, Provenance};
use prosecute_protocol::text::digest;

/// Returns the lineage of a change's first case.
pub(crate) fn first_of_its_line(provenance: &Provenance) -> Lineage {
    let documents = provenance.spec.iter().chain(&provenance.contracts);
    Lineage {
        earlier: None,
        round: 0,
        head: provenance.head.as_ref().map(|head| head.tree.clone()),
        diff: provenance.diff.clone(),
        terms: digest(documents.map(|document| document.sha256.as_str())),
        frozen_tests: None,
    }
}
