//! Enforces one rate. The `governor` crate does the arithmetic, on a state that is stored in a shared record.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::RateLimiter;
use governor::clock::FakeRelativeClock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{NotKeyed, StateStore};
use serde::{Deserialize, Serialize};

/// Nanoseconds since the Unix epoch.
pub(super) type Moment = u64;

pub(super) const MINUTE: u64 = 60_000_000_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Rate {
    /// The nanoseconds that one unit, a request or a token, takes.
    pub(super) interval: u64,
    /// How many units may be used at once.
    pub(super) burst: u32,
}

/// The state of one rate: the moment by which the rate will have caught up with everything that was booked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Meter(Moment);

/// Lets `governor` read and update a meter's state.
struct Borrowed<'a>(&'a Cell<Moment>);

impl StateStore for Borrowed<'_> {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (outcome, next) = decide(Some(self.0.get().into()))?;
        self.0.set(next.as_u64());
        Ok(outcome)
    }
}

impl Meter {
    /// Books `amount` units at the first moment, from `from` on, that the rate allows, and returns that moment. Each
    /// caller gets its own moment, so callers that wait do not all start together.
    pub(super) fn book(&mut self, rate: Rate, amount: u32, from: Moment) -> Moment {
        let Some(amount) = NonZeroU32::new(amount) else {
            return from;
        };
        let Some(quota) = governor::Quota::with_period(Duration::from_nanos(rate.interval)) else {
            return from;
        };
        // An amount larger than the burst is allowed once the rate has caught up, and delays the bookings after it.
        let quota = quota.allow_burst(amount.max(NonZeroU32::new(rate.burst).unwrap_or(amount)));
        let state = Cell::new(self.0);
        let clock = FakeRelativeClock::default();
        let limiter = RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(quota, Borrowed(&state), clock.clone());
        clock.advance(Duration::from_nanos(from));
        let mut moment = from;
        if let Ok(Err(not_until)) = limiter.check_n(amount) {
            moment = not_until.earliest_possible().as_u64();
            clock.advance(Duration::from_nanos(moment - from));
            let _booked = limiter.check_n(amount);
        }
        self.0 = state.get();
        moment
    }

    /// Adjusts the meter for a call that used another amount than was booked for it.
    pub(super) fn correct(&mut self, rate: Rate, booked: u32, used: u32) {
        let cost = |amount: u32| rate.interval.saturating_mul(amount.into());
        self.0 = self.0.saturating_add(cost(used)).saturating_sub(cost(booked));
    }

    pub(super) fn raise_to(&mut self, moment: Moment) {
        self.0 = self.0.max(moment);
    }
}
