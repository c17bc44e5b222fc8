//! Reservations against the caps on dollars and tokens.
//!
//! Invariant: what is spent plus what is granted never passes a cap.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use prosecute_protocol::{Cap, Caps, Cost, JobId, Leave, ReservationId, Spend, Usage, Usd};

#[derive(Debug, Clone)]
struct Reservation {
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
    waiting: VecDeque<(ReservationId, Reservation)>,
    granted: BTreeMap<ReservationId, Reservation>,
    /// The first cap that a call could not fit under, and that call's bound.
    reached: Option<(Cap, Cost)>,
    /// The dearest call that cost more than its bound. Such a vendor may do so again, so no less is reserved.
    overrun: Option<Cost>,
}

impl Budget {
    pub(crate) fn request(&mut self, id: ReservationId, job: JobId, most: Cost) {
        if self.seen.insert(id.clone()) {
            self.waiting.push_back((id, Reservation { job, most }));
        }
    }

    pub(crate) fn settle(&mut self, id: &ReservationId, cost: Option<Cost>) {
        let Some(Reservation { most, .. }) = self.granted.remove(id) else { return };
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

    /// Answers the waiting requests in order, as far as they can be answered now.
    pub(crate) fn decide(&mut self, caps: &Caps, may_call: impl Fn(&JobId) -> bool) -> Vec<(ReservationId, Leave)> {
        let mut answers = Vec::new();
        while let Some((id, mut request)) = self.waiting.pop_front() {
            request.most = dearer(request.most, self.overrun.unwrap_or_default());
            let promised = self.granted.values().fold(self.spent, |sum, granted| sum + granted.most);
            if !may_call(&request.job) {
                answers.push((id, Leave::Withheld));
            } else if let Some(cap) = cap_passed_by(self.spent + request.most, caps) {
                // Spending only grows, so no settlement can make room for this one.
                self.reached.get_or_insert((cap, request.most));
                answers.push((id, Leave::Withheld));
            } else if cap_passed_by(promised + request.most, caps).is_some() {
                self.waiting.push_front((id, request));
                break;
            } else {
                self.granted.insert(id.clone(), request);
                answers.push((id, Leave::Granted));
            }
        }
        answers
    }

    /// For a job whose worker broke down between a grant and its settlement.
    pub(crate) fn abandon(&mut self, job: &JobId) {
        self.settle_in_full(|reservation| reservation.job == *job);
    }

    pub(crate) fn settle_all_in_full(&mut self) {
        self.settle_in_full(|_| true);
    }

    fn settle_in_full(&mut self, which: impl Fn(&Reservation) -> bool) {
        let ids: Vec<_> = self.granted.iter().filter(|(_, held)| which(held)).map(|(id, _)| id.clone()).collect();
        for id in ids {
            self.settle(&id, None);
        }
    }

    /// Nobody is left to use or settle a reservation.
    pub(crate) fn restart(&mut self) {
        self.settle_all_in_full();
        self.waiting.clear();
        self.reached = None;
    }

    pub(crate) fn granted(&self) -> impl Iterator<Item = &ReservationId> {
        self.granted.keys()
    }

    pub(crate) fn cap_reached(&self) -> Option<(Cap, Cost)> {
        self.reached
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
