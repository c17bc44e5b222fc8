//! Tests the promise that no finding is reported without evidence.

use prosecute_testkit::{FakeVendor, Reply};
use serde_json::{Value, json};

use crate::support::*;

/// A command that runs the accused code and checks nothing.
const CALL: &str = "python3 -c 'import pager; pager.pages(11, 10)'";

/// Asserts that this draft leaves the claim undecided for this cause. The drafter gets a second attempt, and then a
/// defence reads the claim and lets it stand.
#[track_caller]
fn proves_nothing(draft: Value, cause: &str) {
    let vendor = Model::drafting(draft).serve();
    Project::with_defect().run(&vendor, &[]).blocks_as_undecided(cause);
    assert_eq!(asked(&vendor, Role::Draft).len(), 2);
    assert_eq!(asked(&vendor, Role::Defence).len(), 1);
}

#[test]
fn a_true_finding_comes_with_its_script_its_output_and_its_fix() {
    let finding = Project::with_defect()
        .run(&Model::default().serve(), &[])
        .exits(2)
        .finds(&["verified executed"])
        .finding();
    assert_eq!(finding["line"], 2);
    assert_eq!(finding["lenses"], json!(["correctness"]));
    assert_eq!(finding["flaky"], false);
    let reproduction = &finding["reproduction"];
    let trial = &reproduction["trial"];
    assert_eq!(reproduction["script"], json!(SCRIPT));
    assert_eq!(reproduction["fix"][0]["replace"], json!(SOUND));
    assert_eq!(
        trial["accused"]["sample"],
        json!({"ending": {"exit": 1}, "output": "pages: 1"})
    );
    assert_eq!(
        trial["control"]["sample"],
        json!({"ending": {"exit": 0}, "output": "pages: 2"})
    );
    assert_eq!(trial["tripwire"], "fired");
}

#[test]
fn code_that_does_not_exist_costs_no_draft() {
    let claims = vec![
        claim("pager.py", "eval(request.body)", "It runs input"),
        claim("../../etc/passwd", "root:", "It leaks"),
        claim("pager.py", "a", "It frobnicates"),
    ];
    let vendor = Model {
        claims,
        ..Model::default()
    }
    .serve();
    Project::with_defect()
        .run(&vendor, &[])
        .exits(0)
        .finds(&["killed misquoted"; 3]);
    assert_eq!(
        asked(&vendor, Role::Review).len(),
        11,
        "the misquoted claims are sent back once"
    );
    assert_eq!(vendor.requests().len(), 11, "the misquoted claims are sent back once");
}

#[test]
fn a_quote_may_be_of_a_removed_line_or_be_copied_from_the_diff() {
    for (quote, side) in [
        (SOUND.to_owned(), "base"),
        (format!("    2 +    {DEFECT}"), "head"),
        ("return  items//size".into(), "head"),
    ] {
        let model = Model {
            claims: vec![claim("b/pager.py", &quote, "The last page is lost")],
            ..Model::default()
        };
        let finding = Project::with_defect().run(&model.serve(), &[]).exits(2).finding();
        assert_eq!(finding["path"], "pager.py");
        assert_eq!(finding["line"], 2);
        assert_eq!(finding["side"], json!(side));
    }
}

#[test]
fn a_script_that_just_fails_verifies_nothing() {
    proves_nothing(draft("exit 1"), "script-failed");
    proves_nothing(draft("echo 'pages: 1'; exit 1"), "fails-on-both-sides");
    proves_nothing(json!({"script": "exit 1", "symptom": " ", "fix": []}), "invalid-draft");
}

#[test]
fn a_script_with_a_syntax_error_verifies_nothing() {
    proves_nothing(draft("if then fi ("), "script-failed");
    proves_nothing(
        json!({"script": "python3 -c 'def ('", "symptom": "SyntaxError", "fix": []}),
        "fails-on-both-sides",
    );
}

#[test]
fn a_script_that_fails_at_random_verifies_nothing() {
    let script =
        "python3 -u -c 'import os, pager; pager.pages(11, 10); print(\"pages: 1\"); os._exit(os.urandom(1)[0] % 2)'";
    let finding = Project::with_defect()
        .run(&Model::drafting(draft(script)).serve(), &[])
        .finding();
    // Now and then a whole draft passes by chance, and that kills the claim.
    assert!(finding["evidence"].is_null(), "{finding}");
    assert_ne!(finding["status"], "verified", "{finding}");
}

#[test]
fn a_script_that_inspects_the_source_verifies_nothing() {
    let fail = "{ echo 'pages: 1'; exit 1; }";
    let inspect = "python3 -c 'import inspect, pager; exit(\"- 1\" not in inspect.getsource(pager.pages))'";
    for script in [
        format!("! grep -q 'items // size' pager.py || {fail}"),
        format!("{inspect} || {fail}"),
        format!("{CALL}; ! grep -q 'items // size' pager.py || {fail}"),
        format!("{CALL}; grep -q 'size - 1' pager.py || {fail}"),
        format!("{CALL}; ! grep -q '^    {DEFECT}$' pager.py || {fail}"),
        format!(
            "{CALL}; python3 -c 'import ast; exit(\"Sub\" not in ast.dump(ast.parse(open(\"pager.py\").read())))' || {fail}"
        ),
        format!("{CALL}; [ $(wc -c <pager.py) = {} ] || {fail}", PAGES.len()),
    ] {
        proves_nothing(draft(&script), "reads-source");
    }
}

#[test]
fn a_search_of_the_source_is_caught_with_or_without_a_grammar() {
    for path in ["pager.c", "pager.rb", "Pager.kt", "pager.pl"] {
        let project = Project::with_defect();
        project.write(path, "pages(items / size);\n");
        let draft = json!({"script": format!("! grep 'items / size' {path}"), "symptom": "items", "fix": edit(path, "items /", "all /")});
        let model = Model {
            claims: vec![claim(path, "items / size", "It rounds down")],
            ..Model::drafting(draft)
        };
        project.run(&model.serve(), &[]).blocks_as_undecided("reads-source");
    }
}

#[test]
fn a_fix_must_apply_inside_the_tree_and_leave_tests_alone() {
    for fix in [
        edit("pager.py", "not there", ""),
        edit("pager.py", "size", "count"),
        edit("../outside.py", "", "x"),
        edit("pager.py/inner.py", "", "x"),
    ] {
        proves_nothing(
            json!({"script": SCRIPT, "symptom": "pages: 1", "fix": fix}),
            "invalid-draft",
        );
    }
    let test = "import pager\ndef test_it():\n    assert pager.pages(11, 10) == 2\n";
    let script = "python3 -c 'import test_pager; test_pager.test_it()'";
    let draft = json!({"script": script, "symptom": "AssertionError", "fix": edit("test_pager.py", "== 2", "== 1")});
    let outcome = Project::with_defect_and(&[("test_pager.py", test)]).run(&Model::drafting(draft).serve(), &[]);
    outcome
        .blocks_as_undecided("invalid-draft")
        .says("test_pager.py, which is a test");
}

#[test]
fn a_fix_never_passes_through_a_link() {
    let project = Project::with_defect();
    project.write("../outside/file", "theirs");
    std::os::unix::fs::symlink(project.home().join("outside"), project.root().join("door")).unwrap();
    std::os::unix::fs::symlink(project.home().join("outside/file"), project.root().join("file")).unwrap();
    for fix in [edit("door/new", "", "ours"), edit("file", "theirs", "ours")] {
        let vendor = Model::drafting(json!({"script": SCRIPT, "symptom": "pages: 1", "fix": fix})).serve();
        project
            .run(&vendor, &["--sandbox", "landlock"])
            .blocks_as_undecided("invalid-draft")
            .says("it is a link");
    }
    assert!(!project.home().join("outside/new").exists());
}

#[test]
fn code_in_a_directory_named_like_tests_can_be_fixed() {
    let project = Project::with(&[("test/pager.py", PAGES)]);
    project.replace("test/pager.py", SOUND, DEFECT);
    let draft = json!({"script": format!("cd test; {SCRIPT}"), "symptom": "pages: 1", "fix": edit("test/pager.py", DEFECT, SOUND)});
    project.run(&Model::drafting(draft).serve(), &[]).exits(2);
}

#[test]
fn with_no_fix_the_control_is_base() {
    let model = Model::drafting(json!({"script": SCRIPT, "symptom": "pages: 1", "fix": []}));
    let finding = Project::with_defect().run(&model.serve(), &[]).exits(2).finding();
    assert_eq!(finding["reproduction"]["trial"]["tripwire"], "fired");
    proves_nothing(
        json!({"script": "grep 'items // size' pager.py && exit 1; exit 0", "symptom": "items", "fix": []}),
        "reads-source",
    );
}

#[test]
fn a_fix_applies_to_a_file_with_windows_line_ends() {
    let project = Project::with_defect();
    project.write("pager.py", PAGES.replace(SOUND, DEFECT).replace('\n', "\r\n"));
    let fix = edit(
        "pager.py",
        &format!("size):\n    {DEFECT}"),
        &format!("size):\n    {SOUND}"),
    );
    project
        .run(
            &Model::drafting(json!({"script": SCRIPT, "symptom": "pages: 1", "fix": fix})).serve(),
            &[],
        )
        .exits(2);
}

#[test]
fn a_defect_that_shows_in_most_runs_is_flaky() {
    let project = Project::with_defect();
    let racy = "return 1 if __import__('os').urandom(1)[0] > 63 else 2";
    project.write("pager.py", PAGES.replace(SOUND, racy));
    let draft = json!({"script": SCRIPT, "symptom": "pages: 1", "fix": edit("pager.py", racy, SOUND)});
    let vendor = Model {
        claims: vec![claim("pager.py", racy, "It varies")],
        ..Model::drafting(draft)
    }
    .serve();
    // Eight failures in a row come one time in ten, and then the defect rightly looks steady.
    let flaky = (0..8)
        .map(|_| project.run(&vendor, &[]).finding())
        .find(|finding| finding["flaky"] == true)
        .unwrap();
    assert_eq!(flaky["status"], "verified");
    assert_eq!(flaky["reproduction"]["trial"]["control"]["as_required"], 20);
}

#[test]
fn a_redraft_is_shown_why_the_first_failed() {
    let vendor = Model::default().serve_unless(|request| {
        if role(request) == Role::Draft && !request.prompt.contains("typo-in-first-draft") {
            return Some(Reply::call(
                "submit_reproduction",
                draft("echo typo-in-first-draft | tr a-z A-Z"),
            ));
        }
        None
    });
    Project::with_defect().run(&vendor, &[]).exits(2);
    assert!(asked(&vendor, Role::Draft)[1].prompt.contains("TYPO-IN-FIRST-DRAFT"));
}

#[test]
fn a_drafter_can_run_its_script_with_and_without_the_fix() {
    let calls = vec![
        ("run", json!({"script": SCRIPT})),
        ("run", draft(SCRIPT)),
        ("run", json!({"script": SCRIPT, "side": "base"})),
    ];
    let vendor = Model::default().serve_unless(move |request| {
        if role(request) != Role::Defence && request.turn == 0 {
            return Some(Reply::Calls(calls.clone()));
        }
        None
    });
    Project::with_defect().run(&vendor, &[]).exits(2);
    assert_eq!(
        asked(&vendor, Role::Draft)[1].later,
        ["exit 1\npages: 1", "exit 0\npages: 2", "exit 0\npages: 2"]
    );
    let reviews = asked(&vendor, Role::Review);
    let mut tool_results = reviews.iter().flat_map(|review| &review.later);
    assert!(tool_results.all(|result| result.contains("there is no tool")));
}

#[test]
fn one_defect_is_one_finding_and_two_on_a_line_are_two() {
    let project = Project::with(&[("README", "Boxes")]);
    project.write(
        "box.py",
        "def size(w, h):\n    return w + 1, h + 2\n\ndef width(w):\n    return size(w, 0)[0]\n",
    );
    let claims = [
        ("w + 1", "width"),
        ("w + 1, h + 2", "height"),
        ("size(w, 0)", "width, seen from its caller"),
    ];
    let claims = claims.map(|(quote, words)| claim("box.py", quote, words)).into();
    let vendor = Model {
        claims,
        ..Model::default()
    }
    .serve_unless(|request| {
        if role(request) != Role::Draft {
            return None;
        }
        let (call, fix) = match claim_in(request) {
            "width" => ("size(0, 0)[0]", edit("box.py", "w + 1", "w")),
            "height" => ("size(0, 0)[1]", edit("box.py", "h + 2", "h")),
            _ => ("width(0)", edit("box.py", "return w + 1", "return w + 0")),
        };
        let script = format!("python3 -c 'import box; assert box.{call} == 0'");
        Some(Reply::call(
            "submit_reproduction",
            json!({"script": script, "symptom": "AssertionError", "fix": fix}),
        ))
    });
    let finding = project
        .run(&vendor, &[])
        .exits(2)
        .finds(&["verified executed"; 2])
        .finding();
    assert_eq!(finding["also_raised"][0]["claim"], "width, seen from its caller");
}

#[test]
fn an_old_defect_is_reported_and_gates_only_if_the_change_opened_a_way_to_it() {
    let project = Project::with(&[("pager.py", &PAGES.replace(SOUND, DEFECT))]);
    project.write("view.py", "import pager\n");
    project
        .run(&Model::default().serve(), &[])
        .exits(0)
        .finds(&["pre-existing executed"]);
    let defence = json!({"stands": true, "reason": "It is real.", "route": "view.py now calls it"});
    project
        .run(
            &Model {
                defence,
                ..Model::default()
            }
            .serve(),
            &[],
        )
        .exits(2)
        .finds(&["verified executed"]);
}

#[test]
fn a_defence_kills_only_with_a_quote_that_is_there() {
    let project = Project::with_defect_and(&[("view.py", "assert items % size == 0\n")]);
    project.write(
        "pager.py",
        PAGES.replace(SOUND, &format!("{DEFECT}  # dropping the rest is meant")),
    );
    project.write("../spec.md", "A page that is not full is not counted.");
    let objection = |ground: &str, path: &str, quote: &str| {
        let citation = json!({"path": path, "quote": quote});
        json!({"stands": false, "ground": ground, "reason": "No.", "citation": citation})
    };
    for (defence, expected) in [
        (
            objection("intended", "spec", "not full is  not counted"),
            "killed intended",
        ),
        (
            objection("unreachable", "view.py", "assert items % size == 0"),
            "killed unreachable",
        ),
        (objection("unfounded", "script", "exit(n != 2)"), "killed unfounded"),
        (
            json!({"stands": false, "reason": "Nothing promises it.", "ground": "unfounded"}),
            "verified executed",
        ),
        (
            objection("unreachable", "spec", "not full is not counted"),
            "verified executed",
        ),
        (
            json!({"stands": false, "reason": "It is meant.", "ground": "intended"}),
            "verified executed",
        ),
        (
            objection("intended", "spec", "words that the spec does not have"),
            "verified executed",
        ),
        (
            objection("intended", "pager.py", "dropping the rest is meant"),
            "verified executed",
        ),
    ] {
        project
            .run(
                &Model {
                    defence,
                    ..Model::default()
                }
                .serve(),
                &["--spec", "../spec.md"],
            )
            .finds(&[expected]);
    }
    let mut model = Model {
        defence: objection("intended", "pager.py", "dropping the rest is meant"),
        ..Model::default()
    };
    model.draft["expectation"] = "caller".into();
    project.run(&model.serve(), &[]).finds(&["killed intended"]);
}

#[test]
fn the_defence_is_told_when_the_tests_demand_the_accused_behaviour() {
    let vendor = Model::default().serve();
    let rails = "python3 -c 'import pager; assert pager.pages(11, 10) == 1'";
    Project::with_defect()
        .run(&vendor, &["--rails-command", rails])
        .exits(2);
    assert!(
        asked(&vendor, Role::Defence)[0]
            .prompt
            .contains("The tests fail with the fix")
    );
}

#[test]
fn weak_tests_are_proved_by_a_mutant_that_they_miss() {
    let project = Project::with(&[("README", "Pages")]);
    project.write("pager.py", PAGES);
    for (tested, expected) in [("20, 10", "verified mutant"), ("11, 10", "killed not-reproduced")] {
        project.write(
            "test_pager.py",
            format!("import pager\nassert pager.pages({tested}) == 2\n"),
        );
        let mutant = edit("pager.py", SOUND, DEFECT);
        let draft = json!({"script": SCRIPT, "symptom": "pages: 1", "fix": [], "mutant": mutant, "tests": "python3 test_pager.py"});
        let model = Model {
            lens: "test-audit",
            claims: vec![claim("pager.py", SOUND, "Rounding is untested")],
            ..Model::drafting(draft)
        };
        project.run(&model.serve(), &[]).finds(&[expected]);
    }
}

/// Makes a draft that has no script, and a trace of one step with this quote.
fn traced_draft(quote: &str) -> Value {
    json!({"script": "", "symptom": "", "fix": [], "trace": [{"path": "pager.py", "quote": quote, "note": "It rounds down."}]})
}

#[test]
fn a_bare_diff_gets_traced_evidence_whose_quotes_are_checked() {
    let project = Project::bare();
    project.write("change.diff", Project::with_defect().git(&["diff"]));
    let run = |vendor: &FakeVendor, format| project.run(vendor, &["--diff", "change.diff", "--format", format]);
    let vendor = Model::drafting(traced_draft("def pages(items, size):")).serve();
    run(&vendor, "json").exits(2).finds(&["verified traced"]);
    run(&vendor, "text").says("high, traced[").says("nothing was run");
    assert!(!asked(&vendor, Role::Draft)[0].tools.contains(&"run".to_owned()));
    run(&Model::drafting(traced_draft("def invented():")).serve(), "json").blocks_as_undecided("no-evidence");
    let without_trace = |script| Model::drafting(json!({"script": script, "symptom": "", "fix": []})).serve();
    run(&without_trace(""), "json").blocks_as_undecided("no-evidence");
    run(&without_trace("exit 1"), "json").exits(1).finds(&["undecided"]);
}

#[test]
fn traced_evidence_gates_unless_policy_says_otherwise() {
    let vendor = Model::drafting(traced_draft(DEFECT)).serve();
    Project::with_defect()
        .run(&vendor, &["--sandbox", "none"])
        .exits(2)
        .finds(&["verified traced"]);
    let lenient = Project::with_defect_and(&[("prosecute.toml", "[gate]\ntraced = false\n")]);
    lenient
        .run(&vendor, &["--sandbox", "none"])
        .exits(0)
        .finds(&["verified traced"]);
}

#[test]
fn a_trace_is_chosen_before_a_trial_and_never_after_one() {
    let mut trace = traced_draft(DEFECT);
    trace["unrunnable"] = "race".into();
    Project::with_defect()
        .run(&Model::drafting(trace.clone()).serve(), &[])
        .finds(&["verified traced"]);
    let vendor = Model::drafting(trace).serve_unless(|request| {
        let is_first = role(request) == Role::Draft && !request.prompt.contains("An earlier draft failed");
        if is_first {
            return Some(Reply::call("submit_reproduction", draft("true")));
        }
        None
    });
    Project::with_defect()
        .run(&vendor, &[])
        .blocks_as_undecided("not-reached");
}
