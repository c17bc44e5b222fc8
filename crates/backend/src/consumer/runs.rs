//! A drafter's `run` tool. The script waits in a queue like any job, and its result goes straight to the worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use prosecute_protocol::blob::BlobStore;
use prosecute_protocol::fleet::{Lane, RpcCall, RpcReply, RunOrder};
use prosecute_protocol::ids::Pool;
use prosecute_protocol::job::{Conversation, Failure, FailureKind, RunReply, RunRequest};
use prosecute_protocol::versioned;
use prosecute_telemetry::spans;
use tracing::Instrument;

use super::{Assignment, JobConsumer, keeping_alive, read};
use crate::{Ack, BackendError, Delivery, decode};

/// A script that has been delivered this often is what ends its verifiers.
const DELIVERIES_MAX: u64 = 6;

fn topic(pool: &Pool, token: u64) -> String {
    format!("ran.{pool}.{token:x}")
}

impl Assignment<Conversation> {
    /// Has a verifier of the job's pool run a script. Waits for as long as the job is wanted.
    pub async fn run(&self, request: RunRequest) -> Result<RunReply, BackendError> {
        let (job, bus, token) = (&self.job, &self.rpc.bus, fastrand::u64(..));
        let order = RunOrder {
            case: job.case.clone(),
            owner: job.owner.clone(),
            request,
            session: job.place.session,
            token,
            ack_ms: self.ack_ms,
            traceparent: spans::traceparent(),
        };
        let (lane, key) = (Lane::Runs(job.pool.clone()), format!("{}.{token:x}", job.case));
        let mut replies = bus.listen(&topic(&job.pool, token), false).await?;
        loop {
            // This does nothing while the order is waiting or held, and repeats it if its reply was lost.
            match bus.enqueue(&lane, &key, versioned::encode(&order).into()).await {
                Err(error) if !error.is_transient() => return Err(error),
                _ => {}
            }
            if let Ok(Some(reply)) = tokio::time::timeout(Duration::from_millis(self.ack_ms), replies.next()).await {
                return decode(&reply.payload, "a verifier's reply");
            }
            if self.rpc.call(RpcCall::Standing(self.lease.clone())).await? != RpcReply::Noted {
                return Ok(RunReply::Failed(Failure::new(FailureKind::Withheld, "the job is no longer wanted")));
            }
        }
    }
}

impl JobConsumer {
    pub async fn serve_runs<F>(
        &self,
        pool: Pool,
        work: impl Fn(RunOrder, Arc<dyn BlobStore>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = RunReply> + Send + 'static,
    {
        let attend = |delivery| self.clone().attend_run(pool.clone(), delivery, work.clone());
        self.pull_loop(&Lane::Runs(pool.clone()), attend).await;
    }

    async fn attend_run<F>(self, pool: Pool, delivery: Delivery, work: impl FnOnce(RunOrder, Arc<dyn BlobStore>) -> F)
    where
        F: Future<Output = RunReply>,
    {
        let Some(order) = read::<RunOrder>(&delivery).await else { return };
        let (reply_to, blobs) =
            (format!("{}.reply", topic(&pool, order.token)), self.blobs(&self.rpc(&order.case, None)));
        let reply = if delivery.count > DELIVERIES_MAX {
            let message = "one verifier after another died while running a script; look in their logs, then resume";
            RunReply::Failed(Failure::new(FailureKind::Lost, message))
        } else {
            let span = spans::script(order.traceparent.clone());
            keeping_alive(&*delivery.receipt, order.ack_ms, work(order, blobs)).instrument(span).await
        };
        if self.bus.send(&reply_to, versioned::encode(&reply).into()).await.is_ok() {
            delivery.receipt.ack(Ack::Done).await;
        }
    }
}
