//! Finds a suite's frozen tests, and builds a tree in which the change cannot affect how they are run.

use std::cell::OnceCell;
use std::collections::HashSet;

use prosecute_ecosystem::names::{is_in_test_directory, is_test_path, may_configure_runner};
use prosecute_ecosystem::paths::{file_name, is_within, join};
use prosecute_ecosystem::{Kind, is_source};
use prosecute_protocol::finding::Side;
use prosecute_protocol::rails::Suite;
use prosecute_repo::{FileKind, StoredChange, Tree, raw_text};

use super::comparison::TestSources;
use super::results::TestTally;
use crate::VerifierError;
use crate::edits::{EditedFile, Variant};

const FILES_SPOILED_MAX: usize = 500;
const TEXT_BYTES_MAX: usize = 32 << 20;

/// Head with some of its changes undone.
pub(super) struct Reverted {
    pub(super) variant: Variant,
    /// The new files that are to be removed before the tests run.
    pub(super) removed: Vec<String>,
}

impl Reverted {
    /// Returns the side as it is, with nothing undone.
    pub(super) fn nothing(side: Side) -> Self {
        Self {
            variant: Variant::plain(side),
            removed: Vec::new(),
        }
    }

    pub(super) fn is_unedited(&self) -> bool {
        self.variant.files.is_empty() && self.removed.is_empty()
    }

    /// Returns head with the change undone in each path for which `is_undone` returns true.
    pub(super) fn of(stored_change: &StoredChange, is_undone: impl Fn(&str) -> bool) -> Result<Self, VerifierError> {
        let (base, head) = trees(stored_change)?;
        let mut reverted = Self::nothing(Side::Head);
        let paths: HashSet<_> = stored_change
            .files()
            .iter()
            .flat_map(|file| [file.base_path(), &file.path])
            .collect();
        for path in paths.into_iter().filter(|path| is_undone(path)) {
            match base.file(path) {
                Some(old) if matches!(old.kind, FileKind::File | FileKind::Executable) => {
                    if let Some(file) = reverted.variant.open(head, path)? {
                        file.content = base.read(old)?;
                        file.kind = old.kind;
                    }
                }
                None if head.file(path).is_some() => reverted.removed.push(path.to_owned()),
                _ => {}
            }
        }
        Ok(reverted)
    }
}

/// Returns the trees of base and of head, in that order.
fn trees(stored_change: &StoredChange) -> Result<(&Tree, &Tree), VerifierError> {
    stored_change
        .tree(Side::Base)
        .zip(stored_change.tree(Side::Head))
        .ok_or(VerifierError::NoTree)
}

/// Returns the text of a file, which is empty if the tree has no such file.
pub(super) fn text_in(tree: &Tree, path: &str) -> Result<String, VerifierError> {
    let Some(file) = tree.file(path) else {
        return Ok(String::new());
    };
    Ok(raw_text(tree, file)?.unwrap_or_default())
}

/// The tests of one suite that the policy freezes, so that a change may neither edit them nor switch them off.
pub(super) struct FrozenTests<'a> {
    stored_change: &'a StoredChange,
    suite: &'a Suite,
    /// The frozen files of the suite's project that the change leaves alone. The rails diff reports the others.
    paths: Vec<&'a str>,
    changed: HashSet<&'a str>,
    // If a runner does not name a test's file, the test's name is searched for in base's text of these files.
    text_of_frozen: OnceCell<String>,
    text_of_changed: OnceCell<String>,
    text_of_changed_tests: OnceCell<String>,
}

impl<'a> FrozenTests<'a> {
    pub(super) fn of(stored_change: &'a StoredChange, suite: &'a Suite) -> Self {
        let changed: HashSet<_> = stored_change
            .files()
            .iter()
            .flat_map(|file| [file.base_path(), &file.path])
            .collect();
        let all = stored_change.frozen_paths().iter().map(String::as_str);
        let paths = all
            .filter(|path| is_within(path, &suite.project) && !changed.contains(path))
            .collect();
        Self {
            stored_change,
            suite,
            paths,
            changed,
            text_of_frozen: OnceCell::new(),
            text_of_changed: OnceCell::new(),
            text_of_changed_tests: OnceCell::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Returns head with base's test scripts and runner settings, and without the new programs that lie among the
    /// tests.
    pub(super) fn head_with_base_test_settings(&self) -> Result<Reverted, VerifierError> {
        // Edited frozen tests may need the new settings. A person must waive that edit, so nothing is undone then.
        if self.is_empty() || self.stored_change.edits_frozen_tests() {
            return Ok(Reverted::nothing(Side::Head));
        }
        let (base, head) = trees(self.stored_change)?;
        let is_undone = |path: &str| {
            let is_among_tests = self.stored_change.is_frozen(path) || is_in_test_directory(path);
            // A file of settings is reverted whole, on the assumption that the tests need nothing else from head's
            // version.
            may_configure_runner(path) || (is_among_tests && is_source(path) && base.file(path).is_none())
        };
        let mut reverted = Reverted::of(self.stored_change, is_undone)?;
        reverted.variant.files.retain(|file| !has_same_test_settings(file));
        for runner in Kind::all().filter_map(|kind| kind.task_runner()) {
            let path = join(&self.suite.project, runner.file_name());
            if let Some(text) = runner.with_old_test_settings(&text_in(base, &path)?, &text_in(head, &path)?)
                && let Some(file) = reverted.variant.open(head, &path)?
            {
                file.content = text.into_bytes();
            }
        }
        Ok(reverted)
    }

    /// Adds the frozen files to the variant's editable files, so that they can be spoiled.
    pub(super) fn added_to(&self, mut variant: Variant) -> Result<Variant, VerifierError> {
        for path in self.paths.iter().take(FILES_SPOILED_MAX) {
            variant = variant.with_file(self.stored_change, path)?;
        }
        Ok(variant)
    }

    /// Returns base's text of these files, joined. Files are left out once the text has reached its limit.
    fn text_of(&self, paths: impl Iterator<Item = &'a str>) -> String {
        let mut text = String::new();
        for path in paths {
            if text.len() < TEXT_BYTES_MAX {
                text.extend(self.stored_change.text(Side::Base, path).ok().flatten());
            }
        }
        text
    }
}

/// Whether the test may be declared in this file. A function with a test's name in the code under test is not that
/// test.
fn may_declare(path: &str, test: &TestTally) -> bool {
    match &test.file {
        Some(file) => file == path,
        None => test.is_in_source || is_test_path(path),
    }
}

/// Whether a reverted file of settings would run the tests just as head's version does, and so need not be reverted.
fn has_same_test_settings(reverted: &EditedFile) -> bool {
    let Some(on_head) = &reverted.original else {
        return false;
    };
    Kind::all().any(|kind| kind.has_same_test_settings(file_name(&reverted.path), &reverted.content, on_head))
}

/// Whether the words stand in the text, and not as a part of longer ones.
fn mentions(text: &str, words: &str) -> bool {
    let is_word_part = |character: char| character.is_alphanumeric() || character == '_';
    let stands_alone =
        |at: usize| !text[..at].ends_with(is_word_part) && !text[at + words.len()..].starts_with(is_word_part);
    !words.is_empty() && text.match_indices(words).any(|(at, _)| stands_alone(at))
}

impl TestSources for FrozenTests<'_> {
    fn is_frozen(&self, test: &TestTally) -> bool {
        if self.is_empty() {
            return false;
        }
        match &test.file {
            Some(file) => self.paths.binary_search(&file.as_str()).is_ok(),
            None => {
                let frozen = self
                    .text_of_frozen
                    .get_or_init(|| self.text_of(self.paths.iter().copied()));
                let changed = if test.is_in_source {
                    &self.text_of_changed
                } else {
                    &self.text_of_changed_tests
                };
                let paths = self.changed.iter().copied().filter(|path| may_declare(path, test));
                let changed = changed.get_or_init(|| self.text_of(paths));
                mentions(frozen, &test.declared_as) && !mentions(changed, &test.declared_as)
            }
        }
    }

    fn is_removed(&self, test: &TestTally) -> bool {
        let is_file_gone = |file: &String| {
            self.stored_change
                .tree(Side::Head)
                .is_some_and(|head| head.file(file).is_none())
        };
        let mut diffs = self
            .stored_change
            .files()
            .iter()
            .filter(|diff| may_declare(diff.base_path(), test));
        test.file
            .as_ref()
            .is_some_and(|file| self.changed.contains(file.as_str()) && is_file_gone(file))
            || diffs.any(|diff| diff.removed_text().any(|line| mentions(line, &test.declared_as)))
    }

    fn renamed_from(&self, path: &str) -> Option<&str> {
        let diff = self.stored_change.files().iter().find(|diff| diff.path == path)?;
        let old_path = diff.base_path();
        if old_path == path { None } else { Some(old_path) }
    }

    fn is_file_unchanged(&self, test: &TestTally) -> bool {
        test.file
            .as_ref()
            .is_some_and(|file| !self.changed.contains(file.as_str()))
    }
}
