//! The arithmetic of one team's spending in the current day and month. There is no I/O here, and time is an argument.
//!
//! Invariant: what is spent, plus what is reserved for calls in progress, never exceeds a budget. A call's reservation
//! is released only in the same write that charges its cost.

use std::collections::BTreeMap;

use prosecute_backend::Revision;
use prosecute_case::{Case, ReservationState};
use prosecute_protocol::ids::{CaseId, JobId, ReservationId};
use prosecute_protocol::money::Usd;
use prosecute_protocol::time;
use prosecute_protocol::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::BudgetDecision;

/// A team is warned when it has spent this much of a budget.
const WARNING_PERCENT: u128 = 80;

/// A team's daily and monthly budgets, in the order of [`Account::periods`].
pub(super) type BudgetLimits = [Option<Usd>; 2];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    /// The current day and the current month.
    pub(super) periods: [Period; 2],
    /// The cases that have reserved money, and have not been seen to close.
    cases: BTreeMap<CaseId, CaseBalance>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Period {
    /// A UTC date such as `2031-04-01`, or a month such as `2031-04`.
    pub(super) name: String,
    pub(super) spent: Usd,
    /// The budget for which a warning has been sent. If the budget is raised, the new amount gets its own warning.
    #[serde(rename = "warned_at")]
    pub(super) warned_for: Option<Usd>,
}

impl Period {
    pub(super) fn is_nearly_spent(&self, budget: Usd) -> bool {
        u128::from(self.spent.0) * 100 >= u128::from(budget.0) * WARNING_PERCENT
    }
}

/// What one open case has been charged and has reserved.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct CaseBalance {
    /// The revision of the case's journal that was last seen. A coordinator with an older view must not undo anything.
    revision: Revision,
    /// What the case had spent at that revision.
    charged: Usd,
    #[serde(rename = "holds")]
    reservations: BTreeMap<ReservationId, (JobId, Usd)>,
}

/// A call to a model that a worker wants to make.
#[derive(Clone, Copy)]
pub(crate) struct PlannedCall<'a> {
    pub(crate) reservation: &'a ReservationId,
    pub(crate) job: &'a JobId,
    pub(crate) max_cost: Usd,
}

impl Account {
    /// Starts a new day or month if `now` lies in one. Periods never move backwards, since clocks differ a little.
    pub(super) fn advance_to(&mut self, now: Timestamp) {
        for (period, name) in self.periods.iter_mut().zip([time::day(now), time::month(now)]) {
            if period.name < name {
                *period = Period {
                    name,
                    ..Period::default()
                };
            }
        }
    }

    pub(super) fn cases(&self) -> impl Iterator<Item = &CaseId> {
        self.cases.keys()
    }

    /// Charges what the case has spent since it was last seen, and releases the reservations that have ended.
    pub(super) fn reconcile(&mut self, case: &Case, revision: Revision) {
        let id = &case.opening().case;
        let Some(balance) = self.cases.get_mut(id) else { return };
        if revision < balance.revision {
            return;
        }
        for period in &mut self.periods {
            period.spent = (period.spent + case.spent()).saturating_sub(balance.charged);
        }
        balance.revision = revision;
        balance.charged = case.spent();
        balance
            .reservations
            .retain(|reservation, (job, _)| match case.reservation(reservation) {
                // The account is written before the journal, so the case may yet learn of this reservation.
                ReservationState::Unseen => case.is_open(job),
                ReservationState::Waiting | ReservationState::Granted => true,
                ReservationState::Abandoned | ReservationState::Ended => false,
            });
        if case.is_closed() {
            self.cases.remove(id);
        }
    }

    /// Reserves the most that a call can cost, if the budgets allow it. Asking again for the same call is harmless.
    pub(super) fn reserve(
        &mut self,
        case: &Case,
        revision: Revision,
        call: PlannedCall<'_>,
        limits: BudgetLimits,
    ) -> BudgetDecision {
        let PlannedCall {
            reservation,
            job,
            max_cost,
        } = call;
        self.reconcile(case, revision);
        let reservations = || self.cases.values().flat_map(|balance| &balance.reservations);
        if reservations().any(|(known, _)| known == reservation) {
            return BudgetDecision::Granted;
        }
        let reserved = reservations().fold(Usd(0), |sum, (_, (_, usd))| sum + *usd);
        let limited = || {
            self.periods
                .iter()
                .zip(limits)
                .filter_map(|(period, budget)| Some((period, budget?)))
        };
        if let Some((period, budget)) = limited().find(|(period, budget)| period.spent + max_cost > *budget) {
            let Period { name, spent, .. } = period;
            return BudgetDecision::Refused(format!(
                "the team's budget of {budget} for {name} ({spent} spent, and the next call could cost {max_cost})"
            ));
        }
        if limited().any(|(period, budget)| period.spent + reserved + max_cost > budget) {
            return BudgetDecision::Pending;
        }
        let new_balance = || CaseBalance {
            revision,
            charged: case.spent(),
            reservations: BTreeMap::new(),
        };
        let balance = self
            .cases
            .entry(case.opening().case.clone())
            .or_insert_with(new_balance);
        balance
            .reservations
            .insert(reservation.clone(), (job.clone(), max_cost));
        BudgetDecision::Granted
    }

    /// Removes a case whose journal is gone. Its reservations are charged in full, since they may have been spent.
    pub(super) fn write_off(&mut self, case: &CaseId) {
        let Some(balance) = self.cases.remove(case) else { return };
        for (_, usd) in balance.reservations.into_values() {
            for period in &mut self.periods {
                period.spent = period.spent + usd;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 60 * 60 * 1000;

    #[test]
    fn a_new_day_keeps_the_months_spend_and_time_never_goes_back() {
        let mut account = Account::default();
        account.advance_to(29 * DAY);
        for period in &mut account.periods {
            period.spent = Usd(7);
        }
        let mut at = |now| {
            account.advance_to(now);
            account
                .periods
                .clone()
                .map(|period| format!("{} {}", period.name, period.spent.0))
        };
        assert_eq!(at(30 * DAY - 1), ["1970-01-30 7", "1970-01 7"]);
        assert_eq!(at(30 * DAY), ["1970-01-31 0", "1970-01 7"]);
        assert_eq!(at(30 * DAY - 1), ["1970-01-31 0", "1970-01 7"]);
        assert_eq!(at(31 * DAY), ["1970-02-01 0", "1970-02 0"]);
    }
}
