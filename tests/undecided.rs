//! Tests that a pass needs evidence too: a claim is killed only by a run or a reading that refutes it.

use prosecute_testkit::{Api, FakeVendor, Reply, Request};
use serde_json::{Value, json};

use crate::formats::FORMATS;
use crate::support::*;

/// A script that runs the accused code on an input for which the defect does not show.
const SOUND_CHECK: &str = "python3 -c 'import pager; exit(pager.pages(20, 10) != 2)'";
/// A script that loads the accused code, and skips its only test.
const SKIPPED_TEST: &str = "python3 -c 'import unittest, pager
class A(unittest.TestCase):
    def test_pages(self): self.skipTest(1)
unittest.main(exit=False)'";

/// Makes a draft that has no script, and these extra fields.
fn giving_up(fields: Value) -> Value {
    let mut draft = json!({"script": "", "symptom": "", "fix": []});
    draft
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    draft
}

/// Tells whether a request asks the defence to refute a claim by reading alone.
fn is_reading(request: &Request) -> bool {
    request.prompt.contains("refute a claim by reading")
}

#[test]
fn a_draft_that_proves_nothing_leaves_the_claim_undecided_unless_a_reading_refutes_it() {
    for (draft, cause, words) in [
        (draft("nopm test"), "script-failed", "lacks `nopm`"),
        (draft("true"), "not-reached", "neither runs nor loads"),
        (
            draft("grep -q 'def pages' pager.py"),
            "not-reached",
            "neither runs nor loads",
        ),
        (
            draft(&format!("{SCRIPT} | tail")),
            "invalid-draft",
            "prints its symptom, but exits 0",
        ),
        (draft(SKIPPED_TEST), "not-reached", "runs no test"),
        (giving_up(json!({})), "no-evidence", "gave no script"),
        (
            giving_up(json!({"unfounded": true, "basis": "It is fine."})),
            "no-evidence",
            "It is fine",
        ),
        (
            giving_up(json!({"cannot_run": "There is no GPU."})),
            "cannot-run",
            "There is no GPU",
        ),
    ] {
        let project = Project::with_defect();
        let vendor = Model::drafting(draft.clone()).serve();
        project.run(&vendor, &[]).blocks_as_undecided(cause).says(words);
        assert_eq!(
            asked(&vendor, Role::Defence)
                .iter()
                .filter(|request| is_reading(request))
                .count(),
            1
        );
        let vendor = Model {
            defence: refuting(),
            ..Model::drafting(draft)
        }
        .serve();
        project.run(&vendor, &[]).exits(0).finds(&["killed unfounded"]);
        assert_eq!(asked(&vendor, Role::Defence).len(), 2);
    }
}

#[test]
fn a_script_that_uses_the_code_and_passes_refutes_the_claim_in_any_language() {
    Project::with_defect()
        .run(&Model::drafting(draft(SOUND_CHECK)).serve(), &[])
        .exits(0)
        .finds(&["killed not-reproduced"]);
    let project = Project::with(&[("prosecute.toml", "[[project]]\nbuild = 'cc -o pager pager.c'\n")]);
    project.write("pager.c", "int main(void) { return 20 / 10 != 2; }\n");
    project.write("sizes.json", "{\"page\": 10}\n");
    for (path, quote, script, expected) in [
        ("pager.c", "20 / 10", "./pager", "killed not-reproduced"),
        // The build reads the file, and the script does not.
        ("pager.c", "20 / 10", "true", "undecided"),
        (
            "sizes.json",
            "\"page\": 10",
            "python3 -m json.tool sizes.json",
            "killed not-reproduced",
        ),
        ("sizes.json", "\"page\": 10", "./pager", "undecided"),
    ] {
        let model = Model {
            claims: vec![claim(path, quote, "It is wrong")],
            ..Model::drafting(draft(script))
        };
        project.run(&model.serve(), &[]).finds(&[expected]);
    }
}

#[test]
fn a_fallback_that_stands_in_for_an_unbuilt_extension_refutes_nothing() {
    let project = Project::with(&[("pager.py", PAGES)]);
    project.write(
        "speedups.c",
        "int pages(int items, int size) { return items / size; }\n",
    );
    let model = Model {
        claims: vec![claim("speedups.c", "items / size", "It rounds down")],
        ..Model::default()
    };
    project
        .run(&model.serve(), &[])
        .blocks_as_undecided("not-reached")
        .says("give the project a `build`");
}

#[test]
fn a_false_claim_dies_by_reading_where_not_even_the_set_up_works() {
    let project = Project::with_defect_and(&[("prosecute.toml", "[[project]]\nsetup = 'no-such-installer'\n")]);
    let vendor = Model::default().running(&[SCRIPT]);
    project
        .run(&vendor, &[])
        .blocks_as_undecided("setup-failed")
        .says("no-such-installer");
    assert!(ran(&vendor)[0].contains("no-such-installer"), "the drafter is told");
    project
        .run(
            &Model {
                defence: refuting(),
                ..Model::default()
            }
            .serve(),
            &[],
        )
        .exits(0)
        .finds(&["killed unfounded"]);
}

#[test]
fn an_objection_that_lacks_a_part_is_sent_back_once_and_then_kills_nothing() {
    let project = Project::with_defect();
    let without = |field: &str| {
        let mut defence = refuting();
        defence[field] = if field == "citation" { Value::Null } else { json!("") };
        defence
    };
    let mut citing_failed_script = refuting();
    citing_failed_script["citation"] = json!({"path": "script", "quote": "nopm test --all"});
    for defence in [
        without("ground"),
        without("reason"),
        without("citation"),
        citing_failed_script,
    ] {
        let vendor = Model {
            defence,
            ..Model::drafting(draft("nopm test --all"))
        }
        .serve();
        project.run(&vendor, &[]).blocks_as_undecided("script-failed");
        assert_eq!(
            asked(&vendor, Role::Defence)
                .iter()
                .map(|request| request.turn)
                .collect::<Vec<_>>(),
            [0, 1]
        );
    }
}

#[test]
fn what_the_sandbox_lacked_can_be_supplied_and_the_case_resumed() {
    let project = Project::with_defect();
    let tool = project.home().join("tools/prepare");
    let vendor = Model::drafting(draft(&format!("{} && {SCRIPT}", tool.display()))).serve();
    project.write_executable("../tools/prepare", "#!/bin/sh\n");
    project
        .run(&vendor, &[])
        .blocks_as_undecided("script-failed")
        .says("--lend");
    project.call(&["decisions"]).exits(0).says("The last page is lost");
    project
        .call(&["resume", "--lend", "../tools", "--format", "json"])
        .exits(2)
        .finds(&["verified executed"]);
    assert_eq!(asked(&vendor, Role::Draft).len(), 2);
}

#[test]
fn a_finding_that_policy_lets_through_is_shown_beside_the_verdict_in_every_format() {
    let project = Project::with_defect_and(&[("prosecute.toml", "[gate]\nundecided = 'warn'\n")]);
    let vendor = Model::drafting(draft("nopm test")).serve();
    let outcome = project
        .run(&vendor, &["--fix-with", "touch ../built"])
        .exits(0)
        .finds(&["undecided"]);
    assert_eq!(outcome.json()["reason_code"], "undecided-allowed");
    assert_eq!(outcome.finding()["gates"], false);
    assert!(
        !project.home().join("built").exists(),
        "the undecided finding was handed to the builder"
    );
    for format in FORMATS {
        project
            .call(&["show", "--format", format])
            .exits(0)
            .says("1 undecided finding")
            .says("The last page is lost");
    }
}

#[test]
fn a_misquote_is_sent_back_with_the_nearest_lines_and_the_first_answer_is_not_lost() {
    let misquote = claim("pager.py", "return floor(items, size)", "The last page is lost");
    let other = claim("pager.py", "max(pages(items, size), 1)", "It is never empty");
    let vendor = Model {
        claims: vec![misquote, other],
        ..Model::default()
    }
    .serve_unless(|request| match role(request) {
        Role::Review if request.turn == 1 => Some(report([true_claim()])),
        Role::Draft if claim_in(request) == "It is never empty" => {
            Some(Reply::call("submit_reproduction", draft(SOUND_CHECK)))
        }
        _ => None,
    });
    Project::with_defect()
        .run(&vendor, &[])
        .exits(2)
        .finds(&["verified executed", "killed not-reproduced"]);
    let second_turn = vendor
        .requests()
        .into_iter()
        .find(|request| role(request) == Role::Review && request.turn == 1)
        .unwrap();
    assert!(
        second_turn.later[0].contains(&format!("pager.py:2:     {DEFECT}")),
        "{:?}",
        second_turn.later
    );
}

#[test]
fn a_quote_that_is_nearly_right_is_corrected_and_tried() {
    let claims = vec![claim(
        "pager.py",
        "```python\npager.py:2: return items &#47;&#47; size\n```",
        "It rounds down",
    )];
    let vendor = Model {
        claims,
        ..Model::default()
    }
    .serve();
    assert_eq!(
        Project::with_defect().run(&vendor, &[]).exits(2).finding()["quote"],
        DEFECT
    );
    assert_eq!(asked(&vendor, Role::Review).len(), 15);
}

/// Makes a project whose change gets both the width and the height of a box wrong, and a vendor that raises a claim on
/// each. The drafts of the two claims have these fixes.
fn two_claims(width_fix: Value, height_fix: Value) -> (Project, FakeVendor) {
    let project = Project::with(&[("README", "Boxes")]);
    project.write(
        "box.py",
        "def size(w, h):\n    width = w + 1\n    height = h + 2\n    return width, height\n",
    );
    let claims = vec![
        claim("box.py", "w + 1", "It is too wide"),
        claim("box.py", "h + 2", "It is too high"),
    ];
    let vendor = Model {
        claims,
        ..Model::default()
    }
    .serve_unless(move |request| {
        if role(request) != Role::Draft {
            return None;
        }
        let is_of_width = claim_in(request) == "It is too wide";
        let (index, fix) = if is_of_width { (0, &width_fix) } else { (1, &height_fix) };
        let script = format!("python3 -c 'import box; assert box.size(0, 0)[{index}] == 0'");
        Some(Reply::call(
            "submit_reproduction",
            json!({"script": script, "symptom": "AssertionError", "fix": fix}),
        ))
    });
    (project, vendor)
}

#[test]
fn findings_merge_only_when_each_fix_cures_the_other_and_then_keep_all_their_claims() {
    let fix_of_both = edit("box.py", "w + 1\n    height = h + 2", "w\n    height = h");
    let (project, vendor) = two_claims(edit("box.py", "w + 1", "w"), fix_of_both.clone());
    project.run(&vendor, &[]).exits(2).finds(&["verified executed"; 2]);
    let (project, vendor) = two_claims(fix_of_both.clone(), fix_of_both);
    project.run(&vendor, &[]).exits(2).finds(&["verified executed"]);
    for format in FORMATS {
        project
            .call(&["show", "--format", format])
            .exits(0)
            .says("It is too wide")
            .says("It is too high");
    }
}

#[test]
fn a_push_that_cures_one_of_two_merged_defects_does_not_fix_the_other() {
    let fix_of_both = edit("box.py", "w + 1\n    height = h + 2", "w\n    height = h");
    let (project, vendor) = two_claims(fix_of_both.clone(), fix_of_both);
    let push = |vendor: &FakeVendor| Outcome::of(&mut project.model_command("run", Api::Anthropic, vendor, &[]));
    push(&vendor).exits(2).finds(&["verified executed"]);
    project.replace("box.py", "w + 1", "w");
    let silent = Model::silent().serve();
    let report = push(&silent).exits(2).json();
    let gating: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["gates"] == true)
        .collect();
    assert_eq!(gating.len(), 1);
    assert_eq!(gating[0]["claim"], "It is too high");
    project.replace("box.py", "h + 2", "h");
    push(&silent).exits(0).finds(&["fixed"; 2]);
}

#[test]
fn merged_defects_that_one_push_cures_stay_one_finding_and_cost_no_token() {
    let fix_of_both = edit("box.py", "w + 1\n    height = h + 2", "w\n    height = h");
    let (project, vendor) = two_claims(fix_of_both.clone(), fix_of_both);
    let push = |vendor: &FakeVendor| Outcome::of(&mut project.model_command("run", Api::Anthropic, vendor, &[]));
    push(&vendor).exits(2);
    project.replace("box.py", "w + 1\n    height = h + 2", "w\n    height = h");
    let silent = Model::silent().serve();
    assert_eq!(
        push(&silent).exits(0).finds(&["fixed"]).finding()["also_raised"][0]["claim"],
        "It is too high"
    );
    assert!(asked(&silent, Role::Draft).is_empty());
}

#[test]
fn equal_claims_are_tried_with_all_their_triggers() {
    let mut other = true_claim();
    other["trigger"] = json!("1 item, 10 a page");
    let vendor = Model {
        claims: vec![true_claim(), other],
        ..Model::default()
    }
    .serve();
    let triggers = "11 items, 10 a page; or 1 item, 10 a page";
    assert_eq!(
        Project::with_defect().run(&vendor, &[]).exits(2).finding()["trigger"],
        triggers
    );
    assert!(asked(&vendor, Role::Draft)[0].prompt.contains(triggers));
}

#[test]
fn a_file_that_fails_to_load_above_the_accused_line_refutes_nothing_and_every_format_says_so() {
    let project = Project::with(&[("README", "Sizes")]);
    project.write("sizes.py", "import nopg\nPAGE = 9\n");
    let claims = vec![claim("sizes.py", "PAGE = 9", "A page holds ten")];
    let vendor = Model {
        claims,
        ..Model::drafting(draft("python3 -c 'import sizes' || true"))
    }
    .serve();
    project
        .run(&vendor, &[])
        .blocks_as_undecided("not-reached")
        .says("nopg")
        .says("--lend");
    for format in FORMATS {
        project.call(&["show", "--format", format]).says("A page holds ten");
    }
}

#[test]
fn an_empty_defence_does_not_make_a_defect_pre_existing() {
    let project = Project::with(&[("pager.py", &PAGES.replace(SOUND, DEFECT))]);
    project.write("pager.py", format!("{}# A remark.\n", PAGES.replace(SOUND, DEFECT)));
    project
        .run(&Model::default().serve(), &[])
        .exits(0)
        .finds(&["pre-existing executed"]);
    let vendor = Model {
        defence: json!({"stands": true, "reason": ""}),
        ..Model::default()
    }
    .serve();
    project.run(&vendor, &[]).blocks_as_undecided("model-failed");
}
