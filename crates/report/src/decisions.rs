//! Lists the cases that wait for a person to decide, in a few lines each.

use prosecute_protocol::case::Origin;
use prosecute_protocol::finding::Status;
use prosecute_protocol::report::{DecisionList, FindingReport, PendingDecision, Report, UndecidedFinding};
use prosecute_protocol::text::clip;

use crate::choices::{CLAIM_BYTES_MAX, PATH_BYTES_MAX, ServiceInfo, choices, describe_choice};
use crate::style::{BOLD, DIM, labelled, one_line, paint, verdict_style};

const FINDINGS_LISTED_MAX: usize = 3;

/// Returns what a person must decide about a case, or None if the case needs no decision.
pub fn decision(report: &Report, origin: &Origin, service: Option<ServiceInfo>) -> Option<PendingDecision> {
    let summarise = |finding: &FindingReport| UndecidedFinding {
        id: finding.id.clone(),
        path: clip(&finding.path, PATH_BYTES_MAX),
        line: finding.line,
        claim: clip(&finding.claim, CLAIM_BYTES_MAX),
    };
    let undecided = report
        .findings
        .iter()
        .filter(|finding| finding.status == Status::Undecided && finding.gates);
    let undecided: Vec<_> = undecided.take(FINDINGS_LISTED_MAX).map(summarise).collect();
    let case = report.case.as_ref()?;
    let is_stuck = report.cap.is_some() || !undecided.is_empty();
    if !is_stuck || report.overridden.is_some() {
        return None;
    }
    Some(PendingDecision {
        case: case.clone(),
        repository: origin.repository.clone(),
        change: origin.change.clone(),
        verdict: report.verdict,
        reason: report.reason.clone(),
        undecided,
        choices: choices(report, case, service),
    })
}

/// Renders the pending decisions for a terminal.
pub fn decisions(list: &DecisionList, width: usize) -> String {
    if list.decisions.is_empty() {
        return "Nothing waits for a decision.\n".to_owned();
    }
    list.decisions
        .iter()
        .map(|decision| describe_decision(decision, width))
        .collect::<Vec<_>>()
        .join("\n")
}

fn describe_decision(decision: &PendingDecision, width: usize) -> String {
    let verdict = paint(verdict_style(decision.verdict), decision.verdict);
    let name = paint(BOLD, one_line(&format!("{} {}", decision.repository, decision.change)));
    let mut text = format!("{verdict}  {name}  {}\n", paint(DIM, &decision.case));
    text += &labelled("  ", &decision.reason, width);
    for UndecidedFinding { id, path, line, claim } in &decision.undecided {
        text += &labelled("  undecided  ", &format!("{id} {path}:{line} {claim}"), width);
    }
    // The choices are not wrapped, so that their commands can be copied.
    for choice in &decision.choices {
        text += &format!("  - {}\n", one_line(&describe_choice(choice)));
    }
    text
}
