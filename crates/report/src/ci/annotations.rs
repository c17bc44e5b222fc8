//! Workflow commands of GitHub Actions, which it shows on the lines of a diff.

use prosecute_protocol::report::Report;

use super::{Level, TOOL, remarks};
use crate::style::one_line;

fn message(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    message(&crate::inert(text)).replace(':', "%3A").replace(',', "%2C")
}

/// The gravest come first, since GitHub shows only ten of each level.
pub fn annotations(report: &Report) -> String {
    let mut text = String::new();
    for remark in remarks(report) {
        let command = match remark.level {
            Level::Error => "error",
            Level::Warning => "warning",
            Level::Note => "notice",
        };
        let [line, last] = remark.lines;
        let place = remark.finding.map(|_| format!("file={},line={line},endLine={last},", property(remark.path)));
        let title = property(&format!("{TOOL}: {}", remark.rule));
        text += &format!("::{command} {}title={title}::{}\n", place.unwrap_or_default(), message(&remark.message));
    }
    text + &one_line(&format!("{}: {}", report.verdict, report.reason)) + "\n"
}
