//! `dismiss` and `override`: a person's word goes into the journal, and the case is judged again with no model.

use prosecute_backend::embedded::StateDir;
use prosecute_backend::now;
use prosecute_protocol::case::{DecisionRequest, HumanDecision};
use prosecute_protocol::ids::{CaseId, FindingId};
use prosecute_protocol::report::{Report, Verdict};
use prosecute_protocol::time::rfc3339;
use prosecute_repo::user_name;

use crate::args::{Format, SanctionArgs, SigningArgs};
use crate::court::Court;
use crate::error::CliError;
use crate::process::Runner;
use crate::{cases, history, manifest, output, reporting, show, submit};

/// Dismisses the finding whose id starts so; or with none, overrides the verdict.
pub(crate) fn give(
    (case, finding): (Option<&str>, Option<&str>),
    given: &SanctionArgs,
    state: &StateDir,
    format: Format,
) -> Result<u8, CliError> {
    let (case, server, report) = match given.server.as_ref().zip(case) {
        Some((server, case)) => (case.parse()?, Some(server.clone()), submit::report(server, &case.parse()?)?),
        None => {
            let (case, launch) = history::case_meant(state, case, &given.repo)?;
            let report = show::report_of(state, &case, &launch)?;
            if let Some(newer) = history::successor(state, &launch)?.filter(|_| finding.is_some()) {
                let remedy = format!("for later pushes, dismiss it with --case {newer}");
                output::tell(format_args!(
                    "warning: this change has a newer case, which takes nothing from {case}; {remedy}"
                ));
            }
            (case, launch.server, report)
        }
    };
    let finding = finding.map(|start| to_dismiss(&report, &case, start)).transpose()?;
    if finding.is_none() && (report.verdict == Verdict::Pass || report.overridden.is_some()) {
        return Err(CliError::NothingToOverride(case));
    }
    let by = given.by.clone().or_else(|| user_name(&given.repo)).ok_or(CliError::NoWaiverName)?;
    let keeper = Keeper { state, server, signing: &given.signing };
    let report = keeper.record(&case, finding, HumanDecision { by, why: given.why.clone(), at: rfc3339(now()) })?;
    output::print(&reporting::render(&report, format)).map(|()| 0)
}

fn to_dismiss(report: &Report, case: &CaseId, start: &str) -> Result<FindingId, CliError> {
    match cases::finding_in(report, start)? {
        Some(finding) if finding.can_be_dismissed() => Ok(finding.id.clone()),
        Some(finding) => Err(CliError::NothingToDismiss(finding.id.clone(), finding.status)),
        None => Err(CliError::NotInCase(case.clone(), start.to_owned())),
    }
}

/// Whoever has a case's journal: a service, or else this machine.
pub(crate) struct Keeper<'a> {
    pub(crate) state: &'a StateDir,
    pub(crate) server: Option<String>,
    pub(crate) signing: &'a SigningArgs,
}

impl Keeper<'_> {
    pub(crate) fn report(&self, case: &CaseId) -> Result<Report, CliError> {
        let Some(server) = &self.server else {
            let (case, launch) = cases::find(self.state, Some(case.as_str()), ".".as_ref())?;
            return show::report_of(self.state, &case, &launch);
        };
        submit::report(server, case)
    }

    /// Dismisses the finding; or with none, overrides the verdict.
    pub(crate) fn record(
        &self,
        case: &CaseId,
        finding: Option<FindingId>,
        decision: HumanDecision,
    ) -> Result<Report, CliError> {
        let (state, word) = (self.state, DecisionRequest { by: decision.by, why: decision.why });
        if let Some(server) = &self.server {
            Runner::new()?.wait(submit::remote(server, None)?.decision(case, finding.as_ref(), &word))?;
            // `show` asks the service from now on.
            state.set_report(case, None)?;
            return submit::report(server, case);
        }
        let (signer, court) = (self.signing.signer()?, Court::new(state)?);
        let coordinator = &court.coordinator;
        let (opening, was_filed) = (court.wait(coordinator.load(case))?, cases::filed_report(state, case)?.is_some());
        // Withdrawn first, so that a stop in between leaves the journal to speak.
        state.set_report(case, None)?;
        court.wait(coordinator.decision(case, &word.event(finding, decision.at)))?;
        let report = court.wait(coordinator.report(case))?;
        manifest::keep(state, &opening, &report, signer.as_ref())?;
        state.set_report(case, was_filed.then_some(&report))?;
        Ok(report)
    }
}
