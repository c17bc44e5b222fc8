//! Decides whether a review has *driven* the product, which means that it ran the product as a user would. Reading the
//! code, linting it or running its tests does not count.

use prosecute_backend::Assignment;
use prosecute_ecosystem::test_syntax::runs_checker;
use prosecute_protocol::finding::Side;
use prosecute_protocol::job::{Conversation, Failure, FailureKind, Job, RunReply, RunRequest};
use prosecute_protocol::text::clip;
use prosecute_repo::{StoredChange, file_name, is_test_path};

const SCRIPTS_TRACED_MAX: usize = 6;
/// The programs that only read or print. Running them does not count as using the product.
const READERS: &str = ": [ awk cat cd cut diff echo exit export false file find git grep head ls nl printf pwd rg sed set sort \
                       stat tail test tree true type wc which";
pub(crate) const REMINDER: &str =
    "none of your scripts has used the changed code as a user would; do that with `run` first";
pub(crate) const NO_OBSTACLE: &str = "an `obstacle` says that you could not use the product; if you could, give none";
pub(crate) const SECOND_TRY: &str =
    "\nThe last reviewer's result was refused, since none of its scripts used the changed code.\n";

/// Whether a script may use the product, judged from its text alone. `suites` are the projects' test commands.
fn may_drive(script: &str, suites: &[&str]) -> bool {
    let code: Vec<_> = script
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .collect();
    let is_check = |line: &&str| {
        runs_checker(line)
            || suites.iter().any(|command| line.contains(command))
            || line.split_whitespace().any(names_test_file)
    };
    let commands = code.iter().flat_map(|line| line.split([';', '|', '&']));
    let mut programs = commands.filter_map(|command| command.split_whitespace().next());
    !code.iter().any(is_check) && programs.any(|program| !READERS.split_whitespace().any(|reader| reader == program))
}

/// Whether a word of a command is the path of a test. A URL does not count, and nor does a name such as `test.txt`,
/// which is usually a sample input.
fn names_test_file(word: &str) -> bool {
    word.contains('.') && !word.contains("//") && is_test_path(file_name(word)) && !word.starts_with("test.")
}

/// Whether any of the scripts that a review ran on the unedited head has used the changed code. Where the verifier can
/// put tripwires into that code, one of them must fire.
pub(crate) async fn has_driven(
    assignment: &Assignment<Conversation>,
    stored_change: &StoredChange,
    scripts: &[String],
) -> Result<bool, Failure> {
    let suites: Vec<_> = stored_change
        .projects()
        .iter()
        .filter_map(|project| Some(project.suite.as_ref()?.command.as_str()))
        .collect();
    for script in scripts
        .iter()
        .rev()
        .filter(|script| may_drive(script, &suites))
        .take(SCRIPTS_TRACED_MAX)
    {
        let request = RunRequest {
            stored_change: assignment.job.stored_change.clone(),
            side: Side::Head,
            edits: Vec::new(),
            script: script.clone(),
            checks_reach: true,
        };
        match assignment.run(request).await? {
            RunReply::Reached(Some(false)) => {}
            RunReply::Failed(failure) => return Err(failure),
            _ => return Ok(true),
        }
    }
    Ok(false)
}

/// Returns the failure for a review that did not use the product. After the first such failure the job is tried afresh,
/// and the second is final.
pub(crate) fn refusal(job: &Job<Conversation>, obstacle: Option<&str>) -> Failure {
    let kind = if job.after == Some(FailureKind::Undriven) {
        FailureKind::Environment
    } else {
        FailureKind::Undriven
    };
    let remedy = match obstacle {
        Some(obstacle) => format!(
            "it asks for this: {}. Then run again",
            clip(obstacle, 600).trim_end_matches('.')
        ),
        None => "say in the spec or the README how it is started, give it the `setup`, `build` and `services` that it \
                 needs in prosecute.toml, and use a model that calls tools"
            .to_owned(),
    };
    Failure::new(
        kind,
        format!("the surface lens did not get to use the product, so its result is refused; {remedy}"),
    )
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
