//! What waits for a person, a few lines each.

use prosecute_protocol::case::Origin;
use prosecute_protocol::finding::Status;
use prosecute_protocol::report::{DecisionList, FindingReport, PendingDecision, Report, UndecidedFinding};
use prosecute_protocol::text::clip;

use crate::escalation::{CLAIM_BYTES_MAX, NAME_BYTES_MAX, Venue, choices, in_words};
use crate::style::{BOLD, DIM, labelled, one_line, paint, verdict_style};

const FINDINGS_LISTED_MAX: usize = 3;

/// None if the case needs nobody.
pub fn decision(report: &Report, origin: &Origin, service: Option<Venue>) -> Option<PendingDecision> {
    let brief = |finding: &FindingReport| UndecidedFinding {
        id: finding.id.clone(),
        path: clip(&finding.path, NAME_BYTES_MAX),
        line: finding.line,
        claim: clip(&finding.claim, CLAIM_BYTES_MAX),
    };
    let undecided = report.findings.iter().filter(|finding| finding.status == Status::Undecided && finding.gates);
    let undecided: Vec<_> = undecided.take(FINDINGS_LISTED_MAX).map(brief).collect();
    let case = report
        .case
        .as_ref()
        .filter(|_| report.overridden.is_none() && (report.cap.is_some() || !undecided.is_empty()))?;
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

pub fn decisions(list: &DecisionList, width: usize) -> String {
    let describe = |it: &PendingDecision| {
        let name = paint(BOLD, one_line(&format!("{} {}", it.repository, it.change)));
        let mut text = format!("{}  {name}  {}\n", paint(verdict_style(it.verdict), it.verdict), paint(DIM, &it.case));
        text += &labelled("  ", &it.reason, width);
        for UndecidedFinding { id, path, line, claim } in &it.undecided {
            text += &labelled("  undecided  ", &format!("{id} {path}:{line} {claim}"), width);
        }
        // Not wrapped, so that a command can be copied.
        text.extend(it.choices.iter().map(|choice| format!("  - {}\n", one_line(&in_words(choice)))));
        text
    };
    match &list.decisions[..] {
        [] => "Nothing waits for a decision.\n".to_owned(),
        all => all.iter().map(describe).collect::<Vec<_>>().join("\n"),
    }
}
