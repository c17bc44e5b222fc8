//! The cases of this machine: how each was started, and how a person names one.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prosecute_backend::BackendError;
use prosecute_backend::embedded::StateDir;
use prosecute_protocol::case::{AskedCaps, Caps, Cast, Opening, Origin, ReviewRequest, Stage};
use prosecute_protocol::ids::{BlobId, CaseId, Team};
use prosecute_protocol::limits::NAME_BYTES_MAX;
use prosecute_protocol::money::Dollars;
use prosecute_protocol::report::{FindingReport, Report, Spend};
use prosecute_protocol::text::{clip, fold};
use prosecute_repo::{Change, branch_name, file_name, repository_name, work_tree_root};
use prosecute_worker::ModelSettings;
use serde::{Deserialize, Serialize};

use crate::args::{InputArgs, PaceArgs, RunningArgs};
use crate::builder::Frozen;
use crate::error::CliError;
use crate::output;

const LAUNCH: &str = "launch.json";
const NO_REPOSITORY: &str = "(none)";

/// What `resume` needs besides the journal. It holds no key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) started: SystemTime,
    /// The working tree. None for a bare diff.
    pub(crate) root: Option<String>,
    #[serde(rename = "subject")]
    pub(crate) stored_change: BlobId,
    /// None for a case of the rails alone.
    pub(crate) model: Option<ModelSettings>,
    #[serde(default)]
    pub(crate) fallbacks: Vec<ModelSettings>,
    #[serde(default)]
    pub(crate) cast: Cast,
    /// The models of the cast, but for the case's own.
    #[serde(default)]
    pub(crate) supporting: Vec<ModelSettings>,
    pub(crate) record: Option<String>,
    pub(crate) pace: PaceArgs,
    pub(crate) running: RunningArgs,
    #[serde(default)]
    pub(crate) names: Option<Names>,
    /// The service that has the case. None for one that runs here.
    #[serde(default)]
    pub(crate) server: Option<String>,
    /// Such a case is never taken for the last one.
    #[serde(default)]
    pub(crate) is_calibration: bool,
    /// The hash of all that its verdict depends on. None where that cannot be told.
    #[serde(default)]
    pub(crate) inputs: Option<String>,
    #[serde(default)]
    pub(crate) frozen: Option<Frozen>,
    /// By the earlier rounds of its builder, which share its caps.
    #[serde(default)]
    pub(crate) spent_before: Spend,
}

/// What a case is billed under.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Names {
    pub(crate) repository: String,
    pub(crate) change: String,
}

impl Names {
    pub(crate) fn of(input: &InputArgs, change: &Change) -> Self {
        let branch = || branch_name(&input.repo).filter(|_| input.diff.is_none());
        let head = input
            .ci
            .as_ref()
            .map(|job| job.name.clone())
            .or(input.head.clone())
            .filter(|head| head != "HEAD")
            .or_else(branch);
        let name = |text: &str| clip(&fold(&text.replace(char::is_control, " ")), NAME_BYTES_MAX);
        Self {
            repository: name(&repository_name(&input.repo).unwrap_or(NO_REPOSITORY.to_owned())),
            change: name(&at_stage(head.as_ref().unwrap_or(&change.compared().head), change.stage())),
        }
    }
}

/// Each stage of a change has a line of cases of its own.
pub(crate) fn at_stage(change: &str, stage: Stage) -> String {
    if stage == Stage::Change { change.to_owned() } else { format!("{change} ({stage})") }
}

impl Launch {
    pub(crate) fn new(root: Option<String>, stored_change: BlobId) -> Self {
        Self {
            started: SystemTime::now(),
            root,
            stored_change,
            model: None,
            fallbacks: Vec::new(),
            cast: Cast::default(),
            supporting: Vec::new(),
            record: None,
            pace: PaceArgs::default(),
            running: RunningArgs::default(),
            names: None,
            server: None,
            is_calibration: false,
            inputs: None,
            frozen: None,
            spent_before: Spend::default(),
        }
    }

    pub(crate) fn is_review(&self) -> bool {
        (self.model.is_some() || self.server.is_some()) && !self.is_calibration
    }

    pub(crate) fn left_of(&self, caps: AskedCaps) -> AskedCaps {
        let Spend { usd, input_tokens, output_tokens, .. } = self.spent_before;
        AskedCaps {
            usd: caps.usd.map(|cap| Dollars(cap.0.saturating_sub(usd))),
            tokens: caps.tokens.map(|cap| cap.saturating_sub(input_tokens.saturating_add(output_tokens))),
            ..caps
        }
    }

    /// Of a new case on this machine.
    pub(crate) fn opening(&self, caps: Caps, executable: bool, request: ReviewRequest) -> Opening {
        Opening {
            case: CaseId::from_random(fastrand::u64(..)),
            model: self.model.as_ref().map(|it| it.name.to_string()),
            priced: self.model.as_ref().is_none_or(|it| it.price.is_some()),
            cast: self.cast.clone(),
            caps,
            executable,
            request,
            origin: None,
            scores: Vec::new(),
            rules: prosecute_protocol::case::RULES,
        }
    }

    pub(crate) fn origin(&self, report: &Report) -> Origin {
        let Names { repository, change } = self.names.clone().unwrap_or_else(|| Names {
            repository: self.root.as_deref().map_or(NO_REPOSITORY, file_name).to_owned(),
            change: report.compared.as_ref().map(|compared| compared.head.clone()).unwrap_or_default(),
        });
        Origin { team: Team::default(), repository, change }
    }

    pub(crate) fn save(&self, state: &StateDir, case: &CaseId) -> Result<(), CliError> {
        Ok(state.write_record(case, LAUNCH, self)?)
    }
}

pub(crate) fn state_dir(chosen: Option<PathBuf>) -> Result<StateDir, CliError> {
    let by_convention = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let usual =
        by_convention.or_else(|| Some(env::home_dir()?.join(".local/state"))).map(|path| path.join("prosecute"));
    Ok(StateDir::at(chosen.or(usual).ok_or(CliError::NoStateDir)?))
}

/// Newest first. One that cannot be read is named, and does not hide the others.
pub(crate) fn all(state: &StateDir) -> Result<Vec<(CaseId, Launch)>, CliError> {
    let read = |case: CaseId| match state.read_record(&case, LAUNCH) {
        // One that is just being opened has neither.
        Ok(None) if !matches!(state.report(&case), Ok(None)) => {
            output::tell(format_args!("warning: case {case} is lost: its {LAUNCH} is gone"));
            None
        }
        Ok(launch) => Some((case, launch?)),
        Err(error) => {
            let fate = if error.is_newer() { "left out" } else { "lost" };
            output::tell(format_args!("warning: case {case} is {fate}: {error}"));
            None
        }
    };
    let mut cases: Vec<(CaseId, Launch)> = state.cases()?.into_iter().filter_map(read).collect();
    cases.sort_by_key(|(_, launch)| Reverse(launch.started));
    Ok(cases)
}

/// A case that may be newer than `newest`, may have open findings, and no longer says which change it was for.
pub(crate) fn lost_since(state: &StateDir, newest: Option<&Launch>) -> Result<Option<CaseId>, CliError> {
    let since = newest.map_or(SystemTime::UNIX_EPOCH, |launch| launch.started);
    let is_lost = |case: &CaseId| match (state.read_record::<Launch>(case, LAUNCH), state.report(case)) {
        // The second is just being opened.
        (Ok(Some(_)), _) | (Ok(None), Ok(None)) => false,
        (_, Ok(Some(report))) => report.findings.iter().any(|finding| finding.gates),
        _ => true,
    };
    Ok(state.cases()?.into_iter().filter(|case| state.changed_at(case) > Some(since)).find(is_lost))
}

/// The case whose id starts with `id`. Without one, the repository's last; outside any, the last of all.
pub(crate) fn find(state: &StateDir, id: Option<&str>, directory: &Path) -> Result<(CaseId, Launch), CliError> {
    let mut cases = all(state)?.into_iter();
    let Some(id) = id else {
        let root = work_tree_root(directory).map(|root| root.display().to_string());
        return cases
            .find(|(_, launch)| !launch.is_calibration && (root.is_none() || launch.root == root))
            .ok_or(CliError::NoCases(state.path().into()));
    };
    if let Some(found) = at_most_one(cases.filter(|(case, _)| case.as_str().starts_with(id)), id)? {
        return Ok(found);
    }
    let is_unreadable =
        |case: &CaseId| case.as_str().starts_with(id) && state.read_record::<Launch>(case, LAUNCH).is_err();
    Err(match state.cases()?.into_iter().find(is_unreadable) {
        Some(case) => CliError::Unreadable(case),
        None => CliError::UnknownId { kind: "case", id: id.to_owned(), state: state.path().into() },
    })
}

/// One that is damaged is as good as none, since the journal has it all.
pub(crate) fn filed_report(state: &StateDir, case: &CaseId) -> Result<Option<Report>, CliError> {
    match state.report(case) {
        Err(error @ BackendError::Format { .. }) if !error.is_newer() => {
            output::tell(format_args!("warning: {error}; the report is made again from the case's journal"));
            Ok(None)
        }
        report => Ok(report?),
    }
}

pub(crate) fn finding_in<'a>(report: &'a Report, id: &str) -> Result<Option<&'a FindingReport>, CliError> {
    at_most_one(report.findings.iter().filter(|finding| finding.id.as_str().starts_with(id)), id)
}

fn at_most_one<T>(mut matching: impl Iterator<Item = T>, id: &str) -> Result<Option<T>, CliError> {
    match (matching.next(), matching.next()) {
        (first, None) => Ok(first),
        _ => Err(CliError::AmbiguousId(id.to_owned())),
    }
}
