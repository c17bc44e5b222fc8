//! When a pass is dry, how many passes are owed, and the verdict.

use std::collections::BTreeMap;

use prosecute_protocol::text::count;
use prosecute_protocol::{Cap, Failure, FailureKind, JobId, PassReport, ROUNDS_USUAL, RailsStatus, Verdict};

use crate::finding::{CARRIED, Finding, Stage};
use crate::{Case, rails};

const DRY_PASSES_NEEDED: u32 = 2;
const PATHS_NAMED_MAX: usize = 3;

pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    pub(crate) reason: String,
    pub(crate) cap: Option<Cap>,
}

impl Case {
    pub(crate) fn gating(&self) -> impl Iterator<Item = &Finding> {
        self.docket.findings().filter(|finding| finding.is_verified(&self.opening) && finding.is_grave(&self.opening))
    }

    /// The pass of each review and ruling that has not finished. An undecided finding that cannot gate holds up none.
    fn unfinished_passes(&self) -> impl Iterator<Item = u32> {
        let is_unfinished = |finding: &&Finding| match &finding.stage {
            Stage::Awaiting(job) => self.jobs.is_open(job) || finding.is_grave(&self.opening),
            Stage::Comparing(_) => true,
            Stage::Stands | Stage::Killed(_) | Stage::Merged(_) => false,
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
        (is_dry || self.opening.charge.chunks.is_empty()) && self.unfinished_errands().next().is_none()
    }

    /// A failure that is not just the echo of a cap or of another failure.
    fn own_failure(&self, job: &JobId) -> Option<&Failure> {
        self.jobs.failure(job).filter(|failure| failure.kind != FailureKind::Withheld)
    }

    /// A calibration runs today's command on an old base. If that stopped the passes, only catches would be spoiled.
    fn rails_obstacle(&self) -> Option<String> {
        let obstacle = rails::obstacle(&self.rails.report(&self.opening, &self.jobs));
        obstacle.or_else(|| self.rails.storage_failure(&self.jobs)).filter(|_| !self.opening.charge.is_calibration)
    }

    /// Why the case cannot do its job, if that is already certain.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let mut failed = self.passes.unfinished().filter_map(|review| self.own_failure(&review.job));
        if let Some(failure) = failed.next() {
            let (unfinished, all) = (self.passes.unfinished().count(), self.passes.reviews().len());
            let cause = &self.jobs.halt().unwrap_or(failure).message;
            return Some(format!("{unfinished} of {} did not finish: {cause}", count(all, "review")));
        }
        let undecided = self.docket.findings().find_map(|finding| match &finding.stage {
            Stage::Awaiting(job) if finding.is_grave(&self.opening) => Some((finding, self.own_failure(job)?)),
            _ => None,
        });
        if let Some((finding, failure)) = undecided {
            return Some(format!("finding {} is undecided: {}", finding.id, failure.message));
        }
        let errand = || self.unfinished_errands().find_map(|job| self.own_failure(&job));
        self.rails_obstacle().or_else(|| self.jobs.halt().or_else(errand).map(|failure| failure.message.clone()))
    }

    pub(crate) fn judge(&self) -> Judgement {
        let (judgement, history) = (self.judge_this_head(), &self.opening.charge.history);
        if judgement.verdict != Verdict::Fail || history.lineage.round < history.rounds_max.unwrap_or(ROUNDS_USUAL) {
            return judgement;
        }
        let rounds = count(history.lineage.round as usize, "round");
        let reason = format!("the change still fails after {rounds} of fixes: {}", judgement.reason);
        Judgement { verdict: Verdict::Escalated, reason, cap: Some(Cap::Rounds) }
    }

    fn judge_this_head(&self) -> Judgement {
        let plain = |verdict, reason| Judgement { verdict, reason, cap: None };
        if let Some(breach) = rails::breach(&self.rails.report(&self.opening, &self.jobs)) {
            return plain(Verdict::Fail, breach);
        }
        if let Some(cap) = self.budget.cap_broken(&self.opening.caps) {
            let reason = "more than the cap has been spent; resume with a higher one".to_owned();
            return Judgement { verdict: Verdict::Escalated, reason, cap: Some(cap) };
        }
        if self.has_converged() && self.rails_obstacle().is_none() && !self.rails.is_running(&self.jobs) {
            return match self.gating().count() {
                0 => match self.unmet_demand() {
                    Some(demand) => plain(Verdict::Blocked, demand),
                    None => plain(Verdict::Pass, self.reason_to_pass()),
                },
                gating => plain(Verdict::Fail, format!("{} at or above the gate", count(gating, "verified finding"))),
            };
        }
        if let Some(obstacle) = self.stopped.clone().or_else(|| self.obstacle()) {
            return plain(Verdict::Blocked, obstacle);
        }
        match self.cap_reached().filter(|_| self.closed) {
            Some((cap, reason)) => {
                Judgement { verdict: Verdict::Escalated, reason: reason + &self.what_kept_coming_up(), cap: Some(cap) }
            }
            None => plain(Verdict::Blocked, "the case was stopped before its verdict; resume it".to_owned()),
        }
    }

    fn reason_to_pass(&self) -> String {
        let charge = &self.opening.charge;
        if !charge.errands.is_empty() {
            "its errands are done; no change was reviewed".to_owned()
        } else if self.opening.model.is_none() {
            let status = self.rails.report(&self.opening, &self.jobs).status;
            let tests =
                if status == RailsStatus::Green { "the tests are green" } else { "not all tests gave a result" };
            format!("the rails diff is empty or waived, and {tests}; the change itself was not reviewed")
        } else if charge.files.is_empty() {
            "nothing to review: the diff is empty".to_owned()
        } else if charge.chunks.is_empty() {
            "nothing to review: every changed file is left out; `include` in prosecute.toml brings a path back"
                .to_owned()
        } else {
            "two dry passes in a row, and no finding that gates".to_owned()
        }
    }

    fn cap_reached(&self) -> Option<(Cap, String)> {
        if let Some(budget) = self.budget.team_budget_reached() {
            let remedy = "have it raised, or wait for the next one; then resume";
            return Some((Cap::Budget, format!("{budget} came before two dry passes; {remedy}")));
        }
        let caps = &self.opening.caps;
        let spend = self.budget.spend(self.opening.counts_dollars());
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

pub(crate) fn name_some(names: &[String]) -> String {
    let shown = names[..names.len().min(PATHS_NAMED_MAX)].join(", ");
    match names.len().saturating_sub(PATHS_NAMED_MAX) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
