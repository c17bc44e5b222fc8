//! Every process of a service says, once a second, that it is there and what it can do.

use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use prosecute_protocol::fleet::{Party, Presence};
use prosecute_protocol::versioned;

use crate::{BackendError, Bus, Message};

pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// One that is lost is followed by the next.
pub async fn announce(bus: &dyn Bus, presence: &Presence) {
    let topic = format!("present.{}", bus.party());
    let _ = tokio::time::timeout(HEARTBEAT, bus.send(&topic, versioned::encode(presence).into())).await;
}

pub async fn presences(bus: &dyn Bus) -> Result<BoxStream<'static, (Party, Presence)>, BackendError> {
    let read = async |Message { topic, payload, .. }| {
        Some((Party::from_subject(topic.strip_prefix("present.")?)?, versioned::decode(&payload).ok()?))
    };
    Ok(bus.listen("present", false).await?.filter_map(read).boxed())
}
