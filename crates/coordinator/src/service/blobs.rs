//! Stores each team's blobs. A blob consists of its parts and a status record, which says whether the blob is complete
//! and when it was last wanted.
//!
//! Whoever relies on a blob renews its status, and retention removes a blob by compare-and-set on that same status. So
//! when the two race, one of them always notices the other.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prosecute_backend::{BackendError, BlobPart, PART_BYTES, Record, Revision, TypedRecords, now};
use prosecute_protocol::ids::{BlobId, CaseId, Team};
use prosecute_protocol::time::Timestamp;
use prosecute_protocol::time::milliseconds;
use prosecute_protocol::versioned;
use serde::{Deserialize, Serialize};

const LOOKUPS_AT_ONCE: usize = 16;
const EXPIRED_AT_ONCE_MAX: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum BlobState {
    #[serde(rename = "arriving")]
    Uploading,
    #[serde(rename = "whole")]
    Complete,
    #[serde(rename = "leaving")]
    Deleting,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct BlobStatus {
    #[serde(rename = "stage")]
    state: BlobState,
    /// A random number in the keys of the parts, so that a new upload shares no part with a copy that is being deleted.
    generation: u32,
    parts: usize,
    wanted_at: Timestamp,
}

impl BlobStatus {
    fn part_key(&self, key: &str, part: usize) -> String {
        format!("{key}.{:x}.{part}", self.generation)
    }
}

pub(crate) struct Blobs {
    statuses: TypedRecords,
    parts: TypedRecords,
    /// Contains the list of each case's blobs.
    documents: TypedRecords,
    retention_ms: u64,
}

/// Returns the key of a blob's status.
pub(super) fn key(team: &Team, blob: &BlobId) -> String {
    format!("{team}.{blob}")
}

/// Returns the key of the list of a case's blobs.
pub(super) fn list_key(case: &CaseId) -> String {
    format!("blobs.{case}")
}

impl Blobs {
    pub(super) fn new(
        statuses: TypedRecords,
        parts: TypedRecords,
        documents: TypedRecords,
        retention: Duration,
    ) -> Self {
        Self {
            statuses,
            parts,
            documents,
            retention_ms: milliseconds(retention),
        }
    }

    /// Returns the blobs that the team has yet to upload. The other blobs are kept for at least half the retention time
    /// from now.
    pub(crate) async fn missing(&self, team: &Team, blobs: Vec<BlobId>) -> Result<Vec<BlobId>, BackendError> {
        let renew_if_complete = |stored: &mut Option<BlobStatus>| match stored {
            Some(status) if status.state == BlobState::Complete => {
                if now().saturating_sub(status.wanted_at) > self.retention_ms / 2 {
                    status.wanted_at = now();
                }
                true
            }
            _ => false,
        };
        let look_up = |blob: BlobId| async move {
            let is_complete = self.statuses.update(&key(team, &blob), renew_if_complete).await?;
            Ok(if is_complete { None } else { Some(blob) })
        };
        let missing: Vec<_> = stream::iter(blobs)
            .map(look_up)
            .buffered(LOOKUPS_AT_ONCE)
            .try_collect()
            .await?;
        Ok(missing.into_iter().flatten().collect())
    }

    /// Stores a blob of `bytes` bytes, whose parts `read_part` supplies by index. The caller must have checked that the
    /// content has the hash `blob`.
    pub(crate) async fn store(
        &self,
        team: &Team,
        blob: &BlobId,
        bytes: usize,
        mut read_part: impl FnMut(usize) -> Result<Bytes, BackendError>,
    ) -> Result<(), BackendError> {
        let key = key(team, blob);
        let parts = bytes.div_ceil(PART_BYTES).max(1);
        let begin = |stored: &mut Option<BlobStatus>| {
            let status = match *stored {
                Some(status) if status.state != BlobState::Deleting => BlobStatus {
                    wanted_at: now(),
                    ..status
                },
                _ => BlobStatus {
                    state: BlobState::Uploading,
                    generation: fastrand::u32(..),
                    parts,
                    wanted_at: now(),
                },
            };
            *stored = Some(status);
            status
        };
        let begun = self.statuses.update(&key, begin).await?;
        if begun.state == BlobState::Complete {
            return Ok(());
        }
        for index in 0..parts {
            self.parts
                .0
                .put(&begun.part_key(&key, index), read_part(index)?, None)
                .await?;
        }
        let finish = |stored: &mut Option<BlobStatus>| match stored {
            Some(status) if status.generation == begun.generation && status.state != BlobState::Deleting => {
                status.state = BlobState::Complete;
                status.wanted_at = now();
                true
            }
            _ => false,
        };
        let is_complete = self.statuses.update(&key, finish).await?;
        if is_complete {
            Ok(())
        } else {
            Err(BackendError::Conflict(format!("the blob {blob}")))
        }
    }

    async fn status_if_complete(&self, key: &str) -> Result<Option<BlobStatus>, BackendError> {
        Ok(self
            .statuses
            .read::<BlobStatus>(key)
            .await?
            .filter(|status| status.state == BlobState::Complete))
    }

    /// Returns the parts of a blob in order, or `None` if the team has no such blob.
    pub(crate) async fn read(
        &self,
        team: &Team,
        blob: &BlobId,
    ) -> Result<Option<impl Stream<Item = Result<Bytes, BackendError>> + use<>>, BackendError> {
        let key = key(team, blob);
        let parts = self.parts.clone();
        let Some(status) = self.status_if_complete(&key).await? else {
            return Ok(None);
        };
        let read_part = move |index| {
            let parts = parts.clone();
            let key = status.part_key(&key, index);
            async move {
                parts
                    .0
                    .get(&key)
                    .await?
                    .map(|part| part.value)
                    .ok_or(BackendError::Conflict(key))
            }
        };
        Ok(Some(stream::iter(0..status.parts).then(read_part)))
    }

    /// Returns one part of a blob, but only if the blob is on the case's list.
    pub(crate) async fn part_for_case(
        &self,
        team: &Team,
        case: &CaseId,
        blob: &BlobId,
        index: usize,
    ) -> Result<Option<BlobPart>, BackendError> {
        let key = key(team, blob);
        let (listed, status) = tokio::try_join!(self.case_blobs(case), self.status_if_complete(&key))?;
        let Some(status) = status else { return Ok(None) };
        if !listed.contains(blob) || index >= status.parts {
            return Ok(None);
        }
        let record = self.parts.0.get(&status.part_key(&key, index)).await?;
        Ok(record.map(|record| BlobPart {
            bytes: record.value,
            is_last: index + 1 == status.parts,
        }))
    }

    /// Stores the list of a case's blobs. The case's jobs may read these blobs, and retention keeps them.
    pub(super) async fn set_case_blobs(&self, case: &CaseId, blobs: &[BlobId]) -> Result<(), BackendError> {
        self.documents
            .0
            .put(&list_key(case), versioned::encode(&blobs).into(), None)
            .await
            .map(drop)
    }

    pub(super) async fn case_blobs(&self, case: &CaseId) -> Result<Vec<BlobId>, BackendError> {
        Ok(self.documents.read(&list_key(case)).await?.unwrap_or_default())
    }

    /// Returns a batch of status records that nobody has renewed within the retention time. Records are listed in the
    /// order of their last write, so the search stops at the first record that has not expired.
    pub(super) async fn expired(&self) -> Result<Vec<Record>, BackendError> {
        let mut expired = Vec::<Record>::new();
        while expired.len() < EXPIRED_AT_ONCE_MAX {
            let after = expired.last().map_or(0, |record| record.revision);
            let Some(record) = self.statuses.0.next(after).await? else {
                break;
            };
            if now().saturating_sub(record.decode::<BlobStatus>()?.wanted_at) <= self.retention_ms {
                break;
            }
            expired.push(record);
        }
        Ok(expired)
    }

    /// Removes each expired blob, or renews the blob if its key is `in_use`.
    pub(super) async fn free(&self, expired: Vec<Record>, in_use: &HashSet<String>) -> Result<(), BackendError> {
        let free = |record: Record| self.free_one(record, in_use);
        stream::iter(expired)
            .map(free)
            .buffer_unordered(LOOKUPS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn free_one(&self, record: Record, in_use: &HashSet<String>) -> Result<(), BackendError> {
        let status = record.decode::<BlobStatus>()?;
        let key = &record.key;
        if status.state == BlobState::Complete && in_use.contains(key) {
            let renewed = BlobStatus {
                wanted_at: now(),
                ..status
            };
            return self.statuses.swap(key, &renewed, record.revision).await.map(drop);
        }
        let deleting = versioned::encode(&BlobStatus {
            state: BlobState::Deleting,
            ..status
        });
        let revision = match self.statuses.0.put(key, deleting.into(), Some(record.revision)).await {
            Ok(revision) => revision,
            // Someone has renewed the blob, or is deleting it, since its status was read.
            Err(BackendError::Conflict(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        for index in 0..status.parts {
            self.parts.0.remove(&status.part_key(key, index), Revision::MAX).await?;
        }
        self.statuses.0.remove(key, revision).await
    }
}
