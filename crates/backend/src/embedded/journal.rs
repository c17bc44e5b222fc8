//! The journal in sled. Sled admits one process to a database, so each case has its own.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use prosecute_protocol::limits::MIB;
use prosecute_protocol::{CaseId, Entry, Report, versioned};
use tokio::task::block_in_place;

use super::state_dir::{StateDir, create_private, storage_error};
use crate::{BackendError, Journal};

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
        let database = config.open().map_err(|cause| self.error(case, cause))?;
        open.insert(case.clone(), (database.clone(), lock));
        Ok(database)
    }
}

#[async_trait]
impl Journal for SledJournal {
    async fn append(&self, case: &CaseId, sequence: u64, entry: &Entry) -> Result<(), BackendError> {
        block_in_place(|| {
            let database = self.database(case)?;
            let write = || {
                let follows = sequence == 0 || database.contains_key((sequence - 1).to_be_bytes())?;
                let value = Some(versioned::encode(entry));
                let stored =
                    follows && database.compare_and_swap(sequence.to_be_bytes(), None::<&[u8]>, value)?.is_ok();
                database.flush().map(|_| stored)
            };
            write().map_err(|cause| self.error(case, cause))?.then_some(()).ok_or(BackendError::Conflict(case.clone()))
        })
    }

    async fn read(&self, case: &CaseId) -> Result<Vec<Entry>, BackendError> {
        let decode = |stored: sled::Result<sled::IVec>| {
            let bytes = stored.map_err(|cause| self.error(case, cause))?;
            versioned::decode(&bytes)
                .map_err(|source| BackendError::Format { place: format!("the journal of case {case}"), source })
        };
        block_in_place(|| self.database(case)?.iter().values().map(decode).collect())
    }

    async fn file_report(&self, case: &CaseId, report: Option<&Report>) -> Result<(), BackendError> {
        block_in_place(|| self.state.set_report(case, report))
    }
}

#[cfg(test)]
mod tests {
    use prosecute_protocol::Event;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn entries_are_appended_in_order_by_one_writer() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::at(directory.path().into());
        let (journal, case) = (SledJournal::new(state.clone()), CaseId::from_random(1));
        let entries: Vec<_> = (0..300).map(|at| Entry { at, event: Event::Tick }).collect();
        for entry in &entries {
            journal.append(&case, entry.at, entry).await.unwrap();
        }
        for stale_or_early in [0, 299, 301] {
            assert!(matches!(journal.append(&case, stale_or_early, &entries[7]).await, Err(BackendError::Conflict(_))));
        }
        assert_eq!(journal.read(&case).await.unwrap(), entries);
        assert!(matches!(SledJournal::new(state).read(&case).await, Err(BackendError::Busy(_))));
    }
}
