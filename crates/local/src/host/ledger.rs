//! Summaries over all cases that have run on this machine.

use std::collections::BTreeSet;

use prosecute_protocol::api::{Grouping, SpendTable, SpendTotals};
use prosecute_protocol::report::{DecisionList, REPORT_SCHEMA, Report, Spend};
use prosecute_protocol::time::{Span, timestamp};
use prosecute_report::Ledger;

use crate::error::LocalError;
use crate::store::{CaseStore, StoredCase};

/// Only the last case of each change can wait for a person.
pub(super) fn pending_decisions(store: &CaseStore) -> Result<DecisionList, LocalError> {
    let mut changes_seen = BTreeSet::new();
    let mut decisions = Vec::new();
    for case in store.all()?.iter().filter(|case| case.launch.is_local_review()) {
        if let Some(names) = &case.launch.names
            && !changes_seen.insert((case.launch.root.clone(), names.change.clone()))
        {
            continue;
        }
        if let Some(report) = report_or_warn(store, case) {
            decisions.extend(prosecute_report::decision(&report, &case.launch.origin(&report), None));
        }
    }
    Ok(DecisionList {
        schema: REPORT_SCHEMA,
        decisions,
    })
}

pub(super) fn spend(store: &CaseStore, by: Grouping, span: &Span) -> Result<SpendTable, LocalError> {
    let mut ledger = Ledger::new(by);
    for case in store.all()? {
        if case.launch.server.is_none()
            && span.contains(timestamp(case.launch.started))
            && let Some(report) = report_or_warn(store, &case)
        {
            ledger.add(
                &case.launch.origin(&report),
                SpendTotals::between(Spend::default(), report.spend),
            );
        }
    }
    Ok(ledger.table())
}

fn report_or_warn(store: &CaseStore, case: &StoredCase) -> Option<Report> {
    let report = store.local_report(&case.id);
    if let Err(error) = &report {
        store.console.warn(&format!("case {} is left out: {error}", case.id));
    }
    report.ok()
}
