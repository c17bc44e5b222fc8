//! Why a command could not do its job.

use std::io;
use std::path::PathBuf;

use prosecute_backend::BackendError;
use prosecute_calibration::CalibrationError;
use prosecute_client::ClientError;
use prosecute_coordinator::{CoordinatorError, ServiceError, TeamsError, WebhookError};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::{BadName, CaseId, FindingId};
use prosecute_repo::RepoError;
use prosecute_report::manifest::KeyError;
use prosecute_verifier::VerifierError;
use prosecute_worker::{ModelError, ModelName, PriceError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    #[error(
        "no model was named; pass --model PROVIDER/NAME, such as anthropic/claude-sonnet-5-6, or set PROSECUTE_MODEL. \
         `prosecute demo` needs none"
    )]
    NoModel,
    #[error(
        "a dollar cap was asked for, but {0} has no price; give --price IN,OUT (--cast-price, if it is cast), or cap it with --max-tokens instead"
    )]
    NoPrice(ModelName),
    #[error(
        "a command tells no cost, so it takes no dollar cap; leave out --max-usd and policy's `usd`, and use --max-time"
    )]
    CommandCapped,
    #[error("--cast names {part:?}, which is no part of this case; there are {known}")]
    NoSuchPart { part: String, known: String },
    #[error(
        "at most {} models may take turns in one part; give --cast fewer",
        prosecute_protocol::limits::CAST_MODELS_MAX
    )]
    CastTooLarge,
    #[error("{0} has no part of its own; name it with --cast, or leave out its --cast-base-url and --cast-price")]
    NotCast(ModelName),
    #[error("policy refuses a weaker reviewer, and {0}")]
    WeakReviewer(String),
    #[error("{0} is for a change with its code; leave out --stage")]
    OnlyForChange(&'static str),
    #[error("only `run` takes --fix-with")]
    OnlyForRun,
    #[error("{0} must run the code; use it in a repository, and leave out --sandbox none")]
    MustRun(&'static str),
    #[error(transparent)]
    Builder(#[from] crate::builder::BuilderError),
    #[error("the fallback {0} has no price, so its calls could pass a dollar cap; give --fallback-price IN,OUT")]
    UnpricedFallback(ModelName),
    #[error("give --fallback-base-url and --fallback-price each once for every --fallback, in order, or not at all")]
    UnpairedFallback,
    #[error("only `spend` prints CSV, and only a case's report has the formats for CI; use --format text or json")]
    NoSuchFormat,
    #[error("there is no proven fix to print; `prosecute show` prints the findings")]
    NoFixes,
    #[error("the service did not answer in time, so the case was not cancelled; `prosecute cancel` tries again")]
    NotCancelled,
    #[error("there is no home directory to keep cases in; pass --state-dir")]
    NoStateDir,
    #[error("{} holds no case of this repository; start one with `prosecute run`, or give a case id", .0.display())]
    NoCases(PathBuf),
    #[error("no {kind} in {} has an id that starts with {id:?}; `prosecute show` prints the last ids", state.display())]
    UnknownId { kind: &'static str, id: String, state: PathBuf },
    #[error("case {0} cannot be read, for the reason above; `prosecute run` reviews the change anew")]
    Unreadable(CaseId),
    #[error("several ids start with {0:?}; give more of it")]
    AmbiguousId(String),
    #[error("finding {0} has no script to run; `prosecute show {0}` prints what there is")]
    NoScript(FindingId),
    #[error("finding {0} is about tests, and its script runs only with its mutant; leave out --working-tree")]
    MutantOnWorkingTree(FindingId),
    #[error("finding {0} is {1}; only a verified one, or an undecided one with a draft, can be dismissed")]
    NothingToDismiss(FindingId, Status),
    #[error("case {0} has passed or was overridden, so there is nothing to let through")]
    NothingToOverride(CaseId),
    #[error("the branch that is checked out has no case here; name one, as `prosecute decisions` or its report does")]
    NoCaseOfBranch,
    #[error(
        "case {0} has no finding whose id starts with {1:?}; `prosecute show {0}` prints them, and --case names another"
    )]
    NotInCase(CaseId, String),
    #[error("git tracks cases in {}, so a change could bring its own verdict; remove them from git, or pass another --state-dir", .0.display())]
    TrackedState(PathBuf),
    #[error("cannot make the demo in {}: {cause}", directory.display())]
    Demo { directory: PathBuf, cause: String },
    #[error("this needs a sandbox, since it runs code; leave out --sandbox none")]
    NeedsSandbox,
    #[error("git knows no user here; say who decides with --by")]
    NoWaiverName,
    #[error("cannot write {}: {cause}; if it exists, edit it or remove it", path.display())]
    Init { path: PathBuf, cause: io::Error },
    #[error(
        "a calibration is many cases, so it takes no --record, --manifest, --post, --report or --report-only; leave that out"
    )]
    NotOneCase,
    #[error(
        "{0:?} is no file, and no model or fingerprint that was calibrated here; give --against the JSON of a calibration"
    )]
    NoMeasurement(String),
    #[error("the calibration was interrupted, and has no score; the same --seed plants the same again")]
    Interrupted,
    #[error(
        "--signing-key (PROSECUTE_SIGNING_KEY) is neither a key in PEM nor a file that can be read; correct it, or unset it"
    )]
    NoSigningKey,
    #[error("anyone can write a manifest, so give the signer's public key with --key, or pass --allow-unsigned")]
    NoPublicKey,
    #[error(
        "case {0} has no manifest, since it has no verdict yet or serves a calibration; `prosecute resume` gives it one"
    )]
    NoManifest(CaseId),
    #[error("{0}; run again with --fresh for a new manifest")]
    DamagedManifest(prosecute_backend::BackendError),
    #[error("cannot write {}: {cause}; check its directory", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "this job's checkout lacks {0:?}; check out with `fetch-depth: 0` (in GitLab, `GIT_DEPTH: 0`), and if it is \
         still missing, run `git fetch origin` with that name first"
    )]
    NotFetched(String),
    #[error(
        "this job's event names no change, and its checkout holds no commit beyond a base; run on a pull request or a \
         push, or fetch the base branch and name it with --base (--base HEAD reviews uncommitted work)"
    )]
    NoChangeInJob,
    #[error(
        "case {case} may hold open findings of this change, and cannot be read ({cause}); run again if it was only \
         busy, or pass --fresh to review without them"
    )]
    LastCaseUnreadable { case: CaseId, cause: String },
    #[error("the findings of earlier pushes may be only in the pull request's comments, and we {0}")]
    Unheard(String),
    #[error(transparent)]
    Ci(#[from] prosecute_client::ci::CiError),
    #[error("--post is for `run` and `submit` on the job's own change; leave out --base, --head, --diff and --stage")]
    NotTheJobs,
    #[error(transparent)]
    Forge(#[from] prosecute_client::github::ForgeError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Calibration(#[from] CalibrationError),
    #[error("{0}")]
    Trial(String),
    #[error("cannot write the result: {0}; `prosecute show` prints it again")]
    Output(io::Error),
    #[error("cannot listen on {address}: {cause}; choose another --metrics-listen")]
    Listen { address: std::net::SocketAddr, cause: io::Error },
    #[error("cannot start: {0}")]
    Runtime(io::Error),
    #[error(transparent)]
    Repo(#[from] RepoError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Price(#[from] PriceError),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    #[error(transparent)]
    Verifier(#[from] VerifierError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error(transparent)]
    Teams(#[from] TeamsError),
    #[error(transparent)]
    Webhook(#[from] WebhookError),
    #[error(transparent)]
    Name(#[from] BadName),
}
