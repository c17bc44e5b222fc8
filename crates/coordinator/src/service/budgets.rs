//! Enforces teams' daily and monthly budgets. For a team that has a budget, each call to a model is reserved in the
//! team's account first, and only then in its case.

use std::collections::HashMap;
use std::sync::Arc;

use prosecute_backend::{BackendError, TypedRecords, now};
use prosecute_protocol::ids::{CaseId, Team};
use prosecute_protocol::money::Usd;
use prosecute_protocol::time::{self, Span};
use prosecute_report::Notice;
use tokio::sync::Mutex;

use super::account::{Account, BudgetLimits, PlannedCall};
use super::{Index, Teams};
use crate::cases::LockedCase;
use crate::{CoordinatorError, Outbox};

/// Whether a team's budgets allow a call.
pub(crate) enum BudgetDecision {
    Granted,
    /// The call does not fit now, but may fit once the calls in progress have ended.
    Pending,
    /// The call can never fit. The text names the budget.
    Refused(String),
}

/// A budget and how much of it is spent.
pub(super) struct BudgetUsage {
    pub(super) budget: Usd,
    pub(super) spent: Usd,
}

pub(crate) struct TeamBudgets {
    documents: TypedRecords,
    index: Arc<Index>,
    outbox: Arc<Outbox>,
    /// Only the teams that have a budget are here.
    teams: HashMap<Team, TeamBudget>,
}

struct TeamBudget {
    limits: BudgetLimits,
    /// Whether this process has compared the account with the ledger yet. The lock is taken for every update of the
    /// account, so that the tasks of this process do not race each other.
    is_checked_against_ledger: Mutex<bool>,
}

/// The warning that a budget is nearly spent.
struct Warning {
    /// An index into [`Account::periods`].
    period: usize,
    budget: Usd,
    notice: Notice,
}

fn team_of<'a>(locked: &'a LockedCase<'_>) -> Option<&'a Team> {
    locked.case().opening().origin.as_ref().map(|origin| &origin.team)
}

impl TeamBudgets {
    pub(super) fn new(teams: Arc<Teams>, documents: TypedRecords, index: Arc<Index>, outbox: Arc<Outbox>) -> Self {
        let with_budget = teams.names().filter_map(|team| {
            let settings = teams.settings(team).filter(|settings| settings.has_budget())?;
            let limits = [settings.usd_a_day, settings.usd_a_month].map(|budget| budget.map(|dollars| dollars.0));
            Some((
                team.clone(),
                TeamBudget {
                    limits,
                    is_checked_against_ledger: Mutex::new(false),
                },
            ))
        });
        Self {
            teams: with_budget.collect(),
            documents,
            index,
            outbox,
        }
    }

    /// Returns the teams that have a budget.
    pub(super) fn teams(&self) -> impl Iterator<Item = &Team> {
        self.teams.keys()
    }

    /// Reserves a call in the account of the case's team. A team without a budget is always granted its calls.
    pub(crate) async fn reserve(
        &self,
        locked: &mut LockedCase<'_>,
        call: PlannedCall<'_>,
    ) -> Result<BudgetDecision, CoordinatorError> {
        let Some(team) = team_of(locked).filter(|team| self.teams.contains_key(team)).cloned() else {
            return Ok(BudgetDecision::Granted);
        };
        locked.catch_up().await?;
        let reserve = |account: &mut Account, limits| account.reserve(locked.case(), locked.revision(), call, limits);
        Ok(self.update(&team, reserve).await?.unwrap_or(BudgetDecision::Granted))
    }

    /// Applies [`Account::reconcile`] to the account of the case's team.
    pub(super) async fn reconcile(&self, locked: &LockedCase<'_>) -> Result<(), BackendError> {
        let Some(team) = team_of(locked) else { return Ok(()) };
        self.update(team, |account, _| account.reconcile(locked.case(), locked.revision()))
            .await
            .map(drop)
    }

    /// Returns the cases that the team's account still takes for open.
    pub(super) async fn cases(&self, team: &Team) -> Result<Vec<CaseId>, BackendError> {
        Ok(self
            .update(team, |account, _| account.cases().cloned().collect())
            .await?
            .unwrap_or_default())
    }

    /// Applies [`Account::write_off`] to the team's account.
    pub(super) async fn write_off(&self, team: &Team, case: &CaseId) -> Result<(), BackendError> {
        self.update(team, |account, _| account.write_off(case)).await.map(drop)
    }

    /// Returns the usage of the team's daily budget and of its monthly budget.
    pub(super) async fn usage(&self, team: &Team) -> Result<[Option<BudgetUsage>; 2], BackendError> {
        let read = |account: &mut Account, limits: BudgetLimits| {
            [0, 1].map(|period| {
                Some(BudgetUsage {
                    budget: limits[period]?,
                    spent: account.periods[period].spent,
                })
            })
        };
        Ok(self.update(team, read).await?.unwrap_or_default())
    }

    /// Returns a line of text for each of the team's budgets that is nearly spent.
    pub(super) async fn warnings(&self, team: &Team) -> Result<Vec<String>, BackendError> {
        let headlines = |account: &mut Account, limits| {
            warnings(team, account, limits)
                .iter()
                .map(|warning| warning.notice.headline())
                .collect()
        };
        Ok(self.update(team, headlines).await?.unwrap_or_default())
    }

    /// Applies `change` to the team's stored account, and then sends any warnings that have become due. Returns `None`,
    /// and does nothing, for a team without a budget.
    async fn update<R>(
        &self,
        team: &Team,
        change: impl Fn(&mut Account, BudgetLimits) -> R,
    ) -> Result<Option<R>, BackendError> {
        let Some(TeamBudget {
            limits,
            is_checked_against_ledger,
        }) = self.teams.get(team)
        else {
            return Ok(None);
        };
        let mut is_checked = is_checked_against_ledger.lock().await;
        let in_ledger = if *is_checked {
            Vec::new()
        } else {
            self.spent_in_ledger(team).await?
        };
        let apply = |account: &mut Option<Account>| {
            let account = account.get_or_insert_default();
            account.advance_to(now());
            for (period, (name, spent)) in account.periods.iter_mut().zip(&in_ledger) {
                if period.name == *name {
                    period.spent = period.spent.max(*spent);
                }
            }
            let result = change(account, *limits);
            (result, account.clone())
        };
        let (result, account) = self.documents.update(&account_key(team), apply).await?;
        *is_checked = true;
        self.send_new_warnings(team, &account, *limits).await?;
        Ok(Some(result))
    }

    /// Posts each warning that has not been sent yet, and then notes in the stored account that it was sent.
    async fn send_new_warnings(
        &self,
        team: &Team,
        account: &Account,
        limits: BudgetLimits,
    ) -> Result<(), BackendError> {
        for Warning { period, budget, notice } in warnings(team, account, limits) {
            if account.periods[period].warned_for == Some(budget) {
                continue;
            }
            let name = &account.periods[period].name;
            self.outbox
                .post(&format!("{team} {name} {}", budget.0), &notice)
                .await?;
            tracing::warn!("{}", notice.headline());
            let set_warned = |stored: &mut Option<Account>| {
                if let Some(stored) = stored
                    && stored.periods[period].name == *name
                {
                    stored.periods[period].warned_for = Some(budget);
                }
            };
            self.documents.update(&account_key(team), set_warned).await?;
        }
        Ok(())
    }

    /// Sums the bills in the team's case records for the current day and month, and returns each sum with the name of
    /// its period. This makes a budget that is set in the middle of a month count what was spent before it.
    async fn spent_in_ledger(&self, team: &Team) -> Result<Vec<(String, Usd)>, BackendError> {
        self.index.catch_up().await?;
        let names = [time::day(now()), time::month(now())];
        let spans = names.each_ref().map(|name| Span {
            since: name.parse().ok(),
            until: None,
        });
        let mut sums = [Usd(0); 2];
        self.index.for_each(|record| {
            if record.summary.origin.team == *team {
                for (sum, span) in sums.iter_mut().zip(&spans) {
                    *sum = *sum + record.spend_in(span).unwrap_or_default().usd;
                }
            }
        })?;
        Ok(names.into_iter().zip(sums).collect())
    }
}

fn account_key(team: &Team) -> String {
    format!("account.{team}")
}

/// Returns a warning for each budget that is nearly spent.
fn warnings(team: &Team, account: &Account, limits: BudgetLimits) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for (index, (period, limit)) in account.periods.iter().zip(limits).enumerate() {
        if let Some(budget) = limit
            && period.is_nearly_spent(budget)
        {
            let notice = Notice::budget_warning(team, &period.name, period.spent, budget, now());
            warnings.push(Warning {
                period: index,
                budget,
                notice,
            });
        }
    }
    warnings
}
