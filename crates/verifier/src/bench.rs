//! One change, ready to be run in any variant.

use std::sync::Arc;
use std::time::Duration;

use prosecute_protocol::{Ending, Run};
use prosecute_repo::Subject;

use crate::VerifierError;
use crate::edits::Variant;
use crate::sandbox::{Observed, Sandbox, Setting};
use crate::scratch::Scratch;

/// A whole test suite gets this many times as long as a script.
const TESTS_TIME_FACTOR: u32 = 10;

pub(crate) struct Bench<'a> {
    sandbox: &'a Sandbox,
    scratch: &'a Scratch,
    pub(crate) subject: Arc<Subject>,
    script_time: Duration,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(
        sandbox: &'a Sandbox,
        scratch: &'a Scratch,
        subject: Arc<Subject>,
        script_time: Duration,
    ) -> Self {
        Self { sandbox, scratch, subject, script_time }
    }

    pub(crate) fn run(&self, variant: &Variant, script: &str) -> Result<Observed, VerifierError> {
        self.run_for(variant, script, self.script_time)
    }

    pub(crate) fn run_tests(&self, variant: &Variant, command: &str) -> Result<Run, VerifierError> {
        Ok(self.run_for(variant, command, self.script_time.saturating_mul(TESTS_TIME_FACTOR))?.kept())
    }

    fn run_for(&self, variant: &Variant, script: &str, time: Duration) -> Result<Observed, VerifierError> {
        let tree = self.scratch.tree(self.subject.tree(variant.side).ok_or(VerifierError::NoTree)?)?;
        self.sandbox.run(self.scratch, &Setting { tree: &tree, files: &variant.files, script, time })
    }

    /// Why a run that was stopped says nothing, if it was.
    pub(crate) fn stopped(&self, run: &Run) -> Option<String> {
        (run.ending == Ending::TimedOut).then(|| {
            format!(
                "its script did not end within {} s; if it needs longer, raise --script-time",
                self.script_time.as_secs_f64()
            )
        })
    }
}
