//! The bus within one process. Its queues end with the process, since the journal says what to hand out again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use prosecute_protocol::fleet::{Lane, Party};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use crate::bus::PULL_TIME;
use crate::{Ack, BackendError, Bus, Delivery, Message, Receipt, Subscription};

/// The size of a subscriber's buffer. It never fills, because it exceeds the number of slots of a process, and each
/// slot has at most one request in progress.
const MESSAGES_BUFFERED_MAX: usize = 4096;
const REPLY_TIME_MAX: Duration = Duration::from_secs(60);

/// An in-memory broker. Each role connects to it with [`Channels::join`].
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
    subscribers: Vec<Subscriber>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<QueuedMessage>,
    /// The keys of the messages that are waiting or held.
    keys: HashSet<String>,
}

#[derive(Clone)]
struct QueuedMessage {
    key: String,
    payload: Bytes,
    deliveries: u64,
}

struct Subscriber {
    prefix: String,
    mode: Subscription,
    messages: mpsc::Sender<Message>,
}

impl Channels {
    pub fn join(&self, party: Party) -> Arc<dyn Bus> {
        Arc::new(ChannelBus {
            channels: self.clone(),
            party,
        })
    }

    /// Edits a lane's queue, and wakes the tasks that wait on a queue.
    fn change<T>(&self, lane: &Lane, change: impl FnOnce(&mut Queue) -> T) -> T {
        let result = change(self.0.state.lock().queues.entry(lane.clone()).or_default());
        self.0.queue_changed.notify_waiters();
        result
    }

    /// Calls `take` on a lane's queue after each change, until it returns a value.
    async fn wait_for<T>(&self, lane: &Lane, take: impl Fn(&mut Queue) -> Option<T>) -> T {
        loop {
            let changed = self.0.queue_changed.notified();
            let taken = take(self.0.state.lock().queues.entry(lane.clone()).or_default());
            match taken {
                Some(taken) => return taken,
                None => changed.await,
            }
        }
    }

    /// Passes a message to its subscribers. Returns whether any subscriber received it.
    fn publish(&self, message: &Message) -> bool {
        let subscribers = &mut self.0.state.lock().subscribers;
        subscribers.retain(|subscriber| !subscriber.messages.is_closed());
        // Shuffling makes the first shared subscriber a random one.
        fastrand::shuffle(subscribers);
        let mut was_received = false;
        let mut has_served_shared = false;
        for subscriber in subscribers
            .iter()
            .filter(|subscriber| message.topic.starts_with(&subscriber.prefix))
        {
            if subscriber.mode == Subscription::Shared {
                if has_served_shared {
                    continue;
                }
                has_served_shared = true;
            }
            was_received |= subscriber.messages.try_send(message.clone()).is_ok();
        }
        was_received
    }
}

/// One party's connection to the [`Channels`].
struct ChannelBus {
    channels: Channels,
    party: Party,
}

#[async_trait]
impl Bus for ChannelBus {
    fn party(&self) -> &Party {
        &self.party
    }

    async fn create_queue(&self, lane: &Lane) -> Result<(), BackendError> {
        self.channels.change(lane, |_| Ok(()))
    }

    async fn enqueue(&self, lane: &Lane, key: &str, payload: Bytes) -> Result<bool, BackendError> {
        self.channels.change(lane, |queue| {
            let is_new = queue.keys.insert(key.to_owned());
            if is_new {
                queue.waiting.push_back(QueuedMessage {
                    key: key.to_owned(),
                    payload,
                    deliveries: 0,
                });
            }
            Ok(is_new)
        })
    }

    async fn wait_for_room(&self, lane: &Lane, depth: usize) -> Result<usize, BackendError> {
        let room = |queue: &mut Queue| depth.checked_sub(queue.waiting.len()).filter(|room| *room > 0);
        Ok(self.channels.wait_for(lane, room).await)
    }

    async fn pull(&self, lane: &Lane) -> Result<Option<Delivery>, BackendError> {
        let next = self.channels.wait_for(lane, |queue| queue.waiting.pop_front());
        let Ok(mut message) = timeout(PULL_TIME, next).await else {
            return Ok(None);
        };
        self.channels.0.queue_changed.notify_waiters();
        message.deliveries += 1;
        Ok(Some(Delivery {
            payload: message.payload.clone(),
            count: message.deliveries,
            receipt: Box::new(ChannelReceipt {
                channels: self.channels.clone(),
                lane: lane.clone(),
                message: Mutex::new(Some(message)),
            }),
        }))
    }

    async fn send(&self, topic: &str, payload: Bytes) -> Result<(), BackendError> {
        self.channels.publish(&Message {
            topic: topic.to_owned(),
            reply_to: None,
            payload,
        });
        Ok(())
    }

    async fn request(&self, topic: &str, payload: Bytes) -> Result<Bytes, BackendError> {
        let inbox = format!("inbox.{}.{:x}", self.party, fastrand::u64(..));
        let mut replies = self.subscribe(&inbox, Subscription::All).await?;
        let message = Message {
            topic: topic.to_owned(),
            reply_to: Some(format!("{inbox}.reply")),
            payload,
        };
        let was_received = self.channels.publish(&message);
        if was_received && let Ok(Some(reply)) = timeout(REPLY_TIME_MAX, replies.next()).await {
            return Ok(reply.payload);
        }
        Err(BackendError::unavailable("ask", "nobody answered"))
    }

    async fn subscribe(&self, prefix: &str, mode: Subscription) -> Result<BoxStream<'static, Message>, BackendError> {
        let (messages, mut receiver) = mpsc::channel(MESSAGES_BUFFERED_MAX);
        self.channels.0.state.lock().subscribers.push(Subscriber {
            prefix: format!("{prefix}."),
            mode,
            messages,
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn flush(&self) {}
}

/// Within one process a holder cannot fall silent, so there is no ack time. A receipt that is dropped without an
/// acknowledgement puts its message back into the queue.
struct ChannelReceipt {
    channels: Channels,
    lane: Lane,
    /// `None` once the message is done or given back.
    message: Mutex<Option<QueuedMessage>>,
}

#[async_trait]
impl Receipt for ChannelReceipt {
    async fn ack(&self, ack: Ack) {
        if ack == Ack::Working {
            return;
        }
        let Some(message) = self.message.lock().take() else {
            return;
        };
        if let Ack::Later(delay) = ack {
            let channels = self.channels.clone();
            let lane = self.lane.clone();
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                channels.change(&lane, |queue| queue.waiting.push_front(message));
            });
        } else {
            self.channels
                .change(&self.lane, |queue| queue.keys.remove(&message.key));
        }
    }
}

impl Drop for ChannelReceipt {
    fn drop(&mut self) {
        if let Some(message) = self.message.get_mut().take() {
            self.channels
                .change(&self.lane, |queue| queue.waiting.push_front(message));
        }
    }
}
