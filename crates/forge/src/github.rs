//! One pull request, through GitHub's REST API.
//!
//! Invariant: a request is repeated only after an answer which says that the request had no effect.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use prosecute_protocol::limits::MIB;
use prosecute_protocol::text::clip;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Anchor, Author, Comment, Comments, Forge, ForgeError, Placement, Thread, Variables};

const NAME: &str = "GitHub";
const API_VERSION: &str = "2026-03-10";
const UNSET_REMEDY: &str = "as GitHub Actions sets it; for the token, add `GITHUB_TOKEN: ${{ github.token }}`";
const REFUSAL_REMEDY: &str = "the job needs `pull-requests: write`, which a fork's never gets";
const SILENCE_MAX: Duration = Duration::from_secs(60);
const TRIES_MAX: usize = 3;
const WAIT_DEFAULT: Duration = Duration::from_secs(60);
const WAIT_MAX: Duration = Duration::from_secs(120);
const PAGE_LENGTH: usize = 100;
const PAGES_MAX: usize = 50;
const ANSWER_BYTES_MAX: usize = 32 * MIB;
const MESSAGE_BYTES_MAX: usize = 200;
/// GitHub lets 80 comments be made in a minute.
const NEW_COMMENTS_MAX: usize = 50;

struct GitHub {
    client: Client,
    api: String,
    /// The start of every route of the repository: `repos/OWNER/NAME`.
    repository: String,
    number: String,
    token: SecretString,
}

#[derive(Deserialize)]
struct ApiComment {
    id: u64,
    body: String,
    user: Option<ApiUser>,
    created_at: String,
    updated_at: String,
}

#[derive(Deserialize)]
struct ApiUser {
    login: String,
    /// `User` or `Bot`.
    #[serde(rename = "type")]
    kind: String,
}

/// Connects to a pull request on GitHub. Returns None unless `name` has GitHub's form, such as `#12`.
pub(crate) fn connect(name: &str, variables: Variables) -> Result<Option<Box<dyn Forge>>, ForgeError> {
    let Some(number) = name.strip_prefix('#').filter(|number| number.parse::<u64>().is_ok()) else {
        return Ok(None);
    };
    let unset = |variable| ForgeError::Unset {
        variable,
        remedy: UNSET_REMEDY,
    };
    let required = |variable| {
        let value = variables(variable).unwrap_or_default().trim().to_owned();
        if value.is_empty() {
            Err(unset(variable))
        } else {
            Ok(value)
        }
    };
    let api = required("GITHUB_API_URL")?.trim_end_matches('/').to_owned();
    let address = prosecute_http::address(&api).ok_or(unset("GITHUB_API_URL"))?;
    Ok(Some(Box::new(GitHub {
        client: prosecute_http::client(&address, SILENCE_MAX).map_err(unreachable)?,
        repository: format!("repos/{}", required("GITHUB_REPOSITORY")?),
        token: required("GITHUB_TOKEN")?.into(),
        number: number.to_owned(),
        api,
    })))
}

#[async_trait]
impl Forge for GitHub {
    fn new_comments_max(&self) -> usize {
        NEW_COMMENTS_MAX
    }

    async fn head(&self) -> Result<String, ForgeError> {
        let pull: Value = self.get(&format!("{}/pulls/{}", self.repository, self.number)).await?;
        Ok(pull["head"]["sha"].as_str().unwrap_or_default().to_owned())
    }

    async fn comments(&self) -> Result<Comments, ForgeError> {
        let own_login = self.own_login().await?;
        let author = |user: ApiUser| Author {
            is_person: user.kind == "User",
            is_own_account: own_login
                .as_ref()
                .map_or(user.kind == "Bot", |login| *login == user.login),
            name: user.login,
        };
        let mut comments = Vec::new();
        for thread in [Thread::Conversation, Thread::Inline] {
            for ApiComment {
                id,
                body,
                user,
                created_at,
                updated_at,
            } in self.comments_in(thread).await?
            {
                let author = user.map(author);
                comments.push(Comment {
                    id: id.to_string(),
                    thread,
                    body,
                    author,
                    created_at,
                    updated_at,
                });
            }
        }
        Ok(Comments(comments))
    }

    async fn may_write(&self, name: &str) -> Result<bool, ForgeError> {
        match self
            .get::<Value>(&format!("{}/collaborators/{name}/permission", self.repository))
            .await
        {
            Err(ForgeError::Refused {
                status: StatusCode::NOT_FOUND,
                ..
            }) => Ok(false),
            answer => Ok(matches!(answer?["permission"].as_str(), Some("write" | "admin"))),
        }
    }

    async fn add_summary(&self, body: &str) -> Result<(), ForgeError> {
        self.add(Thread::Conversation, &json!({"body": body})).await
    }

    /// Each comment is posted by itself, since GitHub refuses a whole batch if one comment is at a line it cannot take.
    async fn add_inline(&self, head: &str, path: &str, anchor: Anchor, body: &str) -> Result<Placement, ForgeError> {
        let mut comment = match anchor {
            Anchor::Added { first, last } if first < last => {
                json!({"start_line": first, "start_side": "RIGHT", "line": last, "side": "RIGHT"})
            }
            Anchor::Added { last, .. } => json!({"line": last, "side": "RIGHT"}),
            Anchor::Removed(line) => json!({"line": line, "side": "LEFT"}),
            Anchor::File => json!({"subject_type": "file"}),
        };
        comment["commit_id"] = head.into();
        comment["path"] = path.into();
        comment["body"] = body.into();
        match self.add(Thread::Inline, &comment).await {
            Ok(()) => Ok(Placement::Posted),
            Err(ForgeError::Refused {
                status: StatusCode::UNPROCESSABLE_ENTITY,
                ..
            }) => Ok(Placement::BadPlace),
            Err(error) => Err(error),
        }
    }

    async fn edit(&self, comment: &Comment, body: &str) -> Result<(), ForgeError> {
        let path = format!("{}/comments/{}", self.route(comment.thread), comment.id);
        self.call::<Value>(Method::PATCH, &path, Some(&json!({"body": body})))
            .await?;
        Ok(())
    }
}

impl GitHub {
    fn route(&self, thread: Thread) -> String {
        match thread {
            Thread::Conversation => format!("{}/issues", self.repository),
            Thread::Inline => format!("{}/pulls", self.repository),
        }
    }

    /// Returns the login of the token's account. Returns None for the token of a job or an app, which writes as a bot
    /// and is not allowed to look up its own login.
    async fn own_login(&self) -> Result<Option<String>, ForgeError> {
        match self.get::<ApiUser>("user").await {
            Err(ForgeError::Refused {
                status: StatusCode::FORBIDDEN,
                ..
            }) => Ok(None),
            user => Ok(Some(user?.login)),
        }
    }

    /// Returns the comments oldest first. Pages are asked for by number, so that the token is never sent to an address
    /// from a `Link` header.
    async fn comments_in(&self, thread: Thread) -> Result<Vec<ApiComment>, ForgeError> {
        let mut comments = Vec::new();
        for page in 1..=PAGES_MAX {
            let path = format!(
                "{}/{}/comments?per_page={PAGE_LENGTH}&page={page}",
                self.route(thread),
                self.number
            );
            comments.extend(self.get::<Vec<ApiComment>>(&path).await?);
            if comments.len() < page * PAGE_LENGTH {
                return Ok(comments);
            }
        }
        Err(ForgeError::TooManyComments(PAGE_LENGTH * PAGES_MAX))
    }

    async fn add(&self, thread: Thread, comment: &Value) -> Result<(), ForgeError> {
        let path = format!("{}/{}/comments", self.route(thread), self.number);
        self.call::<Value>(Method::POST, &path, Some(comment)).await?;
        Ok(())
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ForgeError> {
        self.call(Method::GET, path, None).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ForgeError> {
        let mut response = self.send(method, path, body).await?;
        let status = response.status();
        let mut bytes = Vec::new();
        while bytes.len() < ANSWER_BYTES_MAX
            && let Some(chunk) = response.chunk().await.map_err(connection_failed)?
        {
            bytes.extend_from_slice(&chunk);
        }
        if status.is_server_error() {
            return Err(unreachable(format!("it answered {status}")));
        }
        if !status.is_success() {
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let message = clip(answer["message"].as_str().unwrap_or_default(), MESSAGE_BYTES_MAX);
            return Err(ForgeError::Refused {
                forge: NAME,
                status,
                message,
                remedy: REFUSAL_REMEDY,
            });
        }
        serde_json::from_slice(&bytes).map_err(|cause| unreachable(cause.to_string()))
    }

    /// Sends the request, and sends it again after the wait that a rate limit asks for.
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Response, ForgeError> {
        let mut tries = 0;
        loop {
            let mut request = self
                .client
                .request(method.clone(), format!("{}/{path}", self.api))
                .bearer_auth(self.token.expose_secret())
                .header(ACCEPT, "application/vnd.github+json")
                .header("x-github-api-version", API_VERSION);
            if let Some(body) = body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
            }
            let response = request.send().await.map_err(connection_failed)?;
            tries += 1;
            match wait_for_rate_limit(response.status(), response.headers()) {
                Some(wait) if tries < TRIES_MAX && wait <= WAIT_MAX => tokio::time::sleep(wait).await,
                _ => return Ok(response),
            }
        }
    }
}

/// Returns None unless the answer is that of a rate limit.
fn wait_for_rate_limit(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let wait = prosecute_http::retry_after(headers).or_else(|| time_until_reset(headers));
    match status {
        StatusCode::TOO_MANY_REQUESTS => wait.or(Some(WAIT_DEFAULT)),
        StatusCode::FORBIDDEN => wait,
        _ => None,
    }
}

/// Returns None unless the headers say that no request is left.
fn time_until_reset(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    if header("x-ratelimit-remaining")? != "0" {
        return None;
    }
    let reset = prosecute_http::seconds(header("x-ratelimit-reset")?)?;
    Some(reset.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}

fn unreachable(cause: String) -> ForgeError {
    ForgeError::Unreachable { forge: NAME, cause }
}

fn connection_failed(error: reqwest::Error) -> ForgeError {
    unreachable(prosecute_http::causes(&error.without_url()))
}
