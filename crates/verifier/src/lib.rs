//! Runs untrusted code, and rules from what it sees.
//!
//! Invariant: holds no vendor key and talks to no model.
//! Invariant: our own failure is an error, never a verdict on a finding.

mod audit;
mod bench;
mod compare;
mod decoy;
mod diagnosis;
mod edits;
mod files;
mod plants;
mod reach;
mod redness;
mod replacements;
mod sandbox;
mod scratch;
mod suite;
mod trial;
mod tripwire;
mod workspace;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use prosecute_backend::{Assignment, JobConsumer};
use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{Experiment, Run, Side, SideRuns};
use prosecute_protocol::fleet::RunOrder;
use prosecute_protocol::ids::{BlobId, CaseId, Pool};
use prosecute_protocol::job::{Check, Failure, FailureKind, Output, RunReply, RunRequest};
use prosecute_protocol::rails::Suite;
use prosecute_protocol::text::digest;
use prosecute_repo::{Kind, Project, StoredChanges};
use tokio::task::spawn_blocking;

use crate::bench::{Bench, Prepared};
use crate::edits::Variant;
use crate::sandbox::Sandbox;
pub use crate::sandbox::{Backend, Limits};
use crate::scratch::Scratch;
use crate::workspace::{HostFiles, Toolchains};

/// Set-up, a build or a whole test suite gets this many times the time and the disk of a script.
const PROJECT_FACTOR: u32 = 10;
const PREPARED_KEPT_MAX: usize = 4;

/// Something that the project needs and the sandbox does not have.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{what}; {remedy}")]
pub struct Lack {
    what: String,
    remedy: String,
}

impl Lack {
    fn new(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { what: what.into(), remedy: remedy.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum VerifierError {
    #[error(
        "no sandbox works here, so nothing can be run safely ({0}). Install bubblewrap (`apt install bubblewrap`, \
         `dnf install bubblewrap`) and allow user namespaces, or pass `--sandbox none` for traced evidence only"
    )]
    NoSandbox(String),
    #[error("the sandbox did not start ({0}); `prosecute doctor` tries it")]
    Sandbox(String),
    #[error(transparent)]
    Environment(#[from] Lack),
    #[error("cannot lend {}: {cause}; check --lend", path.display())]
    Loan { path: PathBuf, cause: io::Error },
    #[error("cannot write a tree for the sandbox: {0}; check the free space of TMPDIR and --state-dir")]
    Scratch(#[from] io::Error),
    #[error("a run failed, and may have had no room to write ({0}); check the free space of TMPDIR, and --script-disk")]
    NoRoom(String),
    #[error("a bare diff has no tree to run; run inside the repository")]
    NoTree,
    #[error(transparent)]
    Blob(#[from] BlobError),
}

impl From<VerifierError> for Failure {
    fn from(error: VerifierError) -> Self {
        let kind = match error {
            VerifierError::NoSandbox(_) | VerifierError::Sandbox(_) => FailureKind::Sandbox,
            VerifierError::Environment(_) | VerifierError::Loan { .. } | VerifierError::NoTree => {
                FailureKind::Environment
            }
            VerifierError::Scratch(_) | VerifierError::NoRoom(_) | VerifierError::Blob(_) => FailureKind::Storage,
        };
        Self::new(kind, error)
    }
}

/// What the operator grants. Nothing here comes from a repository.
#[derive(Debug, Clone)]
pub struct Options {
    /// None for the first that works.
    pub backend: Option<Backend>,
    /// Of one script.
    pub limits: Limits,
    /// Its git-ignored dependencies and generated files are lent.
    pub working_tree: Option<PathBuf>,
    pub lend: Vec<PathBuf>,
    pub setup_network: bool,
    /// Variables of our environment that set-up may see.
    pub setup_variables: Vec<String>,
}

impl Options {
    fn limits_for_projects(&self) -> Limits {
        let Limits { time, disk_bytes, .. } = self.limits;
        Limits {
            time: time.saturating_mul(PROJECT_FACTOR),
            disk_bytes: disk_bytes.saturating_mul(PROJECT_FACTOR.into()),
            ..self.limits
        }
    }
}

/// Call this first in `main`. A sandbox is started by running this same binary again, and there it never returns.
pub fn serve_as_helper() {
    sandbox::serve_as_helper();
}

/// A case and how often it has been resumed. Nothing that was prepared for one is used for another, so a passing fault
/// is not remembered.
type CaseSession = Option<(CaseId, u32)>;
type Kept = VecDeque<((CaseSession, BlobId), Arc<Prepared>)>;

pub struct Verifier {
    options: Options,
    sandbox: Arc<Sandbox>,
    /// Set-ups and builds of this repository.
    cache: PathBuf,
    /// None on one machine, which runs every project.
    pool: Option<Pool>,
    host_files: Arc<HostFiles>,
    toolchains: Arc<Toolchains>,
    stored_changes: StoredChanges,
    session: CaseSession,
    /// By sitting and subject.
    prepared: Arc<Mutex<Kept>>,
    scratch: Arc<Scratch>,
}

impl Verifier {
    /// Fails unless a sandbox really starts.
    pub fn start(blobs: Arc<dyn BlobStore>, cache_root: &Path, options: Options) -> Result<Self, VerifierError> {
        let scratch = Scratch::claim()?;
        let sandbox = Sandbox::find(options.backend, &scratch)?;
        let host_files = HostFiles::discover(options.working_tree.as_deref(), &options.lend)?;
        // What one repository's code has made is never run for another.
        let owner = digest([&*options.working_tree.clone().unwrap_or_default().to_string_lossy()]);
        let cache = cache_root.canonicalize()?.join(&owner[..16]);
        let cache = if sandbox.can_reach(&cache) { cache } else { scratch.path().join("cache") };
        fs::create_dir_all(&cache)?;
        let (sandbox, host_files, scratch) = (sandbox.into(), host_files.into(), scratch.into());
        let (stored_changes, toolchains, prepared) = (StoredChanges::new(blobs), Arc::default(), Arc::default());
        Ok(Self {
            options,
            sandbox,
            cache,
            pool: None,
            host_files,
            toolchains,
            stored_changes,
            session: None,
            prepared,
            scratch,
        })
    }

    /// The same verifier, with one case's blobs and its owner's cache.
    fn for_case(
        &self,
        (case, session): (&CaseId, u32),
        owner: &str,
        blobs: Arc<dyn BlobStore>,
        pool: Option<Pool>,
    ) -> io::Result<Self> {
        let cache = if owner.is_empty() { self.cache.clone() } else { self.cache.join(&digest([owner])[..16]) };
        fs::create_dir_all(&cache)?;
        Ok(Self {
            options: self.options.clone(),
            sandbox: self.sandbox.clone(),
            cache,
            pool,
            host_files: self.host_files.clone(),
            toolchains: self.toolchains.clone(),
            stored_changes: self.stored_changes.recent().of_case(case, blobs),
            session: Some((case.clone(), session)),
            prepared: self.prepared.clone(),
            scratch: self.scratch.clone(),
        })
    }

    /// Another pool's project may need a toolchain that this one lacks.
    fn runs(&self, project: &Project) -> bool {
        let named = || project.pool.as_ref().and_then(|pool| pool.parse().ok()).unwrap_or_default();
        self.pool.as_ref().is_none_or(|pool| *pool == named())
    }

    pub fn backend(&self) -> Backend {
        self.sandbox.backend()
    }

    /// Runs checks and drafters' scripts until the staff is stopped.
    pub async fn serve(self: Arc<Self>, consumer: JobConsumer, pool: Option<Pool>) {
        let (verifier, own) = (self.clone(), pool.clone());
        let check = move |assignment: Arc<Assignment<Check>>| {
            let (verifier, pool) = (verifier.clone(), own.clone());
            let checked = apart(move || {
                let (job, blobs) = (&assignment.job, assignment.blobs.clone());
                verifier
                    .for_case((&job.case, job.place.session), &job.owner, blobs, pool)?
                    .check(&job.stored_change, job.task.clone())
            });
            async { checked.await.into() }
        };
        let lane = pool.clone().unwrap_or_default();
        let run = move |order: RunOrder, blobs| {
            let (verifier, pool) = (self.clone(), pool.clone());
            let ran = apart(move || {
                verifier.for_case((&order.case, order.session), &order.owner, blobs, pool)?.run(&order.request)
            });
            async { ran.await.unwrap_or_else(RunReply::Failed) }
        };
        tokio::join!(consumer.serve_checks(lane.clone(), check), consumer.serve_runs(lane, run));
    }

    fn bench(&self, stored_change: &BlobId) -> Result<Bench<'_>, VerifierError> {
        let mut kept = self.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.session.clone(), stored_change.clone());
        let prepared = kept.iter().find(|(known, _)| *known == key).map(|(_, it)| it.clone()).unwrap_or_default();
        kept.retain(|(known, _)| *known != key);
        kept.truncate(PREPARED_KEPT_MAX - 1);
        kept.push_front((key, prepared.clone()));
        drop(kept);
        Ok(Bench { verifier: self, prepared, stored_change: self.stored_changes.load(stored_change)? })
    }

    fn check(&self, stored_change: &BlobId, check: Check) -> Result<Output, VerifierError> {
        let bench = self.bench(stored_change)?;
        Ok(match check {
            Check::Trial(brief) => Output::Trial(Box::new(trial::run(&bench, &brief)?)),
            Check::Compare { experiment, others, .. } => {
                Output::Compare(compare::find_twin(&bench, &experiment, others)?)
            }
            Check::Rails(suite) if bench.stored_change.stage() == Stage::Tests => {
                Output::Rails(Box::new(redness::confirm(&bench, &suite)?))
            }
            Check::Rails(suite) => Output::Rails(Box::new(suite::run(&bench, &suite)?)),
            Check::Plant(check) => Output::CalibrationJob(plants::check(&bench, &check)?),
            Check::Audit { suites, time_ms } => {
                Output::Audit(audit::audit(&bench, &suites, Duration::from_millis(time_ms))?)
            }
        })
    }

    /// Prepares head, and returns the version of the toolchain as a script sees it.
    pub fn examine(&self, stored_change: &BlobId, kind: Option<Kind>) -> Result<String, VerifierError> {
        let bench = self.bench(stored_change)?;
        bench.trust(Side::Head)?;
        let Some(kind) = kind else { return Ok("set up".to_owned()) };
        let tool = kind.program();
        let run = bench.run(&Variant::plain(Side::Head), &kind.version_command())?;
        if run.passed() { Ok(run.kept().output) } else { Err(diagnosis::lacking(&format!("`{tool}`")).into()) }
    }

    /// A suite's run on head.
    pub fn try_suite(&self, stored_change: &BlobId, suite: &Suite) -> Result<Run, VerifierError> {
        Ok(self.bench(stored_change)?.baseline(suite)?.run.clone())
    }

    pub fn run(&self, request: &RunRequest) -> Result<RunReply, VerifierError> {
        let bench = self.bench(&request.stored_change)?;
        if request.is_traced {
            return reach::reaches_change(&bench, &request.script).map(RunReply::Reached);
        }
        Ok(match Variant::edited(&bench.stored_change, request.side, &request.edits)? {
            Ok(variant) => RunReply::Ran(bench.run(&variant, &request.script)?.kept()),
            Err(problem) => RunReply::BadEdits(problem),
        })
    }

    /// Runs a stored reproduction again, on each side of its trial.
    pub fn replay(
        &self,
        stored_change: &BlobId,
        experiment: &Experiment,
    ) -> Result<(SideRuns, SideRuns), VerifierError> {
        trial::replay(&self.bench(stored_change)?, experiment)
    }

    /// Runs a stored script on the head of another subject.
    pub fn rerun(&self, stored_change: &BlobId, experiment: &Experiment) -> Result<SideRuns, VerifierError> {
        trial::run_on_head(&self.bench(stored_change)?, experiment)
    }

    /// Removes the trees that it wrote. Runs that are still going will fail.
    pub fn clean_up(&self) {
        self.scratch.remove();
    }
}

/// On a thread of its own, where a bug fails one job and does not hang the case.
async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, VerifierError> + Send + 'static,
) -> Result<T, Failure> {
    let broken = |_| Failure::new(FailureKind::Internal, "the verifier broke down; please report this as a bug");
    Ok(spawn_blocking(work).await.map_err(broken)??)
}
