//! One process's access to the shared record. Calls that wait together are served by one read.

use std::time::{Duration, Instant};

use prosecute_protocol::versioned;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::pace::Pace;
use crate::{BackendError, Revision, TypedRecords};

const RETRY: Duration = Duration::from_millis(250);
const OUTAGE_MAX: Duration = Duration::from_secs(15 * 60);

pub(super) struct PaceRecord {
    records: TypedRecords,
    key: String,
    known: Mutex<Option<Known>>,
}

struct Known {
    pace: Pace,
    revision: Revision,
    /// It was the latest at this moment, or after it.
    since: Instant,
}

impl PaceRecord {
    pub(super) fn new(records: TypedRecords, key: String) -> Self {
        Self { records, key, known: Mutex::default() }
    }

    pub(super) async fn update<R>(&self, change: impl Fn(&mut Pace) -> R) -> Result<R, BackendError> {
        self.update_as_of(Instant::now(), change).await
    }

    /// `change` sees all that was written before `asked`. What it changes is stored only over the latest.
    pub(super) async fn update_as_of<R>(
        &self,
        asked: Instant,
        change: impl Fn(&mut Pace) -> R,
    ) -> Result<R, BackendError> {
        let (mut known, started, mut conflicts) = (self.known.lock().await, Instant::now(), 0);
        loop {
            match self.try_once(known.take().filter(|it| it.since > asked), &change).await {
                Ok((result, now_known)) => {
                    *known = Some(now_known);
                    return Ok(result);
                }
                Err(error) if !error.is_transient() || started.elapsed() > OUTAGE_MAX => return Err(error),
                Err(BackendError::Conflict(_)) => {
                    sleep(Duration::from_millis(fastrand::u64(..=conflicts)).min(RETRY)).await;
                    conflicts += 1;
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn read(&self) -> Result<Known, BackendError> {
        let (since, record) = (Instant::now(), self.records.0.get(&self.key).await?);
        let revision = record.as_ref().map_or(0, |it| it.revision);
        Ok(Known { pace: record.map(|it| it.decode()).transpose()?.unwrap_or_default(), revision, since })
    }

    async fn try_once<R>(
        &self,
        known: Option<Known>,
        change: impl Fn(&mut Pace) -> R,
    ) -> Result<(R, Known), BackendError> {
        let known = match known {
            Some(known) => known,
            None => self.read().await?,
        };
        let (mut pace, since) = (known.pace.clone(), Instant::now());
        let result = change(&mut pace);
        if pace == known.pace {
            return Ok((result, known));
        }
        let revision = self.records.0.put(&self.key, versioned::encode(&pace).into(), Some(known.revision)).await?;
        Ok((result, Known { pace, revision, since }))
    }
}
