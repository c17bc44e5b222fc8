//! Reads the outcome of each test from what a runner has written.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use prosecute_repo::clean_path;
use regex::Regex;
use serde_json::Value;

/// Every sandbox reports the tree under this name.
const TREE: &str = "/tree/";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Passed,
    Failed,
    Skipped,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Test {
    /// The name is the same on base and on head. A file that cannot be loaded is reported as one failed test.
    pub(super) name: String,
    /// The path of the test's file in the tree, if the runner reports it.
    pub(super) file: Option<String>,
    /// The function name or title of the test in its source, without parameters.
    pub(super) declared_as: String,
    /// Whether the test lies beside the code that it tests, as Rust's unit tests do, and not in a test file.
    pub(super) is_in_source: bool,
    /// The file of a failed test, if the runner reports it for failed tests only.
    pub(super) failed_in: Option<String>,
    pub(super) outcome: Outcome,
}

impl Test {
    fn new(name: String, declared_as: &str, outcome: Outcome) -> Self {
        Self { name, file: None, declared_as: declared_as.to_owned(), is_in_source: false, failed_in: None, outcome }
    }

    fn failure_to_build(unit: &str) -> Self {
        Self::new(unit.to_owned(), "", Outcome::Failed)
    }
}

/// What one invocation of a runner has reported.
#[derive(Debug, Default)]
pub(super) struct Report {
    pub(super) tests: Vec<Test>,
    /// Whether the runner got to the end of its tests, and did not crash or stop early.
    pub(super) is_finished: bool,
}

/// `format` is the word that our probes put into the file's name.
pub(super) fn read(format: &str, text: &str) -> Option<Report> {
    match format {
        "python" => Some(python(text)),
        "jest" => Some(jest(text)),
        "tap" => Some(tap(text)),
        "cargo" => Some(cargo(text)),
        "go" => Some(go(text)),
        _ => None,
    }
}

fn in_tree(path: &Value) -> Option<String> {
    clean_path(path.as_str()?.strip_prefix(TREE)?)
}

fn json_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok())
}

fn outcome_of(word: &Value) -> Outcome {
    match word.as_str() {
        Some("passed" | "pass") => Outcome::Passed,
        Some("failed" | "fail") => Outcome::Failed,
        _ => Outcome::Skipped,
    }
}

/// Reads the JSON lines that our probes write for pytest and unittest.
fn python(text: &str) -> Report {
    let mut report = Report::default();
    for line in json_lines(text) {
        report.is_finished |= line["end"] == true;
        let Some(name) = line["name"].as_str() else { continue };
        let function = name.split('[').next().and_then(|name| name.rsplit([':', '.']).next()).unwrap_or(name);
        let test = Test::new(name.to_owned(), function, outcome_of(&line["outcome"]));
        report.tests.push(Test { file: in_tree(&line["file"]), ..test });
    }
    report
}

/// Reads Jest's JSON report, which Vitest writes too.
fn jest(text: &str) -> Report {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let mut report = Report { tests: Vec::new(), is_finished: json["testResults"].is_array() };
    for result in json["testResults"].as_array().into_iter().flatten() {
        let file = in_tree(&result["name"]);
        let file_name = file.as_deref().or(result["name"].as_str()).unwrap_or_default();
        let test = |name: String, title: &str, outcome| Test { file: file.clone(), ..Test::new(name, title, outcome) };
        let mut tests = Vec::new();
        for assertion in result["assertionResults"].as_array().into_iter().flatten() {
            let title = assertion["title"].as_str().unwrap_or_default();
            let name = format!("{file_name}: {}", assertion["fullName"].as_str().unwrap_or(title).trim());
            tests.push(test(name, title, outcome_of(&assertion["status"])));
        }
        // Jest's message repeats each failed test under a bullet. Vitest's holds only a failure of the file itself.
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
fn tap(text: &str) -> Report {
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
                test.failed_in.get_or_insert(location.rsplitn(3, ':').last().unwrap_or_default().replace(TREE, ""));
            }
            details_end = (content != "..." || indent != end).then_some(end);
        } else if content == "---" {
            details_end = Some(indent);
        } else if let Some(title) = content.strip_prefix("# Subtest: ") {
            open.truncate(indent / 4);
            open.push((title.replace(TREE, ""), report.tests.len()));
        } else if content.starts_with("# ") && content.contains("generated asynchronous activity after the test ended")
        {
            report.tests.push(Test::new("an error after a test had ended".to_owned(), "", Outcome::Failed));
        } else if let Some(result) = RESULT.captures(content) {
            let results_before = open.get(indent / 4).map_or(report.tests.len(), |(_, before)| *before);
            open.truncate(indent / 4);
            let outcome = match (result.name("excused"), result.name("not")) {
                (Some(_), _) => Outcome::Skipped,
                (None, Some(_)) => Outcome::Failed,
                (None, None) => Outcome::Passed,
            };
            let inner = &report.tests[results_before..];
            if inner.is_empty() || (outcome == Outcome::Failed && inner.iter().all(|it| it.outcome != Outcome::Failed))
            {
                let title = result["name"].replace(TREE, "");
                let titles: Vec<_> = open.iter().map(|(title, _)| title.as_str()).chain([title.as_str()]).collect();
                let name = titles.join(" > ");
                report.tests.push(Test::new(name, &title.replace("\\#", "#"), outcome));
            }
        } else {
            report.is_finished |= line.starts_with("1..");
        }
    }
    report
}

/// Reads the text that `cargo test` prints, since its JSON is not stable. A test's output may stand between its name
/// and its outcome, so failures are also taken from the list at the end of each target.
fn cargo(text: &str) -> Report {
    static HEADING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^ +(?:Running (?<unit>unittests )?(?<path>\S+) \((?:.*/)?(?<binary>.*)-[0-9a-f]+\)|(?<docs>Doc-tests \S+))$";
        Regex::new(pattern).expect("a fixed pattern")
    });
    let mut report = Report::default();
    let mut target = CargoTarget::default();
    let mut is_in_list_of_failures = false;
    let mut has_crashed = false;
    for line in text.lines() {
        if let Some(heading) = HEADING.captures(line) {
            has_crashed |= target.cut_off(&mut report);
            target.is_in_source = heading.name("unit").or(heading.name("docs")).is_some();
            target.name = match heading.name("docs") {
                Some(docs) => docs.as_str().to_owned(),
                None => format!("{} ({})", &heading["path"], &heading["binary"]),
            };
        } else if line.starts_with("test result: ") {
            report.is_finished = true;
            target.finish(&mut report);
        } else if let Some((name, rest)) = line.strip_prefix("test ").and_then(|line| line.split_once(" ... ")) {
            target.started.push((name.trim_end_matches(" - should panic"), rest));
        } else if let (true, Some(name)) = (is_in_list_of_failures, line.strip_prefix("    ")) {
            target.failed.insert(name);
            continue;
        } else if let Some(unit) = line.strip_prefix("error: could not compile ") {
            report.tests.push(Test::failure_to_build(unit.split(" due to ").next().unwrap_or(unit)));
        }
        is_in_list_of_failures = line == "failures:";
        has_crashed |= line.trim_start().starts_with("process didn't exit successfully");
    }
    has_crashed |= target.cut_off(&mut report);
    report.is_finished &= !has_crashed;
    report
}

/// The library, binary or test file whose tests cargo is running.
#[derive(Default)]
struct CargoTarget<'a> {
    name: String,
    is_in_source: bool,
    /// The name of each test that has started, and the rest of its line.
    started: Vec<(&'a str, &'a str)>,
    failed: HashSet<&'a str>,
}

impl CargoTarget<'_> {
    fn finish(&mut self, report: &mut Report) {
        for (name, rest) in self.started.drain(..) {
            let outcome = if self.failed.contains(name) || rest.starts_with("FAILED") {
                Outcome::Failed
            } else if rest.starts_with("ignored") {
                Outcome::Skipped
            } else {
                Outcome::Passed
            };
            // A doctest is named by its line, which any edit above it moves.
            let name = name.split(" (line ").next().unwrap_or(name);
            let declared_as = name.rsplit("::").next().unwrap_or(name);
            let test = Test::new(format!("{}: {name}", self.name), declared_as, outcome);
            report.tests.push(Test { is_in_source: self.is_in_source, ..test });
        }
        self.failed.clear();
    }

    /// Ends a target that printed no result, and returns whether it had begun any test. A last test with no outcome is
    /// the one that crashed.
    fn cut_off(&mut self, report: &mut Report) -> bool {
        let Some(&(name, rest)) = self.started.last() else { return false };
        if rest != "ok" && !rest.starts_with("ignored") {
            self.failed.insert(name);
        }
        self.finish(report);
        true
    }
}

/// Reads the events of `go test -json`. A package that does not build, or that ends in the middle of a test, is
/// reported as one failed test.
fn go(text: &str) -> Report {
    let mut report = Report::default();
    let (mut running, mut with_failures) = (HashSet::new(), HashSet::new());
    let mut has_unstarted_tests = false;
    let mut has_unstarted_subtests = false;
    let mut is_in_subtest = false;
    for event in json_lines(text) {
        let package = event["Package"].as_str().unwrap_or_default().to_owned();
        match (event["Action"].as_str().unwrap_or_default(), event["Test"].as_str()) {
            ("run", Some(test)) => {
                is_in_subtest = test.contains('/');
                running.insert((package, test.to_owned()));
            }
            ("pass" | "fail" | "skip", Some(test)) => {
                let outcome = outcome_of(&event["Action"]);
                let declared_as = test.split('/').next().unwrap_or(test);
                report.tests.push(Test::new(format!("{package}: {test}"), declared_as, outcome));
                running.remove(&(package.clone(), test.to_owned()));
                with_failures.extend((outcome == Outcome::Failed).then_some(package));
            }
            ("output", _) if event["Output"].as_str().is_some_and(|line| line.starts_with("panic: ")) => {
                running.insert((package, String::new()));
                has_unstarted_tests = true;
                has_unstarted_subtests |= is_in_subtest;
            }
            // Our probe adds this event once it has run the tests that a panic had cut off. It cannot list subtests.
            ("all-started", _) => has_unstarted_tests = false,
            ("fail", None) => {
                if !with_failures.contains(&package) || running.iter().any(|(of, _)| *of == package) {
                    report.tests.push(Test::failure_to_build(&package));
                }
                report.is_finished = true;
            }
            ("pass" | "skip", None) => report.is_finished = true,
            _ => {}
        }
    }
    report.is_finished &= !has_unstarted_tests && !has_unstarted_subtests;
    report.tests.extend(unbuilt_go_packages(text).into_iter().map(Test::failure_to_build));
    report
}

/// Before Go 1.24, a package that does not build gets no event. The compiler names it above its errors, and `go test`
/// names it again if it has tests.
fn unbuilt_go_packages(text: &str) -> BTreeSet<&str> {
    static UNBUILT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^FAIL\t(\S+) .*failed\]$|^# (\S+).*\n\S+\.go:[0-9]+:[0-9]+: ").expect("a fixed pattern")
    });
    UNBUILT.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(format: &str, text: &str) -> String {
        let report = read(format, text).unwrap();
        let tests: Vec<_> = report.tests.iter().map(|test| format!("{} {:?}", test.name, test.outcome)).collect();
        format!("{}; finished: {}", tests.join(", "), report.is_finished)
    }

    #[test]
    fn a_run_that_is_cut_off_is_not_finished() {
        let line = r#"{"name": "t.py::a[1]", "file": "/tree/t.py", "outcome": "passed"}"#;
        assert_eq!(summary("python", line), "t.py::a[1] Passed; finished: false");
        assert_eq!(summary("jest", r#"{"testResults": [{"na"#), "; finished: false");
        assert_eq!(summary("tap", "# Subtest: a\nok 1 - a\n"), "a Passed; finished: false");
        let panic = |test: &str| {
            let events = [
                format!(r#"{{"Action":"run","Package":"a","Test":"{test}"}}"#),
                r#"{"Action":"output","Package":"a","Output":"panic: old"}"#.to_owned(),
                r#"{"Action":"fail","Package":"a"}"#.to_owned(),
                r#"{"Action":"all-started"}"#.to_owned(),
            ];
            summary("go", &events.join("\n"))
        };
        assert_eq!([panic("TestA"), panic("TestA/old")], ["a Failed; finished: true", "a Failed; finished: false"]);
        let crash = "     Running tests/a.rs (target/debug/deps/a-12ef)\ntest x ... FAILED\n\
                     \x20    Running tests/b.rs (target/debug/deps/b-34ab)\ntest y ... ok\ntest result: ok.\n";
        assert_eq!(summary("cargo", crash), "tests/a.rs (a): x Failed, tests/b.rs (b): y Passed; finished: false");
        let abort =
            "     Running tests/a.rs (target/debug/deps/a-12ef)\ntest x ... ok\ntest y ... error: test failed\n";
        assert_eq!(summary("cargo", abort), "tests/a.rs (a): x Passed, tests/a.rs (a): y Failed; finished: false");
    }

    #[test]
    fn what_a_test_prints_is_not_taken_for_its_outcome() {
        let cargo = "     Running unittests src/lib.rs (target/debug/deps/shop-12ef)\ntest a ... noise ok\nFAILED\n\
                     test b ... ignored, slow\nfailures:\n    a\n\ntest result: FAILED.\n   Doc-tests shop\n\
                     test src/lib.rs - f (line 3) ... ok\ntest result: ok.\n";
        assert_eq!(
            summary("cargo", cargo),
            "src/lib.rs (shop): a Failed, src/lib.rs (shop): b Skipped, Doc-tests shop: src/lib.rs - f Passed; finished: true"
        );
        let tap = "# Subtest: cart\n    # Subtest: adds\n    not ok 1 - adds\n      ---\n      error: |-\n        ok 9 - fake\n\
                   \x20     ...\n    # Subtest: later\n    ok 2 - later # SKIP\nnot ok 1 - cart\n1..1\n";
        assert_eq!(summary("tap", tap), "cart > adds Failed, cart > later Skipped; finished: true");
    }

    #[test]
    fn a_file_or_package_that_does_not_load_is_one_failed_test() {
        let jest = r#"{"testResults": [{"name": "/tree/a.test.js", "status": "failed", "assertionResults": []}]}"#;
        assert_eq!(summary("jest", jest), "a.test.js Failed; finished: true");
        for go in
            [r#"{"Action":"fail","Package":"x/a"}"#, "FAIL\tx/a [build failed]", "# x/a\na/m.go:3:9: undefined: b"]
        {
            assert!(summary("go", go).starts_with("x/a Failed;"), "{go}");
        }
    }
}
