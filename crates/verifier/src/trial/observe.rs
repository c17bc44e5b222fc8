//! Makes the runs that the ruling on a draft asks for.

use std::time::Instant;

use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{Ending, Side, Trial, Tripwire};
use prosecute_protocol::job::TrialBrief;

use super::reach::Reach;
use super::ruling::{AccusedRuns, Contact, Decoy, Missing, MutantTests, Observations, Ruling, rule};
use super::sides::Sides;
use super::{QUICK, RUNS_MAX, RUNS_MIN, record};
use crate::bench::{Bench, script_of};
use crate::edits::Variant;
use crate::sandbox::Observed;
use crate::{VerifierError, decoy};

/// A script that fails at random would pass a trial of three runs a side once in 64 tries, so a quick one gets more.
const RUNS_WHILE_QUICK: u32 = 8;

pub(super) struct Observer<'a> {
    bench: &'a Bench<'a>,
    brief: &'a TrialBrief,
    pub(super) sides: Sides,
    seen: Observations,
    /// The runs as the report shows them.
    pub(super) trial: Trial,
    started: Instant,
}

impl<'a> Observer<'a> {
    pub(super) fn new(bench: &'a Bench<'a>, brief: &'a TrialBrief) -> Result<Self, VerifierError> {
        let experiment = &brief.experiment;
        let is_mutant = !experiment.mutant.is_empty() || bench.stored_change.stage() == Stage::Tests;
        let (sides, mut flaw) = match Sides::of(&bench.stored_change, experiment)? {
            Ok(sides) => (sides, None),
            Err(flaw) => (Sides::unedited(), Some(flaw)),
        };
        let may_be_edited = (!is_mutant).then_some(brief.path.as_str());
        if let Some(test) = sides.edited_test(&bench.stored_change, may_be_edited) {
            flaw = Some(format!("it edits {test}, which is a test"));
        }
        if experiment.symptom.trim().is_empty() {
            flaw.get_or_insert("the script names no symptom".to_owned());
        }
        let seen = Observations {
            has_script: !experiment.script.is_empty(),
            flaw,
            is_mutant,
            is_sandbox_in_doubt: bench.doubt(Side::Head)?.is_some(),
            ..Observations::default()
        };
        Ok(Self { bench, brief, sides, seen, trial: Trial::default(), started: Instant::now() })
    }

    /// Makes runs until there is a ruling. The loop ends, since each round fills in the observation that was missing.
    pub(super) fn ruling(&mut self) -> Result<Ruling, VerifierError> {
        loop {
            match rule(&self.seen) {
                Ok(ruling) => return Ok(ruling),
                Err(Missing::Accused) => self.sample_accused()?,
                Err(Missing::Reach) => self.seen.passing_script_reaches = Some(self.reach().of_passing_script()?),
                Err(Missing::Control) => self.seen.control = Some(self.sample_both_sides()?),
                Err(Missing::Decoy) => {
                    let decoy = self.try_decoys()?;
                    self.trial.decoy_skipped = decoy == Decoy::Unusable;
                    self.seen.decoy = Some(decoy);
                }
                Err(Missing::Contact) => {
                    let contact = self.reach().of_telling_script()?;
                    self.trial.tripwire =
                        Some(if contact == Contact::Ran { Tripwire::Fired } else { Tripwire::Skipped });
                    self.seen.contact = Some(contact);
                }
                Err(Missing::Tests) => self.seen.tests = Some(self.test_mutant()?),
            }
        }
    }

    fn reach(&self) -> Reach<'_> {
        Reach { bench: self.bench, brief: self.brief, sides: &self.sides }
    }

    fn run(&self, variant: &Variant) -> Result<Observed, VerifierError> {
        self.bench.run(variant, &self.brief.experiment.script)
    }

    fn has_time_for_more(&self, runs: u32) -> bool {
        runs < RUNS_WHILE_QUICK && self.started.elapsed() < QUICK
    }

    /// Runs the script once on the accused side, and returns the counts of all runs on that side so far.
    fn run_accused(&mut self) -> Result<AccusedRuns, VerifierError> {
        let observed = self.run(&self.sides.accused)?;
        let is_shown = observed.shows(&self.brief.experiment.symptom);
        let tally = record(&mut self.trial.accused, &observed, is_shown, true);
        let runs = self.seen.accused.get_or_insert_default();
        runs.runs += 1;
        runs.passed += u32::from(observed.passed());
        runs.shown += u32::from(is_shown);
        runs.has_passed_with_symptom |= observed.passed() && observed.prints(&self.brief.experiment.symptom);
        if !matches!(observed.ending, Ending::Exit(_)) {
            runs.stopped = Some(observed.ending);
        }
        if runs.stopped.is_some() || (runs.shown == 0 && !observed.passed()) {
            tally.sample = observed.kept();
        }
        Ok(*runs)
    }

    fn run_control(&mut self) -> Result<Ending, VerifierError> {
        let observed = self.run(&self.sides.control)?;
        record(&mut self.trial.control, &observed, observed.passed(), false);
        Ok(observed.ending)
    }

    /// Runs the accused side `RUNS_MIN` times, or until a run meets a limit. A script that has passed every time gets
    /// more runs while they are quick, since its defect may be flaky.
    fn sample_accused(&mut self) -> Result<(), VerifierError> {
        loop {
            let accused = self.run_accused()?;
            let may_yet_show = accused.passed == accused.runs && self.has_time_for_more(accused.runs);
            if accused.stopped.is_some() || (accused.runs >= RUNS_MIN && !may_yet_show) {
                return Ok(());
            }
        }
    }

    /// Runs both sides equally often, and returns the ending of the control's last run. The first failure of the
    /// control ends the sampling, since a fix must always work.
    fn sample_both_sides(&mut self) -> Result<Ending, VerifierError> {
        let mut accused = self.seen.accused.unwrap_or_default();
        for control_runs in 1..=RUNS_MAX {
            if accused.runs < control_runs {
                accused = self.run_accused()?;
            }
            let ending = self.run_control()?;
            if ending != Ending::Exit(0) || accused.stopped.is_some() {
                return Ok(ending);
            }
            self.trial.flaky = accused.shown < accused.runs;
            if control_runs >= accused.runs && !self.trial.flaky && !self.has_time_for_more(control_runs) {
                break;
            }
        }
        Ok(Ending::Exit(0))
    }

    fn shows_symptom(&self, variant: &Variant, tries: u32) -> Result<bool, VerifierError> {
        for _ in 0..if self.trial.flaky { RUNS_MAX } else { tries } {
            if self.run(variant)?.shows(&self.brief.experiment.symptom) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn try_decoys(&self) -> Result<Decoy, VerifierError> {
        let mut accused = self.sides.accused.clone();
        let mut control = self.sides.control.clone();
        if control.side == Side::Base {
            accused = accused.with_file(&self.bench.stored_change, &self.brief.path)?;
            control = control.with_file(&self.bench.stored_change, &self.brief.path)?;
        }
        let fails = |variant: &Variant| self.shows_symptom(variant, RUNS_MIN);
        let passes = |variant: &Variant| Ok(self.run(variant)?.passed());
        decoy::try_both_sides(self.bench, (&accused, &fails), (&control, &passes))
    }

    fn test_mutant(&mut self) -> Result<MutantTests, VerifierError> {
        let experiment = &self.brief.experiment;
        let mutated = &experiment.mutant[0].path;
        let is_unbuilt = self.bench.stored_change.stage() == Stage::Tests;
        let command = match is_unbuilt {
            true => self.bench.suite_of(&self.brief.path).or(self.bench.suite_of(mutated)).map(script_of),
            false => self.bench.green_tests_of(mutated)?.or(experiment.tests.clone()),
        };
        let Some(command) = command else { return Ok(MutantTests::NoCommand) };
        let mut with_mutant = self.bench.run_tests(&self.sides.accused, &command)?;
        // A flaky test must not seem to catch the mutant.
        if !with_mutant.passed() {
            with_mutant = self.bench.run_tests(&self.sides.accused, &command)?;
        }
        let is_missed = self.trial.tests.insert(with_mutant).passed();
        if is_missed && !is_unbuilt {
            return Ok(MutantTests::Miss);
        }
        let without = self.bench.run_tests(&self.sides.control, &command)?;
        if !without.passed() {
            self.trial.tests = Some(without);
            return Ok(MutantTests::FailWithoutIt);
        }
        Ok(if is_missed { MutantTests::Miss } else { MutantTests::Catch })
    }

    /// Whether base shows the defect too, and the same fix cures it there.
    pub(super) fn is_on_base(&self) -> Result<bool, VerifierError> {
        let Ok(fixed) = Variant::edited(&self.bench.stored_change, Side::Base, &self.brief.experiment.fix)? else {
            return Ok(false);
        };
        // If base borrows head's dependencies, a defect that the new dependencies caused would seem pre-existing.
        if self.bench.trust(Side::Base).is_err() {
            return Ok(false);
        }
        Ok(self.shows_symptom(&fixed.undone(), 1)? && self.run(&fixed)?.passed())
    }
}
