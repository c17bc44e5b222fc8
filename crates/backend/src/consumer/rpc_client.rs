//! Asks the coordinators about one case, for as long as it takes one of them to answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use prosecute_protocol::fleet::{RpcCall, RpcReply, RpcRequest};
use prosecute_protocol::ids::{CaseId, ProcessId};
use prosecute_protocol::limits::BLOB_BYTES_MAX;
use prosecute_protocol::versioned;

use crate::frame::Frame;
use crate::rpc_server::ANY_COORDINATOR;
use crate::{BackendError, Bus, PART_BYTES, decode};

/// Longer than an upgrade leaves a service without coordinators. The job is then left for its next delivery.
const SILENCE_MAX: Duration = Duration::from_secs(15 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);
const PARTS_MAX: usize = BLOB_BYTES_MAX.div_ceil(PART_BYTES);

pub(super) struct RpcClient {
    pub(super) bus: Arc<dyn Bus>,
    pub(super) case: CaseId,
    desk: Option<ProcessId>,
    desk_has_failed: AtomicBool,
}

impl RpcClient {
    pub(super) fn new(bus: Arc<dyn Bus>, case: CaseId, desk: Option<ProcessId>) -> Self {
        Self { bus, case, desk, desk_has_failed: AtomicBool::new(false) }
    }

    pub(super) async fn call(&self, call: RpcCall) -> Result<RpcReply, BackendError> {
        decode(&self.fetch(call).await?, "a coordinator's answer")
    }

    pub(super) async fn fetch(&self, call: RpcCall) -> Result<Vec<u8>, BackendError> {
        let (mut ask, mut whole) = (RpcRequest { case: self.case.clone(), call, part: 0 }, Vec::new());
        let (mut last_heard, mut pause) = (Instant::now(), FIRST_PAUSE);
        while ask.part < PARTS_MAX {
            let desk = self.desk.as_ref().filter(|_| !self.desk_has_failed.load(Ordering::Relaxed));
            let topic = format!("ask.{}.{}", desk.map_or(ANY_COORDINATOR, ProcessId::as_str), self.bus.party());
            let reply = self.bus.request(&topic, versioned::encode(&ask).into()).await;
            match reply.map(|bytes| Frame::decode(&bytes)) {
                Ok(Frame::Last(part)) => {
                    whole.extend_from_slice(&part);
                    return Ok(whole);
                }
                Ok(Frame::Part(part)) => {
                    whole.extend_from_slice(&part);
                    (ask.part, last_heard) = (ask.part + 1, Instant::now());
                }
                // The coordinator has waited already, and the case's own cap on time ends this.
                Ok(Frame::Pending) => last_heard = Instant::now(),
                Ok(Frame::Refusal(why)) => return Err(BackendError::Refused(why)),
                Err(error) if !error.is_transient() => return Err(error),
                _ if last_heard.elapsed() > SILENCE_MAX => {
                    return Err(BackendError::unavailable("reach a coordinator", "none answered; start one"));
                }
                Ok(Frame::Busy) | Err(_) => {
                    self.desk_has_failed.store(true, Ordering::Relaxed);
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(PAUSE_MAX);
                }
            }
        }
        Err(BackendError::Refused("its answer does not end".to_owned()))
    }
}
