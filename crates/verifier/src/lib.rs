//! Runs untrusted code, and rules from what it sees.
//!
//! Invariant: holds no vendor key and talks to no model.
//! Invariant: our own failure is an error, never a verdict on a finding.

mod bench;
mod compare;
mod edits;
mod health;
mod sandbox;
mod scratch;
mod syntax;
mod trial;
mod tripwire;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use prosecute_backend::{BackendError, VerifierLink};
use prosecute_protocol::{
    BlobError, BlobId, BlobStore, Check, Experiment, Failure, FailureKind, Output, RailsRuns, RunReply, RunRequest,
    Side, Tally,
};
use prosecute_repo::Subjects;
use tokio::task::{JoinSet, spawn_blocking};

use crate::bench::Bench;
use crate::edits::Variant;
use crate::sandbox::Sandbox;
use crate::scratch::Scratch;

#[derive(Debug, thiserror::Error)]
pub enum VerifierError {
    #[error(
        "bubblewrap is not installed, so nothing can be run safely. Install it (`apt install bubblewrap`, \
         `dnf install bubblewrap`, `pacman -S bubblewrap`), or pass `--sandbox none` for traced evidence only"
    )]
    NoBubblewrap,
    #[error(
        "the sandbox did not start ({0}). It needs unprivileged user namespaces, which containers and some \
         distributions turn off; allow them, or pass `--sandbox none` for traced evidence only"
    )]
    Sandbox(String),
    #[error("{0}")]
    Environment(String),
    #[error("cannot write a tree for the sandbox: {0}; check the free space of --state-dir")]
    Scratch(#[from] io::Error),
    #[error("a bare diff has no tree to run; run inside the repository")]
    NoTree,
    #[error(transparent)]
    Blob(#[from] BlobError),
}

impl From<VerifierError> for Failure {
    fn from(error: VerifierError) -> Self {
        let kind = match error {
            VerifierError::NoBubblewrap | VerifierError::Sandbox(_) => FailureKind::Sandbox,
            VerifierError::Environment(_) | VerifierError::NoTree => FailureKind::Environment,
            VerifierError::Scratch(_) | VerifierError::Blob(_) => FailureKind::Storage,
        };
        Self::new(kind, error)
    }
}

pub struct Verifier {
    sandbox: Sandbox,
    scratch: Scratch,
    subjects: Subjects,
    script_time: Duration,
}

impl Verifier {
    /// Fails unless a sandbox really starts. `search_path` is where to look for bubblewrap.
    pub fn start(
        blobs: Arc<dyn BlobStore>,
        scratch_root: &Path,
        search_path: Option<&std::ffi::OsStr>,
        script_time: Duration,
    ) -> Result<Self, VerifierError> {
        let scratch = Scratch::claim(scratch_root)?;
        let sandbox = Sandbox::find(search_path, &scratch)?;
        Ok(Self { sandbox, scratch, subjects: Subjects::new(blobs), script_time })
    }

    /// Runs up to `concurrency` checks and as many drafters' scripts at a time, until the backend fails.
    pub async fn serve(self: Arc<Self>, link: Arc<dyn VerifierLink>, concurrency: usize) -> BackendError {
        let mut slots = JoinSet::new();
        for _ in 0..concurrency {
            slots.spawn(self.clone().serve_checks(link.clone()));
            slots.spawn(self.clone().serve_runs(link.clone()));
        }
        slots.join_next().await.and_then(|ended| ended.ok()?.err()).unwrap_or(BackendError::Closed)
    }

    async fn serve_checks(self: Arc<Self>, link: Arc<dyn VerifierLink>) -> Result<(), BackendError> {
        loop {
            let job = link.next_check().await?;
            let (subject, check) = (job.subject.clone(), job.task.clone());
            link.end_check(&job, self.apart(move |verifier| verifier.check(&subject, check)).await).await?;
        }
    }

    async fn serve_runs(self: Arc<Self>, link: Arc<dyn VerifierLink>) -> Result<(), BackendError> {
        loop {
            let (request, reply) = link.next_run().await?;
            reply(self.apart(move |verifier| verifier.run(&request)).await.unwrap_or_else(RunReply::Failed));
        }
    }

    /// On a thread of its own, where a bug fails one job and does not hang the case.
    async fn apart<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, VerifierError> + Send + 'static,
    ) -> Result<T, Failure> {
        let verifier = self.clone();
        let broken = |_| Failure::new(FailureKind::Internal, "the verifier broke down; please report this as a bug");
        Ok(spawn_blocking(move || work(&verifier)).await.map_err(broken)??)
    }

    fn bench(&self, subject: &BlobId) -> Result<Bench<'_>, VerifierError> {
        Ok(Bench::new(&self.sandbox, &self.scratch, self.subjects.load(subject)?, self.script_time))
    }

    fn check(&self, subject: &BlobId, check: Check) -> Result<Output, VerifierError> {
        let bench = self.bench(subject)?;
        Ok(match check {
            Check::Trial(brief) => Output::Trial(Box::new(trial::hold(&bench, &brief)?)),
            Check::Compare { experiment, others } => Output::Compare(compare::find_twin(&bench, &experiment, others)?),
            Check::Rails { command } => {
                let head = bench.run_tests(&Variant::plain(Side::Head), &command)?;
                let base = (!head.passed()).then(|| bench.run_tests(&Variant::plain(Side::Base), &command));
                Output::Rails(RailsRuns { base: base.transpose()?, head })
            }
        })
    }

    fn run(&self, request: &RunRequest) -> Result<RunReply, VerifierError> {
        let bench = self.bench(&request.subject)?;
        Ok(match Variant::edited(&bench.subject, request.side, &request.edits)? {
            Ok(variant) => RunReply::Ran(bench.run(&variant, &request.script)?.kept()),
            Err(problem) => RunReply::BadEdits(problem),
        })
    }

    /// Runs a stored reproduction again, on each side of its trial.
    pub fn replay(&self, subject: &BlobId, experiment: &Experiment) -> Result<(Tally, Tally), VerifierError> {
        trial::replay(&self.bench(subject)?, experiment)
    }

    /// Runs a stored script on the head of another subject.
    pub fn rerun(&self, subject: &BlobId, experiment: &Experiment) -> Result<Tally, VerifierError> {
        trial::seek_symptom(&self.bench(subject)?, &Variant::plain(Side::Head), experiment)
    }

    /// Removes the trees that it wrote. Runs that are still going will fail.
    pub fn clean_up(&self) {
        self.scratch.remove();
    }
}
