//! `dismiss` and `override`: a person's word goes into the journal, and the case is judged again with no model.

use prosecute_backend::embedded::StateDir;
use prosecute_backend::now;
use prosecute_protocol::time::rfc3339;
use prosecute_protocol::{CaseId, Event, FindingReport, Report, Sanction, Status, Verdict};
use prosecute_repo::user_name;

use crate::args::{DismissArgs, Format, OverrideArgs, SanctionArgs, SigningArgs};
use crate::cases::Launch;
use crate::court::Court;
use crate::error::CliError;
use crate::{history, manifest, output, reporting, show};

/// A claim that was never drafted is not in the docket yet.
pub(crate) fn can_be_dismissed(finding: &FindingReport) -> bool {
    finding.status == Status::Verified || (finding.status == Status::Undecided && finding.reproduction.is_some())
}

pub(crate) fn dismiss(arguments: &DismissArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let (case, launch) = history::case_meant(state, arguments.case.as_deref(), &arguments.word.repo)?;
    let findings = show::report_of(state, &case, &launch)?.findings;
    let mut matching = findings.into_iter().filter(|finding| finding.id.as_str().starts_with(&arguments.finding));
    let finding = match (matching.next(), matching.next()) {
        (Some(finding), None) => finding,
        (None, _) => return Err(CliError::NotInCase(case, arguments.finding.clone())),
        _ => return Err(CliError::AmbiguousId(arguments.finding.clone())),
    };
    if !can_be_dismissed(&finding) {
        return Err(CliError::NothingToDismiss(finding.id, finding.status));
    }
    let word = Event::Dismissed { finding: finding.id, sanction: sanction(&arguments.word)? };
    let report = record(&word, (&case, &launch), &arguments.word.signing, state)?;
    output::print(&reporting::render(&report, format)).map(|()| 0)
}

pub(crate) fn let_through(arguments: &OverrideArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let (case, launch) = history::case_meant(state, arguments.case.as_deref(), &arguments.word.repo)?;
    let report = show::report_of(state, &case, &launch)?;
    if report.verdict == Verdict::Pass || report.overridden.is_some() {
        return Err(CliError::NothingToOverride(case));
    }
    let word = Event::Overridden(sanction(&arguments.word)?);
    let report = record(&word, (&case, &launch), &arguments.word.signing, state)?;
    output::print(&reporting::render(&report, format)).map(|()| 0)
}

fn sanction(given: &SanctionArgs) -> Result<Sanction, CliError> {
    let by = given.by.clone().or_else(|| user_name(&given.repo)).ok_or(CliError::NoWaiverName)?;
    Ok(Sanction { by, why: given.why.clone(), at: rfc3339(now()) })
}

pub(crate) fn record(
    word: &Event,
    (case, launch): (&CaseId, &Launch),
    signing: &SigningArgs,
    state: &StateDir,
) -> Result<Report, CliError> {
    if launch.server.is_some() {
        return Err(CliError::InService(case.clone()));
    }
    let (signer, court) = (signing.signer()?, Court::new(state)?);
    let coordinator = &court.coordinator;
    let (opening, was_filed) = (court.wait(coordinator.load(case))?, state.report(case)?.is_some());
    // Withdrawn first, so that a stop in between leaves the journal to speak.
    state.set_report(case, None)?;
    court.wait(coordinator.sanction(case, word))?;
    let report = court.wait(coordinator.report(case))?;
    let envelope = prosecute_report::manifest::manifest(&opening, &report, now(), signer.as_ref());
    envelope.iter().try_for_each(|envelope| manifest::keep(state, case, envelope))?;
    state.set_report(case, was_filed.then_some(&report))?;
    Ok(report)
}
