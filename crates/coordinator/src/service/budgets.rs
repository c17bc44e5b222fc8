//! Teams' budgets. Every call of a team that has one is held in that team's account before its case is asked.

use std::collections::HashMap;
use std::sync::Arc;

use prosecute_backend::{BackendError, TypedRecords, now};
use prosecute_protocol::ids::{CaseId, JobId, ReservationId, Team};
use prosecute_protocol::money::Usd;
use prosecute_protocol::time::{self, Span};
use prosecute_report::Notice;
use tokio::sync::Mutex;

use super::account::{Account, BudgetLimits};
use super::{Index, Teams};
use crate::cases::LockedCase;
use crate::{CoordinatorError, Outbox};

pub(crate) enum BudgetDecision {
    Granted,
    /// Calls under way may yet leave room for it.
    Pending,
    /// Names the budget.
    Refused(String),
}

pub(crate) struct TeamBudgets {
    documents: TypedRecords,
    index: Arc<Index>,
    outbox: Arc<Outbox>,
    /// Of the teams that have one. The lock keeps this process from racing itself, and says whether the account has
    /// been checked against the ledger.
    budgets: HashMap<Team, (BudgetLimits, Mutex<bool>)>,
}

fn team_of<'a>(locked: &'a LockedCase<'_>) -> Option<&'a Team> {
    locked.case().opening().origin.as_ref().map(|origin| &origin.team)
}

impl TeamBudgets {
    pub(super) fn new(teams: Arc<Teams>, documents: TypedRecords, index: Arc<Index>, outbox: Arc<Outbox>) -> Self {
        let budgets = teams.names().filter_map(|team| {
            let settings = teams.settings(team).filter(|settings| settings.has_budget())?;
            let budgets = [settings.usd_a_day, settings.usd_a_month].map(|budget| budget.map(|dollars| dollars.0));
            Some((team.clone(), (budgets, Mutex::new(false))))
        });
        Self { budgets: budgets.collect(), documents, index, outbox }
    }

    pub(super) fn teams(&self) -> impl Iterator<Item = &Team> {
        self.budgets.keys()
    }

    pub(crate) async fn clear(
        &self,
        locked: &mut LockedCase<'_>,
        job: &JobId,
        id: &ReservationId,
        most: Usd,
    ) -> Result<BudgetDecision, CoordinatorError> {
        let Some(team) = team_of(locked).filter(|team| self.budgets.contains_key(team)).cloned() else {
            return Ok(BudgetDecision::Granted);
        };
        locked.catch_up().await?;
        let lease =
            |account: &mut Account, budgets| account.hold(locked.case(), locked.revision(), (id, job, most), budgets);
        Ok(self.update(&team, lease).await?.unwrap_or(BudgetDecision::Granted))
    }

    pub(super) async fn reconcile(&self, locked: &LockedCase<'_>) -> Result<(), BackendError> {
        let Some(team) = team_of(locked) else { return Ok(()) };
        self.update(team, |account, _| account.reconcile(locked.case(), locked.revision())).await.map(drop)
    }

    /// Those with an open tab.
    pub(super) async fn cases(&self, team: &Team) -> Result<Vec<CaseId>, BackendError> {
        Ok(self.update(team, |account, _| account.cases().cloned().collect()).await?.unwrap_or_default())
    }

    pub(super) async fn write_off(&self, team: &Team, case: &CaseId) -> Result<(), BackendError> {
        self.update(team, |account, _| account.write_off(case)).await.map(drop)
    }

    /// The budget and what is spent of it, for the day and for the month.
    pub(super) async fn standing(&self, team: &Team) -> Result<[Option<(Usd, Usd)>; 2], BackendError> {
        let read = |account: &mut Account, budgets: BudgetLimits| {
            [0, 1].map(|it| Some((budgets[it]?, account.periods[it].spent)))
        };
        Ok(self.update(team, read).await?.unwrap_or_default())
    }

    /// One for each budget that is nearly spent.
    pub(super) async fn warnings(&self, team: &Team) -> Result<Vec<String>, BackendError> {
        let warn =
            |account: &mut Account, budgets| warnings(team, account, budgets).map(|(.., it)| it.headline()).collect();
        Ok(self.update(team, warn).await?.unwrap_or_default())
    }

    /// None for a team with no budget.
    async fn update<R>(
        &self,
        team: &Team,
        change: impl Fn(&mut Account, BudgetLimits) -> R,
    ) -> Result<Option<R>, BackendError> {
        let Some((budgets, is_checked)) = self.budgets.get(team) else { return Ok(None) };
        let (key, mut is_checked) = (format!("account.{team}"), is_checked.lock().await);
        let in_ledger = if *is_checked { Vec::new() } else { self.ledger(team).await? };
        let apply = |account: &mut Option<Account>| {
            let account = account.get_or_insert_default();
            account.turn_to(now());
            for (period, (name, spent)) in account.periods.iter_mut().zip(&in_ledger) {
                period.spent = if period.name == *name { period.spent.max(*spent) } else { period.spent };
            }
            (change(account, *budgets), account.clone())
        };
        let (result, account) = self.documents.update(&key, apply).await?;
        *is_checked = true;
        let unwarned = |(index, budget, _): &(usize, Usd, Notice)| account.periods[*index].warned_at != Some(*budget);
        for (index, budget, notice) in warnings(team, &account, *budgets).filter(unwarned).collect::<Vec<_>>() {
            let name = &account.periods[index].name;
            self.outbox.post(&format!("{team} {name} {}", budget.0), &notice).await?;
            tracing::warn!("{}", notice.headline());
            let note = |account: &mut Option<Account>| {
                let period = account.as_mut().map(|account| &mut account.periods[index]);
                period
                    .into_iter()
                    .filter(|period| period.name == *name)
                    .for_each(|period| period.warned_at = Some(budget));
            };
            self.documents.update(&key, note).await?;
        }
        Ok(Some(result))
    }

    /// A budget that is set in the middle of a month counts what was spent before it.
    async fn ledger(&self, team: &Team) -> Result<Vec<(String, Usd)>, BackendError> {
        self.index.catch_up().await?;
        let mut sums = [time::day(now()), time::month(now())]
            .map(|name| (Span { since: name.parse().ok(), until: None }, name, Usd(0)));
        self.index.each(|record| {
            for (span, _, sum) in sums.iter_mut().filter(|_| record.summary.origin.team == *team) {
                *sum = *sum + record.spend_in(span).unwrap_or_default().usd;
            }
        })?;
        Ok(sums.into_iter().map(|(_, name, sum)| (name, sum)).collect())
    }
}

fn warnings(team: &Team, account: &Account, budgets: BudgetLimits) -> impl Iterator<Item = (usize, Usd, Notice)> {
    account.periods.iter().zip(budgets).enumerate().filter_map(|(index, (period, budget))| {
        let budget = budget.filter(|budget| period.is_nearly_spent(*budget))?;
        Some((index, budget, Notice::budget_warning(team, &period.name, period.spent, budget, now())))
    })
}
