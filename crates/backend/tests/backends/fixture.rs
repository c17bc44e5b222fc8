//! Sets up either backend for a test.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, Stream, StreamExt};
use prosecute_backend::embedded::{Channels, SledJournal, StateDir};
use prosecute_backend::nats::{Access, Nats, Store};
use prosecute_backend::{BackendError, Bus, Delivery, Journal, TypedRecords};
use prosecute_protocol::case::{Entry, Event};
use prosecute_protocol::fleet::{Lane, Party};
use prosecute_protocol::ids::{CaseId, Pool};
use prosecute_testkit::NatsServers;
use tempfile::TempDir;

pub(crate) const ACK_TIME: Duration = Duration::from_secs(1);
/// How long a test waits for something that must happen.
pub(crate) const WAIT_MAX: Duration = Duration::from_secs(90);

/// A coordinator's and a verifier's connection to one backend, with a journal and a store of records.
pub(crate) struct Backend {
    pub(crate) coordinator: Arc<dyn Bus>,
    pub(crate) verifier: Arc<dyn Bus>,
    pub(crate) journal: Arc<dyn Journal>,
    pub(crate) records: TypedRecords,
    _directory: Option<TempDir>,
}

pub(crate) async fn connect(url: &str, party: Party) -> Nats {
    Nats::connect(
        &Access {
            servers: url.into(),
            ..Access::default()
        },
        party,
    )
    .await
    .unwrap()
}

impl Backend {
    pub(crate) fn embedded() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let channels = Channels::default();
        let state = StateDir::at(directory.path().to_owned());
        Self {
            coordinator: channels.join(Party::Coordinator),
            verifier: channels.join(Party::Verifier(Pool::default())),
            records: state.outbox(),
            journal: Arc::new(SledJournal::new(state)),
            _directory: Some(directory),
        }
    }

    pub(crate) async fn on(servers: &NatsServers, ack_time: Duration) -> Self {
        let nats = connect(&servers.url(), Party::Coordinator).await;
        let stores = nats.create_streams(None).await.unwrap();
        let coordinator = nats.bus(Some(ack_time));
        retry(|| coordinator.create_queue(&LANE)).await;
        Self {
            coordinator,
            verifier: connect(&servers.url(), Party::Verifier(Pool::default()))
                .await
                .bus(None),
            journal: stores.journal(),
            records: stores.records(Store::Documents),
            _directory: None,
        }
    }

    /// Queues a message whose payload is its key.
    pub(crate) async fn enqueue(&self, key: &str) -> bool {
        self.coordinator
            .enqueue(&LANE, key, key.to_owned().into())
            .await
            .unwrap()
    }

    /// Waits for a message, and pulls it as the verifier.
    pub(crate) async fn take(&self) -> Delivery {
        let none = || BackendError::Conflict("no message".to_owned());
        retry(|| async { self.verifier.pull(&LANE).await?.ok_or_else(none) }).await
    }

    pub(crate) async fn is_empty(&self) -> bool {
        self.verifier.pull(&LANE).await.unwrap().is_none()
    }

    /// Queues a message as soon as its key is free. An acknowledgement takes effect a moment after it is sent.
    pub(crate) async fn enqueue_once_gone(&self, key: &str) {
        retry(|| async {
            self.enqueue(key)
                .await
                .then_some(())
                .ok_or(BackendError::Conflict(key.to_owned()))
        })
        .await;
    }
}

pub(crate) static LANE: std::sync::LazyLock<Lane> = std::sync::LazyLock::new(|| Lane::Checks(Pool::default()));

/// Repeats an action after each transient error, as all users of a backend do.
pub(crate) async fn retry<T, F: Future<Output = Result<T, BackendError>>>(action: impl Fn() -> F) -> T {
    let started = Instant::now();
    loop {
        match action().await {
            Err(error) if error.is_transient() && started.elapsed() < WAIT_MAX => {}
            result => return result.unwrap(),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Takes the items that a stream has ready now.
pub(crate) fn arrived<T>(stream: &mut (impl Stream<Item = T> + Unpin)) -> Vec<T> {
    // Without `unconstrained`, tokio could make a stream that has items ready yield to other tasks.
    std::iter::from_fn(|| tokio::task::unconstrained(stream.next()).now_or_never().flatten()).collect()
}

pub(crate) fn case(name: &str) -> CaseId {
    name.parse().unwrap()
}

pub(crate) fn entry(at: u64) -> Entry {
    Entry { at, event: Event::Tick }
}

pub(crate) fn is_conflict<T>(result: Result<T, BackendError>) -> bool {
    matches!(result, Err(BackendError::Conflict(_)))
}
