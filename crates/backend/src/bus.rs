//! The [`Bus`] trait: durable work queues, and plain messages between processes. Payloads are bytes.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use prosecute_protocol::fleet::{Lane, Party};

use crate::BackendError;

/// How long one pull waits for work, and so how long a process takes to stop pulling.
pub(crate) const PULL_TIME: Duration = Duration::from_secs(1);

/// One party's connection to the other processes. A topic is a list of words joined by dots.
///
/// A queued message is *waiting* until a process pulls it. That process is then its *holder*, and the message is *held*
/// until the holder acknowledges it or falls silent.
#[async_trait]
pub trait Bus: Send + Sync {
    fn party(&self) -> &Party;

    /// Creates a lane's queue if it does not exist. Only a coordinator may do this.
    async fn create_queue(&self, lane: &Lane) -> Result<(), BackendError>;

    /// Adds a message to a queue, durably. Does nothing, and returns false, while a message with the same key is
    /// waiting or held.
    async fn enqueue(&self, lane: &Lane, key: &str, payload: Bytes) -> Result<bool, BackendError>;

    /// Waits until fewer than `depth` messages are waiting, and returns how many more may be added.
    async fn wait_for_room(&self, lane: &Lane, depth: usize) -> Result<usize, BackendError>;

    /// Drops the messages that the broker keeps but will never deliver, so that their keys are free again.
    async fn drop_undeliverable(&self, _lane: &Lane) -> Result<(), BackendError> {
        Ok(())
    }

    /// Measures a queue. The embedded backend does not measure its queues, and returns zeros.
    async fn depth(&self, _lane: &Lane) -> Result<QueueDepth, BackendError> {
        Ok(QueueDepth::default())
    }

    /// Takes exactly one message from a queue. Returns `None` if no message arrived within about a second.
    async fn pull(&self, lane: &Lane) -> Result<Option<Delivery>, BackendError>;

    /// Sends a message to whoever is subscribed now. The message may be lost.
    async fn send(&self, topic: &str, payload: Bytes) -> Result<(), BackendError>;

    /// Sends a message and waits for the reply, which comes to a topic under `inbox.PARTY`.
    async fn request(&self, topic: &str, payload: Bytes) -> Result<Bytes, BackendError>;

    /// Subscribes to all topics below `prefix`.
    async fn subscribe(&self, prefix: &str, mode: Subscription) -> Result<BoxStream<'static, Message>, BackendError>;

    /// Waits until every message that was sent has left this process.
    async fn flush(&self);
}

/// Which of a topic's messages a subscriber receives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Subscription {
    /// The subscriber receives every message.
    All,
    /// Each message goes to just one of the subscribers that use this mode.
    Shared,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct QueueDepth {
    pub waiting: usize,
    pub held: usize,
    /// How long the oldest waiting message has waited.
    pub age: Duration,
}

/// A message that was sent to a topic.
#[derive(Debug, Clone)]
pub struct Message {
    pub topic: String,
    pub reply_to: Option<String>,
    pub payload: Bytes,
}

/// A message that was pulled from a queue. The message is delivered again unless its holder acknowledges it.
pub struct Delivery {
    pub payload: Bytes,
    /// How often the message has been delivered, counting this time.
    pub count: u64,
    pub receipt: Box<dyn Receipt>,
}

/// What a holder tells the queue about a message.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ack {
    /// The holder is alive, and needs more time.
    Working,
    /// Removes the message, even if another process holds it by now.
    Done,
    /// Gives the message back, to be delivered again after this delay.
    Later(Duration),
}

/// The means to acknowledge one [`Delivery`].
#[async_trait]
pub trait Receipt: Send + Sync {
    /// Sends an acknowledgement. Errors are ignored, since a lost acknowledgement costs only another delivery.
    async fn ack(&self, ack: Ack);
}
