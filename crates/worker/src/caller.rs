//! Gets one reply from a vendor: paced, paid for in advance, and tried again where that can help.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use prosecute_backend::{Assignment, Quota, Tokens};
use prosecute_protocol::case::Reservation;
use prosecute_protocol::ids::ReservationId;
use prosecute_protocol::job::{Conversation, Failure, FailureKind, Job};
use prosecute_protocol::money::Cost;
use prosecute_protocol::text::digest;
use prosecute_telemetry::{metrics, spans};
use tokio::sync::OwnedMutexGuard;

use crate::estimate::BYTES_PER_TOKEN;
use crate::model::{ModelName, OUTPUT_TOKENS_MAX};
use crate::prices::Price;
use crate::transcript::{Reply, Transcript};
use crate::vendor::{CallError, Called, Vendor};

/// What a vendor adds to a prompt unseen: its own words on tools, and the marks between turns.
const HIDDEN_TOKENS_MAX: u64 = 1024;
/// What is booked against a quota on output, until the vendor has counted a call.
const OUTPUT_TOKENS_EXPECTED: u64 = 1000;
const RETRIES_MAX: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// A throttle that names its wait is no fault, so more of them are borne.
const NAMED_WAITS_MAX: u32 = 8;
const WAIT_MAX: Duration = Duration::from_secs(5 * 60);
/// Under the shortest time for which a vendor keeps a cache entry.
const CACHE_WARM_FOR: Duration = Duration::from_secs(4 * 60);
const WARMING_WAIT_MAX: Duration = Duration::from_secs(60);
const PREFIXES_KNOWN_MAX: usize = 1024;

/// When a response to a prompt's shared prefix last started.
type Warmth = Option<Instant>;

pub(crate) struct Caller {
    name: ModelName,
    is_fallback: bool,
    vendor: Vendor,
    price: Price,
    quota: Quota,
    prefixes: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Warmth>>>>,
}

/// The last call of a conversation, as the vendor counted it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Counted {
    request_bytes: usize,
    tokens: u64,
}

impl Caller {
    pub(crate) fn new(name: ModelName, is_fallback: bool, vendor: Vendor, price: Price, quota: Quota) -> Self {
        metrics::THROTTLES.add(0.0, [&name.to_string()]);
        metrics::QUOTA_WAIT.add(0.0, [&name.to_string()]);
        Self { name, is_fallback, vendor, price, quota, prefixes: Mutex::default() }
    }

    pub(crate) fn served(&self) -> Option<String> {
        self.vendor.served()
    }

    pub(crate) async fn reply(
        &self,
        assignment: &Assignment<Conversation>,
        transcript: &Transcript,
        counted: &mut Option<Counted>,
    ) -> Result<Reply, Failure> {
        let mut backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).with_max_times(RETRIES_MAX).with_jitter().build();
        let mut named_waits = 0;
        loop {
            let error = match self.attempt(assignment, transcript, counted).await? {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let is_throttle = error.kind == FailureKind::Throttled;
            let wait = match error.wait {
                _ if !error.is_retryable => None,
                Some(wait) if is_throttle => {
                    named_waits += 1;
                    (named_waits <= NAMED_WAITS_MAX).then_some(wait)
                }
                named => backoff.next().map(|own| named.unwrap_or(if is_throttle { own * 4 } else { own })),
            };
            match wait.filter(|wait| *wait <= WAIT_MAX) {
                Some(wait) if is_throttle => self.quota.pause(wait).await?,
                Some(wait) => tokio::time::sleep(wait).await,
                None => {
                    if let Some(wait) = wait.filter(|_| is_throttle) {
                        self.quota.close(wait).await?;
                        return Err(self.vendor.long_wait(wait));
                    }
                    return Err(self.vendor.failure(&error));
                }
            }
        }
    }

    /// One HTTP attempt under one reservation. The outer error means that no attempt could be made.
    async fn attempt(
        &self,
        assignment: &Assignment<Conversation>,
        transcript: &Transcript,
        counted: &mut Option<Counted>,
    ) -> Result<Result<Reply, CallError>, Failure> {
        let mut warming = self.wait_for_cache(transcript).await;
        let output = self.output_limit(&assignment.job);
        let request = self.vendor.request(transcript, output);
        let request_bytes = request.len();
        // A token is at least one byte. Echoed thinking may be more tokens than bytes, but was counted as output.
        let by_count = counted
            .map_or(0, |last| last.tokens.saturating_add(request_bytes.saturating_sub(last.request_bytes) as u64));
        let most = self.price.most(by_count.max(request_bytes as u64).saturating_add(HIDDEN_TOKENS_MAX), output);
        let input = (request_bytes as f64 / BYTES_PER_TOKEN) as u64;
        let admitted =
            self.waiting(self.quota.admit(Tokens { input, output: output.min(OUTPUT_TOKENS_EXPECTED) })).await?;
        let mut permit = admitted.map_err(|wait| self.vendor.long_wait(wait))?;
        let id = ReservationId::from_random(fastrand::u128(..));
        if assignment.reserve(&id, most).await? == Reservation::Withheld {
            self.quota.give_back(permit).await?;
            return Err(Failure::new(FailureKind::Withheld, "the case allows no more calls"));
        }
        self.waiting(permit.come_due()).await;
        let on_start = || {
            if let Some(mut warmth) = warming.take() {
                *warmth = Some(Instant::now());
            }
        };
        let Called { usage, result, sighting } = self.observed(self.vendor.call(request, on_start), most).await;
        let (used, cost) = usage.map(|usage| (self.vendor.against_quota(usage), self.price.cost(usage))).unzip();
        let settling = assignment.settle(&id, cost, self.is_fallback.then(|| self.name.to_string()));
        let (finished, settled) = tokio::join!(self.quota.finish(permit, used, sighting), settling);
        finished.and(settled)?;
        if result.is_ok() {
            let input = usage.map_or(most.usage.total(), |usage| usage.total());
            *counted = Some(Counted { request_bytes, tokens: input });
        }
        Ok(result)
    }

    async fn waiting<T>(&self, for_quota: impl Future<Output = T>) -> T {
        let (started, result) = (Instant::now(), for_quota.await);
        metrics::QUOTA_WAIT.add(started.elapsed().as_secs_f64(), [&self.name.to_string()]);
        result
    }

    async fn observed(&self, call: impl Future<Output = Called>, most: Cost) -> Called {
        let (provider, model) = self.name.by_convention();
        let (span, started, called) =
            (spans::model_call(provider, model, most.usage.output), Instant::now(), call.await);
        let error = called.result.as_ref().err().map(|error| error.kind);
        spans::note_cost(&span, called.usage.map(|usage| self.price.cost(usage)), most.usd);
        error.inspect(|kind| spans::note_failure(&span, *kind));
        metrics::CALL_SECONDS
            .record(started.elapsed().as_secs_f64(), [provider, model, error.map_or("", FailureKind::as_str)]);
        metrics::THROTTLES.add((error == Some(FailureKind::Throttled)).into(), [&self.name.to_string()]);
        called
    }

    fn output_limit(&self, job: &Job<Conversation>) -> u64 {
        let usual = self.vendor.max_output_tokens();
        match job.after {
            Some(FailureKind::CutOff) => (usual << job.attempt.saturating_sub(1).min(2)).min(OUTPUT_TOKENS_MAX),
            _ => usual,
        }
    }

    /// A cache entry can be read only once a response has started, so one call goes first. That one gets the guard.
    async fn wait_for_cache(&self, transcript: &Transcript) -> Option<OwnedMutexGuard<Warmth>> {
        if !self.vendor.caches_prefixes() || !transcript.exchanges.is_empty() {
            return None;
        }
        let prefix = digest(transcript.tools.iter().map(|tool| tool.name).chain([transcript.dossier.as_str()]));
        let warmth = {
            let mut prefixes = self.prefixes.lock().unwrap_or_else(PoisonError::into_inner);
            if prefixes.len() >= PREFIXES_KNOWN_MAX {
                prefixes.clear();
            }
            prefixes.entry(prefix).or_default().clone()
        };
        let guard = tokio::time::timeout(WARMING_WAIT_MAX, warmth.lock_owned()).await.ok()?;
        guard.is_none_or(|started| started.elapsed() > CACHE_WARM_FOR).then_some(guard)
    }
}
