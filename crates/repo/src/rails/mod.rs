//! Works out the rails diff, which is what a change does to the files that judge it.

pub(crate) mod freeze;
pub(crate) mod test_lines;

use std::collections::HashMap;

use prosecute_protocol::text::digest;

use crate::diff::FileDiff;
use crate::git::TreeEntry;
use crate::policy::{POLICY_FILE, Policy};

pub(crate) const HASH_LENGTH: usize = 32;

pub(crate) fn is_frozen(policy: &Policy, path: &str) -> bool {
    path == POLICY_FILE || policy.freezes(path)
}

/// Returns the frozen files of base that the change edits, deletes or renames, and a hash of exactly those edits. A
/// change may add new files under a frozen path.
pub(crate) fn rails_diff(
    files: &[FileDiff],
    base: &[TreeEntry],
    head: &[TreeEntry],
    policy: &Policy,
) -> (Vec<String>, Option<String>) {
    fn contents_by_path(listing: &[TreeEntry]) -> HashMap<&str, String> {
        listing
            .iter()
            .map(|listed| (listed.path.as_str(), format!("{} {}", listed.mode, listed.object)))
            .collect()
    }
    let mut frozen: Vec<_> = files
        .iter()
        .filter(|file| is_frozen(policy, file.base_path()))
        .collect();
    if frozen.is_empty() {
        return (Vec::new(), None);
    }
    let base = contents_by_path(base);
    let head = contents_by_path(head);
    frozen.retain(|file| base.contains_key(file.base_path()));
    frozen.sort_by_key(|file| file.base_path());
    frozen.dedup_by_key(|file| file.base_path());
    let parts = frozen.iter().flat_map(|file| {
        let after = head.get(file.path.as_str()).map_or("", String::as_str);
        [file.base_path(), &base[file.base_path()], &file.path, after]
    });
    let hash = (!frozen.is_empty()).then(|| digest(parts)[..HASH_LENGTH].to_owned());
    (frozen.iter().map(|file| file.base_path().to_owned()).collect(), hash)
}
