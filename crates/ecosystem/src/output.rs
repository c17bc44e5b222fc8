//! Reads what tools print for people: how many tests ran, and why a run failed.

use std::sync::LazyLock;

use prosecute_protocol::rails::TestCounts;
use regex::Regex;

use crate::Kind;
use crate::patterns::{any_of, compile, first_group};

/// What one line of a runner's summary adds to the counts.
#[derive(Default)]
pub struct LineCount {
    /// This is negative for a line that takes skipped tests out of an earlier total.
    pub ran: i64,
    /// The tests that were skipped, or let fail.
    pub excused: u32,
}

impl LineCount {
    /// Reads the form that most runners use, as in `1 failed, 4 passed, 2 skipped`.
    pub(crate) fn of_usual_form(words: &[&str]) -> Self {
        let mut count = Self::default();
        for pair in words.windows(2) {
            match pair[1] {
                "passed" | "failed" | "passing" | "failing" => count.ran += i64::from(number(pair[0])),
                "skipped" | "xfailed" | "pending" | "todo" => {
                    count.excused = count.excused.saturating_add(number(pair[0]));
                }
                _ => {}
            }
        }
        count
    }
}

/// A word that is no number counts as 0.
pub(crate) fn number(word: &str) -> u32 {
    word.parse().unwrap_or(0)
}

/// Counts tests from a runner's printed summary, for a runner that wrote no results file. `output` must not be clipped.
pub fn count_tests(output: &str) -> TestCounts {
    static EARLY_STOP: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|patterns| patterns.early_stops)));
    let mut total = LineCount::default();
    for line in output.lines() {
        let parts = line.split(|character: char| !character.is_ascii_alphanumeric());
        let words: Vec<_> = parts.filter(|word| !word.is_empty()).collect();
        let special = Kind::all().find_map(|kind| kind.count_tests(line, &words));
        let count = special.unwrap_or_else(|| LineCount::of_usual_form(&words));
        total.ran = total.ran.saturating_add(count.ran);
        total.excused = total.excused.saturating_add(count.excused);
    }
    let has_met_all = !EARLY_STOP.is_match(output);
    TestCounts {
        ran: total.ran.clamp(0, u32::MAX.into()) as u32,
        excused: has_met_all.then_some(total.excused),
    }
}

/// The last line that shows a run of tests to have failed before it could test anything.
pub fn failure_to_load(output: &str) -> Option<&str> {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| {
        let errors = any_of(|patterns| patterns.load_errors);
        let failures = any_of(|patterns| patterns.load_failures);
        // Runners put a prefix, such as `E` or `#`, before an error that they quote.
        compile(&format!(
            r"(?m)^(?:[E#]?\s*(?:error: ')?{errors}|.*(?:{failures}|: (?:command )?not found$)).*"
        ))
    });
    SIGN.find_iter(output).last().map(|line| line.as_str().trim())
}

/// Whether the output shows that a program ended before any of its own code ran.
pub fn shows_failure_to_start(output: &str) -> bool {
    static SIGN: LazyLock<Regex> =
        LazyLock::new(|| compile(&format!("(?m)^{}", any_of(|patterns| patterns.start_errors))));
    SIGN.is_match(output)
}

/// Something that a run could not find.
#[derive(Debug, PartialEq)]
pub enum Missing<'a> {
    Program(&'a str),
    Module(&'a str),
}

/// Lists what the output says is missing, in its order.
pub fn missing(output: &str) -> impl Iterator<Item = Missing<'_>> {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| {
        let modules = any_of(|patterns| patterns.missing_modules);
        compile(&format!(r"(?m)(?<program>[\w+.-]+): (?:command )?not found$|{modules}"))
    });
    SIGN.captures_iter(output)
        .filter_map(|found| match found.name("program") {
            Some(program) => Some(Missing::Program(program.as_str())),
            None => first_group(&found).map(Missing::Module),
        })
}

/// Whether the line names an error, as `KeyError: 'a'` does.
pub fn names_an_error(line: &str) -> bool {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        compile(&format!(
            r"(?i)(?:error|exception|fatal)(?: ?\[\w+\])?:\s*\S|{}",
            any_of(|patterns| patterns.causes)
        ))
    });
    ERROR.is_match(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_that_are_skipped_or_let_fail_are_counted() {
        for (output, expected) in [
            ("FAILED (failures=4, skipped=1, expected failures=2)", Some(3)),
            ("=== 4 passed, 2 skipped, 1 xfailed in 0.1s ===", Some(3)),
            ("# pass 2\n# skipped 1\n# todo 1", Some(2)),
            ("OK", Some(0)),
            ("!!! Interrupted: 1 error during collection !!!", None),
        ] {
            assert_eq!(count_tests(output).excused, expected, "{output}");
        }
    }

    #[test]
    fn the_usual_form_of_a_summary_is_read() {
        for (output, expected) in [
            ("=== 1 failed, 4 passed, 2 skipped in 0.1s ===", 5),
            ("  7 passing (4ms)\n  1 pending", 7),
            ("true", 0),
        ] {
            assert_eq!(count_tests(output).ran, expected, "{output}");
        }
    }
}
