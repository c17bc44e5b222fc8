//! Heartbeats. Once a second, every process of a service announces that it is alive and what it can do.

use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use prosecute_protocol::fleet::{Party, Presence};
use prosecute_protocol::versioned;

use crate::{BackendError, Bus, Message, Subscription};

pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Sends one heartbeat. Errors are ignored, since the next heartbeat follows soon.
pub async fn announce(bus: &dyn Bus, presence: &Presence) {
    let topic = format!("present.{}", bus.party());
    let _ = tokio::time::timeout(HEARTBEAT, bus.send(&topic, versioned::encode(presence).into())).await;
}

/// Subscribes to the heartbeats of all processes. The sender's party is read from the topic.
pub async fn presences(bus: &dyn Bus) -> Result<BoxStream<'static, (Party, Presence)>, BackendError> {
    let read = async |Message { topic, payload, .. }| {
        Some((
            Party::from_subject(topic.strip_prefix("present.")?)?,
            versioned::decode(&payload).ok()?,
        ))
    };
    Ok(bus
        .subscribe("present", Subscription::All)
        .await?
        .filter_map(read)
        .boxed())
}
