//! Records as the files of one directory, each its revision and then its value. Any number of processes may share them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::task::block_in_place;

use super::state_dir::{create_private, storage_error, write_whole};
use crate::{BackendError, Record, Records, Revision, now};

/// Locked for every write. It holds the last revision.
const LOCK: &str = ".lock";

pub(super) struct FileRecords {
    pub(super) directory: PathBuf,
    /// Whether a write must outlast a power cut.
    pub(super) durable: bool,
}

impl FileRecords {
    fn run<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T, BackendError> {
        block_in_place(work).map_err(|cause| storage_error(&self.directory, cause))
    }

    fn lock(&self) -> io::Result<File> {
        create_private(&self.directory)?;
        let lock =
            File::options().read(true).write(true).create(true).truncate(false).open(self.directory.join(LOCK))?;
        lock.lock().map(|()| lock)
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
        self.run(|| self.read(key))
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, BackendError> {
        let write = || {
            let (mut lock, mut last) = (self.lock()?, [0; 8]);
            let current = self.read(key)?.map_or(0, |record| record.revision);
            if expected.is_some_and(|expected| expected != current) {
                return Ok(None);
            }
            let last = lock.read_exact(&mut last).map_or(0, |()| Revision::from_be_bytes(last));
            // The clock keeps revisions growing if a power cut lost the count.
            let revision = last.max(current).max(now()).saturating_add(1).to_be_bytes();
            lock.write_all_at(&revision, 0)?;
            write_whole(&self.directory.join(key), &[&revision[..], &value].concat(), self.durable)?;
            Ok(Some(Revision::from_be_bytes(revision)))
        };
        self.run(write)?.ok_or_else(|| BackendError::Conflict(format!("the record {key}")))
    }

    async fn next(&self, after: Revision) -> Result<Option<Record>, BackendError> {
        self.run(|| {
            let (_lock, mut next) = (self.lock()?, None::<Record>);
            for entry in fs::read_dir(&self.directory)? {
                let key = entry?.file_name().to_string_lossy().into_owned();
                let record = if key.starts_with('.') { None } else { self.read(&key)? };
                let later = record.into_iter().filter(|record| record.revision > after);
                next = later.chain(next).min_by_key(|record| record.revision);
            }
            Ok(next)
        })
    }

    async fn remove(&self, key: &str, up_to: Revision) -> Result<(), BackendError> {
        self.run(|| {
            let _lock = self.lock()?;
            match self.read(key)? {
                Some(record) if record.revision <= up_to => fs::remove_file(self.directory.join(key)),
                _ => Ok(()),
            }
        })
    }
}
