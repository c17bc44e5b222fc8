//! Talks to models. One job is one fresh conversation.
//!
//! Invariant: runs no repository code, and sends nothing that was not masked.
//! Invariant: makes no HTTP attempt without a reservation, and settles each.

mod caller;
mod conversation;
mod estimate;
mod model;
mod prices;
mod recording;
mod roles;
mod tools;
mod transcript;
mod vendor;

use std::path::PathBuf;
use std::sync::Arc;

use prosecute_backend::{BackendError, Outcome, Quota, WorkerLink};
use prosecute_protocol::{BlobStore, Conversation, Failure, FailureKind, Job};
use prosecute_repo::Subjects;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::caller::Caller;
pub use crate::estimate::estimate;
use crate::model::Source;
pub use crate::model::{Model, ModelError, ModelName, ModelSettings, OUTPUT_TOKENS_MAX};
pub use crate::prices::{Price, PriceError, PriceTable};
use crate::recording::{Recorder, Recording};

enum Replies {
    Live(Box<Caller>),
    Recorded(Recording),
}

pub struct Worker {
    link: Arc<dyn WorkerLink>,
    subjects: Subjects,
    replies: Replies,
    recorder: Option<Recorder>,
}

impl Worker {
    /// With `record`, the replies of each finished job are written to that directory, for the `replay` provider.
    pub fn new(
        link: Arc<dyn WorkerLink>,
        blobs: Arc<dyn BlobStore>,
        quota: Arc<dyn Quota>,
        model: Model,
        record: Option<PathBuf>,
    ) -> Result<Self, ModelError> {
        let recorder = record.map(|directory| Recorder::create(directory, model.name.to_string())).transpose()?;
        let replies = match model.source {
            Source::Vendor(vendor) => Replies::Live(Box::new(Caller::new(*vendor, model.price, link.clone(), quota))),
            Source::Recording(recording) => Replies::Recorded(recording),
        };
        Ok(Self { link, subjects: Subjects::new(blobs), replies, recorder })
    }

    /// Holds up to `concurrency` conversations at a time, until the backend fails.
    pub async fn serve(self, concurrency: usize) -> BackendError {
        let (worker, slots) = (Arc::new(self), Arc::new(Semaphore::new(concurrency)));
        let mut conversations = JoinSet::new();
        loop {
            let Ok(slot) = slots.clone().acquire_owned().await else { return BackendError::Closed };
            let job = match worker.link.next_conversation().await {
                Ok(job) => Arc::new(job),
                Err(error) => return error,
            };
            while let Some(ended) = conversations.try_join_next() {
                if let Ok(Err(error)) = ended {
                    return error;
                }
            }
            let worker = worker.clone();
            conversations.spawn(async move {
                let outcome = worker.clone().hold_apart(job.clone()).await;
                let ended = worker.link.end_conversation(&job, outcome).await;
                drop(slot);
                ended
            });
        }
    }

    /// In a task of its own, so that a bug in one conversation fails its job and does not hang the case.
    async fn hold_apart(self: Arc<Self>, job: Arc<Job<Conversation>>) -> Outcome {
        let mut task = JoinSet::new();
        task.spawn(async move { conversation::hold(&self, &job).await });
        match task.join_next().await {
            Some(Ok(outcome)) => outcome,
            _ => Err(Failure::new(FailureKind::Internal, "the worker broke down; please report this as a bug")),
        }
    }
}

fn storage_failure(error: impl ToString) -> Failure {
    Failure::new(FailureKind::Storage, error)
}
