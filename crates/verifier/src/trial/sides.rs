//! Builds the two variants of the tree that a draft's script must tell apart.

use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{Edit, Experiment, Side};
use prosecute_repo::{StoredChange, declares_tests, is_test_path};

use crate::VerifierError;
use crate::edits::{Edited, EditedFile, Variant};

pub(super) struct Sides {
    /// The script must fail on this variant. It is head, with the mutant applied if the draft has one.
    pub(super) accused: Variant,
    /// The script must pass on this variant. It is head with the fix, or base if the draft has no fix. For a mutant it
    /// is plain head, except at `--stage tests`, where it is head with the faithful implementation.
    pub(super) control: Variant,
}

/// Why the sides of a draft could not be built.
#[derive(Debug, thiserror::Error)]
pub(super) enum SidesError {
    /// The draft's edits cannot be used, for this reason.
    #[error("{0}")]
    InvalidDraft(String),
    #[error(transparent)]
    Verifier(#[from] VerifierError),
}

impl Sides {
    pub(super) fn of(stored_change: &StoredChange, experiment: &Experiment) -> Result<Self, SidesError> {
        let apply = |edits: &[Edit]| match Variant::edited(stored_change, Side::Head, edits)? {
            Edited::Applied(variant) => Ok(variant),
            Edited::DoesNotApply(problem) => Err(SidesError::InvalidDraft(problem)),
        };
        let is_mutant = !experiment.mutant.is_empty();
        // At `--stage tests` head has no implementation, so any script fails on head. Each side must supply its own.
        if stored_change.stage() == Stage::Tests {
            if !is_mutant || experiment.fix.is_empty() {
                let flaw = "it needs a wrong implementation as `mutant`, and a faithful one as `fix`";
                return Err(SidesError::InvalidDraft(flaw.to_owned()));
            }
            return Ok(Self {
                accused: apply(&experiment.mutant)?,
                control: apply(&experiment.fix)?,
            });
        }
        if is_mutant {
            let mutant = apply(&experiment.mutant)?;
            return Ok(Self {
                control: mutant.undone(),
                accused: mutant,
            });
        }
        if experiment.fix.is_empty() {
            return Ok(Self::unedited());
        }
        let fixed = apply(&experiment.fix)?;
        Ok(Self {
            accused: fixed.undone(),
            control: fixed,
        })
    }

    /// Returns plain head as the accused side, and plain base as the control.
    pub(super) fn unedited() -> Self {
        Self {
            accused: Variant::plain(Side::Head),
            control: Variant::plain(Side::Base),
        }
    }

    /// Returns the path of a test file that the draft edits, other than `accused_path`. A file is a test if it is named
    /// like one and either declares tests or is frozen.
    pub(super) fn edited_test(&self, stored_change: &StoredChange, accused_path: Option<&str>) -> Option<&str> {
        let is_test = |file: &&EditedFile| {
            let has_tests = file.original.as_deref().is_some_and(declares_tests);
            Some(file.path.as_str()) != accused_path
                && is_test_path(&file.path)
                && (has_tests || stored_change.is_frozen(&file.path))
        };
        self.accused
            .files
            .iter()
            .chain(&self.control.files)
            .find(is_test)
            .map(|file| file.path.as_str())
    }
}
