//! Tests that a case survives an interruption and can be resumed, and what is stored of it.

use std::sync::atomic::Ordering;

use prosecute_testkit::{Api, Reply};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

#[test]
fn a_signal_loses_no_finished_job() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let (vendor, hangs) = hanging_defence();
        let project = Project::with_defect();
        let child = project.run_command(Api::Anthropic, &vendor, &[]).spawn().unwrap();
        wait_until(|| !asked(&vendor, Role::Defence).is_empty());
        project
            .call(&["resume"])
            .exits(1)
            .says("is being run by another process");
        kill_process(Pid::from_child(&child), signal).unwrap();
        let stopped = Outcome::from(child.wait_with_output().unwrap());
        if signal != Signal::KILL {
            stopped.exits(1).finds(&["undecided"]).says("prosecute resume");
        }
        project.call(&["show"]).exits(0).says("blocked: the case was stopped");
        hangs.store(false, Ordering::SeqCst);
        // The case has its own copy of the change, so fixing the working tree makes no difference.
        project.write("pager.py", PAGES);
        let spend = &project
            .call(&["resume", "--format", "json"])
            .exits(2)
            .finds(&["verified executed"])
            .json()["spend"];
        assert_eq!(
            [Role::Review, Role::Draft, Role::Defence].map(|role| asked(&vendor, role).len()),
            [15, 1, 2]
        );
        assert_eq!(spend["unknown_calls"], 1);
        assert!(spend["usd"].as_f64().unwrap() >= vendor.bill().dollars());
        project.call(&["resume"]).exits(2).says("has its verdict already");
        assert_eq!(vendor.requests().len(), 18);
    }
}

#[test]
fn work_survives_a_quota_that_runs_out() {
    let project = Project::with_defect();
    let out_of_credit = Model::default().serve_unless(|request| match role(request) {
        Role::Draft => Some(Reply::OutOfCredit),
        _ => None,
    });
    project.run(&out_of_credit, &[]).exits(1);
    let funded = Model::default().serve();
    project.call(&["resume", "--base-url", &funded.base_url()]).exits(2);
    assert!(asked(&funded, Role::Review).iter().all(|request| pass_of(request) == 3));
}

#[test]
fn two_runs_at_once_both_work_and_leave_the_repository_alone() {
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    project.write("untracked.py", "x = 1\n");
    let snapshot = || {
        let mut find = project.program("find");
        find.args([".", "-type", "f", "-printf", "%p %s %T@\n"])
            .output()
            .unwrap()
            .stdout
    };
    let before = snapshot();
    let scratch = tempfile::tempdir().unwrap();
    let runs = [(); 2].map(|()| {
        project
            .run_command(Api::Anthropic, &vendor, &[])
            .env("TMPDIR", scratch.path())
            .spawn()
            .unwrap()
    });
    let [first, second] = runs.map(|run| Outcome::from(run.wait_with_output().unwrap()).exits(2).json());
    assert_ne!(first["case"], second["case"]);
    assert_eq!(first["findings"][0]["id"], second["findings"][0]["id"]);
    assert_eq!(snapshot(), before);
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn show_and_replay_need_no_model() {
    let project = Project::with_defect();
    project.call(&["show"]).exits(1).says("start one with `prosecute run`");
    let report = project.run(&Model::default().serve(), &[]).exits(2).json();
    let case = report["case"].as_str().unwrap();
    let finding = report["findings"][0]["id"].as_str().unwrap();
    assert_eq!(project.call(&["show", "--format", "json"]).exits(0).json(), report);
    assert_eq!(project.call(&["show", &case[..8], "--format", "json"]).json(), report);
    assert_eq!(
        project.call(&["show", finding, "--format", "json"]).json(),
        report["findings"][0]
    );
    project.call(&["replay", finding, "--working-tree"]).exits(2);
    project.write("pager.py", PAGES);
    project
        .call(&["replay", finding])
        .exits(2)
        .says("pages: 1")
        .says("with the fix, it passed");
    let fixed = project
        .call(&["replay", finding, "--working-tree", "--format", "json"])
        .exits(0)
        .json();
    assert_eq!(fixed["reproduced"], json!(false));
    project.write("pager.py", "");
    project
        .call(&["replay", finding, "--working-tree"])
        .exits(1)
        .says("fails without its symptom");
    project.call(&["replay", "../nothing"]).exits(1).says("no finding");
}

#[test]
fn a_record_from_a_newer_release_is_named_and_left_alone() {
    let project = Project::with_defect();
    let case = project
        .run(&Model::silent().serve(), &["--state-dir", "../state"])
        .json()["case"]
        .take();
    project.write(
        &format!("../state/cases/{}/report.json", case.as_str().unwrap()),
        r#"{"v": 99, "data": {}}"#,
    );
    project
        .call(&["resume", "--state-dir", "../state"])
        .exits(1)
        .says("format version 99")
        .says("upgrade prosecute");
}
