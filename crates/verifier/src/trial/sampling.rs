//! Counts the runs of a script on one side, and decides how many runs are enough.

use std::time::{Duration, Instant};

use prosecute_protocol::finding::{Experiment, SideRuns};

use crate::VerifierError;
use crate::edits::Variant;
use crate::runner::ChangeRunner;
use crate::sandbox::Observed;

pub(super) const RUNS_MIN: u32 = 3;
pub(super) const RUNS_MAX: u32 = 20;
/// A script is run more than `RUNS_MIN` times while its runs have together taken less than this.
pub(super) const QUICK: Duration = Duration::from_secs(10);

/// Whether a script is known to show its defect in some runs only.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flakiness {
    Unknown,
    Flaky,
}

/// Adds a run on the accused side. The report's sample is the first run that shows the symptom, or else the first run.
pub(super) fn record_accused<'a>(
    runs: &'a mut Option<SideRuns>,
    observed: &Observed,
    symptom: &str,
) -> &'a mut SideRuns {
    let runs = runs.get_or_insert_with(|| no_runs(observed));
    if observed.shows(symptom) {
        if runs.as_required == 0 {
            runs.sample = observed.for_report();
        }
        runs.as_required += 1;
    }
    runs.runs += 1;
    runs
}

/// Adds a run on the control. The report's sample is the first run that fails, or else the first run.
pub(super) fn record_control(runs: &mut Option<SideRuns>, observed: &Observed) {
    let runs = runs.get_or_insert_with(|| no_runs(observed));
    if observed.passed() {
        runs.as_required += 1;
    } else if runs.as_required == runs.runs {
        runs.sample = observed.for_report();
    }
    runs.runs += 1;
}

fn no_runs(first: &Observed) -> SideRuns {
    SideRuns {
        runs: 0,
        as_required: 0,
        sample: first.for_report(),
    }
}

/// Runs a script until it fails, at most `RUNS_MAX` times, since its defect may be flaky. A slow script may stop after
/// `RUNS_MIN` runs, unless the script is known to be flaky.
pub(super) fn run_until_failure(
    runner: &ChangeRunner,
    variant: &Variant,
    experiment: &Experiment,
    flakiness: Flakiness,
) -> Result<SideRuns, VerifierError> {
    let started = Instant::now();
    let mut runs = None;
    loop {
        let observed = runner.run(variant, &experiment.script)?;
        let runs = record_accused(&mut runs, &observed, &experiment.symptom);
        if !observed.passed() {
            runs.sample = observed.for_report();
            return Ok(runs.clone());
        }
        if has_passed_often_enough(runs.runs, started.elapsed(), flakiness) {
            return Ok(runs.clone());
        }
    }
}

fn has_passed_often_enough(runs: u32, time: Duration, flakiness: Flakiness) -> bool {
    runs >= RUNS_MAX || (flakiness == Flakiness::Unknown && runs >= RUNS_MIN && time >= QUICK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_script_that_was_flaky_is_not_taken_for_fixed_by_luck() {
        let slow = Duration::from_secs(600);
        assert!(has_passed_often_enough(3, slow, Flakiness::Unknown));
        assert!(
            !has_passed_often_enough(19, slow, Flakiness::Flaky) && has_passed_often_enough(20, slow, Flakiness::Flaky)
        );
    }
}
