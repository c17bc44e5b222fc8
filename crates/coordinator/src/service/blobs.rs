//! Each team's blobs. A blob is its parts and a mark, which says whether it is whole and when it was last wanted.
//!
//! Whoever counts on a blob renews its mark, and retention ends a blob by compare-and-set on that same mark. So one of
//! the two always learns of the other.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prosecute_backend::{BackendError, PART_BYTES, Record, Revision, TypedRecords, now};
use prosecute_protocol::ids::{BlobId, CaseId, Team};
use prosecute_protocol::time::Timestamp;
use prosecute_protocol::time::milliseconds;
use prosecute_protocol::versioned;
use serde::{Deserialize, Serialize};

const LOOKUPS_AT_ONCE: usize = 16;
pub(super) const EXPIRED_AT_ONCE_MAX: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Stage {
    Arriving,
    Whole,
    Leaving,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct BlobStatus {
    stage: Stage,
    /// In the keys of its parts, so that a blob which is uploaded again shares none with the one being removed.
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
    documents: TypedRecords,
    retention_ms: u64,
}

pub(super) fn key(team: &Team, blob: &BlobId) -> String {
    format!("{team}.{blob}")
}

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
        Self { statuses, parts, documents, retention_ms: milliseconds(retention) }
    }

    /// The others are kept for at least half the time of retention from now.
    pub(crate) async fn missing(&self, team: &Team, blobs: Vec<BlobId>) -> Result<Vec<BlobId>, BackendError> {
        let renew = |status: &mut Option<BlobStatus>| {
            let status = status.as_mut().filter(|status| status.stage == Stage::Whole)?;
            if now().saturating_sub(status.wanted_at) > self.retention_ms / 2 {
                status.wanted_at = now();
            }
            Some(())
        };
        let look_up = |blob: BlobId| async move {
            Ok(self.statuses.update(&key(team, &blob), renew).await?.is_none().then_some(blob))
        };
        let missing: Vec<_> = stream::iter(blobs).map(look_up).buffered(LOOKUPS_AT_ONCE).try_collect().await?;
        Ok(missing.into_iter().flatten().collect())
    }

    /// The caller has checked the content against its name.
    pub(crate) async fn store(
        &self,
        team: &Team,
        blob: &BlobId,
        bytes: usize,
        mut part: impl FnMut(usize) -> Result<Bytes, BackendError>,
    ) -> Result<(), BackendError> {
        let (key, parts) = (key(team, blob), bytes.div_ceil(PART_BYTES).max(1));
        let begin = |status: &mut Option<BlobStatus>| {
            let new = BlobStatus { stage: Stage::Arriving, generation: fastrand::u32(..), parts, wanted_at: 0 };
            *status.insert(BlobStatus {
                wanted_at: now(),
                ..status.filter(|status| status.stage != Stage::Leaving).unwrap_or(new)
            })
        };
        let begun = self.statuses.update(&key, begin).await?;
        if begun.stage == Stage::Whole {
            return Ok(());
        }
        for index in 0..parts {
            self.parts.0.put(&begun.part_key(&key, index), part(index)?, None).await?;
        }
        let finish = |status: &mut Option<BlobStatus>| {
            let status = status
                .as_mut()
                .filter(|status| status.generation == begun.generation && status.stage != Stage::Leaving)?;
            (status.stage, status.wanted_at) = (Stage::Whole, now());
            Some(())
        };
        self.statuses.update(&key, finish).await?.ok_or(BackendError::Conflict(format!("the blob {blob}")))
    }

    async fn whole(&self, key: &str) -> Result<Option<BlobStatus>, BackendError> {
        Ok(self.statuses.read::<BlobStatus>(key).await?.filter(|status| status.stage == Stage::Whole))
    }

    pub(crate) async fn read(
        &self,
        team: &Team,
        blob: &BlobId,
    ) -> Result<Option<impl Stream<Item = Result<Bytes, BackendError>> + use<>>, BackendError> {
        let (key, parts) = (key(team, blob), self.parts.clone());
        let Some(status) = self.whole(&key).await? else { return Ok(None) };
        Ok(Some(stream::iter(0..status.parts).then(move |index| {
            let (parts, key) = (parts.clone(), status.part_key(&key, index));
            async move { parts.0.get(&key).await?.map(|part| part.value).ok_or(BackendError::Conflict(key)) }
        })))
    }

    /// A part of one of a case's blobs, and whether it is the last.
    pub(crate) async fn part_for(
        &self,
        team: &Team,
        case: &CaseId,
        blob: &BlobId,
        part: usize,
    ) -> Result<Option<(Bytes, bool)>, BackendError> {
        let key = key(team, blob);
        let (listed, status) = tokio::try_join!(self.of_case(case), self.whole(&key))?;
        let Some(status) = status.filter(|status| listed.contains(blob) && part < status.parts) else {
            return Ok(None);
        };
        Ok(self.parts.0.get(&status.part_key(&key, part)).await?.map(|record| (record.value, part + 1 == status.parts)))
    }

    pub(super) async fn set_case_blobs(&self, case: &CaseId, blobs: &[BlobId]) -> Result<(), BackendError> {
        self.documents.0.put(&list_key(case), versioned::encode(&blobs).into(), None).await.map(drop)
    }

    pub(super) async fn of_case(&self, case: &CaseId) -> Result<Vec<BlobId>, BackendError> {
        Ok(self.documents.read(&list_key(case)).await?.unwrap_or_default())
    }

    /// Some marks that nobody has renewed. Those that were written first are the oldest.
    pub(super) async fn expired(&self) -> Result<Vec<Record>, BackendError> {
        let mut expired = Vec::<Record>::new();
        while expired.len() < EXPIRED_AT_ONCE_MAX {
            match self.statuses.0.next(expired.last().map_or(0, |record| record.revision)).await? {
                Some(record) if now().saturating_sub(record.decode::<BlobStatus>()?.wanted_at) > self.retention_ms => {
                    expired.push(record)
                }
                _ => break,
            }
        }
        Ok(expired)
    }

    /// Removes each blob, or renews it if its key is `in_use`.
    pub(super) async fn free(&self, expired: Vec<Record>, in_use: &HashSet<String>) -> Result<(), BackendError> {
        let free = |record: Record| self.free_one(in_use.contains(&record.key), record);
        stream::iter(expired).map(free).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await
    }

    async fn free_one(&self, is_in_use: bool, record: Record) -> Result<(), BackendError> {
        let (status, key) = (record.decode::<BlobStatus>()?, &record.key);
        if status.stage == Stage::Whole && is_in_use {
            return self
                .statuses
                .swap(key, &BlobStatus { wanted_at: now(), ..status }, record.revision)
                .await
                .map(drop);
        }
        let leaving = versioned::encode(&BlobStatus { stage: Stage::Leaving, ..status });
        let revision = match self.statuses.0.put(key, leaving.into(), Some(record.revision)).await {
            Err(BackendError::Conflict(_)) => return Ok(()),
            revision => revision?,
        };
        for index in 0..status.parts {
            self.parts.0.remove(&status.part_key(key, index), Revision::MAX).await?;
        }
        self.statuses.0.remove(key, revision).await?;
        Ok(())
    }
}
