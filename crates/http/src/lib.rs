//! The one way in which an HTTP client is made, for vendors, coordinators and webhooks alike.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, Url, redirect};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(20);

/// None unless it is an `http` or `https` address.
pub fn address(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Without the path and the password, either of which may be a secret.
pub fn host(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0))
}

/// A client for one address, which gives up on a peer that is silent for too long. The error is in words.
pub fn client(url: &Url, silence_max: Duration) -> Result<Client, String> {
    // Fails only if a provider is installed already, which is as good.
    #[allow(deprecated, reason = "ring has no post-quantum exchange, but builds quickly with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect would carry code, keys or tokens to a host that nobody named.
    let mut client = Client::builder()
        .redirect(redirect::Policy::none())
        .user_agent(concat!("prosecute/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIME_MAX.min(silence_max))
        .read_timeout(silence_max);
    if matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        client = client.no_proxy();
        if url.scheme() == "http" {
            // Reading the system's certificates is slow, and fails on a machine that has none.
            client = client.tls_certs_only([]);
        }
    }
    client.build().map_err(|error| causes(&error))
}

/// An error and all that led to it. Take the URL out first.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// A number of seconds, which may have a fraction.
pub fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let wait = headers.get(RETRY_AFTER)?.to_str().ok()?;
    seconds(wait)
        .or_else(|| Some(httpdate::parse_http_date(wait).ok()?.duration_since(SystemTime::now()).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_may_be_given_as_a_date() {
        let in_a_minute = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(60));
        let headers = HeaderMap::from_iter([(RETRY_AFTER, in_a_minute.parse().unwrap())]);
        assert!((30..=60).contains(&retry_after(&headers).unwrap().as_secs()));
    }
}
