//! The cases of a team that wait for a person.

use std::collections::BTreeSet;

use prosecute_backend::BackendError;
use prosecute_protocol::api::CaseSummary;
use prosecute_protocol::ids::Team;
use prosecute_protocol::report::{DecisionList, REPORT_SCHEMA, Verdict};

use super::{Filing, Service};

const CASES_SEARCHED_MAX: usize = 10_000;
/// Each costs the read of a report.
const CANDIDATES_MAX: usize = 200;

impl Service {
    /// Newest first.
    pub(crate) async fn cases_of(&self, team: &Team, most: usize) -> Result<Vec<CaseSummary>, BackendError> {
        self.index.catch_up().await?;
        self.index.kept(None, most, |Filing { summary, .. }| (summary.origin.team == *team).then_some(summary))
    }

    pub(crate) async fn decisions(&self, team: &Team) -> Result<DecisionList, BackendError> {
        let (mut cases, mut seen) = (self.cases_of(team, CASES_SEARCHED_MAX).await?, BTreeSet::new());
        cases.retain(|it| seen.insert(it.origin.clone()) && it.verdict.is_some_and(|it| it != Verdict::Pass));
        // Failed cases are many, and seldom need anybody.
        cases.sort_by_key(|it| it.verdict == Some(Verdict::Fail));
        cases.truncate(CANDIDATES_MAX);
        cases.sort_by_key(|it| std::cmp::Reverse(it.opened_at));
        let ((server, limit), mut decisions) = (self.venue(team), Vec::new());
        for summary in &cases {
            // A calibration's case has no manifest.
            let filed = self.filed_report(summary).await?.filter(|filed| filed.manifest.is_some());
            let venue = Some((server.as_str(), limit));
            decisions.extend(filed.and_then(|it| prosecute_report::decision(&it.report, &summary.origin, venue)));
        }
        Ok(DecisionList { schema: REPORT_SCHEMA, decisions })
    }
}
