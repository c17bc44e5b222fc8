//! Blobs, in which large data such as trees and dossiers is stored and sent. Each blob is named by its hash.

use sha2::{Digest, Sha256};

use crate::ids::BlobId;

impl BlobId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("stored data {0} is missing; run the case afresh")]
    Missing(BlobId),
    #[error("stored data {id} cannot be used: {cause}; run the case afresh")]
    Damaged { id: BlobId, cause: String },
    #[error("cannot use the store at {place}: {cause}; check its permissions and free space")]
    Unavailable { place: String, cause: String },
}

/// A store of blobs, each named by its hash. The methods block, because their callers run git and write trees.
pub trait BlobStore: Send + Sync {
    fn put(&self, bytes: &[u8]) -> Result<BlobId, BlobError>;

    /// Returns exactly the bytes that were put, or an error.
    fn get(&self, id: &BlobId) -> Result<Vec<u8>, BlobError>;
}
