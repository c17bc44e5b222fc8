//! Tests unusual checkouts: Git LFS and partial clones.
