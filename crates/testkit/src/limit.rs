//! The two kinds of rate limit that vendors put on requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Api;

pub(crate) enum Limit {
    /// Admits `requests` in any period of `length`. No header tells of this limit until it throttles.
    Window {
        requests: usize,
        length: Duration,
        admitted: VecDeque<Instant>,
    },
    /// A bucket that holds one minute's requests and refills evenly. The headers of every response show its level.
    Bucket { per_minute: f64, level: f64, at: Instant },
}

impl Limit {
    /// Counts a request. Returns the time to wait if the request is over the limit.
    pub(crate) fn admit(&mut self) -> Option<Duration> {
        let wait = match self {
            Self::Window {
                requests,
                length,
                admitted,
            } => {
                admitted.retain(|at| at.elapsed() < *length);
                if admitted.len() < *requests {
                    admitted.push_back(Instant::now());
                    return None;
                }
                length.saturating_sub(admitted[0].elapsed())
            }
            Self::Bucket { per_minute, level, at } => {
                let passed = std::mem::replace(at, Instant::now()).elapsed();
                *level = (*level + passed.as_secs_f64() * *per_minute / 60.0).min(*per_minute);
                if *level >= 1.0 {
                    *level -= 1.0;
                    return None;
                }
                Duration::from_secs_f64((1.0 - *level) * 60.0 / *per_minute)
            }
        };
        Some(wait + Duration::from_millis(1))
    }

    pub(crate) fn headers(&self, api: Api) -> Vec<(&'static str, String)> {
        let Self::Bucket { per_minute, level, .. } = self else {
            return Vec::new();
        };
        let until_full = Duration::from_secs_f64((per_minute - level) * 60.0 / per_minute);
        let (names, reset) = match api {
            Api::Anthropic => (
                [
                    "anthropic-ratelimit-requests-limit",
                    "anthropic-ratelimit-requests-remaining",
                    "anthropic-ratelimit-requests-reset",
                ],
                humantime::format_rfc3339_seconds(std::time::SystemTime::now() + until_full).to_string(),
            ),
            Api::OpenAi | Api::Chat => (
                [
                    "x-ratelimit-limit-requests",
                    "x-ratelimit-remaining-requests",
                    "x-ratelimit-reset-requests",
                ],
                format!("{:.3}s", until_full.as_secs_f64()),
            ),
            Api::Gemini => return Vec::new(),
        };
        names
            .into_iter()
            .zip([per_minute.to_string(), level.floor().to_string(), reset])
            .collect()
    }
}
