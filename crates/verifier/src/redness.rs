//! Tests that come before their implementation must be red, and for their behaviour.

use prosecute_ecosystem::output;
use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::rails::{RailsRuns, RailsStatus, Suite};
use prosecute_protocol::text::clip;
use prosecute_repo::mask::mask;
use prosecute_repo::{is_test_path, new_tests};

use crate::audit::script_of_one;
use crate::bench::{Bench, script_of};
use crate::edits::Variant;
use crate::sandbox::Observed;
use crate::{Lack, VerifierError, diagnosis};

const TESTS_TRIED_ALONE_MAX: usize = 20;
const PASS_ALREADY: &str =
    "passes the new tests already, or does not collect them; have it run them, and make them fail first";

/// The line that shows a run to have failed before it could test anything.
fn failure_to_load(run: &Observed) -> Option<String> {
    let sign = output::failure_to_load(&run.output).map(|line| clip(&mask(line), 200));
    sign.or_else(|| (!matches!(run.ending, Ending::Exit(..=125))).then(|| run.ending.to_string()))
}

pub(crate) fn confirm(bench: &Bench, suite: &Suite) -> Result<RailsRuns, VerifierError> {
    let script = script_of(suite);
    // All of the output, since what is kept of a run lacks its middle.
    let whole = bench.run_within(&Variant::plain(Side::Head), &script, bench.verifier.options.limits_for_projects())?;
    let head = whole.kept();
    let counts = output::count_tests(&whole.output);
    let runs = RailsRuns { head: head.clone(), base: None, ruling: None, tests: None, counts: Some(counts) };
    let ruled = |status, reason| Ok(RailsRuns { ruling: Some((status, reason)), ..runs.clone() });
    if head.passed() {
        return ruled(RailsStatus::Unfit, PASS_ALREADY.to_owned());
    }
    if let Some(lack) = diagnosis::of_surroundings(bench, &head) {
        return Err(Lack::new(format!("a run failed ({}), and {}", head.ending, lack.what), lack.remedy).into());
    }
    if head.ending == Ending::Exit(127) {
        return Err(diagnosis::lacking(&format!("the runner of the tests ({})", diagnosis::error_line(&head))).into());
    }
    if !bench.has_its_dependencies(Side::Head)? {
        bench.trust(Side::Head)?;
    }
    if let Some(sign) = failure_to_load(&whole) {
        let remedy = "give the tests stubs to call, so that they fail for their behaviour";
        return ruled(RailsStatus::Unfit, format!("fails before it tests anything ({sign}); {remedy}"));
    }
    let (had_tests, counts_none) = (bench.stored_change.had_tests(&suite.project), counts.ran == 0);
    let without = (had_tests || counts_none).then(|| bench.run_tests(&with_old_tests(bench)?, &script)).transpose()?;
    if counts_none && without.as_ref() == Some(&head) {
        let said = clip(head.output.lines().last().unwrap_or("no output"), 200);
        return Err(Lack::new(format!("it fails alike without the new tests ({said})"), "mend the command").into());
    }
    if had_tests && without.is_some_and(|run| !run.passed()) {
        match fails_alone(bench, suite)? {
            Some(true) => {}
            Some(false) => return ruled(RailsStatus::Unfit, PASS_ALREADY.to_owned()),
            None => {
                let base = bench.run_tests(&Variant::plain(Side::Base), &script)?;
                if !base.passed() {
                    return Ok(RailsRuns { base: Some(base), ..runs });
                }
            }
        }
    }
    ruled(RailsStatus::RedAsMeant, "the new tests fail, and not for want of something to load".to_owned())
}

/// Head, with the files of tests as base has them. If that is green, it is the new tests that fail.
fn with_old_tests(bench: &Bench) -> Result<Variant, VerifierError> {
    let (stored_change, mut variant) = (&bench.stored_change, Variant::plain(Side::Head));
    let head = stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    for diff in stored_change.files().iter().filter(|it| is_test_path(&it.path) && head.file(&it.path).is_some()) {
        let old = stored_change.text(Side::Base, stored_change.base_path(&diff.path))?.unwrap_or_default();
        if let Ok(file) = variant.open(head, &diff.path)? {
            file.content = old.into_bytes();
        }
    }
    Ok(variant)
}

/// Whether a new test fails by itself. None where they cannot be run one by one.
fn fails_alone(bench: &Bench, suite: &Suite) -> Result<Option<bool>, VerifierError> {
    let Some(project) = bench.stored_change.projects().iter().find(|it| it.suite.as_ref() == Some(suite)) else {
        return Ok(None);
    };
    let tests = new_tests(bench.stored_change.files()).into_iter().filter(|(path, ..)| project.contains(path));
    let mut fails = None;
    for script in tests.filter_map(|(path, _, name)| script_of_one(project, path, name)).take(TESTS_TRIED_ALONE_MAX) {
        if *fails.insert(!bench.run_tests(&Variant::plain(Side::Head), &script)?.passed()) {
            break;
        }
    }
    Ok(fails)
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
            ("error: could not compile `cache` (test \"a\") due to 1 previous error", true),
            ("FAIL\tcache [build failed]", true),
            ("=== no tests ran in 0.01s ===", true),
            ("  error: 'nope is not a function'", true),
            ("AttributeError: 'T' object has no attribute 'assertEquall'", true),
            ("AssertionError: None != 'a'", false),
            ("AssertionError: ImportError not raised", false),
            ("    raise NotImplementedError\nNotImplementedError", false),
            ("thread 'a' panicked at src/lib.rs:2:5:\nnot yet implemented", false),
        ] {
            assert_eq!(
                failure_to_load(&Observed {
                    ending: Ending::Exit(1),
                    output: output.into(),
                    marks: Vec::new(),
                    results: Vec::new()
                })
                .is_some(),
                is_unloaded,
                "{output}"
            );
        }
    }
}
