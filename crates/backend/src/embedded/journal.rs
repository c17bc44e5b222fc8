//! The journal in sled. Sled admits one process to a database, so each case has its own.
//!
//! Keys count from 0, and an entry's revision is its key plus one.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use prosecute_protocol::limits::MIB;
use prosecute_protocol::{CaseId, Entry, versioned};
use tokio::task::block_in_place;

use super::state_dir::{StateDir, create_private, storage_error};
use crate::{BackendError, Journal, Revision, decode};

/// The journal is read once, in order. Sled's default would hold a gibibyte of it.
const CACHE_BYTES: u64 = 4 * MIB as u64;

pub struct SledJournal {
    state: StateDir,
    /// Each with the lock that keeps other processes out.
    open: Mutex<HashMap<CaseId, (sled::Db, File)>>,
}

impl SledJournal {
    pub fn new(state: StateDir) -> Self {
        Self { state, open: Mutex::default() }
    }

    fn error(&self, case: &CaseId, cause: impl std::fmt::Display) -> BackendError {
        storage_error(&self.state.case(case), cause)
    }

    fn database(&self, case: &CaseId) -> Result<sled::Db, BackendError> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((database, _)) = open.get(case) {
            return Ok(database.clone());
        }
        let directory = self.state.case(case);
        // Sled locks too, but its error for that cannot be told from any other.
        let lock = create_private(&directory).and_then(|()| File::create(directory.join("lock")));
        let lock = lock.map_err(|cause| self.error(case, cause))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => BackendError::Busy(case.clone()),
            TryLockError::Error(cause) => self.error(case, cause),
        })?;
        let config =
            sled::Config::new().path(directory.join("journal")).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let database = config.open().map_err(|cause| match cause {
            sled::Error::Io(cause) => self.error(case, cause),
            damage => BackendError::Lost { case: case.clone(), cause: damage.to_string() },
        })?;
        open.insert(case.clone(), (database.clone(), lock));
        Ok(database)
    }
}

#[async_trait]
impl Journal for SledJournal {
    async fn append(&self, case: &CaseId, after: Revision, entry: &Entry) -> Result<Revision, BackendError> {
        block_in_place(|| {
            let database = self.database(case)?;
            let write = || {
                let follows = after == 0 || database.contains_key((after - 1).to_be_bytes())?;
                let value = Some(versioned::encode(entry));
                let stored = follows && database.compare_and_swap(after.to_be_bytes(), None::<&[u8]>, value)?.is_ok();
                database.flush().map(|_| stored)
            };
            let stored = write().map_err(|cause| self.error(case, cause))?;
            stored.then(|| after + 1).ok_or_else(|| BackendError::Conflict(format!("the journal of case {case}")))
        })
    }

    async fn read(&self, case: &CaseId, after: Revision) -> Result<Vec<(Revision, Entry)>, BackendError> {
        let read = |(stored, revision): (sled::Result<sled::IVec>, Revision)| {
            let bytes = stored.map_err(|cause| self.error(case, cause))?;
            Ok((revision, decode(&bytes, format_args!("the journal of case {case}"))?))
        };
        block_in_place(|| {
            self.database(case)?.range(after.to_be_bytes()..).values().zip(after + 1..).map(read).collect()
        })
    }

    async fn remove(&self, case: &CaseId) -> Result<(), BackendError> {
        block_in_place(|| self.database(case)?.clear().map_err(|cause| self.error(case, cause)))
    }
}
