//! The bus of one process. Nothing here survives it: the journal says what to hand out again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use prosecute_protocol::fleet::{Lane, Party};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use crate::bus::PULL_TIME;
use crate::{Ack, BackendError, Bus, Delivery, Message, Receipt};

/// More than the slots of one process, each of which has one question open at most.
const MESSAGES_BUFFERED_MAX: usize = 4096;
const REPLY_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Channels(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    queue_changed: Notify,
}

#[derive(Default)]
struct State {
    queues: HashMap<Lane, Queue>,
    listeners: Vec<Listener>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<QueuedMessage>,
    /// Of the messages that are waiting or held.
    keys: HashSet<String>,
}

#[derive(Clone)]
struct QueuedMessage {
    key: String,
    payload: Bytes,
    deliveries: u64,
}

struct Listener {
    prefix: String,
    in_turn: bool,
    messages: mpsc::Sender<Message>,
}

impl Channels {
    pub fn join(&self, party: Party) -> Arc<dyn Bus> {
        Arc::new(Member { channels: self.clone(), party })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, lane: &Lane, change: impl FnOnce(&mut Queue) -> T) -> T {
        let result = change(self.state().queues.entry(lane.clone()).or_default());
        self.0.queue_changed.notify_waiters();
        result
    }

    /// Waits until `take` finds what it wants in the queue.
    async fn when<T>(&self, lane: &Lane, take: impl Fn(&mut Queue) -> Option<T>) -> T {
        loop {
            let changed = self.0.queue_changed.notified();
            let taken = take(self.state().queues.entry(lane.clone()).or_default());
            match taken {
                Some(taken) => return taken,
                None => changed.await,
            }
        }
    }

    /// Returns whether anyone heard it.
    fn post(&self, message: &Message) -> bool {
        let (listeners, mut heard, mut has_had_turn) = (&mut self.state().listeners, false, false);
        listeners.retain(|listener| !listener.messages.is_closed());
        fastrand::shuffle(listeners);
        for listener in listeners.iter().filter(|listener| message.topic.starts_with(&listener.prefix)) {
            if !listener.in_turn || !std::mem::replace(&mut has_had_turn, true) {
                heard |= listener.messages.try_send(message.clone()).is_ok();
            }
        }
        heard
    }
}

struct Member {
    channels: Channels,
    party: Party,
}

#[async_trait]
impl Bus for Member {
    fn party(&self) -> &Party {
        &self.party
    }

    async fn create_queue(&self, lane: &Lane) -> Result<(), BackendError> {
        self.channels.change(lane, |_| Ok(()))
    }

    async fn enqueue(&self, lane: &Lane, key: &str, payload: Bytes) -> Result<bool, BackendError> {
        self.channels.change(lane, |queue| {
            let is_new = queue.keys.insert(key.to_owned());
            queue.waiting.extend(is_new.then(|| QueuedMessage { key: key.to_owned(), payload, deliveries: 0 }));
            Ok(is_new)
        })
    }

    async fn wait_for_room(&self, lane: &Lane, depth: usize) -> Result<usize, BackendError> {
        Ok(self.channels.when(lane, |queue| depth.checked_sub(queue.waiting.len()).filter(|room| *room > 0)).await)
    }

    async fn pull(&self, lane: &Lane) -> Result<Option<Delivery>, BackendError> {
        let Ok(mut message) = timeout(PULL_TIME, self.channels.when(lane, |queue| queue.waiting.pop_front())).await
        else {
            return Ok(None);
        };
        self.channels.0.queue_changed.notify_waiters();
        message.deliveries += 1;
        let (payload, count) = (message.payload.clone(), message.deliveries);
        let held =
            ChannelReceipt { channels: self.channels.clone(), lane: lane.clone(), message: Mutex::new(Some(message)) };
        Ok(Some(Delivery { payload, count, receipt: Box::new(held) }))
    }

    async fn send(&self, topic: &str, payload: Bytes) -> Result<(), BackendError> {
        self.channels.post(&Message { topic: topic.to_owned(), reply_to: None, payload });
        Ok(())
    }

    async fn request(&self, topic: &str, payload: Bytes) -> Result<Bytes, BackendError> {
        let inbox = format!("inbox.{}.{:x}", self.party, fastrand::u64(..));
        let mut replies = self.listen(&inbox, false).await?;
        let message = Message { topic: topic.to_owned(), reply_to: Some(format!("{inbox}.reply")), payload };
        let reply =
            if self.channels.post(&message) { timeout(REPLY_TIME_MAX, replies.next()).await.ok() } else { None };
        reply.flatten().map(|reply| reply.payload).ok_or(BackendError::unavailable("ask", "nobody answered"))
    }

    async fn listen(&self, prefix: &str, in_turn: bool) -> Result<BoxStream<'static, Message>, BackendError> {
        let (messages, mut receiver) = mpsc::channel(MESSAGES_BUFFERED_MAX);
        self.channels.state().listeners.push(Listener { prefix: format!("{prefix}."), in_turn, messages });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn flush(&self) {}
}

/// Within one process a holder cannot fall silent. It can only let go, which puts the message back.
struct ChannelReceipt {
    channels: Channels,
    lane: Lane,
    message: Mutex<Option<QueuedMessage>>,
}

impl ChannelReceipt {
    fn let_go(&self) -> Option<QueuedMessage> {
        self.message.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

#[async_trait]
impl Receipt for ChannelReceipt {
    async fn ack(&self, ack: Ack) {
        let Some(message) = (ack != Ack::Working).then(|| self.let_go()).flatten() else { return };
        let (channels, lane) = (self.channels.clone(), self.lane.clone());
        if let Ack::Later(delay) = ack {
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                channels.change(&lane, |queue| queue.waiting.push_front(message));
            });
        } else {
            channels.change(&lane, |queue| queue.keys.remove(&message.key));
        }
    }
}

impl Drop for ChannelReceipt {
    fn drop(&mut self) {
        if let Some(message) = self.let_go() {
            self.channels.change(&self.lane, |queue| queue.waiting.push_front(message));
        }
    }
}
