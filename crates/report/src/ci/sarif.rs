//! SARIF 2.1.0, with all that GitHub's code scanning demands.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prosecute_protocol::finding::Replacement;
use prosecute_protocol::report::{Report, Verdict};
use serde_json::{Value, json};

use super::{Level, Remark, TOOL, VERDICT, remarks};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

fn artifact(path: &str) -> Value {
    json!({"uri": utf8_percent_encode(path, ENCODED).to_string()})
}

/// Brackets would make a link, and braces a placeholder. The joiner keeps a name from being a mention.
fn plain(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    text.replace('{', "{{").replace('}', "}}").replace('@', "@\u{2060}")
}

fn rule(id: &str) -> Value {
    let text = match id {
        VERDICT => "A remark on the whole review, which is no proven finding.".to_owned(),
        lens => format!("A defect that the {lens} lens raised, and that stood its trial."),
    };
    let help = "`prosecute show` prints the evidence, and `prosecute replay` runs it again.";
    json!({"id": id, "shortDescription": {"text": text}, "fullDescription": {"text": text}, "help": {"text": help}})
}

fn fix(replacements: &[Replacement]) -> Option<Value> {
    let replacement = |it: &Replacement| {
        let region = json!({"startLine": it.line, "startColumn": 1, "endLine": it.line as usize + it.removed.len(), "endColumn": 1});
        json!({"deletedRegion": region, "insertedContent": {"text": it.added.concat()}})
    };
    let change = |file: &[Replacement]| json!({"artifactLocation": artifact(&file[0].path), "replacements": file.iter().map(replacement).collect::<Value>()});
    let changes: Vec<_> = replacements.chunk_by(|one, next| one.path == next.path).map(change).collect();
    (!changes.is_empty())
        .then(|| json!({"description": {"text": "The reproduction passes with this."}, "artifactChanges": changes}))
}

fn result(remark: &Remark) -> Value {
    let level = match remark.level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Note => "note",
    };
    let excerpt = remark.finding.and_then(|finding| finding.excerpt.as_ref());
    let last = excerpt.and_then(|it| it.text.lines().nth(remark.lines[1].checked_sub(it.first_line)? as usize));
    let end_column = last.map_or(1, |line| line.chars().count().max(1)) + 1;
    let region =
        json!({"startLine": remark.lines[0], "startColumn": 1, "endLine": remark.lines[1], "endColumn": end_column});
    json!({
        "ruleId": remark.rule,
        "level": level,
        "message": {"text": plain(&remark.message)},
        "locations": [{"physicalLocation": {"artifactLocation": artifact(remark.path), "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": format!("{}:1", &prosecute_protocol::text::digest([remark.id.as_str()])[..16])},
        "fixes": remark.finding.and_then(|finding| fix(finding.proven_fix())).as_slice(),
        "properties": {"id": remark.id, "severity": remark.severity, "evidence": remark.finding.and_then(|it| it.evidence)},
    })
}

pub fn sarif(report: &Report) -> String {
    let remarks = remarks(report);
    let rules: Value =
        remarks.iter().map(|remark| remark.rule).collect::<BTreeSet<_>>().into_iter().map(rule).collect();
    let run = json!({
        "tool": {"driver": {"name": TOOL, "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "invocations": [{"executionSuccessful": matches!(report.verdict, Verdict::Pass | Verdict::Fail), "exitCode": report.exit_code()}],
        "columnKind": "unicodeCodePoints",
        "results": remarks.iter().map(result).collect::<Value>(),
        "properties": {"case": report.case, "verdict": report.verdict, "reason": report.reason, "reason_code": report.reason_code},
    });
    crate::json(&json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}))
}
