//! What is kept: a journal for each case, and records by key. Both are written by compare-and-set.
//!
//! A read may be stale. Only a write that succeeds proves that its writer had seen the latest.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prosecute_protocol::case::Entry;
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::versioned;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BackendError, decode};

/// Grows with every write, not always by one. Nothing that is stored has revision 0.
pub type Revision = u64;

const UPDATE_TRIES_MAX: u64 = 64;

#[async_trait]
pub trait Journal: Send + Sync {
    /// Durable when it returns. Fails with [`BackendError::Conflict`] unless the last entry has revision `after`.
    async fn append(&self, case: &CaseId, after: Revision, entry: &Entry) -> Result<Revision, BackendError>;

    /// May fail with [`BackendError::Conflict`] if what it finds does not follow `after`. Read it all again then.
    async fn read(&self, case: &CaseId, after: Revision) -> Result<Vec<(Revision, Entry)>, BackendError>;

    async fn remove(&self, case: &CaseId) -> Result<(), BackendError>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub key: String,
    pub revision: Revision,
    pub value: Bytes,
}

impl Record {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, BackendError> {
        decode(&self.value, format_args!("the record {}", self.key))
    }
}

/// A key is names joined by dots.
#[async_trait]
pub trait Records: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Record>, BackendError>;

    /// Fails with [`BackendError::Conflict`] unless the record has the `expected` revision, or for 0 is absent.
    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, BackendError>;

    /// The record that was written next after this revision, and has not been written since.
    async fn next(&self, after: Revision) -> Result<Option<Record>, BackendError>;

    /// Leaves the record if it was written after `up_to`.
    async fn remove(&self, key: &str, up_to: Revision) -> Result<(), BackendError>;
}

/// Records whose values are versioned types.
#[derive(Clone)]
pub struct TypedRecords(pub Arc<dyn Records>);

impl TypedRecords {
    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, BackendError> {
        self.0.get(key).await?.map(|record| record.decode()).transpose()
    }

    /// Returns whether the record had the `expected` revision, and so was written.
    pub async fn swap<T: Serialize>(&self, key: &str, value: &T, expected: Revision) -> Result<bool, BackendError> {
        match self.0.put(key, versioned::encode(value).into(), Some(expected)).await {
            Err(BackendError::Conflict(_)) => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Runs `change` on the record as it is, again if someone else writes first. What it leaves is stored, unless it is
    /// the same or None.
    pub async fn update<T, R>(&self, key: &str, mut change: impl FnMut(&mut Option<T>) -> R) -> Result<R, BackendError>
    where
        T: Serialize + DeserializeOwned,
    {
        for tried in 0..UPDATE_TRIES_MAX {
            let record = self.0.get(key).await?;
            let mut value = record.as_ref().map(Record::decode).transpose()?;
            let result = change(&mut value);
            let is_new = |bytes: &Vec<u8>| record.as_ref().is_none_or(|record| record.value != bytes[..]);
            let Some(bytes) = value.as_ref().map(versioned::encode).filter(is_new) else { return Ok(result) };
            match self.0.put(key, bytes.into(), Some(record.map_or(0, |record| record.revision))).await {
                Err(BackendError::Conflict(_)) => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=tried))).await;
                }
                written => return written.map(|_| result),
            }
        }
        Err(BackendError::Conflict(format!("the record {key}")))
    }
}
