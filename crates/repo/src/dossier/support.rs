//! Checks the test or the code that a lens says meets an acceptance criterion.

use prosecute_ecosystem::is_prose;
use prosecute_ecosystem::names::is_test_path;
use prosecute_ecosystem::paths::file_name;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::case::Support;
use prosecute_protocol::finding::Side;

use crate::change::stored::StoredChange;
use crate::diff::FileDiff;
use crate::rails::test_lines::new_tests;

const FILES_SEARCHED_MAX: usize = 2000;

impl StoredChange {
    /// Returns the place of the named test in head, or else the place of the quote.
    pub fn support(&self, path: &str, line: u32, quote: &str, test: &str) -> Result<Option<Support>, BlobError> {
        if let Some(test) = self.find_test(path, test)? {
            return Ok(Some(test));
        }
        // The spec may lie in the tree, but a quote from the spec does not show that a criterion is met.
        let is_spec = |path: &str| {
            self.record
                .spec
                .as_ref()
                .is_some_and(|spec| file_name(path) == spec.name)
        };
        let located = self
            .locate(path, line, quote)?
            .filter(|place| place.found.side == Side::Head && !is_spec(&place.path));
        Ok(located.map(|place| Support {
            path: place.path,
            line: place.line,
            test: None,
        }))
    }

    /// Looks for a test in the file `hint`, then in the changed files, and then in the other test files of head.
    fn find_test(&self, hint: &str, name: &str) -> Result<Option<Support>, BlobError> {
        let name = name.trim().trim_end_matches("()");
        let last = name.rsplit([':', '.']).next().unwrap_or(name);
        let find_in = |files: &[FileDiff]| {
            let found = new_tests(files)
                .into_iter()
                .find(|(.., known)| [name, last].contains(known));
            found.map(|(path, line, name)| Support {
                path: path.to_owned(),
                line,
                test: Some(name.to_owned()),
            })
        };
        let tree = match self.tree(Side::Head) {
            Some(tree) if !last.is_empty() => tree,
            _ => return Ok(find_in(self.files())),
        };
        let others = tree
            .files()
            .iter()
            .map(|file| file.path.as_str())
            .filter(|path| is_test_path(path) && !is_prose(path));
        let paths = [hint]
            .into_iter()
            .chain(self.files().iter().map(|file| file.path.as_str()))
            .chain(others);
        for path in paths.take(FILES_SEARCHED_MAX) {
            let text = self.text(Side::Head, path)?.filter(|text| text.contains(last));
            if let Some(found) = text.and_then(|text| find_in(&[FileDiff::whole(path, &text)])) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
