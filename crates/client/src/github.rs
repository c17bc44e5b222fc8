//! One pull request, through GitHub's REST API.
//!
//! Invariant: a request is repeated only after an answer which says that it had no effect.

use std::time::{Duration, SystemTime};

use prosecute_protocol::limits::MIB;
use prosecute_protocol::text::clip;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const SILENCE_MAX: Duration = Duration::from_secs(60);
const TRIES_MAX: usize = 3;
const WAIT_USUAL: Duration = Duration::from_secs(60);
const WAIT_MAX: Duration = Duration::from_secs(120);
const PAGE_LENGTH: usize = 100;
const PAGES_MAX: usize = 50;
const ANSWER_BYTES_MAX: usize = 32 * MIB;

#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    #[error("--post needs {0}, as GitHub Actions sets it; for the token, add `GITHUB_TOKEN: ${{{{ github.token }}}}`")]
    Unset(&'static str),
    #[error("cannot talk to GitHub: {0}; run the job again")]
    Unreachable(String),
    #[error("GitHub answered {status}: {message}; the job needs `pull-requests: write`, which a fork's never gets")]
    Refused { status: StatusCode, message: String },
    #[error("the pull request has over {} comments of one kind; open a new one", PAGE_LENGTH * PAGES_MAX)]
    TooManyComments,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Thread {
    Conversation,
    Inline,
}

#[derive(Debug, Deserialize)]
pub struct Comment {
    pub id: u64,
    pub body: String,
    /// None for an account that was deleted.
    pub user: Option<User>,
    /// By GitHub's clock, in a form that sorts.
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Deserialize)]
pub struct User {
    pub login: String,
    #[serde(rename = "type")]
    pub kind: String,
}

/// Where an inline comment stands.
#[derive(Debug, Clone, Copy)]
pub enum Anchor {
    Added { first: u32, last: u32 },
    Removed(u32),
    File,
}

pub struct PullRequest {
    client: Client,
    api: String,
    repository: String,
    number: String,
    token: SecretString,
}

/// None unless the answer is that of a rate limit.
fn wait_asked(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let until_reset = || {
        let reset = header("x-ratelimit-reset").filter(|_| header("x-ratelimit-remaining") == Some("0"))?;
        Some(prosecute_http::seconds(reset)?.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
    };
    let asked = prosecute_http::retry_after(headers).or_else(until_reset);
    match status {
        StatusCode::TOO_MANY_REQUESTS => asked.or(Some(WAIT_USUAL)),
        StatusCode::FORBIDDEN => asked,
        _ => None,
    }
}

fn unreachable(error: reqwest::Error) -> ForgeError {
    ForgeError::Unreachable(prosecute_http::causes(&error.without_url()))
}

impl ForgeError {
    fn is(&self, wanted: &[u16]) -> bool {
        matches!(self, Self::Refused { status, .. } if wanted.contains(&status.as_u16()))
    }
}

impl PullRequest {
    /// `variable` reads the environment.
    pub fn new(number: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, ForgeError> {
        let needed = |name| {
            variable(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).ok_or(ForgeError::Unset(name))
        };
        let api = needed("GITHUB_API_URL")?.trim_end_matches('/').to_owned();
        let address = prosecute_http::address(&api).ok_or(ForgeError::Unset("GITHUB_API_URL"))?;
        Ok(Self {
            client: prosecute_http::client(&address, SILENCE_MAX).map_err(ForgeError::Unreachable)?,
            repository: format!("repos/{}", needed("GITHUB_REPOSITORY")?),
            token: needed("GITHUB_TOKEN")?.into(),
            number: number.to_owned(),
            api,
        })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ForgeError> {
        let mut tries = 0;
        let mut response = loop {
            let mut request = self.client.request(method.clone(), format!("{}/{path}", self.api));
            request = request.bearer_auth(self.token.expose_secret()).header(ACCEPT, "application/vnd.github+json");
            if let Some(body) = body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
            }
            let response = request.header("x-github-api-version", "2026-03-10").send().await.map_err(unreachable)?;
            tries += 1;
            match wait_asked(response.status(), response.headers()) {
                Some(wait) if tries < TRIES_MAX && wait <= WAIT_MAX => tokio::time::sleep(wait).await,
                _ => break response,
            }
        };
        let (status, mut bytes) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)?.filter(|_| bytes.len() < ANSWER_BYTES_MAX)
        {
            bytes.extend_from_slice(&chunk);
        }
        if status.is_server_error() {
            return Err(ForgeError::Unreachable(format!("it answered {status}")));
        }
        if !status.is_success() {
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            return Err(ForgeError::Refused {
                status,
                message: clip(answer["message"].as_str().unwrap_or_default(), 200),
            });
        }
        serde_json::from_slice(&bytes).map_err(|cause| ForgeError::Unreachable(cause.to_string()))
    }

    fn route(&self, thread: Thread) -> String {
        format!("{}/{}", self.repository, if thread == Thread::Inline { "pulls" } else { "issues" })
    }

    pub async fn head(&self) -> Result<String, ForgeError> {
        let pull: Value = self.call(Method::GET, &format!("{}/pulls/{}", self.repository, self.number), None).await?;
        Ok(pull["head"]["sha"].as_str().unwrap_or_default().to_owned())
    }

    /// None for the token of a job or an app, which writes as a bot and may not ask.
    pub async fn own_login(&self) -> Result<Option<String>, ForgeError> {
        match self.call::<User>(Method::GET, "user", None).await {
            Err(error) if error.is(&[403]) => Ok(None),
            user => Ok(Some(user?.login)),
        }
    }

    pub async fn may_write(&self, user: &User) -> Result<bool, ForgeError> {
        let path = format!("{}/collaborators/{}/permission", self.repository, user.login);
        match self.call::<Value>(Method::GET, &path, None).await {
            Err(error) if error.is(&[404]) => Ok(false),
            answer => Ok(matches!(answer?["permission"].as_str(), Some("write" | "admin"))),
        }
    }

    /// Oldest first. Pages are asked for by number, so that the token follows no link.
    pub async fn comments(&self, thread: Thread) -> Result<Vec<Comment>, ForgeError> {
        let mut all = Vec::new();
        for page in 1..=PAGES_MAX {
            let path = format!("{}/{}/comments?per_page={PAGE_LENGTH}&page={page}", self.route(thread), self.number);
            all.extend(self.call::<Vec<Comment>>(Method::GET, &path, None).await?);
            if all.len() < page * PAGE_LENGTH {
                return Ok(all);
            }
        }
        Err(ForgeError::TooManyComments)
    }

    pub async fn edit(&self, thread: Thread, comment: &Comment, body: &str) -> Result<(), ForgeError> {
        if comment.body == body {
            return Ok(());
        }
        let path = format!("{}/comments/{}", self.route(thread), comment.id);
        self.call::<Value>(Method::PATCH, &path, Some(&json!({"body": body}))).await.map(drop)
    }

    async fn create(&self, thread: Thread, comment: Value) -> Result<(), ForgeError> {
        let path = format!("{}/{}/comments", self.route(thread), self.number);
        self.call::<Value>(Method::POST, &path, Some(&comment)).await.map(drop)
    }

    pub async fn say(&self, body: &str) -> Result<(), ForgeError> {
        self.create(Thread::Conversation, json!({"body": body})).await
    }

    /// False if GitHub takes no comment there. Each goes alone, since one bad place would spoil a whole review.
    pub async fn say_at(&self, head: &str, path: &str, anchor: Anchor, body: &str) -> Result<bool, ForgeError> {
        let mut comment = match anchor {
            Anchor::Added { first, last } if first < last => {
                json!({"start_line": first, "start_side": "RIGHT", "line": last, "side": "RIGHT"})
            }
            Anchor::Added { last, .. } => json!({"line": last, "side": "RIGHT"}),
            Anchor::Removed(line) => json!({"line": line, "side": "LEFT"}),
            Anchor::File => json!({"subject_type": "file"}),
        };
        (comment["commit_id"], comment["path"], comment["body"]) = (head.into(), path.into(), body.into());
        match self.create(Thread::Inline, comment).await {
            Err(error) if error.is(&[422]) => Ok(false),
            posted => posted.map(|()| true),
        }
    }
}
