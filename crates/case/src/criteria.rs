//! A case's acceptance criteria. They gate nothing themselves: one is unmet only while a finding against it stands.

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
    is_derived: bool,
    /// By id, each with the index of the review that gave it.
    met: BTreeMap<String, (usize, Support)>,
}

impl Checklist {
    pub(crate) fn start(Criteria { listed, prose, .. }: &Criteria, jobs: &mut Jobs) -> Self {
        if let Some(dossier) = prose.clone() {
            jobs.issue(
                JobId::criteria(),
                Owner::Criteria,
                Task::Converse(Conversation { dossier, role: Role::Criteria }),
            );
        }
        Self { criteria: listed.clone(), is_derived: prose.is_some(), met: BTreeMap::new() }
    }

    /// None while they are being derived. If that fails, their readers still have the spec.
    pub(crate) fn known(&self, jobs: &Jobs) -> Option<&[Criterion]> {
        (!jobs.is_open(&JobId::criteria())).then_some(&self.criteria)
    }

    pub(crate) fn record(&mut self, derived: Vec<Criterion>) {
        self.criteria = derived;
        self.criteria.truncate(CRITERIA_MAX);
    }

    /// A test goes before a line, and then the first review's, however the results arrived.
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
            let against = || findings.iter().filter(|finding| finding.criteria.contains(&criterion.id));
            let standing: Vec<_> =
                against().filter(|it| matches!(it.status, Status::Verified | Status::PreExisting)).collect();
            let met = self.met.get(&criterion.id).filter(|_| against().all(|it| it.status != Status::Undecided));
            let (status, evidence) = match (standing.first(), met) {
                (Some(it), _) => {
                    (Fulfilment::Unmet, Some(Support { path: it.path.clone(), line: it.line, test: None }))
                }
                (_, Some((_, support))) => (Fulfilment::Met, Some(support.clone())),
                _ => (Fulfilment::NoEvidence, None),
            };
            let findings = standing.iter().map(|finding| finding.id.clone()).collect();
            CriterionReport { criterion: criterion.clone(), derived: self.is_derived, status, evidence, findings }
        };
        self.criteria.iter().map(report).collect()
    }

    pub(crate) fn note(&self, jobs: &Jobs) -> Option<String> {
        let why = jobs.failure(&JobId::criteria()).map_or("it states none that can be checked", |it| &it.message);
        (self.is_derived && self.known(jobs)?.is_empty())
            .then(|| format!("no acceptance criteria were derived from the spec, so it was read as a whole: {why}"))
    }
}
