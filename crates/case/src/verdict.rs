//! When a pass is dry, how many passes are owed, and the verdict.

use std::collections::BTreeMap;

use prosecute_protocol::case::{Cap, ROUNDS_DEFAULT};
use prosecute_protocol::finding::ReasonCode;
use prosecute_protocol::ids::JobId;
use prosecute_protocol::job::{Failure, FailureKind};
use prosecute_protocol::rails::RailsStatus;
use prosecute_protocol::report::{PassReport, Verdict};
use prosecute_protocol::text::{clip, count, name_some};

use crate::finding::{CARRIED, Finding, Stage};
use crate::{Case, rails};

const DRY_PASSES_NEEDED: u32 = 2;
const CLAIM_BYTES_SHOWN: usize = 200;

pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    pub(crate) code: ReasonCode,
    pub(crate) reason: String,
    pub(crate) cap: Option<Cap>,
}

impl Judgement {
    /// The code decides the verdict.
    fn new(code: ReasonCode, reason: impl Into<String>) -> Self {
        use ReasonCode::*;
        let verdict = match code {
            DryPasses | UndecidedAllowed | NothingToReview | RailsHold | ErrandsDone => Verdict::Pass,
            VerifiedFinding | RailsEdited | TestsRed => Verdict::Fail,
            UndecidedFinding | ReviewUnfinished | TestsNotRun | JobFailed | CalibrationNeeded | Stopped | Refused => {
                Verdict::Blocked
            }
            CapReached => Verdict::Escalated,
        };
        Self { verdict, code, reason: reason.into(), cap: None }
    }

    fn escalated(cap: Cap, reason: impl Into<String>) -> Self {
        Self { cap: Some(cap), ..Self::new(ReasonCode::CapReached, reason) }
    }
}

impl Case {
    pub(crate) fn gating(&self) -> impl Iterator<Item = &Finding> {
        self.docket.findings().filter(|finding| finding.is_verified(&self.opening) && finding.can_gate(&self.opening))
    }

    /// The pass of each review and ruling that has not finished. An undecided finding that cannot gate holds up none.
    fn unfinished_passes(&self) -> impl Iterator<Item = u32> {
        let is_unfinished = |finding: &&Finding| match &finding.stage {
            Stage::Awaiting(job) => self.jobs.is_open(job) || finding.can_gate(&self.opening),
            Stage::Comparing(_) => true,
            Stage::Stands | Stage::Killed(_) | Stage::Undecided(_) | Stage::Merged(_) => false,
        };
        let claims = self.docket.findings().filter(is_unfinished).flat_map(|finding| &finding.claims);
        let rulings = claims.chain(self.docket.waiting()).map(|raised| raised.pass);
        self.passes.unfinished().map(|review| review.pass).chain(rulings)
    }

    /// The passes that are certain to be needed, whatever the open jobs bring.
    pub(crate) fn passes_needed(&self) -> u32 {
        // A finding may yet turn out to be one that an unfinished pass raised first.
        let first_unfinished = self.unfinished_passes().min().unwrap_or(u32::MAX);
        let settled = self.gating().filter(|finding| matches!(finding.stage, Stage::Stands));
        settled.map(|finding| finding.pass().min(first_unfinished)).max().unwrap_or(0) + DRY_PASSES_NEEDED
    }

    pub(crate) fn pass_reports(&self) -> Vec<PassReport> {
        let blank = |number| PassReport { number, dry: true, complete: true, verified: 0 };
        let mut passes: Vec<_> = (1..=self.passes.launched()).map(blank).collect();
        for number in self.unfinished_passes().filter(|number| *number != CARRIED) {
            passes[number as usize - 1].complete = false;
        }
        for finding in self.gating().filter(|finding| finding.pass() != CARRIED) {
            passes[finding.pass() as usize - 1].verified += 1;
        }
        for pass in &mut passes {
            pass.dry = pass.complete && pass.verified == 0;
        }
        passes
    }

    fn has_converged(&self) -> bool {
        let passes = self.pass_reports();
        let dry = passes.iter().rev().take_while(|pass| pass.dry).count();
        let is_dry = dry >= DRY_PASSES_NEEDED as usize && self.unfinished_passes().next().is_none();
        (is_dry || self.opening.request.chunks.is_empty()) && self.unfinished_errands().next().is_none()
    }

    /// A failure that is not just the echo of a cap or of another failure.
    fn own_failure(&self, job: &JobId) -> Option<&Failure> {
        self.jobs.failure(job).filter(|failure| failure.kind != FailureKind::Withheld)
    }

    /// Why the tests block the case. A calibration ignores that: its old commits may fail today's command, and
    /// blocking them would distort recall.
    fn rails_obstacle(&self) -> Option<Judgement> {
        if self.opening.request.is_calibration {
            return None;
        }
        self.rails.obstacle(&self.opening, &self.jobs).map(|reason| Judgement::new(ReasonCode::TestsNotRun, reason))
    }

    /// Why the case cannot do its job, if that is already certain.
    pub(crate) fn obstacle(&self) -> Option<Judgement> {
        let mut failed = self.passes.unfinished().filter_map(|review| self.own_failure(&review.job));
        if let Some(failure) = failed.next() {
            let unfinished = self.passes.unfinished().count();
            let all = count(self.passes.reviews().len(), "review");
            let cause = &self.jobs.halt().unwrap_or(failure).message;
            let reason = format!("{unfinished} of {all} did not finish: {cause}");
            return Some(Judgement::new(ReasonCode::ReviewUnfinished, reason));
        }
        let undecided = self.docket.findings().find_map(|finding| match &finding.stage {
            Stage::Awaiting(job) if finding.can_gate(&self.opening) => Some((finding, self.own_failure(job)?)),
            _ => None,
        });
        if let Some((finding, failure)) = undecided {
            let reason = format!("finding {} is undecided: {}", finding.id, failure.message);
            return Some(Judgement::new(ReasonCode::UndecidedFinding, reason));
        }
        let calibration_job = || self.unfinished_errands().find_map(|job| self.own_failure(&job));
        let failure = self.jobs.halt().or_else(calibration_job);
        self.rails_obstacle().or(failure.map(|failure| Judgement::new(ReasonCode::JobFailed, &failure.message)))
    }

    pub(crate) fn judge(&self) -> Judgement {
        let mut judgement = self.judge_this_head();
        judgement.reason += &self.warning_of_undecided().unwrap_or_default();
        let history = &self.opening.request.history;
        if judgement.verdict != Verdict::Fail || history.lineage.round < history.rounds_max.unwrap_or(ROUNDS_DEFAULT) {
            return judgement;
        }
        let rounds = count(history.lineage.round as usize, "round");
        let reason = format!("the change still fails after {rounds} of fixes: {}", judgement.reason);
        Judgement::escalated(Cap::Rounds, reason)
    }

    fn judge_this_head(&self) -> Judgement {
        if let Some((code, breach)) = rails::breach(&self.rails.report(&self.opening, &self.jobs)) {
            return Judgement::new(code, breach);
        }
        if let Some(cap) = self.budget.cap_broken(&self.opening.caps) {
            return Judgement::escalated(cap, "more than the cap has been spent; resume with a higher one");
        }
        if self.has_converged() && self.rails_obstacle().is_none() && !self.rails.is_running(&self.jobs) {
            return self.judge_finished_review();
        }
        let stopped = self.stopped.as_ref().map(|reason| Judgement::new(ReasonCode::Stopped, reason));
        if let Some(obstacle) = stopped.or_else(|| self.obstacle()) {
            return obstacle;
        }
        match self.cap_reached() {
            Some((cap, reason)) if self.closed => Judgement::escalated(cap, reason + &self.what_kept_coming_up()),
            _ => Judgement::new(ReasonCode::Stopped, "the case was stopped before its verdict; resume it"),
        }
    }

    fn judge_finished_review(&self) -> Judgement {
        let gating = self.gating().count();
        if gating > 0 {
            let reason = format!("{} at or above the gate", count(gating, "verified finding"));
            return Judgement::new(ReasonCode::VerifiedFinding, reason);
        }
        if let Some(reason) = self.blocking_undecided() {
            return Judgement::new(ReasonCode::UndecidedFinding, reason);
        }
        if let Some(demand) = self.unmet_demand() {
            return Judgement::new(ReasonCode::CalibrationNeeded, demand);
        }
        self.pass()
    }

    /// Describes the findings that neither a run nor a reading has decided, and that block the change.
    fn blocking_undecided(&self) -> Option<String> {
        let blocks = |finding: &&Finding| {
            matches!(finding.stage, Stage::Undecided(_))
                && finding.can_gate(&self.opening)
                && !finding.only_warns(&self.opening)
        };
        let mut blocking = self.docket.findings().filter(blocks);
        let first = blocking.next()?;
        let doubt = self.doubt_about(first)?;
        let others = match blocking.count() {
            0 => String::new(),
            more => format!(", as are {more} more"),
        };
        let detail = doubt.detail.trim_end_matches('.');
        Some(format!("finding {} is undecided{others}: {detail}. To settle it: {}", first.id, doubt.remedy))
    }

    /// Names the undecided findings that policy lets through, so that they are seen wherever the verdict is.
    fn warning_of_undecided(&self) -> Option<String> {
        let describe = |finding: &Finding| {
            let claim = &finding.lead.claim;
            let words = clip(claim.claim.trim_end_matches('.'), CLAIM_BYTES_SHOWN);
            format!("{} at {}:{} ({words})", finding.id, claim.path, claim.line)
        };
        let warning = self.docket.findings().filter(|finding| finding.only_warns(&self.opening));
        let names: Vec<_> = warning.map(describe).collect();
        let number = count(names.len(), "undecided finding");
        (!names.is_empty()).then(|| format!(". Policy only warns of {number}: {}", name_some(&names)))
    }

    fn pass(&self) -> Judgement {
        let request = &self.opening.request;
        let rails = self.rails.report(&self.opening, &self.jobs);
        if !request.calibration_jobs.is_empty() {
            return Judgement::new(ReasonCode::ErrandsDone, "its errands are done; no change was reviewed");
        }
        let untested = rails::untested(&rails);
        if self.opening.model.is_none() {
            let tests = match untested {
                Some(untested) => untested,
                None if rails.status == RailsStatus::Green => "the tests are green".to_owned(),
                None => "not all tests gave a result".to_owned(),
            };
            let reason = format!("the rails diff is empty or waived, and {tests}; the change itself was not reviewed");
            return Judgement::new(ReasonCode::RailsHold, reason);
        }
        let (code, reason) = if request.files.is_empty() {
            (ReasonCode::NothingToReview, "nothing to review: the diff is empty")
        } else if request.chunks.is_empty() {
            let reason =
                "nothing to review: every changed file is left out; `include` in prosecute.toml brings a path back";
            (ReasonCode::NothingToReview, reason)
        } else if self.warning_of_undecided().is_some() {
            (ReasonCode::UndecidedAllowed, "two dry passes in a row, and no verified finding that gates")
        } else {
            (ReasonCode::DryPasses, "two dry passes in a row, and no finding that gates")
        };
        match untested {
            Some(untested) => Judgement::new(code, format!("{reason}; but {untested}")),
            None => Judgement::new(code, reason),
        }
    }

    fn cap_reached(&self) -> Option<(Cap, String)> {
        if let Some(budget) = self.budget.team_budget_reached() {
            let remedy = "have it raised, or wait for the next one; then resume";
            return Some((Cap::Budget, format!("{budget} came before two dry passes; {remedy}")));
        }
        let caps = &self.opening.caps;
        let spend = self.spend();
        let (cap, limit, flag) = match self.budget.cap_reached() {
            Some((Cap::Usd, call)) => {
                let (cap, spent) = (caps.usd.unwrap_or_default(), spend.usd);
                (Cap::Usd, format!("{cap} ({spent} spent, and the next call could cost {})", call.usd), "usd")
            }
            Some((_, call)) => {
                let (used, next) = (spend.input_tokens.saturating_add(spend.output_tokens), call.usage.total());
                (
                    Cap::Tokens,
                    format!("{} tokens ({used} used, and the next call could take {next})", caps.tokens),
                    "tokens",
                )
            }
            None if self.out_of_time() => (Cap::Time, format!("{} s", caps.time_ms as f64 / 1000.0), "time"),
            None if self.passes.launched() >= caps.passes => {
                (Cap::Passes, count(caps.passes as usize, "pass"), "passes")
            }
            None => return None,
        };
        Some((cap, format!("the cap of {limit} came before two dry passes; resume with a higher --max-{flag}")))
    }

    fn what_kept_coming_up(&self) -> String {
        let mut by_path = BTreeMap::<&str, usize>::new();
        for finding in self.gating() {
            *by_path.entry(&finding.lead.claim.path).or_default() += 1;
        }
        if by_path.is_empty() {
            return String::new();
        }
        let mut by_path: Vec<_> = by_path.into_iter().collect();
        by_path.sort_by_key(|&(_, findings)| std::cmp::Reverse(findings));
        let places: Vec<_> = by_path.iter().map(|(path, findings)| format!("{path} ({findings})")).collect();
        let by_pass: Vec<_> = self.pass_reports().iter().map(|pass| pass.verified.to_string()).collect();
        format!(". New verified findings by pass: {}; in {}", by_pass.join(", "), name_some(&places))
    }
}
