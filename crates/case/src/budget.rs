//! Reservations against the caps on dollars and tokens.
//!
//! Invariant: what is spent plus what is granted never passes a cap.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use prosecute_protocol::case::{Cap, Caps, Reservation};
use prosecute_protocol::ids::{JobId, ReservationId};
use prosecute_protocol::money::{Cost, Usage, Usd};
use prosecute_protocol::report::Spend;

/// What has become of a request for leave.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReservationState {
    Unseen,
    Waiting,
    Granted,
    /// Counted in full, until its true cost is told.
    Abandoned,
    /// Withheld or settled.
    Ended,
}

#[derive(Debug, Clone)]
struct Request {
    job: JobId,
    most: Cost,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Budget {
    spent: Cost,
    calls: u64,
    unknown_calls: u64,
    unknown_usd: Usd,
    seen: BTreeSet<ReservationId>,
    waiting: VecDeque<(ReservationId, Request)>,
    granted: BTreeMap<ReservationId, Request>,
    abandoned: BTreeMap<ReservationId, Cost>,
    /// The team's budget, once a call has not fitted it.
    exhausted: Option<String>,
    /// The first cap that a call could not fit under, and that call's bound.
    reached: Option<(Cap, Cost)>,
    /// The dearest call that cost more than its bound. Such a vendor may do so again, so no less is reserved.
    overrun: Option<Cost>,
}

impl Budget {
    pub(crate) fn request(&mut self, id: ReservationId, job: JobId, most: Cost) {
        if self.seen.insert(id.clone()) {
            self.waiting.push_back((id, Request { job, most }));
        }
    }

    pub(crate) fn settle(&mut self, id: &ReservationId, cost: Option<Cost>) {
        let most = match (self.granted.remove(id), cost.and_then(|_| self.abandoned.remove(id))) {
            (Some(request), _) => request.most,
            (None, Some(most)) => self.take_back(most),
            (None, None) => return,
        };
        self.calls += 1;
        self.spent += cost.unwrap_or(most);
        let exceeds = |cost: &Cost, bound: Cost| cost.usd > bound.usd || cost.usage.total() > bound.usage.total();
        if let Some(cost) = cost.filter(|cost| exceeds(cost, most)) {
            self.overrun = Some(dearer(cost, self.overrun.unwrap_or_default()));
        }
        if cost.is_none() {
            self.unknown_calls += 1;
            self.unknown_usd = self.unknown_usd + most.usd;
        }
    }

    /// Undoes a settlement in full.
    fn take_back(&mut self, most: Cost) -> Cost {
        let (spent, usage) = (&mut self.spent, most.usage);
        spent.usd = spent.usd.saturating_sub(most.usd);
        spent.usage.uncached_input = spent.usage.uncached_input.saturating_sub(usage.uncached_input);
        spent.usage.output = spent.usage.output.saturating_sub(usage.output);
        self.unknown_usd = self.unknown_usd.saturating_sub(most.usd);
        (self.calls, self.unknown_calls) = (self.calls - 1, self.unknown_calls - 1);
        most
    }

    pub(crate) fn reservation(&self, id: &ReservationId) -> ReservationState {
        if !self.seen.contains(id) {
            ReservationState::Unseen
        } else if self.granted.contains_key(id) {
            ReservationState::Granted
        } else if self.abandoned.contains_key(id) {
            ReservationState::Abandoned
        } else if self.waiting.iter().any(|(waiting, _)| waiting == id) {
            ReservationState::Waiting
        } else {
            ReservationState::Ended
        }
    }

    /// Answers the waiting requests in order, as far as they can be answered now.
    pub(crate) fn decide(
        &mut self,
        caps: &Caps,
        may_call: impl Fn(&JobId) -> bool,
    ) -> Vec<(ReservationId, Reservation)> {
        let mut answers = Vec::new();
        while let Some((id, mut request)) = self.waiting.pop_front() {
            request.most = dearer(request.most, self.overrun.unwrap_or_default());
            let promised = self.granted.values().fold(self.spent, |sum, granted| sum + granted.most);
            if !may_call(&request.job) {
                answers.push((id, Reservation::Withheld));
            } else if let Some(cap) = cap_passed_by(self.spent + request.most, caps) {
                // No open settlement can make room for this one.
                self.reached.get_or_insert((cap, request.most));
                answers.push((id, Reservation::Withheld));
            } else if cap_passed_by(promised + request.most, caps).is_some() {
                self.waiting.push_front((id, request));
                break;
            } else {
                self.granted.insert(id.clone(), request);
                answers.push((id, Reservation::Granted));
            }
        }
        answers
    }

    /// For a job that has ended or changed hands: whoever held these may never speak again.
    pub(crate) fn abandon(&mut self, job: &JobId) {
        self.waiting.retain(|(_, request)| request.job != *job);
        self.settle_in_full(|request| request.job == *job);
    }

    pub(crate) fn exhaust(&mut self, budget: String) {
        self.exhausted.get_or_insert(budget);
    }

    pub(crate) fn settle_all_in_full(&mut self) {
        self.settle_in_full(|_| true);
    }

    fn settle_in_full(&mut self, which: impl Fn(&Request) -> bool) {
        let held = self.granted.iter().filter(|(_, request)| which(request));
        for (id, most) in held.map(|(id, request)| (id.clone(), request.most)).collect::<Vec<_>>() {
            self.settle(&id, None);
            self.abandoned.insert(id, most);
        }
    }

    /// Nobody is left to use or settle a reservation.
    pub(crate) fn restart(&mut self) {
        self.settle_all_in_full();
        self.waiting.clear();
        (self.reached, self.exhausted) = (None, None);
    }

    pub(crate) fn granted(&self) -> impl Iterator<Item = &ReservationId> {
        self.granted.keys()
    }

    pub(crate) fn cap_reached(&self) -> Option<(Cap, Cost)> {
        self.reached
    }

    pub(crate) fn team_budget_reached(&self) -> Option<&str> {
        self.exhausted.as_deref()
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.reached.is_some() || self.exhausted.is_some()
    }

    /// Possible only where the vendor billed more than a call's bound.
    pub(crate) fn cap_broken(&self, caps: &Caps) -> Option<Cap> {
        cap_passed_by(self.spent, caps)
    }

    pub(crate) fn has_overrun(&self) -> bool {
        self.overrun.is_some()
    }

    pub(crate) fn spend(&self, priced: bool) -> Spend {
        Spend {
            usd: self.spent.usd,
            input_tokens: self.spent.usage.input(),
            output_tokens: self.spent.usage.output,
            cached_input_tokens: self.spent.usage.cache_read,
            calls: self.calls,
            unknown_calls: self.unknown_calls,
            unknown_usd: self.unknown_usd,
            priced,
        }
    }
}

fn dearer(one: Cost, other: Cost) -> Cost {
    Cost { usd: one.usd.max(other.usd), usage: std::cmp::max_by_key(other.usage, one.usage, Usage::total) }
}

fn cap_passed_by(total: Cost, caps: &Caps) -> Option<Cap> {
    if caps.usd.is_some_and(|cap| total.usd > cap) {
        Some(Cap::Usd)
    } else {
        (total.usage.total() > caps.tokens).then_some(Cap::Tokens)
    }
}
