//! The rounds of a builder, which is a command that is given the verified findings and edits the working tree.
//!
//! Invariant: only a case gives a verdict, so no number of rounds approves anything.

use std::ops::RangeInclusive;

use prosecute_protocol::case::{FrozenTests, ROUNDS_DEFAULT, ReviewRequest};
use prosecute_protocol::finding::Status;
use prosecute_protocol::rails::{Floor, TestCounts, Waiver};
use prosecute_protocol::report::{FindingReport, Report, Spend, Verdict};

use super::next_push::Start;

/// Why the working tree that a builder left cannot be reviewed as a fix.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum InvalidAnswer {
    #[error("the builder changed {0}, by which it is judged; put that back, and run again")]
    ChangedItsTerms(String),
    #[error("the builder left nothing to review, which fixes nothing; bring the change back, and run again")]
    EmptiedTheChange,
}

/// Returns the numbers of the rounds that a builder may have after the `first` case. `report` is that case's report.
pub fn rounds_left(first: &ReviewRequest, report: &Report) -> RangeInclusive<u32> {
    report.lineage.round.saturating_add(1)..=first.history.rounds_max.unwrap_or(ROUNDS_DEFAULT)
}

/// Returns the findings that a builder is to fix. If there are none, the builder is not called and the report stands.
pub fn findings_to_fix(last: &Report) -> Vec<&FindingReport> {
    let has_edited_rails = last.rails.hash.is_some() && last.rails.waiver.is_none();
    if last.verdict != Verdict::Fail || has_edited_rails || last.overridden.is_some() {
        return Vec::new();
    }
    last.findings
        .iter()
        .filter(|finding| finding.status == Status::Verified && finding.gates)
        .collect()
}

/// Whether the tree that a round left gets a case. An unchanged tree gets one only in the last round, so that the
/// change is on record as escalated.
pub fn needs_case(round: u32, rounds: &RangeInclusive<u32>, head_tree: Option<&str>, last: &Report) -> bool {
    round == *rounds.end() || head_tree != last.lineage.head.as_deref()
}

/// Checks that the request for a builder's `answer` is still about the change of the `first` case.
pub fn check_answer(first: &ReviewRequest, answer: &ReviewRequest) -> Result<(), InvalidAnswer> {
    if answer.provenance.base != first.provenance.base {
        return Err(InvalidAnswer::ChangedItsTerms(
            "the commit that the change starts from".to_owned(),
        ));
    }
    if answer.chunks.is_empty() {
        return Err(InvalidAnswer::EmptiedTheChange);
    }
    Ok(())
}

/// Marks the request as a builder's round. `spent` is what the earlier rounds have used of the caps that all share.
pub fn mark_round(answer: &mut ReviewRequest, round: u32, spent: Spend) {
    answer.history.lineage.round = round;
    answer.history.lineage.spent_before = Some(spent);
    answer.notes.push(format!(
        "a builder wrote this head; the cases before it spent {}, so its caps are what they left of --max-usd and \
         --max-tokens, which count all rounds",
        spent.usd
    ));
}

/// Returns how many tests each suite ran in this case. A builder's answer must run as many.
pub fn floors(report: &Report) -> Vec<Floor> {
    let mut floors = Vec::new();
    for suite in &report.rails.suites {
        // The report of a coordinator of the first release has the run's output, but no counts.
        if let Some(counts) = suite.counts.or_else(|| TestCounts::of_kept_run(suite.run.as_ref()?)) {
            floors.push(Floor {
                suite: suite.suite.clone(),
                tests: counts.ran,
                excused: counts.excused,
            });
        }
    }
    floors
}

/// Returns the frozen tests that the `last` case of a change hands on. They hold until the change passes.
pub fn tests_still_frozen(last: &Report, start: Start) -> Option<&FrozenTests> {
    if start == Start::Fresh || last.verdict == Verdict::Pass {
        return None;
    }
    last.lineage.frozen_tests.as_ref()
}

/// Makes the frozen tests apply to the request. The caller must already have added any edits of those tests to the
/// request's rails diff. If `waiver` covers exactly that rails diff, the freeze ends instead.
pub fn bind_frozen_tests(request: &mut ReviewRequest, frozen: &FrozenTests, waiver: Option<&Waiver>) {
    let rails = &mut request.rails;
    if let Some(waiver) = waiver
        && rails.waiver.is_none()
        && rails.hash.as_ref() == Some(&waiver.hash)
    {
        rails.waiver = Some(waiver.clone());
    } else {
        rails.floors = frozen.floors.clone();
        request.history.lineage.frozen_tests = Some(frozen.clone());
    }
}
