//! What the roles say to each other.
//!
//! A queue carries only tickets. Whoever takes one asks a coordinator for the job, and hands the result back the same
//! way, so no worker or verifier writes to a journal or reads a store.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::calibration::WorkerProfile;
use crate::case::Reservation;
use crate::ids::{BlobId, CaseId, JobId, Pool, ProcessId, ReservationId};
use crate::job::{Check, Conversation, Failure, Job, Output, RunRequest};
use crate::money::Cost;
use crate::text::digest;

/// Who is speaking. It is read from the subject of a message, which the broker's permissions vouch for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Party {
    Coordinator,
    Worker,
    Verifier(Pool),
}

impl Party {
    pub fn from_subject(subject: &str) -> Option<Self> {
        match subject {
            "coordinator" => Some(Self::Coordinator),
            "worker" => Some(Self::Worker),
            _ => subject.strip_prefix("verifier.")?.parse().ok().map(Self::Verifier),
        }
    }

    pub fn may_serve(&self, lane: &Lane) -> bool {
        match (self, lane) {
            (Self::Worker, Lane::Conversations(_)) => true,
            (Self::Verifier(own), Lane::Checks(pool) | Lane::Runs(pool)) => own == pool,
            _ => false,
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Coordinator => formatter.write_str("coordinator"),
            Self::Worker => formatter.write_str("worker"),
            Self::Verifier(pool) => write!(formatter, "verifier.{pool}"),
        }
    }
}

/// One work queue.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Conversations(ServedModel),
    Checks(Pool),
    /// Drafters' scripts. They have a queue of their own, since a conversation is waiting for each.
    Runs(Pool),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ServedModel {
    /// `PROVIDER/NAME`.
    pub name: String,
    /// Part of the route, so that a worker with no price never spends against a dollar cap.
    pub priced: bool,
}

impl ServedModel {
    /// A model's name may hold any character, and a subject may not.
    pub fn token(&self) -> String {
        digest([self.name.as_str(), if self.priced { "priced" } else { "unpriced" }])[..16].to_owned()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub case: CaseId,
    pub job: JobId,
    pub attempt: u32,
    /// The coordinator that has the case in memory. Any other will do.
    pub desk: ProcessId,
    /// It is handed out again if its holder is silent for this long.
    pub ack_ms: u64,
}

/// One process's claim to one attempt of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobLease {
    pub job: JobId,
    pub attempt: u32,
    /// Chosen at random, for each delivery.
    pub holder: u64,
}

/// Asking twice does what asking once does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RpcRequest {
    pub case: CaseId,
    #[serde(rename = "matter")]
    pub call: RpcCall,
    /// Which part of a long answer is wanted, from 0.
    pub part: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RpcCall {
    Take {
        #[serde(rename = "hold")]
        lease: JobLease,
        was_delivered: bool,
    },
    /// Is the job still wanted of this holder?
    Standing(JobLease),
    Reserve {
        #[serde(rename = "hold")]
        lease: JobLease,
        id: ReservationId,
        most: Cost,
    },
    Settle {
        id: ReservationId,
        cost: Option<Cost>,
        /// These two are only for the metrics.
        #[serde(default)]
        job: Option<JobId>,
        #[serde(default)]
        fallback: Option<String>,
    },
    End {
        #[serde(rename = "hold")]
        lease: JobLease,
        outcome: Result<Output, Failure>,
        fallback: Option<String>,
        #[serde(default)]
        #[serde(rename = "briefing")]
        profile: Option<WorkerProfile>,
    },
    Blob(BlobId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RpcReply {
    Converse(Box<Job<Conversation>>),
    Check(Box<Job<Check>>),
    #[serde(rename = "leave")]
    Reservation(Reservation),
    /// It is in the journal, or needs no entry.
    Noted,
    /// The job has ended, or its case has.
    Gone,
    /// Another process holds the job now, and the ticket with it.
    Superseded,
}

/// A drafter's script, on its way to a verifier.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunOrder {
    pub case: CaseId,
    pub owner: String,
    pub request: RunRequest,
    /// How often the case has been resumed.
    #[serde(default)]
    #[serde(rename = "sitting")]
    pub session: u32,
    /// Names the subject on which the worker awaits the reply.
    pub token: u64,
    pub ack_ms: u64,
    #[serde(default)]
    pub traceparent: Option<String>,
}

/// Every process says this once a second.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub process: ProcessId,
    /// Of a worker.
    pub model: Option<ServedModel>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "briefing")]
    pub profile: Option<WorkerProfile>,
    /// Jobs at a time.
    pub slots: usize,
    pub readiness: Readiness,
    /// Of a coordinator: the form of each, and the hash of its address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub webhooks: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    /// It cannot read its queue, or the queue is not there yet.
    Unready,
    Ready,
    /// It finishes the jobs that it has, and takes no more.
    Draining,
    Leaving,
}
