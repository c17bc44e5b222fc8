//! A case is its journal: an opening, then events.

use serde::{Deserialize, Serialize};

use crate::{Caps, Cost, Failure, JobId, Opening, Output, ReservationId};

/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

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
    /// Time has passed, and a deadline may be due.
    Tick,
    /// Every process that served the case has ended. It goes on under these caps, and what failed is tried again.
    Resumed {
        caps: Caps,
    },
}

/// The answer to [`Event::Reserve`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leave {
    Granted,
    Withheld,
}
