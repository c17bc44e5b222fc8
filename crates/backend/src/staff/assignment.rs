//! One job in one process's hands, from its ticket to its result.
//!
//! Invariant: the ticket is acknowledged only once the journal has the result, or the job is over. A holder that was
//! superseded never acknowledges, since that would take the ticket from the one who holds it now.

use std::sync::Arc;
use std::time::Instant;

use prosecute_protocol::{
    Answer, BlobStore, Briefing, Cost, Failure, FailureKind, Hold, Job, Leave, Matter, Output, ReservationId, Ticket,
};
use prosecute_telemetry::{metrics, spans};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::line::Line;
use super::{LEFT_FOR_NEWER, Staff, holding, read};
use crate::{Ack, BackendError, Delivery};

pub struct Assignment<T> {
    pub job: Job<T>,
    /// Those of its case.
    pub blobs: Arc<dyn BlobStore>,
    pub(super) hold: Hold,
    pub(super) line: Arc<Line>,
    pub(super) ack_ms: u64,
}

pub struct Ending {
    pub outcome: Result<Output, Failure>,
    /// The model that stood in.
    pub fallback: Option<String>,
    pub briefing: Option<Briefing>,
}

impl From<Result<Output, Failure>> for Ending {
    fn from(outcome: Result<Output, Failure>) -> Self {
        Self { outcome, fallback: None, briefing: None }
    }
}

impl<T> Assignment<T> {
    /// Waits until the case grants or withholds leave for one HTTP attempt.
    pub async fn reserve(&self, id: &ReservationId, most: Cost) -> Result<Leave, BackendError> {
        let answer = self.line.ask(Matter::Reserve { hold: self.hold.clone(), id: id.clone(), most }).await?;
        Ok(if let Answer::Leave(leave) = answer { leave } else { Leave::Withheld })
    }

    pub async fn settle(
        &self,
        id: &ReservationId,
        cost: Option<Cost>,
        fallback: Option<String>,
    ) -> Result<(), BackendError> {
        self.line.ask(Matter::Settle { id: id.clone(), cost, job: Some(self.job.id.clone()), fallback }).await.map(drop)
    }

    async fn end(&self, ending: Ending) -> Result<Answer, BackendError> {
        let end = |Ending { outcome, fallback, briefing }| {
            self.line.ask(Matter::End { hold: self.hold.clone(), outcome, fallback, briefing })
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
    staff: Staff,
    delivery: Delivery,
    job_in: fn(Answer) -> Result<Job<T>, Answer>,
    work: impl FnOnce(Arc<Assignment<T>>) -> F,
) where
    T: Sync,
    F: Future<Output = Ending> + Send + 'static,
{
    let Some(Ticket { case, job, attempt, desk, ack_ms }) = read(&delivery).await else { return };
    let (line, hold) = (staff.line(&case, Some(desk)), Hold { job: job.clone(), attempt, holder: fastrand::u64(..) });
    let attending = async {
        let job = match job_in(line.ask(Matter::Take { hold: hold.clone(), was_delivered: delivery.count > 1 }).await?)
        {
            Ok(job) => job,
            Err(answer) => return Ok(answer),
        };
        let assignment = Arc::new(Assignment { job, blobs: staff.blobs(&line), hold, line, ack_ms });
        let ending = observed(&assignment.job, work(assignment.clone())).await;
        if let Some(failure) = ending.outcome.as_ref().err().filter(|failure| failure.kind.dooms_every_call()) {
            tracing::error!(%case, job = %assignment.job.id, "{:?}", failure.message);
            staff.stand_back().await;
        }
        assignment.end(ending).await
    };
    match holding(&*delivery.receipt, ack_ms, attending).await {
        Ok(Answer::Superseded) => tracing::info!(%case, %job, "another process has taken this job over"),
        Ok(_) => delivery.receipt.ack(Ack::Done).await,
        Err(error) => {
            tracing::warn!(%case, %job, "{error}");
            // A refusal would only be repeated. If the job is still owed, it gets a new ticket.
            let ack = if error.is_passing() { Ack::Later(LEFT_FOR_NEWER) } else { Ack::Done };
            delivery.receipt.ack(ack).await;
        }
    }
}
