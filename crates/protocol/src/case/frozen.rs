//! The tests that a builder may not edit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::BlobId;
use crate::rails::Floor;

/// The tests of a change as they were before a builder first worked on it. They bind the change until it passes, so
/// that running the review again forgives nothing.
///
/// This record is enough to check a later head, even on a machine that has never seen the tree that the builder started
/// from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FrozenTests {
    /// The tree that the builder started from.
    pub tree: BlobId,
    /// The hash of the tests in each file that the change had touched by then. The hash is null where the change had
    /// removed all tests of the file. Any other file has the tests of base.
    pub files: BTreeMap<String, Option<String>>,
    /// How many tests each suite ran.
    pub floors: Vec<Floor>,
}
