//! How many tests a runner says that it ran.
//!
//! A verifier counts with `prosecute_ecosystem::output::count_tests`, and sends the counts. The parser here serves only
//! results from verifiers of the first release, which sent none. `case` must rule on those as it always has, so this
//! parser is frozen: teach new runners to the ecosystem crate instead.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::finding::Run;
use crate::text::was_clipped;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TestCounts {
    /// The number of tests that passed or failed. Skipped tests do not count.
    pub ran: u32,
    /// The number of tests that were skipped or allowed to fail. None if the runner stopped before it had reached every
    /// test.
    pub excused: Option<u32>,
}

impl TestCounts {
    fn of_output(output: &str) -> Self {
        const STOPPED: [&str; 4] = [
            "during collection",
            "Failed to import test module",
            "stopping after",
            "Test suite failed to run",
        ];
        let ran = output.lines().map(ran_in_line).fold(0, i64::saturating_add);
        let excused = output.lines().map(excused_in_line).fold(0, u32::saturating_add);
        let has_stopped = STOPPED.iter().any(|sign| output.contains(sign));
        Self {
            ran: ran.clamp(0, u32::MAX.into()) as u32,
            excused: (!has_stopped).then_some(excused),
        }
    }

    /// Counts the tests of a run whose verifier, being of the first release, did not count them. Returns None if the
    /// output was clipped and may have lost some of its summaries.
    pub fn of_kept_run(run: &Run) -> Option<Self> {
        let has_many_sums = run
            .output
            .lines()
            .any(|line| line.starts_with("test result:") || is_go_package(line));
        (!has_many_sums || !was_clipped(&run.output)).then(|| Self::of_output(&run.output))
    }
}

fn words_of(line: &str) -> Vec<&str> {
    line.split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect()
}

fn excused_in_line(line: &str) -> u32 {
    let words = words_of(line);
    let is_unittest = matches!(words[..], ["OK" | "FAILED", ..]);
    let count_at = |at: usize| match words[at..] {
        ["skipped", count, ..] | ["expected", "failures", count, ..] if is_unittest => count.parse().ok(),
        ["skipped" | "todo", count] if at == 0 => count.parse().ok(),
        [count, "skipped" | "xfailed" | "pending" | "todo", ..] if !is_unittest => count.parse().ok(),
        _ => None,
    };
    (0..words.len()).filter_map(count_at).fold(0, u32::saturating_add)
}

fn is_go_package(line: &str) -> bool {
    line.starts_with("ok  \t")
}

fn ran_in_line(line: &str) -> i64 {
    let words = words_of(line);
    let number = |word: &str| word.parse::<u32>().map_or(0, i64::from);
    let sum = |of: &dyn Fn(&str, &str) -> i64| words.windows(2).map(|pair| of(pair[0], pair[1])).sum();
    match words[..] {
        ["Ran", count, "test" | "tests", ..] | ["pass" | "fail", count] => number(count),
        ["OK" | "FAILED", ..] => sum(&|what, count| if what == "skipped" { -number(count) } else { 0 }),
        _ if is_go_package(line) => 1,
        _ => sum(&|count, what| match what {
            "passed" | "failed" | "passing" | "failing" => number(count),
            _ => 0,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Ending;
    use crate::text::clip_middle;

    #[test]
    fn tests_that_are_skipped_or_let_fail_are_counted() {
        for (output, expected) in [
            ("FAILED (failures=4, skipped=1, expected failures=2)", Some(3)),
            ("=== 4 passed, 2 skipped, 1 xfailed in 0.1s ===", Some(3)),
            ("# pass 2\n# skipped 1\n# todo 1", Some(2)),
            ("OK", Some(0)),
            ("!!! Interrupted: 1 error during collection !!!", None),
        ] {
            assert_eq!(TestCounts::of_output(output).excused, expected, "{output}");
        }
    }

    #[test]
    fn the_sums_of_the_usual_runners_are_read() {
        let cargo = "test result: ok. 2 passed; 0 failed; 1 ignored\n".repeat(3);
        for (output, expected) in [
            ("Ran 3 tests in 0.001s\n\nOK (skipped=1)", Some(2)),
            ("Ran 3 tests in 0.001s\n\nFAILED (failures=1)", Some(3)),
            ("=== 1 failed, 4 passed, 2 skipped in 0.1s ===", Some(5)),
            ("# tests 4\n# pass 2\n# fail 1\n# skipped 1", Some(3)),
            ("  7 passing (4ms)\n  1 pending", Some(7)),
            ("ok  \ta\t0.1s\n?   \tb\t[no test files]", Some(1)),
            ("true", Some(0)),
            (&cargo, Some(6)),
            (&clip_middle(&cargo, 100), None),
        ] {
            let run = Run {
                ending: Ending::Exit(0),
                output: output.into(),
            };
            assert_eq!(
                TestCounts::of_kept_run(&run).map(|counts| counts.ran),
                expected,
                "{output}"
            );
        }
    }
}
