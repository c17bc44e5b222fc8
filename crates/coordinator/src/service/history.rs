//! A case among those of its change: the verdict that it reuses, the newer push that ends it, and a person's word.

use std::collections::BTreeSet;

use prosecute_backend::now;
use prosecute_protocol::api::{Accepted, CaseState, CaseSummary};
use prosecute_protocol::calibration::{Stack, WorkerProfile};
use prosecute_protocol::case::{DECISION_BYTES_MAX, DecisionRequest, Origin};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::{CaseId, FindingId};
use prosecute_protocol::report::Verdict;
use prosecute_protocol::time::rfc3339;

use super::admission::demand;
use super::{Filing, Rejection, Service};

impl Service {
    /// The change's last case, if it has judged the same inputs with the stack that the fleet has now.
    pub(super) async fn precedent(&self, origin: &Origin, inputs: &str) -> Result<Option<Accepted>, Rejection> {
        self.index.catch_up().await?;
        let last = self.index.last_of(origin)?;
        let is_same = |it: &Filing| it.summary.state == CaseState::Closed && it.inputs.as_deref() == Some(inputs);
        let Some(Filing { summary, .. }) = last.filter(is_same) else { return Ok(None) };
        let is_current = |stack: &Stack| {
            let then: BTreeSet<_> =
                stack.briefings.iter().map(|it| Some(WorkerProfile { served: None, ..it.clone() })).collect();
            then == stack.models.iter().flat_map(|model| self.provisions.roster.briefings(model)).collect()
        };
        let report = self.filed_report(&summary).await?.map(|filed| filed.report);
        let report = report
            .filter(|it| it.is_reusable() && it.fallbacks.is_empty() && it.stack.as_ref().is_some_and(is_current));
        Ok(report.map(|report| Accepted { summary, caps: report.caps }))
    }

    pub(super) async fn supersede(&self, newer: &CaseSummary) -> Result<(), Rejection> {
        let is_older = |it: &CaseSummary| (it.opened_at, &it.case) < (newer.opened_at, &newer.case);
        self.index.catch_up().await?;
        for older in self.index.open_of(&newer.origin).into_iter().filter(is_older).map(|it| it.case) {
            self.stop(&older, &format!("the case was cancelled for a newer one of its change, {}", newer.case)).await?;
        }
        Ok(())
    }

    /// Dismisses the finding; or with none, overrides the verdict. A repeat changes nothing.
    pub(crate) async fn decision(
        &self,
        id: &CaseId,
        finding: Option<FindingId>,
        word: DecisionRequest,
    ) -> Result<CaseSummary, Rejection> {
        demand(DecisionRequest::is_fit(&word.by) && DecisionRequest::is_fit(&word.why), || {
            format!("`by` and `why` must each be 1 to {DECISION_BYTES_MAX} bytes of text")
        })?;
        let mut held = self.coordinator.cases.hold(id).await?;
        if self.file(&mut held).await?.state == CaseState::Open {
            return Err(Rejection::StillOpen(id.clone()));
        }
        let report = held.case().report();
        let is_news = match &finding {
            Some(id) => {
                let found = report.findings.iter().find(|it| it.id == *id);
                let is_new = found.is_some_and(|it| it.can_be_dismissed());
                let is_known = found.is_some_and(|it| it.status == Status::Dismissed);
                demand(is_new || is_known, || {
                    format!("the case has no finding {id} that stands; its report lists those that do")
                })?;
                is_new
            }
            None => {
                demand(report.verdict != Verdict::Pass, || {
                    "the case has passed, so there is nothing to let through".to_owned()
                })?;
                report.overridden.is_none()
            }
        };
        let (is_dismissal, event) = (finding.is_some(), word.event(finding, rfc3339(now())));
        held.decide(|_| is_news.then(|| event.clone())).await?;
        let summary = self.file(&mut held).await?;
        if is_news {
            crate::tally::word(&summary.origin.team, is_dismissal);
        }
        Ok(summary)
    }
}
