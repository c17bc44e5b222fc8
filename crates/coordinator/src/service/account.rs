//! One team's money for the day and the month. No I/O; time is an argument.
//!
//! Invariant: what is spent, plus what is held for calls under way, never passes a budget. A call's hold is released
//! only in the write that charges its cost.

use std::collections::BTreeMap;

use prosecute_backend::Revision;
use prosecute_case::{Case, ReservationState};
use prosecute_protocol::ids::{CaseId, JobId, ReservationId};
use prosecute_protocol::money::Usd;
use prosecute_protocol::time;
use prosecute_protocol::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::BudgetDecision;

const WARNING_PERCENT: u128 = 80;

/// For the day, and for the month.
pub(super) type BudgetLimits = [Option<Usd>; 2];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    pub(super) periods: [Period; 2],
    cases: BTreeMap<CaseId, OpenTab>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Period {
    pub(super) name: String,
    pub(super) spent: Usd,
    /// The budget that a warning went out for. One that is raised gets its own.
    pub(super) warned_at: Option<Usd>,
}

impl Period {
    pub(super) fn is_nearly_spent(&self, budget: Usd) -> bool {
        u128::from(self.spent.0) * 100 >= u128::from(budget.0) * WARNING_PERCENT
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct OpenTab {
    /// Of the journal, so that a coordinator which is behind undoes nothing.
    revision: Revision,
    /// The case's spend as last seen.
    charged: Usd,
    holds: BTreeMap<ReservationId, (JobId, Usd)>,
}

impl Account {
    /// Never backwards, since clocks differ a little.
    pub(super) fn turn_to(&mut self, now: Timestamp) {
        for (period, name) in self.periods.iter_mut().zip([time::day(now), time::month(now)]) {
            if period.name < name {
                *period = Period { name, ..Period::default() };
            }
        }
    }

    pub(super) fn cases(&self) -> impl Iterator<Item = &CaseId> {
        self.cases.keys()
    }

    /// Charges what the case has spent since it was last seen, and releases what it holds no longer.
    pub(super) fn reconcile(&mut self, case: &Case, revision: Revision) {
        let id = &case.opening().case;
        let Some(tab) = self.cases.get_mut(id).filter(|tab| tab.revision <= revision) else { return };
        for period in &mut self.periods {
            period.spent = (period.spent + case.spent()).saturating_sub(tab.charged);
        }
        (tab.revision, tab.charged) = (revision, case.spent());
        tab.holds.retain(|reservation, (job, _)| match case.reservation(reservation) {
            ReservationState::Unseen => case.is_open(job),
            ReservationState::Waiting | ReservationState::Granted => true,
            ReservationState::Abandoned | ReservationState::Ended => false,
        });
        if case.is_closed() {
            self.cases.remove(id);
        }
    }

    pub(super) fn hold(
        &mut self,
        case: &Case,
        revision: Revision,
        (id, job, most): (&ReservationId, &JobId, Usd),
        budgets: BudgetLimits,
    ) -> BudgetDecision {
        self.reconcile(case, revision);
        let holds = || self.cases.values().flat_map(|tab| &tab.holds);
        if holds().any(|(known, _)| known == id) {
            return BudgetDecision::Granted;
        }
        let held = holds().fold(Usd(0), |sum, (_, (_, usd))| sum + *usd);
        let limited = || self.periods.iter().zip(budgets).filter_map(|(period, budget)| Some((period, budget?)));
        if let Some((period, budget)) = limited().find(|(period, budget)| period.spent + most > *budget) {
            let Period { name, spent, .. } = period;
            return BudgetDecision::Refused(format!(
                "the team's budget of {budget} for {name} ({spent} spent, and the next call could cost {most})"
            ));
        }
        if limited().any(|(period, budget)| period.spent + held + most > budget) {
            return BudgetDecision::Pending;
        }
        let new = || OpenTab { revision, charged: case.spent(), holds: BTreeMap::new() };
        let tab = self.cases.entry(case.opening().case.clone()).or_insert_with(new);
        tab.holds.insert(id.clone(), (job.clone(), most));
        BudgetDecision::Granted
    }

    /// For a case whose journal is gone. What it held may have been spent.
    pub(super) fn write_off(&mut self, case: &CaseId) {
        for (_, usd) in self.cases.remove(case).into_iter().flat_map(|tab| tab.holds.into_values()) {
            self.periods.iter_mut().for_each(|period| period.spent = period.spent + usd);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 60 * 60 * 1000;

    #[test]
    fn a_day_is_renewed_before_its_month_and_never_taken_back() {
        let mut account = Account::default();
        account.turn_to(29 * DAY);
        account.periods.iter_mut().for_each(|period| period.spent = Usd(7));
        let mut at = |now| {
            account.turn_to(now);
            account.periods.clone().map(|period| format!("{} {}", period.name, period.spent.0))
        };
        assert_eq!(at(30 * DAY - 1), ["1970-01-30 7", "1970-01 7"]);
        assert_eq!(at(30 * DAY), ["1970-01-31 0", "1970-01 7"]);
        assert_eq!(at(30 * DAY - 1), ["1970-01-31 0", "1970-01 7"]);
        assert_eq!(at(31 * DAY), ["1970-02-01 0", "1970-02 0"]);
    }
}
