//! GitLab's Code Quality report.

use prosecute_protocol::finding::Severity;
use prosecute_protocol::report::Report;
use serde_json::{Value, json};

use super::{Level, Remark, TOOL, remarks};

pub fn gitlab(report: &Report) -> String {
    let issue = |remark: Remark| {
        let severity = match (remark.level, remark.severity) {
            (Level::Note, _) => "info",
            (_, Severity::Low) => "minor",
            (_, Severity::Medium) => "major",
            (_, Severity::High) => "critical",
            (_, Severity::Critical) => "blocker",
        };
        json!({
            "description": remark.message,
            "check_name": format!("{TOOL}/{}", remark.rule),
            "fingerprint": remark.id,
            "severity": severity,
            "location": {"path": remark.path, "lines": {"begin": remark.lines[0], "end": remark.lines[1]}},
        })
    };
    crate::json(&remarks(report).into_iter().map(issue).collect::<Value>())
}
