//! The pace that a vendor allows one credential and model, shared through one record by all who use them.

mod meter;
mod pace;
mod record;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::meter::Moment;
use self::pace::Pace;
use self::record::PaceRecord;
use crate::{BackendError, TypedRecords};

/// A call is admitted this long before its moment, so that asking leave for it does not make it late.
const LEAD: Duration = Duration::from_millis(150);
/// No call is booked further ahead, so that each is paced by what is known by then, and a cancelled one holds no place.
const HORIZON: Duration = Duration::from_millis(500);
const BOOKING_POLL_MAX: Duration = Duration::from_millis(500);
/// A vendor that names a very long wait is tried again after this, in case its limit was raised.
const CLOSURE: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(20);
const LEASE_POLL: Duration = Duration::from_millis(25);

/// The operator's. Rates are by the minute.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub requests: Option<NonZeroU32>,
    pub input_tokens: Option<NonZeroU32>,
    pub output_tokens: Option<NonZeroU32>,
    /// Calls under way.
    pub concurrency: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

/// What the headers of one response say of the vendor's limits.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sighting {
    pub requests: Option<Gauge>,
    pub input_tokens: Option<Gauge>,
    pub output_tokens: Option<Gauge>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gauge {
    /// By the minute.
    pub limit: NonZeroU32,
    pub remaining: u32,
    /// Until it is full again.
    pub reset: Option<Duration>,
}

pub struct Quota {
    record: Arc<PaceRecord>,
    limits: Limits,
    /// One process has no need to poll for a place more than once.
    queueing: Mutex<()>,
    booking: Mutex<()>,
}

/// One call's place. Give it to [`Quota::finish`] or [`Quota::give_back`].
pub struct Permit {
    moment: Moment,
    expected: Tokens,
    booked: Tokens,
    lease: String,
    _renewal: JoinSet<()>,
}

fn now() -> Moment {
    nanoseconds(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn time_to(moment: Moment) -> Duration {
    Duration::from_nanos(moment.saturating_sub(now()))
}

/// A timer takes a millisecond, even for no time.
async fn wait_for(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

impl Permit {
    /// Returns at the moment that was booked.
    pub async fn come_due(&mut self) {
        wait_for(time_to(self.moment)).await;
        self.moment = now();
    }
}

impl Quota {
    /// All who give the same key share the quota.
    pub fn new(records: TypedRecords, key: String, limits: Limits) -> Self {
        let record = Arc::new(PaceRecord::new(records, key));
        Self { record, limits, queueing: Mutex::default(), booking: Mutex::default() }
    }

    /// Waits until a call of about this size is nearly due. The inner error is the wait of a quota that is closed.
    pub async fn admit(&self, expected: Tokens) -> Result<Result<Permit, Duration>, BackendError> {
        let asked = Instant::now();
        if let Some(wait) = self.record.update(|pace| (pace.closed.0 > now()).then(|| time_to(pace.closed.1))).await? {
            return Ok(Err(wait));
        }
        let lease = format!("{:x}", fastrand::u64(..));
        let renewal = self.take_place(&lease).await?;
        loop {
            let (moment, booked) = self.book(expected, asked).await?;
            let wait = time_to(moment).saturating_sub(LEAD);
            wait_for(wait).await;
            // Another worker may have been throttled meanwhile.
            if wait.is_zero() || self.record.update(|pace| pace.paused_until <= moment).await? {
                return Ok(Ok(Permit { moment, expected, booked, lease, _renewal: renewal }));
            }
        }
    }

    async fn book(&self, expected: Tokens, mut asked: Instant) -> Result<(Moment, Tokens), BackendError> {
        let _next_in_line = self.booking.lock().await;
        loop {
            let book = |pace: &mut Pace| {
                let (likely, horizon) = (pace.likely(expected), now() + nanoseconds(HORIZON));
                (pace.book(&self.limits, likely, now(), horizon), likely, horizon)
            };
            let (moment, likely, horizon) = self.record.update_as_of(asked, book).await?;
            if moment <= horizon {
                return Ok((moment, likely));
            }
            // By chance within the horizon, so that no process always comes first.
            let early = HORIZON.mul_f64(0.5 + fastrand::f64() / 2.0);
            sleep(time_to(moment).saturating_sub(early).min(BOOKING_POLL_MAX)).await;
            asked = Instant::now();
        }
    }

    async fn take_place(&self, lease: &str) -> Result<JoinSet<()>, BackendError> {
        let Some(most) = self.limits.concurrency else { return Ok(JoinSet::new()) };
        let take = move |pace: &mut Pace, lease: &str| pace.lease(lease, most, now(), now() + nanoseconds(LEASE));
        let _next_in_line = self.queueing.lock().await;
        while !self.record.update(|pace| take(pace, lease)).await? {
            sleep(LEASE_POLL).await;
        }
        let (record, lease) = (self.record.clone(), lease.to_owned());
        Ok(JoinSet::from_iter([async move {
            loop {
                sleep(LEASE / 4).await;
                let _renewed = record.update(|pace| take(pace, &lease)).await;
            }
        }]))
    }

    /// `used` is None where the vendor did not say.
    pub async fn finish(&self, permit: Permit, used: Option<Tokens>, sighting: Sighting) -> Result<(), BackendError> {
        let Permit { moment, expected, booked, lease, _renewal: renewal } = permit;
        drop(renewal);
        self.record
            .update(|pace| {
                pace.release(&lease);
                pace.correct(&self.limits, booked, used.or(Some(booked)));
                pace.learn(&sighting, moment);
                if let Some(used) = used.filter(|used| used.output > 0 && pace.is_limited(&self.limits)) {
                    pace.compare(expected, used);
                }
            })
            .await
    }

    /// For a call that is not made after all.
    pub async fn give_back(&self, permit: Permit) -> Result<(), BackendError> {
        let Permit { booked, lease, _renewal: renewal, .. } = permit;
        drop(renewal);
        self.record
            .update(|pace| {
                pace.release(&lease);
                pace.correct(&self.limits, booked, None);
            })
            .await
    }

    /// The vendor names a wait that nobody would sit out, so for a while calls fail without being made.
    pub async fn close(&self, wait: Duration) -> Result<(), BackendError> {
        let closed = [CLOSURE, wait].map(|time| now().saturating_add(nanoseconds(time)));
        self.record.update(|pace| pace.closed = closed.into()).await
    }

    /// One caller was throttled, so all wait.
    pub async fn pause(&self, wait: Duration) -> Result<(), BackendError> {
        let until = now().saturating_add(nanoseconds(wait));
        self.record.update(|pace| pace.paused_until = pace.paused_until.max(until)).await
    }
}
