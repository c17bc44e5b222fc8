//! A receiver of webhooks. Under `/slack` and `/pagerduty` it refuses what those services refuse.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::server::listen;

/// One attempt to deliver a webhook.
#[derive(Debug, Clone)]
pub struct Hook {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    /// The status with which the receiver answered.
    pub status: u16,
}

impl Hook {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

#[derive(Default)]
struct Received {
    hooks: Vec<Hook>,
    failure: Option<u16>,
}

pub struct FakeReceiver {
    port: u16,
    received: Arc<Mutex<Received>>,
    _runtime: Runtime,
}

impl FakeReceiver {
    pub fn start() -> Self {
        let received = Arc::<Mutex<Received>>::default();
        let (port, runtime) = listen(Router::new().fallback(receive).with_state(received.clone()));
        Self {
            port,
            received,
            _runtime: runtime,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Answers every request with this status, until this is called with None.
    pub fn fail_with(&self, status: Option<u16>) {
        self.received.lock().expect("a test has failed already").failure = status;
    }

    pub fn attempts(&self) -> Vec<Hook> {
        self.received.lock().expect("a test has failed already").hooks.clone()
    }

    /// The attempts that the receiver accepted.
    pub fn taken(&self) -> Vec<Hook> {
        self.attempts().into_iter().filter(|hook| hook.status < 300).collect()
    }
}

async fn receive(
    State(received): State<Arc<Mutex<Received>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let (is_valid, success) = match uri.path() {
        "/slack" => (is_slack_message(&json), 200),
        "/pagerduty" => (is_pagerduty_event(&json), 202),
        _ => (
            json["type"].is_string() && json["timestamp"].is_string() && body.len() < 20_000,
            204,
        ),
    };
    let mut received = received.lock().expect("a test has failed already");
    let status = received.failure.unwrap_or(if is_valid { success } else { 400 });
    let headers = headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().to_owned()));
    received.hooks.push(Hook {
        path: uri.path().to_owned(),
        headers: headers.collect(),
        body,
        status,
    });
    StatusCode::from_u16(status).expect("a status")
}

fn has_length(text: &Value, most: usize) -> bool {
    text.as_str()
        .is_some_and(|text| (1..=most).contains(&text.chars().count()))
}

fn is_slack_message(message: &Value) -> bool {
    let is_block = |block: &Value| match block["type"].as_str() {
        Some("header") => block["text"]["type"] == "plain_text" && has_length(&block["text"]["text"], 150),
        Some("section") => has_length(&block["text"]["text"], 3000),
        _ => false,
    };
    message["text"].is_string()
        && message["blocks"]
            .as_array()
            .is_none_or(|all| all.len() <= 50 && all.iter().all(is_block))
}

fn is_pagerduty_event(event: &Value) -> bool {
    let payload = &event["payload"];
    event["routing_key"].as_str().is_some_and(|key| key.len() == 32)
        && event["event_action"] == "trigger"
        && has_length(&event["dedup_key"], 255)
        && has_length(&payload["summary"], 1024)
        && payload["source"].is_string()
        && ["critical", "error", "warning", "info"]
            .iter()
            .any(|severity| payload["severity"] == *severity)
}
