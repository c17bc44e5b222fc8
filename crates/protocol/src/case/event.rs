//! A case is its journal: an opening, then events.

use serde::{Deserialize, Serialize};

use crate::calibration::{Score, WorkerProfile};
use crate::case::{Caps, HumanDecision, Opening};
use crate::fleet::JobLease;
use crate::ids::{FindingId, JobId, ReservationId};
use crate::job::{Failure, Output};
use crate::money::Cost;
use crate::time::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub event: Event,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Opened(Box<Opening>),
    Finished {
        job: JobId,
        output: Output,
        /// The model that stood in for the case's own, which was down.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fallback: Option<String>,
        /// Of the worker that held it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[serde(rename = "briefing")]
        profile: Option<WorkerProfile>,
    },
    Failed {
        job: JobId,
        attempt: u32,
        failure: Failure,
    },
    /// A worker asks leave for one HTTP attempt, which costs at most this much.
    Reserve {
        id: ReservationId,
        job: JobId,
        most: Cost,
    },
    /// `cost` is None where the vendor did not say, and the reservation then settles in full.
    Settle {
        id: ReservationId,
        cost: Option<Cost>,
    },
    /// The process that held a job died or fell silent, and this one has it now.
    Retaken(JobLease),
    /// A call did not fit the team's budget, which this describes.
    OutOfBudget {
        budget: String,
    },
    /// The case ends here without a verdict of its own: it was cancelled, or nobody can serve it.
    Stopped {
        reason: String,
    },
    /// A person rules that the finding is not to gate. Like the next, it may come after the verdict.
    Dismissed {
        finding: FindingId,
        #[serde(rename = "sanction")]
        decision: HumanDecision,
    },
    /// A person lets this head through, whatever its verdict.
    Overridden(HumanDecision),
    /// Time has passed, and a deadline may be due.
    Tick,
    /// The case is closed, or every process that served it has ended. It goes on under these caps, and what failed
    /// is tried again.
    Resumed {
        caps: Caps,
        /// The repository's, which may have been calibrated since. None leaves them as they are.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        scores: Option<Vec<Score>>,
    },
}

/// The answer to [`Event::Reserve`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reservation {
    Granted,
    Withheld,
}
