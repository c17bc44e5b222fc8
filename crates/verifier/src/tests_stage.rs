//! Checks the new tests at `--stage tests`, where they come before their implementation.
//!
//! Such tests must fail. They must fail because the behaviour is missing, and not because something does not load.

use prosecute_ecosystem::output;
use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::rails::{RailsRuns, RailsStatus, Suite};
use prosecute_protocol::text::clip;
use prosecute_repo::mask::mask;
use prosecute_repo::{is_test_path, new_tests};

use crate::audit::single_test_script;
use crate::edits::Variant;
use crate::runner::{ChangeRunner, script_of};
use crate::sandbox::Observed;
use crate::{EnvironmentProblem, VerifierError, diagnosis};

const TESTS_TRIED_ALONE_MAX: usize = 20;
const LINE_BYTES_MAX: usize = 200;
const PASS_ALREADY: &str =
    "passes the new tests already, or does not collect them; have it run them, and make them fail first";

/// What happened when the new tests were run one by one.
enum SingleRuns {
    OneFails,
    AllPass,
    /// The project has no command for a single test, or no new test was found.
    Impossible,
}

/// If the run failed before it could test anything, returns the line or the ending that shows this.
fn failure_to_load(run: &Observed) -> Option<String> {
    if let Some(line) = output::failure_to_load(&run.output) {
        return Some(clip(&mask(line), LINE_BYTES_MAX));
    }
    match run.ending {
        // A shell uses the higher exit codes for a command that could not start, or that a signal ended.
        Ending::Exit(..=125) => None,
        ending => Some(ending.to_string()),
    }
}

/// Runs the suite on head, and rules on whether the new tests fail as they should.
pub(crate) fn confirm(runner: &ChangeRunner, suite: &Suite) -> Result<RailsRuns, VerifierError> {
    let script = script_of(suite);
    // The checks below read the whole output, since the run that is kept for the report lacks the middle of it.
    let whole = runner.run_within(
        &Variant::plain(Side::Head),
        &script,
        runner.verifier.options.limits_for_projects(),
    )?;
    let head = whole.for_report();
    let counts = output::count_tests(&whole.output);
    let runs = RailsRuns {
        head: head.clone(),
        base: None,
        ruling: None,
        tests: None,
        counts: Some(counts),
    };
    let ruled = |status, reason| {
        Ok(RailsRuns {
            ruling: Some((status, reason)),
            ..runs.clone()
        })
    };
    if head.passed() {
        return ruled(RailsStatus::Unfit, PASS_ALREADY.to_owned());
    }
    if let Some(problem) = diagnosis::guess_from_environment(runner, &head) {
        return Err(EnvironmentProblem::new(
            format!("a run failed ({}), and {}", head.ending, problem.what),
            problem.remedy,
        )
        .into());
    }
    if head.ending == Ending::Exit(127) {
        return Err(diagnosis::missing_from_sandbox(&format!(
            "the runner of the tests ({})",
            diagnosis::error_line(&head)
        ))
        .into());
    }
    if !runner.has_its_dependencies(Side::Head)? {
        runner.require_sound_environment(Side::Head)?;
    }
    if let Some(sign) = failure_to_load(&whole) {
        let remedy = "give the tests stubs to call, so that they fail for their behaviour";
        return ruled(
            RailsStatus::Unfit,
            format!("fails before it tests anything ({sign}); {remedy}"),
        );
    }
    let had_tests = runner.stored_change.had_tests(&suite.project);
    let ran_no_test = counts.ran == 0;
    let without_new_tests = if had_tests || ran_no_test {
        Some(runner.run_tests(&with_old_tests(runner)?, &script)?)
    } else {
        None
    };
    if ran_no_test && without_new_tests.as_ref() == Some(&head) {
        let last_line = clip(head.output.lines().last().unwrap_or("no output"), LINE_BYTES_MAX);
        return Err(EnvironmentProblem::new(
            format!("it fails alike without the new tests ({last_line})"),
            "mend the command",
        )
        .into());
    }
    // If the old tests fail too, the failure of the suite does not show that a new test fails.
    if had_tests && without_new_tests.is_some_and(|run| !run.passed()) {
        match run_new_tests_singly(runner, suite)? {
            SingleRuns::OneFails => {}
            SingleRuns::AllPass => return ruled(RailsStatus::Unfit, PASS_ALREADY.to_owned()),
            SingleRuns::Impossible => {
                let base = runner.run_tests(&Variant::plain(Side::Base), &script)?;
                if !base.passed() {
                    return Ok(RailsRuns {
                        base: Some(base),
                        ..runs
                    });
                }
            }
        }
    }
    ruled(
        RailsStatus::RedAsMeant,
        "the new tests fail, and not for want of something to load".to_owned(),
    )
}

/// Returns head with base's version of each test file. If the suite passes there, the new tests are what fails on head.
fn with_old_tests(runner: &ChangeRunner) -> Result<Variant, VerifierError> {
    let stored_change = &runner.stored_change;
    let mut variant = Variant::plain(Side::Head);
    let head = stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    for diff in stored_change
        .files()
        .iter()
        .filter(|diff| is_test_path(&diff.path) && head.file(&diff.path).is_some())
    {
        let old = stored_change
            .text(Side::Base, stored_change.base_path(&diff.path))?
            .unwrap_or_default();
        if let Some(file) = variant.open(head, &diff.path)? {
            file.content = old.into_bytes();
        }
    }
    Ok(variant)
}

/// Runs the suite's new tests one by one, until one of them fails.
fn run_new_tests_singly(runner: &ChangeRunner, suite: &Suite) -> Result<SingleRuns, VerifierError> {
    let Some(project) = runner
        .stored_change
        .projects()
        .iter()
        .find(|project| project.suite.as_ref() == Some(suite))
    else {
        return Ok(SingleRuns::Impossible);
    };
    let tests = new_tests(runner.stored_change.files())
        .into_iter()
        .filter(|(path, ..)| project.contains(path));
    let scripts = tests.filter_map(|(path, _, name)| single_test_script(project, path, name));
    let mut outcome = SingleRuns::Impossible;
    for script in scripts.take(TESTS_TRIED_ALONE_MAX) {
        if !runner.run_tests(&Variant::plain(Side::Head), &script)?.passed() {
            return Ok(SingleRuns::OneFails);
        }
        outcome = SingleRuns::AllPass;
    }
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_to_load_is_told_from_a_failure_of_behaviour() {
        for (output, is_unloaded) in [
            ("E   ModuleNotFoundError: No module named 'cache'", true),
            ("ImportError: cannot import name 'Cache' from 'cache'", true),
            ("AttributeError: module 'cache' has no attribute 'Cache'", true),
            ("# Error [ERR_MODULE_NOT_FOUND]: Cannot find module '/tree/a.js'", true),
            ("  TypeError: cache.get is not a function", true),
            (
                "error: could not compile `cache` (test \"a\") due to 1 previous error",
                true,
            ),
            ("FAIL\tcache [build failed]", true),
            ("=== no tests ran in 0.01s ===", true),
            ("  error: 'nope is not a function'", true),
            ("AttributeError: 'T' object has no attribute 'assertEquall'", true),
            ("AssertionError: None != 'a'", false),
            ("AssertionError: ImportError not raised", false),
            ("    raise NotImplementedError\nNotImplementedError", false),
            ("thread 'a' panicked at src/lib.rs:2:5:\nnot yet implemented", false),
        ] {
            let run = Observed {
                ending: Ending::Exit(1),
                output: output.into(),
                marks: Vec::new(),
                results: Vec::new(),
            };
            assert_eq!(failure_to_load(&run).is_some(), is_unloaded, "{output}");
        }
    }
}
