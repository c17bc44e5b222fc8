//! The two ways in which vendors count requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Api;

pub(crate) enum Limit {
    /// So many in any stretch of this length, and nothing said of it until it throttles.
    Window { requests: usize, length: Duration, admitted: VecDeque<Instant> },
    /// A minute's worth, refilled evenly, and shown in the headers of every response.
    Bucket { a_minute: f64, level: f64, at: Instant },
}

impl Limit {
    /// The wait, if this request is over the limit.
    pub(crate) fn admit(&mut self) -> Option<Duration> {
        let wait = match self {
            Self::Window { requests, length, admitted } => {
                admitted.retain(|at| at.elapsed() < *length);
                if admitted.len() < *requests {
                    admitted.push_back(Instant::now());
                    return None;
                }
                length.saturating_sub(admitted[0].elapsed())
            }
            Self::Bucket { a_minute, level, at } => {
                let passed = std::mem::replace(at, Instant::now()).elapsed();
                *level = (*level + passed.as_secs_f64() * *a_minute / 60.0).min(*a_minute);
                if *level >= 1.0 {
                    *level -= 1.0;
                    return None;
                }
                Duration::from_secs_f64((1.0 - *level) * 60.0 / *a_minute)
            }
        };
        Some(wait + Duration::from_millis(1))
    }

    pub(crate) fn headers(&self, api: Api) -> Vec<(&'static str, String)> {
        let Self::Bucket { a_minute, level, .. } = self else { return Vec::new() };
        let until_full = Duration::from_secs_f64((a_minute - level) * 60.0 / a_minute);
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
                ["x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"],
                format!("{:.3}s", until_full.as_secs_f64()),
            ),
            Api::Gemini => return Vec::new(),
        };
        names.into_iter().zip([a_minute.to_string(), level.floor().to_string(), reset]).collect()
    }
}
