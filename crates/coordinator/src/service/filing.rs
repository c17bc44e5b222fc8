//! What is kept of a case besides its journal: its filing, for good, and its report, until retention.
//!
//! Invariant: a filing says `closed` only once the report, the webhook and the bill are stored. Until then the sweep
//! comes back to the case.

use prosecute_backend::{BackendError, Revision, now};
use prosecute_protocol::api::{CaseState, CaseSummary, SpendTotals};
use prosecute_protocol::ids::{CaseId, ProcessId, Team};
use prosecute_protocol::money::Usd;
use prosecute_protocol::report::{Report, Spend};
use prosecute_protocol::time::Span;
use prosecute_protocol::time::Timestamp;
use prosecute_report::manifest::{Envelope, manifest};
use serde::{Deserialize, Serialize};

use super::Service;
use super::admission::case_limit;
use crate::CoordinatorError;
use crate::cases::Held;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Filing {
    pub(crate) summary: CaseSummary,
    /// The hash of the submission, which tells a repeat from another use of its key.
    pub(super) request: String,
    /// The hash of all but the workers that its verdict depends on.
    #[serde(default)]
    pub(super) inputs: Option<String>,
    /// The coordinator that sweeps it, while that lives.
    pub(super) keeper: ProcessId,
    /// Retention counts from here.
    pub(super) kept_since: Timestamp,
    /// The spend so far, at each closing.
    pub(super) bills: Vec<(Timestamp, Spend)>,
    /// Whether retention has finished with it.
    pub(super) is_purged: bool,
}

impl Filing {
    /// None if it never closed in that time.
    pub(crate) fn tab(&self, span: &Span) -> Option<SpendTotals> {
        let first = self.bills.iter().position(|(at, _)| span.holds(*at))?;
        let (_, last) = self.bills.iter().rfind(|(at, _)| span.holds(*at))?;
        Some(SpendTotals::between(self.bills[..first].last().map(|(_, spend)| *spend).unwrap_or_default(), *last))
    }
}

/// The verdict as it was given, whatever later rules would make of the journal.
#[derive(Serialize, Deserialize)]
pub(crate) struct FiledReport {
    revision: Revision,
    pub(crate) report: Report,
    #[serde(default)]
    pub(crate) manifest: Option<Envelope>,
}

pub(super) fn report_key(case: &CaseId) -> String {
    format!("report.{case}")
}

impl Service {
    pub(crate) async fn filing(&self, case: &CaseId) -> Result<Option<Filing>, BackendError> {
        self.filings.read(case.as_str()).await
    }

    /// None unless it is that of the filing's closing.
    pub(crate) async fn filed_report(&self, summary: &CaseSummary) -> Result<Option<FiledReport>, BackendError> {
        let filed = self.papers.read::<FiledReport>(&report_key(&summary.case)).await?;
        Ok(filed.filter(|filed| filed.revision >= summary.event))
    }

    pub(crate) async fn refile(&self, case: &CaseId) -> Result<CaseSummary, CoordinatorError> {
        self.file(&mut self.coordinator.cases.hold(case).await?).await
    }

    /// Brings the filing up to the journal.
    pub(super) async fn file(&self, held: &mut Held<'_>) -> Result<CaseSummary, CoordinatorError> {
        held.catch_up().await?;
        let (id, revision) = (held.case().opening().case.clone(), held.revision());
        let unknown = || CoordinatorError::Unknown(id.clone());
        let is_behind = |filing: &Filing| match filing.summary.state {
            CaseState::Open => held.case().is_closed() && filing.summary.event < revision,
            CaseState::Closed => filing.summary.event < revision,
            CaseState::Freed => false,
        };
        let filing = self.filing(&id).await?.ok_or_else(unknown)?;
        if !is_behind(&filing) {
            return Ok(filing.summary);
        }
        let report = held.case().is_closed().then(|| held.case().report());
        if let Some(report) = &report {
            self.conclude(held, &filing.summary, report).await?;
        }
        let update = |filing: &mut Option<Filing>| {
            let filing = filing.as_mut()?;
            if is_behind(filing) {
                let state = if report.is_some() { CaseState::Closed } else { CaseState::Open };
                (filing.summary.state, filing.summary.event) = (state, revision);
                filing.summary.verdict = report.as_ref().map(|report| report.verdict);
                filing.summary.overridden = report.as_ref().is_some_and(|report| report.overridden.is_some());
                filing.bills.extend(report.as_ref().map(|report| (now(), report.spend)));
                (filing.keeper, filing.kept_since) = (self.coordinator.desk.id().clone(), now());
            }
            Some(filing.summary.clone())
        };
        self.filings.update(id.as_str(), update).await?.ok_or_else(unknown)
    }

    /// Where people reach the service, and the most that the team may spend on a case.
    pub(super) fn venue(&self, team: &Team) -> (String, Option<Usd>) {
        let server = self.provisions.settings.public_url.clone().unwrap_or_else(|| format!("http://{}", self.address));
        (server, self.provisions.teams.settings(team).and_then(case_limit))
    }

    async fn conclude(&self, held: &Held<'_>, summary: &CaseSummary, report: &Report) -> Result<(), BackendError> {
        let (id, revision) = (&summary.case, held.revision());
        let (opening, treasury, mut report) = (held.case().opening(), &self.provisions.treasury, report.clone());
        treasury.reconcile(held).await?;
        report.notes.extend(treasury.warnings(&summary.origin.team).await?);
        let report = &report;
        let manifest = manifest(opening, report, now(), self.provisions.settings.signer.as_ref());
        let replace = |filed: &mut Option<FiledReport>| {
            if filed.as_ref().is_none_or(|filed| filed.revision < revision) {
                *filed = Some(FiledReport { revision, report: report.clone(), manifest: manifest.clone() });
            }
        };
        self.papers.update(&report_key(id), replace).await?;
        let (server, limit) = self.venue(&summary.origin.team);
        if let Some(notice) =
            prosecute_report::escalation(report, opening, &summary.origin, Some((&server, limit)), now())
            && !held.case().is_amended()
        {
            self.outbox.post(&format!("{id} {revision}"), &notice).await?;
        }
        tracing::info!(case = %id, team = %summary.origin.team, verdict = %report.verdict, spent = %report.spend.usd, "closed");
        Ok(())
    }
}
