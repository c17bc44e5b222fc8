//! `submit`, and the other commands on a case that is in a service.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_client::{Listing, Remote, Uploaded};
use prosecute_protocol::api::{Accepted, Submission};
use prosecute_protocol::case::Caps;
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::report::Report;
use prosecute_protocol::text::{count, digest};
use prosecute_repo::Change;
use prosecute_report::inert;
use prosecute_worker::{ModelName, PriceTable};

use crate::args::{CancelArgs, CapArgs, CastArgs, Format, ReportArgs, SandboxChoice, SubmitArgs};
use crate::cases::{Launch, Names, at_stage};
use crate::error::CliError;
use crate::process::{Interruptions, Runner};
use crate::progress::Display;
use crate::{history, output, run};

const PATIENCE_USUAL: Duration = Duration::from_secs(10 * 60);
/// CI kills a job soon after it has asked it to stop.
const CANCEL_TIME_MAX: Duration = Duration::from_secs(5);

pub(crate) fn remote(server: &str, patience: Option<Duration>) -> Result<Remote, CliError> {
    let token = env::var("PROSECUTE_TOKEN").ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
    let tell = |trouble: &str| output::tell(inert(trouble));
    Ok(Remote::new(server, token.map(Into::into), patience.unwrap_or(PATIENCE_USUAL), tell)?)
}

/// The case's model, those of other parts, and notes on them.
type Troupe = (Option<String>, BTreeMap<String, Vec<String>>, Vec<String>);

/// Where an author is named and no model, the fleet's fittest is taken.
pub(crate) fn cast(
    remote: &Remote,
    mut model: Option<ModelName>,
    given: &CastArgs,
    change: &Change,
) -> Result<Troupe, CliError> {
    let table = PriceTable::load(env::var_os("PROSECUTE_PRICES").as_deref().map(AsRef::as_ref))?;
    if model.is_none() && given.author_model.is_some() {
        let served: Vec<_> =
            Runner::new()?.wait(remote.fleet())?.models.iter().filter_map(|it| it.name.parse().ok()).collect();
        model = Some(given.preferred(&served, &table).ok_or(CliError::NoModel)?.clone());
    }
    let casting = given.cast(model.as_slice(), change, &table)?;
    let parts = casting.parts.into_iter().map(|(part, models)| (part, models.into_iter().map(String::from).collect()));
    Ok((model.map(String::from), parts.collect(), casting.notes))
}

pub(crate) fn submit(arguments: SubmitArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let remote = remote(&arguments.server, Some(arguments.patience))?;
    let mut input = run::input(&arguments.input, None, state)?;
    input.own_files.extend(arguments.reports.files());
    let change = Change::gather(&input)?;
    if arguments.dry_run {
        let price = arguments.model.and_then(|name| name.price(&PriceTable::load(None).ok()?));
        return run::print_plan(&change, price, format).map(|()| 0);
    }
    arguments.input.check_against_job(&change)?;
    let usual = Names::of(&arguments.input, &change);
    let (caps, root) = (arguments.caps.asked().or(change.caps()), change.root().map(|root| root.display().to_string()));
    let executable = arguments.sandbox != Some(SandboxChoice::None) && change.is_runnable();
    let (model, cast, notes) = cast(&remote, arguments.model, &arguments.casting, &change)?;
    let notes = [notes, run::notes_on_input(&change, executable)?].concat();
    state.create()?;
    let blobs = Listing::new(FileBlobs::new(state));
    let mut request = change.store(&blobs)?;
    request.notes.splice(..0, notes);
    let (server, names) = (Some(arguments.server.clone()), Some(usual.clone()));
    let launch = Launch { server, names, ..Launch::new(root, request.stored_change.clone()) };
    let mut submission = Submission {
        supersedes: false,
        reuses: false,
        repository: arguments.repository.unwrap_or(usual.repository),
        change: arguments.change.map_or(usual.change, |name| at_stage(&name, request.stage)),
        model,
        cast,
        caps,
        executable,
        request,
        blobs: blobs.blobs(),
    };
    let key = arguments.request_id.map_or_else(|| format!("{:x}", fastrand::u128(..)), |id| digest([id.as_str()]));
    let runner = Runner::new()?;
    if let Some(report) = runner.wait(history::consult_service(&remote, state, &mut submission, &arguments.input))? {
        report.case.iter().try_for_each(|case| write_manifest(&arguments.server, case, &arguments.reports))?;
        return arguments.reports.deliver(&report, format).map(|()| report.exit_code());
    }
    let (accepted, Uploaded { blobs, bytes }) = runner.wait(remote.submit(&submission, &key, &blobs))?;
    let (all, size) = (count(submission.blobs.len(), "blob"), indicatif::HumanBytes(bytes as u64));
    output::tell(format_args!("uploaded {blobs} of {all} ({size})"));
    if submission.reuses && accepted.summary.verdict.is_some() {
        output::tell(history::SETTLED);
    }
    // With these, `show`, `replay` and `resume` need no more than after `run`.
    launch.save(state, &accepted.summary.case)?;
    state.set_report(&accepted.summary.case, None)?;
    runner.wait(attend(&remote, &arguments.server, &accepted, Some(state), (&arguments.reports, format)))
}

/// `state` is given where this machine has a record of the case.
pub(crate) fn resume(
    server: &str,
    case: &CaseId,
    caps: CapArgs,
    state: Option<&StateDir>,
    wanted: (&ReportArgs, Format),
) -> Result<u8, CliError> {
    let remote = remote(server, None)?;
    Runner::new()?.wait(async {
        let accepted = remote.resume(case, caps.asked()).await?;
        state.map(|state| state.set_report(case, None)).transpose()?;
        attend(&remote, server, &accepted, state, wanted).await
    })
}

/// Follows the case to its verdict. A signal cancels it, so that a CI job that was stopped stops paying.
pub(crate) async fn follow(remote: &Remote, accepted: &Accepted) -> Result<Report, CliError> {
    let (mut interruptions, case, mut display) = (Interruptions::listen()?, &accepted.summary.case, Display::new());
    tokio::select! {
        report = remote.follow(&accepted.summary, |progress| display.update(progress)) => Ok(report?),
        () = interruptions.next() => {
            let cancelling = async {
                remote.cancel(case).await?;
                Ok(remote.report(case).await?)
            };
            tokio::time::timeout(CANCEL_TIME_MAX, cancelling).await.unwrap_or(Err(CliError::NotCancelled))
        }
    }
}

async fn attend(
    remote: &Remote,
    server: &str,
    accepted: &Accepted,
    state: Option<&StateDir>,
    (wanted, format): (&ReportArgs, Format),
) -> Result<u8, CliError> {
    let case = &accepted.summary.case;
    run::announce(case, accepted.summary.model.as_deref(), Caps::usual(false).with(accepted.caps));
    let report = follow(remote, accepted).await.inspect_err(|_| {
        output::tell(format_args!(
            "The case may go on. To follow it: prosecute resume {case} --server {}",
            inert(server)
        ))
    })?;
    if let Some(Err(error)) = state.map(|state| state.set_report(case, Some(&report))) {
        output::tell(format_args!("warning: {error}"));
    }
    if wanted.manifest.is_some() {
        let manifest = remote.manifest(case).await?;
        wanted.write_manifest(|| Ok(manifest))?;
    }
    tokio::task::block_in_place(|| wanted.deliver(&report, format))?;
    output::suggest(&report, Some(server), state.is_some());
    Ok(report.exit_code())
}

pub(crate) fn report(server: &str, case: &CaseId) -> Result<Report, CliError> {
    Ok(Runner::new()?.wait(remote(server, None)?.report(case))?)
}

pub(crate) fn write_manifest(server: &str, case: &CaseId, wanted: &ReportArgs) -> Result<(), CliError> {
    wanted.write_manifest(|| Ok(Runner::new()?.wait(remote(server, None)?.manifest(case))?))
}

pub(crate) fn cancel(arguments: &CancelArgs, format: Format) -> Result<u8, CliError> {
    let summary = Runner::new()?.wait(remote(&arguments.server, None)?.cancel(&arguments.case))?;
    output::print(&match format {
        Format::Json => prosecute_report::json(&summary),
        _ => format!("case {} is closed: {}\n", summary.case, summary.verdict.map_or("no verdict", |it| it.as_str())),
    })?;
    Ok(0)
}
