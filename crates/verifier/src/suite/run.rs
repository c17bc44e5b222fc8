//! Runs a suite once, with the probes that make its runners report each test.

use std::time::{Duration, Instant};

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::output::count_tests;
use prosecute_ecosystem::paths::join;
use prosecute_ecosystem::runners::all_hooks;
use prosecute_protocol::finding::{Ending, Run};
use prosecute_protocol::rails::{Suite, TestCounts};
use prosecute_protocol::text::shell_word;

use super::frozen::text_in;
use super::results::Results;
use super::steps::{Steps, TaskFile};
use crate::VerifierError;
use crate::edits::Variant;
use crate::runner::ChangeRunner;
use crate::sandbox::RESULTS;
use crate::workspace::in_directory;

/// The code with which a test runner exits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RunnerExit {
    /// The runner exits as usual, with a failure if a test has failed.
    Usual,
    /// The runner is made to exit 0. A script or a Makefile then goes on to its next runner, whatever tests have
    /// failed.
    Zero,
}

/// One run of a suite, with the outcome of each of its tests.
pub(crate) struct SuiteRun {
    pub(crate) run: Run,
    pub(crate) time: Duration,
    pub(super) results: Results,
    /// The counts come from the whole run, and not from the clipped output in `run`.
    pub(super) counts: TestCounts,
}

impl SuiteRun {
    /// Runs the suite on the variant, after deleting the paths in `removed` from it.
    pub(crate) fn of(
        runner: &ChangeRunner,
        suite: &Suite,
        variant: &Variant,
        removed: &[String],
    ) -> Result<Self, VerifierError> {
        Self::with_exit(RunnerExit::Usual, runner, suite, variant, removed)
    }

    /// Whether a test runner started, and no test of it passed.
    pub(crate) fn has_passed_no_test(&self) -> bool {
        self.results.has_runner && self.results.passed() == 0
    }

    /// As [`Self::of`], with a choice of how the test runners exit.
    pub(super) fn with_exit(
        exit: RunnerExit,
        runner: &ChangeRunner,
        suite: &Suite,
        variant: &Variant,
        removed: &[String],
    ) -> Result<Self, VerifierError> {
        let steps = Steps::of(&suite.command, &task_files(runner, suite, variant)?);
        let mut script = probe_installation();
        if exit == RunnerExit::Zero {
            script += "export PROSECUTE_EXIT_ZERO=1\n";
        }
        script.extend(removed.iter().map(|path| format!("rm -f ./{}\n", shell_word(path))));
        script += &in_directory(&suite.project, &steps.script);
        // This call prepares the tree before the clock starts, so that the preparation is not timed.
        runner.environment_problem(variant.side)?;
        let started = Instant::now();
        let observed = runner.run_within(variant, &script, runner.verifier.options.limits_for_projects())?;
        let time = started.elapsed();
        let mut results = Results::read(observed.ending, &observed.results, &steps.names);
        let mut run = observed.for_report();
        if exit == RunnerExit::Zero {
            results.forget_steps_with_runners();
            if run.passed() && !results.is_clean() {
                run.ending = Ending::Exit(1);
            }
        }
        let counts = results.counts().unwrap_or_else(|| count_tests(&observed.output));
        Ok(Self {
            run,
            time,
            results,
            counts,
        })
    }
}

/// Reads the files that define the named scripts of the suite's project, as the variant has them.
fn task_files(runner: &ChangeRunner, suite: &Suite, variant: &Variant) -> Result<Vec<TaskFile>, VerifierError> {
    let tree = runner.stored_change.tree(variant.side).ok_or(VerifierError::NoTree)?;
    let mut files = Vec::new();
    for runner in Kind::all().filter_map(|kind| kind.task_runner()) {
        let path = join(&suite.project, runner.file_name());
        let text = match variant.files.iter().find(|file| file.path == path) {
            Some(edited) => String::from_utf8_lossy(&edited.content).into_owned(),
            None => text_in(tree, &path)?,
        };
        files.push(TaskFile { runner, text });
    }
    Ok(files)
}

/// Returns shell text that hooks the probes of every ecosystem into their test runners. The probes are written outside
/// the tree, so that the project's linters miss them.
fn probe_installation() -> String {
    const PUT_WRAPPER_ON_PATH: &str = r#"
wrap() {
    program=$(command -v "$1") || return 0
    printf '#!/bin/sh\nexec /bin/sh "%s" "%s" "$@"\n' "$probes/wrap-$1.sh" "$program" >"$probes/bin/$1"
    chmod +x "$probes/bin/$1"
}
"#;
    let write = |name: &str, text: &str| format!("printf %s {} >\"$probes/{name}\"\n", shell_word(text));
    let mut script = format!("probes=$TMPDIR/.prosecute-probes\nmkdir -p \"$probes/bin\" \"$TMPDIR/{RESULTS}\"");
    script += PUT_WRAPPER_ON_PATH;
    for hooks in all_hooks() {
        for file in hooks.files {
            script += &write(file.name, file.text);
        }
        for wrapper in hooks.wrappers {
            script += &write(&format!("wrap-{}.sh", wrapper.name), wrapper.text);
            script += &format!("wrap {}\n", wrapper.name);
        }
        script += hooks.installation;
        for variable in hooks.path_variables {
            script += &format!("export {variable}=\"$probes${{{variable}:+:${variable}}}\"\n");
        }
    }
    script + "export PATH=\"$probes/bin:$PATH\"\n"
}
