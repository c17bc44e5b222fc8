//! The sweep: what a crash dropped is done again, and a case that nobody can serve is told so.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use prosecute_backend::{BackendError, Revision, now};
use prosecute_case::Case;
use prosecute_protocol::api::CaseState;
use prosecute_protocol::case::{Entry, Event};
use prosecute_protocol::fleet::Lane;
use prosecute_protocol::ids::CaseId;

use super::{CaseRecord, Service, log_background_error};
use crate::CoordinatorError;

const INTERVAL: Duration = Duration::from_millis(500);
const CASES_AT_ONCE: usize = 16;
/// A filing is written a moment before its journal. After this long, that submission has failed.
const OPENING_MS_MAX: u64 = 10 * 60 * 1000;

/// What the sweep remembers of a case.
#[derive(Default)]
struct Watch {
    repeated_at: Option<Instant>,
    reconciled: Revision,
    /// The lane that nobody serves, and the beat at which that was first seen.
    unserved: Option<(Lane, u64)>,
}

impl Service {
    pub(super) async fn sweep(self: Arc<Self>) {
        let mut watches = HashMap::<CaseId, Watch>::new();
        loop {
            // Workers and verifiers may not make their own.
            for lane in self.queues() {
                self.coordinator.rpc.bus().create_queue(&lane).await.unwrap_or_else(log_background_error);
            }
            self.index.catch_up().await.unwrap_or_else(log_background_error);
            let is_ours =
                |it: &CaseRecord| self.context.membership.is_responsible_for(it.summary.case.as_str(), Some(&it.owner));
            let ours = self.index.open_records().into_iter().filter(is_ours);
            let ours: Vec<_> = ours.map(|it| (watches.remove(&it.summary.case).unwrap_or_default(), it)).collect();
            let look = |(mut watch, record): (Watch, CaseRecord)| {
                let service = self.clone();
                async move {
                    service.look_after(&record, &mut watch).await.unwrap_or_else(log_background_error);
                    (record.summary.case, watch)
                }
            };
            watches = stream::iter(ours).map(look).buffer_unordered(CASES_AT_ONCE).collect().await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = Lane> {
        let with_runs = |lane: Lane| match lane {
            Lane::Checks(ref pool) => vec![Lane::Runs(pool.clone()), lane],
            lane => vec![lane],
        };
        self.context.membership.lanes().into_iter().flat_map(with_runs)
    }

    pub(super) async fn tidy_queues(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.context.settings.ack_time / 2).await;
            for lane in
                self.queues().filter(|_| self.context.membership.is_responsible_for("queues", None)).collect::<Vec<_>>()
            {
                self.coordinator.rpc.bus().drop_undeliverable(&lane).await.unwrap_or_else(log_background_error);
            }
        }
    }

    async fn look_after(&self, record: &CaseRecord, watch: &mut Watch) -> Result<(), CoordinatorError> {
        let mut locked = match self.coordinator.cases.lock(&record.summary.case).await {
            Err(CoordinatorError::Unknown(_)) => return Ok(self.give_up_on(record).await?),
            locked => locked?,
        };
        if watch.repeated_at.is_none_or(|at| at.elapsed() > self.context.settings.ack_time) {
            locked.catch_up().await?;
            locked.offer_outstanding();
            watch.repeated_at = Some(Instant::now());
        }
        if locked.case().is_closed() {
            return self.sync_record(&mut locked).await.map(drop);
        }
        if watch.reconciled != locked.revision() {
            self.context.budgets.reconcile(&locked).await?;
            watch.reconciled = locked.revision();
        }
        let membership = &self.context.membership;
        let unserved = locked.case().lanes_needed().into_iter().find(|lane| membership.process_count(lane) == 0);
        let since = watch.unserved.take().filter(|(lane, _)| Some(lane) == unserved.as_ref()).map(|(_, beat)| beat);
        watch.unserved = unserved.map(|lane| (lane, since.unwrap_or(membership.beat())));
        if let Some((lane, _)) = watch.unserved.as_ref().filter(|(_, since)| membership.is_patience_over_since(*since))
        {
            let stop = |case: &Case| {
                case.lanes_needed().contains(lane).then(|| Event::Stopped { reason: self.unserved(lane) })
            };
            locked.append_with(stop).await?;
            // It may be resumed before we look again, and then gets the whole of our patience.
            watch.unserved = None;
        }
        Ok(())
    }

    fn unserved(&self, lane: &Lane) -> String {
        let time = humantime::format_duration(self.context.settings.patience);
        match lane {
            Lane::Conversations(model) => format!(
                "no worker has served {0} for {time}; start `prosecute worker --model {0}`, then resume",
                model.name
            ),
            Lane::Checks(pool) | Lane::Runs(pool) => format!(
                "no verifier has served the pool {pool} for {time}; start `prosecute verifier --pool {pool}`, then resume"
            ),
        }
    }

    /// For a filing whose journal was never begun.
    async fn give_up_on(&self, record: &CaseRecord) -> Result<(), BackendError> {
        if now().saturating_sub(record.kept_since) < OPENING_MS_MAX {
            return Ok(());
        }
        // A read may be stale. Only a write proves that the journal is empty.
        let (id, journal) = (&record.summary.case, self.coordinator.cases.journal());
        if journal.read(id, 0).await?.first().is_none_or(|(_, first)| first.event != Event::Tick) {
            journal.append(id, 0, &Entry { at: now(), event: Event::Tick }).await?;
        }
        let free =
            |record: &mut Option<CaseRecord>| record.iter_mut().for_each(|it| it.summary.state = CaseState::Freed);
        self.case_records.update(id.as_str(), free).await
    }
}
