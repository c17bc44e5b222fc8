//! Runs the trial of one draft. A failure on head alone proves little, since a model can make any script fail.
//!
//! [`observe`] makes the runs, and [`ruling`] says what they amount to.

mod observe;
mod reach;
mod ruling;
mod sides;

use std::time::{Duration, Instant};

use prosecute_protocol::finding::{Cause, Experiment, KillReason, Rejection, Side, SideRuns, Trial};
use prosecute_protocol::job::TrialBrief;

use self::observe::Observer;
use self::reach::Reach;
pub(crate) use self::ruling::Decoy;
use self::ruling::Ruling;
use self::sides::Sides;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::sandbox::Observed;
use crate::{Lack, VerifierError, diagnosis, replacements};

const RUNS_MIN: u32 = 3;
const RUNS_MAX: u32 = 20;
/// A script is run more than `RUNS_MIN` times while its runs have together taken less than this.
const QUICK: Duration = Duration::from_secs(10);

pub(crate) fn run(bench: &Bench, brief: &TrialBrief) -> Result<Trial, VerifierError> {
    let (cause, outcome) = match bench.doubt(Side::Head) {
        Ok(_) => (Cause::Environment, try_draft(bench, brief)),
        Err(error) => (Cause::SetupFailed, Err(error)),
    };
    match outcome {
        // A broken environment makes a new draft inconclusive, and the defence may then refute the claim by reading.
        // For a script that an earlier push proved, the job fails instead, until the sandbox is mended.
        Err(VerifierError::Environment(lack)) if brief.takes_inconclusive && !brief.is_rerun => {
            let rejection = Rejection { remedy: Some(lack.remedy), ..Rejection::inconclusive(cause, lack.what) };
            Ok(Trial { rejection: Some(rejection), ..Trial::default() })
        }
        outcome => outcome,
    }
}

fn try_draft(bench: &Bench, brief: &TrialBrief) -> Result<Trial, VerifierError> {
    let experiment = &brief.experiment;
    // A script from an earlier push is first run on plain head. If the defect was mended, its fix may no longer apply.
    let mut stored_runs = None;
    if brief.is_rerun && experiment.mutant.is_empty() && !experiment.script.is_empty() {
        let tally = seek_symptom(bench, &Variant::plain(Side::Head), experiment, brief.was_flaky)?;
        if tally.sample.passed() {
            if misses_the_accused_code(bench, brief)? {
                let detail = "the stored script passes now, but it no longer runs or loads the accused code";
                let trial = Trial { accused: Some(tally), ..Trial::default() };
                return reject(bench, brief, trial, Rejection::inconclusive(Cause::NotReached, detail), None);
            }
            let rejection = Rejection::refutation(KillReason::NotReproduced, "its script passes now");
            return Ok(Trial { rejection: Some(rejection), accused: Some(tally), cured: true, ..Trial::default() });
        }
        stored_runs = Some(tally);
    }
    let mut observer = Observer::new(bench, brief)?;
    match (observer.ruling()?, stored_runs) {
        (Ruling::Holds, _) => complete(bench, brief, observer),
        // The stored script does not pass, so the finding stands. Otherwise a builder could just break the script.
        (_, Some(stored)) if bench.stored_change.is_builders() => {
            Ok(Trial { accused: Some(stored), frozen: true, ..Trial::default() })
        }
        (Ruling::Refuted(detail), None) => {
            let rejection = Rejection::refutation(KillReason::NotReproduced, detail);
            let are_tests_mended = brief.is_rerun && observer.trial.tests.is_some();
            Ok(Trial { rejection: Some(rejection), cured: are_tests_mended, ..observer.trial })
        }
        (Ruling::Refuted(_), stored) => {
            let rejection = Rejection::inconclusive(Cause::Unsteady, "the stored script fails in some runs only");
            reject(bench, brief, observer.trial, rejection, stored)
        }
        (Ruling::Inconclusive(cause, detail), stored) => {
            reject(bench, brief, observer.trial, Rejection::inconclusive(cause, detail), stored)
        }
    }
}

/// Whether the code that a stored fix replaces is still in the accused file, and the stored script does not reach it.
fn misses_the_accused_code(bench: &Bench, brief: &TrialBrief) -> Result<bool, VerifierError> {
    let source = bench.stored_change.text(Side::Head, &brief.path)?.unwrap_or_default();
    let is_still_there = brief.experiment.fix.iter().any(|edit| !edit.find.is_empty() && source.contains(&edit.find));
    Ok(is_still_there && !Reach { bench, brief, sides: &Sides::unedited() }.of_passing_script()?)
}

/// Completes a trial that holds. It records whether base has the defect too, and how the tests fare with the fix.
fn complete(bench: &Bench, brief: &TrialBrief, observer: Observer) -> Result<Trial, VerifierError> {
    // A symptom that our own sandbox has caused is no evidence.
    if let Some(denial) = observer.trial.accused.as_ref().and_then(|tally| diagnosis::denial(bench, &tally.sample)) {
        return Err(denial.into());
    }
    if brief.experiment.fix.is_empty() || !brief.experiment.mutant.is_empty() {
        return Ok(observer.trial);
    }
    let on_base = observer.is_on_base()?;
    let fixed = &observer.sides.control;
    let tests = bench.green_tests_of(&brief.path)?.map(|tests| bench.run_tests(fixed, &tests)).transpose()?;
    Ok(Trial { on_base, tests, replacements: replacements::of(fixed), ..observer.trial })
}

/// Returns the trial of an inconclusive draft, with what the sandbox may have lacked added to its rejection.
/// `stored_runs` are the runs on head of a script that an earlier push proved, if that script still does not pass.
fn reject(
    bench: &Bench,
    brief: &TrialBrief,
    mut trial: Trial,
    mut rejection: Rejection,
    stored_runs: Option<SideRuns>,
) -> Result<Trial, VerifierError> {
    if let Some(stored) = stored_runs.filter(|tally| tally.as_required > 0) {
        trial.on_base = fails_alike_on_base(bench, brief, &stored)?;
        if trial.accused.as_ref().is_none_or(|tally| tally.as_required == 0) {
            trial.accused = Some(stored);
        }
    }
    let cause = rejection.cause.unwrap_or(Cause::NotReached);
    let lack = diagnosis::explain(bench, brief, &trial, cause)?;
    let was_tried = lack.is_some() || !brief.experiment.script.is_empty();
    match lack {
        Some(lack) => {
            rejection.detail = format!("{}: {}", rejection.detail, lack.what);
            rejection.remedy = Some(lack.remedy);
        }
        None => rejection.detail.extend(diagnosis::last_error(&trial, cause).map(|line| format!(": {line}"))),
    }
    if !brief.takes_inconclusive && brief.last_draft && was_tried {
        return Err(Lack::new(rejection.detail, rejection.remedy.unwrap_or(cause.remedy().to_owned())).into());
    }
    Ok(Trial { rejection: Some(rejection), ..trial })
}

/// Whether a defect whose stored fix no longer works is pre-existing. It is if the change leaves the accused file alone
/// and the script fails on base with the same ending and output.
fn fails_alike_on_base(bench: &Bench, brief: &TrialBrief, on_head: &SideRuns) -> Result<bool, VerifierError> {
    if bench.stored_change.changes(&brief.path) || bench.trust(Side::Base).is_err() {
        return Ok(false);
    }
    Ok(bench.run(&Variant::plain(Side::Base), &brief.experiment.script)?.kept() == on_head.sample)
}

/// Adds one run to the tally. The tally keeps one run as a sample for the report: the first whose `is_as_required`
/// equals `telling`, or else the first of all. The accused side passes true, to keep a run that shows the symptom. The
/// control passes false, to keep a run that fails.
fn record<'a>(
    tally: &'a mut Option<SideRuns>,
    observed: &Observed,
    is_as_required: bool,
    telling: bool,
) -> &'a mut SideRuns {
    let tally = tally.get_or_insert_with(|| SideRuns { runs: 0, as_required: 0, sample: observed.kept() });
    let telling_so_far = if telling { tally.as_required } else { tally.runs - tally.as_required };
    if is_as_required == telling && telling_so_far == 0 {
        tally.sample = observed.kept();
    }
    tally.runs += 1;
    tally.as_required += u32::from(is_as_required);
    tally
}

/// Runs a stored experiment again, and returns the runs of its accused side and of its control.
pub(crate) fn replay(bench: &Bench, experiment: &Experiment) -> Result<(SideRuns, SideRuns), VerifierError> {
    let sides = Sides::of(&bench.stored_change, experiment)?
        .map_err(|flaw| Lack::new(format!("it cannot be run: {flaw}"), "`prosecute show` prints the draft"))?;
    let observed = bench.run(&sides.control, &experiment.script)?;
    let control = SideRuns { runs: 1, as_required: observed.passed().into(), sample: observed.kept() };
    Ok((seek_symptom(bench, &sides.accused, experiment, false)?, control))
}

/// Runs a script until it fails, at most `RUNS_MAX` times, since its defect may be flaky. A slow script may stop after
/// `RUNS_MIN` runs, unless it is known to be flaky.
pub(crate) fn seek_symptom(
    bench: &Bench,
    variant: &Variant,
    experiment: &Experiment,
    is_flaky: bool,
) -> Result<SideRuns, VerifierError> {
    let started = Instant::now();
    let mut tally = None;
    loop {
        let observed = bench.run(variant, &experiment.script)?;
        let tally = record(&mut tally, &observed, observed.shows(&experiment.symptom), true);
        if !observed.passed() {
            tally.sample = observed.kept();
            return Ok(tally.clone());
        }
        if has_passed_often_enough(tally.runs, started.elapsed(), is_flaky) {
            return Ok(tally.clone());
        }
    }
}

fn has_passed_often_enough(runs: u32, time: Duration, is_flaky: bool) -> bool {
    runs >= RUNS_MAX || (!is_flaky && runs >= RUNS_MIN && time >= QUICK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_script_that_was_flaky_is_not_taken_for_fixed_by_luck() {
        let slow = Duration::from_secs(600);
        assert!(has_passed_often_enough(3, slow, false));
        assert!(!has_passed_often_enough(19, slow, true) && has_passed_often_enough(20, slow, true));
    }
}
