//! The next push, dismissals and overrides in a service, from runners that keep nothing between jobs.

use serde_json::json;

use crate::support::*;

fn push(project: &Project, fleet: &Fleet, arguments: &[&str]) -> std::process::Command {
    let mut command =
        project.command(&["submit", "--format", "json", "--change", "#12 & co", "--server", &fleet.url()]);
    command.args(arguments).arg("--state-dir").arg(project.home().join(format!("runner-{}", fastrand::u64(..))));
    command
}

#[test]
fn the_service_remembers_findings_dismissals_and_overrides() {
    let vendor = Model::default().serve();
    let (fleet, project) = (Fleet::serving(&vendor, &[]), Project::with_defect());
    let submit = |arguments: &[&str]| Outcome::of(&mut push(&project, &fleet, arguments));
    let say = |word: &[&str]| {
        Outcome::of(project.on_service(&fleet, word).args(["--why", "it is meant", "--by", "a maintainer"]))
    };
    let first = submit(&["--request-id", "1"]).exits(2).json();
    assert_eq!(submit(&["--request-id", "1"]).exits(2).json()["case"], first["case"]);
    let (case, id) = (first["case"].as_str().unwrap(), first["findings"][0]["id"].as_str().unwrap());

    assert_eq!(say(&["override", case]).exits(0).json()["verdict"], "fail");
    assert_eq!(submit(&[]).exits(0).json()["override"]["by"], "a maintainer");

    project.move_lines();
    let second = submit(&[]).exits(2).json();
    assert_eq!((&second["findings"][0]["id"], &second["lineage"]["round"]), (&json!(id), &json!(1)));
    project.replace("pager.py", "# One more line.\n", "");
    submit(&[]).exits(0).says("nothing is spent");
    project.move_lines();
    let case = second["case"].as_str().unwrap();
    for (finding, why) in [("none", "no"), (id, " ")] {
        let body = json!({"by": "me", "why": why}).to_string();
        fleet.http(&format!("/v1/cases/{case}/findings/{finding}/dismiss"), &["--data", &body]).is(422);
    }
    assert_eq!(say(&["dismiss", id, "--case", case]).exits(0).json()["verdict"], "pass");
    assert_eq!(submit(&[]).exits(0).finding()["status"], "dismissed");
    assert_eq!((asked(&vendor, Role::Draft).len(), asked(&vendor, Role::Defence).len()), (1, 1));
}

#[test]
fn a_verdict_is_reused_only_while_inputs_and_workers_are_the_same() {
    let vendor = Model::default().serve();
    let (mut fleet, project) = (Fleet::serving(&vendor, &[]), Project::with_defect());
    let case = |fleet: &Fleet, arguments: &[&str]| {
        Outcome::of(&mut push(&project, fleet, arguments)).exits(2).json()["case"].take()
    };
    let (first, calls) = (case(&fleet, &[]), vendor.requests().len());
    assert_eq!((case(&fleet, &[]), vendor.requests().len()), (first.clone(), calls));

    project.write("../spec.md", "No page is lost.");
    let mut cases = vec![first, case(&fleet, &["--fresh"]), case(&fleet, &["--spec", "../spec.md"]), case(&fleet, &[])];
    fleet.worker(&vendor, &["--effort", "high"]);
    wait_until(|| fleet.http("/v1/fleet", &[]).is(200)["workers"] == 2);
    cases.push(case(&fleet, &[]));
    assert!(cases.windows(2).all(|pair| pair[0] != pair[1]), "{cases:?}");
}

#[test]
fn a_submission_is_posted_to_its_pull_request_and_obeys_its_comments() {
    let (vendor, forge) = (Model::default().serve(), prosecute_testkit::FakeForge::start());
    let (fleet, project) = (Fleet::serving(&vendor, &[]), Project::with_defect());
    let job = || Outcome::of(crate::pull_request::in_job(&mut push(&project, &fleet, &["--post"]), &project, &forge));
    for _ in 0..2 {
        project.move_lines();
        crate::pull_request::push(&project, &forge);
        job().exits(2);
        assert_eq!(forge.pull().comments.len(), 2);
    }
    let (id, calls) = (job().exits(2).finding()["id"].take(), vendor.requests().len());
    forge.pull().add("maintainer", json!({"body": format!("/prosecute dismiss {} it is meant", id.as_str().unwrap())}));
    assert_eq!(job().exits(0).finding()["dismissal"]["by"], "maintainer");
    assert_eq!(vendor.requests().len(), calls);
}
