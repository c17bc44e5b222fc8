//! Path filters in policy spare a change lenses and tests, and the report says so.

use serde_json::json;

use crate::support::*;

const POLICY: &str = "\
[lens.correctness]\nignore = ['*.md']\n[lens.security]\npaths = ['*.py']\n[lens.contract]\npaths = []\n\
[lens.test-audit]\nignore = ['*.md']\n[lens.spec-diff]\nignore = ['CHANGES.md']\n\
[rails]\ncommand = 'test ! -e broken'\nwhen.ignore = ['*.md']\n";

fn project() -> Project {
    Project::with(&[("prosecute.toml", POLICY), ("pager.py", PAGES), ("guide.md", "Pages.\n")])
}

#[test]
fn a_change_of_prose_meets_one_lens_and_no_tests() {
    let (project, vendor) = (project(), Model::silent().serve());
    project.write("guide.md", "Pages, counted.\n");
    assert_eq!(project.call(&["run", "--dry-run", "--format", "json"]).exits(0).json()["estimate"]["reviews"], 2);
    let report = project.run(&vendor, &[]).exits(0).json();
    let reviews = asked(&vendor, Role::Review);
    assert!(reviews.len() == 2 && reviews.iter().all(|it| is_review(it, "spec-diff", pass_of(it))));
    assert_eq!((&report["coverage"]["lenses"], &report["rails"]["suites"]), (&json!(["spec-diff"]), &json!([])));
    let notes = report["notes"].to_string();
    assert!(notes.contains("keep correctness, security, contract, test-audit from this change"), "{notes}");
    assert!(notes.contains("`test ! -e broken` was not run"), "{notes}");

    project.write("broken", "now\n");
    let report = project.run(&vendor, &[]).exits(2).json();
    assert_eq!(report["rails"]["status"], "red");
    assert_eq!(report["coverage"]["lenses"], json!(["correctness", "spec-diff", "test-audit"]));
}

#[test]
fn a_file_that_no_lens_reads_is_listed_as_left_out() {
    let (project, vendor) = (project(), Model::silent().serve());
    project.write("CHANGES.md", "None.\n");
    let report = project.run(&vendor, &[]).exits(0).says("nothing to review").json();
    assert_eq!(report["coverage"]["files"][0]["left_out"], "policy");
    assert!(asked(&vendor, Role::Review).is_empty());
}

#[test]
fn neither_a_move_nor_a_new_filter_hides_a_change() {
    let lenses = |project: &Project| {
        let plan = project.call(&["run", "--dry-run", "--format", "json"]).exits(0).json();
        plan["estimate"]["reviews"].as_u64().unwrap() / 2
    };
    let moved = project();
    moved.git(&["mv", "pager.py", "CHANGES.md"]);
    assert_eq!(lenses(&moved), 4);
    let widened = project();
    widened.replace("prosecute.toml", "['*.py']", "[]");
    assert_eq!(lenses(&widened), 5);
}
