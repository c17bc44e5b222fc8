//! Keeps each queue no deeper than one round of the fleet's slots. A queue is first come, first served, so all else is
//! held back here, where the next turn can be given fairly.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use prosecute_backend::{BackendError, QueueDepth, RpcServer};
use prosecute_case::{Case, Effect};
use prosecute_protocol::fleet::{Lane, Ticket};
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::job::Role;
use prosecute_protocol::time::milliseconds;

use crate::backlog::{Backlog, PendingJob};
use crate::service::ServiceContext;

/// Within one process no holder falls silent, so this only paces a worker that waits for a script.
const LOCAL_ACK_TIME: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Dispatcher {
    rpc: Arc<RpcServer>,
    context: Option<Arc<ServiceContext>>,
    /// A lane is here exactly while a task is feeding its queue.
    lanes: Arc<Mutex<HashMap<Lane, Backlog>>>,
}

impl Dispatcher {
    pub(crate) fn new(rpc: Arc<RpcServer>, context: Option<Arc<ServiceContext>>) -> Self {
        Self { rpc, context, lanes: Arc::default() }
    }

    fn lanes(&self) -> MutexGuard<'_, HashMap<Lane, Backlog>> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn offer(&self, case: &Case, effects: &[Effect], is_repeat: bool) {
        let (opening, mut lanes) = (case.opening(), self.lanes());
        for effect in effects {
            let (job, attempt, is_ruling) = match effect {
                Effect::Converse(job) => (&job.id, job.attempt, !matches!(job.task.role, Role::Review(_))),
                Effect::Check(job) => (&job.id, job.attempt, true),
                Effect::Answer(..) | Effect::Close => continue,
            };
            let Some(lane) = case.lane(job) else { continue };
            let team = opening.origin.as_ref().map(|origin| origin.team.clone()).unwrap_or_default();
            let backlog = lanes.entry(lane).or_insert_with_key(|lane| {
                tokio::spawn(self.clone().feed(lane.clone()));
                Backlog::default()
            });
            backlog
                .add(PendingJob { team, case: opening.case.clone(), job: job.clone(), attempt, is_ruling }, is_repeat);
        }
    }

    pub(crate) fn withdraw(&self, case: &CaseId) {
        self.lanes().values_mut().for_each(|backlog| backlog.withdraw(case));
    }

    pub(crate) fn backlog_depths(&self) -> Vec<(Lane, QueueDepth)> {
        self.lanes().iter().map(|(lane, backlog)| (lane.clone(), backlog.depth())).collect()
    }

    async fn feed(self, lane: Lane) {
        loop {
            {
                let mut lanes = self.lanes();
                if lanes.get(&lane).is_none_or(Backlog::is_empty) {
                    lanes.remove(&lane);
                    return;
                }
            }
            if let Err(error) = self.top_up(&lane).await {
                tracing::debug!("{error}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn top_up(&self, lane: &Lane) -> Result<(), BackendError> {
        let depth = self.context.as_ref().map_or(0, |it| it.membership.slots(lane)).max(1);
        // Not for ever: the backlog may be withdrawn, and the fleet may grow.
        let Ok(room) = tokio::time::timeout(Duration::from_secs(5), self.rpc.bus().wait_for_room(lane, depth)).await
        else {
            return Ok(());
        };
        let room = room?;
        let next = |backlog: &mut Backlog| std::iter::from_fn(|| backlog.next()).take(room).collect::<Vec<_>>();
        let batch = self.lanes().get_mut(lane).map(next).unwrap_or_default();
        join_all(batch.into_iter().map(|owed| self.hand_out(lane, owed))).await.into_iter().collect()
    }

    async fn hand_out(&self, lane: &Lane, owed: PendingJob) -> Result<(), BackendError> {
        let ticket = Ticket {
            case: owed.case.clone(),
            job: owed.job.clone(),
            attempt: owed.attempt,
            desk: self.rpc.id().clone(),
            ack_ms: milliseconds(self.context.as_ref().map_or(LOCAL_ACK_TIME, |it| it.settings.ack_time)),
        };
        let handed_out = self.rpc.hand_out(lane, &ticket).await;
        if handed_out.is_err()
            && let Some(backlog) = self.lanes().get_mut(lane)
        {
            backlog.add(owed, false);
        }
        handed_out.map(drop)
    }
}
