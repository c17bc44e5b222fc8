//! The state of one quota, and its arithmetic. Time is an argument.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::meter::{MINUTE, Meter, Moment, Rate};
use super::{Gauge, Limits, Sighting, Tokens};

/// Calls arrive a little off their moments, so the pace stays this far under the operator's limit.
const HEADROOM_PERCENT: u64 = 3;
/// Of the vendor's bucket, this much is left for calls that it has not counted yet.
const BUCKET_SPARED_PERCENT: u32 = 10;
/// A booking of more would stop the fleet for hours on one absurd count.
const MINUTES_BOOKED_MAX: u32 = 10;

/// The weight of the last call in what is expected of the next.
const LEARNING_RATE: f64 = 0.2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pace {
    /// Requests, input tokens and output tokens.
    dimensions: [Dimension; 3],
    pub(super) paused_until: Moment,
    /// Until the first moment no call is even tried, since the vendor has said to wait for the second.
    pub(super) closed: (Moment, Moment),
    /// Input and output tokens that calls have lately used, for each one that was expected.
    used_for_expected: [Option<f64>; 2],
    /// Calls under way, each with the moment at which its worker is taken for dead.
    leases: BTreeMap<String, Moment>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Dimension {
    /// An even pace, which is safe however the vendor counts.
    ours: Meter,
    /// The vendor's bucket, as its headers last showed it.
    theirs: Meter,
    their_limit: Option<NonZeroU32>,
}

impl Dimension {
    fn meters(&mut self, our_limit: Option<NonZeroU32>) -> impl Iterator<Item = (&mut Meter, Rate, u32)> {
        let most = |limit: NonZeroU32| limit.get().saturating_mul(MINUTES_BOOKED_MAX);
        let interval = |limit: NonZeroU32| MINUTE.div_ceil(limit.get().into());
        let ours = our_limit.map(|limit| {
            (&mut self.ours, Rate { interval: interval(limit) * (100 + HEADROOM_PERCENT) / 100, burst: 1 }, most(limit))
        });
        let theirs = self.their_limit.map(|limit| {
            let burst = limit.get() - limit.get() / (100 / BUCKET_SPARED_PERCENT);
            (&mut self.theirs, Rate { interval: interval(limit), burst }, most(limit))
        });
        ours.into_iter().chain(theirs)
    }
}

fn amounts(requests: u64, tokens: Tokens) -> [u64; 3] {
    [requests, tokens.input, tokens.output]
}

fn at_most(amount: u64, most: u32) -> u32 {
    amount.try_into().map_or(most, |amount: u32| amount.min(most))
}

impl Pace {
    fn each_meter(&mut self, limits: &Limits) -> impl Iterator<Item = (usize, (&mut Meter, Rate, u32))> {
        let ours = [limits.requests, limits.input_tokens, limits.output_tokens];
        let dimensions = self.dimensions.iter_mut().zip(ours).enumerate();
        dimensions.flat_map(|(index, (dimension, limit))| dimension.meters(limit).map(move |meter| (index, meter)))
    }

    pub(super) fn is_limited(&mut self, limits: &Limits) -> bool {
        self.each_meter(limits).next().is_some()
    }

    /// Takes or renews a place among the calls under way. Returns false if there is none.
    pub(super) fn lease(&mut self, id: &str, most: NonZeroU32, now: Moment, until: Moment) -> bool {
        self.leases.retain(|_, end| *end > now);
        let has_place = self.leases.contains_key(id) || self.leases.len() < most.get() as usize;
        if has_place {
            self.leases.insert(id.to_owned(), until);
        }
        has_place
    }

    pub(super) fn release(&mut self, id: &str) {
        self.leases.remove(id);
    }

    /// What a call is likely to use, going by how the last ones compared with what was expected of them.
    pub(super) fn likely(&self, expected: Tokens) -> Tokens {
        let scaled = |tokens: u64, index: usize| (tokens as f64 * self.used_for_expected[index].unwrap_or(1.0)) as u64;
        Tokens { input: scaled(expected.input, 0), output: scaled(expected.output, 1) }
    }

    pub(super) fn compare(&mut self, expected: Tokens, used: Tokens) {
        for (ratio, (expected, used)) in
            self.used_for_expected.iter_mut().zip([(expected.input, used.input), (expected.output, used.output)])
        {
            let last = (used as f64 / expected.max(1) as f64).min(100.0);
            *ratio = Some(ratio.map_or(last, |ratio| ratio + LEARNING_RATE * (last - ratio)));
        }
    }

    /// The moment at which a call of this size may go. It is booked only if that is no later than `horizon`.
    pub(super) fn book(&mut self, limits: &Limits, tokens: Tokens, now: Moment, horizon: Moment) -> Moment {
        let (wanted, from) = (amounts(1, tokens), now.max(self.paused_until));
        let book = |pace: &mut Self, from| {
            let meters = pace.each_meter(limits);
            meters.map(|(index, (meter, rate, most))| meter.book(rate, at_most(wanted[index], most), from)).max()
        };
        // Every meter must count the call at the moment that the slowest allows.
        let moment = book(&mut self.clone(), from).unwrap_or(from);
        if moment <= horizon {
            book(self, moment);
        }
        moment
    }

    /// `used` is None for a call that was never made.
    pub(super) fn correct(&mut self, limits: &Limits, booked: Tokens, used: Option<Tokens>) {
        let (booked, used) = (amounts(1, booked), used.map_or([0; 3], |used| amounts(1, used)));
        for (index, (meter, rate, most)) in self.each_meter(limits) {
            meter.correct(rate, at_most(booked[index], most), at_most(used[index], most));
        }
    }

    /// What the vendor had left at some moment. It is less than we thought where others use the same key.
    pub(super) fn learn(&mut self, sighting: &Sighting, at: Moment) {
        let gauges = [sighting.requests, sighting.input_tokens, sighting.output_tokens];
        for (dimension, gauge) in self.dimensions.iter_mut().zip(gauges) {
            let Some(Gauge { limit, remaining, reset }) = gauge else { continue };
            dimension.their_limit = Some(limit);
            let used = u64::from(limit.get().saturating_sub(remaining));
            dimension.theirs.raise_to(at + used * MINUTE.div_ceil(limit.get().into()));
            // A vendor that counts by windows gives nothing back until its reset.
            if let Some(reset) = reset.filter(|_| remaining == 0) {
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
        Limits { requests, input_tokens, output_tokens, concurrency: None }
    }

    /// In hundredths of a second from now.
    fn bookings(pace: &mut Pace, limits: &Limits, tokens: Tokens, calls: usize) -> Vec<u64> {
        (0..calls).map(|_| (pace.book(limits, tokens, NOW, Moment::MAX) - NOW) / (SECOND / 100)).collect()
    }

    #[test]
    fn the_tightest_limit_sets_an_even_pace() {
        let tokens = Tokens { input: 1000, output: 100 };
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
        let (limits, booked) = (limits(0, 0, 6000), Tokens { input: 0, output: 100 });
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
            let gauge = Gauge { limit: NonZeroU32::new(60).unwrap(), remaining, reset: Some(Duration::from_secs(20)) };
            let mut pace = Pace::default();
            pace.learn(&Sighting { requests: Some(gauge), ..Sighting::default() }, NOW);
            bookings(&mut pace, &limits(0, 0, 0), Tokens::default(), 4)
        };
        assert_eq!(after(50), [0, 0, 0, 0]);
        assert_eq!(after(8), [0, 0, 100, 200]);
        assert_eq!(after(0), [2000, 2000, 2000, 2000]);
    }

    #[test]
    fn a_call_that_is_far_off_or_never_made_holds_nobody_up() {
        let (mut pace, limits, tokens) = (Pace::default(), limits(60, 0, 0), Tokens::default());
        assert_eq!([(); 3].map(|()| pace.book(&limits, tokens, NOW, NOW) > NOW), [false, true, true]);
        pace.correct(&limits, tokens, None);
        assert_eq!(bookings(&mut pace, &limits, tokens, 2), [0, 103]);
    }

    #[test]
    fn what_calls_use_is_learnt_from_the_first_on() {
        let (mut pace, expected) = (Pace::default(), Tokens { input: 1000, output: 1000 });
        pace.compare(expected, Tokens { input: 500, output: 6000 });
        assert_eq!(pace.likely(Tokens { input: 4000, output: 1000 }), Tokens { input: 2000, output: 6000 });
    }

    #[test]
    fn a_dead_workers_lease_runs_out() {
        let (mut pace, one) = (Pace::default(), NonZeroU32::MIN);
        assert!(pace.lease("dead", one, NOW, NOW + SECOND) && !pace.lease("next", one, NOW, NOW + SECOND));
        assert!(pace.lease("next", one, NOW + SECOND, NOW + MINUTE));
    }
}
