//! Runs a suite once, with the probes that make its runners report each test.

use std::time::{Duration, Instant};

use prosecute_protocol::finding::{Ending, Run};
use prosecute_protocol::rails::{Suite, TestCounts};
use prosecute_protocol::text::shell_word;

use super::frozen::{json_of, manifest_path};
use super::results::Results;
use super::steps::Steps;
use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::sandbox::RESULTS;
use crate::workspace::in_directory;

/// These files hook into the test runners. They are written outside the tree, so that the project's linters miss them.
const PROBES: [(&str, &str); 3] = [
    ("sitecustomize.py", include_str!("../../probes/sitecustomize.py")),
    ("prosecute_pytest.py", include_str!("../../probes/prosecute_pytest.py")),
    ("runner.sh", include_str!("../../probes/runner.sh")),
];
/// Puts the probes first on Python's path, and runner.sh on PATH in place of each program that it knows.
const INSTALL_PROBES: &str = r#"
for name in node cargo go make; do
    program=$(command -v $name) || continue
    printf '#!/bin/sh\nexec /bin/sh "%s" %s "%s" "$@"\n' "$probes/runner.sh" $name "$program" >"$probes/bin/$name"
    chmod +x "$probes/bin/$name"
done
export PATH="$probes/bin:$PATH" PYTHONPATH="$probes${PYTHONPATH:+:$PYTHONPATH}"
"#;

/// The code with which a test runner exits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RunnerExit {
    Own,
    /// A script or a Makefile then goes on to its next runner, whatever tests have failed.
    Zero,
}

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
        bench: &Bench,
        suite: &Suite,
        variant: &Variant,
        removed: &[String],
    ) -> Result<Self, VerifierError> {
        Self::with(RunnerExit::Own, bench, suite, variant, removed)
    }

    /// Whether a test runner started, and no test of it passed.
    pub(crate) fn has_passed_no_test(&self) -> bool {
        self.results.has_runner && self.results.passed() == 0
    }

    pub(super) fn with(
        exit: RunnerExit,
        bench: &Bench,
        suite: &Suite,
        variant: &Variant,
        removed: &[String],
    ) -> Result<Self, VerifierError> {
        let manifest = match variant.files.iter().find(|file| file.path == manifest_path(suite)) {
            Some(edited) => serde_json::from_slice(&edited.content).unwrap_or_default(),
            None => {
                json_of(bench.stored_change.tree(variant.side).ok_or(VerifierError::NoTree)?, &manifest_path(suite))?
            }
        };
        let steps = Steps::of(&suite.command, &manifest["scripts"]);
        let mut script = format!("probes=$TMPDIR/.prosecute-probes\nmkdir -p \"$probes/bin\" \"$TMPDIR/{RESULTS}\"\n");
        for (name, source) in PROBES {
            script += &format!("printf %s {} >\"$probes/{name}\"\n", shell_word(source));
        }
        script += INSTALL_PROBES;
        if exit == RunnerExit::Zero {
            script += "export PROSECUTE_EXIT_ZERO=1\n";
        }
        script.extend(removed.iter().map(|path| format!("rm -f ./{}\n", shell_word(path))));
        script += &in_directory(&suite.project, &steps.script);
        // This call prepares the tree before the clock starts, so that the preparation is not timed.
        bench.doubt(variant.side)?;
        let started = Instant::now();
        let observed = bench.run_within(variant, &script, bench.verifier.options.limits_for_projects())?;
        let time = started.elapsed();
        let mut results = Results::read(observed.ending, &observed.results, &steps.names);
        let mut run = observed.kept();
        if exit == RunnerExit::Zero {
            results.forget_steps_with_runners();
            if run.passed() && !results.is_clean() {
                run.ending = Ending::Exit(1);
            }
        }
        let counts = results.counts().unwrap_or_else(|| TestCounts::of_output(&observed.output));
        Ok(Self { run, time, results, counts })
    }
}
