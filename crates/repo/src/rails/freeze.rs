//! While a builder works on a change, the tests that the change had at first are frozen, whatever the policy names.

use prosecute_ecosystem::InlineTests;
use prosecute_ecosystem::names::{configures_runner, is_test_path};
use prosecute_ecosystem::paths::file_name;
use prosecute_ecosystem::test_syntax::declares_tests;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::finding::Side;
use prosecute_protocol::rails::Rails;
use prosecute_protocol::text::digest;

use crate::change::tree::Tree;
use crate::diff::FileDiff;
use crate::rails::test_lines::weakenings;
use crate::{StoredChange, rails};

/// Whether a runner may collect the file although its path is not a test's. Runners also take names such as `testtax.py`
/// and `tax-test.js`. Code may have such a name too, so the content decides.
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

/// Whether the tests in a file differ between two trees. New tests count only if they can turn tests off.
fn has_edited_tests(old: &Tree, new: &Tree, path: &str) -> Result<bool, BlobError> {
    Ok(match (tests_in(old, path)?, tests_in(new, path)?) {
        (None, Some(added)) => {
            let added = [FileDiff::whole(path, &String::from_utf8_lossy(&added))];
            configures_runner(path) || !weakenings(&added, |_| false).is_empty()
        }
        (before, after) => before != after,
    })
}

/// Makes the rails diff list the files whose tests differ between the change as it was at `first` and as it is `now`.
/// If there are such files, any waiver is dropped.
pub fn freeze(rails: &mut Rails, first: &StoredChange, now: &StoredChange) -> Result<(), BlobError> {
    let Some((old, new)) = first.tree(Side::Head).zip(now.tree(Side::Head)) else { return Ok(()) };
    // A file that neither change touches is none of the builder's work.
    let diffs = first.files().iter().chain(now.files());
    let mut paths: Vec<_> = diffs.flat_map(|diff| [diff.base_path(), &diff.path]).collect();
    paths.sort_unstable();
    paths.dedup();
    let mut edited = Vec::new();
    for path in paths {
        if has_edited_tests(old, new, path)? {
            edited.push(path.to_owned());
        }
    }
    if !edited.is_empty() {
        rails.edited = edited;
        rails.hash = Some(digest([old.id().as_str(), new.id().as_str()])[..rails::HASH_LENGTH].to_owned());
        rails.waiver = None;
    }
    Ok(())
}
