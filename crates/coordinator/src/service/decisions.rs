//! Lists a team's cases, and those among them that wait for a person's decision.

use std::collections::BTreeSet;

use prosecute_backend::BackendError;
use prosecute_protocol::api::CaseSummary;
use prosecute_protocol::ids::Team;
use prosecute_protocol::report::{DecisionList, REPORT_SCHEMA, Verdict};

use super::{CaseRecord, Service};

const CASES_SEARCHED_MAX: usize = 10_000;
/// Each candidate costs one read of a stored report.
const CANDIDATES_MAX: usize = 200;

impl Service {
    /// Returns up to `limit` of the team's retained cases, newest first.
    pub(crate) async fn cases_of(&self, team: &Team, limit: usize) -> Result<Vec<CaseSummary>, BackendError> {
        self.index.catch_up().await?;
        let of_team = |CaseRecord { summary, .. }| (summary.origin.team == *team).then_some(summary);
        self.index.retained(None, limit, of_team)
    }

    /// Returns what a person has to decide, newest first. Only the latest case of each change counts.
    pub(crate) async fn decisions(&self, team: &Team) -> Result<DecisionList, BackendError> {
        let mut cases = self.cases_of(team, CASES_SEARCHED_MAX).await?;
        let mut changes_seen = BTreeSet::new();
        cases.retain(|case| changes_seen.insert(case.origin.clone()));
        cases.retain(|case| case.verdict.is_some_and(|verdict| verdict != Verdict::Pass));
        // Failed cases are many and seldom need a decision, so they are the first to be cut.
        cases.sort_by_key(|case| case.verdict == Some(Verdict::Fail));
        cases.truncate(CANDIDATES_MAX);
        cases.sort_by_key(|case| std::cmp::Reverse(case.opened_at));

        let server = self.public_url();
        let service = prosecute_report::ServiceInfo {
            url: &server,
            case_usd_max: self.case_limit(team),
        };
        let mut decisions = Vec::new();
        for summary in &cases {
            let Some(stored) = self.stored_report(summary).await? else {
                continue;
            };
            // Only a calibration's case has no manifest, and nobody needs to decide such a case.
            if stored.manifest.is_some() {
                decisions.extend(prosecute_report::decision(
                    &stored.report,
                    &summary.origin,
                    Some(service),
                ));
            }
        }
        Ok(DecisionList {
            schema: REPORT_SCHEMA,
            decisions,
        })
    }
}
