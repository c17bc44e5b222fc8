//! Work queues and letters, as bytes.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use prosecute_protocol::fleet::{Lane, Party};

use crate::BackendError;

/// How long one pull waits for work, and so how long a process takes to stop pulling.
pub(crate) const PULL_TIME: Duration = Duration::from_secs(1);

/// One party's connection. Topics are words joined by dots.
#[async_trait]
pub trait Bus: Send + Sync {
    fn party(&self) -> &Party;

    /// Makes the queue, if it is not there. Only a coordinator may.
    async fn create_queue(&self, lane: &Lane) -> Result<(), BackendError>;

    /// Durable when it returns. Does nothing, and returns false, while a message with this key is waiting or held.
    async fn enqueue(&self, lane: &Lane, key: &str, payload: Bytes) -> Result<bool, BackendError>;

    /// Waits until fewer than `depth` messages are waiting, and returns how many more may be added.
    async fn wait_for_room(&self, lane: &Lane, depth: usize) -> Result<usize, BackendError>;

    /// Drops the messages that the broker keeps and will never deliver, so that their keys are free again.
    async fn drop_undeliverable(&self, _lane: &Lane) -> Result<(), BackendError> {
        Ok(())
    }

    /// Only a broker's queues are measured.
    async fn depth(&self, _lane: &Lane) -> Result<QueueDepth, BackendError> {
        Ok(QueueDepth::default())
    }

    /// Takes one message and no more. None if none came for a while.
    async fn pull(&self, lane: &Lane) -> Result<Option<Delivery>, BackendError>;

    /// To whoever is listening now. It may be lost.
    async fn send(&self, topic: &str, payload: Bytes) -> Result<(), BackendError>;

    /// The reply comes to a topic under `inbox.PARTY`.
    async fn request(&self, topic: &str, payload: Bytes) -> Result<Bytes, BackendError>;

    /// Hears the topics below `prefix`. Of those who listen `in_turn`, one gets each letter.
    async fn listen(&self, prefix: &str, in_turn: bool) -> Result<BoxStream<'static, Message>, BackendError>;

    /// Returns when all that was sent has left this process.
    async fn flush(&self);
}

#[derive(Debug, Clone, Copy, Default)]
pub struct QueueDepth {
    pub waiting: usize,
    pub held: usize,
    /// Of the one that has waited longest.
    pub age: Duration,
}

#[derive(Debug, Clone)]
pub struct Message {
    pub topic: String,
    pub reply_to: Option<String>,
    pub payload: Bytes,
}

/// It is delivered again unless its holder acknowledges it.
pub struct Delivery {
    pub payload: Bytes,
    /// From 1.
    pub count: u64,
    pub receipt: Box<dyn Receipt>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ack {
    /// The holder is alive, and needs more time.
    Working,
    /// Removes the message, even if another holds it by now.
    Done,
    /// For another process, after this long.
    Later(Duration),
}

#[async_trait]
pub trait Receipt: Send + Sync {
    /// One that is lost costs only another delivery.
    async fn ack(&self, ack: Ack);
}
