//! The coordinator's side of the bus: it hands out tickets, and answers those who hold them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use prosecute_protocol::fleet::{Lane, Party, RpcReply, RpcRequest, Ticket};
use prosecute_protocol::ids::ProcessId;
use prosecute_protocol::versioned;

use crate::frame::Frame;
use crate::{BackendError, Bus, Message, PART_BYTES, decode};

/// The desk that all coordinators share.
pub(crate) const ANY_COORDINATOR: &str = "any";

pub struct RpcServer {
    bus: Arc<dyn Bus>,
    id: ProcessId,
}

pub struct IncomingRequest {
    pub from: Party,
    pub request: Result<RpcRequest, BackendError>,
    reply_to: String,
}

pub enum Response {
    Reply(RpcReply),
    /// The part of a blob that was asked for, and whether it is the last.
    Part(Bytes, bool),
    Pending,
    Busy,
    Refusal(String),
}

impl RpcServer {
    pub fn new(bus: Arc<dyn Bus>) -> Self {
        Self { bus, id: ProcessId::from_random(fastrand::u64(..)) }
    }

    pub fn id(&self) -> &ProcessId {
        &self.id
    }

    pub fn bus(&self) -> &Arc<dyn Bus> {
        &self.bus
    }

    /// Returns false if it was waiting or held already. A retry is another attempt, and so another ticket.
    pub async fn hand_out(&self, lane: &Lane, ticket: &Ticket) -> Result<bool, BackendError> {
        let key = format!("{}.{}.{}", ticket.case, ticket.job, ticket.attempt);
        self.bus.enqueue(lane, &key, versioned::encode(ticket).into()).await
    }

    /// Those for this coordinator, and its share of those for any.
    pub async fn requests(&self) -> Result<BoxStream<'static, IncomingRequest>, BackendError> {
        let own = self.bus.listen(&format!("ask.{}", self.id), false).await?;
        let shared = self.bus.listen(&format!("ask.{ANY_COORDINATOR}"), true).await?;
        Ok(stream::select(own, shared).filter_map(async |message| incoming(message)).boxed())
    }

    /// One that is lost is asked for again.
    pub async fn respond(&self, incoming: &IncomingRequest, response: Response) {
        let frame = match response {
            Response::Reply(answer) => {
                let bytes = Bytes::from(versioned::encode(&answer));
                let start =
                    incoming.request.as_ref().map_or(0, |ask| ask.part).saturating_mul(PART_BYTES).min(bytes.len());
                let rest = bytes.slice(start..);
                if rest.len() > PART_BYTES { Frame::Part(rest.slice(..PART_BYTES)) } else { Frame::Last(rest) }
            }
            Response::Part(bytes, true) => Frame::Last(bytes),
            Response::Part(bytes, false) => Frame::Part(bytes),
            Response::Pending => Frame::Pending,
            Response::Busy => Frame::Busy,
            Response::Refusal(why) => Frame::Refusal(why),
        };
        let _ = self.bus.send(&incoming.reply_to, frame.encode()).await;
    }
}

fn incoming(Message { topic, reply_to, payload }: Message) -> Option<IncomingRequest> {
    let (_desk, party) = topic.strip_prefix("ask.")?.split_once('.')?;
    let from = Party::from_subject(party)?;
    // No broker checks where a reply is to go. Anywhere else, we would write on the asker's behalf with our own rights.
    let reply_to = reply_to.filter(|inbox| inbox.starts_with(&format!("inbox.{from}.")))?;
    Some(IncomingRequest { request: decode(&payload, format_args!("a message from a {from}")), from, reply_to })
}
