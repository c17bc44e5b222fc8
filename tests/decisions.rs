//! A person's dismissal or override, and what later pushes make of it, on either host.

use serde_json::{Value, json};

use crate::next_push::{after_failed_case, rulings};
use crate::support::*;

on_both_hosts!(
    a_dismissal_in_an_older_case_names_the_newer,
    a_pass_does_not_speak_of_an_override_that_it_no_longer_needs,
    a_dismissal_holds_for_later_pushes_of_its_own_change,
    an_override_lets_one_head_through_and_is_never_a_pass,
    a_change_that_keeps_failing_is_escalated,
    a_decision_is_for_the_branch_that_is_checked_out,
    a_new_defect_gates_though_its_fix_mends_a_dismissed_one_too,
);

/// Runs `dismiss` or `override` as a maintainer.
fn decide(project: &Project, arguments: &[&str]) -> Outcome {
    project.call(&[arguments, &["--why", "it is meant", "--by", "a maintainer"]].concat())
}

fn id_of(finding: &Value) -> &str {
    finding["id"].as_str().unwrap()
}

fn a_dismissal_in_an_older_case_names_the_newer(host: Host) {
    let project = host.reviewing(Project::with_defect());
    let vendor = Model::default().serve();
    let older = project.push(&vendor, &[]).exits(2).json();
    project.move_lines();
    let newer = project.push(&vendor, &[]).exits(2).json();
    let newer_case = newer["case"].as_str().unwrap();
    let dismiss_in = |case| decide(&project, &["dismiss", id_of(&older["findings"][0]), "--case", case]).exits(0);
    dismiss_in(older["case"].as_str().unwrap()).says(&format!("with --case {newer_case}"));
    assert_eq!(dismiss_in(newer_case).stderr, "");
}

fn a_pass_does_not_speak_of_an_override_that_it_no_longer_needs(host: Host) {
    let (project, first) = after_failed_case(host, &[]);
    decide(&project, &["override"]).exits(0);
    decide(&project, &["dismiss", id_of(&first)])
        .exits(0)
        .says("pass: two dry passes");
}

fn a_dismissal_holds_for_later_pushes_of_its_own_change(host: Host) {
    let (project, first) = after_failed_case(host, &[]);
    project
        .call(&["dismiss", id_of(&first), "--why", " "])
        .exits(1)
        .says("1 to 1000 bytes");
    let dismiss = ["dismiss", &id_of(&first)[..6]];
    decide(&project, &dismiss)
        .exits(0)
        .says("by a maintainer: it is meant")
        .says("pass:");
    decide(&project, &dismiss).exits(1).says("is dismissed");

    let vendor = Model::default().serve();
    for arguments in [&[][..], &["--fresh"]] {
        project.move_lines();
        let again = project.push(&vendor, arguments).exits(0).finding();
        assert_eq!(
            (&again["id"], &again["status"], rulings(&vendor)),
            (&first["id"], &json!("dismissed"), 0)
        );
        assert_eq!(again["dismissal"]["by"], "a maintainer");
    }
    project.git(&["switch", "--create", "other"]);
    project.push(&vendor, &[]).exits(2);
}

fn an_override_lets_one_head_through_and_is_never_a_pass(host: Host) {
    let (project, _) = after_failed_case(host, &[]);
    let vendor = Model::default().serve();
    decide(&project, &["override"]).exits(0);
    let report = project
        .push(&vendor, &["--manifest", "../manifest.json"])
        .exits(0)
        .json();
    assert_eq!(
        (&report["verdict"], &report["override"]["why"]),
        (&json!("fail"), &json!("it is meant"))
    );
    for format in ["text", "markdown", "html", "sarif", "rdjson", "gitlab", "annotations"] {
        project
            .call(&["show", "--format", format])
            .exits(0)
            .says("overridden by a maintainer");
    }
    assert!(asked(&vendor, Role::Review).is_empty());

    project.move_lines();
    assert_eq!(project.push(&vendor, &[]).exits(2).json()["override"], Value::Null);
    project.replace("pager.py", "# One more line.\n", "");
    project.push(&vendor, &[]).exits(0);
}

fn a_change_that_keeps_failing_is_escalated(host: Host) {
    let (project, first) = after_failed_case(host, &[("prosecute.toml", "[caps]\nrounds = 2\n")]);
    let vendor = Model::silent().serve();
    project.move_lines();
    project.push(&vendor, &[]).exits(2);
    // The same diff under another stack is no round of fixes.
    project.push(&vendor, &["--effort", "low"]).exits(2);
    project.move_lines();
    assert_eq!(
        project
            .push(&vendor, &[])
            .exits(3)
            .says("after 2 rounds of fixes")
            .json()["cap"],
        "rounds"
    );

    project
        .call_on_host(&["decisions"])
        .exits(0)
        .says(&format!("prosecute dismiss {} --case", id_of(&first)));
    decide(&project, &["dismiss", id_of(&first)]).exits(0).says("pass:");
    project.call_on_host(&["decisions"]).exits(0).says("Nothing waits");
}

fn a_decision_is_for_the_branch_that_is_checked_out(host: Host) {
    let vendor = Model::default().serve();
    for is_dismissal in [true, false] {
        let (project, first) = after_failed_case(host, &[]);
        let decision = if is_dismissal {
            vec!["dismiss", id_of(&first)]
        } else {
            vec!["override"]
        };
        project.git(&["switch", "--create", "other"]);
        decide(&project, &decision).exits(1).says("has no case");
        project.push(&vendor, &[]).exits(2);
        project.git(&["switch", "topic"]);
        decide(&project, &decision).exits(0);
        project.push(&vendor, &[]).exits(0);
        project.git(&["switch", "other"]);
        project.push(&vendor, &[]).exits(2);
    }
}

fn a_new_defect_gates_though_its_fix_mends_a_dismissed_one_too(host: Host) {
    let (project, first) = after_failed_case(host, &[]);
    decide(&project, &["dismiss", id_of(&first)]).exits(0);
    let floor = "return max(pages(items, size), 1)";
    project.replace("pager.py", floor, "return 0");
    let mut wide =
        draft("python3 -c 'import pager; n = pager.last_page(0, 10); print(\"pages:\", n + 1); exit(n != 1)'");
    wide["fix"] = json!([
        edit("pager.py", DEFECT, SOUND)[0],
        edit("pager.py", "return 0", floor)[0]
    ]);
    let claims = vec![claim("pager.py", "return 0", "No page is shown")];
    let report = project
        .push(
            &Model {
                claims,
                ..Model::drafting(wide)
            }
            .serve(),
            &[],
        )
        .exits(2)
        .json();
    assert_eq!(
        [&report["findings"][0]["status"], &report["findings"][1]["status"]],
        ["verified", "dismissed"]
    );
}

#[test]
fn a_change_cannot_bring_its_own_dismissal_in_a_state_directory() {
    let project = Host::ThisMachine.reviewing(Project::with_defect());
    let vendor = Model::default().serve();
    let state = ["--state-dir", ".state"];
    let finding = project.push(&vendor, &state).exits(2).finding();
    decide(&project, &["dismiss", id_of(&finding), state[0], state[1]]).exits(0);
    project.push(&vendor, &state).exits(0);
    project.git(&["add", "--force", ".state/cases"]);
    project
        .push(&vendor, &state)
        .exits(1)
        .says("could bring its own verdict");
}
