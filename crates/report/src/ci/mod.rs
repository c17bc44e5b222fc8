//! The formats that CI and forges read. Only a finding with evidence is in them.
//!
//! Invariant: a case that did not pass, or that left a finding undecided, never yields a list that looks clean.

mod annotations;
mod gitlab;
mod rdjson;
mod sarif;

use prosecute_protocol::finding::{Evidence, Severity, Side, Status};
use prosecute_protocol::report::{FindingReport, Report, Verdict};
use prosecute_protocol::text::name_some;

pub use self::annotations::annotations;
pub use self::gitlab::gitlab;
pub use self::rdjson::rdjson;
pub use self::sarif::sarif;
use crate::finding::other_claims;
use crate::style::one_line;

const TOOL: &str = "prosecute";
/// Stands where a lens would, for a remark on the whole case.
const VERDICT: &str = "verdict";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Level {
    /// It keeps the change from passing.
    Error,
    Warning,
    Note,
}

/// What all these formats have in common.
struct Remark<'a> {
    /// None for one on the whole case.
    finding: Option<&'a FindingReport>,
    id: String,
    rule: &'a str,
    level: Level,
    severity: Severity,
    path: &'a str,
    lines: [u32; 2],
    message: String,
}

fn remarks(report: &Report) -> Vec<Remark<'_>> {
    let proven = report.findings.iter().filter(|it| matches!(it.status, Status::Verified | Status::PreExisting));
    let is_told_by_findings = report.is_final()
        && report.findings.iter().any(|it| it.gates)
        && !report.rails.is_breached()
        && report.overridden.is_none();
    let is_failure_untold = report.verdict != Verdict::Pass && !is_told_by_findings;
    let blocking = report.findings.iter().filter(|it| it.status == Status::Undecided && it.gates);
    let blocking: Vec<_> = blocking.map(|it| format!("{}:{} ({})", it.path, it.line, it.claim)).collect();
    let undecided = if blocking.is_empty() { String::new() } else { format!(". Undecided: {}", name_some(&blocking)) };
    let verdict = (is_failure_untold || report.findings.iter().any(|it| it.warns)).then(|| Remark {
        finding: None,
        id: format!("{VERDICT}-{}", report.verdict),
        rule: VERDICT,
        level: if is_failure_untold { Level::Error } else { Level::Warning },
        severity: if is_failure_untold { Severity::Critical } else { Severity::Medium },
        // Each format demands a place.
        path: report
            .rails
            .edited
            .first()
            .or(report.coverage.files.first().map(|it| &it.path))
            .map_or("prosecute.toml", |it| it),
        lines: [1, 1],
        message: one_line(&format!("{}: {}{undecided}", report.verdict, crate::summary::reason(report))),
    });
    verdict.into_iter().chain(proven.map(remark)).collect()
}

fn remark(finding: &FindingReport) -> Remark<'_> {
    let level = match finding.status {
        Status::Verified if finding.gates => Level::Error,
        Status::Verified => Level::Warning,
        _ => Level::Note,
    };
    let evidence = match finding.evidence {
        Some(Evidence::Executed) => "Reproduced by a run",
        Some(Evidence::Mutant) => "Shown by a mutant that the tests miss",
        _ => "Traced through checked quotes, and not run",
    };
    let sentences = [
        Some(finding.claim.clone()),
        (!finding.trigger.is_empty()).then(|| format!("Trigger: {}", finding.trigger)),
        (finding.side == Side::Base)
            .then(|| format!("It is about line {} of base, which the change removes", finding.line)),
        (finding.status == Status::PreExisting).then(|| "Base has it too".to_owned()),
        Some(format!("{evidence} ({}, finding {})", finding.severity, finding.id)),
    ];
    let others = other_claims(finding).into_iter().map(|other| format!("Also raised: {other}"));
    let sentences: Vec<_> = sentences
        .into_iter()
        .flatten()
        .chain(others)
        .map(|it| format!("{}.", one_line(&it).trim_end_matches('.')))
        .collect();
    // A removed line has no place in head, and the fix, which puts it back, has.
    let in_fix = finding.proven_fix().iter().find(|it| finding.side == Side::Base && it.path == finding.path);
    let lines = in_fix.map_or([finding.line, finding.last_line.max(finding.line)], |it| {
        [it.line.saturating_sub(it.after.is_empty().into()); 2]
    });
    Remark {
        finding: Some(finding),
        id: finding.id.to_string(),
        rule: finding.lenses.first().map_or(TOOL, |lens| lens.as_str()),
        level,
        severity: finding.severity,
        path: &finding.path,
        lines: lines.map(|line| line.max(1)),
        message: sentences.join(" "),
    }
}
