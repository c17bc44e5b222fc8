//! The acceptance criteria, each as the words that every format shows.

use prosecute_protocol::case::{CriterionReport, Fulfilment, Support};
use prosecute_protocol::report::Report;
use prosecute_protocol::text::clip;

use crate::style::{BOLD, DIM, GREEN, RED, labelled, paint};

pub(crate) fn title(report: &Report) -> String {
    let met = report.criteria.iter().filter(|it| it.status == Fulfilment::Met).count();
    let origin = if report.criteria.iter().any(|it| it.derived) { ", which a model derived from the spec" } else { "" };
    format!("{met} of {} criteria met{origin}", report.criteria.len())
}

pub(crate) fn statement(CriterionReport { criterion, .. }: &CriterionReport) -> String {
    format!("{} ({}) {}", criterion.id, criterion.level, clip(&criterion.text, 300))
}

pub(crate) fn evidence(criterion: &CriterionReport) -> String {
    let Some(Support { path, line, test }) = &criterion.evidence else { return String::new() };
    let names = test.iter().cloned().chain(criterion.findings.iter().map(|id| format!("finding {id}")));
    names.chain([format!("{path}:{line}")]).collect::<Vec<_>>().join(", ")
}

pub(crate) fn for_terminal(report: &Report, width: usize) -> String {
    let row = |criterion: &CriterionReport| {
        let style = match criterion.status {
            Fulfilment::Met => GREEN,
            Fulfilment::Unmet => RED,
            Fulfilment::NoEvidence => DIM,
        };
        let evidence = Some(evidence(criterion)).filter(|it| !it.is_empty()).map(|it| format!(" [{it}]"));
        labelled(
            &format!("  {} ", paint(style, format!("{:>11}", criterion.status))),
            &(statement(criterion) + &evidence.unwrap_or_default()),
            width,
        )
    };
    let rows: String = report.criteria.iter().map(row).collect();
    if rows.is_empty() { rows } else { format!("{}\n{rows}\n", paint(BOLD, title(report) + ":")) }
}
