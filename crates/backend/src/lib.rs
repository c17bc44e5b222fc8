//! What joins the roles: queues, the journal, blobs and the vendor's quota.
//!
//! Each role holds only its own link, so it can say and hear no more than its job needs.
//! Invariant: knows no rules. A message may arrive twice, and the case rules make that harmless.

pub mod embedded;

use std::time::Duration;

use async_trait::async_trait;
use prosecute_protocol::versioned::FormatError;
use prosecute_protocol::{
    CaseId, Check, Conversation, Cost, Entry, Event, Failure, Job, JobId, Leave, Output, Report, ReservationId,
    RunReply, RunRequest,
};

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("cannot use {place}: {cause}; check its permissions and free space, or choose another --state-dir")]
    Storage { place: String, cause: String },
    #[error("cannot read {place}: {source}")]
    Format { place: String, source: FormatError },
    #[error("case {0} is being run by another process; wait for that, or stop it")]
    Busy(CaseId),
    #[error("the journal of case {0} was written by someone else meanwhile")]
    Conflict(CaseId),
    #[error("too many jobs are waiting; split the change")]
    QueueFull,
    #[error("the run is shutting down")]
    Closed,
}

#[async_trait]
pub trait Journal: Send + Sync {
    /// Durable when it returns. Fails with [`BackendError::Conflict`] unless the journal has `sequence` entries.
    async fn append(&self, case: &CaseId, sequence: u64, entry: &Entry) -> Result<(), BackendError>;

    async fn read(&self, case: &CaseId) -> Result<Vec<Entry>, BackendError>;

    /// Keeps the verdict as it was given, whatever later rules would make of the journal. None withdraws it.
    async fn file_report(&self, case: &CaseId, report: Option<&Report>) -> Result<(), BackendError>;
}

#[async_trait]
pub trait CoordinatorLink: Send + Sync {
    /// Cancelling it loses no event.
    async fn next_event(&self) -> Result<(CaseId, Event), BackendError>;

    async fn publish_conversation(&self, job: Job<Conversation>) -> Result<(), BackendError>;

    async fn publish_check(&self, job: Job<Check>) -> Result<(), BackendError>;

    async fn answer(&self, reservation: ReservationId, leave: Leave) -> Result<(), BackendError>;
}

#[async_trait]
pub trait WorkerLink: Send + Sync {
    /// Call it once for each free slot.
    async fn next_conversation(&self) -> Result<Job<Conversation>, BackendError>;

    async fn end_conversation(&self, job: &Job<Conversation>, outcome: Outcome) -> Result<(), BackendError>;

    /// Waits until the case grants or withholds leave for one HTTP attempt.
    async fn reserve(&self, case: &CaseId, id: &ReservationId, job: &JobId, most: Cost) -> Result<Leave, BackendError>;

    async fn settle(&self, case: &CaseId, id: &ReservationId, cost: Option<Cost>) -> Result<(), BackendError>;

    /// Has a verifier run a drafter's script.
    async fn run(&self, request: RunRequest) -> Result<RunReply, BackendError>;
}

pub type Outcome = Result<Output, Failure>;
pub type RunReplier = Box<dyn FnOnce(RunReply) + Send>;

#[async_trait]
pub trait VerifierLink: Send + Sync {
    /// Call it once for each free slot.
    async fn next_check(&self) -> Result<Job<Check>, BackendError>;

    async fn end_check(&self, job: &Job<Check>, outcome: Outcome) -> Result<(), BackendError>;

    async fn next_run(&self) -> Result<(RunRequest, RunReplier), BackendError>;
}

/// The pace that a vendor allows one credential, shared by all who use it.
#[async_trait]
pub trait Quota: Send + Sync {
    /// Waits until a request of about this many tokens may be sent.
    async fn admit(&self, tokens: u64);

    /// One caller was throttled, so all wait.
    async fn pause(&self, wait: Duration);
}
