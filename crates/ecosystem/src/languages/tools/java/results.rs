//! Reads what the probes of Maven and Gradle record.

use std::sync::LazyLock;

use regex::Regex;

use crate::junit;
use crate::patterns::compile;
use crate::runners::{Outcome, Report, Test, json_lines};

/// Reads Maven's errors and Surefire's reports. A module that does not build is reported as one failed test.
pub(super) fn maven(text: &str, root: &str) -> Report {
    let mut report = Report::default();
    let mut is_whole = true;
    for (kind, content) in text.split('\x0c').filter_map(|part| part.split_once('\n')) {
        match kind {
            "log" => {
                is_whole &=
                    !content.contains("SurefireBooterForkException") && !content.contains("There was a timeout");
                report.tests.extend(failed_goals(content));
            }
            "report" => {
                let of_class = junit::read(content, root);
                is_whole &= of_class.is_finished;
                report.tests.extend(of_class.tests);
            }
            "end" => report.is_finished = is_whole,
            _ => {}
        }
    }
    report
}

/// A goal is named without its plugin's version, which a change may raise.
fn failed_goals(log: &str) -> impl Iterator<Item = Test> {
    static FAILED_GOAL: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?m)^\[ERROR\] Failed to execute goal (?:\S+:(?<goal>\S+) \(.*?\) )?on project (?<module>\S+): (?<cause>.*)",
        )
    });
    let failures = FAILED_GOAL.captures_iter(log);
    failures
        .filter(|found| !found["cause"].starts_with("There are test failures"))
        .map(|found| {
            let goal = found.name("goal").map_or("dependencies", |goal| goal.as_str());
            Test::failure_to_build(&format!("{}: {goal}", &found["module"]))
        })
}

/// Reads the events of the init script. A task that fails for another reason than a failed test is reported as one
/// failed test.
pub(super) fn gradle(text: &str) -> Report {
    let mut report = Report::default();
    let mut has_crashed = false;
    for event in json_lines(text) {
        let field = |name: &str| event[name].as_str().unwrap_or_default();
        match field("event") {
            "test" => {
                let outcome = match field("result") {
                    "SUCCESS" => Outcome::Passed,
                    "SKIPPED" => Outcome::Skipped,
                    _ => Outcome::Failed,
                };
                report
                    .tests
                    .push(junit::test_named(field("suite"), field("name"), outcome));
            }
            "failed-task" if !field("cause").starts_with("There were failing tests") => {
                has_crashed |= event["isTest"] == true;
                report.tests.push(Test::failure_to_build(field("name")));
            }
            "end" => report.is_finished = !has_crashed,
            _ => {}
        }
    }
    report
}

#[cfg(test)]
pub(super) const SAMPLES: &[(&str, &str, &str)] = &[
    // One module does not compile, and another runs its tests.
    (
        "maven",
        "\x0clog\n[ERROR] Failed to execute goal a:b:3.1:testCompile (default) on project core: Compilation failure\n\
         [ERROR] Failed to execute goal on project web: Could not resolve dependencies\n\
         [ERROR] Failed to execute goal a:c:2.2:test (default-test) on project app: There are test failures.\n\
         \x0creport\n<testsuite><testcase classname='A' name='x'/>\
         <testcase classname='A' name='y'><error/></testcase></testsuite>\x0cend\n",
        "core: testCompile Failed, web: dependencies Failed, A: x Passed, A: y Failed; finished: true",
    ),
    // A test ends its JVM.
    (
        "maven",
        "\x0clog\n[ERROR] org.apache.maven.surefire.booter.SurefireBooterForkException: The forked VM terminated\n\
         \x0creport\n<testsuite><testcase classname='A' name='x'/></testsuite>\x0cend\n",
        "A: x Passed; finished: false",
    ),
    ("maven", "\x0creport\n<testsuite><testc\x0cend\n", "; finished: false"),
    (
        "gradle",
        r#"{"event":"test","suite":"A","name":"x()","result":"FAILURE"}
           {"event":"test","suite":"A","name":"y()","result":"SKIPPED"}
           {"event":"failed-task","name":":test","isTest":true,"cause":"There were failing tests. See the report"}
           {"event":"failed-task","name":":web:compileJava","isTest":false,"cause":"Compilation failed"}
           {"event":"end"}"#,
        "A: x() Failed, A: y() Skipped, :web:compileJava Failed; finished: true",
    ),
    // A test ends its JVM.
    (
        "gradle",
        r#"{"event":"failed-task","name":":test","isTest":true,"cause":"Process finished with non-zero exit value 3"}
           {"event":"end"}"#,
        ":test Failed; finished: false",
    ),
];
