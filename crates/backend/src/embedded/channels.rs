//! The queues of one process. Nothing here survives it: the journal says what to publish again.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use prosecute_protocol::{
    CaseId, Check, Conversation, Cost, Event, Job, JobId, Leave, ReservationId, Role, RunReply, RunRequest,
};
use tokio::sync::{mpsc, oneshot};

use crate::{BackendError, CoordinatorLink, Outcome, RunReplier, VerifierLink, WorkerLink};

/// Above what the largest diff issues at once. Publishing never waits, or the coordinator and a worker could
/// each wait for the other.
const JOBS_MAX: usize = 1 << 18;
const EVENTS_MAX: usize = 1024;

struct Queue<T> {
    sender: mpsc::Sender<T>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<T>>,
}

impl<T> Queue<T> {
    fn new(capacity: usize) -> Self {
        let (sender, receiver) = mpsc::channel(capacity);
        Self { sender, receiver: receiver.into() }
    }

    fn offer(&self, item: T) -> Result<(), BackendError> {
        self.sender.try_send(item).map_err(|_| BackendError::QueueFull)
    }

    async fn send(&self, item: T) -> Result<(), BackendError> {
        self.sender.send(item).await.map_err(|_| BackendError::Closed)
    }

    async fn next(&self) -> Result<T, BackendError> {
        self.receiver.lock().await.recv().await.ok_or(BackendError::Closed)
    }
}

pub struct Channels {
    events: Queue<(CaseId, Event)>,
    reviews: Queue<Job<Conversation>>,
    rulings: Queue<Job<Conversation>>,
    checks: Queue<Job<Check>>,
    runs: Queue<(RunRequest, RunReplier)>,
    awaiting_leave: Mutex<HashMap<ReservationId, oneshot::Sender<Leave>>>,
}

impl Default for Channels {
    fn default() -> Self {
        Self {
            events: Queue::new(EVENTS_MAX),
            reviews: Queue::new(JOBS_MAX),
            rulings: Queue::new(JOBS_MAX),
            checks: Queue::new(JOBS_MAX),
            runs: Queue::new(EVENTS_MAX),
            awaiting_leave: Mutex::default(),
        }
    }
}

fn ending<T>(job: &Job<T>, outcome: Outcome) -> (CaseId, Event) {
    let event = match outcome {
        Ok(output) => Event::Finished { job: job.id.clone(), output },
        Err(failure) => Event::Failed { job: job.id.clone(), attempt: job.attempt, failure },
    };
    (job.case.clone(), event)
}

#[async_trait]
impl CoordinatorLink for Channels {
    async fn next_event(&self) -> Result<(CaseId, Event), BackendError> {
        self.events.next().await
    }

    async fn publish_conversation(&self, job: Job<Conversation>) -> Result<(), BackendError> {
        if matches!(job.task.role, Role::Review(_)) { self.reviews.offer(job) } else { self.rulings.offer(job) }
    }

    async fn publish_check(&self, job: Job<Check>) -> Result<(), BackendError> {
        self.checks.offer(job)
    }

    async fn answer(&self, reservation: ReservationId, leave: Leave) -> Result<(), BackendError> {
        if let Some(worker) = self.awaiting_leave.lock().unwrap_or_else(PoisonError::into_inner).remove(&reservation) {
            // A worker that has gone needs no answer.
            let _ = worker.send(leave);
        }
        Ok(())
    }
}

#[async_trait]
impl WorkerLink for Channels {
    async fn next_conversation(&self) -> Result<Job<Conversation>, BackendError> {
        // Rulings go first, so that a case that meets its cap has verified findings to show for it.
        tokio::select! {
            biased;
            job = self.rulings.next() => job,
            job = self.reviews.next() => job,
        }
    }

    async fn end_conversation(&self, job: &Job<Conversation>, outcome: Outcome) -> Result<(), BackendError> {
        self.events.send(ending(job, outcome)).await
    }

    async fn reserve(&self, case: &CaseId, id: &ReservationId, job: &JobId, most: Cost) -> Result<Leave, BackendError> {
        let (sender, leave) = oneshot::channel();
        self.awaiting_leave.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone(), sender);
        self.events.send((case.clone(), Event::Reserve { id: id.clone(), job: job.clone(), most })).await?;
        leave.await.map_err(|_| BackendError::Closed)
    }

    async fn settle(&self, case: &CaseId, id: &ReservationId, cost: Option<Cost>) -> Result<(), BackendError> {
        self.events.send((case.clone(), Event::Settle { id: id.clone(), cost })).await
    }

    async fn run(&self, request: RunRequest) -> Result<RunReply, BackendError> {
        let (sender, reply) = oneshot::channel();
        self.runs.send((request, Box::new(|reply| drop(sender.send(reply))))).await?;
        reply.await.map_err(|_| BackendError::Closed)
    }
}

#[async_trait]
impl VerifierLink for Channels {
    async fn next_check(&self) -> Result<Job<Check>, BackendError> {
        self.checks.next().await
    }

    async fn end_check(&self, job: &Job<Check>, outcome: Outcome) -> Result<(), BackendError> {
        self.events.send(ending(job, outcome)).await
    }

    async fn next_run(&self) -> Result<(RunRequest, RunReplier), BackendError> {
        self.runs.next().await
    }
}
