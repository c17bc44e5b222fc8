//! A worker's or a verifier's side of the bus: one pull for each free slot, and nothing kept.

mod assignment;
mod blobs;
mod rpc_client;
mod runs;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use prosecute_protocol::blob::BlobStore;
use prosecute_protocol::calibration::WorkerProfile;
use prosecute_protocol::fleet::{Lane, Presence, Readiness, RpcReply, ServedModel};
use prosecute_protocol::ids::{CaseId, Pool, ProcessId};
use prosecute_protocol::job::{Check, Conversation, Job};
use prosecute_protocol::time::milliseconds;
use prosecute_protocol::versioned::{self, FormatError};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::assignment::{Assignment, Ending};
use self::blobs::{RecentBlobs, RemoteBlobs};
use self::rpc_client::RpcClient;
use crate::bus::PULL_TIME;
use crate::{Ack, Bus, Delivery, HEARTBEAT, Receipt, announce, now};

const PULL_RETRY: Duration = Duration::from_millis(250);
/// How long a message of a newer version rests before another process is offered it.
/// It ends midway through a pull: NATS 2.9 may answer nothing to one that runs out just as a message comes due.
const REDELIVERY_DELAY: Duration = PULL_TIME.saturating_add(PULL_TIME.checked_div(2).unwrap());
/// After its vendor has refused it, a worker takes no job for this long.
const REST: Duration = Duration::from_secs(15);
const ACKS_IN_ACK_TIME: u64 = 4;
const ACK_INTERVAL_MIN_MS: u64 = 50;

#[derive(Clone)]
pub struct JobConsumer {
    bus: Arc<dyn Bus>,
    blobs: BlobSource,
    /// Jobs at a time, in each lane.
    slots: usize,
    stop: CancellationToken,
    can_pull: Arc<AtomicBool>,
    resting_until: Arc<AtomicU64>,
}

#[derive(Clone)]
enum BlobSource {
    Local(Arc<dyn BlobStore>),
    Coordinator(Arc<RecentBlobs>),
}

impl JobConsumer {
    /// For one that shares a disk with its coordinator.
    pub fn local(bus: Arc<dyn Bus>, blobs: Arc<dyn BlobStore>, slots: usize) -> Self {
        Self { blobs: BlobSource::Local(blobs), ..Self::remote(bus, slots, CancellationToken::new()) }
    }

    /// After `stop`, it takes no more work, and finishes what it has.
    pub fn remote(bus: Arc<dyn Bus>, slots: usize, stop: CancellationToken) -> Self {
        Self {
            bus,
            blobs: BlobSource::Coordinator(Arc::default()),
            slots,
            stop,
            can_pull: Arc::default(),
            resting_until: Arc::default(),
        }
    }

    pub fn readiness(&self) -> Readiness {
        match (self.stop.is_cancelled(), self.can_pull.load(Ordering::Relaxed)) {
            (true, _) => Readiness::Draining,
            (_, true) => Readiness::Ready,
            _ => Readiness::Unready,
        }
    }

    /// Tells the coordinators that it is here, until its work has ended.
    pub async fn be_present(&self, voice: Option<(ServedModel, WorkerProfile)>, work: impl Future<Output = ()>) {
        let (model, profile) = voice.unzip();
        let process = ProcessId::from_random(fastrand::u64(..));
        let presence = |readiness| Presence {
            process: process.clone(),
            model: model.clone(),
            profile: profile.clone(),
            slots: self.slots,
            readiness,
            webhooks: Vec::new(),
        };
        let beat = async {
            loop {
                announce(&*self.bus, &presence(self.readiness())).await;
                tokio::time::sleep(HEARTBEAT).await;
            }
        };
        tokio::select! {
            () = work => announce(&*self.bus, &presence(Readiness::Leaving)).await,
            never = beat => never,
        }
    }

    /// Leaves the queue to the others for a while. Returns once its last pull is over.
    async fn stand_back(&self) {
        if matches!(self.blobs, BlobSource::Coordinator(_)) {
            self.resting_until.store(now() + milliseconds(REST), Ordering::Relaxed);
            tokio::time::sleep(PULL_TIME).await;
        }
    }

    pub async fn serve_conversations<F>(
        &self,
        model: ServedModel,
        work: impl Fn(Arc<Assignment<Conversation>>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Ending> + Send + 'static,
    {
        let job = |answer| if let RpcReply::Converse(job) = answer { Ok(*job) } else { Err(answer) };
        self.serve(Lane::Conversations(model), job, work).await;
    }

    pub async fn serve_checks<F>(&self, pool: Pool, work: impl Fn(Arc<Assignment<Check>>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = Ending> + Send + 'static,
    {
        let job = |answer| if let RpcReply::Check(job) = answer { Ok(*job) } else { Err(answer) };
        self.serve(Lane::Checks(pool), job, work).await;
    }

    async fn serve<T, F>(
        &self,
        lane: Lane,
        job: fn(RpcReply) -> Result<Job<T>, RpcReply>,
        work: impl Fn(Arc<Assignment<T>>) -> F + Clone + Send + 'static,
    ) where
        T: Send + Sync + 'static,
        F: Future<Output = Ending> + Send + 'static,
    {
        self.pull_loop(&lane, |delivery| assignment::attend(self.clone(), delivery, job, work.clone())).await;
    }

    /// A message that was fetched ahead would run out its time here while another process sat idle.
    async fn pull_loop<F>(&self, lane: &Lane, attend: impl Fn(Delivery) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut running = JoinSet::new();
        while !self.stop.is_cancelled() {
            while running.try_join_next().is_some() {}
            if running.len() >= self.slots {
                self.stop.run_until_cancelled(running.join_next()).await;
                continue;
            }
            if self.resting_until.load(Ordering::Relaxed) > now() {
                tokio::time::sleep(PULL_RETRY).await;
                continue;
            }
            let pulled = self.bus.pull(lane).await;
            let could_pull = self.can_pull.swap(pulled.is_ok(), Ordering::Relaxed);
            match pulled {
                Ok(delivery) => running.extend(delivery.map(&attend)),
                Err(error) => {
                    if could_pull {
                        tracing::warn!("{error}; trying again");
                    }
                    tokio::time::sleep(PULL_RETRY).await;
                }
            }
        }
        while running.join_next().await.is_some() {}
    }

    fn blobs(&self, rpc: &Arc<RpcClient>) -> Arc<dyn BlobStore> {
        match &self.blobs {
            BlobSource::Local(blobs) => blobs.clone(),
            BlobSource::Coordinator(recent) => Arc::new(RemoteBlobs::new(rpc.clone(), recent.clone())),
        }
    }

    fn rpc(&self, case: &CaseId, desk: Option<ProcessId>) -> Arc<RpcClient> {
        Arc::new(RpcClient::new(self.bus.clone(), case.clone(), desk))
    }
}

/// None for a message that this process has no use for.
async fn read<T: DeserializeOwned>(delivery: &Delivery) -> Option<T> {
    match versioned::decode(&delivery.payload) {
        Ok(message) => return Some(message),
        Err(FormatError::Newer(version)) => {
            if delivery.count == 1 {
                tracing::warn!("a message of format version {version} is left for a newer process");
            }
            delivery.receipt.ack(Ack::Later(REDELIVERY_DELAY)).await;
        }
        Err(FormatError::Damaged(_)) => {
            tracing::warn!("a damaged message was dropped; if it stood for a job, the job is handed out again");
            delivery.receipt.ack(Ack::Done).await;
        }
    }
    None
}

/// Does the work, and meanwhile keeps its message from being delivered to another.
async fn keeping_alive<T>(receipt: &dyn Receipt, ack_ms: u64, work: impl Future<Output = T>) -> T {
    let interval = Duration::from_millis((ack_ms / ACKS_IN_ACK_TIME).max(ACK_INTERVAL_MIN_MS));
    let keep_alive = async {
        loop {
            tokio::time::sleep(interval).await;
            receipt.ack(Ack::Working).await;
        }
    };
    tokio::select! {
        result = work => result,
        never = keep_alive => never,
    }
}
