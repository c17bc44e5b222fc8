//! One job in one process's hands, from its ticket to its result.
//!
//! Invariant: the ticket is acknowledged only once the journal has the result, or the job is over. A holder that was
//! superseded never acknowledges, since that would take the ticket from the one who holds it now.

use std::sync::Arc;
use std::time::Instant;

use prosecute_protocol::blob::BlobStore;
use prosecute_protocol::calibration::WorkerProfile;
use prosecute_protocol::case::Reservation;
use prosecute_protocol::fleet::{JobLease, RpcCall, RpcReply, Ticket};
use prosecute_protocol::ids::ReservationId;
use prosecute_protocol::job::{Failure, FailureKind, Job, Output};
use prosecute_protocol::money::Cost;
use prosecute_telemetry::{metrics, spans};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::rpc_client::RpcClient;
use super::{JobConsumer, REDELIVERY_DELAY, keeping_alive, read};
use crate::{Ack, BackendError, Delivery};

pub struct Assignment<T> {
    pub job: Job<T>,
    /// Those of its case.
    pub blobs: Arc<dyn BlobStore>,
    pub(super) lease: JobLease,
    pub(super) rpc: Arc<RpcClient>,
    pub(super) ack_ms: u64,
}

pub struct Ending {
    pub outcome: Result<Output, Failure>,
    /// The model that stood in.
    pub fallback: Option<String>,
    pub profile: Option<WorkerProfile>,
}

impl From<Result<Output, Failure>> for Ending {
    fn from(outcome: Result<Output, Failure>) -> Self {
        Self { outcome, fallback: None, profile: None }
    }
}

impl<T> Assignment<T> {
    /// Waits until the case grants or withholds leave for one HTTP attempt.
    pub async fn reserve(&self, id: &ReservationId, most: Cost) -> Result<Reservation, BackendError> {
        let answer = self.rpc.call(RpcCall::Reserve { lease: self.lease.clone(), id: id.clone(), most }).await?;
        Ok(if let RpcReply::Reservation(leave) = answer { leave } else { Reservation::Withheld })
    }

    pub async fn settle(
        &self,
        id: &ReservationId,
        cost: Option<Cost>,
        fallback: Option<String>,
    ) -> Result<(), BackendError> {
        self.rpc
            .call(RpcCall::Settle { id: id.clone(), cost, job: Some(self.job.id.clone()), fallback })
            .await
            .map(drop)
    }

    async fn end(&self, ending: Ending) -> Result<RpcReply, BackendError> {
        let end = |Ending { outcome, fallback, profile }| {
            self.rpc.call(RpcCall::End { lease: self.lease.clone(), outcome, fallback, profile })
        };
        match end(ending).await {
            Err(error @ BackendError::TooLarge(_)) => end(Err(error.into()).into()).await,
            answer => answer,
        }
    }
}

async fn observed<T>(job: &Job<T>, work: impl Future<Output = Ending> + Send + 'static) -> Ending {
    let (span, started) = (spans::job(job, job.id.kind()), Instant::now());
    // In a task of its own, so that a bug fails one job and does not hang its case.
    let ending = JoinSet::from_iter([work.instrument(span.clone())]).join_next().await.and_then(Result::ok);
    let broken = || Err(Failure::new(FailureKind::Internal, "a job broke down; please report this as a bug")).into();
    let ending = ending.unwrap_or_else(broken);
    match &ending.outcome {
        Ok(output) => spans::note_output(&span, output),
        Err(failure) => spans::note_failure(&span, failure.kind),
    }
    let outcome = ending.outcome.as_ref().err().map_or("ok", |failure| failure.kind.as_str());
    metrics::JOB_SECONDS.record(started.elapsed().as_secs_f64(), [job.id.kind(), outcome]);
    tracing::info!(case = %job.case, job = %job.id, outcome, "ended");
    ending
}

pub(super) async fn attend<T, F>(
    consumer: JobConsumer,
    delivery: Delivery,
    job_in: fn(RpcReply) -> Result<Job<T>, RpcReply>,
    work: impl FnOnce(Arc<Assignment<T>>) -> F,
) where
    T: Sync,
    F: Future<Output = Ending> + Send + 'static,
{
    let Some(Ticket { case, job, attempt, desk, ack_ms }) = read(&delivery).await else { return };
    let (rpc, lease) =
        (consumer.rpc(&case, Some(desk)), JobLease { job: job.clone(), attempt, holder: fastrand::u64(..) });
    let attending = async {
        let job =
            match job_in(rpc.call(RpcCall::Take { lease: lease.clone(), was_delivered: delivery.count > 1 }).await?) {
                Ok(job) => job,
                Err(answer) => return Ok(answer),
            };
        let assignment = Arc::new(Assignment { job, blobs: consumer.blobs(&rpc), lease, rpc, ack_ms });
        let ending = observed(&assignment.job, work(assignment.clone())).await;
        if let Some(failure) = ending.outcome.as_ref().err().filter(|failure| failure.kind.dooms_every_call()) {
            tracing::error!(%case, job = %assignment.job.id, "{:?}", failure.message);
            consumer.stand_back().await;
        }
        assignment.end(ending).await
    };
    match keeping_alive(&*delivery.receipt, ack_ms, attending).await {
        Ok(RpcReply::Superseded) => tracing::info!(%case, %job, "another process has taken this job over"),
        Ok(_) => delivery.receipt.ack(Ack::Done).await,
        Err(error) => {
            tracing::warn!(%case, %job, "{error}");
            // A refusal would only be repeated. If the job is still owed, it gets a new ticket.
            let ack = if error.is_transient() { Ack::Later(REDELIVERY_DELAY) } else { Ack::Done };
            delivery.receipt.ack(ack).await;
        }
    }
}
