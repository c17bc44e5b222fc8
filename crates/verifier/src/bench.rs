//! One change, ready to be run in any variant.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use prosecute_protocol::finding::{Run, Side};
use prosecute_protocol::rails::Suite;
use prosecute_repo::{Kind, StoredChange};

use crate::edits::Variant;
use crate::sandbox::{Limits, Observed};
use crate::suite::SuiteRun;
use crate::workspace::{Workspace, in_directory};
use crate::{Lack, Verifier, VerifierError, diagnosis};

/// A side that is ready, or what it lacks. A failure of our own is never kept, since the next try may succeed.
type Slot = Mutex<Option<Result<Arc<Workspace>, Lack>>>;

/// What is worked out once for a sitting of a case, however many jobs ask.
#[derive(Default)]
pub(crate) struct Prepared {
    base: Slot,
    head: Slot,
    /// Each suite's run on plain head, by its script.
    baselines: Mutex<HashMap<String, Arc<SuiteRun>>>,
}

pub(crate) struct Bench<'a> {
    pub(crate) verifier: &'a Verifier,
    pub(crate) prepared: Arc<Prepared>,
    pub(crate) stored_change: Arc<StoredChange>,
}

pub(crate) fn script_of(suite: &Suite) -> String {
    in_directory(&suite.project, &suite.command)
}

impl Bench<'_> {
    fn workspace(&self, side: Side) -> Result<Arc<Workspace>, VerifierError> {
        let slot = if side == Side::Base { &self.prepared.base } else { &self.prepared.head };
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = &*slot {
            return Ok(known.clone()?);
        }
        let prepared = match Workspace::prepare(self.verifier, &self.stored_change, side) {
            Ok(workspace) => Ok(Arc::new(workspace)),
            Err(VerifierError::Environment(lack)) => Err(lack),
            Err(ours) => return Err(ours),
        };
        // A set-up or a build may have failed only for want of room.
        if !prepared.as_ref().is_ok_and(|workspace| workspace.doubt.is_none()) {
            diagnosis::check_has_room(self)?;
        }
        Ok(slot.insert(prepared).clone()?)
    }

    /// Why a failure on this side may be ours, and not the code's. Fails if the side cannot be prepared at all.
    pub(crate) fn doubt(&self, side: Side) -> Result<Option<Lack>, VerifierError> {
        let doubt = self.workspace(side)?.doubt.clone();
        Ok(doubt.map(|doubt| Lack::new(format!("on {side}, {}", doubt.what), doubt.remedy)))
    }

    /// Fails if there is such a doubt.
    pub(crate) fn trust(&self, side: Side) -> Result<(), VerifierError> {
        self.doubt(side)?.map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    pub(crate) fn has_its_dependencies(&self, side: Side) -> Result<bool, VerifierError> {
        Ok(self.workspace(side)?.has_its_dependencies)
    }

    pub(crate) fn has_foreign_dependencies(&self, side: Side) -> Result<bool, VerifierError> {
        Ok(self.workspace(side)?.has_foreign_dependencies)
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
        self.workspace(variant.side)?.run(self.verifier, variant, script, limits)
    }

    pub(crate) fn baseline(&self, suite: &Suite) -> Result<Arc<SuiteRun>, VerifierError> {
        let mut baselines = self.prepared.baselines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = baselines.get(&script_of(suite)) {
            return Ok(known.clone());
        }
        let baseline = Arc::new(SuiteRun::of(self, suite, &Variant::plain(Side::Head), &[])?);
        // There may be room by the next try.
        if baseline.run.passed() || diagnosis::check_had_room(self, &baseline.run).is_ok() {
            baselines.insert(script_of(suite), baseline.clone());
        }
        Ok(baseline)
    }

    /// For a suite whose first run on head was flaky.
    pub(crate) fn replace_baseline(&self, suite: &Suite, baseline: Arc<SuiteRun>) {
        self.prepared.baselines.lock().unwrap_or_else(PoisonError::into_inner).insert(script_of(suite), baseline);
    }

    pub(crate) fn green_tests_of(&self, path: &str) -> Result<Option<String>, VerifierError> {
        Ok(self.green_suite_of(path)?.map(script_of))
    }

    pub(crate) fn suite_of(&self, path: &str) -> Option<&Suite> {
        let kind = Kind::of_source(path);
        let projects =
            self.stored_change.projects().iter().filter(|project| project.contains(path) && project.suite.is_some());
        let nearest = projects
            .filter(|project| self.verifier.runs(project))
            .max_by_key(|project| (project.kind == kind, project.path.len()));
        nearest?.suite.as_ref()
    }

    /// The tests of a file, if they pass on head. Others could say nothing of an edit.
    pub(crate) fn green_suite_of(&self, path: &str) -> Result<Option<&Suite>, VerifierError> {
        let Some(suite) = self.suite_of(path) else { return Ok(None) };
        Ok(self.baseline(suite)?.run.passed().then_some(suite))
    }
}
