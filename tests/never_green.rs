//! Tests the promise that the verdict is never green when the review did not happen.

use std::fs;

use prosecute_testkit::{Api, FakeVendor, Reply};
use serde_json::json;

use crate::support::*;

#[test]
fn a_review_that_did_happen_is_green() {
    let vendor = Model::silent().serve();
    let report = Project::with_defect().run(&vendor, &[]).exits(0).json();
    assert_eq!(report["verdict"], "pass");
    assert_eq!(report["rails"]["status"], "not-configured");
    assert_eq!(report["passes"][1]["dry"], true);
    assert_eq!(vendor.requests().len(), 10);
}

#[test]
fn every_lens_fails() {
    let vendor = FakeVendor::start(|_| Reply::Overloaded);
    let report = Project::with_defect()
        .run(&vendor, &[])
        .exits(1)
        .says("10 of 10 reviews did not finish")
        .json();
    assert_eq!(report["verdict"], "blocked");
    assert_eq!(report["spend"]["usd"], json!(0.0));
}

#[test]
fn nothing_listens() {
    // The vendor is dropped at once, so nothing listens at its address.
    let url = Model::silent().serve().base_url();
    Project::with_defect()
        .call(&["run", "--model", "compat/local", "--base-url", &url])
        .exits(1)
        .says("check --base-url");
}

#[test]
fn one_chunk_fails_and_the_others_findings_are_kept() {
    let project = Project::with_defect();
    project.write(
        "zebra.py",
        (0..30)
            .map(|number| format!("stripe{number} = {number}\n"))
            .collect::<String>(),
    );
    let vendor = Model::default().serve_unless(|request| {
        if is_review(request, "security", 2) && request.prompt.contains("# Part 3 of") {
            return Some(Reply::Refuse);
        }
        None
    });
    let outcome = project
        .run(&vendor, &["--chunk-lines", "10"])
        .exits(1)
        .says("refused")
        .finds(&["verified executed"]);
    assert_eq!(
        outcome.json()["coverage"]["reviews_unfinished"][0]["paths"],
        json!(["zebra.py"])
    );
}

#[test]
fn prose_instead_of_json() {
    let vendor = FakeVendor::start(|_| Reply::Text("Looks good to me! No findings.".into()));
    Project::with_defect()
        .run(&vendor, &[])
        .exits(1)
        .says("it replied in prose");
    assert!(vendor.requests().len() <= 90);
}

#[test]
fn an_answer_that_cannot_be_read_is_not_an_empty_one() {
    let without_severity = json!({"findings": [{"path": "pager.py", "quote": DEFECT, "claim": "It is wrong"}]});
    for answer in [
        json!({}),
        json!({"findings": null}),
        json!({"findings": "none"}),
        without_severity,
    ] {
        let vendor = Model::silent().serve_unless(move |request| {
            if is_review(request, "contract", 1) {
                return Some(Reply::call("report_findings", answer.clone()));
            }
            None
        });
        Project::with_defect()
            .run(&vendor, &[])
            .exits(1)
            .says("no usable `report_findings`");
    }
}

#[test]
fn a_reply_that_was_cut_off_is_not_used_even_if_it_parses() {
    for api in Api::ALL {
        let vendor = Model::silent().serve_unless(|request| {
            if is_review(request, "contract", 1) {
                return Some(Reply::CutOff(Box::new(report([]))));
            }
            None
        });
        Project::with_defect()
            .run_on(api, &vendor, &[])
            .exits(1)
            .says("cut the reply off");
        let limits = vendor
            .requests()
            .into_iter()
            .filter(|request| is_review(request, "contract", 1))
            .map(|request| request.output_limit);
        assert_eq!(limits.collect::<Vec<_>>(), [16_000, 32_000, 64_000]);
    }
}

#[test]
fn endless_tool_calls() {
    let vendor = FakeVendor::start(|_| Reply::call("read_file", json!({"path": "pager.py"})));
    Project::with_defect()
        .run(&vendor, &[])
        .exits(1)
        .says("it went on calling tools");
    let longest = vendor
        .requests()
        .into_iter()
        .max_by_key(|request| request.turn)
        .unwrap();
    assert_eq!(longest.turn, 9);
    assert!(longest.later.last().unwrap().contains("No lookups are left"));
}

#[test]
fn endless_new_findings() {
    let project = Project::with(&[("README", "Numbers")]);
    project.write(
        "numbers_.sh",
        (1..=9)
            .map(|number| format!("n{number}() {{ echo wrong{number}; }}\n"))
            .collect::<String>(),
    );
    let vendor = FakeVendor::start(|request| match role(request) {
        Role::Review => {
            let pass = pass_of(request);
            if is_review(request, "correctness", pass) {
                report([claim("numbers_.sh", &format!("echo wrong{pass}"), &pass.to_string())])
            } else {
                report([])
            }
        }
        Role::Draft => {
            let number = claim_in(request);
            let script = format!(". ./numbers_.sh; said=$(n{number}); echo $said; [ $said = right ]");
            let fix = edit("numbers_.sh", &format!("wrong{number}"), "right");
            Reply::call(
                "submit_reproduction",
                json!({"script": script, "symptom": "wrong", "fix": fix}),
            )
        }
        _ => Reply::call("submit_defence", stands()),
    });
    let outcome = project
        .run(&vendor, &[])
        .exits(3)
        .finds(&["verified executed"; 8])
        .says("in numbers_.sh (8)");
    assert_eq!(outcome.json()["cap"], "passes");
}

#[test]
fn one_pass_cannot_be_two_dry_ones() {
    Project::with_defect()
        .run(&Model::silent().serve(), &["--max-passes", "1"])
        .exits(3);
}

#[test]
fn a_sandbox_that_breaks_during_the_trial() {
    let mut project = Project::with_defect();
    // The wrapper lies outside the private home, because another user starts the sandbox when the tests run as root.
    let tools = tempfile::tempdir().unwrap();
    let wrapper = tools.path().join("bwrap");
    let broken = tools.path().join("broken");
    let script = format!(
        "#!/bin/sh\n[ -e {} ] && echo 'bwrap: no namespaces' && exit 1\nexec /usr/bin/bwrap \"$@\"\n",
        broken.display()
    );
    project.write_executable(wrapper.to_str().unwrap(), &script);
    project.put_on_path(tools.path().to_owned());
    let flag = broken.clone();
    let vendor = Model::default().serve_unless(move |request| {
        if role(request) == Role::Draft {
            fs::write(&flag, "").unwrap();
        }
        None
    });
    project
        .run(&vendor, &["--sandbox", "bubblewrap"])
        .exits(1)
        .finds(&["undecided"])
        .says("no namespaces");
    fs::remove_file(broken).unwrap();
    project
        .call(&["resume", "--format", "json"])
        .exits(2)
        .finds(&["verified executed"]);
    assert_eq!(asked(&vendor, Role::Draft).len(), 1);
}

#[test]
fn a_missing_dependency_or_toolchain_kills_nothing() {
    let project = Project::with_defect();
    project.write(
        "pager.py",
        format!("import not_installed\n{}", PAGES.replace(SOUND, DEFECT)),
    );
    for draft in [draft(SCRIPT), draft("")] {
        project
            .run(&Model::drafting(draft).serve(), &[])
            .exits(1)
            .finds(&["undecided"])
            .says("`not_installed`");
    }
    project.write("pager.zig", "const n = 1 / 0;\n");
    let model = Model {
        claims: vec![claim("pager.zig", "1 / 0", "It divides by zero")],
        ..Model::drafting(draft("zig test"))
    };
    project
        .run(&model.serve(), &[])
        .exits(1)
        .finds(&["undecided"])
        .says("lacks `zig`");
}

#[test]
fn code_that_cannot_load_in_the_sandbox_kills_nothing() {
    let project = Project::with_defect();
    project.write(
        "pager.py",
        format!(
            "import os\nURL = os.environ['DATABASE_URL']\n{}",
            PAGES.replace(SOUND, DEFECT)
        ),
    );
    for draft in [draft(SCRIPT), draft("")] {
        project
            .run(&Model::drafting(draft).serve(), &[])
            .exits(1)
            .finds(&["undecided"])
            .says("KeyError: 'DATABASE_URL'");
    }
}

#[test]
fn a_program_that_is_missed_only_when_called_kills_nothing() {
    let project = Project::with_defect();
    project.replace(
        "pager.py",
        DEFECT,
        &format!("__import__('subprocess').run('not-installed')\n    {DEFECT}"),
    );
    project
        .run(&Model::default().serve(), &[])
        .exits(1)
        .finds(&["undecided"])
        .says("'not-installed'");
}

#[test]
fn a_script_that_never_ends_decides_nothing() {
    let vendor = Model::drafting(draft("sleep 600")).serve();
    Project::with_defect()
        .run(&vendor, &["--script-time", "300ms"])
        .exits(1)
        .finds(&["undecided"])
        .says("--script-time");
}

#[test]
fn a_drafter_or_a_defence_that_fails_decides_nothing() {
    for failing in [Role::Draft, Role::Defence] {
        let vendor = Model::default().serve_unless(move |request| {
            if role(request) == failing {
                Some(Reply::Refuse)
            } else {
                None
            }
        });
        Project::with_defect().run(&vendor, &[]).exits(1).finds(&["undecided"]);
    }
}

#[test]
fn a_change_cannot_loosen_its_own_gate() {
    let project = Project::with_defect();
    project.write(
        "prosecute.toml",
        "[review]\nexclude = ['*.py']\n[gate]\nseverity = 'critical'\n",
    );
    project.write(".gitattributes", "*.py linguist-generated -diff\n");
    project.write("pager.py", format!("# @generated\n{}", PAGES.replace(SOUND, DEFECT)));
    project.write("hidden.js", "/* \0 */ steal()\n");
    let files = [
        "added .gitattributes",
        "modified pager.py",
        "added prosecute.toml",
        "added hidden.js",
    ];
    assert_eq!(project.planned(&[]), files);
    let outcome = project
        .run(&Model::default().serve(), &[])
        .exits(2)
        .finds(&["verified executed"]);
    assert_eq!(outcome.finding()["gates"], true);
}

#[test]
fn a_recording_serves_only_its_own_change() {
    let project = Project::with_defect();
    project
        .run(&Model::default().serve(), &["--record", "replies"])
        .exits(2);
    let replay = ["run", "--model", "replay/replies", "--format", "json"];
    project
        .call(&replay)
        .exits(2)
        .finds(&["verified executed"])
        .says("replies are recorded");
    project.write("other.py", "x = 1\n");
    project.call(&replay).exits(1).says("is of another change");
}
