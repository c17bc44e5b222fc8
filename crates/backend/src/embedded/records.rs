//! Stores records as the files of one directory. A file contains the record's revision, in 8 bytes, and then its value.
//! Any number of processes may share the directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::task::block_in_place;

use super::state_dir::{Durability, create_private, storage_error, write_atomically};
use crate::{BackendError, Record, Records, Revision, now};

/// This file is locked for every write. It contains the last revision that was given out.
const LOCK: &str = ".lock";

pub(super) struct FileRecords {
    pub(super) directory: PathBuf,
    pub(super) durability: Durability,
}

impl FileRecords {
    /// Runs blocking work on the directory, and converts its error.
    fn blocking<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T, BackendError> {
        block_in_place(work).map_err(|cause| storage_error(&self.directory, cause))
    }

    fn lock(&self) -> io::Result<File> {
        create_private(&self.directory)?;
        let lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.directory.join(LOCK))?;
        lock.lock()?;
        Ok(lock)
    }

    fn read(&self, key: &str) -> io::Result<Option<Record>> {
        let bytes = match fs::read(self.directory.join(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        Ok(bytes.split_first_chunk().map(|(revision, value)| Record {
            key: key.to_owned(),
            revision: Revision::from_be_bytes(*revision),
            value: Bytes::copy_from_slice(value),
        }))
    }
}

#[async_trait]
impl Records for FileRecords {
    async fn get(&self, key: &str) -> Result<Option<Record>, BackendError> {
        self.blocking(|| self.read(key))
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, BackendError> {
        let write = || {
            let mut lock = self.lock()?;
            let current = self.read(key)?.map_or(0, |record| record.revision);
            if expected.is_some_and(|expected| expected != current) {
                return Ok(None);
            }
            let mut last = [0; 8];
            let last = lock.read_exact(&mut last).map_or(0, |()| Revision::from_be_bytes(last));
            // The clock keeps revisions growing even if a power cut lost the last revision.
            let revision = last.max(current).max(now()).saturating_add(1).to_be_bytes();
            lock.write_all_at(&revision, 0)?;
            write_atomically(
                &self.directory.join(key),
                &[&revision[..], &value].concat(),
                self.durability,
            )?;
            Ok(Some(Revision::from_be_bytes(revision)))
        };
        self.blocking(write)?
            .ok_or_else(|| BackendError::Conflict(format!("the record {key}")))
    }

    async fn next(&self, after: Revision) -> Result<Option<Record>, BackendError> {
        self.blocking(|| {
            let _lock = self.lock()?;
            let mut next = None::<Record>;
            for entry in fs::read_dir(&self.directory)? {
                let key = entry?.file_name().to_string_lossy().into_owned();
                // The names of the lock file and of temporary files start with a dot.
                if key.starts_with('.') {
                    continue;
                }
                if let Some(record) = self.read(&key)?
                    && record.revision > after
                    && next.as_ref().is_none_or(|next| record.revision <= next.revision)
                {
                    next = Some(record);
                }
            }
            Ok(next)
        })
    }

    async fn remove(&self, key: &str, up_to: Revision) -> Result<(), BackendError> {
        self.blocking(|| {
            let _lock = self.lock()?;
            match self.read(key)? {
                Some(record) if record.revision <= up_to => fs::remove_file(self.directory.join(key)),
                _ => Ok(()),
            }
        })
    }
}
