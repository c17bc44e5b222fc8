//! While a builder works on a change, the tests that the change had at first are frozen, whatever policy names.

use prosecute_protocol::blob::BlobError;
use prosecute_protocol::finding::Side;
use prosecute_protocol::rails::Rails;
use prosecute_protocol::text::digest;

use crate::change::tree::{Tree, TreeFile};
use crate::diff::FileDiff;
use crate::project::kinds::{configures_runner, file_name, is_test_path};
use crate::rails::inline_tests::InlineTests;
use crate::rails::test_lines::{declares_tests, weakenings};
use crate::{StoredChange, rails};

/// Runners also take names such as `testtax.py` and `tax-test.js`, which code may have too.
fn is_collected(path: &str, content: &[u8]) -> bool {
    let name = file_name(path).to_lowercase();
    (name.contains("test") || name.contains("spec")) && declares_tests(content)
}

/// The part of a file that is tests.
fn tests_in(tree: &Tree, file: Option<&TreeFile>) -> Result<Option<Vec<u8>>, BlobError> {
    let Some(file) = file else { return Ok(None) };
    let content = tree.read(file)?;
    let is_whole = is_test_path(&file.path) || configures_runner(&file.path) || is_collected(&file.path, &content);
    if is_whole {
        return Ok(Some(content));
    }
    let (_, tests) = InlineTests::of(&file.path, &content).split(&content);
    Ok(Some(tests).filter(|tests| !tests.is_empty()))
}

/// Adds to the rails diff each test of `first` that is not the same `now`, and each new one that skips.
pub fn freeze(rails: &mut Rails, first: &StoredChange, now: &StoredChange) -> Result<(), BlobError> {
    let Some((old, new)) = first.tree(Side::Head).zip(now.tree(Side::Head)) else { return Ok(()) };
    // What neither change touches is none of the builder's work.
    let mut paths: Vec<_> = first.files().iter().chain(now.files()).flat_map(|it| [it.base_path(), &it.path]).collect();
    paths.sort_unstable();
    paths.dedup();
    let mut edited = Vec::new();
    for path in paths {
        let is_edited = match (tests_in(old, old.file(path))?, tests_in(new, new.file(path))?) {
            (None, Some(added)) => {
                let added = [FileDiff::whole(path, &String::from_utf8_lossy(&added))];
                // A new file of settings can turn tests off.
                configures_runner(path) || !weakenings(&added, |_| false).is_empty()
            }
            (before, after) => before != after,
        };
        edited.extend(is_edited.then(|| path.to_owned()));
    }
    if !edited.is_empty() {
        let hash = digest([old.id().as_str(), new.id().as_str()])[..rails::HASH_LENGTH].to_owned();
        (rails.edited, rails.hash, rails.waiver) = (edited, Some(hash), None);
    }
    Ok(())
}
