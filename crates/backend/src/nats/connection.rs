//! Connects to NATS: parses the addresses, sets up credentials and TLS, and checks that the server is suitable.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use prosecute_protocol::fleet::Party;
use secrecy::{ExposeSecret, SecretString};

use super::ROOT;
use crate::{BackendError, PART_BYTES};

/// How long a request waits for its reply. This is shorter than the few seconds of a fail-over, so that a request which
/// a fail-over lost is soon repeated.
pub(super) const REPLY_TIME_MAX: Duration = Duration::from_secs(3);
/// The first connection is retried for this long, since NATS may be starting at the same time.
const FIRST_CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);
const PING_INTERVAL: Duration = Duration::from_secs(5);
const SUBSCRIPTION_CAPACITY: usize = 8192;
/// The server must take messages of this size: one part, and room for its headers.
const PAYLOAD_BYTES_MIN: usize = PART_BYTES + 4096;

/// Where NATS is, and how to authenticate to it.
#[derive(Default)]
pub struct Access {
    /// The addresses of the servers, joined by commas. An address may contain a user and a password.
    pub servers: SecretString,
    /// A user's name and password.
    pub user: Option<(String, SecretString)>,
    /// The path of a `.creds` file.
    pub credentials: Option<PathBuf>,
    /// A certificate authority that is trusted in place of the system's. Setting this makes TLS required.
    pub authority: Option<PathBuf>,
    /// The paths of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Returns `None` if any of the comma-separated addresses is invalid.
fn parse_addresses(servers: &str) -> Option<Vec<ServerAddr>> {
    let parse = |text: &str| {
        text.trim()
            .parse::<ServerAddr>()
            .ok()
            .filter(|address| !address.host().is_empty())
    };
    servers.split(',').map(parse).collect()
}

pub(super) async fn connect(access: &Access, party: &Party) -> Result<Client, BackendError> {
    let addresses = parse_addresses(access.servers.expose_secret()).ok_or(BackendError::Connect {
        servers: "--nats".to_owned(),
        cause: "it is no address".to_owned(),
        remedy: "write it like nats://127.0.0.1:4222 or tls://nats.internal:4222",
    })?;
    // Errors name only hosts and ports, since an address may contain a password.
    let hosts: Vec<_> = addresses
        .iter()
        .map(|address| format!("{}:{}", address.host(), address.port()))
        .collect();
    let servers = hosts.join(", ");
    let failure = |cause: String, remedy| BackendError::Connect {
        servers: servers.clone(),
        cause,
        remedy,
    };
    let started = Instant::now();
    let client = loop {
        let options = options(access, &addresses, party).await;
        let options = options.map_err(|cause| failure(cause, "check the files that the --nats-… flags name"))?;
        let error = match options.connect(&addresses).await {
            Ok(client) => break client,
            Err(error) => error,
        };
        let remedy = match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                "check PROSECUTE_NATS_USER and PROSECUTE_NATS_PASSWORD, or --nats-creds"
            }
            ConnectErrorKind::Tls => "check --nats-ca, and --nats-cert with --nats-key",
            _ if started.elapsed() > FIRST_CONNECTION_TIME_MAX => {
                "check --nats and --nats-ca, and that the server runs"
            }
            _ => {
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
        return Err(failure(error.to_string(), remedy));
    };
    let server = client.server_info();
    if !client.is_server_compatible(2, 9, 0) {
        Err(failure(
            format!("it is version {}", server.version),
            "2.9 is the oldest that will do",
        ))
    } else if server.max_payload < PAYLOAD_BYTES_MIN {
        Err(failure(
            format!("its max_payload is {}", server.max_payload),
            "leave that at 1MB or more",
        ))
    } else if !server.jetstream {
        Err(failure("it has no JetStream".to_owned(), "start it with -js"))
    } else {
        Ok(client)
    }
}

async fn options(access: &Access, addresses: &[ServerAddr], party: &Party) -> Result<ConnectOptions, String> {
    let mut options = ConnectOptions::new()
        .name(format!("prosecute {party}"))
        .custom_inbox_prefix(format!("{ROOT}.inbox.{party}"))
        .request_timeout(Some(REPLY_TIME_MAX))
        .ping_interval(PING_INTERVAL)
        .subscription_capacity(SUBSCRIPTION_CAPACITY)
        .max_reconnects(None)
        .reconnect_delay_callback(|tries| RETRY * tries.saturating_sub(1).min(10) as u32)
        .event_callback(async |event| match event {
            Event::ServerError(error) => tracing::error!("NATS says {:?}", error.to_string()),
            Event::Disconnected => tracing::warn!("NATS is gone; connecting again"),
            Event::Connected => tracing::info!("connected to NATS"),
            _ => {}
        });
    let in_address = addresses
        .iter()
        .find_map(|address| Some((address.username()?, address.password())));
    options = match (&access.user, in_address) {
        (Some((user, password)), _) => options.user_and_password(user.clone(), password.expose_secret().to_owned()),
        (None, Some((user, Some(password)))) => options.user_and_password(user.to_owned(), password.to_owned()),
        (None, Some((token, None))) => options.token(token.to_owned()),
        (None, None) => options,
    };
    let identity = access.identity.iter().flat_map(|(certificate, key)| [certificate, key]);
    for path in identity.chain(&access.authority).chain(&access.credentials) {
        std::fs::File::open(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    if let Some(path) = &access.credentials {
        options = options
            .credentials_file(path)
            .await
            .map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    if let Some(path) = &access.authority {
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    if let Some((certificate, key)) = &access.identity {
        options = options
            .add_client_certificate(certificate.clone(), key.clone())
            .require_tls(true);
    }
    Ok(options)
}
