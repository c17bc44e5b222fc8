//! Tests that path filters in the policy skip lenses and tests for a change, and that the report says so.

use serde_json::json;

use crate::support::*;

/// A policy under which Markdown files get only the lens `spec-diff`, and `CHANGES.md` gets no lens.
const POLICY: &str = "\
[lens.correctness]\nignore = ['*.md']\n[lens.security]\npaths = ['*.py']\n[lens.contract]\npaths = []\n\
[lens.test-audit]\nignore = ['*.md']\n[lens.spec-diff]\nignore = ['CHANGES.md']\n\
[rails]\ncommand = 'test ! -e broken'\nwhen.ignore = ['*.md']\n";

/// Makes a project with [`POLICY`] and no change yet.
fn project() -> Project {
    Project::with(&[
        ("prosecute.toml", POLICY),
        ("pager.py", PAGES),
        ("guide.md", "Pages.\n"),
    ])
}

#[test]
fn a_change_of_prose_meets_one_lens_and_no_tests() {
    let project = project();
    let vendor = Model::silent().serve();
    project.write("guide.md", "Pages, counted.\n");
    assert_eq!(
        project.call(&["run", "--dry-run", "--format", "json"]).exits(0).json()["estimate"]["reviews"],
        2
    );
    let report = project.run(&vendor, &[]).exits(0).json();
    let reviews = asked(&vendor, Role::Review);
    assert_eq!(reviews.len(), 2);
    assert!(
        reviews
            .iter()
            .all(|review| is_review(review, "spec-diff", pass_of(review)))
    );
    assert_eq!(report["coverage"]["lenses"], json!(["spec-diff"]));
    assert_eq!(report["rails"]["suites"], json!([]));
    let notes = report["notes"].to_string();
    assert!(
        notes.contains("keep correctness, security, contract, test-audit from this change"),
        "{notes}"
    );
    assert!(notes.contains("`test ! -e broken` was not run"), "{notes}");

    project.write("broken", "now\n");
    let report = project.run(&vendor, &[]).exits(2).json();
    assert_eq!(report["rails"]["status"], "red");
    assert_eq!(
        report["coverage"]["lenses"],
        json!(["correctness", "spec-diff", "test-audit"])
    );
}

#[test]
fn a_file_that_no_lens_reads_is_listed_as_left_out() {
    let project = project();
    let vendor = Model::silent().serve();
    project.write("CHANGES.md", "None.\n");
    let report = project.run(&vendor, &[]).exits(0).says("nothing to review").json();
    assert_eq!(report["coverage"]["files"][0]["left_out"], "policy");
    assert!(asked(&vendor, Role::Review).is_empty());
}

#[test]
fn neither_a_move_nor_a_new_filter_hides_a_change() {
    // The estimate counts two passes, so each lens has two reviews.
    let lens_count = |project: &Project| {
        let plan = project.call(&["run", "--dry-run", "--format", "json"]).exits(0).json();
        plan["estimate"]["reviews"].as_u64().unwrap() / 2
    };
    let moved = project();
    moved.git(&["mv", "pager.py", "CHANGES.md"]);
    assert_eq!(lens_count(&moved), 4);
    let refiltered = project();
    refiltered.replace("prosecute.toml", "['*.py']", "[]");
    assert_eq!(lens_count(&refiltered), 5);
}
