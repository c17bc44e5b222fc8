//! Relates a case to the other cases of its change: reuses an earlier verdict, and cancels the cases of older pushes.
//! Also records people's dismissals and overrides.

use std::collections::BTreeSet;

use prosecute_backend::now;
use prosecute_protocol::api::{Accepted, CaseState, CaseSummary};
use prosecute_protocol::calibration::{Stack, WorkerProfile};
use prosecute_protocol::case::{DECISION_BYTES_MAX, DecisionRequest, Origin};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::{CaseId, FindingId};
use prosecute_protocol::report::{Report, Verdict};
use prosecute_protocol::time::rfc3339;

use super::validation::require;
use super::{CaseRecord, RequestError, Service};
use crate::case_metrics;

/// Checks that a dismissal of `finding`, or with no finding an override, applies to the report. Returns false if that
/// decision has been recorded already.
fn is_new_decision(report: &Report, finding: Option<&FindingId>) -> Result<bool, RequestError> {
    let Some(id) = finding else {
        require(report.verdict != Verdict::Pass, || {
            "the case has passed, so there is nothing to let through".to_owned()
        })?;
        return Ok(report.overridden.is_none());
    };
    match report.findings.iter().find(|finding| finding.id == *id) {
        Some(finding) if finding.can_be_dismissed() => Ok(true),
        Some(finding) if finding.status == Status::Dismissed => Ok(false),
        _ => {
            let problem = format!("the case has no finding {id} that stands; its report lists those that do");
            Err(RequestError::Invalid(problem))
        }
    }
}

impl Service {
    /// Returns the change's last case if its verdict can be reused: the case judged the same inputs, with the same
    /// stack that the fleet has now.
    pub(super) async fn reusable_case(&self, origin: &Origin, inputs: &str) -> Result<Option<Accepted>, RequestError> {
        self.index.catch_up().await?;
        let Some(CaseRecord { summary, inputs: last_inputs, .. }) = self.index.last_of(origin)? else {
            return Ok(None);
        };
        if summary.state != CaseState::Closed || last_inputs.as_deref() != Some(inputs) {
            return Ok(None);
        }
        let Some(stored) = self.stored_report(&summary).await? else { return Ok(None) };
        let report = stored.report;
        let is_reusable = report.is_reusable()
            && report.fallbacks.is_empty()
            && report.stack.as_ref().is_some_and(|stack| self.is_current_stack(stack));
        Ok(is_reusable.then_some(Accepted { summary, caps: report.caps }))
    }

    /// Whether the workers that now serve the stack's models have exactly the profiles that the stack lists.
    fn is_current_stack(&self, stack: &Stack) -> bool {
        let as_announced = |profile: &WorkerProfile| Some(WorkerProfile { served: None, ..profile.clone() });
        let recorded: BTreeSet<_> = stack.briefings.iter().map(as_announced).collect();
        let current = stack.models.iter().flat_map(|model| self.context.membership.worker_profiles(model)).collect();
        recorded == current
    }

    /// Cancels the open cases of the same change that were opened before `newer`.
    pub(super) async fn cancel_older_cases(&self, newer: &CaseSummary) -> Result<(), RequestError> {
        self.index.catch_up().await?;
        let reason = format!("the case was cancelled for a newer one of its change, {}", newer.case);
        for other in self.index.open_of(&newer.origin) {
            if (other.opened_at, &other.case) < (newer.opened_at, &newer.case) {
                self.stop(&other.case, &reason).await?;
            }
        }
        Ok(())
    }

    /// Dismisses `finding`, or overrides the verdict if no finding is given. A repeat changes nothing.
    pub(crate) async fn record_decision(
        &self,
        id: &CaseId,
        finding: Option<FindingId>,
        request: DecisionRequest,
    ) -> Result<CaseSummary, RequestError> {
        require(DecisionRequest::is_fit(&request.by) && DecisionRequest::is_fit(&request.why), || {
            format!("`by` and `why` must each be 1 to {DECISION_BYTES_MAX} bytes of text")
        })?;
        let mut locked = self.coordinator.cases.lock(id).await?;
        if self.sync_record(&mut locked).await?.state == CaseState::Open {
            return Err(RequestError::StillOpen(id.clone()));
        }
        let is_new = is_new_decision(&locked.case().report(), finding.as_ref())?;
        let event = request.event(finding, rfc3339(now()));
        locked.append_with(|_| is_new.then(|| event.clone())).await?;
        let summary = self.sync_record(&mut locked).await?;
        if is_new {
            case_metrics::record_decision(&summary.origin.team, &event);
        }
        Ok(summary)
    }
}
