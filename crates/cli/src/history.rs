//! The next push: what a run takes from this machine's last case of the same change.

use std::path::Path;
use std::sync::Arc;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::{BlobId, CaseId, Charge, Compared, Demand, Report, versioned};
use prosecute_repo::{Inheritance, RepoError, Subjects, branch_name, inherit, tracks_any, work_tree_root};

use crate::cases::{self, Launch};
use crate::error::CliError;
use crate::{output, show};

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

/// The last report, if it settles this run too. Otherwise the charge is given what that case left open.
pub(crate) fn consult(
    state: &StateDir,
    launch: &Launch,
    charge: &mut Charge,
    is_fresh: bool,
) -> Result<Option<Report>, CliError> {
    if launch.root.is_none() || charge.chunks.is_empty() {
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
    if !is_fresh {
        let of_this_head = earlier.iter().filter(|(_, it)| it.head.is_some() && it.head == launch.head);
        let let_through = of_this_head.filter_map(read).map(|(report, _)| report).find(|it| it.overridden.is_some());
        let is_same = last.is_final() && inputs.is_some() && inputs == launch.inputs;
        if let Some(report) = let_through.or_else(|| is_same.then(|| last.clone())) {
            output::tell("An earlier case has judged this already, so nothing is spent; --fresh reviews it again.");
            return Ok(Some(report));
        }
    }
    let subject = Subjects::new(Arc::new(FileBlobs::new(state))).load(&charge.subject).map_err(RepoError::from)?;
    let what = if is_fresh { Inheritance::DismissalsOnly } else { Inheritance::All };
    inherit(charge, &subject, &last, what).map_err(RepoError::from)?;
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
        let is_review = it.model.is_some() && !it.is_calibration;
        is_review && it.root == root && it.names.as_ref().is_some_and(|names| Some(&names.change) == branch.as_ref())
    };
    cases::all(state)?.into_iter().find(|(_, it)| is_meant(it)).ok_or(CliError::NoCaseOfBranch)
}
