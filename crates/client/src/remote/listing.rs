//! A blob store that knows what a submission must list.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::ids::BlobId;

/// Passes every call on to another store, and remembers the id of each blob that is put.
pub struct ListingStore {
    store: Arc<dyn BlobStore>,
    ids: Mutex<BTreeSet<BlobId>>,
}

impl ListingStore {
    pub fn new(store: Arc<dyn BlobStore>) -> Self {
        Self {
            store,
            ids: Mutex::default(),
        }
    }

    pub fn ids(&self) -> Vec<BlobId> {
        self.ids.lock().iter().cloned().collect()
    }
}

impl BlobStore for ListingStore {
    fn put(&self, bytes: &[u8]) -> Result<BlobId, BlobError> {
        let id = self.store.put(bytes)?;
        self.ids.lock().insert(id.clone());
        Ok(id)
    }

    fn get(&self, id: &BlobId) -> Result<Vec<u8>, BlobError> {
        self.store.get(id)
    }
}
