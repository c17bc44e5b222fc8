//! A case's blobs, as a coordinator hands them to those who may see that case.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::fleet::RpcCall;
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::limits::MIB;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::rpc_client::RpcClient;

const RECENT_BYTES_MAX: usize = 64 * MIB;
const RECENT_BLOBS_MAX: usize = 1024;

/// Kept by case, so that one team cannot read another's blob by naming its hash.
#[derive(Default)]
pub(super) struct RecentBlobs {
    kept: Mutex<VecDeque<(String, Vec<u8>)>>,
    /// One is held while a blob is fetched, since all the jobs of a case want it at once.
    fetching: [Mutex<()>; 32],
}

impl RecentBlobs {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        let recent = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        recent.iter().find(|(kept, _)| kept == key).map(|(_, bytes)| bytes.clone())
    }

    fn keep(&self, key: String, bytes: &[u8]) {
        let mut recent = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        recent.push_front((key, bytes.to_vec()));
        let mut total = 0;
        let fitting = recent.iter().take(RECENT_BLOBS_MAX).take_while(|(_, bytes)| {
            total += bytes.len();
            total <= RECENT_BYTES_MAX
        });
        let fitting = fitting.count();
        recent.truncate(fitting);
    }
}

pub(super) struct RemoteBlobs {
    rpc: Arc<RpcClient>,
    recent: Arc<RecentBlobs>,
    runtime: Handle,
}

impl RemoteBlobs {
    pub(super) fn new(rpc: Arc<RpcClient>, recent: Arc<RecentBlobs>) -> Self {
        Self { rpc, recent, runtime: Handle::current() }
    }
}

impl BlobStore for RemoteBlobs {
    fn put(&self, bytes: &[u8]) -> Result<BlobId, BlobError> {
        Err(BlobError::Damaged { id: BlobId::of(bytes), cause: "only clients may upload".to_owned() })
    }

    fn get(&self, id: &BlobId) -> Result<Vec<u8>, BlobError> {
        let key = format!("{}.{id}", self.rpc.case);
        let stripe = key.bytes().map(usize::from).sum::<usize>() % self.recent.fetching.len();
        let _alone = self.recent.fetching[stripe].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = self.recent.get(&key) {
            return Ok(bytes);
        }
        let damaged = |cause: String| BlobError::Damaged { id: id.clone(), cause };
        let fetched = block_in_place(|| self.runtime.block_on(self.rpc.fetch(RpcCall::Blob(id.clone()))));
        let bytes = fetched.map_err(|error| damaged(error.to_string()))?;
        if BlobId::of(&bytes) != *id {
            return Err(damaged("its content has changed".to_owned()));
        }
        self.recent.keep(key, &bytes);
        Ok(bytes)
    }
}
