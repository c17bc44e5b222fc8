//! What a command printed and how it ended, with the assertions that tests chain on it.

use std::process::{Child, Command, Output};

use serde_json::Value;

/// A command that has ended. Each assertion returns the outcome, so that assertions can be chained.
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Outcome {
    /// Runs the command to its end.
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stderr, self.stdout);
        self
    }

    /// Asserts that stdout or stderr has these words, however the lines were wrapped.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        let all = format!("{} {}", self.stdout, self.stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert!(
            all.contains(words),
            "no {words:?} in:\n{}\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}\n{}", self.stderr, self.stdout))
    }

    /// Asserts which findings the report has. Each is given as its status, followed by its kind of evidence or the reason
    /// that it was killed, such as `verified executed`.
    #[track_caller]
    pub(crate) fn finds(self, expected: &[&str]) -> Self {
        let words = |finding| join_fields(finding, &["status", "evidence", "kill_reason"]);
        let found: Vec<_> = self.json()["findings"].as_array().unwrap().iter().map(words).collect();
        assert_eq!(found, expected, "\n{}", self.stdout);
        self
    }

    /// Asserts that one finding blocks the case, and that the finding is undecided for this cause.
    #[track_caller]
    pub(crate) fn blocks_as_undecided(self, cause: &str) -> Self {
        let outcome = self.exits(1).finds(&["undecided"]);
        let report = outcome.json();
        let finding = outcome.finding();
        assert_eq!(
            [&report["reason_code"], &finding["cause"]],
            ["undecided-finding", cause],
            "\n{}",
            outcome.stdout
        );
        assert!(finding["remedy"].as_str().is_some_and(|remedy| !remedy.is_empty()));
        outcome
    }

    /// Returns the report's first finding.
    pub(crate) fn finding(&self) -> Value {
        self.json()["findings"][0].take()
    }
}

/// Checks that newer JSON has all that older JSON had. A release may add fields, but never changes or removes one.
#[track_caller]
pub(crate) fn assert_holds(newer: &Value, older: &Value) {
    match (newer, older) {
        (_, Value::Object(fields)) => {
            for (name, value) in fields {
                assert_holds(&newer[name], value);
            }
        }
        (Value::Array(newer), Value::Array(older)) if newer.len() == older.len() => {
            for (newer, older) in newer.iter().zip(older) {
                assert_holds(newer, older);
            }
        }
        _ => assert_eq!(newer, older),
    }
}

/// Waits for a command that was spawned earlier.
pub(crate) fn outcome(child: Child) -> Outcome {
    child.wait_with_output().unwrap().into()
}

/// Joins the values of those named fields that hold text, with spaces between them.
pub(super) fn join_fields(object: &Value, names: &[&str]) -> String {
    let values: Vec<_> = names.iter().filter_map(|name| object[name].as_str()).collect();
    values.join(" ")
}
