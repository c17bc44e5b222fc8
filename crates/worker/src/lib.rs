//! Talks to models. One job is one fresh conversation.
//!
//! Invariant: runs no repository code, and sends nothing that was not masked.
//! Invariant: makes no HTTP attempt without a reservation, and settles each.

mod agent;
mod caller;
mod conversation;
mod driving;
mod estimate;
mod hosts;
mod model;
mod prices;
mod recording;
mod roles;
mod tools;
mod transcript;
mod vendor;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prosecute_backend::{Assignment, Ending, JobConsumer, Limits, Quota, TypedRecords};
use prosecute_protocol::calibration::WorkerProfile;
use prosecute_protocol::fleet::ServedModel;
use prosecute_protocol::job::{Conversation, Failure, FailureKind};
use prosecute_repo::RecentChanges;

use crate::agent::Agent;
use crate::caller::Caller;
pub use crate::estimate::estimate;
use crate::model::Source;
pub use crate::model::{Model, ModelError, ModelName, ModelSettings, OUTPUT_TOKENS_MAX};
pub use crate::prices::{Price, PriceError, PriceTable};
use crate::recording::{Recorder, Recording};
pub use crate::roles::charters;
#[cfg(fuzzing)]
pub use crate::vendor::fuzzing::replies as fuzz_replies;

enum Replies {
    Live(Box<Caller>),
    Command(Agent),
    Recorded(Recording),
}

/// A model that was down is left alone for this long, while another stands in.
const OUTAGE_ASSUMED: Duration = Duration::from_secs(30);

struct Voice {
    name: ModelName,
    replies: Replies,
    failed_at: Mutex<Option<Instant>>,
}

impl Voice {
    fn new(model: Model, is_fallback: bool, quotas: &TypedRecords, limits: Limits) -> Self {
        let replies = match model.source {
            Source::Vendor(vendor) => {
                let quota = Quota::new(quotas.clone(), vendor.quota_key(), limits);
                Replies::Live(Box::new(Caller::new(
                    model.name.clone(),
                    is_fallback,
                    *vendor,
                    model.price.unwrap_or(Price::FREE),
                    quota,
                )))
            }
            Source::Command(agent) => Replies::Command(agent),
            Source::Recording(recording) => Replies::Recorded(recording),
        };
        Self { name: model.name, replies, failed_at: Mutex::default() }
    }

    fn is_down(&self) -> bool {
        self.failed_at.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|at| at.elapsed() < OUTAGE_ASSUMED)
    }
}

pub struct Worker {
    served: ServedModel,
    profile: WorkerProfile,
    /// The model, and then its fallbacks.
    voices: Vec<Voice>,
    stored_changes: RecentChanges,
    recorder: Option<Recorder>,
}

impl Worker {
    /// The limits are the model's; its fallbacks go by their vendors' headers. With `record`, the replies of each
    /// finished job are written to that directory, for the `replay` provider.
    pub fn new(
        model: Model,
        fallbacks: Vec<Model>,
        quotas: &TypedRecords,
        limits: Limits,
        record: Option<PathBuf>,
    ) -> Result<Self, ModelError> {
        let (served, recorder) = (model.served(), record.map(Recorder::create).transpose()?);
        let profile = model.profile();
        let fallbacks = fallbacks.into_iter().map(|model| Voice::new(model, true, quotas, Limits::default()));
        let voices = [Voice::new(model, false, quotas, limits)].into_iter().chain(fallbacks).collect();
        Ok(Self { served, profile, voices, stored_changes: RecentChanges::default(), recorder })
    }

    pub fn model(&self) -> &ModelName {
        &self.voices[0].name
    }

    /// Holds conversations until the staff is stopped.
    pub async fn serve(self, consumer: JobConsumer) {
        let worker = Arc::new(self);
        consumer.serve_conversations(worker.served.clone(), move |assignment| worker.clone().attend(assignment)).await;
    }

    /// A fallback starts the conversation afresh, since no vendor takes another's signed turns.
    async fn attend(self: Arc<Self>, assignment: Arc<Assignment<Conversation>>) -> Ending {
        let first = self.voices.iter().position(|voice| !voice.is_down()).unwrap_or(0);
        let mut outages = Vec::new();
        for (index, voice) in self.voices.iter().enumerate().skip(first) {
            match conversation::hold(&self, voice, &assignment).await {
                Err(failure) if failure.kind == FailureKind::Unavailable => {
                    tracing::warn!(case = %assignment.job.case, "{} is down: {:?}", voice.name, failure.message);
                    *voice.failed_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
                    outages.push(failure.message);
                }
                outcome => {
                    let fallback = (index > 0).then(|| voice.name.to_string());
                    let served = if let Replies::Live(caller) = &voice.replies { caller.served() } else { None };
                    return Ending {
                        outcome,
                        fallback,
                        profile: Some(WorkerProfile { served, ..self.profile.clone() }),
                    };
                }
            }
        }
        Err(Failure::new(FailureKind::Unavailable, outages.join(". Its fallback: "))).into()
    }
}

fn storage_failure(error: impl ToString) -> Failure {
    Failure::new(FailureKind::Storage, error)
}
