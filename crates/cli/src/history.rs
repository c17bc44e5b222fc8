//! The next push: what a run takes from this machine's last case of the same change.

use std::sync::Arc;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::{BlobId, Charge, Compared, Demand, Report, versioned};
use prosecute_repo::{Inheritance, RepoError, Subjects, inherit};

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
    for (case, earlier) in cases::all(state)?.into_iter().filter(|(_, it)| is_same_change(it)) {
        let report = match show::report_of(state, &case, &earlier) {
            // It reviewed nothing, and so carried nothing on.
            Ok(report) if report.coverage.chunks == 0 => continue,
            Ok(report) => report,
            Err(error) => {
                output::tell(format_args!("warning: nothing is taken over from case {case}: {error}"));
                continue;
            }
        };
        let is_same = report.is_final() && launch.inputs.is_some() && earlier.inputs == launch.inputs;
        let is_let_through = report.overridden.is_some() && launch.head.is_some() && earlier.head == launch.head;
        if !is_fresh && (is_same || is_let_through) {
            output::tell(format_args!(
                "case {case} has judged this already, so nothing is spent; --fresh reviews it again"
            ));
            return Ok(Some(report));
        }
        let subject = Subjects::new(Arc::new(FileBlobs::new(state))).load(&charge.subject).map_err(RepoError::from)?;
        let what = if is_fresh { Inheritance::DismissalsOnly } else { Inheritance::All };
        inherit(charge, &subject, &report, what).map_err(RepoError::from)?;
        break;
    }
    Ok(None)
}
