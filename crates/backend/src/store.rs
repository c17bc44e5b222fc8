//! The traits for storage: a journal for each case, and records by key. Both are written by compare-and-set.
//!
//! A read may be stale. Only a write that succeeds proves that its writer had seen the latest revision.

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

/// The version of a journal or a record. It grows with every write, not always by one. Revision 0 means "absent".
pub type Revision = u64;

const UPDATE_TRIES_MAX: u64 = 64;

/// The events of each case, in order.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Appends an entry durably. Fails with [`BackendError::Conflict`] unless the last entry has the revision `after`.
    async fn append(&self, case: &CaseId, after: Revision, entry: &Entry) -> Result<Revision, BackendError>;

    /// Returns the entries after the revision `after`. May fail with [`BackendError::Conflict`] if the first of them
    /// does not directly follow `after`. The caller should then read the whole journal again.
    async fn read(&self, case: &CaseId, after: Revision) -> Result<Vec<(Revision, Entry)>, BackendError>;

    /// Removes all entries of a case.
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

/// A store of values by key. A key is a list of names joined by dots.
#[async_trait]
pub trait Records: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Record>, BackendError>;

    /// Writes a record. If a revision is `expected`, fails with [`BackendError::Conflict`] unless the record has that
    /// revision. An expected revision of 0 requires the record to be absent.
    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, BackendError>;

    /// Returns the record with the lowest revision above `after`. Only the latest write of each key counts.
    async fn next(&self, after: Revision) -> Result<Option<Record>, BackendError>;

    /// Removes a record, unless it was written after the revision `up_to`.
    async fn remove(&self, key: &str, up_to: Revision) -> Result<(), BackendError>;
}

/// Records whose values are versioned types.
#[derive(Clone)]
pub struct TypedRecords(pub Arc<dyn Records>);

impl TypedRecords {
    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, BackendError> {
        self.0.get(key).await?.map(|record| record.decode()).transpose()
    }

    /// Writes a record only if it has the `expected` revision. Returns whether the record was written.
    pub async fn swap<T: Serialize>(&self, key: &str, value: &T, expected: Revision) -> Result<bool, BackendError> {
        match self.0.put(key, versioned::encode(value).into(), Some(expected)).await {
            Ok(_) => Ok(true),
            Err(BackendError::Conflict(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Reads a record, lets `change` edit it, and writes it back by compare-and-set. If someone else writes first,
    /// `change` runs again on the newer value. Nothing is written if `change` leaves the value as it was, or as `None`.
    pub async fn update<T, R>(&self, key: &str, mut change: impl FnMut(&mut Option<T>) -> R) -> Result<R, BackendError>
    where
        T: Serialize + DeserializeOwned,
    {
        for tried in 0..UPDATE_TRIES_MAX {
            let record = self.0.get(key).await?;
            let mut value = record.as_ref().map(Record::decode).transpose()?;
            let result = change(&mut value);
            let Some(bytes) = value.as_ref().map(versioned::encode) else {
                return Ok(result);
            };
            if record.as_ref().is_some_and(|record| record.value == bytes[..]) {
                return Ok(result);
            }
            let revision = record.map_or(0, |record| record.revision);
            match self.0.put(key, bytes.into(), Some(revision)).await {
                Ok(_) => return Ok(result),
                Err(BackendError::Conflict(_)) => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=tried))).await;
                }
                Err(error) => return Err(error),
            }
        }
        Err(BackendError::Conflict(format!("the record {key}")))
    }
}
