//! Gets one reply from a vendor. Each attempt is paced by the quota and has its cost reserved in advance, and a failed
//! attempt is retried where that can help.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use prosecute_backend::{Admission, Assignment, Quota, Tokens};
use prosecute_protocol::case::Reservation;
use prosecute_protocol::ids::ReservationId;
use prosecute_protocol::job::{Conversation, Failure, FailureKind, Job};
use prosecute_protocol::money::Cost;
use prosecute_protocol::text::digest;
use prosecute_telemetry::{metrics, spans};
use tokio::sync::OwnedMutexGuard;

use crate::client::Rank;
use crate::estimate::BYTES_PER_TOKEN;
use crate::model::{ModelName, OUTPUT_TOKENS_MAX};
use crate::prices::Price;
use crate::transcript::{Reply, Transcript};
use crate::vendor::{CallError, CallOutcome, Vendor};

/// The most tokens that a vendor adds to a prompt by itself, such as its instructions on tools and its markers between
/// turns.
const HIDDEN_TOKENS_MAX: u64 = 1024;
/// The output that a call is booked for in the quota, until the vendor has reported the real count.
const OUTPUT_TOKENS_EXPECTED: u64 = 1000;
const RETRIES_MAX: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// How often a call is retried after a throttle that says how long to wait. Such a throttle is no fault, so this is
/// higher than [`RETRIES_MAX`].
const NAMED_WAITS_MAX: u32 = 8;
/// If a vendor asks for a longer wait than this, the job fails instead.
const WAIT_MAX: Duration = Duration::from_secs(5 * 60);
/// How long a prefix is assumed to stay cached. This is below the shortest time for which any vendor keeps an entry.
const CACHE_WARM_FOR: Duration = Duration::from_secs(4 * 60);
/// How long a call waits for another call to put their shared prefix into the cache.
const WARMING_WAIT_MAX: Duration = Duration::from_secs(60);
const PREFIXES_KNOWN_MAX: usize = 1024;

/// When a response to a prompt with a given prefix last started, which is when the vendor cached that prefix.
type CachedAt = Option<Instant>;

/// Calls one model of one vendor, on behalf of all of a worker's conversations.
pub(crate) struct Caller {
    name: ModelName,
    rank: Rank,
    vendor: Vendor,
    price: Price,
    quota: Quota,
    /// The state of the vendor's cache, by the hash of each prefix.
    prefixes: Mutex<HashMap<String, Arc<tokio::sync::Mutex<CachedAt>>>>,
}

/// The result of an HTTP attempt that was made.
enum Attempt {
    Replied(Reply),
    Failed(CallError),
}

/// The size of a conversation's latest request, and the tokens that the vendor counted for that request and its reply.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LastCount {
    request_bytes: usize,
    tokens: u64,
}

impl Caller {
    pub(crate) fn new(name: ModelName, rank: Rank, vendor: Vendor, price: Price, quota: Quota) -> Self {
        metrics::THROTTLES.add(0.0, [&name.to_string()]);
        metrics::QUOTA_WAIT.add(0.0, [&name.to_string()]);
        Self {
            name,
            rank,
            vendor,
            price,
            quota,
            prefixes: Mutex::default(),
        }
    }

    pub(crate) fn reported_model(&self) -> Option<String> {
        self.vendor.reported_model()
    }

    /// Gets the model's next reply to the transcript. Pass the same `last_count` for every turn of a conversation.
    pub(crate) async fn reply(
        &self,
        assignment: &Assignment<Conversation>,
        transcript: &Transcript,
        last_count: &mut Option<LastCount>,
    ) -> Result<Reply, Failure> {
        let mut backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_BACKOFF)
            .with_max_times(RETRIES_MAX)
            .with_jitter()
            .build();
        let mut named_waits = 0;
        loop {
            let error = match self.attempt(assignment, transcript, last_count).await? {
                Attempt::Replied(reply) => return Ok(reply),
                Attempt::Failed(error) => error,
            };
            let is_throttle = error.kind == FailureKind::Throttled;
            let wait = match error.wait {
                _ if !error.is_retryable => None,
                Some(wait) if is_throttle => {
                    named_waits += 1;
                    if named_waits <= NAMED_WAITS_MAX {
                        Some(wait)
                    } else {
                        None
                    }
                }
                // The vendor's wait replaces the backoff's, but the retry still counts.
                Some(wait) => backoff.next().and(Some(wait)),
                None if is_throttle => backoff.next().map(|delay| delay * 4),
                None => backoff.next(),
            };
            match wait {
                // A throttle applies to every user of the quota, so the wait is recorded there.
                Some(wait) if is_throttle && wait <= WAIT_MAX => self.quota.pause(wait).await?,
                Some(wait) if is_throttle => {
                    self.quota.close(wait).await?;
                    return Err(self.vendor.long_wait_failure(wait));
                }
                Some(wait) if wait <= WAIT_MAX => tokio::time::sleep(wait).await,
                _ => return Err(self.vendor.failure(&error)),
            }
        }
    }

    /// Makes one HTTP attempt under one reservation. An error means that the attempt could not be made or settled.
    async fn attempt(
        &self,
        assignment: &Assignment<Conversation>,
        transcript: &Transcript,
        last_count: &mut Option<LastCount>,
    ) -> Result<Attempt, Failure> {
        let mut cache_guard = self.wait_for_cache(transcript).await;
        let output = self.output_limit(&assignment.job);
        let request = self.vendor.request(transcript, output);
        let request_bytes = request.len();
        // A token is at least one byte, so the request's size bounds its tokens. The exception is thinking that is sent
        // back, which may be more tokens than bytes. The vendor's last count includes that thinking, as output.
        let by_count = last_count.map_or(0, |last| {
            last.tokens
                .saturating_add(request_bytes.saturating_sub(last.request_bytes) as u64)
        });
        let most = self.price.upper_bound(
            by_count.max(request_bytes as u64).saturating_add(HIDDEN_TOKENS_MAX),
            output,
        );
        let input = (request_bytes as f64 / BYTES_PER_TOKEN) as u64;
        let admitted = self
            .count_quota_wait(self.quota.admit(Tokens {
                input,
                output: output.min(OUTPUT_TOKENS_EXPECTED),
            }))
            .await?;
        let mut permit = match admitted {
            Admission::Granted(permit) => permit,
            Admission::Closed(wait) => return Err(self.vendor.long_wait_failure(wait)),
        };
        let id = ReservationId::from_random(fastrand::u128(..));
        if assignment.reserve(&id, most).await? == Reservation::Withheld {
            self.quota.give_back(permit).await?;
            return Err(Failure::new(FailureKind::Withheld, "the case allows no more calls"));
        }
        self.count_quota_wait(permit.wait_until_due()).await;
        let on_start = || {
            if let Some(mut cached_at) = cache_guard.take() {
                *cached_at = Some(Instant::now());
            }
        };
        let CallOutcome {
            usage,
            result,
            limit_headers,
        } = self.record_call(self.vendor.call(request, on_start), most).await;
        let (used, cost) = usage
            .map(|usage| (self.vendor.quota_tokens(usage), self.price.cost(usage)))
            .unzip();
        let fallback = if self.rank == Rank::Fallback {
            Some(self.name.to_string())
        } else {
            None
        };
        let settling = assignment.settle(&id, cost, fallback);
        let (finished, settled) = tokio::join!(self.quota.finish(permit, used, limit_headers), settling);
        finished.and(settled)?;
        match result {
            Ok(reply) => {
                let tokens = usage.map_or(most.usage.total(), |usage| usage.total());
                *last_count = Some(LastCount { request_bytes, tokens });
                Ok(Attempt::Replied(reply))
            }
            Err(error) => Ok(Attempt::Failed(error)),
        }
    }

    /// Awaits a future, and adds the time to the metric of waits for the quota.
    async fn count_quota_wait<T>(&self, for_quota: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = for_quota.await;
        metrics::QUOTA_WAIT.add(started.elapsed().as_secs_f64(), [&self.name.to_string()]);
        result
    }

    /// Awaits a call, and records it in a span and in the metrics.
    async fn record_call(&self, call: impl Future<Output = CallOutcome>, most: Cost) -> CallOutcome {
        let (provider, model) = self.name.opentelemetry_names();
        let span = spans::model_call(provider, model, most.usage.output);
        let started = Instant::now();
        let outcome = call.await;
        let error = outcome.result.as_ref().err().map(|error| error.kind);
        spans::note_cost(&span, outcome.usage.map(|usage| self.price.cost(usage)), most.usd);
        if let Some(kind) = error {
            spans::note_failure(&span, kind);
        }
        metrics::CALL_SECONDS.record(
            started.elapsed().as_secs_f64(),
            [provider, model, error.map_or("", FailureKind::as_str)],
        );
        metrics::THROTTLES.add((error == Some(FailureKind::Throttled)).into(), [&self.name.to_string()]);
        outcome
    }

    /// The limit on a reply's tokens. If a reply was cut off, the limit doubles for each of the job's next two
    /// attempts.
    fn output_limit(&self, job: &Job<Conversation>) -> u64 {
        let usual = self.vendor.max_output_tokens();
        match job.after {
            Some(FailureKind::CutOff) => (usual << job.attempt.saturating_sub(1).min(2)).min(OUTPUT_TOKENS_MAX),
            _ => usual,
        }
    }

    /// Lets one call go ahead of the others that share its prefix, because a cache entry can be read only once a
    /// response has started. Returns a guard if this call is the one to go ahead; the others wait until that guard is
    /// dropped.
    async fn wait_for_cache(&self, transcript: &Transcript) -> Option<OwnedMutexGuard<CachedAt>> {
        if !self.vendor.caches_prefixes() || !transcript.exchanges.is_empty() {
            return None;
        }
        let prefix = digest(
            transcript
                .tools
                .iter()
                .map(|tool| tool.name)
                .chain([transcript.dossier.as_str()]),
        );
        let cached_at = {
            let mut prefixes = self.prefixes.lock();
            if prefixes.len() >= PREFIXES_KNOWN_MAX {
                prefixes.clear();
            }
            prefixes.entry(prefix).or_default().clone()
        };
        let guard = tokio::time::timeout(WARMING_WAIT_MAX, cached_at.lock_owned())
            .await
            .ok()?;
        let is_cached = guard.is_some_and(|started| started.elapsed() <= CACHE_WARM_FOR);
        if is_cached { None } else { Some(guard) }
    }
}
