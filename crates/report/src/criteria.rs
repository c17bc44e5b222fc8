//! Describes the acceptance criteria, in words that all formats share.

use prosecute_protocol::case::{CriterionReport, Fulfilment, Support};
use prosecute_protocol::report::Report;
use prosecute_protocol::text::clip;

use crate::style::{BOLD, DIM, GREEN, RED, labelled, paint};

/// Says how many criteria are met, and whether a model derived them.
pub(crate) fn title(report: &Report) -> String {
    let met = report
        .criteria
        .iter()
        .filter(|criterion| criterion.status == Fulfilment::Met)
        .count();
    let is_derived = report.criteria.iter().any(|criterion| criterion.derived);
    let origin = if is_derived {
        ", which a model derived from the spec"
    } else {
        ""
    };
    format!("{met} of {} criteria met{origin}", report.criteria.len())
}

/// Writes a criterion's id, level and text.
pub(crate) fn statement(CriterionReport { criterion, .. }: &CriterionReport) -> String {
    format!("{} ({}) {}", criterion.id, criterion.level, clip(&criterion.text, 300))
}

/// Names the test, the findings and the place on which a criterion's status rests. The text is empty without evidence.
pub(crate) fn evidence(criterion: &CriterionReport) -> String {
    let Some(Support { path, line, test }) = &criterion.evidence else {
        return String::new();
    };
    let mut names: Vec<_> = test.iter().cloned().collect();
    names.extend(criterion.findings.iter().map(|id| format!("finding {id}")));
    names.push(format!("{path}:{line}"));
    names.join(", ")
}

pub(crate) fn for_terminal(report: &Report, width: usize) -> String {
    if report.criteria.is_empty() {
        return String::new();
    }
    let rows: String = report
        .criteria
        .iter()
        .map(|criterion| terminal_row(criterion, width))
        .collect();
    format!("{}\n{rows}\n", paint(BOLD, title(report) + ":"))
}

fn terminal_row(criterion: &CriterionReport, width: usize) -> String {
    let style = match criterion.status {
        Fulfilment::Met => GREEN,
        Fulfilment::Unmet => RED,
        Fulfilment::NoEvidence => DIM,
    };
    let label = format!("  {} ", paint(style, format!("{:>11}", criterion.status)));
    let mut text = statement(criterion);
    let evidence = evidence(criterion);
    if !evidence.is_empty() {
        text += &format!(" [{evidence}]");
    }
    labelled(&label, &text, width)
}
