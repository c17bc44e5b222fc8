//! Finds out what a job of CI is about, talks to its forge, and follows cases in a service to their verdicts.
//!
//! Invariant: every request to a service is safe to repeat, and is repeated until a coordinator answers or patience ends.

pub mod ci;
mod follow;
pub mod github;
mod transport;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use futures_util::{StreamExt, TryStreamExt, stream};
use prosecute_protocol::api::{
    Accepted, BlobList, CaseList, CaseSummary, Fleet, Grouping, Problem, RepositoryScore, SpendTable, Submission,
};
use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::case::{AskedCaps, DecisionRequest};
use prosecute_protocol::ids::{BlobId, CaseId, FindingId};
use prosecute_protocol::limits::{BLOBS_ASKED_MAX, MIB, SUBMISSION_BYTES_MAX};
use prosecute_protocol::report::{DecisionList, Report};
use prosecute_protocol::time::Span;
use reqwest::Method;
use tokio::task::block_in_place;

use crate::transport::Call;
pub use crate::transport::Remote;

const UPLOADS_AT_ONCE: usize = 4;
/// Retention may take a blob between its upload and the submission.
const UPLOAD_ROUNDS_MAX: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("--server is not an HTTP address; write it like https://prosecute.internal or http://127.0.0.1:7410")]
    BadServer,
    #[error("PROSECUTE_TOKEN holds a character that no token has; set it again, without spaces or line breaks")]
    BadToken,
    #[error("cannot set up HTTPS: {0}; check that the system's certificates are installed")]
    Client(String),
    #[error("gave up on {server} after {seconds} s: {cause}; check --server and the service")]
    Unreachable { server: String, seconds: u64, cause: String },
    #[error("{server} refused: {}", problem.message)]
    Refused { server: String, problem: Problem },
    #[error("{server} does not answer as a coordinator of this release would ({cause}); check --server, or upgrade")]
    Strange { server: String, cause: String },
    #[error("the list of changed files is over {} MiB; split the change", SUBMISSION_BYTES_MAX / MIB)]
    TooLarge,
    #[error(transparent)]
    Blob(#[from] BlobError),
}

impl ClientError {
    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Refused { problem, .. } if problem.code == code)
    }
}

/// A store that remembers what was put into it, which is what a submission must list.
pub struct Listing<S> {
    store: S,
    put: Mutex<BTreeSet<BlobId>>,
}

impl<S> Listing<S> {
    pub fn new(store: S) -> Self {
        Self { store, put: Mutex::default() }
    }

    pub fn blobs(&self) -> Vec<BlobId> {
        self.put.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}

impl<S: BlobStore> BlobStore for Listing<S> {
    fn put(&self, bytes: &[u8]) -> Result<BlobId, BlobError> {
        let id = self.store.put(bytes)?;
        self.put.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone());
        Ok(id)
    }

    fn get(&self, id: &BlobId) -> Result<Vec<u8>, BlobError> {
        self.store.get(id)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Uploaded {
    pub blobs: usize,
    pub bytes: usize,
}

impl Remote {
    /// Submissions with the same `key` are one case.
    pub async fn submit(
        &self,
        submission: &Submission,
        key: &str,
        store: &dyn BlobStore,
    ) -> Result<(Accepted, Uploaded), ClientError> {
        let call = Call::new(Method::POST, "cases").json(submission).header("idempotency-key", key);
        if call.bytes() > SUBMISSION_BYTES_MAX {
            return Err(ClientError::TooLarge);
        }
        let (mut uploaded, mut rounds) = (Uploaded::default(), 0);
        loop {
            for blobs in submission.blobs.chunks(BLOBS_ASKED_MAX) {
                let sizes = self.upload_missing(blobs, store).await?;
                uploaded = Uploaded {
                    blobs: uploaded.blobs + sizes.len(),
                    bytes: uploaded.bytes + sizes.iter().sum::<usize>(),
                };
            }
            rounds += 1;
            match self.json(&call).await {
                Err(error) if error.has_code("missing-blobs") && rounds < UPLOAD_ROUNDS_MAX => {}
                accepted => return Ok((accepted?, uploaded)),
            }
        }
    }

    /// The size of each that was uploaded.
    async fn upload_missing(&self, blobs: &[BlobId], store: &dyn BlobStore) -> Result<Vec<usize>, ClientError> {
        let question = Call::new(Method::POST, "blobs/missing").json(&BlobList { blobs: blobs.to_vec() });
        let missing: BlobList = self.json(&question).await?;
        // The store holds other repositories too, which no server gets by asking.
        let ours = blobs.iter().filter(|blob| missing.blobs.contains(blob));
        let upload = async |blob: &BlobId| {
            let call = Call::new(Method::PUT, &format!("blobs/{blob}")).upload(block_in_place(|| store.get(blob))?);
            self.whole(&call).await.map(|_| call.bytes())
        };
        stream::iter(ours).map(upload).buffer_unordered(UPLOADS_AT_ONCE).try_collect().await
    }

    pub async fn resume(&self, case: &CaseId, caps: AskedCaps) -> Result<Accepted, ClientError> {
        self.json(&Call::new(Method::POST, &format!("cases/{case}/resume")).json(&caps)).await
    }

    pub async fn cancel(&self, case: &CaseId) -> Result<CaseSummary, ClientError> {
        self.json(&Call::new(Method::POST, &format!("cases/{case}/cancel"))).await
    }

    pub async fn report(&self, case: &CaseId) -> Result<Report, ClientError> {
        self.json(&Call::new(Method::GET, &format!("cases/{case}/report"))).await
    }

    pub async fn manifest(&self, case: &CaseId) -> Result<serde_json::Value, ClientError> {
        self.json(&Call::new(Method::GET, &format!("cases/{case}/manifest"))).await
    }

    pub async fn enter_score(&self, score: &RepositoryScore) -> Result<(), ClientError> {
        self.whole(&Call::new(Method::PUT, "scores").json(score)).await.map(drop)
    }

    /// Of an open case too.
    pub async fn report_so_far(&self, case: &CaseId) -> Result<Report, ClientError> {
        self.json(&Call::new(Method::GET, &format!("cases/{case}/report?so_far=true"))).await
    }

    /// The last few cases of a change, newest first.
    pub async fn cases_of(&self, repository: &str, change: &str) -> Result<Vec<CaseSummary>, ClientError> {
        let encoded = |name: &str| name.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
        let path = format!("cases?limit=20&repository={}&change={}", encoded(repository), encoded(change));
        Ok(self.json::<CaseList>(&Call::new(Method::GET, &path)).await?.cases)
    }

    /// Dismisses the finding; or with none, overrides the verdict.
    pub async fn decision(
        &self,
        case: &CaseId,
        finding: Option<&FindingId>,
        word: &DecisionRequest,
    ) -> Result<CaseSummary, ClientError> {
        let route = finding.map_or("override".to_owned(), |finding| format!("findings/{finding}/dismiss"));
        self.json(&Call::new(Method::POST, &format!("cases/{case}/{route}")).json(word)).await
    }

    pub async fn fleet(&self) -> Result<Fleet, ClientError> {
        self.json(&Call::new(Method::GET, "fleet")).await
    }

    pub async fn decisions(&self) -> Result<DecisionList, ClientError> {
        self.json(&Call::new(Method::GET, "decisions")).await
    }

    pub async fn spend(&self, by: Grouping, span: &Span) -> Result<SpendTable, ClientError> {
        let ends = [("since", &span.since), ("until", &span.until)];
        let ends = ends.iter().filter_map(|(name, date)| Some(format!("&{name}={}", date.as_ref()?.as_str())));
        self.json(&Call::new(Method::GET, &format!("spend?by={by}{}", ends.collect::<String>()))).await
    }
}
