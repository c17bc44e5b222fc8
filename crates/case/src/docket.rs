//! All the findings of a case. One defect is one finding, and two defects on one line stay two.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use prosecute_protocol::case::{HumanDecision, Opening};
use prosecute_protocol::finding::{Cause, Claim, Draft, DraftOutcome, Evidence, Experiment, Rejection};
use prosecute_protocol::ids::FindingId;
use prosecute_protocol::job::{Check, Output};
use prosecute_protocol::report::MergedFinding;

use crate::finding::{Finding, Next, Raised, Stage};
use crate::jobs::{Jobs, Owner, Task};
use crate::passes::Passes;

/// Claims and verified findings at the place that one drafter is shown.
const NEIGHBOURS_MAX: usize = 16;
/// Comparing every pair would take runs by the square of the findings, so only the nearest are tried.
const COMPARED_MAX: usize = 6;

#[derive(Debug, Clone, Default)]
pub(crate) struct Docket {
    findings: Vec<Finding>,
    /// Every key that is known to mean a finding. The finding may have been merged since.
    by_key: BTreeMap<FindingId, usize>,
    /// Claims that no drafter has been given yet, by rank.
    waiting: BTreeMap<(usize, usize), Raised>,
}

impl Docket {
    pub(crate) fn lead_of(&self, finding: usize) -> &Raised {
        &self.findings[finding].lead
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !matches!(finding.stage, Stage::Merged(_)))
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = &Raised> {
        self.waiting.values()
    }

    /// Puts the findings of the last push on trial.
    pub(crate) fn carry(&mut self, opening: &Opening, jobs: &mut Jobs) {
        for (position, carried) in opening.request.history.carried.iter().enumerate() {
            let is_new = !self.by_key.contains_key(&carried.id);
            let Some((finding, next)) = Finding::carry(carried, position, opening).filter(|_| is_new) else { continue };
            let index = self.findings.len();
            self.findings.push(finding);
            self.absorb(index, carried.id.clone());
            self.proceed(index, next, opening, jobs);
        }
        // Last, so that no claim's new place takes another's id.
        for index in 0..self.findings.len() {
            self.absorb(index, self.findings[index].lead.claim.key());
        }
    }

    pub(crate) fn dismiss(&mut self, id: &FindingId, decision: HumanDecision) {
        if let Some(index) = self.index_of(id) {
            self.findings[index].dismissal.get_or_insert(decision);
        }
    }

    pub(crate) fn admit(&mut self, raised: Raised) {
        if let Some(index) = self.index_of(&raised.key) {
            self.findings[index].claims.push(raised);
        } else if raised.claim.found.is_none() {
            self.file(raised);
        } else {
            self.waiting.insert(raised.rank, raised);
        }
    }

    /// Gives a drafter to each claim whose turn has come.
    pub(crate) fn advance(&mut self, opening: &Opening, passes: &Passes, jobs: &mut Jobs) {
        for index in 0..self.findings.len() {
            let finding = &mut self.findings[index];
            if matches!(&finding.stage, Stage::Comparing(job) if jobs.failure(job).is_some()) {
                // At worst one defect is now shown twice.
                finding.stage = Stage::Stands;
            } else if finding.reopen() {
                self.proceed(index, Next::Draft, opening, jobs);
            }
        }
        // Waiting for the other reviews of the chunk lets one drafter see all that they say of a place.
        let open_reviews = passes.unfinished().filter(|review| jobs.is_open(&review.job));
        let reading: BTreeSet<_> = open_reviews.map(|review| (review.chunk, review.pass)).collect();
        let is_ripe = |raised: &Raised| reading.range((raised.chunk, 0)..=(raised.chunk, raised.pass + 1)).count() == 0;
        let ripe: Vec<_> = self.waiting().filter(|raised| is_ripe(raised)).map(|raised| raised.rank).collect();
        for rank in ripe {
            if self.waiting.get(&rank).is_some_and(|raised| !self.is_place_busy(&raised.claim, jobs))
                && let Some(raised) = self.waiting.remove(&rank)
            {
                let index = self.file(raised);
                self.proceed(index, Next::Draft, opening, jobs);
            }
        }
    }

    /// Gives each undecided finding that may gate another try.
    pub(crate) fn try_undecided_again(&mut self, opening: &Opening, jobs: &mut Jobs) {
        for index in 0..self.findings.len() {
            if let Some(next) = self.findings[index].try_again(opening) {
                self.proceed(index, next, opening, jobs);
            }
        }
    }

    /// Takes the output of a finding's job.
    pub(crate) fn hear(&mut self, index: usize, output: Output, opening: &Opening, jobs: &mut Jobs) {
        let next = match output {
            Output::Draft(draft) => self.take_draft(index, draft, opening),
            Output::Trial(trial) => Some(self.findings[index].take_trial(*trial, opening)),
            Output::Defence(defence) => Some(self.findings[index].take_defence(defence, opening)),
            Output::Compare(twin) => {
                self.take_comparison(index, twin);
                None
            }
            _ => None,
        };
        if let Some(next) = next {
            self.proceed(index, next, opening, jobs);
        }
    }

    fn take_draft(&mut self, index: usize, draft: Draft, opening: &Opening) -> Option<Next> {
        self.findings[index].covers = draft.covers;
        if !opening.needs_evidence_to_pass() {
            self.absorb_covered(index, index);
        }
        match draft.outcome {
            DraftOutcome::Reproduction(reproduction) => Some(self.findings[index].take_draft(*reproduction, opening)),
            DraftOutcome::Rejected(rejection) => Some(self.findings[index].reject(rejection, opening)),
            DraftOutcome::SameAs(id) => {
                let lead = &self.findings[index].lead.claim;
                let is_offered = |other: &usize| is_verified_at(&self.findings[*other], lead, opening);
                let Some(twin) = self.index_of(&id).filter(is_offered) else {
                    let detail = format!("the drafter pointed to {id}, which is no verified finding at this place");
                    let rejection = Rejection::inconclusive(Cause::InvalidDraft, detail);
                    return Some(self.findings[index].reject(rejection, opening));
                };
                self.absorb_covered(index, twin);
                self.merge(index, twin);
                None
            }
        }
    }

    fn take_comparison(&mut self, index: usize, twin: Option<FindingId>) {
        if matches!(self.findings[index].stage, Stage::Comparing(_)) {
            self.findings[index].stage = Stage::Stands;
        }
        let ours = self.root(index);
        let Some(theirs) = twin.and_then(|id| self.index_of(&id)) else { return };
        if theirs == ours || !self.findings[theirs].stands() {
            return;
        }
        // The earlier claim keeps its name, whichever trial ended first.
        if self.findings[ours].lead.rank < self.findings[theirs].lead.rank {
            self.merge(theirs, ours);
        } else {
            self.merge(ours, theirs);
        }
    }

    fn proceed(&mut self, index: usize, next: Next, opening: &Opening, jobs: &mut Jobs) {
        if next == Next::Stand {
            self.findings[index].stage = Stage::Stands;
            if self.findings[index].can_absorb(opening) {
                self.absorb_covered(index, index);
            }
        }
        let finding = &self.findings[index];
        let (kind, task) = match next {
            Next::Draft => ("draft", self.draft_task(finding, opening)),
            Next::Trial => ("trial", finding.trial_task(opening)),
            Next::Defence => ("defence", finding.defence_task(opening)),
            Next::Stand => match self.comparison_task(finding, opening) {
                Some(task) => ("compare", task),
                None => return,
            },
            Next::Kill(rejection) => {
                self.findings[index].stage = Stage::Killed(rejection);
                self.try_parts(index, opening, jobs);
                if let Some(whole) = self.findings[index].part_of.filter(|_| self.findings[index].is_fixed()) {
                    self.merge(index, self.root(whole));
                }
                return;
            }
            Next::LeaveUndecided(rejection) => {
                self.findings[index].stage = Stage::Undecided(rejection);
                return;
            }
        };
        let finding = &mut self.findings[index];
        let job = finding.next_job_id(kind);
        jobs.issue(job.clone(), Owner::Finding(index), task);
        finding.stage = if kind == "compare" { Stage::Comparing(job) } else { Stage::Awaiting(job) };
    }

    /// Puts on trial the claims that had become part of a finding which is now gone. A push may have cured only one.
    fn try_parts(&mut self, whole: usize, opening: &Opening, jobs: &mut Jobs) {
        let position = self.findings[whole].lead.rank.1;
        for part in mem::take(&mut self.findings[whole].parts) {
            let is_new = !self.by_key.contains_key(&part.id);
            let Some((mut finding, next)) = Finding::carry(&part, position, opening).filter(|_| is_new) else {
                continue;
            };
            self.findings[whole].earlier_claims.retain(|earlier| earlier.claim != part.claim.claim);
            finding.part_of = Some(whole);
            let index = self.findings.len();
            self.findings.push(finding);
            self.absorb(index, part.id);
            self.proceed(index, next, opening, jobs);
        }
    }

    fn draft_task(&self, finding: &Finding, opening: &Opening) -> Task {
        let lead = &finding.lead.claim;
        let mut keys = BTreeSet::new();
        let neighbours = self
            .waiting()
            .filter(|raised| raised.claim.shares_place_with(lead) && keys.insert(&raised.key))
            .map(|raised| raised.claim.clone());
        let verified = self
            .findings()
            .filter(|other| is_verified_at(other, lead, opening))
            .map(|other| (other.id.clone(), other.lead.claim.clone()));
        finding.draft_task(neighbours.take(NEIGHBOURS_MAX).collect(), verified.take(NEIGHBOURS_MAX).collect(), opening)
    }

    /// Two findings are one when the fix of each cures the other's script.
    fn comparison_task(&self, finding: &Finding, opening: &Opening) -> Option<Task> {
        let ours = executed(finding).filter(|_| finding.dismissal.is_none())?;
        let our_paths = paths(finding, ours);
        let mut others: Vec<_> = self
            .findings()
            .filter(|other| other.id != finding.id)
            .filter(|other| other.stands() && other.is_pre_existing(opening) == finding.is_pre_existing(opening))
            .filter_map(|other| Some((other, executed(other)?)))
            .filter(|(other, theirs)| !paths(other, theirs).is_disjoint(&our_paths))
            .collect();
        let lead = &finding.lead.claim;
        others.sort_by_key(|(other, theirs)| {
            let claim = &other.lead.claim;
            (theirs.fix != ours.fix, claim.path != lead.path, claim.line.abs_diff(lead.line))
        });
        others.truncate(COMPARED_MAX);
        let dismissed = others.iter().filter(|(it, _)| it.dismissal.is_some()).map(|(it, _)| it.id.clone()).collect();
        let others: Vec<_> = others.into_iter().map(|(other, theirs)| (other.id.clone(), theirs.clone())).collect();
        (!others.is_empty())
            .then(|| Task::Check(Check::Compare { experiment: Box::new(ours.clone()), others, dismissed }))
    }

    fn is_place_busy(&self, claim: &Claim, jobs: &Jobs) -> bool {
        self.findings.iter().any(|finding| {
            matches!(&finding.stage, Stage::Awaiting(job) | Stage::Comparing(job)
                if finding.lead.claim.shares_place_with(claim) && jobs.is_open(job))
        })
    }

    fn file(&mut self, raised: Raised) -> usize {
        let (index, key) = (self.findings.len(), raised.key.clone());
        self.findings.push(Finding::new(raised));
        self.absorb(index, key);
        index
    }

    /// From now on, claims with this key belong to the finding, unless they already have one.
    fn absorb(&mut self, index: usize, key: FindingId) {
        if !self.by_key.contains_key(&key) {
            let equal = self.waiting.extract_if(.., |_, raised| raised.key == key);
            self.findings[index].claims.extend(equal.map(|(_, raised)| raised));
            self.by_key.insert(key, index);
        }
    }

    /// Gives `owner` the claims that the last drafter of the finding `drafted` took for the same defect.
    fn absorb_covered(&mut self, drafted: usize, owner: usize) {
        for key in mem::take(&mut self.findings[drafted].covers) {
            self.absorb(owner, key);
        }
    }

    fn merge(&mut self, from: usize, into: usize) {
        let finding = &self.findings[from];
        let own = executed(finding).filter(|_| finding.stands()).map(|experiment| MergedFinding {
            script: experiment.script.clone(),
            flaky: finding.trial.as_ref().is_some_and(|trial| trial.flaky),
            pass: finding.pass(),
            lenses: finding
                .claims
                .iter()
                .map(|raised| raised.lens.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
        });
        let is_proven = own.is_some() || finding.is_fixed();
        let script = finding.reproduction.clone().filter(|_| is_proven).map(|it| (finding.lead.key.clone(), it));
        let earlier_scripts = mem::take(&mut self.findings[from].merged_scripts);
        self.findings[into].merged_scripts.extend(script.into_iter().chain(earlier_scripts));
        let earlier = mem::take(&mut self.findings[from].merged);
        self.findings[into].merged.extend(own.into_iter().chain(earlier));
        self.findings[from].stage = Stage::Merged(into);
        let claims = mem::take(&mut self.findings[from].claims);
        self.findings[into].claims.extend(claims);
        let earlier_claims = mem::take(&mut self.findings[from].earlier_claims);
        self.findings[into].earlier_claims.extend(earlier_claims);
    }

    fn index_of(&self, key: &FindingId) -> Option<usize> {
        self.by_key.get(key).map(|&index| self.root(index))
    }

    /// Ends, because a finding is only ever merged into one that is not merged.
    fn root(&self, mut index: usize) -> usize {
        while let Stage::Merged(into) = self.findings[index].stage {
            index = into;
        }
        index
    }
}

fn is_verified_at(finding: &Finding, place: &Claim, opening: &Opening) -> bool {
    finding.can_absorb(opening) && finding.claims.iter().any(|raised| raised.claim.shares_place_with(place))
}

fn executed(finding: &Finding) -> Option<&Experiment> {
    let reproduction = finding.reproduction.as_ref()?;
    (reproduction.evidence() == Evidence::Executed).then_some(&reproduction.experiment)
}

fn paths<'a>(finding: &'a Finding, experiment: &'a Experiment) -> BTreeSet<&'a str> {
    experiment.fix.iter().map(|edit| edit.path.as_str()).chain([finding.lead.claim.path.as_str()]).collect()
}
