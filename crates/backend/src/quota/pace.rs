//! The stored state of one quota, and its arithmetic. There is no I/O here, and time is an argument.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::meter::{MINUTE, Meter, Moment, Rate};
use super::{Limits, RateLimitHeaders, RateLimitStatus, Tokens};

/// Calls arrive a little off their booked moments, so the pace stays this far under the operator's limit.
const HEADROOM_PERCENT: u64 = 3;
/// This much of the vendor's limit is left unused, for calls that the vendor has not counted yet.
const BUCKET_SPARED_PERCENT: u32 = 10;
/// One call counts for at most this many minutes of a limit. Otherwise one absurd count could stop the fleet for hours.
const MINUTES_BOOKED_MAX: u32 = 10;

/// The weight of the last call in the estimate for the next call.
const LEARNING_RATE: f64 = 0.2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pace {
    /// Requests, input tokens and output tokens, in that order.
    dimensions: [Dimension; 3],
    pub(super) paused_until: Moment,
    /// No call is tried until the first moment, because the vendor has asked to wait until the second moment.
    pub(super) closed: (Moment, Moment),
    /// For input and for output: the ratio of the tokens that recent calls used to the tokens that were expected.
    used_for_expected: [Option<f64>; 2],
    /// The calls in progress, each with the moment at which its worker is taken for dead.
    leases: BTreeMap<String, Moment>,
}

/// The state of the limits on one thing: requests, input tokens or output tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Dimension {
    /// Spreads the operator's limit evenly over time, which is safe however the vendor counts.
    #[serde(rename = "ours")]
    operator: Meter,
    /// Follows the vendor's token bucket, as its headers last showed it.
    #[serde(rename = "theirs")]
    vendor: Meter,
    #[serde(rename = "their_limit")]
    vendor_limit: Option<NonZeroU32>,
}

/// A meter that has a limit to enforce.
struct ActiveMeter<'a> {
    meter: &'a mut Meter,
    rate: Rate,
    per_minute: NonZeroU32,
    /// An index into [`Pace::dimensions`].
    dimension: usize,
}

impl ActiveMeter<'_> {
    /// Picks this meter's amount from the [`amounts`] of a call, and caps it at [`MINUTES_BOOKED_MAX`].
    fn amount(&self, amounts: [u64; 3]) -> u32 {
        let cap = self.per_minute.get().saturating_mul(MINUTES_BOOKED_MAX);
        amounts[self.dimension].try_into().unwrap_or(cap).min(cap)
    }
}

/// Returns what one call takes of each dimension.
fn amounts(tokens: Tokens) -> [u64; 3] {
    [1, tokens.input, tokens.output]
}

/// Returns the nanoseconds that one unit takes under a limit.
fn interval(per_minute: NonZeroU32) -> u64 {
    MINUTE.div_ceil(per_minute.get().into())
}

impl Pace {
    fn active_meters(&mut self, limits: &Limits) -> Vec<ActiveMeter<'_>> {
        let operator_limits = [limits.requests, limits.input_tokens, limits.output_tokens];
        let mut meters = Vec::new();
        for (dimension, state) in self.dimensions.iter_mut().enumerate() {
            if let Some(per_minute) = operator_limits[dimension] {
                let rate = Rate {
                    interval: interval(per_minute) * (100 + HEADROOM_PERCENT) / 100,
                    burst: 1,
                };
                meters.push(ActiveMeter {
                    meter: &mut state.operator,
                    rate,
                    per_minute,
                    dimension,
                });
            }
            if let Some(per_minute) = state.vendor_limit {
                let burst = per_minute.get() - per_minute.get() / (100 / BUCKET_SPARED_PERCENT);
                let rate = Rate {
                    interval: interval(per_minute),
                    burst,
                };
                meters.push(ActiveMeter {
                    meter: &mut state.vendor,
                    rate,
                    per_minute,
                    dimension,
                });
            }
        }
        meters
    }

    /// Whether the operator or the vendor has set any rate limit.
    pub(super) fn is_limited(&mut self, limits: &Limits) -> bool {
        !self.active_meters(limits).is_empty()
    }

    /// Takes or renews a place among the calls in progress. Returns false if all `limit` places are taken.
    pub(super) fn lease(&mut self, id: &str, limit: NonZeroU32, now: Moment, until: Moment) -> bool {
        self.leases.retain(|_, end| *end > now);
        let has_place = self.leases.contains_key(id) || self.leases.len() < limit.get() as usize;
        if has_place {
            self.leases.insert(id.to_owned(), until);
        }
        has_place
    }

    pub(super) fn release(&mut self, id: &str) {
        self.leases.remove(id);
    }

    /// Estimates what a call will use, from how recent calls compared with what was expected of them.
    pub(super) fn likely_use(&self, expected: Tokens) -> Tokens {
        let scaled = |tokens: u64, index: usize| (tokens as f64 * self.used_for_expected[index].unwrap_or(1.0)) as u64;
        Tokens {
            input: scaled(expected.input, 0),
            output: scaled(expected.output, 1),
        }
    }

    /// Updates the estimate of [`Self::likely_use`] with a finished call.
    pub(super) fn learn_use(&mut self, expected: Tokens, used: Tokens) {
        let pairs = [(expected.input, used.input), (expected.output, used.output)];
        for (ratio, (expected, used)) in self.used_for_expected.iter_mut().zip(pairs) {
            let last = (used as f64 / expected.max(1) as f64).min(100.0);
            *ratio = Some(ratio.map_or(last, |ratio| ratio + LEARNING_RATE * (last - ratio)));
        }
    }

    /// Returns the first moment at which a call of this size may be made. The call is booked only if that moment is no
    /// later than `horizon`.
    pub(super) fn book(&mut self, limits: &Limits, tokens: Tokens, now: Moment, horizon: Moment) -> Moment {
        // Every meter must count the call at the moment that the slowest meter allows. That moment is found by booking
        // the call on a copy of the meters first.
        let moment = self
            .clone()
            .book_on_each_meter(limits, tokens, now.max(self.paused_until));
        if moment <= horizon {
            self.book_on_each_meter(limits, tokens, moment);
        }
        moment
    }

    /// Books a call on each meter, no earlier than `from`, and returns the latest moment that a meter gave.
    fn book_on_each_meter(&mut self, limits: &Limits, tokens: Tokens, from: Moment) -> Moment {
        let book = |active: ActiveMeter<'_>| {
            let amount = active.amount(amounts(tokens));
            active.meter.book(active.rate, amount, from)
        };
        self.active_meters(limits).into_iter().map(book).max().unwrap_or(from)
    }

    /// Replaces what was booked for a call by what the call used. `used` is `None` for a call that was never made.
    pub(super) fn correct(&mut self, limits: &Limits, booked: Tokens, used: Option<Tokens>) {
        for active in self.active_meters(limits) {
            let booked = active.amount(amounts(booked));
            let used = used.map_or(0, |used| active.amount(amounts(used)));
            active.meter.correct(active.rate, booked, used);
        }
    }

    /// Records what the vendor had left at the moment `at`. That is less than the meters show if other programs use the
    /// same key.
    pub(super) fn learn_vendor_limits(&mut self, headers: &RateLimitHeaders, at: Moment) {
        let gauges = [headers.requests, headers.input_tokens, headers.output_tokens];
        for (dimension, gauge) in self.dimensions.iter_mut().zip(gauges) {
            let Some(RateLimitStatus {
                limit,
                remaining,
                reset,
            }) = gauge
            else {
                continue;
            };
            dimension.vendor_limit = Some(limit);
            let used = u64::from(limit.get().saturating_sub(remaining));
            dimension.vendor.raise_to(at + used * interval(limit));
            // A vendor that counts in fixed windows allows nothing more until its reset.
            if remaining == 0
                && let Some(reset) = reset
            {
                self.paused_until = self.paused_until.max(at + reset.as_nanos().min(MINUTE.into()) as u64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const NOW: Moment = 1_900_000_000_000_000_000;
    const SECOND: u64 = MINUTE / 60;

    fn limits(requests: u32, input_tokens: u32, output_tokens: u32) -> Limits {
        let [requests, input_tokens, output_tokens] = [requests, input_tokens, output_tokens].map(NonZeroU32::new);
        Limits {
            requests,
            input_tokens,
            output_tokens,
            concurrency: None,
        }
    }

    /// Books several calls, and returns their moments in hundredths of a second from `NOW`.
    fn bookings(pace: &mut Pace, limits: &Limits, tokens: Tokens, calls: usize) -> Vec<u64> {
        let moments = std::iter::repeat_with(|| pace.book(limits, tokens, NOW, Moment::MAX));
        moments
            .take(calls)
            .map(|moment| (moment - NOW) / (SECOND / 100))
            .collect()
    }

    #[test]
    fn the_tightest_limit_sets_an_even_pace() {
        let tokens = Tokens {
            input: 1000,
            output: 100,
        };
        for (limits, expected) in [
            (limits(0, 0, 0), [0, 0, 0]),
            (limits(60, 600_000, 60_000), [0, 103, 206]),
            (limits(600, 30_000, 60_000), [0, 206, 412]),
            (limits(600, 600_000, 2000), [0, 309, 618]),
        ] {
            assert_eq!(bookings(&mut Pace::default(), &limits, tokens, 3), expected);
        }
    }

    #[test]
    fn a_call_is_paid_for_by_what_it_used() {
        let limits = limits(0, 0, 6000);
        let booked = Tokens { input: 0, output: 100 };
        for (output, next) in [(0, 0), (100, 103), (1000, 1030), (u64::MAX, 61_800)] {
            let mut pace = Pace::default();
            pace.book(&limits, booked, NOW, NOW);
            pace.correct(&limits, booked, Some(Tokens { input: 0, output }));
            assert_eq!(bookings(&mut pace, &limits, booked, 1), [next]);
        }
    }

    #[test]
    fn the_vendors_headers_set_the_pace_once_its_bucket_is_low() {
        let after = |remaining| {
            let gauge = RateLimitStatus {
                limit: NonZeroU32::new(60).unwrap(),
                remaining,
                reset: Some(Duration::from_secs(20)),
            };
            let mut pace = Pace::default();
            pace.learn_vendor_limits(
                &RateLimitHeaders {
                    requests: Some(gauge),
                    ..RateLimitHeaders::default()
                },
                NOW,
            );
            bookings(&mut pace, &limits(0, 0, 0), Tokens::default(), 4)
        };
        assert_eq!(after(50), [0, 0, 0, 0]);
        assert_eq!(after(8), [0, 0, 100, 200]);
        assert_eq!(after(0), [2000, 2000, 2000, 2000]);
    }

    #[test]
    fn a_call_that_is_far_off_or_never_made_delays_no_other_call() {
        let mut pace = Pace::default();
        let limits = limits(60, 0, 0);
        let tokens = Tokens::default();
        assert_eq!(
            [(); 3].map(|()| pace.book(&limits, tokens, NOW, NOW) > NOW),
            [false, true, true]
        );
        pace.correct(&limits, tokens, None);
        assert_eq!(bookings(&mut pace, &limits, tokens, 2), [0, 103]);
    }

    #[test]
    fn what_calls_use_is_learnt_from_the_first_on() {
        let mut pace = Pace::default();
        pace.learn_use(
            Tokens {
                input: 1000,
                output: 1000,
            },
            Tokens {
                input: 500,
                output: 6000,
            },
        );
        assert_eq!(
            pace.likely_use(Tokens {
                input: 4000,
                output: 1000
            }),
            Tokens {
                input: 2000,
                output: 6000
            }
        );
    }

    #[test]
    fn a_dead_workers_lease_runs_out() {
        let mut pace = Pace::default();
        let one = NonZeroU32::MIN;
        assert!(pace.lease("dead", one, NOW, NOW + SECOND));
        assert!(!pace.lease("next", one, NOW, NOW + SECOND));
        assert!(pace.lease("next", one, NOW + SECOND, NOW + MINUTE));
    }
}
