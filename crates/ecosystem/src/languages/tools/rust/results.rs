//! Reads the results of `cargo test`.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::runners::{Outcome, Report, Test};

/// Reads the text that `cargo test` prints, since its JSON is not stable. A test's output may stand between its name
/// and its outcome, so failures are also taken from the list at the end of each target.
pub(super) fn cargo(text: &str) -> Report {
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
        } else if is_in_list_of_failures && let Some(name) = line.strip_prefix("    ") {
            target.failed.insert(name);
            continue;
        } else if let Some(unit) = line.strip_prefix("error: could not compile ") {
            report
                .tests
                .push(Test::failure_to_build(unit.split(" due to ").next().unwrap_or(unit)));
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
            // The line number is dropped from a doctest's name, since any edit above the doctest would change it.
            let name = name.split(" (line ").next().unwrap_or(name);
            let declared_as = name.rsplit("::").next().unwrap_or(name);
            let test = Test::new(format!("{}: {name}", self.name), declared_as, outcome);
            report.tests.push(Test {
                is_in_source: self.is_in_source,
                ..test
            });
        }
        self.failed.clear();
    }

    /// Ends a target that printed no result, and returns whether it had begun any test. A last test with no outcome is
    /// the one that crashed.
    fn cut_off(&mut self, report: &mut Report) -> bool {
        let Some(&(name, rest)) = self.started.last() else {
            return false;
        };
        if rest != "ok" && !rest.starts_with("ignored") {
            self.failed.insert(name);
        }
        self.finish(report);
        true
    }
}
