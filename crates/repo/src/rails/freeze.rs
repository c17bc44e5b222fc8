//! While a builder works on a change, the tests that the change had at first are frozen, whatever the policy names.

use std::collections::{BTreeMap, BTreeSet};

use prosecute_ecosystem::InlineTests;
use prosecute_ecosystem::names::{configures_runner, is_test_path};
use prosecute_ecosystem::paths::file_name;
use prosecute_ecosystem::test_syntax::declares_tests;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::case::FrozenTests;
use prosecute_protocol::finding::Side;
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::rails::{Floor, Rails};
use prosecute_protocol::text::digest;

use crate::change::tree::Tree;
use crate::diff::FileDiff;
use crate::rails::test_lines::weakenings;
use crate::{StoredChange, rails};

/// Whether a test runner may collect the file although its path is not that of a test. Runners also take names such as
/// `testtax.py` and `tax-test.js`. Ordinary code may have such a name too, so the content decides.
fn is_collected(path: &str, content: &[u8]) -> bool {
    let name = file_name(path).to_lowercase();
    (name.contains("test") || name.contains("spec")) && declares_tests(content)
}

/// Returns the part of a file that is tests, or None if the file is missing or has no tests.
fn tests_in(tree: &Tree, path: &str) -> Result<Option<Vec<u8>>, BlobError> {
    let Some(file) = tree.file(path) else { return Ok(None) };
    let content = tree.read(file)?;
    if is_test_path(path) || configures_runner(path) || is_collected(path, &content) {
        return Ok(Some(content));
    }
    let (_, tests) = InlineTests::of(path, &content).split(&content);
    Ok(Some(tests).filter(|tests| !tests.is_empty()))
}

fn hash_of(tests: &[u8]) -> String {
    BlobId::of(tests).as_str()[..rails::HASH_LENGTH].to_owned()
}

/// Returns the old and the new path of each file that the change touches.
fn touched_paths(change: &StoredChange) -> impl Iterator<Item = &str> {
    change.files().iter().flat_map(|file| [file.base_path(), &file.path])
}

/// Records the tests of the change's head as they are now. Returns None for a bare diff, which has no trees.
pub fn freeze_tests(change: &StoredChange, floors: Vec<Floor>) -> Result<Option<FrozenTests>, BlobError> {
    let (Some(base), Some(head)) = (change.tree(Side::Base), change.tree(Side::Head)) else {
        return Ok(None);
    };
    let mut files = BTreeMap::new();
    for path in touched_paths(change) {
        let tests = tests_in(head, path)?;
        if tests.is_some() || tests_in(base, path)?.is_some() {
            files.insert(path.to_owned(), tests.as_deref().map(hash_of));
        }
    }
    Ok(Some(FrozenTests {
        tree: head.id().clone(),
        files,
        floors,
    }))
}

/// Finds each frozen test that has been edited since it was frozen, and each new test that is skipped. If there are
/// any, they replace the rails diff in `rails`, and any waiver is dropped.
pub fn check_frozen_tests(rails: &mut Rails, frozen: &FrozenTests, change: &StoredChange) -> Result<(), BlobError> {
    let (Some(base), Some(head)) = (change.tree(Side::Base), change.tree(Side::Head)) else {
        return Ok(());
    };
    // Only the files that the change touched when its tests were frozen, or touches now, are compared. The builder
    // cannot have edited any other file.
    let paths: BTreeSet<_> = frozen
        .files
        .keys()
        .map(String::as_str)
        .chain(touched_paths(change))
        .collect();
    let mut edited = Vec::new();
    for path in paths {
        let hash_before = match frozen.files.get(path) {
            Some(hash) => hash.clone(),
            None => tests_in(base, path)?.as_deref().map(hash_of),
        };
        let is_edited = match (hash_before, tests_in(head, path)?) {
            (None, Some(added)) => {
                let added = [FileDiff::whole(path, &String::from_utf8_lossy(&added))];
                // A new file that configures the test runner counts as an edit, since it can turn tests off.
                configures_runner(path) || !weakenings(&added, |_| false).is_empty()
            }
            (hash_before, tests) => hash_before != tests.as_deref().map(hash_of),
        };
        if is_edited {
            edited.push(path.to_owned());
        }
    }
    if !edited.is_empty() {
        // The new hash covers the whole of head, so whoever waives it must also see the edits that policy had named.
        edited.append(&mut rails.edited);
        edited.sort_unstable();
        edited.dedup();
        rails.edited = edited;
        rails.hash = Some(digest([frozen.tree.as_str(), head.id().as_str()])[..rails::HASH_LENGTH].to_owned());
        rails.waiver = None;
    }
    Ok(())
}
