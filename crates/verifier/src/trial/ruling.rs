//! Rules on one draft. The ruling is a pure function of what its runs showed.
//!
//! Invariant: a claim is refuted only by a run that is shown to have reached the accused code.
//! Invariant: the ruling uses a run's output only to see whether the run printed the draft's symptom.

use prosecute_protocol::finding::{Cause, Ending};

/// A symptom that shows in only some runs proves the claim if the chance that this is luck is at most this.
const SIGNIFICANCE: f64 = 0.01;

/// All that is known of a draft. A field that is None has not been observed yet.
#[derive(Debug, Clone, Default)]
pub(super) struct Observations {
    pub(super) has_script: bool,
    /// Why the draft cannot prove its claim whatever its runs show, such as a fix that does not apply.
    pub(super) flaw: Option<String>,
    pub(super) is_mutant: bool,
    /// The sandbox lacks dependencies or the project does not build, so a script may pass for the wrong reason.
    pub(super) is_environment_faulty: bool,
    pub(super) accused: Option<AccusedRuns>,
    /// Whether the script ran or loaded the accused code. This is observed only for a script that always passed.
    pub(super) passing_script_reaches: Option<bool>,
    /// The ending of the control's first failed run, or exit 0 if every run passed.
    pub(super) control: Option<Ending>,
    pub(super) decoy: Option<Decoy>,
    pub(super) contact: Option<Contact>,
    pub(super) tests: Option<MutantTests>,
}

/// The counts of the runs on the accused side.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct AccusedRuns {
    pub(super) runs: u32,
    pub(super) passed: u32,
    /// The number of runs that failed and printed the symptom.
    pub(super) with_symptom: u32,
    /// Whether a run printed the symptom and still exited 0, as when a pipe loses the exit code.
    pub(super) has_passed_with_symptom: bool,
    /// The limit at which a run was stopped, if any was.
    pub(super) stopped: Option<Ending>,
}

/// What happened when each side was given the other's text where it cannot run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Decoy {
    /// The decoys did not change the script's result, or the language has none.
    Ignored,
    /// A decoy changed the script's result, so the script reads the source.
    Fooled,
    /// The decoy breaks the file, whatever text it holds.
    Unusable,
}

/// How a script uses the accused code, given that it fails on the accused side and passes on the control.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Contact {
    /// A tripwire fired, on either side.
    Ran,
    /// No tripwire fired, but the script ends differently once the files are spoiled.
    Loaded,
    /// There is no place for a tripwire.
    Unknown,
    /// No tripwire fired, and spoiling the files did not change the script's result.
    None,
}

/// What the project's tests make of a mutant.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum MutantTests {
    Miss,
    Catch,
    FailWithoutIt,
    NoCommand,
}

/// What the runs say of the draft's claim.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Ruling {
    Holds,
    Refuted(&'static str),
    Inconclusive(Cause, String),
}

/// The observation that a ruling needs next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Missing {
    Accused,
    Reach,
    Control,
    Decoy,
    Contact,
    Tests,
}

fn inconclusive(cause: Cause, detail: impl Into<String>) -> Result<Ruling, Missing> {
    Ok(Ruling::Inconclusive(cause, detail.into()))
}

/// Returns the ruling, or else the observation that must be made before there can be a ruling.
pub(super) fn rule(seen: &Observations) -> Result<Ruling, Missing> {
    if !seen.has_script {
        return inconclusive(Cause::NoEvidence, "the drafter gave no script");
    }
    // A flawed mutant leaves nothing to run. With a flawed fix, the script can still pass on head and refute the claim.
    if seen.is_mutant
        && let Some(flaw) = &seen.flaw
    {
        return inconclusive(Cause::InvalidDraft, flaw);
    }
    let accused = seen.accused.ok_or(Missing::Accused)?;
    if let Some(ending) = accused.stopped {
        return inconclusive(Cause::Limit, format!("the script was {ending}"));
    }
    if accused.passed == accused.runs && accused.has_passed_with_symptom {
        return inconclusive(Cause::InvalidDraft, "the script prints its symptom, but exits 0");
    }
    if accused.passed == accused.runs {
        return rule_on_passing_script(seen);
    }
    if let Some(flaw) = &seen.flaw {
        return inconclusive(Cause::InvalidDraft, flaw);
    }
    if accused.with_symptom == 0 {
        return inconclusive(Cause::ScriptFailed, "the script fails without printing its symptom");
    }
    match seen.control.ok_or(Missing::Control)? {
        Ending::Exit(0) => {}
        Ending::Exit(code) => {
            return inconclusive(
                Cause::FailsOnBothSides,
                format!("the script fails on its control too (exit {code})"),
            );
        }
        ending => return inconclusive(Cause::Limit, format!("on its control, the script was {ending}")),
    }
    if accused.with_symptom < accused.runs && chance_of_luck(accused.with_symptom, accused.runs) > SIGNIFICANCE {
        let detail = format!(
            "the symptom showed in {} of {} runs, which may be luck",
            accused.with_symptom, accused.runs
        );
        return inconclusive(Cause::Unsteady, detail);
    }
    rule_on_failing_script(seen)
}

fn rule_on_passing_script(seen: &Observations) -> Result<Ruling, Missing> {
    if seen.is_environment_faulty {
        return inconclusive(
            Cause::Environment,
            "the script passes, but not in the environment that the code asks for",
        );
    }
    if seen.passing_script_reaches.ok_or(Missing::Reach)? {
        return Ok(Ruling::Refuted("the script uses the accused code, and passes"));
    }
    inconclusive(
        Cause::NotReached,
        "the script passes, but it neither runs nor loads the accused code, or it runs no test",
    )
}

/// Rules on a script that fails on the accused side and passes on the control.
fn rule_on_failing_script(seen: &Observations) -> Result<Ruling, Missing> {
    if seen.decoy.ok_or(Missing::Decoy)? == Decoy::Fooled {
        let detail = "text that cannot run changes the script's result, so it tests the source, not the behaviour";
        return inconclusive(Cause::ReadsSource, detail);
    }
    if seen.contact.ok_or(Missing::Contact)? == Contact::None {
        return inconclusive(
            Cause::NotReached,
            "the script neither runs nor loads the code in question",
        );
    }
    if !seen.is_mutant {
        return Ok(Ruling::Holds);
    }
    match seen.tests.ok_or(Missing::Tests)? {
        MutantTests::Miss => Ok(Ruling::Holds),
        MutantTests::Catch => Ok(Ruling::Refuted("the tests catch the mutant")),
        MutantTests::FailWithoutIt => inconclusive(Cause::FailsOnBothSides, "the tests fail without the mutant too"),
        MutantTests::NoCommand => inconclusive(
            Cause::InvalidDraft,
            "a mutant needs `tests`, the command that stays green",
        ),
    }
}

/// Returns the chance that all failures would fall on the accused side if both sides behaved alike. This is Fisher's
/// exact test, one-sided.
fn chance_of_luck(failures: u32, runs_a_side: u32) -> f64 {
    (0..failures)
        .map(|index| f64::from(runs_a_side - index) / f64::from(2 * runs_a_side - index))
        .product()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Change = fn(&mut Observations);

    fn runs(runs: u32, passed: u32, with_symptom: u32) -> Option<AccusedRuns> {
        Some(AccusedRuns {
            runs,
            passed,
            with_symptom,
            ..AccusedRuns::default()
        })
    }

    /// A draft that proves its claim.
    fn proving() -> Observations {
        Observations {
            has_script: true,
            accused: runs(8, 0, 8),
            control: Some(Ending::Exit(0)),
            decoy: Some(Decoy::Ignored),
            contact: Some(Contact::Ran),
            tests: Some(MutantTests::Miss),
            ..Observations::default()
        }
    }

    /// A draft that refutes its claim.
    fn refuting() -> Observations {
        Observations {
            accused: runs(8, 8, 0),
            passing_script_reaches: Some(true),
            ..proving()
        }
    }

    #[track_caller]
    fn check(start: Observations, table: &[(&str, Change, &str)]) {
        for (name, change, expected) in table {
            let mut seen = start.clone();
            change(&mut seen);
            let word = match rule(&seen) {
                Ok(Ruling::Holds) => "holds",
                Ok(Ruling::Refuted(_)) => "refuted",
                Ok(Ruling::Inconclusive(cause, _)) => cause.as_str(),
                Err(_) => "unobserved",
            };
            assert_eq!(word, *expected, "{name}");
        }
    }

    #[test]
    fn a_failing_script_proves_its_claim_or_nothing() {
        let stopped = |seen: &mut Observations| seen.accused.as_mut().unwrap().stopped = Some(Ending::TimedOut);
        check(
            proving(),
            &[
                ("all is as it should be", |_| {}, "holds"),
                ("7 of 20 runs show it", |seen| seen.accused = runs(20, 13, 7), "holds"),
                (
                    "the decoy breaks the file",
                    |seen| seen.decoy = Some(Decoy::Unusable),
                    "holds",
                ),
                (
                    "the code is only loaded",
                    |seen| seen.contact = Some(Contact::Loaded),
                    "holds",
                ),
                (
                    "there is no tripwire",
                    |seen| seen.contact = Some(Contact::Unknown),
                    "holds",
                ),
                (
                    "the environment is faulty",
                    |seen| seen.is_environment_faulty = true,
                    "holds",
                ),
                ("there is no script", |seen| seen.has_script = false, "no-evidence"),
                (
                    "the fix does not apply",
                    |seen| seen.flaw = Some(String::new()),
                    "invalid-draft",
                ),
                (
                    "it fails in another way",
                    |seen| seen.accused = runs(3, 0, 0),
                    "script-failed",
                ),
                (
                    "it fails in another way once",
                    |seen| seen.accused = runs(3, 2, 0),
                    "script-failed",
                ),
                ("it never ends", stopped, "limit"),
                (
                    "the control fails",
                    |seen| seen.control = Some(Ending::Exit(1)),
                    "fails-on-both-sides",
                ),
                (
                    "the control never ends",
                    |seen| seen.control = Some(Ending::TimedOut),
                    "limit",
                ),
                (
                    "6 of 20 runs show it",
                    |seen| seen.accused = runs(20, 14, 6),
                    "unsteady",
                ),
                (
                    "the decoy fools it",
                    |seen| seen.decoy = Some(Decoy::Fooled),
                    "reads-source",
                ),
                (
                    "it leaves the code alone",
                    |seen| seen.contact = Some(Contact::None),
                    "not-reached",
                ),
                ("the control was not run", |seen| seen.control = None, "unobserved"),
            ],
        );
    }

    #[test]
    fn a_passing_script_refutes_only_if_it_reached_the_code() {
        check(
            refuting(),
            &[
                ("it reached the code", |_| {}, "refuted"),
                (
                    "it offers no fix that applies",
                    |seen| seen.flaw = Some(String::new()),
                    "refuted",
                ),
                (
                    "it did not reach the code",
                    |seen| seen.passing_script_reaches = Some(false),
                    "not-reached",
                ),
                (
                    "it prints the symptom",
                    |seen| seen.accused.as_mut().unwrap().has_passed_with_symptom = true,
                    "invalid-draft",
                ),
                (
                    "its reach is not known",
                    |seen| seen.passing_script_reaches = None,
                    "unobserved",
                ),
                (
                    "the environment is faulty",
                    |seen| seen.is_environment_faulty = true,
                    "environment",
                ),
            ],
        );
    }

    #[test]
    fn a_mutant_is_refuted_only_by_tests_that_pass_without_it() {
        check(
            Observations {
                is_mutant: true,
                ..proving()
            },
            &[
                ("the tests miss it", |_| {}, "holds"),
                (
                    "the tests catch it",
                    |seen| seen.tests = Some(MutantTests::Catch),
                    "refuted",
                ),
                (
                    "the tests always fail",
                    |seen| seen.tests = Some(MutantTests::FailWithoutIt),
                    "fails-on-both-sides",
                ),
                (
                    "there are no tests",
                    |seen| seen.tests = Some(MutantTests::NoCommand),
                    "invalid-draft",
                ),
            ],
        );
        check(
            Observations {
                is_mutant: true,
                ..refuting()
            },
            &[(
                "it does not apply",
                |seen| seen.flaw = Some(String::new()),
                "invalid-draft",
            )],
        );
    }
}
