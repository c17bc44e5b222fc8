//! Decides which passes are dry, and how many passes the case needs.
//!
//! A pass is dry if it is complete, and no verified finding that gates was first raised in it. A review has converged
//! once its last two passes are dry.

use prosecute_protocol::report::PassReport;

use crate::Case;
use crate::finding::{CARRIED_PASS, Finding, State};

const DRY_PASSES_NEEDED: u32 = 2;

impl Case {
    /// Returns the verified findings that keep the change from passing.
    pub(crate) fn gating(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.is_verified(&self.opening) && finding.can_gate(&self.opening))
    }

    /// Returns the pass of each review and ruling that has not finished. A failed job of a finding that cannot gate
    /// delays no pass.
    fn unfinished_passes(&self) -> impl Iterator<Item = u32> {
        let is_unfinished = |finding: &&Finding| match finding.state() {
            State::Awaiting { job, .. } => self.jobs.is_open(job) || finding.can_gate(&self.opening),
            State::Raised | State::Comparing(_) => true,
            State::Stands | State::Killed(_) | State::Fixed | State::Undecided(_) | State::Merged(_) => false,
        };
        let claims = self
            .findings
            .iter()
            .filter(is_unfinished)
            .flat_map(|finding| &finding.claims);
        let rulings = claims.chain(self.findings.waiting()).map(|raised| raised.pass);
        self.passes.unfinished().map(|review| review.pass).chain(rulings)
    }

    /// Returns how many passes are certain to be needed, whatever the open jobs bring.
    pub(crate) fn passes_needed(&self) -> u32 {
        // An unfinished earlier pass may still raise the same defect, and the finding would then count for that pass.
        let first_unfinished = self.unfinished_passes().min().unwrap_or(u32::MAX);
        let settled = self.gating().filter(|finding| matches!(finding.state(), State::Stands));
        settled
            .map(|finding| finding.pass().min(first_unfinished))
            .max()
            .unwrap_or(0)
            + DRY_PASSES_NEEDED
    }

    pub(crate) fn pass_reports(&self) -> Vec<PassReport> {
        let blank = |number| PassReport {
            number,
            dry: true,
            complete: true,
            verified: 0,
        };
        let mut passes: Vec<_> = (1..=self.passes.launched()).map(blank).collect();
        for number in self.unfinished_passes().filter(|number| *number != CARRIED_PASS) {
            passes[number as usize - 1].complete = false;
        }
        for finding in self.gating().filter(|finding| finding.pass() != CARRIED_PASS) {
            passes[finding.pass() as usize - 1].verified += 1;
        }
        for pass in &mut passes {
            pass.dry = pass.complete && pass.verified == 0;
        }
        passes
    }

    pub(crate) fn has_converged(&self) -> bool {
        let passes = self.pass_reports();
        let dry = passes.iter().rev().take_while(|pass| pass.dry).count();
        let is_dry = dry >= DRY_PASSES_NEEDED as usize && self.unfinished_passes().next().is_none();
        (is_dry || self.opening.request.chunks.is_empty()) && self.unfinished_calibration_jobs().next().is_none()
    }
}
