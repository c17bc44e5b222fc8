//! Which change a job of GitHub Actions or GitLab CI is about, by its variables.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use prosecute_protocol::limits::MIB;
use serde_json::Value;

const SYSTEMS: [&str; 2] = ["GITHUB_ACTIONS", "GITLAB_CI"];
/// Most systems set the first. Jenkins, Azure Pipelines, TeamCity and CodeBuild may not.
const OTHER_SYSTEMS: [&str; 5] = ["CI", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID"];
/// The most that GitHub sends.
const EVENT_BYTES_MAX: u64 = 25 * MIB as u64;

#[derive(Debug, thiserror::Error)]
pub enum CiError {
    #[error("cannot read the event at GITHUB_EVENT_PATH: {0}; name the change with --base and --head")]
    Event(String),
    #[error("this job's variables do not name {0}; name the change with --base and --head")]
    Incomplete(&'static str),
}

#[derive(Debug, Clone, PartialEq)]
pub struct CiChange {
    /// The checkout that these variables speak of.
    pub workspace: PathBuf,
    pub base: String,
    /// Never the merge commit that was checked out, whose lines are not those that a forge shows.
    pub head: String,
    /// Such as `#12`, `!12` or a branch.
    pub name: String,
    /// A pull request's title and body.
    pub description: Option<String>,
    pub is_from_fork: bool,
    /// Whether other changes go by its name too, as in a merge queue or on the default branch.
    pub shares_name: bool,
    /// In a merge queue, the name of the pull request that is being merged.
    pub queued: Option<String>,
}

/// Whether this is a job of any CI at all. `variable` reads the environment.
pub fn is_job(variable: impl Fn(&str) -> Option<String>) -> bool {
    let is_set = |value: String| !["", "0", "false"].contains(&value.to_lowercase().as_str());
    SYSTEMS.iter().chain(&OTHER_SYSTEMS).any(|name| variable(name).is_some_and(is_set))
}

/// None outside CI, and in a job that no change has started. `variable` reads the environment.
pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Option<CiChange>, CiError> {
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    match SYSTEMS.map(|name| variable(name).is_some_and(|it| it == "true")) {
        [true, _] => github(&variable),
        [_, true] => gitlab(&variable),
        _ => Ok(None),
    }
}

/// A push that makes a branch has zeros for the commit before it.
fn commit(id: Option<String>) -> Option<String> {
    id.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()) && id.bytes().any(|byte| byte != b'0'))
}

fn description(title: Option<String>, body: Option<String>) -> Option<String> {
    Some(format!("{}\n\n{}", title?, body.unwrap_or_default()))
}

fn github(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<CiChange>, CiError> {
    let Some((path, workspace)) = variable("GITHUB_EVENT_PATH").zip(variable("GITHUB_WORKSPACE")) else {
        return Ok(None);
    };
    let file = File::open(path).map_err(|cause| CiError::Event(cause.to_string()))?;
    let event: Value = serde_json::from_reader(BufReader::new(file.take(EVENT_BYTES_MAX)))
        .map_err(|cause| CiError::Event(cause.to_string()))?;
    let text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
    let needed = |pointer, what| commit(text(pointer)).ok_or(CiError::Incomplete(what));
    let change = |base, head, name| CiChange {
        workspace: workspace.into(),
        base,
        head,
        name,
        description: None,
        is_from_fork: false,
        shares_name: false,
        queued: None,
    };
    Ok(Some(if event["pull_request"].is_object() {
        let (base, head) =
            (needed("/pull_request/base/sha", "the base")?, needed("/pull_request/head/sha", "the head")?);
        CiChange {
            description: description(text("/pull_request/title"), text("/pull_request/body")),
            is_from_fork: text("/pull_request/head/repo/full_name") != text("/pull_request/base/repo/full_name"),
            ..change(base, head, format!("#{}", event["pull_request"]["number"]))
        }
    } else if event["merge_group"].is_object() {
        let (base, head) = (needed("/merge_group/base_sha", "the base")?, needed("/merge_group/head_sha", "the head")?);
        let number = |branch: String| branch.rsplit_once("/pr-")?.1.split_once('-')?.0.parse::<u64>().ok();
        let queued = text("/merge_group/head_ref").and_then(number).map(|number| format!("#{number}"));
        CiChange { shares_name: true, queued, ..change(base, head, "merge queue".to_owned()) }
    } else if let Some(branch) =
        text("/ref").as_ref().and_then(|it| it.strip_prefix("refs/heads/")).filter(|_| event["after"].is_string())
    {
        let default = text("/repository/default_branch").ok_or(CiError::Incomplete("the default branch"))?;
        let base = if branch == default {
            needed("/before", "the commit before the push")?
        } else {
            format!("origin/{default}")
        };
        CiChange { shares_name: branch == default, ..change(base, needed("/after", "the head")?, branch.to_owned()) }
    } else {
        return Ok(None);
    }))
}

fn gitlab(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<CiChange>, CiError> {
    let Some(workspace) = variable("CI_PROJECT_DIR") else { return Ok(None) };
    let (request, needed) = (
        |name: &str| variable(&format!("CI_MERGE_REQUEST_{name}")),
        |id, what| commit(id).ok_or(CiError::Incomplete(what)),
    );
    let head = || needed(request("SOURCE_BRANCH_SHA").or(variable("CI_COMMIT_SHA")), "the head");
    let change = |base, name| {
        Ok(CiChange {
            workspace: workspace.into(),
            base,
            head: head()?,
            name,
            description: None,
            is_from_fork: false,
            shares_name: false,
            queued: None,
        })
    };
    Ok(Some(if let Some(number) = request("IID") {
        CiChange {
            description: description(request("TITLE"), request("DESCRIPTION")),
            is_from_fork: request("SOURCE_PROJECT_ID").is_some_and(|source| Some(source) != request("PROJECT_ID")),
            ..change(needed(request("DIFF_BASE_SHA"), "the base")?, format!("!{number}"))?
        }
    } else if let Some(branch) =
        variable("CI_COMMIT_BRANCH").filter(|_| variable("CI_PIPELINE_SOURCE").is_some_and(|it| it == "push"))
    {
        let default = variable("CI_DEFAULT_BRANCH").ok_or(CiError::Incomplete("the default branch"))?;
        let before = || needed(variable("CI_COMMIT_BEFORE_SHA"), "the commit before the push");
        let shares_name = branch == default;
        CiChange { shares_name, ..change(if shares_name { before()? } else { format!("origin/{default}") }, branch)? }
    } else {
        return Ok(None);
    }))
}
