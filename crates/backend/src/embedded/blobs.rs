//! Stores blobs as files that are named by their hash. Any number of processes may share the files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::ids::BlobId;

use super::state_dir::{Durability, StateDir, write_atomically};

pub struct FileBlobs(PathBuf);

impl FileBlobs {
    pub fn new(state: &StateDir) -> Self {
        Self(state.blobs())
    }
}

fn unavailable(path: &Path, cause: io::Error) -> BlobError {
    BlobError::Unavailable {
        place: path.parent().unwrap_or(path).display().to_string(),
        cause: cause.to_string(),
    }
}

impl BlobStore for FileBlobs {
    fn put(&self, bytes: &[u8]) -> Result<BlobId, BlobError> {
        let id = BlobId::of(bytes);
        let path = self.0.join(id.as_str());
        // The file is not synced. `get` detects a file that a power cut damaged, and the next run writes it again.
        let has_its_size = fs::metadata(&path).is_ok_and(|stored| stored.len() == bytes.len() as u64);
        if !has_its_size || !fs::read(&path).is_ok_and(|stored| stored == bytes) {
            write_atomically(&path, bytes, Durability::Unsynced).map_err(|cause| unavailable(&path, cause))?;
        }
        Ok(id)
    }

    fn get(&self, id: &BlobId) -> Result<Vec<u8>, BlobError> {
        let path = self.0.join(id.as_str());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(BlobError::Missing(id.clone())),
            bytes => bytes.map_err(|cause| unavailable(&path, cause))?,
        };
        if BlobId::of(&bytes) != *id {
            fs::remove_file(&path).map_err(|cause| unavailable(&path, cause))?;
            return Err(BlobError::Damaged {
                id: id.clone(),
                cause: "its content has changed".to_owned(),
            });
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_blob_is_refused_and_can_be_written_again() {
        let directory = tempfile::tempdir().unwrap();
        let blobs = FileBlobs::new(&StateDir::at(directory.path().into()));
        let id = blobs.put(b"tide").unwrap();
        fs::write(blobs.0.join(id.as_str()), b"tidy").unwrap();
        assert!(matches!(blobs.get(&id), Err(BlobError::Damaged { .. })));
        assert!(matches!(blobs.get(&id), Err(BlobError::Missing(_))));
        blobs.put(b"tide").unwrap();
        assert_eq!(blobs.get(&id).unwrap(), b"tide");
    }
}
