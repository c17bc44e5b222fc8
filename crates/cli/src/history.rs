//! The next push: what a run takes from the last case of the same change, here or in a service.

use std::path::Path;
use std::sync::Arc;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_client::Remote;
use prosecute_protocol::{BlobId, CaseId, Charge, Compared, Demand, Report, Submission, versioned};
use prosecute_repo::{Inheritance, RepoError, Subjects, branch_name, inherit, tracks_any, work_tree_root};

use crate::args::InputArgs;
use crate::cases::{self, Launch};
use crate::error::CliError;
use crate::{output, show};

const SETTLED: &str = "An earlier case has judged this already, so nothing is spent; --fresh reviews it again.";
/// How far back an override is looked for.
const CASES_SEARCHED_MAX: usize = 20;

/// None where a verdict may differ with the same inputs, or where more than a verdict is wanted.
pub(crate) fn inputs(charge: &Charge, launch: &Launch, is_signed: bool) -> Option<String> {
    let is_live = launch.record.is_none() && launch.model.as_ref()?.name.recording().is_none();
    let mut charge = charge.clone();
    // Other commits and other names may lead to the same trees.
    charge.compared = Compared { base: None, head: String::new() };
    charge.provenance.base.iter_mut().chain(&mut charge.provenance.head).for_each(|side| side.commit = None);
    let stack = (&launch.model, &launch.fallbacks, &launch.running, prosecute_worker::charters());
    let all = versioned::encode(&(&charge, stack, is_signed, env!("CARGO_PKG_VERSION")));
    // A score can go stale.
    (is_live && charge.demand == Demand::default()).then(|| BlobId::of(&all).to_string())
}

pub(crate) fn has_history(charge: &Charge, input: &InputArgs) -> bool {
    charge.provenance.head.is_some()
        && !charge.chunks.is_empty()
        && !input.ci.as_ref().is_some_and(|job| job.shares_name)
}

fn take_over(state: &StateDir, charge: &mut Charge, last: &Report, input: &InputArgs) -> Result<(), RepoError> {
    let subject = Subjects::new(Arc::new(FileBlobs::new(state))).load(&charge.subject)?;
    Ok(inherit(charge, &subject, last, if input.fresh { Inheritance::DismissalsOnly } else { Inheritance::All })?)
}

/// As [`consult`]. Only an override settles it, since a client cannot tell what stack the workers will have.
pub(crate) async fn consult_service(
    remote: &Remote,
    state: &StateDir,
    submission: &mut Submission,
    input: &InputArgs,
) -> Result<Option<Report>, CliError> {
    if !has_history(&submission.charge, input) {
        return Ok(None);
    }
    for earlier in remote.closed_cases(&submission.repository, &submission.change).await? {
        let last = match remote.report(&earlier.case).await {
            Err(error) if error.has_code("freed") || error.has_code("still-open") => continue,
            report => report?,
        };
        if last.lets_through(&submission.charge.history.lineage) && !input.fresh {
            output::tell(SETTLED);
            return Ok(Some(last));
        }
        if last.coverage.chunks > 0 {
            take_over(state, &mut submission.charge, &last, input)?;
            break;
        }
    }
    Ok(None)
}

/// The last report, if it settles this run too. Otherwise the charge is given what that case left open.
pub(crate) fn consult(
    state: &StateDir,
    launch: &Launch,
    charge: &mut Charge,
    input: &InputArgs,
) -> Result<Option<Report>, CliError> {
    if !has_history(charge, input) {
        return Ok(None);
    }
    let is_same_change = |it: &Launch| {
        it.root == launch.root
            && it.names == launch.names
            && it.model.is_some()
            && it.server.is_none()
            && !it.is_calibration
    };
    let mut earlier = cases::all(state)?;
    earlier.retain(|(_, it)| is_same_change(it));
    if !earlier.is_empty() && tracks_any(state.path(), &["cases"]) {
        return Err(CliError::TrackedState(state.path().into()));
    }
    let read = |(case, launch): &(CaseId, Launch)| {
        let warn =
            |error: &CliError| output::tell(format_args!("warning: nothing is taken over from case {case}: {error}"));
        // One that reviewed nothing has carried nothing on.
        let report = show::report_of(state, case, launch).inspect_err(warn).ok().filter(|it| it.coverage.chunks > 0)?;
        Some((report, launch.inputs.clone()))
    };
    let Some((last, inputs)) = earlier.iter().find_map(read) else { return Ok(None) };
    if !input.fresh {
        let recent = earlier.iter().take(CASES_SEARCHED_MAX).filter_map(|(case, _)| state.report(case).ok()?);
        let let_through = [last.clone()].into_iter().chain(recent).find(|it| it.lets_through(&charge.history.lineage));
        let is_same = last.is_final() && inputs.is_some() && inputs == launch.inputs;
        if let Some(report) = let_through.or_else(|| is_same.then(|| last.clone())) {
            output::tell(SETTLED);
            return Ok(Some(report));
        }
    }
    take_over(state, charge, &last, input)?;
    Ok(None)
}

/// The case with this id, or else the last of the branch that is checked out. A word on any other would let a change
/// through that nobody meant.
pub(crate) fn case_meant(state: &StateDir, id: Option<&str>, directory: &Path) -> Result<(CaseId, Launch), CliError> {
    if id.is_some() {
        return cases::find(state, id, directory);
    }
    let (root, branch) = (work_tree_root(directory).map(|root| root.display().to_string()), branch_name(directory));
    let is_meant = |it: &Launch| {
        let is_review = (it.model.is_some() || it.server.is_some()) && !it.is_calibration;
        is_review && it.root == root && it.names.as_ref().is_some_and(|names| Some(&names.change) == branch.as_ref())
    };
    cases::all(state)?.into_iter().find(|(_, it)| is_meant(it)).ok_or(CliError::NoCaseOfBranch)
}
