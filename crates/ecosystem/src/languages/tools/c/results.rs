//! Reads what the probes of ctest and Meson record.

use roxmltree::Node;
use serde_json::Value;

use crate::junit;
use crate::runners::{Outcome, Report, Test};

/// Reads ctest's JUnit report.
pub(super) fn ctest(text: &str, root: &str) -> Report {
    let mut report = junit::read_with(text, root, ctest_outcome);
    for test in &mut report.tests {
        // GoogleTest's tests are registered as `Suite.Name/PARAMETER`, and declared by their name alone.
        if let Some((_, name)) = test.declared_as.rsplit_once('.') {
            test.declared_as = name.split('/').next().unwrap_or(name).to_owned();
        }
    }
    report
}

/// Returns the outcome of a test. The report marks a test whose program was not built as skipped, but ctest counts that
/// test as failed, and so does this function.
fn ctest_outcome(case: Node) -> Outcome {
    let mut messages = case.children().filter_map(|child| child.attribute("message"));
    match case.attribute("status") {
        Some("run") => Outcome::Passed,
        Some("disabled") => Outcome::Skipped,
        Some("notrun") if messages.any(|message| message.starts_with("SKIP_")) => Outcome::Skipped,
        _ => Outcome::Failed,
    }
}

/// Reads Meson's log. The probe adds a line for each test that did not build, and the line `end`.
pub(super) fn meson(text: &str) -> Report {
    let mut report = Report::default();
    let mut is_interrupted = false;
    for line in text.lines() {
        if line == "end" {
            report.is_finished = !is_interrupted;
        } else if let Some(title) = line.strip_prefix("unbuilt ") {
            report.tests.push(meson_test(title, Outcome::Failed));
        } else if let Ok(entry) = serde_json::from_str::<Value>(line) {
            is_interrupted |= entry["result"] == "INTERRUPT";
            let outcome = match entry["result"].as_str() {
                Some("OK") => Outcome::Passed,
                Some("SKIP" | "IGNORED" | "EXPECTEDFAIL" | "INTERRUPT") => Outcome::Skipped,
                _ => Outcome::Failed,
            };
            report
                .tests
                .push(meson_test(entry["name"].as_str().unwrap_or_default(), outcome));
        }
    }
    report
}

/// A title has the test's project and suites before its name.
fn meson_test(title: &str, outcome: Outcome) -> Test {
    let name = title.rsplit([':', '/']).next().unwrap_or(title);
    Test::new(title.to_owned(), name.trim(), outcome)
}

#[cfg(test)]
pub(super) const SAMPLES: &[(&str, &str, &str)] = &[
    (
        "ctest",
        "<testsuite><testcase name='a' status='run'/><testcase name='b' status='fail'><failure/></testcase>\
         <testcase name='c' status='notrun'><skipped message='Unable to find executable'/></testcase>\
         <testcase name='d' status='notrun'><skipped message='SKIP_RETURN_CODE=77'/></testcase>\
         <testcase name='e' status='disabled'/></testsuite>",
        "a Passed, b Failed, c Failed, d Skipped, e Skipped; finished: true",
    ),
    (
        "meson",
        "{\"name\":\"a\",\"result\":\"OK\"}\n{\"name\":\"b\",\"result\":\"TIMEOUT\"}\n\
         {\"name\":\"c\",\"result\":\"EXPECTEDFAIL\"}\nunbuilt shop:unit / d\nend\n",
        "a Passed, b Failed, c Skipped, shop:unit / d Failed; finished: true",
    ),
    (
        "meson",
        "{\"name\":\"a\",\"result\":\"FAIL\"}\n{\"name\":\"b\",\"result\":\"INTERRUPT\"}\nend\n",
        "a Failed, b Skipped; finished: false",
    ),
];
