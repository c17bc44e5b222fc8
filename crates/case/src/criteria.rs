//! A case's acceptance criteria. A criterion gates nothing itself, and is unmet only while a finding against it stands.

use std::collections::BTreeMap;

use prosecute_protocol::case::{Criteria, Criterion, CriterionReport, Fulfilment, Support};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::JobId;
use prosecute_protocol::job::{Conversation, Role};
use prosecute_protocol::limits::CRITERIA_MAX;
use prosecute_protocol::report::FindingReport;

use crate::jobs::{Jobs, Owner, Task};

#[derive(Debug, Clone)]
pub(crate) struct Checklist {
    criteria: Vec<Criterion>,
    /// Whether a model derives the criteria from the spec's prose.
    is_derived: bool,
    /// The support for each criterion that is met, by the criterion's id, with the index of the review that gave it.
    met: BTreeMap<String, (usize, Support)>,
}

impl Checklist {
    pub(crate) fn start(Criteria { listed, prose, .. }: &Criteria, jobs: &mut Jobs) -> Self {
        if let Some(dossier) = prose.clone() {
            jobs.issue(
                JobId::criteria(),
                Owner::Criteria,
                Task::Converse(Conversation {
                    dossier,
                    role: Role::Criteria,
                }),
            );
        }
        Self {
            criteria: listed.clone(),
            is_derived: prose.is_some(),
            met: BTreeMap::new(),
        }
    }

    /// Returns the criteria, or None while they are being derived. If deriving fails, the lenses still have the spec.
    pub(crate) fn known(&self, jobs: &Jobs) -> Option<&[Criterion]> {
        (!jobs.is_open(&JobId::criteria())).then_some(&self.criteria)
    }

    pub(crate) fn record(&mut self, derived: Vec<Criterion>) {
        self.criteria = derived;
        self.criteria.truncate(CRITERIA_MAX);
    }

    /// Keeps the best support for each criterion. A test beats a line of code, and then the earlier review wins,
    /// whatever the order of arrival.
    pub(crate) fn record_met(&mut self, review: usize, met: Vec<(String, Support)>) {
        for (id, support) in met {
            let is_better = |(earlier, known): &(usize, Support)| {
                (support.test.is_none(), review) < (known.test.is_none(), *earlier)
            };
            if self.met.get(&id).is_none_or(is_better) {
                self.met.insert(id, (review, support));
            }
        }
    }

    pub(crate) fn report(&self, findings: &[FindingReport]) -> Vec<CriterionReport> {
        let report = |criterion: &Criterion| {
            let against = || {
                findings
                    .iter()
                    .filter(|finding| finding.criteria.contains(&criterion.id))
            };
            let standing: Vec<_> = against()
                .filter(|finding| matches!(finding.status, Status::Verified | Status::PreExisting))
                .collect();
            let is_undecided = against().any(|finding| finding.status == Status::Undecided);
            let met = self.met.get(&criterion.id);
            let (status, evidence) = match (standing.first(), met) {
                (Some(finding), _) => (
                    Fulfilment::Unmet,
                    Some(Support {
                        path: finding.path.clone(),
                        line: finding.line,
                        test: None,
                    }),
                ),
                (None, Some((_, support))) if !is_undecided => (Fulfilment::Met, Some(support.clone())),
                _ => (Fulfilment::NoEvidence, None),
            };
            let findings = standing.iter().map(|finding| finding.id.clone()).collect();
            CriterionReport {
                criterion: criterion.clone(),
                derived: self.is_derived,
                status,
                evidence,
                findings,
            }
        };
        self.criteria.iter().map(report).collect()
    }

    /// Returns a note for the report if no criteria could be derived.
    pub(crate) fn note(&self, jobs: &Jobs) -> Option<String> {
        let why = jobs
            .failure(&JobId::criteria())
            .map_or("it states none that can be checked", |failure| &failure.message);
        if !self.is_derived || !self.known(jobs)?.is_empty() {
            return None;
        }
        Some(format!(
            "no acceptance criteria were derived from the spec, so it was read as a whole: {why}"
        ))
    }
}
