//! Builds the two variants of the tree that a draft's script must tell apart.

use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{Edit, Experiment, Side};
use prosecute_repo::{StoredChange, declares_tests, is_test_path};

use crate::VerifierError;
use crate::edits::{EditedFile, Variant};

pub(super) struct Sides {
    /// The script must fail on this variant. It is head, with the mutant applied if the draft has one.
    pub(super) accused: Variant,
    /// The script must pass on this variant. It is head with the fix, or base if the draft has no fix. For a mutant it
    /// is plain head, except at `--stage tests`, where it is head with the faithful implementation.
    pub(super) control: Variant,
}

impl Sides {
    /// The inner error says why the draft's edits cannot be used.
    pub(super) fn of(
        stored_change: &StoredChange,
        experiment: &Experiment,
    ) -> Result<Result<Self, String>, VerifierError> {
        let apply = |edits: &[Edit]| Variant::edited(stored_change, Side::Head, edits);
        let is_mutant = !experiment.mutant.is_empty();
        // At `--stage tests` head has no implementation, so any script fails on it. Both sides must supply one.
        if stored_change.stage() == Stage::Tests {
            if !is_mutant || experiment.fix.is_empty() {
                return Ok(Err("it needs a wrong implementation as `mutant`, and a faithful one as `fix`".to_owned()));
            }
            let (accused, control) = (apply(&experiment.mutant)?, apply(&experiment.fix)?);
            return Ok(accused.and_then(|accused| Ok(Self { accused, control: control? })));
        }
        if is_mutant {
            return Ok(apply(&experiment.mutant)?.map(|mutant| Self { control: mutant.undone(), accused: mutant }));
        }
        if experiment.fix.is_empty() {
            return Ok(Ok(Self::unedited()));
        }
        Ok(apply(&experiment.fix)?.map(|fixed| Self { accused: fixed.undone(), control: fixed }))
    }

    pub(super) fn unedited() -> Self {
        Self { accused: Variant::plain(Side::Head), control: Variant::plain(Side::Base) }
    }

    /// Returns the path of a test file that the draft edits, other than `accused_path`. A file is a test if it is named
    /// like one and either declares tests or is frozen.
    pub(super) fn edited_test(&self, stored_change: &StoredChange, accused_path: Option<&str>) -> Option<&str> {
        let is_test = |file: &&EditedFile| {
            let holds_tests = file.original.as_deref().is_some_and(declares_tests);
            Some(file.path.as_str()) != accused_path
                && is_test_path(&file.path)
                && (holds_tests || stored_change.is_frozen(&file.path))
        };
        self.accused.files.iter().chain(&self.control.files).find(is_test).map(|file| file.path.as_str())
    }
}
