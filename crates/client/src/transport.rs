//! One request, made until some coordinator answers it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use prosecute_protocol::api::Problem;
use prosecute_protocol::limits::MIB;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, Response, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ClientError;

/// A coordinator sends something every few seconds, even with nothing to say.
const SILENCE_MAX: Duration = Duration::from_secs(30);
/// Nothing comes back while a blob goes up.
const UPLOAD_TIME_MAX: Duration = Duration::from_secs(15 * 60);
/// A service that has never answered is more likely misnamed than restarting.
const FIRST_CONTACT_TIME_MAX: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(2);
const NAMED_PAUSE_MAX: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: usize = 256 * MIB;

struct Server {
    root: Url,
    client: Client,
    uploader: Client,
}

pub struct Remote {
    servers: Vec<Server>,
    /// The one that answered last, or is to be tried next.
    current: AtomicUsize,
    token: Option<SecretString>,
    patience: Duration,
    has_answered: AtomicBool,
    on_trouble: fn(&str),
}

pub(crate) struct Call {
    method: Method,
    path: String,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
    is_upload: bool,
}

impl Call {
    pub(crate) fn new(method: Method, path: &str) -> Self {
        Self { method, path: format!("v1/{path}"), headers: Vec::new(), body: Bytes::new(), is_upload: false }
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("bodies have only string keys, so they always serialise");
        Self { body: body.into(), ..self.header("content-type", "application/json") }
    }

    pub(crate) fn upload(self, body: Vec<u8>) -> Self {
        Self { body: body.into(), is_upload: true, ..self.header("content-type", "application/octet-stream") }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.body.len()
    }
}

pub(crate) enum Setback {
    /// Its cause, and how long the server asks us to wait.
    Passing(String, Option<Duration>),
    Final(ClientError),
}

impl From<reqwest::Error> for Setback {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(prosecute_http::causes(&error.without_url()), None)
    }
}

/// The tries of one request since it last got anywhere.
pub(crate) struct Tries {
    since: Option<Instant>,
    pause: Duration,
    has_told: bool,
}

impl Tries {
    pub(crate) fn new() -> Self {
        Self { since: None, pause: FIRST_PAUSE, has_told: false }
    }
}

impl Remote {
    /// `servers` are addresses joined by commas. `on_trouble` is told when the service keeps us waiting.
    pub fn new(
        servers: &str,
        token: Option<SecretString>,
        patience: Duration,
        on_trouble: fn(&str),
    ) -> Result<Self, ClientError> {
        if token.as_ref().is_some_and(|token| !token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(ClientError::BadToken);
        }
        let server = |address: &str| {
            let root = prosecute_http::address(&format!("{}/", address.trim().trim_end_matches('/')));
            let root = root.filter(|root| root.password().is_none()).ok_or(ClientError::BadServer)?;
            let client = |silence| prosecute_http::client(&root, silence).map_err(ClientError::Client);
            Ok(Server { client: client(SILENCE_MAX)?, uploader: client(UPLOAD_TIME_MAX)?, root })
        };
        let servers = servers.split(',').map(server).collect::<Result<Vec<_>, ClientError>>()?;
        let current = fastrand::usize(..servers.len()).into();
        Ok(Self { servers, current, token, patience, has_answered: AtomicBool::new(false), on_trouble })
    }

    fn server(&self) -> &Server {
        &self.servers[self.current.load(Ordering::Relaxed) % self.servers.len()]
    }

    pub(crate) fn strange(&self, cause: impl ToString) -> ClientError {
        ClientError::Strange { server: prosecute_http::host(&self.server().root), cause: cause.to_string() }
    }

    pub(crate) async fn attempt(&self, call: &Call) -> Result<Response, Setback> {
        let server = self.server();
        let url = server.root.join(&call.path).map_err(|_| Setback::Final(ClientError::BadServer))?;
        let mut request =
            if call.is_upload { &server.uploader } else { &server.client }.request(call.method.clone(), url);
        request = call.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        request = self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose_secret()));
        let response = request.body(call.body.clone()).send().await?;
        let status = response.status();
        if status.is_success() {
            self.has_answered.store(true, Ordering::Relaxed);
            return Ok(response);
        }
        let wait = prosecute_http::retry_after(response.headers());
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        let problem = if is_json { serde_json::from_slice::<Problem>(&self.read(response).await?).ok() } else { None };
        self.has_answered.fetch_or(problem.is_some(), Ordering::Relaxed);
        Err(match (status.as_u16(), problem) {
            (408 | 429 | 502..=504, problem) => {
                Setback::Passing(problem.map_or(status.to_string(), |it| it.message), wait)
            }
            (_, Some(problem)) => {
                Setback::Final(ClientError::Refused { server: prosecute_http::host(&server.root), problem })
            }
            (_, None) => Setback::Final(self.strange(status)),
        })
    }

    async fn read(&self, response: Response) -> Result<Vec<u8>, Setback> {
        let (mut chunks, mut body) = (response.bytes_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            body.extend_from_slice(&chunk?);
            if body.len() > ANSWER_BYTES_MAX {
                return Err(Setback::Final(self.strange("its answer does not end")));
            }
        }
        Ok(body)
    }

    /// Waits, and turns to the next server. Fails if there is to be no other try.
    pub(crate) async fn bear(&self, setback: Setback, tries: &mut Tries) -> Result<(), ClientError> {
        let (cause, wait) = match setback {
            Setback::Passing(cause, wait) => (cause, wait),
            Setback::Final(error) => return Err(error),
        };
        let (server, waited) =
            (prosecute_http::host(&self.server().root), tries.since.get_or_insert_with(Instant::now).elapsed());
        let has_answered = self.has_answered.load(Ordering::Relaxed);
        if waited >= if has_answered { self.patience } else { self.patience.min(FIRST_CONTACT_TIME_MAX) } {
            return Err(ClientError::Unreachable { server, seconds: waited.as_secs(), cause });
        }
        if waited > PAUSE_MAX && !std::mem::replace(&mut tries.has_told, true) {
            (self.on_trouble)(&format!("waiting for {server}: {cause}"));
        }
        self.current.fetch_add(1, Ordering::Relaxed);
        let pause = wait.unwrap_or_default().min(NAMED_PAUSE_MAX).max(tries.pause);
        tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
        tries.pause = (tries.pause * 2).min(PAUSE_MAX);
        Ok(())
    }

    pub(crate) async fn whole(&self, call: &Call) -> Result<Vec<u8>, ClientError> {
        let mut tries = Tries::new();
        loop {
            match async { self.read(self.attempt(call).await?).await }.await {
                Ok(body) => return Ok(body),
                Err(setback) => self.bear(setback, &mut tries).await?,
            }
        }
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, call: &Call) -> Result<T, ClientError> {
        serde_json::from_slice(&self.whole(call).await?).map_err(|cause| self.strange(cause))
    }
}
