//! Reads the results of Jest, Vitest and Node's own test runner.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::runners::{Outcome, Report, Test, path_in_tree};

/// Reads Jest's JSON report, which Vitest writes too.
pub(super) fn jest(text: &str, root: &str) -> Report {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let mut report = Report {
        tests: Vec::new(),
        is_finished: json["testResults"].is_array(),
    };
    for result in json["testResults"].as_array().into_iter().flatten() {
        let file = path_in_tree(&result["name"], root);
        let file_name = file.as_deref().or(result["name"].as_str()).unwrap_or_default();
        let test = |name: String, title: &str, outcome| Test {
            file: file.clone(),
            ..Test::new(name, title, outcome)
        };
        let mut tests = Vec::new();
        for assertion in result["assertionResults"].as_array().into_iter().flatten() {
            let title = assertion["title"].as_str().unwrap_or_default();
            let name = format!(
                "{file_name}: {}",
                assertion["fullName"].as_str().unwrap_or(title).trim()
            );
            tests.push(test(name, title, Outcome::of_json(&assertion["status"])));
        }
        // In Jest, `message` repeats each failed test under a bullet. In Vitest, it holds only a failure of the file
        // itself.
        let message = result["message"].as_str().unwrap_or_default();
        let has_own_failure =
            message.contains("Test suite failed to run") || !(message.is_empty() || message.contains('●'));
        let has_failed_test = tests.iter().any(|test| test.outcome == Outcome::Failed);
        if result["status"] == "failed" && (has_own_failure || !has_failed_test) {
            tests.push(test(file_name.to_owned(), file_name, Outcome::Failed));
        }
        report.tests.extend(tests);
    }
    report
}

/// Reads the TAP of Node's own runner. A test with subtests is reported only if it fails and none of them does.
pub(super) fn tap(text: &str, root: &str) -> Report {
    static RESULT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?<not>not )?ok [0-9]+ - (?<name>.*?)(?<excused> # (?:SKIP|TODO).*)?$").expect("a fixed pattern")
    });
    let mut report = Report::default();
    // This stack holds each test that has begun and not ended, with the number of results before it.
    let mut open = Vec::<(String, usize)>::new();
    let mut details_end = None;
    for line in text.lines() {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if let Some(end) = details_end {
            if let (Some(location), Some(test)) = (content.strip_prefix("location: '"), report.tests.last_mut())
                && test.outcome == Outcome::Failed
            {
                test.failed_in
                    .get_or_insert(location.rsplitn(3, ':').last().unwrap_or_default().replace(root, ""));
            }
            details_end = (content != "..." || indent != end).then_some(end);
        } else if content == "---" {
            details_end = Some(indent);
        } else if let Some(title) = content.strip_prefix("# Subtest: ") {
            open.truncate(indent / 4);
            open.push((title.replace(root, ""), report.tests.len()));
        } else if content.starts_with("# ") && content.contains("generated asynchronous activity after the test ended")
        {
            report.tests.push(Test::new(
                "an error after a test had ended".to_owned(),
                "",
                Outcome::Failed,
            ));
        } else if let Some(result) = RESULT.captures(content) {
            let results_before = open.get(indent / 4).map_or(report.tests.len(), |(_, before)| *before);
            open.truncate(indent / 4);
            let outcome = match (result.name("excused"), result.name("not")) {
                (Some(_), _) => Outcome::Skipped,
                (None, Some(_)) => Outcome::Failed,
                (None, None) => Outcome::Passed,
            };
            let inner = &report.tests[results_before..];
            if inner.is_empty()
                || (outcome == Outcome::Failed && inner.iter().all(|test| test.outcome != Outcome::Failed))
            {
                let title = result["name"].replace(root, "");
                let titles: Vec<_> = open
                    .iter()
                    .map(|(title, _)| title.as_str())
                    .chain([title.as_str()])
                    .collect();
                let name = titles.join(" > ");
                report.tests.push(Test::new(name, &title.replace("\\#", "#"), outcome));
            }
        } else {
            report.is_finished |= line.starts_with("1..");
        }
    }
    report
}
