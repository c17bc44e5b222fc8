//! The next push: what a run takes from the last case of the same change, here or in a service.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prosecute_backend::BackendError;
use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_client::Remote;
use prosecute_coordinator::CoordinatorError;
use prosecute_protocol::api::Submission;
use prosecute_protocol::case::{ReviewRequest, Stage};
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::report::{Report, Verdict};
use prosecute_repo::{Inheritance, RepoError, StoredChanges, branch_name, inherit, tracks_any, work_tree_root};

use crate::args::InputArgs;
use crate::cases::{self, Launch, Names, at_stage};
use crate::error::CliError;
use crate::{output, run, show};

pub(crate) const SETTLED: &str =
    "An earlier case has judged this already, so nothing is spent; --fresh reviews it again.";
/// How far back an override is looked for.
const CASES_SEARCHED_MAX: usize = 20;
const SUPERSEDED: &str = "superseded.json";
const YIELDING_TIME_MAX: Duration = Duration::from_secs(10);
const YIELDING_POLL: Duration = Duration::from_millis(50);

/// None where a verdict may differ with the same inputs, or where more than a verdict is wanted.
pub(crate) fn inputs(request: &ReviewRequest, launch: &Launch, is_signed: bool) -> Option<String> {
    let (is_live, others) =
        (launch.record.is_none() && !launch.is_replayed(), (&launch.fallbacks, &launch.cast, &launch.supporting));
    let stack = (launch.model.as_ref()?, others, &launch.running, prosecute_worker::charters(), is_signed);
    request.inputs(&stack).filter(|_| is_live)
}

pub(crate) fn has_history(request: &ReviewRequest, input: &InputArgs) -> bool {
    request.provenance.head.is_some()
        && !request.chunks.is_empty()
        && !input.ci.as_ref().is_some_and(|job| job.shares_name && job.queued.is_none())
}

/// Whether it takes over only what people have said.
fn starts_afresh(input: &InputArgs) -> bool {
    input.fresh || input.queued().is_some()
}

/// Returns whether the comments hold a finding or a dismissal that `last` does not.
fn take_over(
    state: &StateDir,
    request: &mut ReviewRequest,
    last: Option<Report>,
    input: &InputArgs,
) -> Result<bool, RepoError> {
    let mut last = last.unwrap_or_else(|| Report::refusal(String::new()));
    let has_news = input.heard.amend(&mut last);
    if last.case.is_some() || !last.findings.is_empty() {
        let stored_change = StoredChanges::new(Arc::new(FileBlobs::new(state))).load(&request.stored_change)?;
        inherit(
            request,
            &stored_change,
            &last,
            if starts_afresh(input) { Inheritance::DismissalsOnly } else { Inheritance::All },
        )?;
    }
    Ok(has_news)
}

/// As [`consult`]. Only an override settles it here; whether a verdict is reused, only the service can tell.
pub(crate) async fn consult_service(
    remote: &Remote,
    state: &StateDir,
    submission: &mut Submission,
    input: &InputArgs,
) -> Result<Option<Report>, CliError> {
    if !has_history(&submission.request, input) {
        return Ok(None);
    }
    let mut last = None;
    let mut has_noted_loss = false;
    for earlier in remote.cases_of(&submission.repository, input.queued().unwrap_or(&submission.change)).await? {
        if last.is_some() && !earlier.overridden {
            continue;
        }
        let report = match remote.report_so_far(&earlier.case).await {
            Err(error) if error.has_code("freed") => {
                if last.is_none() && !has_noted_loss {
                    submission.request.notes.push(note_on_loss(&earlier.case, "the service has freed it"));
                    has_noted_loss = true;
                }
                continue;
            }
            report => report?,
        };
        if report.lets_through(&submission.request.history.lineage) && !input.fresh {
            output::tell(SETTLED);
            return Ok(Some(report));
        }
        last = last.or(Some(report).filter(|it| it.coverage.chunks > 0));
    }
    let has_news = take_over(state, &mut submission.request, last, input)?;
    (submission.supersedes, submission.reuses) = (!starts_afresh(input), !starts_afresh(input) && !has_news);
    Ok(None)
}

fn note_on_loss(case: &CaseId, cause: &str) -> String {
    format!("no finding or dismissal is taken over from case {case}: {cause}")
}

/// The last case of the change that reviewed anything. One that cannot be read stops the run, since a finding would
/// drop out with it. A run that starts afresh only notes that.
fn last_review(
    state: &StateDir,
    earlier: &[(CaseId, Launch)],
    request: &mut ReviewRequest,
    input: &InputArgs,
) -> Result<Option<(Report, Launch)>, CliError> {
    let mut give_up_on = |case: &CaseId, cause: String| {
        if !starts_afresh(input) {
            return Err(CliError::LastCaseUnreadable { case: case.clone(), cause });
        }
        request.notes.push(note_on_loss(case, &cause));
        Ok(())
    };
    let newest = earlier.first().map(|(_, launch)| launch);
    if let Some(case) = cases::lost_since(state, newest)? {
        give_up_on(&case, "the record of which change it was for is damaged".to_owned())?;
    }
    for (case, launch) in earlier {
        let report =
            if starts_afresh(input) { show::report_of(state, case, launch) } else { supersede(state, case, launch) };
        match report {
            Ok(report) if report.coverage.chunks > 0 => return Ok(Some((report, launch.clone()))),
            Ok(_) => {}
            Err(error) => give_up_on(case, error.to_string())?,
        }
    }
    Ok(None)
}

/// Whether a newer run of its change has asked this one to stop. It is asked once.
pub(crate) fn is_superseded(state: &StateDir, case: &CaseId) -> bool {
    state.remove_record(case, SUPERSEDED).unwrap_or(false)
}

/// Stops the case, if another process is running it.
fn supersede(state: &StateDir, case: &CaseId, launch: &Launch) -> Result<Report, CliError> {
    let started = Instant::now();
    let report = loop {
        match show::report_of(state, case, launch) {
            Err(CliError::Coordinator(CoordinatorError::Backend(BackendError::Busy(_))))
                if started.elapsed() < YIELDING_TIME_MAX => {}
            report => break report,
        }
        state.write_record(case, SUPERSEDED, &())?;
        std::thread::sleep(YIELDING_POLL);
    };
    state.remove_record(case, SUPERSEDED)?;
    report
}

/// The last report, if it settles this run too. Otherwise the charge is given what that case left open.
pub(crate) fn consult(
    state: &StateDir,
    launch: &mut Launch,
    request: &mut ReviewRequest,
    input: &InputArgs,
) -> Result<Option<Report>, CliError> {
    if !has_history(request, input) {
        return Ok(None);
    }
    let names = launch.names.clone().map(|it| Names { change: input.queued().map_or(it.change, Into::into), ..it });
    let is_same_change = |it: &Launch| {
        it.root == launch.root && it.names == names && it.model.is_some() && it.server.is_none() && !it.is_calibration
    };
    let mut earlier = cases::all(state)?;
    earlier.retain(|(_, it)| is_same_change(it));
    if !earlier.is_empty() && tracks_any(state.path(), &["cases"]) {
        return Err(CliError::TrackedState(state.path().into()));
    }
    let (last, last_launch) = last_review(state, &earlier, request, input)?.unzip();
    if let Some(outage) = input.heard.outage.clone().filter(|_| last.is_none()) {
        return Err(CliError::Unheard(outage));
    }
    let has_news = take_over(state, request, last.clone(), input)?;
    let (inputs, frozen) = last_launch.map_or((None, None), |it| (it.inputs, it.frozen));
    let is_unsettled = last.as_ref().is_some_and(|it| it.verdict != Verdict::Pass) && !input.fresh;
    if let Some(frozen) = frozen.filter(|_| is_unsettled) {
        let holds = frozen.bind(&mut request.rails, &request.stored_change, run::waiver(input)?, state)?;
        launch.frozen = holds.then_some(frozen);
    }
    let recent = earlier.iter().take(CASES_SEARCHED_MAX).filter_map(|(case, _)| state.report(case).ok()?);
    let let_through = last.clone().into_iter().chain(recent).find(|it| it.lets_through(&request.history.lineage));
    let is_same = launch.inputs.is_some() && inputs == launch.inputs && !has_news;
    let settling = let_through.or(last.filter(|last| is_same && last.is_reusable())).filter(|_| !input.fresh);
    Ok(settling.inspect(|_| output::tell(SETTLED)))
}

/// The last review of the same change, if that is another.
pub(crate) fn successor(state: &StateDir, launch: &Launch) -> Result<Option<CaseId>, CliError> {
    let is_same_change =
        |it: &Launch| (&it.root, &it.names, &it.server) == (&launch.root, &launch.names, &launch.server);
    let last = cases::all(state)?.into_iter().find(|(_, it)| it.is_review() && is_same_change(it));
    Ok(last.filter(|(_, it)| it.started > launch.started).map(|(case, _)| case))
}

/// The case with this id, or else the last of the branch that is checked out. A word on any other would let a change
/// through that nobody meant.
pub(crate) fn case_meant(state: &StateDir, id: Option<&str>, directory: &Path) -> Result<(CaseId, Launch), CliError> {
    if id.is_some() {
        return cases::find(state, id, directory);
    }
    let (root, branch) = (work_tree_root(directory).map(|root| root.display().to_string()), branch_name(directory));
    let is_meant = |it: &Launch| {
        let is_of_branch = |(names, branch): (&Names, &String)| {
            [Stage::Change, Stage::Tests, Stage::Spec].iter().any(|stage| names.change == at_stage(branch, *stage))
        };
        it.is_review() && it.root == root && it.names.as_ref().zip(branch.as_ref()).is_some_and(is_of_branch)
    };
    cases::all(state)?.into_iter().find(|(_, it)| is_meant(it)).ok_or(CliError::NoCaseOfBranch)
}
