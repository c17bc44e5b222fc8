//! The streams and consumers, with every setting whose default would do harm.
//!
//! Nothing here is newer than 2.9, since an older server ignores what it does not know and says nothing.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, RawMessageError, RawMessageErrorKind, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use prosecute_protocol::fleet::Lane;

use super::ROOT;
use crate::BackendError;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A cluster that has just started must first elect its leaders.
const PROVISION_TIME_MAX: Duration = Duration::from_secs(60);
const PROVISION_RETRY: Duration = Duration::from_millis(250);
/// The id of a write, which a shifted sequence can bring up again, stops the fleet's calls for no longer than this.
const QUOTA_RACE_TIME: Duration = Duration::from_secs(5);
/// Each process has one pull open on a queue. The default is 512.
const PULLS_MAX: i64 = 65_536;

/// Two streams, so that the right to pull from every model's queue is no right to pull from a pool's.
const CONVERSATIONS: &str = "conversations";
const CHECKS: &str = "checks";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Store {
    Journal,
    /// One for each case, for good: the list of cases, and the ledger.
    CaseRecords,
    /// Reports, lists of blobs, and teams' accounts.
    Documents,
    /// One for each blob.
    BlobStatus,
    /// Blobs, and values that are too large for one message.
    Parts,
    Outbox,
    Quota,
}

impl Store {
    const ALL: [Self; 7] =
        [Self::Journal, Self::CaseRecords, Self::Documents, Self::BlobStatus, Self::Parts, Self::Outbox, Self::Quota];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::CaseRecords => "filings",
            Self::Documents => "papers",
            Self::BlobStatus => "marks",
            Self::Parts => "parts",
            Self::Outbox => "outbox",
            Self::Quota => "quota",
        }
    }
}

pub(super) fn stream_name(word: &str) -> String {
    format!("{ROOT}_{word}").to_uppercase()
}

pub(super) async fn stream_named(jetstream: &Context, name: &str) -> Result<Stream<()>, BackendError> {
    jetstream.get_stream_no_info(name).await.map_err(|error| BackendError::unavailable("read from NATS", error))
}

pub(super) fn found(result: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>, BackendError> {
    match result {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => result.map(Some).map_err(|error| BackendError::unavailable("read from NATS", error)),
    }
}

/// Where a lane's messages lie.
pub(super) struct Queue {
    pub(super) stream: String,
    pub(super) consumer: String,
    /// A message's key follows. No lane's is the start of another's, since a work queue refuses consumers that overlap.
    pub(super) subject: String,
}

impl Queue {
    pub(super) fn of(lane: &Lane) -> Self {
        let (stream, kind, name) = match lane {
            Lane::Conversations(model) => (CONVERSATIONS, CONVERSATIONS, model.token()),
            Lane::Checks(pool) => (CHECKS, CHECKS, pool.to_string()),
            Lane::Runs(pool) => (CHECKS, "runs", pool.to_string()),
        };
        Self {
            stream: stream_name(stream),
            consumer: format!("{kind}_{name}"),
            subject: format!("{ROOT}.{kind}.{name}"),
        }
    }

    pub(super) fn consumer_config(&self, ack_time: Duration) -> pull::Config {
        pull::Config {
            durable_name: Some(self.consumer.clone()),
            filter_subject: format!("{}.>", self.subject),
            ack_policy: AckPolicy::Explicit,
            // No `backoff`, which would overwrite this.
            ack_wait: ack_time,
            // The case counts its losses. Past a limit here, the message would stay in the stream unseen.
            max_deliver: -1,
            // The default of 1,000 is for the whole fleet. Slots bound it.
            max_ack_pending: -1,
            max_waiting: PULLS_MAX,
            ..pull::Config::default()
        }
    }
}

fn configs(replicas: usize) -> impl Iterator<Item = Config> {
    let config = move |word: &str, subjects: &[&str]| Config {
        name: stream_name(word),
        subjects: subjects.iter().map(|subject| format!("{ROOT}.{subject}.>")).collect(),
        num_replicas: replicas,
        ..Config::default()
    };
    let stores = Store::ALL.map(|store| Config {
        max_messages_per_subject: if store == Store::Journal { -1 } else { 1 },
        max_age: if store == Store::Quota { DAY } else { Duration::ZERO },
        duplicate_window: if store == Store::Quota { QUOTA_RACE_TIME } else { Duration::ZERO },
        ..config(store.name(), &[store.name()])
    });
    // A ticket that nobody takes is let go. Its job, if it is still owed, gets another.
    let queues = [config(CONVERSATIONS, &[CONVERSATIONS]), config(CHECKS, &[CHECKS, "runs"])].map(|config| Config {
        retention: RetentionPolicy::WorkQueue,
        max_age: DAY,
        ..config
    });
    stores.into_iter().chain(queues)
}

/// A stream that exists is left as it is, so that an operator's changes stand.
pub(super) async fn create_streams(jetstream: &Context, replicas: usize) -> Result<(), BackendError> {
    let started = Instant::now();
    for config in configs(replicas) {
        while let Err(error) = jetstream.get_or_create_stream(config.clone()).await {
            let is_hopeless = matches!(error.kind(), CreateStreamErrorKind::JetStream(error)
                if error.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED);
            if is_hopeless || started.elapsed() > PROVISION_TIME_MAX {
                let remedy = "check that as many servers as --replicas have joined NATS's cluster (restart one that has not), \
                    and that this user may make streams";
                return Err(BackendError::unavailable(
                    "make the streams",
                    format!("{}: {error}; {remedy}", config.name),
                ));
            }
            tokio::time::sleep(PROVISION_RETRY).await;
        }
    }
    Ok(())
}
