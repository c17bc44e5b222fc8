//! The case as others see it: its progress and its report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use prosecute_protocol::finding::{Cause, Claim, Side, Status};
use prosecute_protocol::fleet::Lane;
use prosecute_protocol::ids::{JobId, Lens};
use prosecute_protocol::job::FailureKind;
use prosecute_protocol::report::{
    AlsoRaised, Coverage, Fallback, FindingProgress, FindingReport, GridCell, LensProgress, PassProgress, PassReport,
    Progress, REPORT_SCHEMA, Report, ReproductionReport, UnfinishedReview,
};

use crate::Case;
use crate::finding::{Finding, Raised, Stage};
use crate::passes::Review;

const OVERRUN: &str =
    "the vendor billed more for a call than its limit on output allows, so a cap can be passed by the calls under way";
const NOT_REACHED: &str = "the case ended first";

/// Why a finding is undecided.
pub(crate) struct Doubt {
    pub(crate) cause: Cause,
    pub(crate) detail: String,
    pub(crate) remedy: String,
}

impl Case {
    pub fn progress(&self) -> Progress {
        let pass = |report: &PassReport| PassProgress {
            number: report.number,
            lenses: self.opening.request.lenses_at_work().map(|lens| self.lens_progress(report.number, lens)).collect(),
            dry: report.complete.then_some(report.dry),
        };
        let finding = |finding: &Finding| FindingProgress {
            id: finding.id.clone(),
            path: finding.lead.claim.path.clone(),
            line: finding.lead.claim.line,
            severity: finding.severity(),
            status: match &finding.stage {
                Stage::Awaiting(job) | Stage::Comparing(job) if self.jobs.is_open(job) => None,
                _ => Some(self.status(finding)),
            },
        };
        Progress {
            passes: self.pass_reports().iter().map(pass).collect(),
            findings: self.docket.findings().map(finding).collect(),
            spend: self.spend(),
        }
    }

    fn lens_progress(&self, pass: u32, lens: &Lens) -> LensProgress {
        let reviews = || self.passes.reviews().iter().filter(|review| review.pass == pass && review.lens == *lens);
        LensProgress {
            lens: lens.clone(),
            chunks: reviews().count(),
            finished: reviews().filter(|review| review.places.is_some()).count(),
            failed: reviews().filter(|review| self.jobs.failure(&review.job).is_some()).count(),
            claims: reviews().filter_map(|review| review.places.as_ref()).map(Vec::len).sum(),
        }
    }

    fn grid(&self) -> Vec<GridCell> {
        let cell = |(pass, lens): (u32, &Lens)| {
            let LensProgress { lens, chunks, finished, claims, .. } = self.lens_progress(pass, lens);
            let raised_it =
                |finding: &&Finding| finding.claims.iter().any(|raised| raised.pass == pass && raised.lens == lens);
            let verified = self.gating().filter(|finding| finding.pass() == pass).filter(raised_it).count();
            GridCell { pass, lens, is_finished: finished == chunks, claims, verified }
        };
        (1..=self.passes.launched())
            .flat_map(|pass| self.opening.request.lenses_at_work().map(move |lens| (pass, lens)))
            .map(cell)
            .collect()
    }

    /// The report as things stand. A case that is still open is `blocked`, never `pass`.
    pub fn report(&self) -> Report {
        let request = &self.opening.request;
        let judgement = self.judge();
        // Calls that are under way will never be settled if the case is left here.
        let mut budget = self.budget.clone();
        budget.settle_all_in_full();
        let mut findings: Vec<_> = self.docket.findings().map(|finding| self.finding_report(finding)).collect();
        findings.extend(self.unheard().iter().map(|finding| self.finding_report(finding)));
        findings.sort_by_key(|found| (found.status, Reverse(found.severity), found.path.clone(), found.line));
        let reviews_unfinished: Vec<_> = self.passes.unfinished().map(|review| self.unfinished(review)).collect();
        let fallback = |(model, jobs): (&String, &Vec<JobId>)| Fallback { model: model.clone(), jobs: jobs.clone() };
        let overrun = budget.has_overrun().then(|| OVERRUN.to_owned());
        Report {
            schema: REPORT_SCHEMA,
            case: Some(self.opening.case.clone()),
            stage: request.stage,
            cast: self.jobs_by_model().iter().map(fallback).collect(),
            criteria: self.checklist.report(&findings),
            verdict: judgement.verdict,
            reason: judgement.reason,
            reason_code: Some(judgement.code),
            cap: judgement.cap,
            caps: self.opening.caps.into(),
            model: self.opening.model.clone(),
            fallbacks: self.fallbacks.iter().map(fallback).collect(),
            stack: self.stack(),
            calibration: self.calibration(),
            calibration_jobs: self.yields(),
            failures: self.jobs.failure_kinds().into_iter().collect(),
            compared: Some(request.compared.clone()),
            lineage: request.history.lineage.clone(),
            overridden: self.overridden.clone(),
            passes: self.pass_reports(),
            spend: budget.spend(self.counts_dollars()),
            elapsed_ms: self.elapsed_ms,
            rails: self.rails.report(&self.opening, &self.jobs),
            coverage: Coverage {
                files: request.files.clone(),
                lenses: request.lenses_at_work().cloned().collect(),
                chunks: request.chunks.len(),
                reviews_finished: self.passes.reviews().len() - reviews_unfinished.len(),
                reviews_unfinished,
                grid: self.grid(),
            },
            findings,
            notes: request.notes.iter().cloned().chain(self.checklist.note(&self.jobs)).chain(overrun).collect(),
        }
    }

    fn jobs_by_model(&self) -> BTreeMap<String, Vec<JobId>> {
        let mut given = BTreeMap::<_, Vec<_>>::new();
        for job in self.jobs.all().iter().filter(|_| !self.opening.cast.is_empty()) {
            if let Some(Lane::Conversations(model)) = self.lane(job) {
                given.entry(model.name).or_default().push(job.clone());
            }
        }
        given
    }

    /// Claims that never had their turn, as undecided findings.
    fn unheard(&self) -> Vec<Finding> {
        let mut by_key = BTreeMap::new();
        for raised in self.docket.waiting() {
            by_key
                .entry(&raised.key)
                .and_modify(|first: &mut Finding| first.claims.push(raised.clone()))
                .or_insert_with(|| {
                    let mut finding = Finding::new(raised.clone());
                    finding.stage = Stage::Awaiting(finding.next_job_id("draft"));
                    finding
                });
        }
        by_key.into_values().collect()
    }

    fn unfinished(&self, review: &Review) -> UnfinishedReview {
        UnfinishedReview {
            job: review.job.clone(),
            pass: review.pass,
            lens: review.lens.clone(),
            paths: self.opening.request.chunks[review.chunk].paths.clone(),
            cause: self.cause(&review.job),
        }
    }

    pub(crate) fn cause(&self, job: &JobId) -> String {
        let failure = self.jobs.failure(job).filter(|failure| failure.kind != FailureKind::Withheld);
        failure.map_or(NOT_REACHED, |failure| &failure.message).to_owned()
    }

    fn status(&self, finding: &Finding) -> Status {
        match finding.stage {
            _ if finding.is_fixed() => Status::Fixed,
            Stage::Killed(_) => Status::Killed,
            _ if finding.dismissal.is_some() => Status::Dismissed,
            Stage::Awaiting(_) | Stage::Undecided(_) | Stage::Merged(_) => Status::Undecided,
            Stage::Stands | Stage::Comparing(_) if finding.is_pre_existing(&self.opening) => Status::PreExisting,
            Stage::Stands | Stage::Comparing(_) => Status::Verified,
        }
    }

    /// Why the finding is undecided, and what to do about that. None if it has a ruling.
    pub(crate) fn doubt_about(&self, finding: &Finding) -> Option<Doubt> {
        let (cause, detail, remedy) = match &finding.stage {
            Stage::Undecided(rejection) => {
                // A verifier of the first release names no cause.
                let cause = rejection.cause.unwrap_or(Cause::NotReached);
                (cause, rejection.detail.clone(), rejection.remedy.clone())
            }
            Stage::Awaiting(job) => (self.cause_of_failure(job), self.cause(job), None),
            _ => return None,
        };
        Some(Doubt { cause, detail, remedy: remedy.unwrap_or_else(|| cause.remedy().to_owned()) })
    }

    fn cause_of_failure(&self, job: &JobId) -> Cause {
        let is_check = matches!(self.lane(job), Some(Lane::Checks(_)));
        match self.jobs.failure(job).map(|failure| failure.kind) {
            None | Some(FailureKind::Withheld) => Cause::CaseEnded,
            Some(FailureKind::Environment) => Cause::Environment,
            Some(FailureKind::Sandbox | FailureKind::Storage) => Cause::VerifierFailed,
            Some(_) if is_check => Cause::VerifierFailed,
            Some(_) => Cause::ModelFailed,
        }
    }

    /// The lenses that raised a finding: those of this case in their order, and then those of earlier pushes.
    fn lenses_of(&self, finding: &Finding) -> Vec<Lens> {
        let raised: BTreeSet<_> = finding.claims.iter().map(|raised| &raised.lens).collect();
        let own = &self.opening.request.lenses;
        let mut lenses: Vec<_> = raised.into_iter().cloned().collect();
        lenses.sort_by_key(|lens| own.iter().position(|known| known == lens).unwrap_or(own.len()));
        lenses
    }

    fn finding_report(&self, finding: &Finding) -> FindingReport {
        let claim = &finding.lead.claim;
        let status = self.status(finding);
        let doubt = if status == Status::Undecided { self.doubt_about(finding) } else { None };
        let (kill_reason, detail) = match &finding.stage {
            _ if status == Status::Dismissed => (None, finding.dismissal.as_ref().map(ToString::to_string)),
            _ if status == Status::Fixed => (None, Some("its reproduction no longer shows it".to_owned())),
            Stage::Killed(rejection) => (Some(rejection.reason), Some(rejection.detail.clone())),
            _ => (None, doubt.as_ref().map(|doubt| doubt.detail.clone())),
        };
        let warns = finding.only_warns(&self.opening);
        let mut claims: Vec<_> = finding.claims.iter().collect();
        claims.sort_by_key(|raised| raised.rank);
        let mut keys = BTreeSet::from([&finding.lead.key]);
        let in_other_words = claims.iter().copied().filter(|raised| keys.insert(&raised.key));
        let also = |raised: &Raised| {
            let Claim { path, line, claim, quote, trigger, .. } = raised.claim.clone();
            let reproduction = finding.merged_scripts.get(&raised.key).cloned().map(Box::new);
            AlsoRaised { path, line, claim, quote, trigger, reproduction }
        };
        let mut also_raised = finding.earlier_claims.clone();
        let is_new = |raised: &&Raised| finding.earlier_claims.iter().all(|it| it.claim != raised.claim.claim);
        also_raised.extend(in_other_words.filter(is_new).map(also));
        FindingReport {
            id: finding.id.clone(),
            path: claim.path.clone(),
            line: claim.line,
            last_line: claim.found.as_ref().map_or(claim.line, |found| found.last_line),
            side: claim.found.as_ref().map_or(Side::Head, |found| found.side),
            pass: finding.pass(),
            lenses: self.lenses_of(finding),
            severity: finding.severity(),
            claim: claim.claim.clone(),
            trigger: finding.whole_claim(&self.opening).trigger,
            quote: claim.quote.clone(),
            excerpt: claim.found.as_ref().map(|found| found.excerpt.clone()),
            criteria: claims
                .iter()
                .filter_map(|it| it.claim.criterion.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            status,
            gates: matches!(status, Status::Verified | Status::Undecided) && finding.can_gate(&self.opening) && !warns,
            evidence: finding.evidence().filter(|_| finding.stands()),
            flaky: finding.is_flaky(),
            kill_reason,
            detail,
            cause: doubt.as_ref().map(|doubt| doubt.cause),
            remedy: doubt.map(|doubt| doubt.remedy),
            warns,
            dismissal: finding.dismissal.clone(),
            reproduction: (finding.reproduction.clone())
                .map(|draft| ReproductionReport { draft, trial: finding.trial.clone() }),
            proven_before: finding
                .proven_before
                .clone()
                .filter(|_| matches!(finding.stage, Stage::Awaiting(_) | Stage::Undecided(_)))
                .map(Box::new),
            defences: finding.defences.clone(),
            merged: finding.merged.clone(),
            also_raised,
        }
    }
}
