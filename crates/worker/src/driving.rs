//! Whether a review has used the product. One that only read it, linted it or ran its tests has not.

use std::sync::LazyLock;

use prosecute_backend::Assignment;
use prosecute_protocol::finding::Side;
use prosecute_protocol::job::{Conversation, Failure, FailureKind, Job, RunReply, RunRequest};
use prosecute_protocol::text::clip;
use prosecute_repo::{StoredChange, file_name, is_test_path};
use regex::Regex;

const SCRIPTS_TRACED_MAX: usize = 6;
const READERS: &str = ": [ awk cat cd cut diff echo exit export false file find git grep head ls nl printf pwd rg sed set sort \
                       stat tail test tree true type wc which";
pub(crate) const REMINDER: &str =
    "none of your scripts has used the changed code as a user would; do that with `run` first";
pub(crate) const NO_OBSTACLE: &str = "an `obstacle` says that you could not use the product; if you could, give none";
pub(crate) const SECOND_TRY: &str =
    "\nThe last reviewer's result was refused, since none of its scripts used the changed code.\n";

/// Told from its words alone.
fn may_drive(script: &str, suites: &[&str]) -> bool {
    static CHECKERS: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"(?:\b|-m)(?:pytest|unittest|doctest|tox|jest|vitest|mocha|rspec|ruff|mypy|flake8|pylint|pyflakes|eslint|shellcheck|py_compile|compileall",
            r"|rubocop|phpunit|minitest|(?:perl|ruby) +-w?cw?|php +-l|luac +-p",
            r"|(?:cargo|go|make|mvn|gradle|npm|npm run|pnpm|yarn) +(?:t|test|nextest|check|clippy|vet|lint)|node +--(?:test|check)|(?:ba)?sh +-n)\b",
        );
        Regex::new(pattern).expect("a fixed pattern")
    });
    let code: Vec<_> = script.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let is_check = |line: &&str| {
        let is_test_file = |word: &str| {
            word.contains('.') && !word.contains("//") && is_test_path(file_name(word)) && !word.starts_with("test.")
        };
        CHECKERS.is_match(line)
            || suites.iter().any(|it| line.contains(it))
            || line.split_whitespace().any(is_test_file)
    };
    let mut programs =
        code.iter().flat_map(|line| line.split([';', '|', '&'])).filter_map(|it| it.split_whitespace().next());
    !code.iter().any(is_check) && programs.any(|program| !READERS.split_whitespace().any(|reader| reader == program))
}

/// `scripts` are those that it ran on plain head. Where a tripwire can tell, one must have fired.
pub(crate) async fn has_driven(
    assignment: &Assignment<Conversation>,
    stored_change: &StoredChange,
    scripts: &[String],
) -> Result<bool, Failure> {
    let suites: Vec<_> =
        stored_change.projects().iter().filter_map(|it| Some(it.suite.as_ref()?.command.as_str())).collect();
    for script in scripts.iter().rev().filter(|script| may_drive(script, &suites)).take(SCRIPTS_TRACED_MAX) {
        let (stored_change, script) = (assignment.job.stored_change.clone(), script.clone());
        match assignment
            .run(RunRequest { stored_change, side: Side::Head, edits: Vec::new(), script, is_traced: true })
            .await?
        {
            RunReply::Reached(Some(false)) => {}
            RunReply::Failed(failure) => return Err(failure),
            _ => return Ok(true),
        }
    }
    Ok(false)
}

/// The first is tried afresh, and the second is final.
pub(crate) fn refusal(job: &Job<Conversation>, obstacle: Option<&str>) -> Failure {
    let kind = if job.after == Some(FailureKind::Undriven) { FailureKind::Environment } else { FailureKind::Undriven };
    let remedy = match obstacle {
        Some(obstacle) => format!("it asks for this: {}. Then run again", clip(obstacle, 600).trim_end_matches('.')),
        None => "say in the spec or the README how it is started, give it the `setup`, `build` and `services` that it \
                 needs in prosecute.toml, and use a model that calls tools"
            .to_owned(),
    };
    Failure::new(kind, format!("the surface lens did not get to use the product, so its result is refused; {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_linting_and_testing_are_no_use_of_the_product() {
        for (script, drives) in [
            ("cd src && cat app.py | head; grep -n x *.py", false),
            ("python3 -m unittest discover", false),
            ("ruff check . && echo ok", false),
            ("python3 tests/test_app.py", false),
            ("./check all", false),
            ("perl -wc app.pl", false),
            ("# Not pytest.\npython3 app.py test.txt", true),
            ("cargo run -- --help", true),
            ("node server.js & curl http://127.0.0.1:80/test.json", true),
        ] {
            assert_eq!(may_drive(script, &["./check all"]), drives, "{script}");
        }
    }
}
