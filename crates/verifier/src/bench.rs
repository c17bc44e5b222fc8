//! One change, ready to be run in any variant.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use prosecute_protocol::{Run, Side, Suite};
use prosecute_repo::{Kind, Subject};

use crate::edits::Variant;
use crate::sandbox::{Limits, Observed};
use crate::workspace::{Workspace, in_directory};
use crate::{Verifier, VerifierError, health};

/// What is worked out once for a change, however many jobs ask.
#[derive(Default)]
pub(crate) struct Prepared {
    base: OnceLock<Result<Workspace, Arc<VerifierError>>>,
    head: OnceLock<Result<Workspace, Arc<VerifierError>>>,
    /// Each suite's run on plain head, and how long it took.
    baselines: Mutex<HashMap<String, (Run, Duration)>>,
}

pub(crate) struct Bench<'a> {
    pub(crate) verifier: &'a Verifier,
    pub(crate) prepared: Arc<Prepared>,
    pub(crate) subject: Arc<Subject>,
}

pub(crate) fn script_of(suite: &Suite) -> String {
    in_directory(&suite.project, &suite.command)
}

impl Bench<'_> {
    fn workspace(&self, side: Side) -> Result<&Workspace, VerifierError> {
        let slot = if side == Side::Base { &self.prepared.base } else { &self.prepared.head };
        let prepared = slot.get_or_init(|| Workspace::prepare(self.verifier, &self.subject, side).map_err(Arc::new));
        prepared.as_ref().map_err(|error| VerifierError::Environment(error.to_string()))
    }

    /// Fails if a failure on this side may be ours, and not the code's.
    pub(crate) fn trust(&self, side: Side) -> Result<(), VerifierError> {
        self.workspace(side)?
            .doubt
            .as_ref()
            .map_or(Ok(()), |doubt| Err(VerifierError::Environment(format!("on {side}, {doubt}"))))
    }

    pub(crate) fn has_its_dependencies(&self, side: Side) -> Result<bool, VerifierError> {
        Ok(self.workspace(side)?.has_its_dependencies)
    }

    pub(crate) fn run(&self, variant: &Variant, script: &str) -> Result<Observed, VerifierError> {
        self.run_within(variant, script, self.verifier.options.limits)
    }

    pub(crate) fn run_tests(&self, variant: &Variant, script: &str) -> Result<Run, VerifierError> {
        Ok(self.run_within(variant, script, self.verifier.options.limits_for_projects())?.kept())
    }

    pub(crate) fn run_within(
        &self,
        variant: &Variant,
        script: &str,
        limits: Limits,
    ) -> Result<Observed, VerifierError> {
        self.workspace(variant.side)?.run(self.verifier, &variant.files, script, limits)
    }

    pub(crate) fn baseline(&self, suite: &Suite) -> Result<(Run, Duration), VerifierError> {
        self.workspace(Side::Head)?;
        let mut baselines = self.prepared.baselines.lock().unwrap_or_else(PoisonError::into_inner);
        let script = script_of(suite);
        if let Some(known) = baselines.get(&script) {
            return Ok(known.clone());
        }
        let started = Instant::now();
        let run = self.run_tests(&Variant::plain(Side::Head), &script)?;
        let known = (run, started.elapsed());
        // There may be room by the next try.
        if health::check_had_room(self, &known.0).is_ok() {
            baselines.insert(script, known.clone());
        }
        Ok(known)
    }

    pub(crate) fn green_tests_of(&self, path: &str) -> Result<Option<String>, VerifierError> {
        Ok(self.green_suite_of(path)?.map(script_of))
    }

    pub(crate) fn suite_of(&self, path: &str) -> Option<&Suite> {
        let kind = Kind::of_source(path);
        let projects = self.subject.projects().iter().filter(|project| project.holds(path) && project.suite.is_some());
        let nearest = projects
            .filter(|project| self.verifier.runs(project))
            .max_by_key(|project| (project.kind == kind, project.path.len()));
        nearest?.suite.as_ref()
    }

    /// The tests of a file, if they pass on head. Others could say nothing of an edit.
    pub(crate) fn green_suite_of(&self, path: &str) -> Result<Option<&Suite>, VerifierError> {
        let Some(suite) = self.suite_of(path) else { return Ok(None) };
        Ok(self.baseline(suite)?.0.passed().then_some(suite))
    }
}
