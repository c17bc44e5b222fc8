//! Joins claims and findings that are one defect.
//!
//! A finding *absorbs* a claim that has had no trial of its own. Two findings *merge* if a drafter says that they are
//! the same, or if the fix of each cures the other's script.

use std::collections::BTreeSet;
use std::mem;

use prosecute_protocol::case::Opening;
use prosecute_protocol::finding::Experiment;
use prosecute_protocol::ids::FindingId;
use prosecute_protocol::job::Check;
use prosecute_protocol::report::MergedFinding;

use super::FindingTable;
use crate::finding::{Finding, Input};
use crate::jobs::{Jobs, Owner, Task};

/// A finding is compared with only this many of the nearest findings, since comparing every pair would take a quadratic
/// number of runs.
const COMPARED_MAX: usize = 6;

impl FindingTable {
    /// Gives the finding all present and future claims with this key, unless the key already has a finding.
    pub(super) fn absorb(&mut self, index: usize, key: FindingId) {
        if !self.by_key.contains_key(&key) {
            let equal = self.waiting.extract_if(.., |_, raised| raised.key == key);
            self.findings[index].claims.extend(equal.map(|(_, raised)| raised));
            self.by_key.insert(key, index);
        }
    }

    /// Gives `owner` the claims that the last drafter of the finding `drafted` took for the same defect.
    pub(super) fn absorb_covered(&mut self, drafted: usize, owner: usize) {
        for key in mem::take(&mut self.findings[drafted].covers) {
            self.absorb(owner, key);
        }
    }

    /// Has a verifier compare a finding that has just come to stand, if any other finding could be the same defect.
    pub(super) fn start_comparison(&mut self, index: usize, opening: &Opening, jobs: &mut Jobs) {
        let Some(comparison) = self.comparison(&self.findings[index], opening) else {
            return;
        };
        let finding = &mut self.findings[index];
        finding.apply(Input::ComparisonNeeded, opening);
        if let Some(job) = finding.state().job() {
            jobs.issue(job.clone(), Owner::Finding(index), Task::Check(comparison));
        }
    }

    fn comparison(&self, finding: &Finding, opening: &Opening) -> Option<Check> {
        if finding.dismissal.is_some() {
            return None;
        }
        let experiment = finding.executed_experiment()?;
        let paths = paths_of(finding, experiment);
        let mut others: Vec<_> = self
            .iter()
            .filter(|other| other.id != finding.id)
            .filter(|other| other.stands() && other.is_pre_existing(opening) == finding.is_pre_existing(opening))
            .filter_map(|other| Some((other, other.executed_experiment()?)))
            .filter(|(other, other_experiment)| !paths_of(other, other_experiment).is_disjoint(&paths))
            .collect();
        if others.is_empty() {
            return None;
        }
        let lead = &finding.lead.claim;
        others.sort_by_key(|(other, other_experiment)| {
            let claim = &other.lead.claim;
            (
                other_experiment.fix != experiment.fix,
                claim.path != lead.path,
                claim.line.abs_diff(lead.line),
            )
        });
        others.truncate(COMPARED_MAX);
        let dismissed = others.iter().filter(|(other, _)| other.dismissal.is_some());
        Some(Check::Compare {
            experiment: Box::new(experiment.clone()),
            others: others
                .iter()
                .map(|(other, experiment)| (other.id.clone(), (*experiment).clone()))
                .collect(),
            dismissed: dismissed.map(|(other, _)| other.id.clone()).collect(),
        })
    }

    /// Takes the result of a comparison. `same` names the finding that is the same defect, if there is any.
    pub(super) fn take_comparison(&mut self, index: usize, same: Option<FindingId>, opening: &Opening) {
        self.findings[index].apply(Input::ComparisonEnded, opening);
        let compared = self.root(index);
        let Some(same) = same.and_then(|id| self.index_of(&id)) else {
            return;
        };
        if same == compared || !self.findings[same].stands() {
            return;
        }
        // The earlier claim keeps its id, whichever trial ended first.
        if self.findings[compared].lead.rank < self.findings[same].lead.rank {
            self.merge(same, compared, opening);
        } else {
            self.merge(compared, same, opening);
        }
    }

    /// Moves the claims and the proven scripts of one finding into another finding.
    pub(super) fn merge(&mut self, from: usize, into: usize, opening: &Opening) {
        let Ok([source, target]) = self.findings.get_disjoint_mut([from, into]) else {
            return;
        };
        let summary = summary_of(source);
        let is_proven = summary.is_some() || source.is_fixed();
        if !source.apply(Input::MergedInto(into), opening) {
            return;
        }
        if is_proven && let Some(script) = &source.reproduction {
            target.merged_scripts.insert(source.lead.key.clone(), script.clone());
        }
        target.merged_scripts.append(&mut source.merged_scripts);
        target.merged.extend(summary);
        target.merged.append(&mut source.merged);
        target.claims.append(&mut source.claims);
        target.earlier_claims.append(&mut source.earlier_claims);
    }
}

/// Returns what a report keeps of a merged finding. Returns None unless the finding stands on a script of its own.
fn summary_of(finding: &Finding) -> Option<MergedFinding> {
    if !finding.stands() {
        return None;
    }
    let lenses: BTreeSet<_> = finding.claims.iter().map(|raised| raised.lens.clone()).collect();
    Some(MergedFinding {
        script: finding.executed_experiment()?.script.clone(),
        flaky: finding.trial.as_ref().is_some_and(|trial| trial.flaky),
        pass: finding.pass(),
        lenses: lenses.into_iter().collect(),
    })
}

/// Returns the accused file, and the files that the fix edits.
fn paths_of<'a>(finding: &'a Finding, experiment: &'a Experiment) -> BTreeSet<&'a str> {
    experiment
        .fix
        .iter()
        .map(|edit| edit.path.as_str())
        .chain([finding.lead.claim.path.as_str()])
        .collect()
}
