//! Frees the journals, reports and blobs of old cases. Their filings stay, and with them the ledger.
//!
//! Invariant: never an open case, nor one with a webhook that is still owed, nor a blob of a case that is kept.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use prosecute_backend::{BackendError, Revision, now};
use prosecute_protocol::api::CaseState;
use prosecute_protocol::ids::{CaseId, Team};
use prosecute_protocol::time::milliseconds;

use super::case_record::report_key;
use super::{CaseRecord, Service, blobs, log_background_error};
use crate::CoordinatorError;

const INTERVAL_MIN: Duration = Duration::from_millis(500);
const INTERVAL_MAX: Duration = Duration::from_secs(60);
const CASES_A_ROUND_MAX: usize = 10_000;
/// One at a time falls behind a busy service.
const CASES_AT_ONCE: usize = 16;

impl Service {
    pub(super) async fn run_retention(self: Arc<Self>) {
        loop {
            tokio::time::sleep((self.context.settings.retention / 4).clamp(INTERVAL_MIN, INTERVAL_MAX)).await;
            if self.context.membership.is_responsible_for("retention", None) {
                for team in self.context.budgets.teams() {
                    self.close_stray_tabs(team).await.unwrap_or_else(log_background_error);
                }
                self.free_cases().await.unwrap_or_else(log_background_error);
                self.free_blobs().await.unwrap_or_else(log_background_error);
            }
        }
    }

    /// A coordinator that was slow may have held money for a case that had closed meanwhile.
    async fn close_stray_tabs(&self, team: &Team) -> Result<(), CoordinatorError> {
        let open: HashSet<_> = self.index.open_records().into_iter().map(|record| record.summary.case).collect();
        let budgets = &self.context.budgets;
        for case in budgets.cases(team).await?.into_iter().filter(|case| !open.contains(case)) {
            match self.coordinator.cases.lock(&case).await {
                Err(CoordinatorError::Unknown(_)) => budgets.write_off(team, &case).await?,
                locked => {
                    let mut locked = locked?;
                    locked.catch_up().await?;
                    budgets.reconcile(&locked).await?;
                }
            }
        }
        Ok(())
    }

    fn has_expired(&self, record: &CaseRecord) -> bool {
        let is_old = now().saturating_sub(record.kept_since) > milliseconds(self.context.settings.retention);
        record.summary.state == CaseState::Freed || (record.summary.state == CaseState::Closed && is_old)
    }

    async fn free_cases(&self) -> Result<(), BackendError> {
        self.index.catch_up().await?;
        let owed = self.outbox.cases_owed().await?;
        let pick =
            |record: CaseRecord| (self.has_expired(&record) && !owed.contains(&record.summary.case)).then_some(record);
        let free =
            |record: CaseRecord| async move { self.free_case(&record).await.unwrap_or_else(log_background_error) };
        stream::iter(self.index.retained(None, CASES_A_ROUND_MAX, pick)?)
            .for_each_concurrent(CASES_AT_ONCE, free)
            .await;
        Ok(())
    }

    async fn free_case(&self, record: &CaseRecord) -> Result<(), CoordinatorError> {
        let (id, journal) = (&record.summary.case, self.coordinator.cases.journal());
        // It may have been resumed by a coordinator that died before filing that.
        if record.summary.state == CaseState::Closed && !journal.read(id, record.summary.event).await?.is_empty() {
            return self.refresh_record(id).await.map(drop);
        }
        let free = |record: &mut Option<CaseRecord>| {
            record.as_mut().filter(|it| self.has_expired(it)).map(|it| it.summary.state = CaseState::Freed).is_some()
        };
        if self.case_records.update(id.as_str(), free).await? {
            self.purge(id).await?;
        }
        Ok(())
    }

    async fn purge(&self, case: &CaseId) -> Result<(), BackendError> {
        self.coordinator.cases.journal().remove(case).await?;
        for key in [report_key(case), blobs::list_key(case)] {
            self.documents.0.remove(&key, Revision::MAX).await?;
        }
        let note = |record: &mut Option<CaseRecord>| record.iter_mut().for_each(|record| record.is_purged = true);
        self.case_records.update(case.as_str(), note).await
    }

    async fn free_blobs(&self) -> Result<(), BackendError> {
        let blobs = &self.context.blobs;
        let expired = blobs.expired().await?;
        // After the marks, so that every case which counted on one before that is seen.
        self.index.catch_up().await?;
        if expired.is_empty() || self.index.has_gaps()? {
            return Ok(());
        }
        let candidates: HashSet<_> = expired.iter().map(|record| record.key.as_str()).collect();
        let mut in_use = HashSet::new();
        for (case, team) in
            self.index.retained(None, usize::MAX, |it| Some((it.summary.case, it.summary.origin.team)))?
        {
            let keys = blobs.of_case(&case).await?.into_iter().map(|blob| blobs::key(&team, &blob));
            in_use.extend(keys.filter(|key| candidates.contains(key.as_str())));
        }
        blobs.free(expired, &in_use).await
    }
}
