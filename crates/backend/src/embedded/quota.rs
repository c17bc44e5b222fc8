//! The vendor's quota, kept by one process.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use tokio::time::{Instant, sleep_until};

use crate::Quota;

pub struct LocalQuota {
    requests: Option<DefaultDirectRateLimiter>,
    tokens: Option<(DefaultDirectRateLimiter, NonZeroU32)>,
    paused_until: Mutex<Instant>,
}

impl LocalQuota {
    pub fn new(requests_a_minute: Option<NonZeroU32>, tokens_a_minute: Option<NonZeroU32>) -> Self {
        let limiter = |rate| RateLimiter::direct(governor::Quota::per_minute(rate));
        Self {
            requests: requests_a_minute.map(limiter),
            tokens: tokens_a_minute.map(|rate| (limiter(rate), rate)),
            paused_until: Mutex::new(Instant::now()),
        }
    }

    fn pause_end(&self) -> Option<Instant> {
        Some(*self.paused_until.lock().unwrap_or_else(PoisonError::into_inner)).filter(|end| *end > Instant::now())
    }
}

#[async_trait]
impl Quota for LocalQuota {
    async fn admit(&self, tokens: u64) {
        if let Some(requests) = &self.requests {
            requests.until_ready().await;
        }
        if let Some((limiter, rate)) = &self.tokens
            && let Some(wanted) = NonZeroU32::new(tokens.min(rate.get().into()) as u32)
        {
            // It fails only for more than a minute's worth, and `wanted` is no more than that.
            let _ = limiter.until_n_ready(wanted).await;
        }
        while let Some(end) = self.pause_end() {
            sleep_until(end).await;
        }
    }

    async fn pause(&self, wait: Duration) {
        let mut end = self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
        *end = (*end).max(Instant::now() + wait);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    async fn admits(quota: &LocalQuota, tokens: u64) -> bool {
        timeout(Duration::from_millis(20), quota.admit(tokens)).await.is_ok()
    }

    #[tokio::test]
    async fn each_limit_holds_back_the_call_that_would_pass_it() {
        let by_requests = LocalQuota::new(NonZeroU32::new(1), None);
        assert!(admits(&by_requests, 1).await && !admits(&by_requests, 1).await);
        let by_tokens = LocalQuota::new(None, NonZeroU32::new(1000));
        assert!(admits(&by_tokens, 5000).await && !admits(&by_tokens, 900).await);
        let paused = LocalQuota::new(None, None);
        assert!(admits(&paused, 1).await);
        paused.pause(Duration::from_secs(60)).await;
        assert!(!admits(&paused, 1).await);
    }
}
