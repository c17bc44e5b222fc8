//! A fake of GitHub's REST API for one pull request, with its documented rules and paging.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::server::listen;

pub const FORGE_TOKEN: &str = "token-of-the-fake-forge";
const BOT: &str = "github-actions[bot]";
const BODY_LENGTH_MAX: usize = 65_536;

/// Pull request 12 of `acme/shop`, where only `maintainer` may write.
#[derive(Default)]
pub struct Pull {
    pub head: String,
    /// As `git diff` prints it.
    pub diff: String,
    /// An inline one has a `path`.
    pub comments: Vec<Value>,
    /// The next inline comment is stored, and answered with 502.
    pub loses_an_answer: bool,
    /// The next request that writes meets the secondary rate limit.
    pub is_limited: bool,
    pub is_down: bool,
    /// The workflow runs that were started again.
    pub reruns: Vec<String>,
    seconds: u64,
}

pub struct FakeForge {
    port: u16,
    pull: Arc<Mutex<Pull>>,
    _runtime: Runtime,
}

impl FakeForge {
    pub fn start() -> Self {
        let pull = Arc::<Mutex<Pull>>::default();
        let (port, runtime) = listen(Router::new().fallback(handle).with_state(pull.clone()));
        Self { port, pull, _runtime: runtime }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn pull(&self) -> MutexGuard<'_, Pull> {
        self.pull.lock().expect("a test has failed already")
    }
}

impl Pull {
    fn tick(&mut self) -> Value {
        self.seconds += 1;
        humantime::format_rfc3339(SystemTime::UNIX_EPOCH + Duration::from_secs(self.seconds)).to_string().into()
    }

    pub fn add(&mut self, login: &str, mut comment: Value) -> Value {
        comment["user"] = json!({"login": login, "type": if login.ends_with("[bot]") { "Bot" } else { "User" }});
        (comment["id"], comment["created_at"]) = (self.comments.len().into(), self.tick());
        comment["updated_at"] = comment["created_at"].clone();
        self.comments.push_mut(comment).clone()
    }

    fn takes_inline(&self, comment: &Value) -> bool {
        let heading = format!(" b/{}", comment["path"].as_str().unwrap_or_default());
        let mut files = self.diff.split("diff --git ");
        let Some(file) = files.find(|file| file.lines().next().is_some_and(|it| it.ends_with(&heading))) else {
            return false;
        };
        let (first, last) = (comment["start_line"].as_u64(), comment["line"].as_u64().unwrap_or(0));
        let holds = |hunk: &str| {
            let range = hunk.split(' ').nth(if comment["side"] == "LEFT" { 1 } else { 2 }).expect("a range");
            let (start, length) = range[1..].split_once(',').unwrap_or((&range[1..], "1"));
            let [start, length] = [start, length].map(|it| it.parse::<u64>().expect("a number"));
            first.iter().chain([&last]).all(|line| (start..start + length).contains(line))
        };
        let is_in_a_hunk = first < Some(last) && file.lines().filter(|line| line.starts_with("@@")).any(holds);
        comment["commit_id"] == self.head && (comment["subject_type"] == "file" || is_in_a_hunk)
    }

    fn answer(&mut self, method: &str, uri: &Uri, sent: Value) -> Result<Value, u16> {
        let number = |name: &str| uri.query()?.split('&').find_map(|it| it.strip_prefix(name)?.parse::<usize>().ok());
        let route: Vec<_> = uri.path().trim_start_matches("/repos/acme/shop").split('/').skip(1).collect();
        let is_inline = route.first() == Some(&"pulls");
        let has_body = sent["body"].as_str().is_some_and(|it| (1..=BODY_LENGTH_MAX).contains(&it.chars().count()));
        match (method, &route[..]) {
            _ if self.is_down => Err(503),
            ("GET", ["user"]) => Err(403),
            ("GET", ["pulls", "12"]) => Ok(json!({"head": {"sha": self.head}})),
            ("GET", ["collaborators", login, "permission"]) => {
                Ok(json!({"permission": if *login == "maintainer" { "write" } else { "read" }}))
            }
            ("GET", ["pulls" | "issues", "12", "comments"]) => {
                let length = number("per_page=").unwrap_or(30).min(100);
                let all = self.comments.iter().filter(|it| it["path"].is_string() == is_inline);
                Ok(all.skip((number("page=").unwrap_or(1) - 1) * length).take(length).cloned().collect())
            }
            ("GET", ["actions", "runs"])
                if uri.query().is_some_and(|it| it.ends_with(&format!("head_sha={}", self.head))) =>
            {
                let run = |id, name| json!({"id": id, "name": name, "status": "completed"});
                Ok(json!({"workflow_runs": [run(8, "build"), run(7, "prosecute")]}))
            }
            ("POST", ["actions", "runs", id, "rerun"]) => {
                self.reruns.push((*id).to_owned());
                Ok(json!({}))
            }
            ("POST" | "PATCH", _) if !has_body => Err(422),
            ("POST", ["pulls", "12", "comments"]) if !self.takes_inline(&sent) => Err(422),
            ("POST", ["pulls" | "issues", "12", "comments"]) => {
                let stored = self.add(BOT, sent);
                if is_inline && std::mem::take(&mut self.loses_an_answer) { Err(502) } else { Ok(stored) }
            }
            ("PATCH", ["pulls" | "issues", "comments", id]) => {
                let now = self.tick();
                let comment = id.parse().ok().and_then(|id: usize| self.comments.get_mut(id));
                let comment = comment.filter(|it| it["path"].is_string() == is_inline).ok_or(404_u16)?;
                (comment["body"], comment["updated_at"]) = (sent["body"].clone(), now);
                Ok(comment.clone())
            }
            _ => Err(404),
        }
    }
}

async fn handle(
    State(pull): State<Arc<Mutex<Pull>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let mut pull = pull.lock().expect("a test has failed already");
    let refusal = |status| (StatusCode::from_u16(status).expect("a status"), Json(json!({"message": "No"})));
    if headers.get("authorization").is_none_or(|it| *it != format!("Bearer {FORGE_TOKEN}"))
        || !headers.contains_key("user-agent")
    {
        return refusal(401).into_response();
    }
    if method != Method::GET && std::mem::take(&mut pull.is_limited) {
        return ([("retry-after", "1")], refusal(403)).into_response();
    }
    pull.answer(method.as_str(), &uri, serde_json::from_str(&body).unwrap_or_default())
        .map(Json)
        .map_err(refusal)
        .into_response()
}
