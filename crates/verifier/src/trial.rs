//! Reproduce or kill. "Fails on head" proves little, since a model that is told to make something fail will.

use std::time::{Duration, Instant};

use prosecute_protocol::text::clip;
use prosecute_protocol::{
    Edit, Ending, Experiment, KillReason, Rejection, Side, Stage, Tally, Trial, TrialBrief, Tripwire,
};
use prosecute_repo::{Subject, clean_path, file_name, is_test_path};

use crate::bench::{Bench, script_of};
use crate::edits::Variant;
use crate::sandbox::Observed;
use crate::tripwire::{MARK, introspection, wire, with_decoys};
use crate::{VerifierError, health, replacements};

const RUNS_MIN: u32 = 3;
/// A coin passes three runs a side once in 64 tries, so a quick script is run more often.
const RUNS_WHILE_QUICK: u32 = 8;
const QUICK: Duration = Duration::from_secs(10);
const RUNS_MAX: u32 = 20;
/// The chance, at most, that mixed results on head and none on the control are luck.
const SIGNIFICANCE: f64 = 0.01;

enum Stop {
    Rejected(Rejection),
    Failed(VerifierError),
}

impl From<VerifierError> for Stop {
    fn from(error: VerifierError) -> Self {
        Self::Failed(error)
    }
}

fn reject<T>(reason: KillReason, detail: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Rejected(Rejection { reason, detail: detail.into() }))
}

/// The two variants that a script must tell apart.
struct Pair {
    accused: Variant,
    control: Variant,
    control_name: &'static str,
}

fn pair(subject: &Subject, experiment: &Experiment, is_forbidden: impl Fn(&str) -> bool) -> Result<Pair, Stop> {
    let apply = |edits: &[Edit]| {
        if let Some(edit) = edits.iter().find(|edit| is_forbidden(&clean_path(&edit.path).unwrap_or_default())) {
            return reject(KillReason::NoValidReproduction, format!("it edits {}, which is a test", edit.path));
        }
        Variant::edited(subject, Side::Head, edits)?.or_else(|why| reject(KillReason::NoValidReproduction, why))
    };
    let is_mutant = !experiment.mutant.is_empty();
    // Head has no implementation, so any script fails on it.
    if subject.stage() == Stage::Tests {
        if !is_mutant || experiment.fix.is_empty() {
            return reject(
                KillReason::NoValidReproduction,
                "it needs a wrong implementation as `mutant`, and a faithful one as `fix`",
            );
        }
        let (accused, control) = (apply(&experiment.mutant)?, apply(&experiment.fix)?);
        return Ok(Pair { accused, control, control_name: "with the faithful implementation" });
    }
    let edits = if is_mutant { &experiment.mutant } else { &experiment.fix };
    let edited = apply(edits)?;
    Ok(match (is_mutant, edits.is_empty()) {
        (true, _) => Pair { control: edited.undone(), accused: edited, control_name: "on plain head" },
        (_, true) => Pair { accused: edited, control: Variant::plain(Side::Base), control_name: "on base" },
        _ => Pair { accused: edited.undone(), control: edited, control_name: "with the fix" },
    })
}

pub(crate) fn hold(bench: &Bench, brief: &TrialBrief) -> Result<Trial, VerifierError> {
    let mut court = Court { bench, brief, experiment: &brief.experiment, trial: Trial::default(), failing: None };
    match court.sit() {
        Ok(()) => court.trial.accused.iter().try_for_each(|tally| health::check_not_denied(bench, &tally.sample))?,
        Err(Stop::Failed(error)) => return Err(error),
        // A builder must not be rid of a finding by breaking its script.
        Err(Stop::Rejected(_)) if court.failing.is_some() && bench.subject.is_builders() => {
            return Ok(Trial { accused: court.failing, frozen: true, ..Trial::default() });
        }
        Err(Stop::Rejected(rejection)) => {
            if rejection.reason != KillReason::ReadsSource && !court.trial.cured {
                health::check(bench, brief, &court.trial)?;
            }
            court.trial.on_base = court.fails_alike_on_base()?;
            court.trial.accused = court.trial.accused.or(court.failing);
            court.trial.rejection = Some(rejection);
        }
    }
    Ok(court.trial)
}

struct Court<'a> {
    bench: &'a Bench<'a>,
    brief: &'a TrialBrief,
    experiment: &'a Experiment,
    trial: Trial,
    /// The runs on head of a stored script that still does not pass.
    failing: Option<Tally>,
}

impl Court<'_> {
    fn sit(&mut self) -> Result<(), Stop> {
        if self.experiment.script.is_empty() {
            return reject(KillReason::NotReproduced, "the drafter could write no script that shows it");
        }
        if self.experiment.symptom.trim().is_empty() {
            return reject(KillReason::NotReproduced, "the script names no symptom");
        }
        // First, since the stored fix no longer applies to code that was mended.
        if self.brief.is_rerun && self.experiment.mutant.is_empty() {
            let tally = seek_symptom(self.bench, &Variant::plain(Side::Head), self.experiment)?;
            if tally.sample.passed() {
                (self.trial.accused, self.trial.cured) = (Some(tally), true);
                return reject(KillReason::NotReproduced, "its script passes now");
            }
            self.failing = Some(tally);
        }
        // A library may keep code in a directory named like one for tests. The accused file is judged by its name alone.
        let is_test = |path: &str| is_test_path(if path == self.brief.path { file_name(path) } else { path });
        let pair = pair(&self.bench.subject, self.experiment, is_test)?;
        self.sample(&pair)?;
        self.check_for_reading(&pair)?;
        if !self.experiment.mutant.is_empty() {
            return self.check_mutant_survives(&pair);
        }
        if !self.experiment.fix.is_empty() {
            (self.trial.on_base, self.trial.replacements) = (self.is_on_base()?, replacements::of(&pair.control));
            let tests =
                self.bench.green_tests_of(&self.brief.path)?.map(|tests| self.bench.run_tests(&pair.control, &tests));
            self.trial.tests = tests.transpose()?;
        }
        Ok(())
    }

    fn run(&self, variant: &Variant) -> Result<Observed, VerifierError> {
        self.bench.run(variant, &self.experiment.script)
    }

    fn shows_within(&self, variant: &Variant, runs: u32) -> Result<bool, VerifierError> {
        for _ in 0..runs {
            if self.run(variant)?.shows(&self.experiment.symptom) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the runs so far, and how many showed the symptom.
    fn run_accused(&mut self, pair: &Pair) -> Result<(u32, u32), Stop> {
        let observed = self.run(&pair.accused)?;
        let tally = record(&mut self.trial.accused, &observed, observed.shows(&self.experiment.symptom), true);
        if !matches!(observed.ending, Ending::Exit(_)) {
            tally.sample = observed.kept();
            return reject(KillReason::NotReproduced, format!("the script was {}", observed.ending));
        }
        Ok((tally.runs, tally.as_required))
    }

    /// One failure is enough: a fix that works only sometimes was not shown to work.
    fn run_control(&mut self, pair: &Pair) -> Result<(), Stop> {
        let observed = self.run(&pair.control)?;
        record(&mut self.trial.control, &observed, observed.passed(), false);
        if observed.passed() {
            return Ok(());
        }
        reject(
            KillReason::NoValidReproduction,
            format!("the script also fails {} ({})", pair.control_name, observed.ending),
        )
    }

    fn sample(&mut self, pair: &Pair) -> Result<(), Stop> {
        let started = Instant::now();
        let (mut runs, mut shown) = (0, 0);
        for _ in 0..RUNS_MIN {
            (runs, shown) = self.run_accused(pair)?;
        }
        if shown == 0 {
            let failed = self.trial.accused.as_ref().map(|tally| &tally.sample).filter(|sample| !sample.passed());
            let what = match failed.map(|sample| sample.output.lines().last().unwrap_or("no output")) {
                Some(last_line) => format!("fails without printing its symptom ({})", clip(last_line, 200)),
                None => "passes on the accused code".to_owned(),
            };
            return reject(KillReason::NotReproduced, format!("the script {what}"));
        }
        for _ in 0..RUNS_MIN {
            self.run_control(pair)?;
        }
        while runs < RUNS_MAX && (shown < runs || (runs < RUNS_WHILE_QUICK && started.elapsed() < QUICK)) {
            (runs, shown) = self.run_accused(pair)?;
            self.run_control(pair)?;
        }
        self.trial.flaky = shown < runs;
        if self.trial.flaky && chance_of_luck(shown, runs) > SIGNIFICANCE {
            return reject(
                KillReason::NotReproduced,
                format!("the symptom showed in {shown} of {runs} runs, which may be luck"),
            );
        }
        Ok(())
    }

    fn check_for_reading(&mut self, pair: &Pair) -> Result<(), Stop> {
        const FOOLED: &str =
            "a comment in the source changes the script's result, so it tests the text, not the behaviour";
        let has_edits = pair.control.side == Side::Head;
        if let Some(word) = introspection(&self.experiment.script, &pair.control) {
            return reject(KillReason::ReadsSource, format!("the script inspects the code with `{word}`"));
        }
        let tries = if self.trial.flaky { RUNS_MAX } else { RUNS_MIN };
        if has_edits && !self.shows_within(&with_decoys(&pair.accused, &pair.control), tries)? {
            return reject(KillReason::ReadsSource, FOOLED);
        }
        let wired = self.wired(pair)?.map(|wired| self.run(&with_decoys(&wired, &pair.accused))).transpose()?;
        // With no edits the accused code is wired, so its run is right to fail.
        let ran_as_usual = |run: &Observed| run.passed() || (!has_edits && run.shows(&self.experiment.symptom));
        let is_usual = wired.as_ref().is_some_and(ran_as_usual);
        if !is_usual && has_edits && !self.run(&with_decoys(&pair.control, &pair.accused))?.passed() {
            return reject(KillReason::ReadsSource, FOOLED);
        }
        self.trial.tripwire = Some(match wired {
            Some(run) if run.left(MARK) => Tripwire::Fired,
            Some(_) if is_usual => {
                return reject(KillReason::ReadsSource, "the script never runs the code in question");
            }
            _ => Tripwire::Skipped,
        });
        Ok(())
    }

    /// The control with its tripwires; head, where the control is base.
    fn wired(&self, pair: &Pair) -> Result<Option<Variant>, VerifierError> {
        let mut variant = if pair.control.side == Side::Base { pair.accused.clone() } else { pair.control.clone() };
        if !self.experiment.mutant.is_empty() {
            // A faithful implementation has spans of its own.
            for file in variant.files.iter_mut().filter(|file| file.spans.is_empty()) {
                let mutated = pair.accused.files.iter().filter(|mutated| mutated.path == file.path);
                file.spans = mutated.map(|mutated| mutated.original_span()).collect();
            }
            return Ok(wire(&variant, None));
        }
        let tree = self.bench.subject.tree(Side::Head).ok_or(VerifierError::NoTree)?;
        let mut accused = None;
        if self.brief.side == Side::Head
            && tree.file(&self.brief.path).is_some()
            && let Ok(file) = variant.open(tree, &self.brief.path)?
        {
            let span = file.place_of_line(self.brief.line);
            accused = variant.files.iter().position(|file| file.path == self.brief.path).zip(span);
        }
        Ok(wire(&variant, accused))
    }

    fn is_on_base(&self) -> Result<bool, VerifierError> {
        let Ok(fixed) = Variant::edited(&self.bench.subject, Side::Base, &self.experiment.fix)? else {
            return Ok(false);
        };
        // With head's dependencies, base would show a defect that came with them.
        if self.bench.trust(Side::Base).is_err() {
            return Ok(false);
        }
        let tries = if self.trial.flaky { RUNS_MAX } else { 1 };
        Ok(self.shows_within(&fixed.undone(), tries)? && self.run(&fixed)?.passed())
    }

    /// For a stored script whose fix no longer serves. With no control, only a file that the change leaves alone is cleared.
    fn fails_alike_on_base(&self) -> Result<bool, VerifierError> {
        let is_changed = self.bench.subject.changes(&self.brief.path);
        let Some(on_head) = self.failing.as_ref().filter(|it| it.as_required > 0 && !is_changed) else {
            return Ok(false);
        };
        Ok(self.bench.trust(Side::Base).is_ok() && self.run(&Variant::plain(Side::Base))?.kept() == on_head.sample)
    }

    fn check_mutant_survives(&mut self, pair: &Pair) -> Result<(), Stop> {
        let is_unbuilt = self.bench.subject.stage() == Stage::Tests;
        let ours = match is_unbuilt {
            true => self
                .bench
                .suite_of(&self.brief.path)
                .or(self.bench.suite_of(&self.experiment.mutant[0].path))
                .map(script_of),
            false => self.bench.green_tests_of(&self.experiment.mutant[0].path)?,
        };
        let Some(command) = ours.as_ref().or(self.experiment.tests.as_ref().filter(|_| !is_unbuilt)) else {
            return reject(KillReason::NoValidReproduction, "a mutant needs `tests`, the command that stays green");
        };
        let is_green = self.trial.tests.insert(self.bench.run_tests(&pair.accused, command)?).passed();
        if is_green && !is_unbuilt {
            return Ok(());
        }
        match self.bench.run_tests(&pair.control, command)? {
            // A test that no implementation can turn green would kill every finding.
            control if !control.passed() && is_unbuilt && self.brief.last_draft => {
                let said = clip(control.output.lines().last().unwrap_or("no output"), 200);
                let remedy = "if one is red for another reason, mend it, or leave it out with --rails-command";
                Err(VerifierError::Environment(format!("no faithful draft turned the tests green ({said}); {remedy}"))
                    .into())
            }
            control if !control.passed() => reject(
                KillReason::NoValidReproduction,
                format!("the tests fail {}: {}", pair.control_name, control.output),
            ),
            _ if is_green => Ok(()),
            _ => {
                self.trial.cured = self.brief.is_rerun;
                reject(KillReason::NotReproduced, "the tests catch the mutant")
            }
        }
    }
}

/// Keeps as the sample the first run whose `is_as_required` equals `telling`, or else the first of all.
fn record<'a>(tally: &'a mut Option<Tally>, observed: &Observed, is_as_required: bool, telling: bool) -> &'a mut Tally {
    let tally = tally.get_or_insert_with(|| Tally { runs: 0, as_required: 0, sample: observed.kept() });
    let telling_so_far = if telling { tally.as_required } else { tally.runs - tally.as_required };
    if is_as_required == telling && telling_so_far == 0 {
        tally.sample = observed.kept();
    }
    tally.runs += 1;
    tally.as_required += u32::from(is_as_required);
    tally
}

/// Fisher's exact test, one-sided: the chance that all the failures of two equal sides fall on one.
fn chance_of_luck(failures: u32, runs_a_side: u32) -> f64 {
    (0..failures).map(|index| f64::from(runs_a_side - index) / f64::from(2 * runs_a_side - index)).product()
}

/// The accused side and the control of a stored trial, once more.
pub(crate) fn replay(bench: &Bench, experiment: &Experiment) -> Result<(Tally, Tally), VerifierError> {
    let pair = pair(&bench.subject, experiment, |_| false).map_err(|stop| match stop {
        Stop::Failed(error) => error,
        Stop::Rejected(rejection) => VerifierError::Environment(format!("it cannot be run: {}", rejection.detail)),
    })?;
    let observed = bench.run(&pair.control, &experiment.script)?;
    let control = Tally { runs: 1, as_required: observed.passed().into(), sample: observed.kept() };
    Ok((seek_symptom(bench, &pair.accused, experiment)?, control))
}

/// Runs until the symptom shows. A quick script that passes is tried many times, as its defect may be flaky.
pub(crate) fn seek_symptom(bench: &Bench, variant: &Variant, experiment: &Experiment) -> Result<Tally, VerifierError> {
    let (started, mut tally) = (Instant::now(), None);
    loop {
        let observed = bench.run(variant, &experiment.script)?;
        let tally = record(&mut tally, &observed, observed.shows(&experiment.symptom), true);
        if !observed.passed() {
            tally.sample = observed.kept();
        }
        if !observed.passed() || tally.runs >= RUNS_MAX || (tally.runs >= RUNS_MIN && started.elapsed() >= QUICK) {
            return Ok(tally.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seven_failures_in_twenty_are_the_least_that_count() {
        assert!((chance_of_luck(3, 3) - 1.0 / 20.0).abs() < 1e-12);
        assert!(chance_of_luck(6, RUNS_MAX) > SIGNIFICANCE && chance_of_luck(7, RUNS_MAX) < SIGNIFICANCE);
    }
}
