//! Tests how a spec's acceptance criteria are found, and how each is checked against evidence.

use prosecute_testkit::{FakeVendor, Reply};
use serde_json::{Value, json};

use super::Example;
use crate::support::*;

/// The line of the example's `slugs.py` that fails to limit a slug's length.
const RESULT: &str = "return \"-\".join(words) or \"untitled\"";

/// Makes a draft that shows a slug of more than 40 characters, and fixes that.
pub(super) fn length_draft() -> Value {
    let script = "python3 -c 'import slugs; n = len(slugs.slug(\"a\" * 50)); print(\"length\", n); exit(n > 40)'";
    json!({"script": script, "symptom": "length 50", "fix": edit("slugs.py", "join(words)", "join(words)[:40]")})
}

/// Makes the claim that [`length_draft`] proves.
pub(super) fn length_claim() -> Value {
    claim("slugs.py", RESULT, "A slug is never cut")
}

/// Starts a vendor whose lens `spec-diff` gives `answers` about the criteria, and raises no claim of its own.
/// When the vendor is asked to derive criteria from prose, it gives `derived`.
fn assessing(answers: Value, derived: Value) -> FakeVendor {
    Model {
        draft: length_draft(),
        ..Model::silent()
    }
    .serve_unless(move |request| match role(request) {
        Role::Criteria => Some(Reply::call("submit_criteria", json!({"criteria": derived}))),
        _ if is_review(request, "spec-diff", 1) => Some(Reply::call(
            "report_findings",
            json!({"findings": [], "criteria": answers}),
        )),
        _ => None,
    })
}

/// Returns each criterion of the report as its id, its level, its status, and the path and test of its evidence.
fn rows(outcome: &Outcome) -> Vec<String> {
    let row = |criterion: &Value| {
        let evidence = &criterion["evidence"];
        let words = [
            &criterion["id"],
            &criterion["level"],
            &criterion["status"],
            &evidence["path"],
            &evidence["test"],
        ];
        words
            .iter()
            .filter_map(|word| word.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    outcome.json()["criteria"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn each_criterion_is_mapped_to_checked_evidence_and_an_unmet_must_is_a_finding() {
    let answers = json!([
        {"id": "AC-1", "status": "met", "test": "test_words_are_joined"},
        {"id": "AC-2", "status": "unmet", "path": "slugs.py", "quote": RESULT, "note": "50 letters give 50"},
        {"id": "AC-3", "status": "met", "path": "slugs.py", "quote": "or \"untitled\""},
        {"id": "AC-4", "status": "met", "test": "test_that_was_invented"},
    ]);
    let example = Example::named("criteria");
    let vendor = assessing(answers, json!([]));
    let outcome = example
        .run(&vendor, &[])
        .exits(2)
        .finds(&["verified executed"])
        .says("AC-2 is not met");
    let expected = [
        "AC-1 must met test_slugs.py test_words_are_joined",
        "AC-2 must unmet slugs.py",
        "AC-3 must met slugs.py",
        "AC-4 should no-evidence",
    ];
    assert_eq!(rows(&outcome), expected);
    assert!(asked(&vendor, Role::Criteria).is_empty());
    for format in ["text", "markdown", "html"] {
        example
            .project
            .call(&["show", "--format", format])
            .says("2 of 4 criteria met");
    }
}

#[test]
fn markdown_lists_its_criteria_and_those_of_prose_are_derived_without_the_diff() {
    let project = Example::named("criteria").project;
    let derived = json!([
        {"text": "A slug is short", "level": "must", "quote": "Keep slugs short"},
        {"text": "A slug rhymes", "level": "must", "quote": "words that the spec lacks"},
    ]);
    let vendor = assessing(json!([]), derived);
    let rows_of = |spec: &str| {
        project.write("../spec.md", spec);
        rows(&project.run(&vendor, &["--spec", "../spec.md"]).exits(0))
    };
    let listed = rows_of("# Slugs\r\n\r\n**AC-7:** It is short.\r\n\r\n- [ ] It SHOULD be clear.\r\n");
    assert_eq!(listed, ["AC-7 must no-evidence", "C-2 should no-evidence"]);
    assert_eq!(rows_of("Keep slugs short, for links."), ["D-1 must no-evidence"]);
    let deriving = asked(&vendor, Role::Criteria).remove(0);
    assert!(!deriving.prompt.contains("findall") && deriving.tools == ["submit_criteria"]);
    project.run(&vendor, &[]).exits(0).says("spec-diff had no criteria");
}
