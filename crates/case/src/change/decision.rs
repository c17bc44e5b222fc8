//! When a person may dismiss a finding, or override a verdict.

use prosecute_protocol::case::{Event, HumanDecision};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::FindingId;
use prosecute_protocol::report::{Report, Verdict};

/// What a person decides on.
#[derive(Debug, Clone, PartialEq)]
pub enum DecisionTarget {
    /// The person dismisses this finding.
    Finding(FindingId),
    /// The person lets the head through, whatever its verdict.
    Verdict,
}

/// A dismissal or an override.
#[derive(Debug, Clone, PartialEq)]
pub struct DecisionCommand {
    pub target: DecisionTarget,
    pub decision: HumanDecision,
}

impl DecisionCommand {
    /// Returns the event that puts the command into the journal of a case.
    pub fn into_event(self) -> Event {
        match self.target {
            DecisionTarget::Finding(finding) => Event::Dismissed {
                finding,
                decision: self.decision,
            },
            DecisionTarget::Verdict => Event::Overridden(self.decision),
        }
    }
}

/// Why a decision would change nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum NothingToDecide {
    /// The same decision is on the record already.
    AlreadyDecided,
    HasPassed,
    NoSuchFinding,
    /// The finding has this status, in which it cannot be dismissed.
    DoesNotStand(Status),
}

/// Checks that a decision on the target would change the case that gave this report.
pub fn check(report: &Report, target: &DecisionTarget) -> Result<(), NothingToDecide> {
    let DecisionTarget::Finding(id) = target else {
        return match (report.verdict, &report.overridden) {
            (Verdict::Pass, _) => Err(NothingToDecide::HasPassed),
            (_, Some(_)) => Err(NothingToDecide::AlreadyDecided),
            (_, None) => Ok(()),
        };
    };
    match report.findings.iter().find(|finding| finding.id == *id) {
        None => Err(NothingToDecide::NoSuchFinding),
        Some(finding) if finding.can_be_dismissed() => Ok(()),
        Some(finding) if finding.status == Status::Dismissed => Err(NothingToDecide::AlreadyDecided),
        Some(finding) => Err(NothingToDecide::DoesNotStand(finding.status)),
    }
}
