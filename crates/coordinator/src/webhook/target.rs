//! The receivers of webhooks that the operator configures, and how one signed request is sent to a receiver.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use prosecute_backend::now;
use prosecute_protocol::text::digest;
use prosecute_report::Notice;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::Sha256;

pub(super) const SEND_TIME_MAX: Duration = Duration::from_secs(15);
const SECRET: &str = "PROSECUTE_WEBHOOK_SECRET";
const ROUTING_KEY: &str = "PROSECUTE_PAGERDUTY_KEY";
const KEY_BYTES_MIN: usize = 24;
/// The wait after a refusal that only the operator can cure.
const PERMANENT_REFUSAL_WAIT: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("--webhook is not an HTTP address; write one, with slack: or pagerduty: before it for those forms")]
    BadAddress,
    #[error(
        "{SECRET} must be whsec_ and then {KEY_BYTES_MIN} or more bytes in base64; make one with \
         `echo whsec_$(openssl rand -base64 32)`"
    )]
    BadSecret,
    #[error("a PagerDuty webhook needs the integration's routing key in {ROUTING_KEY}")]
    NoRoutingKey,
    #[error("cannot set up HTTPS for a webhook: {0}; check that the system's certificates are installed")]
    Client(String),
}

/// The shape of the JSON that a receiver expects. The `Debug` names of the variants are hashed into fingerprints and
/// sent in heartbeats, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum PayloadFormat {
    Standard,
    Slack,
    Pagerduty,
}

impl PayloadFormat {
    pub(super) const ALL: [Self; 3] = [Self::Standard, Self::Slack, Self::Pagerduty];

    pub(super) fn body(self, notice: &Notice, id: &str) -> Value {
        match self {
            Self::Standard => notice.standard(),
            Self::Slack => notice.slack(),
            Self::Pagerduty => notice.pagerduty(id),
        }
    }
}

/// A receiver of webhooks. Its `Debug` output shows only the host, since the address may be a secret.
#[derive(Clone)]
pub struct Target {
    url: Url,
    format: PayloadFormat,
}

impl Target {
    pub(super) fn format(&self) -> PayloadFormat {
        self.format
    }

    /// Returns a hash that identifies the receiver without revealing its address.
    pub(super) fn fingerprint(&self) -> String {
        digest([self.url.as_str(), &format!("{:?}", self.format)])[..16].to_owned()
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&prosecute_http::host(&self.url))
    }
}

impl FromStr for Target {
    type Err = WebhookError;

    fn from_str(text: &str) -> Result<Self, WebhookError> {
        let (format, address) = match text.split_once(':') {
            Some(("slack", address)) => (Some(PayloadFormat::Slack), address),
            Some(("pagerduty", address)) => (Some(PayloadFormat::Pagerduty), address),
            _ => (None, text),
        };
        let url = prosecute_http::address(address).ok_or(WebhookError::BadAddress)?;
        let format = format.unwrap_or(match url.host_str() {
            Some("hooks.slack.com") => PayloadFormat::Slack,
            Some("events.pagerduty.com" | "events.eu.pagerduty.com") => PayloadFormat::Pagerduty,
            _ => PayloadFormat::Standard,
        });
        Ok(Self { url, format })
    }
}

/// The configured receivers, with the secrets that are needed to send to them.
#[derive(Default)]
pub struct Webhooks {
    targets: Vec<(Target, Client)>,
    /// There are two signers while a secret is being replaced.
    signers: Vec<Hmac<Sha256>>,
    routing_key: Option<SecretString>,
}

/// Why a receiver did not accept a notice.
pub(super) struct Refusal {
    pub(super) cause: String,
    /// The shortest time to wait before the next attempt.
    pub(super) wait: Duration,
}

impl Webhooks {
    /// Sets up a client for each target, and reads the secrets. `variable` looks up an environment variable.
    pub fn prepare(targets: &[Target], variable: impl Fn(&str) -> Option<String>) -> Result<Self, WebhookError> {
        if targets.is_empty() {
            return Ok(Self::default());
        }
        let signers = variable(SECRET)
            .unwrap_or_default()
            .split_whitespace()
            .map(signer)
            .collect::<Result<_, _>>()?;
        let routing_key = variable(ROUTING_KEY)
            .filter(|key| !key.trim().is_empty())
            .map(|key| key.trim().into());
        if routing_key.is_none() && targets.iter().any(|target| target.format == PayloadFormat::Pagerduty) {
            return Err(WebhookError::NoRoutingKey);
        }
        let with_client = |target: &Target| Ok((target.clone(), prosecute_http::client(&target.url, SEND_TIME_MAX)?));
        let targets = targets
            .iter()
            .map(with_client)
            .collect::<Result<_, _>>()
            .map_err(WebhookError::Client)?;
        Ok(Self {
            targets,
            signers,
            routing_key,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// Returns a warning if a receiver would expect a signature and no secret is set.
    pub fn warning(&self) -> Option<String> {
        let is_unsigned =
            self.signers.is_empty() && self.targets().any(|target| target.format == PayloadFormat::Standard);
        is_unsigned.then(|| format!("{SECRET} is not set, so webhooks are sent unsigned"))
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().map(|(target, _)| target)
    }

    pub(super) fn with_fingerprint(&self, fingerprint: &str) -> Option<&(Target, Client)> {
        self.targets
            .iter()
            .find(|(target, _)| target.fingerprint() == fingerprint)
    }

    pub(super) fn first_with_format(&self, format: PayloadFormat) -> Option<&(Target, Client)> {
        self.targets.iter().find(|(target, _)| target.format == format)
    }

    /// Sends one request to the receiver with this fingerprint, or else to the first receiver of the same format.
    pub(super) async fn send(
        &self,
        format: PayloadFormat,
        fingerprint: &str,
        id: &str,
        mut body: Value,
    ) -> Result<(), Refusal> {
        let Some((target, client)) = self
            .with_fingerprint(fingerprint)
            .or_else(|| self.first_with_format(format))
        else {
            return Err(Refusal {
                cause: "no --webhook takes it".to_owned(),
                wait: PERMANENT_REFUSAL_WAIT,
            });
        };
        // The routing key is added only now, so that it is never stored in the outbox.
        if format == PayloadFormat::Pagerduty
            && let Some(key) = &self.routing_key
            && let Some(event) = body.as_object_mut()
        {
            event.insert("routing_key".to_owned(), key.expose_secret().into());
        }
        let body = body.to_string();
        let seconds = now() / 1000;
        let host = prosecute_http::host(&target.url);
        let mut request = client
            .post(target.url.clone())
            .timeout(SEND_TIME_MAX)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds);
        if !self.signers.is_empty() {
            request = request.header("webhook-signature", signature(&self.signers, id, seconds, &body));
        }
        let response = request.body(body).send().await.map_err(|error| Refusal {
            cause: format!("{host}: {}", prosecute_http::causes(&error.without_url())),
            wait: Duration::ZERO,
        })?;
        let wait = match (response.status(), format) {
            (status, _) if status.is_success() => return Ok(()),
            (StatusCode::TOO_MANY_REQUESTS, _) => Duration::ZERO,
            (StatusCode::GONE, _) => Duration::MAX,
            (status, PayloadFormat::Slack | PayloadFormat::Pagerduty) if status.is_client_error() => {
                PERMANENT_REFUSAL_WAIT
            }
            _ => Duration::ZERO,
        };
        let wait = wait.max(prosecute_http::retry_after(response.headers()).unwrap_or_default());
        Err(Refusal {
            cause: format!("{host} answered {}", response.status()),
            wait,
        })
    }
}

fn signer(secret: &str) -> Result<Hmac<Sha256>, WebhookError> {
    let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
    key.filter(|key| key.len() >= KEY_BYTES_MIN)
        .and_then(|key| Hmac::new_from_slice(&key).ok())
        .ok_or(WebhookError::BadSecret)
}

/// Returns the `webhook-signature` header, as the Standard Webhooks specification defines it.
fn signature(signers: &[Hmac<Sha256>], id: &str, seconds: u64, body: &str) -> String {
    let sign = |signer: &Hmac<Sha256>| {
        let signed = signer.clone().chain_update(format!("{id}.{seconds}.{body}")).finalize();
        format!("v1,{}", STANDARD.encode(signed.into_bytes()))
    };
    signers.iter().map(sign).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_that_of_the_reference_library() {
        let signer = signer("whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX").unwrap();
        assert_eq!(
            signature(&[signer], "m1", 1_700_000_000, r#"{"a":1}"#),
            "v1,s3wEZvtIo4ejhz0LsY6O4Br7TH8EY58ZOj3TUE1Jk3A="
        );
    }

    #[test]
    fn the_format_follows_from_the_host_or_the_prefix() {
        let format = |text: &str| text.parse::<Target>().ok().map(|target| target.format);
        assert_eq!(
            format("https://hooks.slack.com/services/T/B/x"),
            Some(PayloadFormat::Slack)
        );
        assert_eq!(
            format("https://events.pagerduty.com/v2/enqueue"),
            Some(PayloadFormat::Pagerduty)
        );
        assert_eq!(format("slack:https://chat.example/hook"), Some(PayloadFormat::Slack));
        assert_eq!(
            format("https://hooks.slack.com.example/"),
            Some(PayloadFormat::Standard)
        );
        assert_eq!(format("file:///etc/passwd"), None);
    }
}
