//! A later case of the same change, and a person's word on it.

use prosecute_testkit::{Api, FakeVendor, Reply};
use serde_json::{Value, json};

use crate::support::*;

fn push(project: &Project, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
    Outcome::of(&mut project.model_command("run", Api::Anthropic, vendor, arguments))
}

/// With its finding, after a first case.
fn failed(files: &[(&str, &str)]) -> (Project, Value) {
    let project = Project::with_defect_and(files);
    let finding = push(&project, &Model::default().serve(), &[]).exits(2).finding();
    (project, finding)
}

fn rulings(vendor: &FakeVendor) -> usize {
    asked(vendor, Role::Draft).len() + asked(vendor, Role::Defence).len()
}

#[test]
fn a_finding_keeps_its_id_until_it_is_fixed_and_costs_no_token() {
    let (project, first) = failed(&[]);
    project.move_lines();
    // One reviewer has forgotten it, and the other raises it again.
    for vendor in [Model::silent().serve(), Model::default().serve()] {
        let outcome = push(&project, &vendor, &[]).exits(2);
        let again = outcome.finding();
        assert_eq!((&again["id"], &again["status"], &again["pass"]), (&first["id"], &json!("verified"), &json!(0)));
        assert_eq!(again["line"], first["line"].as_u64().unwrap() + 1);
        assert_eq!((rulings(&vendor), outcome.json()["passes"].as_array().unwrap().len()), (0, 2));
    }
    project.replace("pager.py", DEFECT, "return -(-items // size)");
    let vendor = Model::silent().serve();
    let fixed = push(&project, &vendor, &[]).exits(0).finding();
    assert_eq!((&fixed["id"], &fixed["status"], rulings(&vendor)), (&first["id"], &json!("fixed"), 0));
    project.call(&["show"]).exits(0).says("fixed, 1 claim");
}

#[test]
fn a_script_that_the_push_broke_is_drafted_again_and_never_taken_for_a_fix() {
    let (project, first) = failed(&[]);
    project.git(&["mv", "pager.py", "paging.py"]);
    let refusing = Model::silent().serve_unless(|request| (role(request) == Role::Draft).then_some(Reply::Refuse));
    assert_eq!(push(&project, &refusing, &[]).exits(1).finding()["status"], "undecided");

    let mut moved =
        draft(&SCRIPT.replace("import pager", "import paging as pager").replace("from pager", "from paging"));
    moved["fix"] = edit("paging.py", DEFECT, SOUND);
    let vendor = Model { draft: moved, ..Model::silent() }.serve();
    let again = push(&project, &vendor, &[]).exits(2).finding();
    assert_eq!((&again["id"], &again["path"], rulings(&vendor)), (&first["id"], &json!("paging.py"), 2));
}

#[test]
fn a_script_that_still_shows_its_symptom_outlasts_a_failed_redraft() {
    let reworded = "return int(items / size)";
    for was_fixed in [false, true] {
        let (project, first) = failed(&[]);
        if was_fixed {
            project.replace("pager.py", DEFECT, "return -(-items // size)");
            push(&project, &Model::silent().serve(), &[]).exits(0).finds(&["fixed"]);
        }
        project.write("pager.py", PAGES.replace(SOUND, reworded));
        let vendor = Model { draft: draft("true"), ..Model::silent() }.serve();
        let again = push(&project, &vendor, &[]).exits(2).finds(&["verified executed"]).finding();
        assert_eq!((&again["id"], &again["reproduction"]["script"]), (&first["id"], &json!(SCRIPT)));
        assert_eq!((&again["reproduction"]["trial"]["frozen"], rulings(&vendor)), (&json!(true), 2));
    }
}

#[test]
fn a_case_that_is_cut_short_hands_the_proven_script_on() {
    let (project, _) = failed(&[]);
    project.replace("pager.py", DEFECT, "return int(items / size)");
    let vendor = Model { draft: draft("true"), ..Model::silent() }.serve();
    let refusing = Model { draft: draft("true"), ..Model::silent() }
        .serve_unless(|request| (role(request) == Role::Defence).then_some(Reply::Refuse));
    push(&project, &vendor, &["--max-usd", "0.0001"]).exits(3).finds(&["undecided"]);
    push(&project, &refusing, &[]).exits(1).finds(&["undecided"]);
    push(&project, &vendor, &[]).exits(2).finds(&["verified executed"]);
}

#[test]
fn a_reworded_defect_gates_only_while_it_is_the_changes_own() {
    let (project, _) = failed(&[]);
    let vendor = Model { draft: draft("true"), ..Model::silent() }.serve();
    let reworded = PAGES.replace(SOUND, "return int(items / size)");
    project.write("pager.py", &reworded);
    project.commit("Reword");
    project.write("other.py", "x = 1\n");
    push(&project, &vendor, &["--base", "HEAD"]).exits(0).finds(&["pre-existing executed"]);
    push(&project, &vendor, &[]).exits(2).finds(&["verified executed"]);
}

#[test]
fn a_revert_brings_back_a_finding_in_a_file_that_the_change_never_touched() {
    let pager = "from up import UP\ndef pages(items, size):\n    return items // size + UP\n";
    let project = Project::with(&[("pager.py", pager), ("up.py", "UP = 1\n")]);
    project.write("up.py", "UP = 0\n");
    let draft = json!({"script": SCRIPT, "symptom": "pages: 1", "fix": edit("pager.py", "+ UP", "+ 1")});
    let model = Model { claims: vec![claim("pager.py", "size + UP", "It rounds down")], ..Model::drafting(draft) };
    push(&project, &model.serve(), &[]).exits(2);
    for (up, code) in [("UP = 1  # mended\n", 0), ("UP = 1  # for good\n", 0), ("UP = 0\n", 2)] {
        project.write("up.py", up);
        push(&project, &Model::silent().serve(), &[]).exits(code);
    }
}

#[test]
fn a_word_on_an_older_case_names_the_newer() {
    let (project, vendor) = (Project::with_defect(), Model::default().serve());
    let older = push(&project, &vendor, &[]).exits(2).json();
    project.move_lines();
    let newer = push(&project, &vendor, &[]).exits(2).json()["case"].take();
    let [id, older, newer] = [&older["findings"][0]["id"], &older["case"], &newer].map(|it| it.as_str().unwrap());
    let dismiss = |case| project.call(&["dismiss", id, "--case", case, "--why", "no", "--by", "a maintainer"]).exits(0);
    dismiss(older).says(&format!("with --case {newer}"));
    assert_eq!(dismiss(newer).stderr, "");
}

#[test]
fn a_pass_does_not_speak_of_an_override_that_it_no_longer_needs() {
    let (project, first) = failed(&[]);
    project.call(&["override", "--why", "the site is down", "--by", "a maintainer"]).exits(0);
    let dismiss = ["dismiss", first["id"].as_str().unwrap(), "--why", "no", "--by", "a maintainer"];
    project.call(&dismiss).exits(0).says("pass: two dry passes");
}

#[test]
fn a_run_without_a_sandbox_does_not_leave_a_finding_traced_for_good() {
    let (project, first) = failed(&[("prosecute.toml", "[gate]\ntraced = false\n")]);
    let vendor = Model::default().serve();
    assert_eq!(push(&project, &vendor, &["--sandbox", "none"]).exits(0).finding()["evidence"], "traced");
    assert_eq!(push(&project, &vendor, &[]).exits(2).finds(&["verified executed"]).finding()["id"], first["id"]);
}

#[test]
fn only_the_same_inputs_reuse_a_verdict() {
    let (project, vendor) = (Project::with_defect(), Model::default().serve());
    let case = |arguments: &[&str]| push(&project, &vendor, arguments).exits(2).json()["case"].take();
    let (first, reviews) = (case(&[]), asked(&vendor, Role::Review).len());
    assert_eq!((case(&[]), asked(&vendor, Role::Review).len()), (first.clone(), reviews));
    let fresh = case(&["--fresh"]);
    assert_ne!(fresh, first);
    project.write("../spec.md", "Count every page.");
    let defences = asked(&vendor, Role::Defence).len();
    let with_spec = case(&["--spec", "../spec.md"]);
    assert_ne!(with_spec, fresh);
    assert_eq!(asked(&vendor, Role::Defence).len(), defences + 1);
    assert_ne!(case(&["--spec", "../spec.md", "--effort", "low"]), with_spec);

    let capped = Project::with_defect();
    push(&capped, &vendor, &["--max-usd", "0.001"]).exits(3);
    push(&capped, &vendor, &[]).exits(2);
}

#[test]
fn a_dismissal_holds_for_later_pushes_of_its_own_change() {
    let (project, first) = failed(&[]);
    let (id, vendor) = (first["id"].as_str().unwrap(), Model::default().serve());
    project.call(&["dismiss", id, "--why", " "]).exits(1).says("1 to 1000 bytes");
    let dismiss = ["dismiss", &id[..6], "--why", "pages are always full", "--by", "a maintainer"];
    project.call(&dismiss).exits(0).says("by a maintainer: pages are always full").says("pass:");
    project.call(&dismiss).exits(1).says("is dismissed");
    for arguments in [&[][..], &["--fresh"]] {
        project.move_lines();
        let again = push(&project, &vendor, arguments).exits(0).finding();
        assert_eq!((&again["id"], &again["status"], rulings(&vendor)), (&first["id"], &json!("dismissed"), 0));
        assert_eq!(again["dismissal"]["by"], "a maintainer");
    }
    project.git(&["switch", "--create", "other"]);
    push(&project, &vendor, &[]).exits(2);
}

#[test]
fn an_override_lets_one_head_through_and_is_never_a_pass() {
    let (project, _) = failed(&[]);
    let vendor = Model::default().serve();
    project.call(&["override", "--why", "the site is down", "--by", "a maintainer"]).exits(0);
    let report = push(&project, &vendor, &["--manifest", "../manifest.json"]).exits(0).json();
    assert_eq!((&report["verdict"], &report["override"]["why"]), (&json!("fail"), &json!("the site is down")));
    for format in ["text", "markdown", "html", "sarif", "rdjson", "gitlab", "annotations"] {
        project.call(&["show", "--format", format]).exits(0).says("overridden by a maintainer");
    }
    assert!(asked(&vendor, Role::Review).is_empty());
    project.move_lines();
    assert_eq!(push(&project, &vendor, &[]).exits(2).json()["override"], Value::Null);
    project.replace("pager.py", "# One more line.\n", "");
    push(&project, &vendor, &[]).exits(0);
}

#[test]
fn a_change_that_keeps_failing_is_escalated() {
    let (project, first) = failed(&[("prosecute.toml", "[caps]\nrounds = 2\n")]);
    let vendor = Model::silent().serve();
    project.move_lines();
    push(&project, &vendor, &[]).exits(2);
    // The same diff under another stack is no round of fixes.
    push(&project, &vendor, &["--effort", "low"]).exits(2);
    project.move_lines();
    assert_eq!(push(&project, &vendor, &[]).exits(3).says("after 2 rounds of fixes").json()["cap"], "rounds");
    let id = first["id"].as_str().unwrap();
    project.call(&["decisions"]).exits(0).says(&format!("prosecute dismiss {id} --case"));
    project.call(&["dismiss", id, "--why", "it is meant", "--by", "a maintainer"]).exits(0).says("pass:");
    project.call(&["decisions"]).exits(0).says("Nothing waits");
}

#[test]
fn a_word_is_for_the_branch_that_is_checked_out() {
    let vendor = Model::default().serve();
    for verb in ["dismiss", "override"] {
        let (project, first) = failed(&[]);
        let word = [verb, "--why", "it is meant", "--by", "a maintainer", first["id"].as_str().unwrap()];
        let word = &word[..if verb == "dismiss" { 6 } else { 5 }];
        project.git(&["switch", "--create", "other"]);
        project.call(word).exits(1).says("has no case");
        push(&project, &vendor, &[]).exits(2);
        project.git(&["switch", "topic"]);
        project.call(word).exits(0);
        push(&project, &vendor, &[]).exits(0);
        project.git(&["switch", "other"]);
        push(&project, &vendor, &[]).exits(2);
    }
}

#[test]
fn a_change_cannot_bring_its_own_dismissal() {
    let (project, vendor, state) = (Project::with_defect(), Model::default().serve(), ["--state-dir", ".state"]);
    let id = push(&project, &vendor, &state).exits(2).finding()["id"].take();
    project.call(&["dismiss", id.as_str().unwrap(), "--why", "no", "--by", "the author", state[0], state[1]]).exits(0);
    push(&project, &vendor, &state).exits(0);
    project.git(&["add", "--force", ".state/cases"]);
    push(&project, &vendor, &state).exits(1).says("could bring its own verdict");
}

#[test]
fn a_new_defect_gates_though_its_fix_mends_a_dismissed_one_too() {
    let (project, first) = failed(&[]);
    project.call(&["dismiss", first["id"].as_str().unwrap(), "--why", "no", "--by", "a maintainer"]).exits(0);
    let floor = "return max(pages(items, size), 1)";
    project.replace("pager.py", floor, "return 0");
    let mut wide =
        draft("python3 -c 'import pager; n = pager.last_page(0, 10); print(\"pages:\", n + 1); exit(n != 1)'");
    wide["fix"] = json!([edit("pager.py", DEFECT, SOUND)[0], edit("pager.py", "return 0", floor)[0]]);
    let claims = vec![claim("pager.py", "return 0", "No page is shown")];
    let report = push(&project, &Model { claims, ..Model::drafting(wide) }.serve(), &[]).exits(2).json();
    assert_eq!([&report["findings"][0]["status"], &report["findings"][1]["status"]], ["verified", "dismissed"]);
}

#[test]
fn neither_a_narrower_base_nor_a_failed_ruling_loses_a_finding() {
    let (project, first) = failed(&[]);
    let silent = Model::silent().serve();
    project.commit("Change");
    project.move_lines();
    assert_eq!(push(&project, &silent, &["--base", "HEAD"]).exits(0).finding()["status"], "pre-existing");
    assert_eq!(push(&project, &silent, &[]).exits(2).finding()["id"], first["id"]);

    let project = Project::with_defect();
    let refusing = Model::default().serve_unless(|request| (role(request) == Role::Draft).then_some(Reply::Refuse));
    push(&project, &refusing, &[]).exits(1);
    project.move_lines();
    assert_eq!(push(&project, &silent, &[]).exits(2).finding()["status"], "verified");
}

#[test]
fn a_newer_run_cancels_the_older_and_takes_over_its_finding() {
    let (project, (vendor, hangs)) = (Project::with_defect(), hanging_defence());
    let older = project.model_command("run", Api::Anthropic, &vendor, &[]).spawn().unwrap();
    wait_until(|| !asked(&vendor, Role::Defence).is_empty());
    hangs.store(false, std::sync::atomic::Ordering::SeqCst);
    project.move_lines();
    let newer = push(&project, &vendor, &[]).exits(2).finding();
    assert_eq!(outcome(older).exits(1).says("cancelled for a newer one").finding()["id"], newer["id"]);
}

#[test]
fn a_fix_that_is_reverted_brings_its_finding_back() {
    let ((project, first), silent, fix) = (failed(&[]), Model::silent().serve(), "return -(-items // size)");
    project.replace("pager.py", DEFECT, fix);
    for _ in 0..2 {
        project.move_lines();
        push(&project, &silent, &[]).exits(0).finds(&["fixed"]);
    }
    project.replace("pager.py", fix, DEFECT);
    assert_eq!(push(&project, &silent, &[]).exits(2).finding()["id"], first["id"]);
    assert!(asked(&silent, Role::Draft).is_empty());
}

#[test]
fn a_last_case_that_cannot_be_read_stops_the_next_push() {
    for damaged in [&["report.json", "journal/db"][..], &["launch.json"]] {
        let project = Project::with_defect();
        let case =
            push(&project, &Model::default().serve(), &["--state-dir", "../state"]).exits(2).json()["case"].take();
        for name in damaged {
            project.write(&format!("../state/cases/{}/{name}", case.as_str().unwrap()), "damaged");
        }
        project.move_lines();
        let next =
            |more: &[&str]| push(&project, &Model::silent().serve(), &[more, &["--state-dir", "../state"]].concat());
        next(&[]).exits(1).says("may hold open findings of this change").says("--fresh");
        let notes = next(&["--fresh"]).exits(0).json()["notes"].to_string();
        assert!(notes.contains("no finding or dismissal is taken over"), "{notes}");
        next(&[]).exits(0);
    }
}

#[test]
fn a_script_that_never_showed_the_defect_does_not_come_to_count_as_a_fix() {
    let (project, vendor) = (Project::with_defect(), Model::drafting(draft("true")).serve());
    for _ in 0..3 {
        push(&project, &vendor, &[]).blocks_as_undecided("not-reached");
        project.move_lines();
    }
}

#[test]
fn a_script_that_passes_because_it_no_longer_reaches_the_defect_is_no_fix() {
    let project = Project::with_defect();
    let guarded = Model::drafting(draft(&format!("test -e skip && exit 0\n{SCRIPT}"))).serve();
    push(&project, &guarded, &[]).exits(2);
    project.write("skip", "The defect is still there.\n");
    push(&project, &guarded, &[]).blocks_as_undecided("not-reached");
}
