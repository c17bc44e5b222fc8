//! Finds out whether a script runs or loads the accused code.
//!
//! A tripwire that fires shows that the code ran. In any language, and for data too, a script that ends differently
//! once a file is spoiled (made unloadable) has loaded that file.

use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::job::TrialBrief;
use prosecute_protocol::rails::Suite;

use super::ruling::Contact;
use super::sides::Sides;
use crate::VerifierError;
use crate::decoy::spoiled;
use crate::edits::Variant;
use crate::runner::ChangeRunner;
use crate::suite::SuiteRun;
use crate::tripwire::{MARK, wire};

/// Makes the extra runs that show whether one draft's script reaches the accused code.
pub(super) struct ContactCheck<'a> {
    pub(super) runner: &'a ChangeRunner<'a>,
    pub(super) brief: &'a TrialBrief,
    pub(super) sides: &'a Sides,
}

impl ContactCheck<'_> {
    /// Whether a script that passes on the accused side has run the accused code, or at least loaded its file.
    pub(super) fn passing_script_reaches_code(&self) -> Result<bool, VerifierError> {
        let stored_change = &self.runner.stored_change;
        let is_in_head = stored_change
            .tree(Side::Head)
            .is_some_and(|head| head.file(&self.brief.path).is_some());
        let variant = if !self.brief.experiment.mutant.is_empty() {
            self.sides.accused.clone()
        } else if is_in_head {
            Variant::plain(Side::Head).with_file(stored_change, &self.brief.path)?
        } else {
            Variant::plain(Side::Base).with_file(stored_change, &self.brief.path)?
        };
        if self.fires(&variant)? == Some(true) {
            return Ok(true);
        }
        let usual = if variant.side == Side::Head {
            Ending::Exit(0)
        } else {
            self.ending_on(&variant)?
        };
        let ending = self.ending_on(&spoiled(&variant))?;
        let is_loaded = matches!(ending, Ending::Exit(_)) && ending != usual;
        Ok(is_loaded && !self.skips_its_tests()?)
    }

    /// Whether the script starts a test runner in which no test passes. A runner loads the code even if it skips every
    /// test, so such a load proves nothing.
    fn skips_its_tests(&self) -> Result<bool, VerifierError> {
        let command = self.brief.experiment.script.clone();
        let suite = Suite {
            project: String::new(),
            command,
            detected: false,
            pool: None,
        };
        Ok(SuiteRun::of(self.runner, &suite, &self.sides.accused, &[])?.has_passed_no_test())
    }

    /// Finds out how a script uses the accused code, given that it fails on the accused side and passes on the control.
    /// A fix may rightly keep the accused code from running, so a tripwire counts on either side.
    pub(super) fn of_failing_script(&self) -> Result<Contact, VerifierError> {
        let stored_change = &self.runner.stored_change;
        let accused = self
            .sides
            .accused
            .clone()
            .marked_like(&self.sides.control)
            .with_file(stored_change, &self.brief.path)?;
        let control = self
            .sides
            .control
            .clone()
            .marked_like(&self.sides.accused)
            .with_file(stored_change, &self.brief.path)?;
        let has_edits = control.side == Side::Head;
        let variants = if has_edits {
            vec![&control, &accused]
        } else {
            vec![&accused]
        };
        let mut has_tripwire = false;
        for variant in variants {
            let fired = self.fires(variant)?;
            if fired == Some(true) {
                return Ok(Contact::Ran);
            }
            has_tripwire |= fired.is_some();
        }
        if !has_tripwire {
            return Ok(Contact::Unknown);
        }
        let experiment = &self.brief.experiment;
        let is_loaded = if has_edits {
            !self.runner.run(&spoiled(&control), &experiment.script)?.passed()
        } else {
            !self
                .runner
                .run(&spoiled(&accused), &experiment.script)?
                .shows(&experiment.symptom)
        };
        Ok(if is_loaded { Contact::Loaded } else { Contact::None })
    }

    /// Runs the script with tripwires in the variant, and returns whether one fired. Returns None if the variant has no
    /// place for a tripwire.
    fn fires(&self, variant: &Variant) -> Result<Option<bool>, VerifierError> {
        let has_accused_line = self.brief.side == variant.side && self.brief.experiment.mutant.is_empty();
        let position = variant
            .files
            .iter()
            .position(|file| has_accused_line && file.path == self.brief.path);
        let accused = position.and_then(|at| Some((at, variant.files[at].place_of_line(self.brief.line)?)));
        let Some(wired) = wire(variant, accused) else {
            return Ok(None);
        };
        Ok(Some(
            self.runner.run(&wired, &self.brief.experiment.script)?.has_mark(MARK),
        ))
    }

    fn ending_on(&self, variant: &Variant) -> Result<Ending, VerifierError> {
        Ok(self.runner.run(variant, &self.brief.experiment.script)?.ending)
    }
}
