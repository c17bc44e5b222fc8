//! reviewdog's diagnostic format.

use prosecute_protocol::finding::Replacement;
use prosecute_protocol::report::Report;
use serde_json::{Value, json};

use super::{Level, Remark, TOOL, remarks};
use crate::markdown::escaped;

/// With no columns, a range is whole lines, and its text has no last line end.
fn suggestion(fix: &Replacement) -> Option<Value> {
    let (line, removed, added) = fix.with_an_old_line()?;
    let text = added.concat();
    let range = json!({"start": {"line": line}, "end": {"line": line as usize + removed - 1}});
    Some(json!({"range": range, "text": text.strip_suffix('\n').unwrap_or(&text)}))
}

pub fn rdjson(report: &Report) -> String {
    let diagnostic = |remark: Remark| {
        let severity = match remark.level {
            Level::Error => "ERROR",
            Level::Warning => "WARNING",
            Level::Note => "INFO",
        };
        // Suggestions are applied one by one and to the remark's own file, and only a whole fix was proven.
        let fix = match remark.finding.map(|finding| finding.proven_fix()) {
            Some([only]) if only.path == remark.path => suggestion(only),
            _ => None,
        };
        json!({
            // reviewdog posts it as Markdown.
            "message": escaped(&remark.message),
            "location": {"path": remark.path, "range": {"start": {"line": remark.lines[0]}, "end": {"line": remark.lines[1]}}},
            "severity": severity,
            "code": {"value": remark.rule},
            "suggestions": fix.as_slice(),
        })
    };
    crate::json(
        &json!({"source": {"name": TOOL}, "diagnostics": remarks(report).into_iter().map(diagnostic).collect::<Value>()}),
    )
}
